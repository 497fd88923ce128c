# about: Kata on Firecracker, with its thin pool
# version: 4.4.0
# Kata Containers on Firecracker, with the thin pool that holds its pods' file systems.
# Guide: docs/runtimes/kata-firecracker.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: kata-firecracker}
spec:
  nodeSelector:
    matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}]
  requires:
    containerd: ">=1.7"
    devices: [/dev/kvm]
    programs: [blkdiscard, blockdev, dmsetup, flock, losetup, mkfs.ext4, truncate]
  kernelModules: {fromNode: [dm_thin_pool, loop]}
  debug: false # turns on the logs of the shim, the hypervisor and the guest's agent
  artifacts:
    - image: quay.io/kata-containers/kata-deploy:4.4.0 # the tag is resolved once, for all nodes
      kataShims: [fc]
      from: opt/kata
  # Kata reads the config.d beside its config. Add your own settings there.
  files:
    - path: etc/fc/configuration.toml
      copyFrom: share/defaults/kata-containers/configuration-fc.toml
      kataConfig: true
    - path: etc/fc/config.d/10-kubelet.toml
      content: |
        runtime.kubelet_root_dir = "$(kubeletRoot)"
    - path: etc/fc/config.d/20-debug.toml
      content: |
        hypervisor.firecracker.enable_debug = $(debug)
        runtime.enable_debug = $(debug)
        agent.kata.enable_debug = $(debug)
        agent.kata.debug_console_enabled = $(debug)
  services:
    # The script is not one of `files`, so an upgrade of Kata leaves this service and its pods alone.
    - name: thin-pool
      type: Oneshot
      beforeDaemon: true
      env: {DATA_SIZE: 100G, METADATA_SIZE: 2G} # sparse files, which can grow and never shrink
      command:
        - /bin/sh
        - -ec
        - |
          if dmsetup info kata-firecracker >/dev/null 2>&1; then
            if dmsetup table kata-firecracker | grep -q thin-pool; then
              exec dmsetup message kata-firecracker 0 @cancel_deferred_remove
            fi
            echo "containerd has started without the pool; mend what this unit logged at boot, and reboot" >&2
            exit 1
          fi
          umask 077
          mkdir -p /var/lib/kata-firecracker
          cd /var/lib/kata-firecracker
          truncate --size=">$DATA_SIZE" data
          truncate --size=">$METADATA_SIZE" metadata
          data=$(losetup --find --show --nooverlap data)
          metadata=$(losetup --find --show --nooverlap metadata)
          sectors=$(blockdev --getsz "$data")
          dmsetup create kata-firecracker --table "0 $sectors thin-pool $metadata $data 128 32768"
    # From 2.0, containerd serves no pod if it finds no such device, or cannot open a snapshot that it
    # remembers. So if the pool fails at boot, containerd gets a device that holds nothing, and no memory.
    - name: no-pool
      type: Oneshot
      after: [thin-pool]
      beforeDaemon: true
      command:
        - /bin/sh
        - -ec
        - |
          if dmsetup info kata-firecracker >/dev/null 2>&1; then
            exit
          fi
          mkdir -p /var/lib/kata-firecracker/snapshotter
          mount -t tmpfs -o mode=700 no-pool /var/lib/kata-firecracker/snapshotter
          dmsetup create kata-firecracker --table "0 8 error"
  hooks:
    # The kernel defers each removal until nothing has the device open. A pool that was written to keeps
    # its files, since containerd remembers the snapshots in them.
    postUninstall:
      command:
        - /bin/sh
        - -ec
        - |
          cd /var/lib/kata-firecracker 2>/dev/null || exit 0
          if [ -e snapshotter/kata-firecracker.db ] && ! flock -n snapshotter/kata-firecracker.db true; then
            echo "containerd still uses the pool; take it out of containerd's config, and restart containerd" >&2
            exit 1
          fi
          for device in $(dmsetup ls | grep -o '^kata-firecracker-snap-[0-9]*'); do
            dmsetup remove --deferred "$device"
          done
          if dmsetup info kata-firecracker >/dev/null 2>&1; then
            dmsetup remove --deferred kata-firecracker
          fi
          for file in data metadata; do
            for device in $(losetup --list --noheadings --output NAME --associated "$file"); do
              losetup --detach "$device"
            done
          done
          if mountpoint -q snapshotter; then
            umount snapshotter
          fi
          if [ -f data ] && [ "$(stat --format=%b data)" = 0 ]; then
            rm -rf data metadata snapshotter
            rmdir /var/lib/kata-firecracker || true
          fi
  containerd:
    config: |
      version = 3
      # An image that is on the node already is unpacked once more for this snapshotter.
      [plugins."io.containerd.cri.v1.images"]
      discard_unpacked_layers = false
      [plugins."io.containerd.snapshotter.v1.devmapper"]
      pool_name = "kata-firecracker"
      root_path = "/var/lib/kata-firecracker/snapshotter"
      base_image_size = "10GB"
      discard_blocks = true
  classes:
    - name: kata-fc
      configFile: etc/fc/configuration.toml
      overhead: {cpu: 250m, memory: 130Mi}
      shim: {path: bin/containerd-shim-kata-v2, type: io.containerd.kata.v2}
      privilegedWithoutHostDevices: true
      containerd:
        snapshotter: devmapper
        podAnnotations: ["io.katacontainers.*"]
        containerAnnotations: ["io.kubernetes.container.terminationMessage*"]
  scheduling:
    nodeLabels: {katacontainers.io/kata-runtime: "true"} # as kata-deploy labels its nodes
