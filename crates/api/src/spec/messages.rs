//! What each rule says when it is broken, in the API server and in Rust alike.

pub(crate) const ONE_BINARY: &str = "needs exactly one of shim, ociRuntime and existing";
pub(crate) const EXISTING_IS_BARE: &str = "an existing handler is not changed, so it takes no configFile, \
                                containerd, crio or privilegedWithoutHostDevices";
pub(crate) const CONFIG_FILE_NEEDS_SHIM: &str = "configFile is read by a shim, so it needs shim";
pub(crate) const PATH_NEEDS_FILES: &str =
    "a relative path needs artifacts or files; give an absolute one for a binary of the OS";
pub(crate) const OVERHEAD_KEYS: &str =
    "overhead takes cpu, memory, ephemeral-storage, hugepages-<size> and domain/name";
pub(crate) const PROBE_COMMAND: &str = "probe.command needs probe.image";
pub(crate) const PROBE_RESOURCES: &str =
    "probe.resources takes cpu, memory, ephemeral-storage, hugepages-<size> and domain/name";
pub(crate) const PROBE_REQUESTS: &str =
    "probe.resources may request no more than its limits, and a domain/name needs a limit";
pub(crate) const PROBE_MEMORY: &str =
    "probe.resources needs a memory limit of at least 16Mi, or none; `m` means thousandths";
pub(crate) const PROBE_TIMEOUT: &str =
    "probe.timeout may be at most 1h, since the node can do nothing else meanwhile";
pub(crate) const PROBE_NEEDS_POD: &str =
    "a probe needs verify: Sandbox, since Handler starts no Pod";
pub(crate) const OPTION_IS_SET: &str = "the options BinaryName and runtime_path are set by the class's path, and ConfigPath by configFile";
pub(crate) const MODE_NEEDS_LABELS: &str = "the mode NodeSelector needs a nodeSelector of matchLabels alone, in classes too, since a RuntimeClass can hold no more";
pub(crate) const ONE_SOURCE: &str = "needs exactly one of url and image";
pub(crate) const URL_NEEDS_DIGEST: &str =
    "a url needs a digest, which `shimwright pin -f FILE` adds";
pub(crate) const URL_IS_UNSIGNED: &str =
    "a url takes no signature, since only an image has one; remove signature";
pub(crate) const JOB_READS_SECRET: &str = "a job's secretRef may not be a signingSecretRef or a pushSecretRef; give the job a Secret of its own";
pub(crate) const ONE_DIGEST: &str = "an image takes one sha256 digest: after its '@', or in digest";
pub(crate) const ONE_CONTENT: &str = "needs exactly one of content and copyFrom";
pub(crate) const OPTIONAL_COPY: &str = "optional needs copyFrom";
pub(crate) const KATA_CONFIG_COPY: &str = "kataConfig needs copyFrom";
pub(crate) const KERNEL_PATTERN: &str = "requires.kernel must be a regular expression";
pub(crate) const CGROUP_VERSION: &str = "requires.cgroupVersion must be 1 or 2";
pub(crate) const DRIVER_NEEDS_VERSION: &str =
    "requires.cgroupVersionFor needs requires.cgroupVersion";
pub(crate) const REPLACEMENT_NEEDS_RANGE: &str = "replaceContainerd needs requires.containerd, which names the releases that need no replacement";
pub(crate) const DEFAULT_NEEDS_OCI_RUNTIME: &str = "default needs ociRuntime, since the node's running pods could not restart a container under another shim";
pub(crate) const ONE_DEFAULT: &str = "only one class may be the default";
pub(crate) const RUNC_NEEDS_DEFAULT: &str =
    "requires.runc belongs in a class that has default: true";
pub(crate) const REGISTRY_IS_EMPTY: &str = "a registry needs mirrors or a caBundle";
pub(crate) const CA_BUNDLE: &str = "caBundle must be certificates in PEM form, with no private key";
pub(crate) const REGISTRIES_DIFFER: &str =
    "each registry, and each of its mirrors, may be listed only once";
pub(crate) const OWN_FILES: &str =
    "links, replaceContainerd and the mounts of devicePlugin need artifacts or files";
pub(crate) const MAPPING_PATTERN: &str = "regexp must be a regular expression";
pub(crate) const MODULES_DIFFER: &str = "load may name each module only once";
pub(crate) const NO_MODULES: &str = "kernelModules needs mappings, fromNode or block";
pub(crate) const ONE_USE_OF_MODULE: &str =
    "kernelModules may name a module only once in fromNode and block, and then in no mapping";
pub(crate) const PODS_NEED_MODULE: &str =
    "kernelModules.block may not name overlay or veth, since no pod starts without them";
pub(crate) const BUILD_NEEDS_KERNEL: &str =
    "build needs $(kernel) in image, and no digest, since it pushes one image for each kernel";
pub(crate) const PUSH_SECRET_DIFFERS: &str =
    "build.pushSecretRef must be another Secret than secretRef, since nodes may not read it";
