USER-SUPPLIED VALUES:
image: {reference: example.com/kata-deploy, tag: 3.20.0}
imagePullSecrets: [{name: first}, {name: second}]
env:
  debug: "false"
  shims: qemu stratovirt
  shims_s390x: qemu
  defaultShim: qemu
  createDefaultRuntimeClass: "true"
  snapshotterHandlerMapping: stratovirt:devmapper
  allowedHypervisorAnnotations: "qemu:kernel,initrd"
  hostOS: cbl-mariner
