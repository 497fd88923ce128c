# about: Pods that run systemd, Docker or Kubernetes
# version: 0.7.1
# Sysbox, with its two services and its kernel settings. `shimwright init` adds the digest that is missing.
# Guide: docs/guides/runtimes/sysbox.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: sysbox}
spec:
  version: "0.7.1"
  requires:
    containerd: ">=2.0.5"
    kernel: '^(5\.(1[2-9]|[2-9][0-9])|[6-9]\.|[1-9][0-9]\.)' # 5.12 or later
    programs: [rsync, fusermount, iptables]
  artifacts:
    - arch: amd64
      url: https://github.com/nestybox/sysbox/releases/download/v0.7.1/sysbox-ce_0.7.1.linux_amd64.deb
      digest: sha256:9d6d5484f980d0a17f86c492c1262015c2afb66280bdb97215b79fde6a0261c5
      from: usr/bin
      to: bin
    - arch: arm64
      url: https://github.com/nestybox/sysbox/releases/download/v0.7.1/sysbox-ce_0.7.1.linux_arm64.deb
      from: usr/bin
      to: bin
  kernelModules: {fromNode: [configfs]}
  sysctls:
    fs.inotify.max_queued_events: "1048576"
    fs.inotify.max_user_instances: "1048576"
    fs.inotify.max_user_watches: "1048576"
    kernel.keys.maxbytes: "1400000"
    kernel.keys.maxkeys: "20000"
    kernel.pid_max: "4194304"
    vm.max_map_count: "1048576" # Sysbox asks for 262144, which is less than some distributions have
    # kernel.unprivileged_userns_clone: "1" # only on kernels that have it, such as Debian's
  services:
    - name: sysbox-mgr
      command: [bin/sysbox-mgr, --disable-inner-image-preload]
      type: Notify
      beforeDaemon: true
      startTimeout: 45s
      oomScoreAdjust: -500
      unlimited: true
    - name: sysbox-fs
      command: [bin/sysbox-fs]
      type: Notify
      after: [sysbox-mgr]
      beforeDaemon: true
      startTimeout: 10s
      oomScoreAdjust: -500
      unlimited: true
  classes:
    - name: sysbox-runc
      ociRuntime: {path: bin/sysbox-runc}
      probe: {hostUsers: false} # as its pods must have
      crio: {allowedAnnotations: [io.kubernetes.cri-o.userns-mode]}
