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
            description: The runtimes that are assigned to one node. Only the operator writes it.
            properties:
              formatVersion:
                default: 0
                description: |-
                  The format of this spec. An installer that knows only an older one starts no change, and
                  reports that.
                format: int32
                type: integer
              probes:
                description: An answer to each of `status.probes` whose container will not start.
                items:
                  description: |-
                    The operator's answer about a Pod whose container will not start, which the node cannot see for
                    itself.
                  properties:
                    id:
                      description: The request's `id`.
                      maxLength: 63
                      type: string
                    message:
                      description: What the API server, the scheduler or the kubelet said.
                      maxLength: 2048
                      type: string
                    outcome:
                      description: Whether the handler is at fault.
                      enum:
                      - Failed
                      - NotStarted
                      - NotRun
                      type: string
                  required:
                  - id
                  - message
                  - outcome
                  type: object
                maxItems: 16
                type: array
              runtimes:
                default: []
                description: |-
                  One assignment for each runtime. The installer leaves alone a runtime that is not
                  listed.
                items:
                  description: What one node is to do about one runtime.
                  properties:
                    builtImages:
                      description: |-
                        The module images that builds have pushed. The node loads these digests even if a tag has
                        moved.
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
                    hold:
                      description: What an assignment waits for.
                      enum:
                      - Fetch
                      - Drain
                      - Turn
                      nullable: true
                      type: string
                    holdRepairs:
                      description: |-
                        Whether repairs wait, as OpenShift's Machine Config Operator is at work on the node. The
                        repair after a boot never waits.
                      type: boolean
                    minReadySeconds:
                      description: The turn ends with a second proof, this many seconds after the first.
                      format: int32
                      type: integer
                    name:
                      description: The NodeRuntime's name.
                      maxLength: 63
                      type: string
                    payload:
                      description: >-
                        The part of the NodeRuntime's spec that reaches this node, with its images
                        pinned.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    provenElsewhere:
                      description: |-
                        Whether other nodes have proven the revision, so that an outage of its registries' mirrors
                        need not stop it. It is set only for a payload with `containerd.registries`.
                      type: boolean
                    repairTurn:
                      description: When the node was last allowed to restart its container runtime for a repair.
                      format: date-time
                      nullable: true
                      type: string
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
                      description: Whether the node should have the runtime.
                      enum:
                      - Present
                      - Absent
                      type: string
                    turn:
                      description: |-
                        When the node was last given a turn for this assignment. The installer tries once in each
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
                description: The newest format of the spec that the installer understands.
                format: int32
                nullable: true
                type: integer
              observedGeneration:
                description: The last generation of the spec that the installer has finished acting on.
                format: int64
                nullable: true
                type: integer
              probes:
                description: >-
                  The Pods that the installer is waiting for, to prove the change that is under
                  way.
                items:
                  description: >-
                    An installer's request for one Pod. The operator keeps the Pod for as long as
                    the request stands.
                  properties:
                    handler:
                      description: "One of the handlers in that runtime's assignment. Absent: the node's default handler."
                      maxLength: 63
                      nullable: true
                      type: string
                    id:
                      description: A random ID, which is new for each Pod.
                      maxLength: 63
                      type: string
                    program:
                      description: What the container runs, unless the class's `probe` has an image.
                      enum:
                      - Native
                      - Wasm
                      type: string
                    pullAgain:
                      description: |-
                        Whether to pull the image even if the node has it. The handler's snapshotter cannot use that
                        copy.
                      type: boolean
                    runtime:
                      description: The NodeRuntime that is being changed.
                      maxLength: 63
                      type: string
                  required:
                  - id
                  - program
                  - runtime
                  type: object
                maxItems: 16
                type: array
              runtimes:
                default: []
                description: One report for each runtime of the spec.
                items:
                  description: Where one runtime stands on the node.
                  properties:
                    fetchedTurn:
                      description: The last turn in which the files were downloaded, under the hold Fetch.
                      format: date-time
                      nullable: true
                      type: string
                    finishedTurn:
                      description: The `turn` that the installer has last finished.
                      format: date-time
                      nullable: true
                      type: string
                    images:
                      description: The digests that the images had in `fetchedTurn`.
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
                    keepsDrifting:
                      description: "With the reason Drifted: whether the repair is put off, because drift keeps coming back."
                      type: boolean
                    logs:
                      description: What was printed at the failure, for as long as the failure stands.
                      nullable: true
                      properties:
                        daemon:
                          description: >-
                            The warnings and errors of containerd or CRI-O, and its lines about the Pods of
                            the proof.
                          maxLength: 4096
                          nullable: true
                          type: string
                        installer:
                          description: The installer's account of the attempt.
                          maxLength: 4096
                          nullable: true
                          type: string
                        runtime:
                          description: The output of the runtime's program, hook, service, check or probe that failed.
                          maxLength: 4096
                          nullable: true
                          type: string
                        time:
                          description: When the attempt that failed had ended, by the node's clock.
                          format: date-time
                          type: string
                      required:
                      - time
                      type: object
                    message:
                      description: Why the runtime has failed or is waiting, for people.
                      maxLength: 2048
                      nullable: true
                      type: string
                    missing:
                      description: "On an Ineligible node: the device or the program of `spec.requires` that the node lacks."
                      nullable: true
                      properties:
                        anyOf:
                          description: Paths, PCI vendor IDs or the name of a program. Any one of them is enough.
                          items:
                            type: string
                          maxItems: 8
                          type: array
                        kind:
                          description: What kind of thing `anyOf` lists.
                          enum:
                          - Device
                          - PciVendor
                          - Program
                          type: string
                      required:
                      - anyOf
                      - kind
                      type: object
                    name:
                      description: The NodeRuntime's name.
                      maxLength: 63
                      type: string
                    olderPods:
                      description: |-
                        With a default class: how many pods that name no class started before it was installed, and
                        so do not run under it.
                      format: int32
                      nullable: true
                      type: integer
                    outlook:
                      description: |-
                        After a failure or drift: what the node serves now, and whether it tries again. It is shown
                        after `message`.
                      maxLength: 2048
                      nullable: true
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
                    podsToReplace:
                      description: |-
                        The pods that started under the runtime's default handler or snapshotter, and that the
                        change waits for, as `namespace/name`.
                      items:
                        maxLength: 317
                        type: string
                      maxItems: 1024
                      nullable: true
                      type: array
                    proof:
                      description: How and when `proven` was proven. A reboot or a repair does not replace it.
                      nullable: true
                      properties:
                        handlers:
                          description: >-
                            One entry for each handler, and one for the default handler if the node was
                            changed.
                          items:
                            description: What was seen to work under one handler.
                            properties:
                              checks:
                                description: The checks that passed.
                                items:
                                  description: One check that a Pod or a container has passed.
                                  enum:
                                  - Start
                                  - Binary
                                  - Exec
                                  - MemoryLimit
                                  - Module
                                  - Command
                                  type: string
                                maxItems: 8
                                type: array
                              handler:
                                description: "The handler. Absent: the node's default, which runs the pods that have no class."
                                maxLength: 63
                                nullable: true
                                type: string
                              message:
                                description: Why the proof stopped short of what the class asks for.
                                maxLength: 2048
                                nullable: true
                                type: string
                              method:
                                description: What was run under the handler.
                                enum:
                                - Pod
                                - Container
                                - Listing
                                type: string
                            required:
                            - method
                            type: object
                          maxItems: 65
                          type: array
                        revision:
                          description: The revision that was proven.
                          maxLength: 16
                          type: string
                        time:
                          description: When the proof ended, by the node's clock.
                          format: date-time
                          type: string
                      required:
                      - revision
                      - time
                      type: object
                    proven:
                      description: What the node serves now. After a failed upgrade, that is the previous revision.
                      nullable: true
                      properties:
                        defaultsWithdrawn:
                          description: Whether the node has the revision without its default handler and snapshotter.
                          type: boolean
                        handlers:
                          description: The revision's handlers.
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
                      - RateLimited
                      - ImageMissing
                      - ModuleFailed
                      - ModuleBusy
                      - DigestMismatch
                      - SignatureInvalid
                      - HookFailed
                      - SnapshotterFailed
                      - ServiceFailed
                      - BadArtifact
                      - ConfigRefused
                      - RehearsalFailed
                      - RestartFailed
                      - ProofFailed
                      - RestoreFailed
                      - NodeError
                      - Unknown
                      nullable: true
                      type: string
                    repairedTurn:
                      description: The last `repairTurn` that has ended, whether or not the repair worked.
                      format: date-time
                      nullable: true
                      type: string
                    retry:
                      description: The retry annotation of the assignment.
                      maxLength: 317
                      nullable: true
                      type: string
                    revision:
                      description: The revision that was asked for.
                      maxLength: 16
                      type: string
                    unselected:
                      description: The handlers that the classes' selectors left out of the assignment.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 64
                      type: array
                    wantsRepair:
                      description: Whether a repair needs a restart, and so a `repairTurn`.
                      type: boolean
                    wantsTurn:
                      description: Whether the node asks for another turn, because a new attempt might succeed.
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
