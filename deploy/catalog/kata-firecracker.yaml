# about: Kata on Firecracker, with its thin pool
# version: 4.4.0
# Kata Containers on Firecracker, with the thin pool that holds its pods' file systems.
# Guide: docs/guides/runtimes/kata-firecracker.md
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: kata-firecracker}
spec:
  version: "4.4.0"
  nodeSelector:
    matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}]
  requires:
    containerd: ">=1.7"
    devices: [/dev/kvm]
    programs: [blkdiscard, blockdev, dmsetup, fallocate, flock, losetup, mkfs.ext4, numfmt, stat, truncate]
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
    # From 2.0, containerd serves no pod at all if its devmapper snapshotter cannot start. This script
    # passes each call on to the node's own program, and answers only those that would end that start.
    - path: libexec/pool-tool
      executable: true
      content: |
        #!/bin/sh
        name=${0##*/}
        # Only the folders after this script's count, so that two such scripts never call each other.
        folders=$PATH:/usr/sbin:/sbin
        own=
        IFS=:
        for folder in $folders; do
          if [ "$folder/$name" -ef "$0" ]; then
            own=
          elif [ -z "$own" ] && [ -x "$folder/$name" ]; then
            own=$folder/$name
          fi
        done
        unset IFS
        case "$name $*" in
          "dmsetup version" | "blkdiscard --version")
            if grep -qs containerd "/proc/$PPID/cmdline"; then
              if [ -n "$own" ]; then
                "$own" "$@"
              fi
              exit 0
            fi
            ;;
          # With no pool, containerd is told that its devices are active and open, so that it leaves them alone.
          "dmsetup info --columns --noheadings -o name,blkdevname,"*" /dev/mapper/kata-firecracker" | \
          "dmsetup info --columns --noheadings -o name,blkdevname,"*" kata-firecracker-snap-"*)
            if ! "$own" info kata-firecracker >/dev/null 2>&1; then
              echo "kata-firecracker none L--w 0 0 1 1 0"
              exit 0
            fi
            ;;
          # A snapshot that the pool has lost becomes a device that fails every read.
          "dmsetup create kata-firecracker-snap-"*)
            if [ -n "$own" ]; then
              printed=$(LC_ALL=C "$own" "$@" 2>&1) && exit 0
              case $printed in
                *"No data available"*) exec "$own" create "$2" --table "0 8 error" ;;
              esac
              printf '%s\n' "$printed" >&2
              exit 1
            fi
            ;;
        esac
        if [ -z "$own" ]; then
          echo "the node has no $name; install it again" >&2
          exit 127
        fi
        exec "$own" "$@"
  # This folder comes first on containerd's PATH.
  links:
    - {path: /usr/local/sbin/blkdiscard, target: libexec/pool-tool}
    - {path: /usr/local/sbin/dmsetup, target: libexec/pool-tool}
  services:
    # The script is not one of `files`, so an upgrade of Kata leaves this service and its pods alone.
    - name: thin-pool
      type: Oneshot
      beforeDaemon: true
      env: {DATA_SIZE: 100G, METADATA_SIZE: 2G} # the data gets less if the disk cannot spare it
      command:
        - /bin/sh
        - -ec
        - |
          if dmsetup info kata-firecracker >/dev/null 2>&1; then
            if [ -f /var/lib/kata-firecracker/data ]; then
              exec dmsetup message kata-firecracker 0 @cancel_deferred_remove
            fi
            echo "the pool of an earlier install is still open; unmount its devices, or reboot" >&2
            exit 1
          fi
          umask 077
          mkdir -p /var/lib/kata-firecracker
          cd /var/lib/kata-firecracker
          # Sizes are in MiB. The pool takes at most half of what the disk can spare with a fifth left
          # free, since the kubelet deletes images and evicts pods at 15%.
          size_of() { if [ -f "$1" ]; then echo $(($(stat --format=%s "$1") >> 20)); else echo 0; fi; }
          block=$(stat --file-system --format=%S .)
          total=$(($(stat --file-system --format=%b .) * block >> 20))
          free=$(($(stat --file-system --format=%a .) * block >> 20))
          own=$(($(size_of data) + $(size_of metadata)))
          data_size=$(numfmt --from=iec --to-unit=1048576 "$DATA_SIZE")
          metadata_size=$(numfmt --from=iec --to-unit=1048576 "$METADATA_SIZE")
          room=$(((free + own - total / 5) / 2 - metadata_size))
          if [ "$room" -lt "$data_size" ]; then
            if [ "$room" -lt 1024 ] && [ "$(size_of data)" = 0 ]; then
              echo "the disk of $PWD cannot spare the pool: $free of $total MiB are free; make room, or mount a disk there" >&2
              exit 1
            fi
            echo "the disk cannot spare all of DATA_SIZE, so the pool is smaller" >&2
            data_size=$room
          fi
          # The space is taken now, so that no pod can fill the disk through the pool later. A file
          # never shrinks, and is sparse only where the file system cannot reserve space.
          grow() {
            if [ "$2" -gt "$(size_of "$1")" ]; then
              fallocate --length "$2"M "$1" || truncate --size="$2"M "$1"
            fi
          }
          grow metadata "$metadata_size"
          grow data "$data_size"
          data=$(losetup --find --show --nooverlap data)
          metadata=$(losetup --find --show --nooverlap metadata)
          sectors=$(blockdev --getsz "$data")
          # A discard that reached the data file would give its space away.
          dmsetup create kata-firecracker --table "0 $sectors thin-pool $metadata $data 128 32768 1 no_discard_passdown"
  hooks:
    # containerd must forget the pool's snapshots, or it could not unpack their images in a later pool.
    # The kernel defers each removal, and frees the files' space, until nothing has the device open.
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
          if [ -e snapshotter/metadata.db ]; then
            rke2="/var/lib/rancher/rke2/bin/ctr --address /run/k3s/containerd/containerd.sock"
            ctr=
            for candidate in "k3s ctr" "$rke2" "k0s ctr" /snap/bin/microk8s.ctr ctr; do
              if namespaces=$($candidate namespaces list --quiet 2>/dev/null); then
                ctr=$candidate
                break
              fi
            done
            if [ -z "$ctr" ]; then
              echo "containerd cannot be told to forget the pool; put a ctr that reaches it in /usr/local/bin" >&2
              exit 1
            fi
            # containerd no longer serves this pool. So a snapshot that it finds is in another, and stays.
            is_in_another_pool() {
              $ctr -n "$namespace" snapshots --snapshotter devmapper info "$1" >/dev/null 2>&1
            }
            label=containerd.io/gc.ref.snapshot.devmapper
            for namespace in $namespaces; do
              containers=$($ctr -n "$namespace" containers list --quiet)
              for container in $containers; do
                # A container may be deleted while this runs.
                info=$($ctr -n "$namespace" containers info "$container") || continue
                if printf '%s\n' "$info" | grep -q '^ *"Snapshotter": "devmapper"'; then
                  snapshot=$(printf '%s\n' "$info" | sed -n 's/^ *"SnapshotKey": "\(.*\)".*/\1/p')
                  if ! is_in_another_pool "$snapshot"; then
                    $ctr -n "$namespace" containers delete --keep-snapshot "$container"
                  fi
                fi
              done
              blobs=$($ctr -n "$namespace" content list "labels.\"$label\"")
              printf '%s\n' "$blobs" | sed -n "s|[[:space:]].*$label=\([^,]*\).*| \1|p" | while read -r blob snapshot; do
                if ! is_in_another_pool "$snapshot"; then
                  $ctr -n "$namespace" content label "$blob" "$label="
                fi
              done
            done
            # Deleting a lease in this way waits for a garbage collection.
            lease=$($ctr -n k8s.io leases create)
            $ctr -n k8s.io leases delete --sync "$lease"
          fi
          if grep -qsx kata-firecracker /sys/block/dm-*/dm/name; then
            for device in $(dmsetup ls | grep -o '^kata-firecracker-snap-[0-9]*'); do
              dmsetup remove --deferred "$device"
            done
            dmsetup remove --deferred kata-firecracker
          fi
          for file in data metadata; do
            for device in $(losetup --list --noheadings --output NAME --associated "$file"); do
              losetup --detach "$device"
            done
          done
          rm -rf data metadata snapshotter
          rmdir /var/lib/kata-firecracker || true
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
