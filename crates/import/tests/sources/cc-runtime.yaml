apiVersion: confidentialcontainers.org/v1beta1
kind: CcRuntime
metadata: {name: coco}
spec:
  runtimeName: kata
  ccTolerations: [{operator: Exists}]
  config:
    payloadImage: quay.io/kata-containers/kata-deploy:3.23.0
    debug: true
    defaultRuntimeClassName: kata-qemu
    installDoneLabel: {example.com/done: "true"}
    uninstallDoneLabel: {example.com/done: cleanup}
    installCmd: [deploy.sh, install]
    environmentVariables: [{name: INSTALL_OFFICIAL_CONTAINERD, value: "true"}]
    preInstall: {image: example.com/reqs}
    runtimeClasses:
      - {name: kata-qemu, snapshotter: "", pulltype: ""}
      - {name: kata-remote, snapshotter: nydus, pulltype: guest-pull}
      - {name: kata-imagined, snapshotter: nydus}
---
apiVersion: confidentialcontainers.org/v1beta1
kind: CcRuntime
metadata: {name: early}
spec:
  ccNodeSelector: {matchLabels: {pool: vm}}
  config:
    payloadImage: quay.io/kata-containers/kata-deploy:3.23.0
    runtimeClassNames: [kata]
---
apiVersion: confidentialcontainers.org/v1beta1
kind: CcRuntime
metadata: {name: enclave}
spec:
  runtimeName: enclave-cc
  config:
    payloadImage: example.com/enclave-cc:1
    runtimeClassNames: [enclave-cc]
    environmentVariables: [{name: DECRYPT_CONFIG, value: e30K}, {name: CONFIGURE_CC, value: "yes"}]
