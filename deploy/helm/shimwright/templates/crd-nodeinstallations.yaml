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
                            description: A tar archive (plain, gzip, zstd, xz or bzip2) or one bare executable.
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
                                description: The digest of the download, checked before anything is unpacked.
                                maxLength: 135
                                type: string
                              to:
                                description: |-
                                  Where it goes in the runtime's directory: a folder for an archive (default: the top), a
                                  file for an executable (default: the last part of the URL).
                                maxLength: 1024
                                nullable: true
                                type: string
                              url:
                                description: An https or http URL, or a file URL for a path on the node.
                                maxLength: 2048
                                type: string
                            required:
                            - digest
                            - url
                            type: object
                          maxItems: 32
                          type: array
                        handlers:
                          description: The handlers, sorted by name.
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
                                type: object
                              name:
                                description: The handler's name in the container runtime's config.
                                maxLength: 63
                                type: string
                              privilegedWithoutHostDevices:
                                description: Keeps the node's devices out of privileged containers.
                                type: boolean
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
                    finishedTurn:
                      description: The last turn that has ended.
                      format: date-time
                      nullable: true
                      type: string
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
                      - DownloadFailed
                      - DigestMismatch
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
                    wantsTurn:
                      description: Whether another try might now end otherwise.
                      type: boolean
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
