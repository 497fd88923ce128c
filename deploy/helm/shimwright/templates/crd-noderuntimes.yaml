# Written by `cargo xtask crds` from crates/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: noderuntimes.shimwright.dev
spec:
  group: shimwright.dev
  names:
    categories:
    - shimwright
    kind: NodeRuntime
    plural: noderuntimes
    singular: noderuntime
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.nodes.total
      name: Nodes
      type: integer
    - jsonPath: .status.nodes.updated
      name: Up-to-date
      type: integer
    - jsonPath: .status.nodes.ready
      name: Available
      type: integer
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.revision
      name: Revision
      priority: 1
      type: string
    - jsonPath: .status.runtimeClasses
      name: Classes
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A container runtime to put on nodes. Whoever can write one is root on those
          nodes.
        properties:
          spec:
            description: A runtime to install, and the nodes that should have it.
            properties:
              artifacts:
                description: >-
                  The runtime's files. All that match a node are unpacked, in order, into one
                  directory.
                items:
                  description: |-
                    A tar archive (plain, gzip, zstd, xz or bzip2), a `.deb`, one bare executable, or the files of an
                    image.
                  properties:
                    arch:
                      description: "Only nodes of this architecture take the artifact. Absent: every node."
                      enum:
                      - amd64
                      - arm64
                      - ppc64le
                      - riscv64
                      - s390x
                      - x86_64
                      - aarch64
                      - null
                      nullable: true
                      type: string
                    digest:
                      description: >-
                        The digest of the download, or of the image. It is checked before anything is
                        unpacked.
                      maxLength: 135
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be 'sha256:' and 64 hex digits, or 'sha512:' and 128
                        rule: self.matches(r'^(?i:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$')
                    from:
                      description: "The one folder or file to take. Default: everything."
                      maxLength: 1024
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be a relative path with no '..' in it
                        rule: >-
                          self.matches(r'^(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*/*$')
                    image:
                      description: >-
                        An image in an OCI registry. Its tag is resolved to a digest only when this
                        string changes.
                      maxLength: 512
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must be an image such as example.com/kata:1.2, with no scheme, and no variable,
                          since it is pinned once for all nodes
                        rule: >-
                          self.matches(r'^(([-.a-zA-Z0-9]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?/)?[a-z0-9]+([-._]+[a-z0-9]+)*(/[a-z0-9]+([-._]+[a-z0-9]+)*)*(:\w[-.\w]{0,127})?(@sha256:[0-9a-f]{64})?$')
                    kataShims:
                      description: |-
                        Shims of Kata's payload image, such as `qemu-runtime-rs`. The archives that the payload's own
                        `shim-components.json` lists for them are unpacked, before those of `unpack`.
                      items:
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at
                            each end
                          rule: self.matches(r'^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                      maxItems: 32
                      type: array
                    secretRef:
                      description: |-
                        A Secret in the operator's namespace: an image pull secret, `username` and `password`, or
                        `token`. Absent: an image is pulled with the kubelet's credential provider, if the node has
                        one.
                      maxLength: 253
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be the name of a Secret in the operator's namespace
                        rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    signature:
                      description: The signature that the image must have.
                      nullable: true
                      properties:
                        cosignKey:
                          description: The public key of the pair that `cosign sign --key` signed with.
                          maxLength: 4096
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              must be the text of cosign.pub, from -----BEGIN PUBLIC KEY----- to -----END
                              PUBLIC KEY-----
                            rule: >-
                              self.matches(r'^\s*-----BEGIN PUBLIC KEY-----[\sA-Za-z0-9+/=]+-----END PUBLIC
                              KEY-----\s*$')
                      required:
                      - cosignKey
                      type: object
                    to:
                      description: |-
                        The destination in the runtime's directory. Default: the top, where a single file keeps its
                        name.
                      maxLength: 1024
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be a relative path with no '..' in it
                        rule: >-
                          self.matches(r'^(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*/*$')
                    unpack:
                      description: >-
                        Patterns of archives inside the artifact. Their contents are used instead of
                        the artifact's.
                      items:
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - message: must be a relative path with no '..' in it
                          rule: >-
                            self.matches(r'^(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*/*$')
                      maxItems: 32
                      type: array
                    url:
                      description: An https or http URL, or a file URL for a path on the node.
                      maxLength: 2048
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must start with https://, http:// or file:///, and hold no space, user name or
                          password
                        rule: self.matches(r'^(https?://[^/@?#\s]+([/?]\S*)?|file:///\S+)$')
                  type: object
                  x-kubernetes-validations:
                  - message: needs exactly one of url and image
                    rule: has(self.url) != has(self.image)
                  - message: a url needs a digest, which `shimwright pin -f FILE` adds
                    rule: "!has(self.url) || has(self.digest)"
                  - message: a url takes no signature, since only an image has one; remove signature
                    rule: "!has(self.url) || !has(self.signature)"
                  - message: "an image takes one sha256 digest: after its '@', or in digest"
                    rule: "!has(self.image) || !has(self.digest) || !self.image.contains('@') && size(self.digest) == 71"
                maxItems: 32
                type: array
              checks:
                description: Commands that must succeed on the node, or the change is undone.
                items:
                  description: A command that must exit with 0 on the node, where it runs as root.
                  properties:
                    command:
                      description: The program and its arguments. A relative program is in the runtime's directory.
                      items:
                        maxLength: 4096
                        type: string
                        x-kubernetes-validations:
                        - message: may hold no NUL character
                          rule: self.matches(r'^[^\x00]*$')
                      maxItems: 64
                      minItems: 1
                      type: array
                    timeout:
                      description: "After this long, the command is killed and the check fails. Default: 1m."
                      maxLength: 32
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be a length of time, such as 90s, 10m or 1h30m
                        rule: self.matches(r'^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$')
                  required:
                  - command
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      a check's timeout may be at most 1h, since the node can do nothing else
                      meanwhile
                    rule: "!has(self.timeout) || duration(self.timeout) <= duration('1h')"
                maxItems: 8
                type: array
              classes:
                description: The RuntimeClasses to create, each with its handler.
                items:
                  description: >-
                    One RuntimeClass and its handler. Exactly one of `shim`, `ociRuntime` and
                    `existing` is set.
                  properties:
                    adopt:
                      description: |-
                        Takes over a RuntimeClass and a handler of this name that someone else made. Removal gives
                        neither back, unless the handler was the node's default.
                      type: boolean
                    aliases:
                      description: More RuntimeClasses for the same handler.
                      items:
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at
                            each end
                          rule: self.matches(r'^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                      maxItems: 8
                      type: array
                      x-kubernetes-list-type: set
                    configFile:
                      description: The shim's own config file, passed to it as the option `ConfigPath`.
                      maxLength: 1024
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be the path of a file, with no '..' in it
                        rule: >-
                          self.matches(r'^/*(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*$')
                    containerd:
                      description: Settings for the handler's entry in containerd's config.
                      properties:
                        containerAnnotations:
                          description: Patterns of the container annotations that are passed to the runtime.
                          items:
                            maxLength: 317
                            type: string
                          maxItems: 32
                          type: array
                        options:
                          description: The handler's `options` table. Values keep their YAML types in TOML.
                          maxProperties: 64
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        podAnnotations:
                          description: Patterns of the pod annotations that are passed to the runtime.
                          items:
                            maxLength: 317
                            type: string
                          maxItems: 32
                          type: array
                        snapshotter:
                          description: "The snapshotter for the class's pods: one of `snapshotters`, or one that the node has."
                          maxLength: 63
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at
                              each end
                            rule: self.matches(r'^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                      type: object
                    crio:
                      description: Settings for the handler's entry in CRI-O's config.
                      properties:
                        allowedAnnotations:
                          description: |-
                            The annotations that the class's pods may use. CRI-O drops a handler that lists an unknown
                            one.
                          items:
                            maxLength: 317
                            type: string
                          maxItems: 32
                          type: array
                        options:
                          description: More keys for the handler's table. Values keep their YAML types in TOML.
                          maxProperties: 64
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        verify:
                          description: How a handler is proven.
                          enum:
                          - Sandbox
                          - Handler
                          nullable: true
                          type: string
                      type: object
                    default:
                      description: |-
                        Makes the handler run the new pods that name no class too. It needs `ociRuntime`, and
                        containerd.
                      type: boolean
                    env:
                      additionalProperties:
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - message: may hold no NUL character
                          rule: self.matches(r'^[^\x00]*$')
                      description: >-
                        Environment variables for the shim or the OCI runtime, and not for its
                        containers.
                      maxProperties: 16
                      type: object
                    existing:
                      description: A handler that the node already has. It is proven, and the node is not changed.
                      nullable: true
                      type: object
                    handler:
                      description: "The handler's name in the container runtime's config. Default: `name`."
                      maxLength: 63
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at
                          each end
                        rule: self.matches(r'^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                    name:
                      description: The name of the RuntimeClass.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at
                          each end
                        rule: self.matches(r'^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                    nodeSelector:
                      description: Limits this class to those of the runtime's nodes that match.
                      properties:
                        matchExpressions:
                          description: Requirements that the labels must all meet.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                type: string
                              operator:
                                description: How the label is tested.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values, for In and NotIn.
                                items:
                                  maxLength: 317
                                  type: string
                                maxItems: 256
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, and Exists and DoesNotExist take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 32
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 317
                            type: string
                          description: Labels that must all be there.
                          maxProperties: 32
                          type: object
                      type: object
                    ociRuntime:
                      description: >-
                        A runtime with runc's command line, such as crun, run by the node's own runc
                        shim.
                      nullable: true
                      properties:
                        path:
                          description: |-
                            The OCI runtime's binary: relative to the runtime's directory, or absolute if the OS
                            supplies it.
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - message: must be the path of a file, with no '..' in it
                            rule: >-
                              self.matches(r'^/*(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*$')
                      required:
                      - path
                      type: object
                    overhead:
                      additionalProperties:
                        maxLength: 32
                        minimum: 0.0
                        pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([numkMGTPE]|[KMGTPE]i)?$
                        x-kubernetes-int-or-string: true
                      description: "What each pod costs beyond its containers: cpu, memory or extended resources."
                      maxProperties: 16
                      type: object
                    path:
                      description: |-
                        Folders that come first on the `PATH` of the shim or the OCI runtime. A relative one is in
                        the runtime's directory.
                      items:
                        maxLength: 256
                        type: string
                        x-kubernetes-validations:
                        - message: must be one folder, with no ':' in it
                          rule: self.matches(r'^[^:\x00]+$')
                      maxItems: 8
                      type: array
                    privilegedWithoutHostDevices:
                      description: Keeps the node's devices out of privileged containers.
                      type: boolean
                    probe:
                      description: >-
                        Your own test container for the proof, or settings for the Pod that runs
                        Shimwright's.
                      properties:
                        annotations:
                          additionalProperties:
                            maxLength: 16384
                            type: string
                          description: The Pod's annotations.
                          maxProperties: 32
                          type: object
                        command:
                          description: "The program and its arguments. Default: the image's own."
                          items:
                            maxLength: 16384
                            type: string
                          maxItems: 64
                          type: array
                        hostUsers:
                          description: With `false`, the Pod gets a user namespace.
                          nullable: true
                          type: boolean
                        image:
                          description: >-
                            An image whose container must exit with 0. It runs as user 65532, with no
                            capabilities.
                          maxLength: 512
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              must be an image such as example.com/kata:1.2, with no scheme, and no variable,
                              since it is pinned once for all nodes
                            rule: >-
                              self.matches(r'^(([-.a-zA-Z0-9]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?/)?[a-z0-9]+([-._]+[a-z0-9]+)*(/[a-z0-9]+([-._]+[a-z0-9]+)*)*(:\w[-.\w]{0,127})?(@sha256:[0-9a-f]{64})?$')
                        resources:
                          description: The container's resources, such as a GPU.
                          properties:
                            limits:
                              additionalProperties:
                                maxLength: 32
                                minimum: 0.0
                                pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([numkMGTPE]|[KMGTPE]i)?$
                                x-kubernetes-int-or-string: true
                              description: What the container may use.
                              maxProperties: 16
                              type: object
                            requests:
                              additionalProperties:
                                maxLength: 32
                                minimum: 0.0
                                pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([numkMGTPE]|[KMGTPE]i)?$
                                x-kubernetes-int-or-string: true
                              description: What the node must have free.
                              maxProperties: 16
                              type: object
                          type: object
                        timeout:
                          description: "How long the Pod may take, including the image pull. Default: 5m."
                          maxLength: 32
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be a length of time, such as 90s, 10m or 1h30m
                            rule: self.matches(r'^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$')
                      type: object
                      x-kubernetes-validations:
                      - message: probe.command needs probe.image
                        rule: size(self.?command.orValue([])) == 0 || has(self.image)
                      - message: >-
                          probe.resources takes cpu, memory, ephemeral-storage, hugepages-<size> and
                          domain/name
                        rule: "!has(self.resources) || !has(self.resources.requests) || self.resources.requests.all(key, key in ['cpu', 'memory', 'ephemeral-storage'] || key.startsWith('hugepages-') || key.contains('/'))"
                      - message: >-
                          probe.resources takes cpu, memory, ephemeral-storage, hugepages-<size> and
                          domain/name
                        rule: "!has(self.resources) || !has(self.resources.limits) || self.resources.limits.all(key, key in ['cpu', 'memory', 'ephemeral-storage'] || key.startsWith('hugepages-') || key.contains('/'))"
                      - message: probe.timeout may be at most 1h, since the node can do nothing else meanwhile
                        rule: "!has(self.timeout) || duration(self.timeout) <= duration('1h')"
                    requires:
                      description: >-
                        What a node must have to get this class. A node that lacks it still gets the
                        other classes.
                      properties:
                        anyDevice:
                          description: Devices, or other paths, of which at least one must exist.
                          items:
                            maxLength: 1024
                            type: string
                            x-kubernetes-validations:
                            - message: must be an absolute path, with no '..' in it and no '/' at its end
                              rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                          maxItems: 4
                          type: array
                        cgroupVersion:
                          description: "The node's cgroup version: 1 or 2. A hybrid layout counts as 1."
                          format: uint8
                          maximum: 2.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        cgroupVersionFor:
                          description: "Requires `cgroupVersion` only of nodes with this cgroup driver. Absent: of every node."
                          enum:
                          - cgroupfs
                          - systemd
                          - null
                          nullable: true
                          type: string
                        containerd:
                          description: >-
                            The accepted versions of containerd, such as `>=1.7`. Nodes with CRI-O ignore
                            it.
                          maxLength: 64
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be comparisons such as '>=1.7' or '>=1.7.25, <3'
                            rule: >-
                              self.matches(r'^([<>]=?|=) *(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})){0,2}( *,
                              *([<>]=?|=) *(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})){0,2})*$')
                        devices:
                          description: Devices, or other paths, that must exist.
                          items:
                            maxLength: 1024
                            type: string
                            x-kubernetes-validations:
                            - message: must be an absolute path, with no '..' in it and no '/' at its end
                              rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                          maxItems: 16
                          type: array
                        kernel:
                          description: A regular expression that must match somewhere in the kernel's release.
                          maxLength: 317
                          nullable: true
                          type: string
                        pciVendors:
                          description: PCI vendor IDs, such as `"10de"`. The node must have a device of one of them.
                          items:
                            maxLength: 16
                            type: string
                            x-kubernetes-validations:
                            - message: must be four hex digits with no 0x, such as 10de
                              rule: self.matches(r'^[0-9a-fA-F]{4}$')
                          maxItems: 8
                          type: array
                        programs:
                          description: Programs that must all be in the node's usual folders, such as `/usr/bin`.
                          items:
                            maxLength: 128
                            type: string
                            x-kubernetes-validations:
                            - message: must be a program's name, such as mkfs.erofs; for a path, use requires.devices
                              rule: self.matches(r'^[-+.\w]+$')
                          maxItems: 16
                          type: array
                        runc:
                          description: |-
                            For a default class: the versions of the node's own runc that it replaces, such as `<1.4.3`.
                            A node with another version does not get the class.
                          maxLength: 64
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be comparisons such as '>=1.7' or '>=1.7.25, <3'
                            rule: >-
                              self.matches(r'^([<>]=?|=) *(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})){0,2}( *,
                              *([<>]=?|=) *(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})){0,2})*$')
                      type: object
                      x-kubernetes-validations:
                      - message: requires.kernel must be a regular expression
                        rule: "!has(self.kernel) || '6'.matches(self.kernel) in [true, false]"
                      - message: requires.cgroupVersionFor needs requires.cgroupVersion
                        rule: "!has(self.cgroupVersionFor) || has(self.cgroupVersion)"
                    shim:
                      description: A containerd shim, such as Kata's, gVisor's or a Wasm shim.
                      nullable: true
                      properties:
                        path:
                          description: "The shim's binary: relative to the runtime's directory, or absolute if the OS supplies it."
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - message: must be the path of a file, with no '..' in it
                            rule: >-
                              self.matches(r'^/*(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*$')
                        type:
                          description: containerd's `runtime_type`. It decides how `options` reach the shim.
                          maxLength: 253
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be a dotted name such as io.containerd.kata.v2
                            rule: self.matches(r'^[-\w]+(\.[-\w]+)+$')
                      required:
                      - path
                      type: object
                    tolerations:
                      description: Tolerations that are added to the class's pods.
                      items:
                        description: A pod's toleration.
                        properties:
                          effect:
                            description: "The taint's effect. Absent: every effect."
                            enum:
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                            - null
                            nullable: true
                            type: string
                          key:
                            description: "The taint's key. Absent, with the operator Exists: every key."
                            maxLength: 317
                            nullable: true
                            type: string
                          operator:
                            description: "How the taint's value is matched. Default: Equal."
                            enum:
                            - Equal
                            - Exists
                            - null
                            nullable: true
                            type: string
                          tolerationSeconds:
                            description: "How long a NoExecute taint is tolerated. Absent: for ever."
                            format: int64
                            nullable: true
                            type: integer
                          value:
                            description: The taint's value, for the operator Equal.
                            maxLength: 317
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: a toleration with no key needs the operator Exists, which takes no value
                          rule: "has(self.operator) && self.operator == 'Exists' ? !has(self.value) || self.value == '' : has(self.key) && self.key != ''"
                        - message: tolerationSeconds needs the effect NoExecute
                          rule: "!has(self.tolerationSeconds) || has(self.effect) && self.effect == 'NoExecute'"
                      maxItems: 16
                      type: array
                    verify:
                      description: "How the handler is proven on each node. Default: Sandbox."
                      enum:
                      - Sandbox
                      - Handler
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: needs exactly one of shim, ociRuntime and existing
                    rule: "[has(self.shim), has(self.ociRuntime), has(self.existing)].exists_one(set, set)"
                  - message: >-
                      an existing handler is not changed, so it takes no configFile, containerd, crio
                      or privilegedWithoutHostDevices
                    rule: "!has(self.existing) || !has(self.containerd) && !has(self.crio) && !has(self.configFile) && !self.?privilegedWithoutHostDevices.orValue(false)"
                  - message: configFile is read by a shim, so it needs shim
                    rule: "!has(self.configFile) || !has(self.ociRuntime)"
                  - message: >-
                      default needs ociRuntime, since the node's running pods could not restart a
                      container under another shim
                    rule: "!has(self.default) || !self.default || has(self.ociRuntime)"
                  - message: "requires.runc belongs in a class that has default: true"
                    rule: "!has(self.requires) || !has(self.requires.runc) || has(self.default) && self.default"
                  - message: overhead takes cpu, memory, ephemeral-storage, hugepages-<size> and domain/name
                    rule: "!has(self.overhead) || self.overhead.all(key, key in ['cpu', 'memory', 'ephemeral-storage'] || key.startsWith('hugepages-') || key.contains('/'))"
                  - message: "a probe needs verify: Sandbox, since Handler starts no Pod"
                    rule: "!has(self.probe) || self.?verify.orValue('') != 'Handler' || self.?crio.?verify.orValue('') == 'Sandbox'"
                  - message: an existing handler is not changed, so it takes no env or path
                    rule: "!has(self.existing) || (!has(self.env) || size(self.env) == 0) && (!has(self.path) || size(self.path) == 0)"
                  - message: env may not set PATH; list the folders in the class's path
                    rule: "!has(self.env) || !('PATH' in self.env)"
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: only one class may be the default
                  rule: size(self.filter(class, has(class.default) && class.default)) <= 1
                - message: each class needs its own handler; use aliases to share one
                  rule: "self.all(a, self.exists_one(b, (has(a.handler) ? a.handler : a.name) == (has(b.handler) ? b.handler : b.name)))"
                - message: every class name and alias must be different
                  rule: >-
                    self.all(a, !has(a.aliases) || a.aliases.all(alias, self.all(b, alias != b.name
                    && (a.name == b.name || !has(b.aliases) || !(alias in b.aliases)))))
              containerd:
                description: Settings of containerd itself, for the nodes that run it.
                properties:
                  config:
                    description: |-
                      containerd's TOML, in any config version. Each key is moved to where the node's containerd
                      reads it. Variables are not expanded.
                    maxLength: 16384
                    nullable: true
                    type: string
                  defaultSnapshotter:
                    description: "The snapshotter of pods whose class names none: one of `snapshotters`, or one that the node has."
                    maxLength: 63
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at
                        each end
                      rule: self.matches(r'^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                  registries:
                    description: >-
                      Mirrors and certificate authorities. Each entry becomes that registry's
                      `hosts.toml`.
                    items:
                      description: How containerd reaches one registry.
                      properties:
                        caBundle:
                          description: >-
                            More certificate authorities to trust for the registry and its mirrors, in PEM
                            form.
                          maxLength: 16384
                          nullable: true
                          type: string
                        host:
                          description: The registry as images name it, such as `docker.io`, or `_default`.
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              must be a registry such as docker.io or example.com:5000, with no scheme, or
                              _default
                            rule: self.matches(r'^(_default|[a-z0-9]([-.a-z0-9]*[a-z0-9])?(:[0-9]{1,5})?)$')
                        mirrors:
                          description: Mirrors that are tried in order, before the registry itself.
                          items:
                            maxLength: 512
                            type: string
                            x-kubernetes-validations:
                            - message: >-
                                must be a mirror such as https://mirror.example.com, with no space, user name
                                or password
                              rule: self.matches(r'^https?://[^/@?#\s]+(/[^?#\s]*)?$')
                          maxItems: 8
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - host
                      type: object
                      x-kubernetes-validations:
                      - message: a registry needs mirrors or a caBundle
                        rule: >-
                          has(self.mirrors) && size(self.mirrors) > 0 || has(self.caBundle) &&
                          self.caBundle != ''
                      - message: caBundle must be certificates in PEM form, with no private key
                        rule: "!has(self.caBundle) || self.caBundle == '' || self.caBundle.contains('-----BEGIN CERTIFICATE-----') && !self.caBundle.contains('PRIVATE KEY')"
                    maxItems: 16
                    type: array
                    x-kubernetes-list-map-keys:
                    - host
                    x-kubernetes-list-type: map
                type: object
              crio:
                description: Settings of CRI-O itself, for the nodes that run it.
                properties:
                  config:
                    description: TOML, as in a drop-in. Variables are not expanded.
                    maxLength: 16384
                    nullable: true
                    type: string
                type: object
              debug:
                description: The value of `$(debug)`.
                type: boolean
              devicePlugin:
                description: A resource through which pods get devices and libraries.
                nullable: true
                properties:
                  count:
                    description: How many units of the resource each node offers.
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                  devices:
                    description: |-
                      Device files, at the same paths in the container. While one is missing, the resource is not
                      allocated.
                    items:
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path, with no '..' in it and no '/' at its end
                        rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                    maxItems: 16
                    type: array
                  env:
                    additionalProperties:
                      maxLength: 4096
                      type: string
                      x-kubernetes-validations:
                      - message: may hold no NUL character
                        rule: self.matches(r'^[^\x00]*$')
                    description: The container's environment.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: "a key must be the name of an environment variable: letters, digits and '_', with no digit first"
                      rule: self.all(key, key.matches(r'^[A-Za-z_]\w{0,252}$'))
                  mounts:
                    description: Files from the runtime's directory, mounted read-only.
                    items:
                      description: Files to mount into a container.
                      properties:
                        containerPath:
                          description: The folder in the container where each match appears, under its own name.
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - message: must be an absolute path, with no '..' in it and no '/' at its end
                            rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                        path:
                          description: >-
                            A pattern of files or folders in the runtime's directory. It must match
                            something.
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - message: must be a relative path with no '..' in it
                            rule: >-
                              self.matches(r'^(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*/*$')
                      required:
                      - containerPath
                      - path
                      type: object
                    maxItems: 16
                    type: array
                  resource:
                    description: The resource, such as `amd.com/onload`.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be a domain and a name, such as amd.com/onload
                      rule: >-
                        self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$')
                required:
                - count
                - resource
                type: object
              files:
                description: |-
                  Files that are written, in order, over the artifacts. Their `content` may add up to
                  65,536 characters.
                items:
                  description: >-
                    A file in the runtime's directory, written after the artifacts. It has
                    `content` or `copyFrom`.
                  properties:
                    content:
                      description: The file's text, in which variables are expanded.
                      maxLength: 65536
                      nullable: true
                      type: string
                    copyFrom:
                      description: "The file to copy as it is: in the runtime's directory or, if absolute, anywhere on the node."
                      maxLength: 1024
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be the path of a file, with no '..' in it
                        rule: >-
                          self.matches(r'^/*(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*$')
                    executable:
                      description: Makes the file executable. A copy of an executable file is executable anyway.
                      type: boolean
                    kataConfig:
                      description: |-
                        Treats the copy as a Kata config. Its paths under `/opt/kata` are rewritten to the runtime's
                        directory, and the files that it names must exist on a node whose class uses it.
                      type: boolean
                    optional:
                      description: >-
                        Skips the file on a node where `copyFrom` is missing, such as one of another
                        architecture.
                      type: boolean
                    path:
                      description: The file's path. It replaces an artifact's file at the same path.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be a relative path with no '..' in it
                        rule: >-
                          self.matches(r'^(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*/*$')
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - message: needs exactly one of content and copyFrom
                    rule: has(self.content) != has(self.copyFrom)
                  - message: optional needs copyFrom
                    rule: "!self.?optional.orValue(false) || has(self.copyFrom)"
                  - message: kataConfig needs copyFrom
                    rule: "!self.?kataConfig.orValue(false) || has(self.copyFrom)"
                maxItems: 64
                type: array
              hooks:
                description: Commands that run on the node. What they do is not rolled back.
                properties:
                  postUninstall:
                    description: >-
                      Runs after the handlers are removed, and before the files are. It may run more
                      than once.
                    nullable: true
                    properties:
                      command:
                        description: The program and its arguments. A relative program is in the runtime's directory.
                        items:
                          maxLength: 4096
                          type: string
                          x-kubernetes-validations:
                          - message: may hold no NUL character
                            rule: self.matches(r'^[^\x00]*$')
                        maxItems: 64
                        minItems: 1
                        type: array
                      env:
                        additionalProperties:
                          maxLength: 4096
                          type: string
                          x-kubernetes-validations:
                          - message: may hold no NUL character
                            rule: self.matches(r'^[^\x00]*$')
                        description: The program's environment variables.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: "a key must be the name of an environment variable: letters, digits and '_', with no digit first"
                          rule: self.all(key, key.matches(r'^[A-Za-z_]\w{0,252}$'))
                      timeout:
                        description: "After this long, the command is killed and the hook fails. Default: 5m."
                        maxLength: 32
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a length of time, such as 90s, 10m or 1h30m
                          rule: self.matches(r'^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$')
                    required:
                    - command
                    type: object
                  preInstall:
                    description: |-
                      Runs once a revision's files are on the node, before the switch to it. It may run more than
                      once.
                    nullable: true
                    properties:
                      command:
                        description: The program and its arguments. A relative program is in the runtime's directory.
                        items:
                          maxLength: 4096
                          type: string
                          x-kubernetes-validations:
                          - message: may hold no NUL character
                            rule: self.matches(r'^[^\x00]*$')
                        maxItems: 64
                        minItems: 1
                        type: array
                      env:
                        additionalProperties:
                          maxLength: 4096
                          type: string
                          x-kubernetes-validations:
                          - message: may hold no NUL character
                            rule: self.matches(r'^[^\x00]*$')
                        description: The program's environment variables.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: "a key must be the name of an environment variable: letters, digits and '_', with no digit first"
                          rule: self.all(key, key.matches(r'^[A-Za-z_]\w{0,252}$'))
                      timeout:
                        description: "After this long, the command is killed and the hook fails. Default: 5m."
                        maxLength: 32
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a length of time, such as 90s, 10m or 1h30m
                          rule: self.matches(r'^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$')
                    required:
                    - command
                    type: object
                type: object
              hostFiles:
                description: >-
                  Text files anywhere on the node. Their `content` counts toward the limit of
                  `files`.
                items:
                  description: A text file on the node. What was at its path is put back on removal.
                  properties:
                    content:
                      description: "The file's text, as it is: no variable is expanded."
                      maxLength: 65536
                      type: string
                    mode:
                      description: "The file's permissions, in quotes. Default: `\"0644\"`."
                      maxLength: 4
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be three octal digits in quotes, such as '0644'
                        rule: self.matches(r'^0?[0-7]{3}$')
                    path:
                      description: |-
                        The file's path. A path that the node, its container runtime or its kubelet depends on is
                        refused.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path, with no '..' in it and no '/' at its end
                        rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                  required:
                  - content
                  - path
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - path
                x-kubernetes-list-type: map
              jobs:
                description: |-
                  Jobs that run once for the whole cluster, such as to make a pod VM image. Editing them
                  touches no node.
                properties:
                  afterLastNode:
                    description: >-
                      Runs once the deleted runtime has left its last node. The deletion waits until
                      it succeeds.
                    nullable: true
                    properties:
                      command:
                        description: "The program and its arguments. Default: the image's own."
                        items:
                          maxLength: 16384
                          type: string
                        maxItems: 64
                        type: array
                      env:
                        additionalProperties:
                          maxLength: 16384
                          type: string
                        description: The container's environment variables.
                        maxProperties: 64
                        type: object
                      image:
                        description: The container's image.
                        maxLength: 512
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be an image such as example.com/kata:1.2, with no scheme, and no variable,
                            since it is pinned once for all nodes
                          rule: >-
                            self.matches(r'^(([-.a-zA-Z0-9]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?/)?[a-z0-9]+([-._]+[a-z0-9]+)*(/[a-z0-9]+([-._]+[a-z0-9]+)*)*(:\w[-.\w]{0,127})?(@sha256:[0-9a-f]{64})?$')
                      nodeSelector:
                        additionalProperties:
                          maxLength: 63
                          type: string
                          x-kubernetes-validations:
                          - message: must be letters, digits, '-', '_' and '.', with a letter or digit at each end
                            rule: self.matches(r'^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$')
                        description: "The labels of the nodes that may run the Job. Default: any Linux node."
                        maxProperties: 16
                        type: object
                      privileged:
                        description: >-
                          Runs the container privileged and as root, as tools that mount a disk image
                          need.
                        type: boolean
                      secretRef:
                        description: A Secret whose keys become environment variables too.
                        maxLength: 253
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of a Secret in the operator's namespace
                          rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                      serviceAccountName:
                        description: "The ServiceAccount whose token the container gets. Default: no token."
                        maxLength: 253
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of an object in the operator's namespace
                          rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                      timeout:
                        description: "After this long, the Job is stopped and has failed. Default: 2h."
                        maxLength: 32
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a length of time, such as 90s, 10m or 1h30m
                          rule: self.matches(r'^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$')
                    required:
                    - image
                    type: object
                  beforeFirstNode:
                    description: >-
                      Must succeed before any node gets the runtime. An edit runs it again, before
                      the next upgrade.
                    nullable: true
                    properties:
                      command:
                        description: "The program and its arguments. Default: the image's own."
                        items:
                          maxLength: 16384
                          type: string
                        maxItems: 64
                        type: array
                      env:
                        additionalProperties:
                          maxLength: 16384
                          type: string
                        description: The container's environment variables.
                        maxProperties: 64
                        type: object
                      image:
                        description: The container's image.
                        maxLength: 512
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be an image such as example.com/kata:1.2, with no scheme, and no variable,
                            since it is pinned once for all nodes
                          rule: >-
                            self.matches(r'^(([-.a-zA-Z0-9]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?/)?[a-z0-9]+([-._]+[a-z0-9]+)*(/[a-z0-9]+([-._]+[a-z0-9]+)*)*(:\w[-.\w]{0,127})?(@sha256:[0-9a-f]{64})?$')
                      nodeSelector:
                        additionalProperties:
                          maxLength: 63
                          type: string
                          x-kubernetes-validations:
                          - message: must be letters, digits, '-', '_' and '.', with a letter or digit at each end
                            rule: self.matches(r'^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$')
                        description: "The labels of the nodes that may run the Job. Default: any Linux node."
                        maxProperties: 16
                        type: object
                      privileged:
                        description: >-
                          Runs the container privileged and as root, as tools that mount a disk image
                          need.
                        type: boolean
                      secretRef:
                        description: A Secret whose keys become environment variables too.
                        maxLength: 253
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of a Secret in the operator's namespace
                          rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                      serviceAccountName:
                        description: "The ServiceAccount whose token the container gets. Default: no token."
                        maxLength: 253
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of an object in the operator's namespace
                          rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                      timeout:
                        description: "After this long, the Job is stopped and has failed. Default: 2h."
                        maxLength: 32
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be a length of time, such as 90s, 10m or 1h30m
                          rule: self.matches(r'^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$')
                    required:
                    - image
                    type: object
                type: object
              kernelModules:
                description: Kernel modules to load, or to block.
                nullable: true
                properties:
                  block:
                    description: >-
                      Modules to unload, and to keep from loading. A node where one is in use or
                      built in fails.
                    items:
                      maxLength: 55
                      type: string
                      x-kubernetes-validations:
                      - message: must be letters, digits, '_' and '-', with no '.ko' at the end
                        rule: self.matches(r'^\w[-\w]*$')
                    maxItems: 32
                    type: array
                  fromNode:
                    description: >-
                      The node's own modules to load, now and at each boot. A node that lacks one is
                      Ineligible.
                    items:
                      maxLength: 55
                      type: string
                      x-kubernetes-validations:
                      - message: must be letters, digits, '_' and '-', with no '.ko' at the end
                        rule: self.matches(r'^\w[-\w]*$')
                    maxItems: 32
                    type: array
                  mappings:
                    description: >-
                      A node uses the first mapping that matches its kernel. If none does, the node
                      is Ineligible.
                    items:
                      description: The modules for some kernels.
                      properties:
                        build:
                          description: How to build the image if the registry lacks it. Editing this touches no node.
                          nullable: true
                          properties:
                            args:
                              additionalProperties:
                                maxLength: 4096
                                type: string
                                x-kubernetes-validations:
                                - message: may hold no NUL character
                                  rule: self.matches(r'^[^\x00]*$')
                              description: Build arguments, beside `KERNEL_VERSION` and `KERNEL_FULL_VERSION`.
                              maxProperties: 32
                              type: object
                              x-kubernetes-validations:
                              - message: "a key must be the name of an environment variable: letters, digits and '_', with no digit first"
                                rule: self.all(key, key.matches(r'^[A-Za-z_]\w{0,252}$'))
                            dockerfileConfigMap:
                              description: >-
                                A ConfigMap in the operator's namespace, with the key `dockerfile` or
                                `Dockerfile`.
                              maxLength: 253
                              type: string
                              x-kubernetes-validations:
                              - message: must be the name of an object in the operator's namespace
                                rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                            nodeSelector:
                              additionalProperties:
                                maxLength: 63
                                type: string
                                x-kubernetes-validations:
                                - message: must be letters, digits, '-', '_' and '.', with a letter or digit at each end
                                  rule: self.matches(r'^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$')
                              description: "The labels of the nodes that build. Default: the runtime's own nodes."
                              maxProperties: 16
                              type: object
                            pushSecretRef:
                              description: |-
                                An image pull secret whose login may push. Neither an installer nor the Dockerfile gets it.
                                A mapping with a `secretRef` is built only if this is set too.
                              maxLength: 253
                              nullable: true
                              type: string
                              x-kubernetes-validations:
                              - message: must be the name of a Secret in the operator's namespace
                                rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                            secrets:
                              description: Secrets that the Dockerfile's `RUN` steps find in `/run/secrets/<name>/`.
                              items:
                                maxLength: 253
                                type: string
                                x-kubernetes-validations:
                                - message: must be the name of a Secret in the operator's namespace
                                  rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                              maxItems: 8
                              type: array
                            serviceAccountName:
                              description: "The Job's service account. Default: the chart's `shimwright-builder`."
                              maxLength: 253
                              nullable: true
                              type: string
                              x-kubernetes-validations:
                              - message: must be the name of an object in the operator's namespace
                                rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                            signingSecretRef:
                              description: |-
                                A Secret with the RSA key and the certificate that sign the modules, as `tls.key` and
                                `tls.crt`, or `key` and `cert`. Neither an installer nor the Dockerfile gets it. Signing
                                needs `nodeSelector`.
                              maxLength: 253
                              nullable: true
                              type: string
                              x-kubernetes-validations:
                              - message: must be the name of a Secret in the operator's namespace
                                rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                          required:
                          - dockerfileConfigMap
                          type: object
                          x-kubernetes-validations:
                          - message: >-
                              build.signingSecretRef needs build.nodeSelector, since root on the node that
                              builds can read the key
                            rule: "!has(self.signingSecretRef) || has(self.nodeSelector) && size(self.nodeSelector) > 0"
                          - message: >-
                              build.secrets may name no signingSecretRef and no pushSecretRef, since the
                              Dockerfile reads them
                            rule: "!has(self.secrets) || (!has(self.signingSecretRef) || !(self.signingSecretRef in self.secrets)) && (!has(self.pushSecretRef) || !(self.pushSecretRef in self.secrets))"
                        firmwarePath:
                          description: A folder of the image, in which the kernel is to look for firmware first.
                          maxLength: 1024
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be an absolute path, with no '..' in it and no '/' at its end
                            rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                        image:
                          description: |-
                            The image that has the modules in `/opt/lib/modules/<release>/`. Its name may use
                            `$(kernel)` and `$(arch)`.
                          maxLength: 512
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              must be an image such as example.com/modules:$(kernel), with no scheme, and no
                              variable but $(kernel) and $(arch)
                            rule: self.matches(r'^([-.\w:/@\[\]]|\$\((kernel|arch)\))+$')
                        load:
                          description: The modules to load, in order, each after those that it depends on.
                          items:
                            description: A module to load.
                            properties:
                              name:
                                description: The module's name.
                                maxLength: 55
                                type: string
                                x-kubernetes-validations:
                                - message: must be letters, digits, '_' and '-', with no '.ko' at the end
                                  rule: self.matches(r'^\w[-\w]*$')
                              parameters:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                description: The module's parameters.
                                maxProperties: 64
                                type: object
                              replaceInTree:
                                description: Unloads the node's own module of this name, and loads that again on removal.
                                type: boolean
                              replaces:
                                description: Other modules of the node's own to unload first. They come back on removal.
                                items:
                                  maxLength: 55
                                  type: string
                                  x-kubernetes-validations:
                                  - message: must be letters, digits, '_' and '-', with no '.ko' at the end
                                    rule: self.matches(r'^\w[-\w]*$')
                                maxItems: 8
                                type: array
                            required:
                            - name
                            type: object
                          maxItems: 16
                          minItems: 1
                          type: array
                        regexp:
                          description: A regular expression that must match somewhere in the kernel's release.
                          maxLength: 317
                          type: string
                        secretRef:
                          description: An image pull secret in the operator's namespace, which nodes read.
                          maxLength: 253
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be the name of a Secret in the operator's namespace
                            rule: self.matches(r'^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                      required:
                      - image
                      - load
                      - regexp
                      type: object
                      x-kubernetes-validations:
                      - message: regexp must be a regular expression
                        rule: "'6'.matches(self.regexp) in [true, false]"
                      - message: load may name each module only once
                        rule: self.load.all(a, self.load.exists_one(b, a.name == b.name))
                      - message: >-
                          build needs $(kernel) in image, and no digest, since it pushes one image for
                          each kernel
                        rule: "!has(self.build) || self.image.contains('$(kernel)') && !self.image.contains('@')"
                      - message: >-
                          build.pushSecretRef must be another Secret than secretRef, since nodes may not
                          read it
                        rule: "!has(self.secretRef) || !has(self.build) || !has(self.build.pushSecretRef) || self.build.pushSecretRef != self.secretRef"
                    maxItems: 32
                    type: array
                  upcomingKernels:
                    description: |-
                      Kernels that nodes will boot into. Their images are checked now, and built if they are
                      missing. Editing this changes nothing on a node.
                    items:
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: must be a kernel's release as uname -r prints it, such as 6.1.0-50-amd64
                        rule: self.matches(r'^[0-9][-.+~\w]*$')
                    maxItems: 8
                    type: array
                type: object
                x-kubernetes-validations:
                - message: kernelModules needs mappings, fromNode or block
                  rule: >-
                    size(self.?mappings.orValue([])) + size(self.?fromNode.orValue([])) +
                    size(self.?block.orValue([])) > 0
                - message: >-
                    kernelModules may name a module only once in fromNode and block, and then in no
                    mapping
                  rule: "!has(self.fromNode) || !has(self.block) || self.block.all(name, !(name in self.fromNode))"
              links:
                description: Symbolic links on the node that lead into the runtime's directory.
                items:
                  description: A symbolic link on the node, for software with a built-in prefix.
                  properties:
                    adopt:
                      description: >-
                        Renames whatever someone else put at `path` to `<path>.before-shimwright`,
                        where it stays.
                      type: boolean
                    path:
                      description: The link's path. Without `adopt`, nothing may be there yet.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path, with no '..' in it and no '/' at its end
                        rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                    target:
                      description: The link's target, in the runtime's directory.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be a relative path with no '..' in it
                        rule: >-
                          self.matches(r'^(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*/*$')
                  required:
                  - path
                  - target
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - path
                x-kubernetes-list-type: map
              nodeSelector:
                description: "The nodes to install on. Absent: every Linux node."
                properties:
                  matchExpressions:
                    description: Requirements that the labels must all meet.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          type: string
                        operator:
                          description: How the label is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values, for In and NotIn.
                          items:
                            maxLength: 317
                            type: string
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 317
                      type: string
                    description: Labels that must all be there.
                    maxProperties: 32
                    type: object
                type: object
              removal:
                description: >-
                  What happens when the runtime is deleted, a class is dropped, or a node leaves
                  the selector.
                properties:
                  pods:
                    description: "What happens to the pods of a handler that is being removed. Default: Wait."
                    enum:
                    - Wait
                    - Evict
                    type: string
                  policy:
                    description: "Whether the runtime is uninstalled or left on the node. Default: Uninstall."
                    enum:
                    - Uninstall
                    - Orphan
                    type: string
                  timeout:
                    description: "How long a deletion waits for nodes that are dead or keep failing. Default: 30m."
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a length of time, such as 90s, 10m or 1h30m
                      rule: self.matches(r'^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$')
                type: object
              replaceContainerd:
                description: A containerd to run where the node's own fails `requires.containerd`.
                nullable: true
                properties:
                  path:
                    description: The folder, in the runtime's directory, that holds the program `containerd`.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be a relative path with no '..' in it
                      rule: >-
                        self.matches(r'^(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+)(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))*/*$')
                required:
                - path
                type: object
              requires:
                description: What a node must have. A node that lacks it is Ineligible, and is not touched.
                properties:
                  anyDevice:
                    description: Devices, or other paths, of which at least one must exist.
                    items:
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path, with no '..' in it and no '/' at its end
                        rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                    maxItems: 4
                    type: array
                  cgroupVersion:
                    description: "The node's cgroup version: 1 or 2. A hybrid layout counts as 1."
                    format: uint8
                    maximum: 2.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  cgroupVersionFor:
                    description: "Requires `cgroupVersion` only of nodes with this cgroup driver. Absent: of every node."
                    enum:
                    - cgroupfs
                    - systemd
                    - null
                    nullable: true
                    type: string
                  containerd:
                    description: >-
                      The accepted versions of containerd, such as `>=1.7`. Nodes with CRI-O ignore
                      it.
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be comparisons such as '>=1.7' or '>=1.7.25, <3'
                      rule: >-
                        self.matches(r'^([<>]=?|=) *(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})){0,2}( *,
                        *([<>]=?|=) *(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})){0,2})*$')
                  devices:
                    description: Devices, or other paths, that must exist.
                    items:
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path, with no '..' in it and no '/' at its end
                        rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                    maxItems: 16
                    type: array
                  kernel:
                    description: A regular expression that must match somewhere in the kernel's release.
                    maxLength: 317
                    nullable: true
                    type: string
                  pciVendors:
                    description: PCI vendor IDs, such as `"10de"`. The node must have a device of one of them.
                    items:
                      maxLength: 16
                      type: string
                      x-kubernetes-validations:
                      - message: must be four hex digits with no 0x, such as 10de
                        rule: self.matches(r'^[0-9a-fA-F]{4}$')
                    maxItems: 8
                    type: array
                  programs:
                    description: Programs that must all be in the node's usual folders, such as `/usr/bin`.
                    items:
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: must be a program's name, such as mkfs.erofs; for a path, use requires.devices
                        rule: self.matches(r'^[-+.\w]+$')
                    maxItems: 16
                    type: array
                  runc:
                    description: |-
                      For a default class: the versions of the node's own runc that it replaces, such as `<1.4.3`.
                      A node with another version does not get the class.
                    maxLength: 64
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be comparisons such as '>=1.7' or '>=1.7.25, <3'
                      rule: >-
                        self.matches(r'^([<>]=?|=) *(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})){0,2}( *,
                        *([<>]=?|=) *(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})){0,2})*$')
                type: object
                x-kubernetes-validations:
                - message: requires.kernel must be a regular expression
                  rule: "!has(self.kernel) || '6'.matches(self.kernel) in [true, false]"
                - message: requires.cgroupVersionFor needs requires.cgroupVersion
                  rule: "!has(self.cgroupVersionFor) || has(self.cgroupVersion)"
              rollout:
                description: How fast a change may spread. Editing it touches no node.
                properties:
                  canary:
                    description: The nodes that get a new revision before all others.
                    nullable: true
                    properties:
                      approval:
                        description: |-
                          What follows once the canaries are proven. With Manual, the other nodes wait for `shimwright
                          promote`, or for the annotation shimwright.dev/promote. Default: Automatic.
                        enum:
                        - Automatic
                        - Manual
                        type: string
                      nodeSelector:
                        description: Which of the runtime's nodes are canaries. It may not be empty.
                        properties:
                          matchExpressions:
                            description: Requirements that the labels must all meet.
                            items:
                              description: A requirement on one label.
                              properties:
                                key:
                                  description: The label's key.
                                  maxLength: 317
                                  type: string
                                operator:
                                  description: How the label is tested.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values, for In and NotIn.
                                  items:
                                    maxLength: 317
                                    type: string
                                  maxItems: 256
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                              x-kubernetes-validations:
                              - message: In and NotIn need values, and Exists and DoesNotExist take none
                                rule: >-
                                  (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                  0)
                            maxItems: 32
                            type: array
                          matchLabels:
                            additionalProperties:
                              maxLength: 317
                              type: string
                            description: Labels that must all be there.
                            maxProperties: 32
                            type: object
                        type: object
                    required:
                    - nodeSelector
                    type: object
                    x-kubernetes-validations:
                    - message: canary.nodeSelector may not be empty, since every node would be a canary
                      rule: >-
                        has(self.nodeSelector.matchLabels) && size(self.nodeSelector.matchLabels) > 0
                        || has(self.nodeSelector.matchExpressions) &&
                        size(self.nodeSelector.matchExpressions) > 0
                  drain:
                    description: "Which pods are evicted before a node is changed. Default: Never."
                    enum:
                    - Never
                    - RuntimePods
                    - Node
                    type: string
                  holdForPods:
                    description: |-
                      A label selector for pods, in any namespace. A node starts no change while it has such a pod
                      that has not ended. New nodes, repairs and a deletion do not wait.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements that the labels must all meet.
                        items:
                          description: A requirement on one label.
                          properties:
                            key:
                              description: The label's key.
                              maxLength: 317
                              type: string
                            operator:
                              description: How the label is tested.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values, for In and NotIn.
                              items:
                                maxLength: 317
                                type: string
                              maxItems: 256
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values, and Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 317
                          type: string
                        description: Labels that must all be there.
                        maxProperties: 32
                        type: object
                    type: object
                  maxFailures:
                    description: "The rollout stops once a revision has failed on this many nodes. Default: 1."
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxUnavailable:
                    description: |-
                      How many nodes may be changing at once: a number, or a percentage of the runtime's nodes,
                      rounded up. Default: 10%.
                    maxLength: 4
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number from 1, or a percentage from 1% to 100%
                      rule: "type(self) == int ? self >= 1 && self <= 2147483647 : self.matches('^(100|[1-9][0-9]?)%$')"
                  minReadySeconds:
                    description: |-
                      A node is proven again this many seconds after its change, and only then may the next one
                      start.
                    format: int32
                    minimum: 0.0
                    type: integer
                  paused:
                    description: |-
                      While true, no more nodes start a change, or a repair's restart that no pod waits for. New
                      nodes still get the last proven revision.
                    type: boolean
                  timeout:
                    description: |-
                      A node whose download, drain or change takes longer than this counts as failed. Default:
                      10m.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a length of time, such as 90s, 10m or 1h30m
                      rule: self.matches(r'^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$')
                  topologyKey:
                    description: >-
                      A node label. All nodes with one value of it are changed before any with the
                      next.
                    maxLength: 317
                    nullable: true
                    type: string
                  windows:
                    description: |-
                      Nodes start a change only while one of these is open. New nodes, repairs and a deletion do
                      not wait. Default: at any time.
                    items:
                      description: A maintenance window, which comes back every week.
                      properties:
                        days:
                          description: "The days on which the window opens. Default: every day."
                          items:
                            description: A day of the week.
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          type: array
                        end:
                          description: When the window closes, up to 24:00. A time before `start` is on the next day.
                          maxLength: 16
                          type: string
                          x-kubernetes-validations:
                          - message: must be a time of day as HH:MM, such as 02:00 or 23:30
                            rule: self.matches(r'^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$')
                        start:
                          description: When the window opens, such as 22:00.
                          maxLength: 16
                          type: string
                          x-kubernetes-validations:
                          - message: must be a time of day as HH:MM, such as 02:00 or 23:30
                            rule: self.matches(r'^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$')
                        timeZone:
                          description: "The IANA name of the time zone, such as Europe/Berlin. Default: UTC."
                          maxLength: 317
                          nullable: true
                          type: string
                      required:
                      - end
                      - start
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          a window's start must be before 24:00, and differ from its end; for a whole
                          day, write 00:00 and 24:00
                        rule: self.start != self.end && self.start != '24:00'
                    maxItems: 16
                    type: array
                type: object
                x-kubernetes-validations:
                - message: holdForPods may not be empty, since every pod would hold its node
                  rule: "!has(self.holdForPods) || has(self.holdForPods.matchLabels) && size(self.holdForPods.matchLabels) > 0 || has(self.holdForPods.matchExpressions) && size(self.holdForPods.matchExpressions) > 0"
              runtimeLogLevel:
                description: |-
                  The log level of containerd or CRI-O itself. If a node's runtimes differ, the most
                  verbose level wins.
                enum:
                - panic
                - fatal
                - error
                - warn
                - info
                - debug
                - trace
                - null
                nullable: true
                type: string
              scheduling:
                description: How pods find the nodes that have the runtime.
                properties:
                  mode:
                    description: "What the RuntimeClasses select. Default: ReadyLabel."
                    enum:
                    - ReadyLabel
                    - NodeSelector
                    type: string
                  nodeLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be letters, digits, '-', '_' and '.', with a letter or digit at each end
                        rule: self.matches(r'^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$')
                    description: |-
                      Extra labels that a node has while it is ready, or while a pod on it selects them. A label
                      that the node already has is left alone.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        each key must be a label's key, such as example.com/ready, and not under
                        shimwright.dev
                      rule: >-
                        self.all(key,
                        key.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$') &&
                        !key.contains('shimwright.dev/'))
                  startupTaintPolicy:
                    description: "What happens to those taints on a node that is Ineligible or has failed. Default: Keep."
                    enum:
                    - Keep
                    - Lift
                    type: string
                  startupTaints:
                    description: >-
                      The keys of taints that new nodes start with. They are removed once the runtime
                      is proven.
                    items:
                      maxLength: 317
                      type: string
                      x-kubernetes-validations:
                      - message: must be a label's key, such as example.com/pool
                        rule: >-
                          self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$')
                    maxItems: 8
                    type: array
                    x-kubernetes-list-type: set
                type: object
              services:
                description: >-
                  Services to run on the node, in the order in which a change starts them. They
                  need systemd.
                items:
                  description: A program that systemd runs on the node, as root, from each boot on.
                  properties:
                    after:
                      description: |-
                        Services from earlier in the list. This one waits for them at boot, and restarts with them
                        in an upgrade.
                      items:
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at
                            each end
                          rule: self.matches(r'^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                      maxItems: 8
                      type: array
                    beforeDaemon:
                      description: At boot, containerd or CRI-O waits until the service has started or failed.
                      type: boolean
                    command:
                      description: The program and its arguments. A relative program is in the runtime's directory.
                      items:
                        maxLength: 4096
                        type: string
                        x-kubernetes-validations:
                        - message: may hold no NUL character
                          rule: self.matches(r'^[^\x00]*$')
                      maxItems: 64
                      minItems: 1
                      type: array
                    env:
                      additionalProperties:
                        maxLength: 4096
                        type: string
                        x-kubernetes-validations:
                        - message: may hold no NUL character
                          rule: self.matches(r'^[^\x00]*$')
                      description: The program's environment variables.
                      maxProperties: 64
                      type: object
                      x-kubernetes-validations:
                      - message: "a key must be the name of an environment variable: letters, digits and '_', with no digit first"
                        rule: self.all(key, key.matches(r'^[A-Za-z_]\w{0,252}$'))
                    name:
                      description: The service's name within its runtime.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at
                          each end
                        rule: self.matches(r'^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                    oomScoreAdjust:
                      description: |-
                        From -1000 to 1000. The lower it is, the later the kernel kills the service when memory runs
                        out.
                      format: int32
                      maximum: 1000.0
                      minimum: -1000.0
                      nullable: true
                      type: integer
                    startTimeout:
                      description: "How long a Notify or Oneshot service may take to start. Default: 90s."
                      maxLength: 32
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be a length of time, such as 90s, 10m or 1h30m
                        rule: self.matches(r'^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$')
                    stopTimeout:
                      description: "How long the service may take to stop, before it is killed. Default: 90s."
                      maxLength: 32
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be a length of time, such as 90s, 10m or 1h30m
                        rule: self.matches(r'^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$')
                    type:
                      description: "When the service counts as started. Default: Simple."
                      enum:
                      - Simple
                      - Notify
                      - Oneshot
                      type: string
                    unlimited:
                      description: Lifts the limits on the service's open files and processes.
                      type: boolean
                  required:
                  - command
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      startTimeout needs the type Notify or Oneshot, since a Simple service has
                      started at once
                    rule: "!has(self.startTimeout) || has(self.type) && self.type != 'Simple'"
                  - message: >-
                      startTimeout and stopTimeout may be at most 1h, since the node can do nothing
                      else meanwhile
                    rule: "!has(self.startTimeout) || duration(self.startTimeout) <= duration('1h')"
                  - message: >-
                      startTimeout and stopTimeout may be at most 1h, since the node can do nothing
                      else meanwhile
                    rule: "!has(self.stopTimeout) || duration(self.stopTimeout) <= duration('1h')"
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: each service needs its own name
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              snapshotters:
                description: Snapshotters to run for containerd. A node with CRI-O runs none.
                items:
                  description: >-
                    A snapshotter that runs as a service, and that containerd uses as a proxy
                    plugin.
                  properties:
                    command:
                      description: The program and its arguments. A relative program is in the runtime's directory.
                      items:
                        maxLength: 4096
                        type: string
                        x-kubernetes-validations:
                        - message: may hold no NUL character
                          rule: self.matches(r'^[^\x00]*$')
                      maxItems: 64
                      minItems: 1
                      type: array
                    dataDirectory:
                      description: |-
                        The snapshotter's data directory, so that the kubelet can be told how full that disk is. The
                        data stays when the runtime is removed.
                      maxLength: 1024
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path, with no '..' in it and no '/' at its end
                        rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                    env:
                      additionalProperties:
                        maxLength: 4096
                        type: string
                        x-kubernetes-validations:
                        - message: may hold no NUL character
                          rule: self.matches(r'^[^\x00]*$')
                      description: The program's environment variables.
                      maxProperties: 64
                      type: object
                      x-kubernetes-validations:
                      - message: "a key must be the name of an environment variable: letters, digits and '_', with no digit first"
                        rule: self.all(key, key.matches(r'^[A-Za-z_]\w{0,252}$'))
                    name:
                      description: The name by which a class's `containerd.snapshotter` refers to it.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must be 1 to 63 lower-case letters, digits and '-', with a letter or digit at
                          each end
                        rule: self.matches(r'^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                    socket:
                      description: The socket that the snapshotter listens on.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path, with no '..' in it and no '/' at its end
                        rule: self.matches(r'^(/+(\.|\.?[^/.\x00][^/\x00]*|\.\.[^/\x00]+))+$')
                  required:
                  - command
                  - name
                  - socket
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              sysctls:
                additionalProperties:
                  maxLength: 1024
                  type: string
                  x-kubernetes-validations:
                  - message: must be one line of ASCII that is not blank
                    rule: self.matches(r'^[\t ]*[!-~][\t -~]*$')
                description: Sysctls to set, now and at each boot. Put numbers in quotes.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: >-
                    a key must be a sysctl's name with dots, such as vm.max_map_count; write a dot
                    in an interface's name as '/'
                  rule: self.all(key, key.matches(r'^[a-z]\w*(\.[-\w]+(/[-\w]+)*)+$'))
              version:
                description: |-
                  The runtime's version, for people to read. Editing it touches no node. Put a number in
                  quotes.
                maxLength: 317
                nullable: true
                type: string
            type: object
            x-kubernetes-validations:
            - message: >-
                a relative path needs artifacts or files; give an absolute one for a binary of
                the OS
              rule: >-
                size(self.?artifacts.orValue([])) + size(self.?files.orValue([])) > 0 ||
                !has(self.classes) || self.classes.all(it, (!has(it.shim) ||
                it.shim.path.startsWith('/')) && (!has(it.ociRuntime) || it.ociRuntime.path.startsWith('/')))
            - message: links, replaceContainerd and the mounts of devicePlugin need artifacts or files
              rule: >-
                size(self.?artifacts.orValue([])) + size(self.?files.orValue([])) > 0 ||
                size(self.?links.orValue([])) == 0 && !has(self.replaceContainerd) &&
                size(self.?devicePlugin.?mounts.orValue([])) == 0
            - message: >-
                devicePlugin.resource may not be under kubernetes.io; use your own domain, as
                in example.com/device
              rule: "!has(self.devicePlugin) || !self.devicePlugin.resource.contains('kubernetes.io/')"
            - message: >-
                the mode NodeSelector needs a nodeSelector of matchLabels alone, in classes
                too, since a RuntimeClass can hold no more
              rule: >-
                self.?scheduling.?mode.orValue('') != 'NodeSelector' ||
                size(self.?nodeSelector.?matchLabels.orValue({})) > 0 &&
                size(self.?nodeSelector.?matchExpressions.orValue([])) == 0 && (!has(self.classes) || self.classes.all(it,
                size(it.?nodeSelector.?matchExpressions.orValue([])) == 0))
            - message: >-
                replaceContainerd needs requires.containerd, which names the releases that need
                no replacement
              rule: "!has(self.replaceContainerd) || self.?requires.?containerd.hasValue()"
            - message: "requires.runc belongs in a class that has default: true"
              rule: "!has(self.requires) || !has(self.requires.runc)"
            - message: each snapshotter needs its own name and socket
              rule: "!has(self.snapshotters) || self.snapshotters.all(a, self.snapshotters.exists_one(b, a.socket == b.socket))"
            - message: >-
                files may hold 65536 characters in all, or as many as are stored already; put
                large files in an artifact
              optionalOldSelf: true
              rule: "oldSelf.hasValue() || (has(self.files) ? self.files.map(file, has(file.content) ? size(file.content) : 0).sum() : 0) + (has(self.hostFiles) ? self.hostFiles.map(file, size(file.content)).sum() : 0) <= 65536"
            - message: >-
                files may hold 65536 characters in all, or as many as are stored already; put
                large files in an artifact
              rule: "(has(self.files) ? self.files.map(file, has(file.content) ? size(file.content) : 0).sum() : 0) + (has(self.hostFiles) ? self.hostFiles.map(file, size(file.content)).sum() : 0) <= 65536 || (has(self.files) ? self.files.map(file, has(file.content) ? size(file.content) : 0).sum() : 0) + (has(self.hostFiles) ? self.hostFiles.map(file, size(file.content)).sum() : 0) <= (has(oldSelf.files) ? oldSelf.files.map(file, has(file.content) ? size(file.content) : 0).sum() : 0) + (has(oldSelf.hostFiles) ? oldSelf.hostFiles.map(file, size(file.content)).sum() : 0)"
          status:
            default:
              observedGeneration: -1
            description: The progress of a runtime. Its size does not grow with the cluster's.
            nullable: true
            properties:
              approvals:
                description: >-
                  The latest revisions under `rollout.canary`, oldest first, and whether each is
                  approved.
                items:
                  description: A revision that a spec with `rollout.canary` has asked for.
                  properties:
                    approved:
                      description: Whether the revision has been promoted, or was proven on the whole fleet.
                      type: boolean
                    revision:
                      description: The revision.
                      maxLength: 16
                      type: string
                    version:
                      description: |-
                        The `version` of that spec. A version that two revisions have had approves neither from
                        then on.
                      maxLength: 317
                      nullable: true
                      type: string
                  required:
                  - approved
                  - revision
                  type: object
                maxItems: 32
                type: array
              builtImages:
                description: The digests that the latest builds pushed, which are the ones that nodes load.
                items:
                  description: The digest that an image's tag was resolved to.
                  properties:
                    digest:
                      description: The image's digest.
                      maxLength: 135
                      type: string
                    image:
                      description: The image, as the spec names it.
                      maxLength: 512
                      type: string
                  required:
                  - digest
                  - image
                  type: object
                maxItems: 64
                type: array
              conditions:
                description: |-
                  Ready, plus Reconciling or Stalled while true, as kstatus expects. NodesStuck is true while
                  a node cannot get rid of a startup taint. UpcomingKernelsReady is there while the spec has
                  `upcomingKernels`.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              headline:
                description: >-
                  The start of the Ready condition's message, if that message goes on to quote a
                  phase's.
                maxLength: 2048
                nullable: true
                type: string
              history:
                description: >-
                  The last revisions of the spec, oldest first. `shimwright rollback` goes back
                  to one.
                items:
                  description: One revision that the spec has asked for.
                  properties:
                    number:
                      description: The entry's number, from 1. A revision that comes back gets a new one.
                      format: int32
                      type: integer
                    outcome:
                      description: What has come of the revision's rollout.
                      enum:
                      - Proven
                      - Failed
                      - Unfinished
                      type: string
                    revision:
                      description: The revision.
                      maxLength: 16
                      type: string
                    storedIn:
                      description: The ControllerRevision, in the operator's namespace, that holds the spec.
                      maxLength: 253
                      type: string
                    time:
                      description: When the spec last moved to this revision.
                      format: date-time
                      type: string
                    version:
                      description: The `version` of the last spec that had this revision.
                      maxLength: 317
                      nullable: true
                      type: string
                  required:
                  - number
                  - outcome
                  - revision
                  - storedIn
                  - time
                  type: object
                maxItems: 10
                type: array
              images:
                description: The digest that every node installs for each image of the spec.
                items:
                  description: The digest that an image's tag was resolved to.
                  properties:
                    digest:
                      description: The image's digest.
                      maxLength: 135
                      type: string
                    image:
                      description: The image, as the spec names it.
                      maxLength: 512
                      type: string
                  required:
                  - digest
                  - image
                  type: object
                maxItems: 32
                type: array
              needsCleanup:
                description: |-
                  Whether a deletion is to run `jobs.afterLastNode`. It is false for a runtime that never
                  began.
                type: boolean
              nodes:
                description: Counts of the runtime's nodes.
                nullable: true
                properties:
                  covered:
                    description: |-
                      With a default class: the updated nodes on which every pod that names no class runs under
                      it.
                    format: int32
                    nullable: true
                    type: integer
                  ready:
                    description: >-
                      Nodes that take the runtime's pods, at any revision. A label that is only kept
                      for running pods does not count.
                    format: int32
                    type: integer
                  total:
                    description: Nodes that are selected, or still have the runtime.
                    format: int32
                    type: integer
                  updated:
                    description: Nodes on which the spec's revision is proven.
                    format: int32
                    type: integer
                required:
                - ready
                - total
                - updated
                type: object
              observedGeneration:
                description: >-
                  The generation of the spec that this status describes. It is -1 until the
                  operator has seen the runtime.
                format: int64
                nullable: true
                type: integer
              phases:
                description: The nodes in each phase that has any.
                items:
                  description: The nodes in one phase.
                  properties:
                    cause:
                      description: >-
                        The node and the reason of `message` as separate fields, if `message` is about
                        one node.
                      nullable: true
                      properties:
                        message:
                          description: Why the node is in the phase.
                          maxLength: 2048
                          type: string
                        node:
                          description: The node's name.
                          maxLength: 317
                          type: string
                        outlook:
                          description: "After a failure or drift: what the node serves now, and whether it tries again."
                          maxLength: 2048
                          nullable: true
                          type: string
                      required:
                      - message
                      - node
                      type: object
                    count:
                      description: How many nodes are in the phase.
                      format: int32
                      type: integer
                    message:
                      description: The first node that gives a reason for being in this phase, and that reason.
                      maxLength: 2048
                      nullable: true
                      type: string
                    nodes:
                      description: The names of the first 20 nodes.
                      items:
                        maxLength: 317
                        type: string
                      maxItems: 20
                      type: array
                    phase:
                      description: The phase.
                      enum:
                      - WaitingToInstall
                      - Installing
                      - Installed
                      - FailedToInstall
                      - WaitingToUninstall
                      - Uninstalling
                      - FailedToUninstall
                      - Ineligible
                      type: string
                  required:
                  - count
                  - nodes
                  - phase
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - phase
                x-kubernetes-list-type: map
              preparedBy:
                description: The last Job of `jobs.beforeFirstNode` that succeeded.
                maxLength: 317
                nullable: true
                type: string
              provenRevision:
                description: The last revision that a rollout has proven. New nodes get this one.
                maxLength: 16
                nullable: true
                type: string
              revision:
                description: The revision that the spec asks for, once its images are pinned.
                maxLength: 16
                nullable: true
                type: string
              runtimeClasses:
                description: The RuntimeClasses that exist for this runtime.
                items:
                  maxLength: 63
                  type: string
                maxItems: 1152
                type: array
              silenced:
                description: |-
                  The nodes that stopped responding during their turn for this revision. They count as failed
                  even after their Nodes are deleted.
                nullable: true
                properties:
                  nodes:
                    description: The first 100 of the nodes.
                    items:
                      description: A node that stopped responding.
                      properties:
                        created:
                          description: >-
                            When the Node was created. This tells it apart from a later Node of the same
                            name.
                          format: date-time
                          type: string
                        name:
                          description: The node's name.
                          maxLength: 317
                          type: string
                      required:
                      - created
                      - name
                      type: object
                    maxItems: 100
                    type: array
                  retry:
                    description: The value of the retry annotation in that attempt.
                    maxLength: 317
                    nullable: true
                    type: string
                  revision:
                    description: The revision.
                    maxLength: 16
                    type: string
                required:
                - nodes
                - revision
                type: object
              version:
                description: The spec's `version`.
                maxLength: 317
                nullable: true
                type: string
              versions:
                description: The revisions that nodes serve, those with the most nodes first.
                items:
                  description: How many nodes serve one revision.
                  properties:
                    nodes:
                      description: How many nodes serve the revision.
                      format: int32
                      type: integer
                    revision:
                      description: The revision.
                      maxLength: 16
                      type: string
                    version:
                      description: The `version` of the last spec that had this revision.
                      maxLength: 317
                      nullable: true
                      type: string
                  required:
                  - nodes
                  - revision
                  type: object
                maxItems: 16
                type: array
            type: object
        required:
        - spec
        title: NodeRuntime
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must be 1 to 63 lower-case letters, digits and '-', with a letter
            or digit at each end
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