pub(crate) const SIGNING_NEEDS_SELECTOR: &str = "build.signingSecretRef needs build.nodeSelector, since root on the node that builds can read the key";
pub(crate) const SIGNING_SECRET_DIFFERS: &str =
    "build.signingSecretRef must be another Secret than any secretRef, since nodes may not read it";
pub(crate) const DOCKERFILE_READS_SECRETS: &str = "build.secrets may name no signingSecretRef and no pushSecretRef, since the Dockerfile reads them";
pub(crate) const BUILD_SECRETS_DIFFER: &str = "build.secrets may name each Secret only once";
pub(crate) const REPLACED_ONLY: &str = "replaces may name no module that is in a load, in fromNode or in block; for a module of the same name, set replaceInTree";
pub(crate) const PODS_NEED_REPLACED: &str =
    "replaces may not name overlay or veth, since no pod runs without them";
pub(crate) const RESOURCE_IS_EXTENDED: &str = "devicePlugin.resource may not be under kubernetes.io; use your own domain, as in example.com/device";
pub(crate) const COUNT_RANGE: &str = "devicePlugin.count must be from 1 to 10000";
pub(crate) const LINKS_DIFFER: &str = "each link needs its own path";
pub(crate) const HOST_FILES_DIFFER: &str = "each host file needs its own path";
pub(crate) const PROTECTED_PATH: &str =
    "the node, its container runtime, its kubelet or Shimwright rests on that path; choose another";
pub(crate) const SNAPSHOTTERS_DIFFER: &str = "each snapshotter needs its own name and socket";
pub(crate) const SERVICES_DIFFER: &str = "each service needs its own name";
pub(crate) const AFTER_IS_EARLIER: &str =
    "a service's after may name only services that stand before it in the list";
pub(crate) const SIMPLE_STARTS_AT_ONCE: &str =
    "startTimeout needs the type Notify or Oneshot, since a Simple service has started at once";
pub(crate) const SERVICE_TIMEOUT: &str =
    "startTimeout and stopTimeout may be at most 1h, since the node can do nothing else meanwhile";
pub(crate) const OOM_SCORE_RANGE: &str = "oomScoreAdjust must be from -1000 to 1000";
pub(crate) const CHECK_TIMEOUT: &str =
    "a check's timeout may be at most 1h, since the node can do nothing else meanwhile";
pub(crate) const PROGRAM_NEEDS_FILES: &str = "the relative program of a service or a check needs artifacts or files; give an absolute path for a program of the OS";
pub(crate) const TOO_MUCH_CONTENT: &str =
    "files may hold 262144 characters in all; put large files in an artifact";
pub(crate) const TOO_MUCH_NEW_CONTENT: &str = "files may hold 65536 characters in all, or as many as are stored already; put large files in an artifact";
pub(crate) const TAINTS_DIFFER: &str = "startupTaints may name each key only once";
pub(crate) const NODE_LABEL_KEYS: &str =
    "each key must be a label's key, such as example.com/ready, and not under shimwright.dev";
pub(crate) const HANDLERS_DIFFER: &str =
    "each class needs its own handler; use aliases to share one";
pub(crate) const NAMES_DIFFER: &str = "every class name and alias must be different";
pub(crate) const VALUES_MATCH_OPERATOR: &str =
    "In and NotIn need values, and Exists and DoesNotExist take none";
pub(crate) const WINDOW_TIMES: &str = "a window's start must be before 24:00, and differ from its end; for a whole day, write 00:00 and 24:00";
pub(crate) const CANARY_NEEDS_SELECTOR: &str =
    "canary.nodeSelector may not be empty, since every node would be a canary";
pub(crate) const HOLD_NEEDS_SELECTOR: &str =
    "holdForPods may not be empty, since every pod would hold its node";
pub(crate) const HOLD_NEEDS_LABELS: &str = "holdForPods takes only keys and values that a label can have, such as example.com/job and training";
pub(crate) const TOLERATION_OPERATOR: &str =
    "a toleration with no key needs the operator Exists, which takes no value";
pub(crate) const TOLERATION_SECONDS: &str = "tolerationSeconds needs the effect NoExecute";
pub(crate) const EXISTING_HAS_NO_ENVIRONMENT: &str =
    "an existing handler is not changed, so it takes no env or path";
pub(crate) const PATH_IS_A_FIELD: &str =
    "env may not set PATH; list the folders in the class's path";

/// The most characters of `content`, in `files` and `hostFiles` together, that the API server takes
/// in a new NodeRuntime. One that is stored with more may keep them, and may not grow.
///
/// The limit is low because every node's NodeInstallation holds a copy of the content. So does the
/// annotation of `kubectl apply`, which has room for 256 KiB.
pub const MAX_NEW_CONTENT_CHARS: usize = 65_536;

/// The limit that [`TOO_MUCH_CONTENT`] names. Release 0.1.0 stored this much, so the operator must
/// take it. The standalone installer does too, since it keeps nothing in etcd.
pub(crate) const MAX_CONTENT_CHARS: usize = 262_144;
