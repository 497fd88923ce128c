# Written by `cargo xtask crds` from crates/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: nodeinstallations.shimwright.dev
spec:
  group: shimwright.dev
  names:
    categories:
    - shimwright
    kind: NodeInstallation
    plural: nodeinstallations
    singular: nodeinstallation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.summary
      name: Runtimes
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The runtimes of the node of the same name. Written by Shimwright, for you to
          read.
        properties:
          spec:
            description: Every runtime that is cleared for one node. Only the operator writes it.
            properties:
              formatVersion:
                default: 0
                description: An installer that understands only an older form does nothing, and says so.
                format: int32
                type: integer
              runtimes:
                default: []
                description: The installer does nothing about a runtime that is not listed.
                items:
                  description: The orders about one runtime.
                  properties:
                    hold:
                      description: What orders wait for.
                      enum:
                      - Fetch
                      - Drain
                      - Turn
                      nullable: true
                      type: string
                    minReadySeconds:
                      description: The turn ends with a second proof, this long after the first.
                      format: int32
                      type: integer
                    name:
                      description: The NodeRuntime's name.
                      maxLength: 63
                      type: string
                    payload:
                      description: What reaches the node.
                      properties:
                        artifacts:
                          description: The runtime's files, for every architecture.
                          items:
                            description: >-
                              A tar archive (plain, gzip, zstd, xz or bzip2), one bare executable, or the
                              files of an image.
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
                              from:
                                description: "The one folder or file to take. Default: everything."
                                maxLength: 1024
                                nullable: true
                                type: string
                              image:
                                description: >-
                                  An image in an OCI registry. A tag is resolved when this string changes, and
                                  only then.
                                maxLength: 512
                                nullable: true
                                type: string
                              secretRef:
                                description: |-
                                  A Secret in the operator's namespace: an image pull secret, `username` and `password`, or
                                  `token`. Absent: for an image, the kubelet's credential provider, if the node has one.
                                maxLength: 253
                                nullable: true
                                type: string
                              signature:
                                description: The signature that the image must have.
                                nullable: true
                                properties:
                                  cosignKey:
                                    description: The public half of the key that `cosign sign --key` was given.
                                    maxLength: 4096
                                    type: string
                                required:
                                - cosignKey
                                type: object
                              to:
                                description: "Where it goes in the runtime's directory. Default: the top, where one file keeps its name."
                                maxLength: 1024
                                nullable: true
                                type: string
                              unpack:
                                description: >-
                                  Patterns of archives inside the artifact. What they hold takes the artifact's
                                  place.
                                items:
                                  maxLength: 1024
                                  type: string
                                maxItems: 32
                                type: array
                              url:
                                description: An https or http URL, or a file URL for a path on the node.
                                maxLength: 2048
                                nullable: true
                                type: string
                            type: object
                          maxItems: 32
                          type: array
                        debug:
                          description: The value of `$(debug)`.
                          type: boolean
                        devicePlugin:
                          description: A resource through which pods get devices and libraries.
                          nullable: true
                          properties:
                            count:
                              description: How many of it each node has.
                              format: int32
                              maximum: 10000.0
                              minimum: 1.0
                              type: integer
                            devices:
                              description: >-
                                Device nodes, at the same paths in the container. While one is missing, none is
                                allocated.
                              items:
                                maxLength: 1024
                                type: string
                              maxItems: 16
                              type: array
                            env:
                              additionalProperties:
                                maxLength: 4096
                                type: string
                              description: The container's environment.
                              maxProperties: 64
                              type: object
                            mounts:
                              description: Files of the runtime's, mounted read-only.
                              items:
                                description: Files to mount into a container.
                                properties:
                                  containerPath:
                                    description: The folder in the container where each of them appears, under its own name.
                                    maxLength: 1024
                                    type: string
                                  path:
                                    description: >-
                                      A pattern of files or folders in the runtime's directory. It must match
                                      something.
                                    maxLength: 1024
                                    type: string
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
                          required:
                          - count
                          - resource
                          type: object
                        files:
                          description: Files that are written, in order, over the artifacts.
                          items:
                            description: >-
                              A file in the runtime's directory, written after the artifacts. It has
                              `content` or `copyFrom`.
                            properties:
                              content:
                                description: Its text, in which variables are expanded.
                                maxLength: 65536
                                nullable: true
                                type: string
                              copyFrom:
                                description: "The file to copy as it is: in the runtime's directory or, if absolute, anywhere on the node."
                                maxLength: 1024
                                nullable: true
                                type: string
                              executable:
                                description: Makes it a program. A copy of a program is one anyway.
                                type: boolean
                              optional:
                                description: >-
                                  Leaves it out on a node that lacks its `copyFrom`, such as one of another
                                  architecture.
                                type: boolean
                              path:
                                description: Where it goes. It replaces a file of an artifact that is there.
                                maxLength: 1024
                                type: string
                            required:
                            - path
                            type: object
                          maxItems: 64
                          type: array
                        handlers:
                          description: The handlers that this node is to have, sorted by name.
                          items:
                            description: The part of a class that reaches a node.
                            properties:
                              adopt:
                                description: Replaces a handler of this name that someone else put in the config.
                                type: boolean
                              binary:
                                description: What runs its pods.
                                oneOf:
                                - required:
                                  - shim
                                - required:
                                  - ociRuntime
                                - required:
                                  - existing
                                properties:
                                  existing:
                                    description: Whatever the node's own config says.
                                    type: object
                                  ociRuntime:
                                    description: A runtime with runc's command line.
                                    properties:
                                      path:
                                        description: "The binary: relative to the runtime's directory, or absolute if the OS supplies it."
                                        maxLength: 1024
                                        type: string
                                    required:
                                    - path
                                    type: object
                                  shim:
                                    description: A containerd shim.
                                    properties:
                                      path:
                                        description: "The shim's binary: relative to the runtime's directory, or absolute if the OS supplies it."
                                        maxLength: 1024
                                        type: string
                                      type:
                                        description: containerd's `runtime_type`. It decides how `options` reach the shim.
                                        maxLength: 253
                                        nullable: true
                                        type: string
                                    required:
                                    - path
                                    type: object
                                type: object
                              configFile:
                                description: The shim's own config file.
                                maxLength: 1024
                                nullable: true
                                type: string
                              containerd:
                                description: Settings for containerd.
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
                                    description: "The snapshotter of its pods: one of `snapshotters`, or one that the node has."
                                    maxLength: 63
                                    nullable: true
                                    type: string
                                type: object
                              crio:
                                description: Settings for CRI-O.
                                properties:
                                  allowedAnnotations:
                                    description: >-
                                      The annotations that its pods may use. CRI-O drops a handler that names one it
                                      does not know.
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
                              name:
                                description: The handler's name in the container runtime's config.
                                maxLength: 63
                                type: string
                              privilegedWithoutHostDevices:
                                description: Keeps the node's devices out of privileged containers.
                                type: boolean
                              requires:
                                description: What a node must have to get it.
                                properties:
                                  containerd:
                                    description: >-
                                      The versions of containerd that will do, such as `>=1.7`. It does not concern
                                      CRI-O.
                                    maxLength: 64
                                    nullable: true
                                    type: string
                                  devices:
                                    description: Devices, or other paths, that must exist.
                                    items:
                                      maxLength: 1024
                                      type: string
                                    maxItems: 16
                                    type: array
                                  kernel:
                                    description: A regular expression that must match somewhere in the kernel's release.
                                    maxLength: 317
                                    nullable: true
                                    type: string
                                type: object
                              verify:
                                description: How it is proven.
                                enum:
                                - Sandbox
                                - Handler
                                type: string
                            required:
                            - binary
                            - name
                            type: object
                          maxItems: 64
                          type: array
                          x-kubernetes-list-map-keys:
                          - name
                          x-kubernetes-list-type: map
                        hooks:
                          description: Commands that run on the node. What they do is not rolled back.
                          properties:
                            postUninstall:
                              description: Runs once the handlers are gone, and before the files are. It may run again.
                              nullable: true
                              properties:
                                command:
                                  description: The program and its arguments. A relative program is in the runtime's directory.
                                  items:
                                    maxLength: 4096
                                    type: string
                                  maxItems: 64
                                  minItems: 1
                                  type: array
                                env:
                                  additionalProperties:
                                    maxLength: 4096
                                    type: string
                                  description: Its environment.
                                  maxProperties: 64
                                  type: object
                                timeout:
                                  description: "It is killed, and has failed, after this long. Default: 5m."
                                  maxLength: 32
                                  nullable: true
                                  type: string
                              required:
                              - command
                              type: object
                            preInstall:
                              description: >-
                                Runs before each revision is switched to, once its files are there. It may run
                                again.
                              nullable: true
                              properties:
                                command:
                                  description: The program and its arguments. A relative program is in the runtime's directory.
                                  items:
                                    maxLength: 4096
                                    type: string
                                  maxItems: 64
                                  minItems: 1
                                  type: array
                                env:
                                  additionalProperties:
                                    maxLength: 4096
                                    type: string
                                  description: Its environment.
                                  maxProperties: 64
                                  type: object
                                timeout:
                                  description: "It is killed, and has failed, after this long. Default: 5m."
                                  maxLength: 32
                                  nullable: true
                                  type: string
                              required:
                              - command
                              type: object
                          type: object
                        kernelModules:
                          description: A node takes the first that is for its kernel.
                          items:
                            description: The part of a [`KernelMapping`] that reaches a node.
                            properties:
                              image:
                                description: The image.
                                maxLength: 512
                                type: string
                              load:
                                description: The modules to load.
                                items:
                                  description: A module to load.
                                  properties:
                                    name:
                                      description: Its name.
                                      maxLength: 55
                                      type: string
                                    parameters:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      description: Its parameters.
                                      maxProperties: 64
                                      type: object
                                    replaceInTree:
                                      description: >-
                                        Unloads a module of this name that the node has loaded, and puts that back on
                                        removal.
                                      type: boolean
                                  required:
                                  - name
                                  type: object
                                maxItems: 16
                                type: array
                              regexp:
                                description: The kernels that it is for.
                                maxLength: 317
                                type: string
                              secretRef:
                                description: The Secret to pull it with.
                                maxLength: 253
                                nullable: true
                                type: string
                            required:
                            - image
                            - load
                            - regexp
                            type: object
                          maxItems: 32
                          type: array
                        links:
                          description: Symbolic links on the node that lead into the runtime's directory.
                          items:
                            description: A symbolic link on the node, for software with a built-in prefix.
                            properties:
                              adopt:
                                description: >-
                                  Renames what someone else has put there to `<path>.before-shimwright`, where it
                                  stays.
                                type: boolean
                              path:
                                description: Where the link goes. Without `adopt`, nothing may be there yet.
                                maxLength: 1024
                                type: string
                              target:
                                description: What it leads to, in the runtime's directory.
                                maxLength: 1024
                                type: string
                            required:
                            - path
                            - target
                            type: object
                          maxItems: 16
                          type: array
                          x-kubernetes-list-map-keys:
                          - path
                          x-kubernetes-list-type: map
                        replaceContainerd:
                          description: A containerd to run where the node's own fails `requires.containerd`.
                          nullable: true
                          properties:
                            path:
                              description: The folder, in the runtime's directory, that holds the program `containerd`.
                              maxLength: 1024
                              type: string
                          required:
                          - path
                          type: object
                        requires:
                          description: What a node must have. One that lacks it is Ineligible, and is not touched.
                          properties:
                            containerd:
                              description: >-
                                The versions of containerd that will do, such as `>=1.7`. It does not concern
                                CRI-O.
                              maxLength: 64
                              nullable: true
                              type: string
                            devices:
                              description: Devices, or other paths, that must exist.
                              items:
                                maxLength: 1024
                                type: string
                              maxItems: 16
                              type: array
                            kernel:
                              description: A regular expression that must match somewhere in the kernel's release.
                              maxLength: 317
                              nullable: true
                              type: string
                          type: object
                        runtimeLogLevel:
                          description: >-
                            The log level of containerd or CRI-O itself. Of those on a node, the most
                            verbose wins.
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
                                maxItems: 64
                                minItems: 1
                                type: array
                              dataDirectory:
                                description: |-
                                  Where it keeps its data, so that the kubelet can be told how full that disk is. The data
                                  stays when the runtime is removed.
                                maxLength: 1024
                                nullable: true
                                type: string
                              env:
                                additionalProperties:
                                  maxLength: 4096
                                  type: string
                                description: Its environment.
                                maxProperties: 64
                                type: object
                              name:
                                description: The name that a class's `containerd.snapshotter` gives.
                                maxLength: 63
                                type: string
                              socket:
                                description: The socket that it listens on.
                                maxLength: 1024
                                type: string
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
                        unselected:
                          description: The handlers of classes whose `nodeSelector` leaves this node out.
                          items:
                            description: The part of a class that reaches a node.
                            properties:
                              adopt:
                                description: Replaces a handler of this name that someone else put in the config.
                                type: boolean
                              binary:
                                description: What runs its pods.
                                oneOf:
                                - required:
                                  - shim
                                - required:
                                  - ociRuntime
                                - required:
                                  - existing
                                properties:
                                  existing:
                                    description: Whatever the node's own config says.
                                    type: object
                                  ociRuntime:
                                    description: A runtime with runc's command line.
                                    properties:
                                      path:
                                        description: "The binary: relative to the runtime's directory, or absolute if the OS supplies it."
                                        maxLength: 1024
                                        type: string
                                    required:
                                    - path
                                    type: object
                                  shim:
                                    description: A containerd shim.
                                    properties:
                                      path:
                                        description: "The shim's binary: relative to the runtime's directory, or absolute if the OS supplies it."
                                        maxLength: 1024
                                        type: string
                                      type:
                                        description: containerd's `runtime_type`. It decides how `options` reach the shim.
                                        maxLength: 253
                                        nullable: true
                                        type: string
                                    required:
                                    - path
                                    type: object
                                type: object
                              configFile:
                                description: The shim's own config file.
                                maxLength: 1024
                                nullable: true
                                type: string
                              containerd:
                                description: Settings for containerd.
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
                                    description: "The snapshotter of its pods: one of `snapshotters`, or one that the node has."
                                    maxLength: 63
                                    nullable: true
                                    type: string
                                type: object
                              crio:
                                description: Settings for CRI-O.
                                properties:
                                  allowedAnnotations:
                                    description: >-
                                      The annotations that its pods may use. CRI-O drops a handler that names one it
                                      does not know.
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
                              name:
                                description: The handler's name in the container runtime's config.
                                maxLength: 63
                                type: string
                              privilegedWithoutHostDevices:
                                description: Keeps the node's devices out of privileged containers.
                                type: boolean
                              requires:
                                description: What a node must have to get it.
                                properties:
                                  containerd:
                                    description: >-
                                      The versions of containerd that will do, such as `>=1.7`. It does not concern
                                      CRI-O.
                                    maxLength: 64
                                    nullable: true
                                    type: string
                                  devices:
                                    description: Devices, or other paths, that must exist.
                                    items:
                                      maxLength: 1024
                                      type: string
                                    maxItems: 16
                                    type: array
                                  kernel:
                                    description: A regular expression that must match somewhere in the kernel's release.
                                    maxLength: 317
                                    nullable: true
                                    type: string
                                type: object
                              verify:
                                description: How it is proven.
                                enum:
                                - Sandbox
                                - Handler
                                type: string
                            required:
                            - binary
                            - name
                            type: object
                          maxItems: 64
                          type: array
                      type: object
                    retry:
                      description: >-
                        The NodeRuntime's retry annotation. A failed revision is tried again when it
                        changes.
                      maxLength: 317
                      nullable: true
                      type: string
                    revision:
                      description: The payload's revision.
                      maxLength: 16
                      type: string
                    state:
                      description: Whether the node should have it.
                      enum:
                      - Present
                      - Absent
                      type: string
                    turn:
                      description: >-
                        When the node was last given a turn to carry this out. It tries once in each
                        turn.
                      format: date-time
                      type: string
                  required:
                  - name
                  - payload
                  - revision
                  - state
                  - turn
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
          status:
            description: What the node's installer reports.
            nullable: true
            properties:
              bootID:
                description: The boot during which the proofs were made. They do not count after a reboot.
                maxLength: 317
                nullable: true
                type: string
              formatVersion:
                description: The newest form of the spec that the installer understands.
                format: int32
                nullable: true
                type: integer
              observedGeneration:
                description: The last generation of the spec that the installer has finished acting on.
                format: int64
                nullable: true
                type: integer
              runtimes:
                default: []
                description: One report for each runtime of the spec.
                items:
                  description: Where one runtime stands on the node.
                  properties:
                    fetchedTurn:
                      description: The last turn in which the files were got, under the hold Fetch.
                      format: date-time
                      nullable: true
                      type: string
                    finishedTurn:
                      description: The last turn that has ended.
                      format: date-time
                      nullable: true
                      type: string
                    images:
                      description: The digests that the images had then.
                      items:
                        description: The digest that an image's tag was resolved to.
                        properties:
                          digest:
                            description: Its digest.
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
                    message:
                      description: Why it has failed or is waiting, for people.
                      maxLength: 2048
                      nullable: true
                      type: string
                    name:
                      description: The NodeRuntime's name.
                      maxLength: 63
                      type: string
                    phase:
                      description: The phase of `revision`.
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
                    proven:
                      description: What the node serves now. After a failed upgrade, that is the revision before.
                      nullable: true
                      properties:
                        handlers:
                          description: Its handlers.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: set
                        revision:
                          description: The revision.
                          maxLength: 16
                          type: string
                      required:
                      - handlers
                      - revision
                      type: object
                    reason:
                      description: Why a runtime has failed on a node, or is waiting.
                      enum:
                      - PodsRunning
                      - Drifted
                      - RestartNeeded
                      - Unsupported
                      - RequirementUnmet
                      - DownloadFailed
                      - ImageMissing
                      - ModuleFailed
                      - ModuleBusy
                      - DigestMismatch
                      - SignatureInvalid
                      - HookFailed
                      - SnapshotterFailed
                      - BadArtifact
                      - ConfigRefused
                      - RehearsalFailed
                      - RestartFailed
                      - ProofFailed
                      - RestoreFailed
                      - NodeError
                      nullable: true
                      type: string
                    retry:
                      description: The retry annotation that it was asked for with.
                      maxLength: 317
                      nullable: true
                      type: string
                    revision:
                      description: The revision that was asked for.
                      maxLength: 16
                      type: string
                    unselected:
                      description: The handlers that the classes' selectors left out of it.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 64
                      type: array
                    wantsTurn:
                      description: Whether another try might now end otherwise.
                      type: boolean
                    withdrawn:
                      description: The resource that the node has stopped offering, and whose pods it waits for.
                      maxLength: 253
                      nullable: true
                      type: string
                  required:
                  - name
                  - phase
                  - revision
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              summary:
                description: Each runtime and its phase, in one line.
                maxLength: 2048
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: NodeInstallation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
