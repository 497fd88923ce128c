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
              probes:
                description: An answer to each of `status.probes` whose container will not start.
                items:
                  description: >-
                    The operator's answer about a Pod whose container will not start, which the
                    node cannot see.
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
                description: The installer does nothing about a runtime that is not listed.
                items:
                  description: The orders about one runtime.
                  properties:
                    builtImages:
                      description: >-
                        The module images that builds have pushed. The node loads such a digest
                        wherever its tag leads.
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
                      maxItems: 64
                      type: array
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
                      description: "What reaches the node: the spec's part for it, with its images pinned."
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    repairTurn:
                      description: >-
                        When the node was last cleared to restart its container runtime, to put back
                        what it had.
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
                      description: "One of the handlers in that runtime's orders. Absent: the node's default handler."
                      maxLength: 63
                      nullable: true
                      type: string
                    id:
                      description: Random, and new for each Pod.
                      maxLength: 63
                      type: string
                    program:
                      description: What the container runs, unless the class's `probe` has an image.
                      enum:
                      - Native
                      - Wasm
                      type: string
                    pullAgain:
                      description: >-
                        Pulls the image although the node has it, since the handler's snapshotter
                        cannot use that copy.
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
                    proof:
                      description: How that was shown, and when. A reboot or a repair does not replace it.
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
                                description: What that has shown.
                                items:
                                  description: One thing that a Pod or a container has shown.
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
                                description: Why the proof went no further, where the class asks for more.
                                maxLength: 2048
                                nullable: true
                                type: string
                              method:
                                description: What was run under it.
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
                      - RateLimited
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
                      - Unknown
                      nullable: true
                      type: string
                    repairedTurn:
                      description: The last `repairTurn` that has ended, whether or not the repair worked.
                      format: date-time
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
                    wantsRepair:
                      description: Whether putting back what the node had needs a restart, and so a `repairTurn`.
                      type: boolean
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
