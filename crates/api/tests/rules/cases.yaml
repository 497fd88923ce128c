# Each case is one NodeRuntime. `main.rs` gives it to the Rust rules, and the end-to-end suite `api`
# gives it to a real API server, which checks the CRD's schema and its CEL rules.
#
# What is given:
#   name     metadata.name.
#   spec     The spec. Default: {}.
#   class    Fields of the spec's one class, `a`. Unless they give it a binary, it has a shim.
#   mapping  Fields that go over those of the spec's one valid kernel mapping.
#   grow     For each JSON pointer into the spec, the size to grow that string, list or map to.
#            Its first part is repeated, and `#` in it becomes the number of the copy.
# What is expected:
#   both     Words that both refusals hold.
#   server   Words of the API server's refusal. Without this or `both`, the server accepts the case.
#   rust     The same for the Rust rules.

# The version.
- {spec: {version: "1.20"}}
- {spec: {version: 1.28}, server: must be of type string, rust: put it in quotes}

# A runtime's own jobs.
- spec:
    jobs:
      beforeFirstNode: {image: "a:1", command: [a, $(b)], env: {A: b}, secretRef: a, serviceAccountName: a}
      afterLastNode: {image: a, privileged: true, nodeSelector: {a.b/c: d}, timeout: 3h}
- {spec: {jobs: {beforeFirstNode: {image: "https://a"}}}, both: must be an image such as}
- {spec: {jobs: {afterLastNode: {image: a, timeout: 1d}}}, both: must be a length of time}
- {spec: {jobs: {afterLastNode: {image: a, command: [a]}}}, grow: {/jobs/afterLastNode/command: 65}, server: Too many, rust: "a job's command must have 0 to 64"}
- {spec: {jobs: {beforeFirstNode: {image: a, env: {"A#": b}}}}, grow: {/jobs/beforeFirstNode/env: 65}, server: Too many, rust: "a job's env must have 0 to 64"}
- {spec: {jobs: {beforeFirstNode: {image: a, nodeSelector: {"a#": b}}}}, grow: {/jobs/beforeFirstNode/nodeSelector: 17}, server: Too many, rust: "a job's nodeSelector must have 0 to 16"}
# In CEL this would be a loop over the mappings for each job.
- spec:
    jobs: {afterLastNode: {image: a, secretRef: a}}
    kernelModules:
      mappings: [{regexp: ".", image: "a:$(kernel)", load: [{name: a}], build: {dockerfileConfigMap: a, pushSecretRef: a}}]
  rust: give the job a Secret of its own
# CEL would match keys whose schema gives them no length.
- {spec: {jobs: {beforeFirstNode: {image: a, env: {"A B": c}}}}, rust: must be the name of an environment variable}
- {spec: {jobs: {beforeFirstNode: {image: a, nodeSelector: {"a b": c}}}}, rust: "must be a label's key"}

# Valid specs, each close to a rule.
- {spec: {}}
- spec:
    services:
      - {name: a, command: [/a], type: Oneshot, startTimeout: 1h, stopTimeout: 1h, beforeDaemon: true}
      - {name: b, command: [/b], after: [a], oomScoreAdjust: -1000, unlimited: true}
    checks: [{command: [/a], timeout: 1h}]
- {class: {aliases: [b], configFile: /a.toml, overhead: {cpu: 250m, hugepages-2Mi: 2Mi, a.b/c: 1}}}
- {class: {existing: {}, privilegedWithoutHostDevices: false}}
- {class: {ociRuntime: {path: a}}, spec: {files: [{path: a, copyFrom: /a, optional: true}]}}
- {spec: {artifacts: [{image: a, kataShims: [qemu-runtime-rs]}], files: [{path: a, copyFrom: a, kataConfig: true}]}}
- {class: {verify: Handler, crio: {verify: Sandbox}, probe: {image: a, command: [b], timeout: 1h}}}
- {class: {probe: {resources: {requests: {memory: 16Mi}, limits: {memory: 16Mi}}}}}
- {class: {tolerations: [{operator: Exists}, {key: a, effect: NoExecute, tolerationSeconds: 1}]}}
- {class: {aliases: ["b#"]}, grow: {/classes/0/aliases: 8}}
- {spec: {classes: [{name: a, handler: b, existing: {}}, {name: b, handler: a, existing: {}}]}}
- {spec: {artifacts: [{url: "https://example.com/a@1", digest: &sha256 "sha256:0000000000000000000000000000000000000000000000000000000000000000"}]}}
- {spec: {artifacts: [{image: "a/b:1", digest: *sha256, arch: x86_64}]}}
- {spec: {nodeSelector: {matchLabels: {a: b}}, scheduling: {mode: NodeSelector, nodeLabels: {a.b/c: d}}}}
- {spec: {nodeSelector: {matchExpressions: [{key: a, operator: In, values: [b]}, {key: a, operator: Exists}]}}}
- {spec: {requires: {kernel: "^6", cgroupVersion: 2, cgroupVersionFor: systemd, containerd: ">=1.7, <3"}}}
- {spec: {files: [{path: a, content: b}], replaceContainerd: {path: bin}, requires: {containerd: ">=2"}}}
- {spec: {files: [{path: "a#", content: b}]}, grow: {/files/0/content: 16384, /files: 4}}
- {spec: {devicePlugin: {resource: a.b/c, count: 10000, env: {_A1: b}}}}
- {spec: {rollout: {maxUnavailable: "100%", maxFailures: 1, timeout: 1h30m}}}
- {mapping: {image: "a:$(kernel)", secretRef: a, build: {dockerfileConfigMap: a, pushSecretRef: b}}}
- {spec: {containerd: {config: "oom_score = -999"}, crio: {config: ""}}}
- {spec: {containerd: {defaultSnapshotter: a, registries: [{host: "a.b:1", mirrors: ["http://a/b"], caBundle: ""}]}}}
- {class: {ociRuntime: {path: /a}, default: true, requires: {runc: "<1.4.3"}}}

# The form of each kind of string.
- {name: a.b, both: must be 1 to 63 lower-case}
- {class: {name: Not_A_Name}, both: must be 1 to 63 lower-case}
- {class: {ociRuntime: {path: ../out}}, both: must be the path of a file}
- {class: {shim: {path: /a, type: kata}}, both: must be a dotted name}
- {class: {overhead: {memory: 1MB}}, both: overhead.memory}
- {class: {overhead: {memory: "+1Mi"}}, both: overhead.memory}
- {class: {ociRuntim: {}}, both: ociRuntim}
- {class: {verify: Maybe}, both: "classes[0].verify"}
- {spec: {artifacts: [{url: "https://example.com/a", digest: "md5:00"}]}, both: and 64 hex digits}
- {spec: {artifacts: [{url: "ftp://example.com/a", digest: *sha256}]}, both: must start with https}
- {spec: {artifacts: [{url: "https://me:word@example.com/a", digest: *sha256}]}, both: user name or password}
- {spec: {artifacts: [{image: "https://example.com/a"}]}, both: must be an image such as example.com/kata}
- {spec: {artifacts: [{image: a, from: /a}]}, both: must be a relative path}
- {spec: {artifacts: [{image: a, secretRef: A}]}, both: must be the name of a Secret}
- {spec: {artifacts: [{image: a, signature: {cosignKey: a}}]}, both: must be the text of cosign.pub}
- {spec: {artifacts: [{image: a}], links: [{path: a, target: b}]}, both: must be an absolute path}
- {spec: {requires: {containerd: new}}, both: must be comparisons}
- {spec: {hooks: {preInstall: {command: ["a\0b"]}}}, both: may hold no NUL}
- {spec: {hooks: {preInstall: {command: [a], env: {a=b: c}}}}, both: the name of an environment variable}
- {spec: {devicePlugin: {resource: onload, count: 1}}, both: must be a domain and a name}
- {spec: {rollout: {timeout: "10"}}, both: must be a length of time}
- {spec: {scheduling: {startupTaints: [a b]}}, both: "must be a label's key"}
- {spec: {scheduling: {nodeLabels: {a b: c}}}, both: "must be a label's"}
- {spec: {scheduling: {nodeLabels: {a: b c}}}, both: with a letter or digit at each end}
- {mapping: {image: "a:$(root)"}, both: no variable but}
- {mapping: {load: [{name: a.ko}]}, both: "no '.ko'"}
- {mapping: {image: "a:$(kernel)", build: {dockerfileConfigMap: A}}, both: must be the name of an object}
- {spec: {files: [{path: a, content: b}]}, grow: {/files/0/content: 65537}, server: Too long, rust: at most 65536 characters}

# Windows, canaries and holdForPods.
- spec:
    rollout:
      windows: [{days: [Sat, Sun], start: "22:00", end: "06:00", timeZone: Europe/Berlin}, {start: "00:00", end: "24:00"}]
      canary: {nodeSelector: {matchLabels: {ring: "0"}}, approval: Manual}
      holdForPods: {matchExpressions: [{key: example.com/job, operator: Exists}]}
- {spec: {rollout: {canary: {nodeSelector: {matchExpressions: [{key: a, operator: Exists}]}}, holdForPods: {matchLabels: {a: ""}}}}}
- {spec: {rollout: {windows: [{start: "2:00", end: "06:00"}]}}, both: must be a time of day}
- {spec: {rollout: {windows: [{start: "02:00", end: "24:01"}]}}, both: must be a time of day}
- {spec: {rollout: {windows: [{start: "02:00", end: "02:00"}]}}, both: differ from its end}
- {spec: {rollout: {windows: [{start: "24:00", end: "02:00"}]}}, both: start must be before}
- {spec: {rollout: {windows: [{start: "02:00"}]}}, server: Required value, rust: missing field}
- {spec: {rollout: {windows: [{days: [Saturday], start: "02:00", end: "06:00"}]}}, both: Saturday}
- {spec: {rollout: {windows: [{start: "02:00", end: "06:00"}]}}, grow: {/rollout/windows: 17}, server: Too many, rust: rollout.windows must have 0 to 16}
- {spec: {rollout: {windows: [{days: [Sat], start: "02:00", end: "06:00"}]}}, grow: {/rollout/windows/0/days: 8}, server: Too many, rust: days must have 0 to 7}
# The zones that count are the operator's, which the API server does not know.
- {spec: {rollout: {windows: [{start: "02:00", end: "06:00", timeZone: Europe/Atlantis}]}}, rust: there is no time zone}
- {spec: {rollout: {canary: {approval: Manual}}}, server: Required value, rust: missing field}
- {spec: {rollout: {canary: {nodeSelector: {}}}}, both: canary.nodeSelector may not be empty}
- {spec: {rollout: {canary: {nodeSelector: {matchLabels: {a: b}}, approval: Later}}}, both: Later}
- {spec: {rollout: {canary: {nodeSelector: {matchExpressions: [{key: a, operator: In}]}}}}, both: In and NotIn need values}
- {spec: {rollout: {holdForPods: {}}}, both: holdForPods may not be empty}
- {spec: {rollout: {holdForPods: {matchLabels: {}, matchExpressions: []}}}, both: holdForPods may not be empty}
- {spec: {rollout: {holdForPods: {matchExpressions: [{key: a, operator: In}]}}}, both: In and NotIn need values}
- {spec: {rollout: {holdForPods: {matchLabels: {"a#": b}}}}, grow: {/rollout/holdForPods/matchLabels: 33}, server: Too many, rust: matchLabels must have 0 to 32}
# In CEL this would be a pattern for each of 8,192 values.
- {spec: {rollout: {holdForPods: {matchLabels: {job: "a,b"}}}}, rust: that a label can have}
- {spec: {rollout: {holdForPods: {matchExpressions: [{key: "!a", operator: Exists}]}}}, rust: that a label can have}

# Numbers.
- {spec: {rollout: {maxUnavailable: 0}}, both: must be a number from 1}
- {spec: {rollout: {maxUnavailable: "101%"}}, both: must be a number from 1}
- {spec: {rollout: {maxUnavailable: "05%"}}, both: must be a number from 1}
- {spec: {rollout: {maxFailures: 0}}, both: rollout.maxFailures}
- {spec: {rollout: {minReadySeconds: -1}}, both: rollout.minReadySeconds}
- {spec: {requires: {cgroupVersion: 3}}, both: requires.cgroupVersion}
- {spec: {devicePlugin: {resource: a.b/c, count: 0}}, both: devicePlugin.count}
- {spec: {devicePlugin: {resource: a.b/c, count: 10001}}, both: devicePlugin.count}

# Classes.
- {spec: {classes: [{name: a}]}, both: needs exactly one of shim}
- {class: {shim: {path: /a}, existing: {}}, both: needs exactly one of shim}
- {class: {existing: {}, configFile: /a}, both: an existing handler is not changed}
- {class: {existing: {}, containerd: {snapshotter: a}}, both: an existing handler is not changed}
- {class: {existing: {}, containerd: {}}, both: an existing handler is not changed}
- {class: {existing: {}, crio: {}}, both: an existing handler is not changed}
- {class: {existing: {}, crio: {verify: Handler}}, both: an existing handler is not changed}
- {class: {existing: {}, privilegedWithoutHostDevices: true}, both: an existing handler is not changed}
- {class: {ociRuntime: {path: /a}, configFile: /a}, both: configFile is read by a shim}
- {class: {shim: {path: a}}, both: a relative path needs artifacts}
- {class: {ociRuntime: {path: a}}, spec: {artifacts: []}, both: a relative path needs artifacts}
- {class: {overhead: {cpus: 1}}, both: overhead takes}
- {class: {aliases: [a]}, both: every class name and alias}
- {spec: {classes: [{name: a, aliases: [c], existing: {}}, {name: b, aliases: [c], existing: {}}]}, both: every class name and alias}
- {spec: {classes: [{name: a, existing: {}}, {name: b, handler: a, existing: {}}]}, both: each class needs its own handler}
- {class: {aliases: [b, b]}, server: Duplicate value, rust: every class name and alias}
- {spec: {classes: [{name: a, existing: {}}, {name: a, handler: b, existing: {}}]}, server: Duplicate value, rust: every class name and alias}
- {class: {tolerations: [{value: a}]}, both: a toleration with no key}
- {class: {tolerations: [{operator: Exists, value: a}]}, both: a toleration with no key}
- {class: {tolerations: [{key: a, tolerationSeconds: 1}]}, both: tolerationSeconds needs}
- {class: {probe: {command: [a]}}, both: probe.command needs probe.image}
- {class: {probe: {resources: {requests: {cpus: 1}}}}, both: probe.resources takes}
- {class: {probe: {resources: {limits: {cpus: 1}}}}, both: probe.resources takes}
- {class: {probe: {timeout: 1h1s}}, both: probe.timeout may be at most 1h}
- {class: {probe: {image: a}, verify: Handler}, both: a probe needs verify}
- {class: {probe: {}, verify: Handler}, both: a probe needs verify}
- {class: {requires: {cgroupVersionFor: systemd}}, both: needs requires.cgroupVersion}
- {class: {env: {A: "it's $(root)"}, path: [bin, /opt/bin]}}
- {class: {existing: {}, env: {}, path: []}}
- {class: {existing: {}, env: {A: b}}, both: takes no env or path}
- {class: {existing: {}, path: [/a]}, both: takes no env or path}
- {class: {env: {PATH: /a}}, both: env may not set PATH}
- {class: {path: ["/a:/b"]}, both: must be one folder}
- {class: {path: ["a#"]}, grow: {/classes/0/path: 9}, server: Too many, rust: path must have 0 to 8}
- {class: {env: {"A#": b}}, grow: {/classes/0/env: 17}, server: Too many, rust: env must have 0 to 16}
- {class: {nodeSelector: {matchExpressions: [{key: a, operator: NotIn}]}}, both: In and NotIn need values}

# The default class.
- {class: {default: true}, both: default needs ociRuntime}
- {class: {requires: {runc: "<2"}}, both: requires.runc belongs in a class}
- {spec: {requires: {runc: "<2"}}, both: requires.runc belongs in a class}
- {spec: {classes: [{name: "a#", ociRuntime: {path: /a}, default: true}]}, grow: {/classes: 2}, both: only one class may be the default}

# Registries.
- {spec: {containerd: {defaultSnapshotter: A}}, both: must be 1 to 63 lower-case}
- {spec: {containerd: {registries: [{host: ../a, mirrors: ["https://a"]}]}}, both: must be a registry such as}
- {spec: {containerd: {registries: [{host: a, mirrors: ["https://me:word@a"]}]}}, both: must be a mirror such as}
- {spec: {containerd: {registries: [{host: a}]}}, both: needs mirrors or a caBundle}
- {spec: {containerd: {registries: [{host: a, caBundle: b}]}}, both: certificates in PEM form}
- {spec: {containerd: {registries: [{host: a, mirrors: ["https://a", "https://a"]}]}}, server: Duplicate value, rust: listed only once}
- {spec: {containerd: {registries: [{host: a, mirrors: ["https://a"]}]}}, grow: {/containerd/registries: 2}, server: Duplicate value, rust: listed only once}
- {spec: {containerd: {registries: [{host: "a#", mirrors: ["https://a"]}]}}, grow: {/containerd/registries: 17}, server: Too many, rust: containerd.registries must have 0 to 16}
- {spec: {containerd: {registries: [{host: a, mirrors: ["https://a#"]}]}}, grow: {/containerd/registries/0/mirrors: 9}, server: Too many, rust: mirrors must have 0 to 8}

# Artifacts and files.
- {spec: {artifacts: [{to: a}]}, both: exactly one of url and image}
- {spec: {artifacts: [{image: a, url: "https://example.com/a", digest: *sha256}]}, both: exactly one of url and image}
- {spec: {artifacts: [{url: "https://example.com/a"}]}, both: a url needs a digest}
- spec:
    artifacts:
      - url: https://example.com/a
        digest: *sha256
        signature: {cosignKey: "-----BEGIN PUBLIC KEY-----AA==-----END PUBLIC KEY-----"}
  both: takes no signature
- {spec: {artifacts: [{image: "a@sha256:0000000000000000000000000000000000000000000000000000000000000000", digest: *sha256}]}, both: an image takes one sha256 digest}
- {spec: {artifacts: [{image: a, digest: "sha512:00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000"}]}, both: an image takes one sha256 digest}
- {spec: {files: [{path: a}]}, both: exactly one of content and copyFrom}
- {spec: {files: [{path: a, content: b, copyFrom: c}]}, both: exactly one of content and copyFrom}
- {spec: {files: [{path: a, content: b, optional: true}]}, both: optional needs copyFrom}
- {spec: {files: [{path: a, content: b, kataConfig: true}]}, both: kataConfig needs copyFrom}
- {spec: {artifacts: [{image: a, kataShims: [QEMU]}]}, both: lower-case letters}
- {spec: {files: [{path: "a#", content: b}]}, grow: {/files/0/content: 65536, /files: 5}, server: files may hold 65536, rust: files may hold 262144}
# Only the API server refuses this one, and only as new content. The operator must take all that
# release 0.1.0 stored, and the standalone installer has no etcd to spare.
- {spec: {files: [{path: "a#", content: b}]}, grow: {/files/0/content: 65536, /files: 4}, server: files may hold 65536}

# The rest of the spec.
- {spec: {links: [{path: /a, target: b}]}, both: need artifacts or files}
- {spec: {replaceContainerd: {path: bin}, requires: {containerd: ">=2"}}, both: need artifacts or files}
- {spec: {devicePlugin: {resource: a.b/c, count: 1, mounts: [{path: a, containerPath: /a}]}}, both: need artifacts or files}
- {spec: {artifacts: [{image: a}], links: [{path: /a, target: b}, {path: /a, target: c}]}, server: Duplicate value, rust: each link needs its own path}
- {spec: {artifacts: [{image: a}], replaceContainerd: {path: bin}}, both: replaceContainerd needs requires.containerd}
- {spec: {snapshotters: [{name: a, command: [/a], socket: /s}, {name: b, command: [/a], socket: /s}]}, both: each snapshotter needs its own}
- {spec: {snapshotters: [{name: a, command: [/a], socket: /s}, {name: a, command: [/a], socket: /t}]}, server: Duplicate value, rust: each snapshotter needs its own}
- {spec: {services: [{name: a, command: [/a]}, {name: a, command: [/b]}]}, both: each service needs its own name}
- {spec: {services: [{name: a, command: [/a], startTimeout: 1s}]}, both: startTimeout needs the type}
- {spec: {services: [{name: a, command: [/a], type: Simple, startTimeout: 1s}]}, both: startTimeout needs the type}
- {spec: {services: [{name: a, command: [/a], type: Notify, startTimeout: 1h1s}]}, both: stopTimeout may be at most 1h}
- {spec: {services: [{name: a, command: [/a], stopTimeout: 1h1s}]}, both: stopTimeout may be at most 1h}
- {spec: {services: [{name: a, command: [/a], oomScoreAdjust: -1001}]}, server: greater than or equal to -1000, rust: from -1000 to 1000}
- {spec: {checks: [{command: [/a], timeout: 1h1s}]}, both: "a check's timeout may be at most 1h"}
- {spec: {devicePlugin: {resource: kubernetes.io/a, count: 1}}, both: may not be under kubernetes.io}
- {spec: {requires: {kernel: "("}}, both: requires.kernel must be a regular expression}
- {spec: {requires: {cgroupVersionFor: systemd}}, both: needs requires.cgroupVersion}
- {spec: {requires: {programs: [mkfs.erofs, g++], pciVendors: ["10DE", "1924"], anyDevice: [/a, /b]}}}
- {spec: {requires: {programs: [/usr/bin/a]}}, both: "for a path, use requires.devices"}
- {class: {requires: {pciVendors: ["0x10de"]}}, both: must be four hex digits}
- {class: {requires: {anyDevice: [kvm]}}, both: must be an absolute path}
- {spec: {requires: {programs: ["a#"]}}, grow: {/requires/programs: 17}, server: Too many, rust: requires.programs must have 0 to 16}
- {spec: {requires: {pciVendors: ["10d#"]}}, grow: {/requires/pciVendors: 9}, server: Too many, rust: requires.pciVendors must have 0 to 8}
- {class: {requires: {anyDevice: ["/a#"]}}, grow: {/classes/0/requires/anyDevice: 5}, server: Too many, rust: requires.anyDevice must have 0 to 4}
- {spec: {nodeSelector: {matchExpressions: [{key: a, operator: In}]}}, both: In and NotIn need values}
- {spec: {nodeSelector: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}}, both: In and NotIn need values}
- {spec: {scheduling: {mode: NodeSelector}}, both: the mode NodeSelector needs}
- spec:
    scheduling: {mode: NodeSelector}
    nodeSelector: {matchLabels: {a: b}, matchExpressions: [{key: a, operator: Exists}]}
  both: the mode NodeSelector needs
- spec: {scheduling: {mode: NodeSelector}, nodeSelector: {matchLabels: {a: b}}}
  class: {nodeSelector: {matchExpressions: [{key: a, operator: Exists}]}}
  both: the mode NodeSelector needs
- {spec: {scheduling: {startupTaints: [a, a]}}, server: Duplicate value, rust: each key only once}
- {spec: {scheduling: {nodeLabels: {shimwright.dev/installer: a}}}, both: not under shimwright.dev}
- {mapping: {regexp: "("}, both: regexp must be a regular expression}
- {mapping: {load: [{name: a}, {name: a}]}, both: load may name each module only once}
- {mapping: {build: {dockerfileConfigMap: a}}, both: build needs $(kernel)}
- {mapping: {image: "a:$(kernel)@sha256:0000000000000000000000000000000000000000000000000000000000000000", build: {dockerfileConfigMap: a}}, both: build needs $(kernel)}
- {mapping: {image: "a:$(kernel)", secretRef: a, build: {dockerfileConfigMap: a, pushSecretRef: a}}, both: must be another Secret}

# The node's own modules.
- {spec: {kernelModules: {fromNode: [vhost-vsock], block: [algif_aead]}}}
- {spec: {kernelModules: {}}, both: "needs mappings, fromNode or block"}
- {spec: {kernelModules: {mappings: []}}, both: "needs mappings, fromNode or block"}
- {spec: {kernelModules: {fromNode: [a], block: [a]}}, both: may name a module only once}
- {spec: {kernelModules: {block: [a.ko]}}, both: "must be letters, digits"}
- {spec: {kernelModules: {fromNode: ["a#"]}}, grow: {/kernelModules/fromNode: 33}, server: Too many, rust: fromNode must have 0 to 32}
- {spec: {kernelModules: {block: ["a#"]}}, grow: {/kernelModules/block: 33}, server: Too many, rust: block must have 0 to 32}
# CEL would have to rewrite names before it compares them, and what is refused is listed in Rust alone.
- {spec: {kernelModules: {fromNode: [a-b], block: [a_b]}}, rust: may name a module only once}
- {spec: {kernelModules: {block: [a], mappings: [{regexp: ., image: a, load: [{name: a}]}]}}, rust: may name a module only once}
- {spec: {kernelModules: {block: [overlay]}}, rust: no pod starts without them}

# Builds, firmware, replaced modules and upcoming kernels.
- {mapping: {image: "a:$(kernel)", build: {dockerfileConfigMap: a, secrets: [a], pushSecretRef: b, signingSecretRef: c, nodeSelector: {a.b/c: d}}}}
- {mapping: {firmwarePath: /firmware, load: [{name: a, replaces: [b]}]}}
- {spec: {kernelModules: {upcomingKernels: [6.12.1+deb13-amd64], mappings: [{regexp: ., image: a, load: [{name: a}]}]}}}
- {spec: {kernelModules: {upcomingKernels: [6.1.0-1]}}, both: "needs mappings, fromNode or block"}
- {spec: {kernelModules: {fromNode: [a], upcomingKernels: ["6.1; true"]}}, both: "must be a kernel's release"}
- {spec: {kernelModules: {fromNode: [a], upcomingKernels: ["6.1.#"]}}, grow: {/kernelModules/upcomingKernels: 9}, server: Too many, rust: upcomingKernels must have 0 to 8}
- {mapping: {firmwarePath: firmware}, both: must be an absolute path}
- {mapping: {load: [{name: a, replaces: ["b#"]}]}, grow: {/kernelModules/mappings/0/load/0/replaces: 9}, server: Too many, rust: replaces must have 0 to 8}
- {mapping: {image: "a:$(kernel)", build: {dockerfileConfigMap: a, signingSecretRef: a}}, both: needs build.nodeSelector}
- {mapping: {image: "a:$(kernel)", build: {dockerfileConfigMap: a, secrets: [a], pushSecretRef: a}}, both: since the Dockerfile reads them}
- {mapping: {image: "a:$(kernel)", build: {dockerfileConfigMap: a, secrets: [a], signingSecretRef: a, nodeSelector: {a: b}}}, both: since the Dockerfile reads them}
- {mapping: {image: "a:$(kernel)", build: {dockerfileConfigMap: a, secrets: ["a#"]}}, grow: {/kernelModules/mappings/0/build/secrets: 9}, server: Too many, rust: build.secrets must have 0 to 8}
- {mapping: {image: "a:$(kernel)", build: {dockerfileConfigMap: a, nodeSelector: {"a#": b}}}, grow: {/kernelModules/mappings/0/build/nodeSelector: 17}, server: Too many, rust: build.nodeSelector must have 0 to 16}
# These are left to Rust, since CEL would have to go through every mapping's lists.
- {mapping: {image: "a:$(kernel)", build: {dockerfileConfigMap: a, secrets: [a, a]}}, rust: each Secret only once}
- {mapping: {image: "a:$(kernel)", build: {dockerfileConfigMap: a, nodeSelector: {a b: c}}}, rust: "must be a label's"}
- {mapping: {image: "a:$(kernel)", secretRef: a, build: {dockerfileConfigMap: a, signingSecretRef: a, nodeSelector: {a: b}}}, rust: another Secret than any secretRef}
- {mapping: {load: [{name: a-b, replaces: [a_b]}]}, rust: set replaceInTree}
- {mapping: {load: [{name: a, replaces: [veth]}]}, rust: no pod runs without them}

# Sysctls.
- {spec: {sysctls: {net.ipv4.tcp_rmem: "4096\t131072  6291456", net.ipv4.conf.eth0/100.rp_filter: "2", kernel.panic: "10"}}}
- {spec: {sysctls: {vm/swappiness: "1"}}, both: "must be a sysctl's name"}
- {spec: {sysctls: {net.//.x: "1"}}, both: "must be a sysctl's name"}
- {spec: {sysctls: {vm.swappiness: "1\nkernel.panic = 0"}}, both: must be one line}
- {spec: {sysctls: {vm.swappiness: " "}}, both: must be one line}
- {spec: {sysctls: {"a.b#": "1"}}, grow: {/sysctls: 65}, server: Too many, rust: sysctls must have 0 to 64}
# Which sysctls are refused is left to Rust, so that the list is in one place and can grow.
- {spec: {sysctls: {kernel.modules_disabled: "1"}}, rust: could not be undone}
- {spec: {sysctls: {kernel.unprivileged_bpf_disabled: "1"}}, rust: could not be undone}
- {spec: {sysctls: {vm.dirty_bytes: "1048576"}}, rust: set the ratio}
- {spec: {sysctls: {vm.overcommit_memory: "2"}}, rust: the kubelet sets it}
- {spec: {sysctls: {net.ipv4.ip_forward: "0"}}, rust: pods do not work}
- {spec: {sysctls: {vm.drop_caches: "3"}}, rust: holds no setting}

# Host files.
- {spec: {hostFiles: [{path: /etc/udev/rules.d/90-kvm.rules, content: a, mode: "0600"}, {path: /var/lib/kubelet/seccomp/a.json, content: ""}, {path: /etc/modprobe.d/kvm.conf, content: a}]}}
- {spec: {hostFiles: [{path: etc/a, content: a}]}, both: must be an absolute path}
- {spec: {hostFiles: [{path: /etc/a, content: a, mode: "4755"}]}, both: must be three octal digits}
- {spec: {hostFiles: [{path: /etc/a, content: a}, {path: /etc/a, content: b}]}, server: Duplicate value, rust: needs its own path}
- {spec: {hostFiles: [{path: "/etc/a#", content: a}]}, grow: {/hostFiles: 33}, server: Too many, rust: hostFiles must have 0 to 32}
- {spec: {hostFiles: [{path: "/etc/a#", content: a}]}, grow: {/hostFiles/0/content: 65536, /hostFiles: 5}, server: files may hold 65536, rust: files may hold 262144}
- {spec: {files: [{path: a, content: b}], hostFiles: [{path: /etc/a, content: a}]}, grow: {/hostFiles/0/content: 65536}, server: files may hold 65536}
# CEL would have to rewrite each path before it compares it, so these are left to Rust.
- {spec: {hostFiles: [{path: /etc/a, content: a}, {path: /etc//a, content: a}]}, rust: needs its own path}
- {spec: {hostFiles: [{path: //etc/.//passwd, content: a}]}, rust: rests on that path}
- {spec: {hostFiles: [{path: /proc/sys/vm/swappiness, content: a}]}, rust: rests on that path}
- {spec: {hostFiles: [{path: /opt/shimwright/a, content: a}]}, rust: rests on that path}
- {spec: {hostFiles: [{path: /etc/systemd/system/kubelet.service.d/a.conf, content: a}]}, rust: rests on that path}
- {spec: {hostFiles: [{path: /usr/local/bin/runc, content: a}]}, rust: rests on that path}

# The lengths of lists and maps.
- {spec: {hooks: {postUninstall: {command: []}}}, server: at least 1 item, rust: a command must have 1 to 64}
- {spec: {snapshotters: [{name: a, command: [], socket: /s}]}, server: at least 1 item, rust: a command must have 1 to 64}
- {mapping: {load: []}, server: at least 1 item, rust: load must have 1 to 16}
- {spec: {artifacts: [{image: a}]}, grow: {/artifacts: 33}, server: Too many, rust: artifacts must have 0 to 32}
- {spec: {artifacts: [{image: a, unpack: [a]}]}, grow: {/artifacts/0/unpack: 33}, server: Too many, rust: unpack must have 0 to 32}
- {spec: {artifacts: [{image: a, kataShims: [a]}]}, grow: {/artifacts/0/kataShims: 33}, server: Too many, rust: kataShims must have 0 to 32}
- {spec: {files: [{path: "a#", content: b}]}, grow: {/files: 65}, server: Too many, rust: files must have 0 to 64}
- {spec: {artifacts: [{image: a}], links: [{path: "/a#", target: b}]}, grow: {/links: 17}, server: Too many, rust: links must have 0 to 16}
- {spec: {snapshotters: [{name: "a#", command: [/a], socket: "/s#"}]}, grow: {/snapshotters: 9}, server: Too many, rust: snapshotters must have 0 to 8}
- {spec: {services: [{name: "a#", command: [/a]}]}, grow: {/services: 9}, server: Too many, rust: services must have 0 to 8}
- {spec: {services: [{name: a, command: []}]}, server: at least 1 item, rust: a command must have 1 to 64}
- {spec: {services: [{name: a, command: [/a], env: {"A#": b}}]}, grow: {/services/0/env: 65}, server: Too many, rust: "a service's env must have 0 to 64"}
- {spec: {services: [{name: a, command: [/a]}, {name: b, command: [/b], after: [a]}]}, grow: {/services/1/after: 9}, server: Too many, rust: "a service's after must have 0 to 8"}
- {spec: {checks: [{command: [/a]}]}, grow: {/checks: 9}, server: Too many, rust: checks must have 0 to 8}
- {spec: {checks: [{command: []}]}, server: at least 1 item, rust: a command must have 1 to 64}
- {spec: {hooks: {preInstall: {command: [a]}}}, grow: {/hooks/preInstall/command: 65}, server: Too many, rust: a command must have 1 to 64}
- {spec: {devicePlugin: {resource: a.b/c, count: 1, devices: ["/a#"]}}, grow: {/devicePlugin/devices: 17}, server: Too many, rust: devices must have 0 to 16}
- spec: {artifacts: [{image: a}], devicePlugin: {resource: a.b/c, count: 1, mounts: [{path: a, containerPath: /a}]}}
  grow: {/devicePlugin/mounts: 17}
  server: Too many
  rust: mounts must have 0 to 16
- {mapping: {}, grow: {/kernelModules/mappings: 33}, server: Too many, rust: mappings must have 0 to 32}
- {mapping: {load: [{name: "a#"}]}, grow: {/kernelModules/mappings/0/load: 17}, server: Too many, rust: load must have 1 to 16}
- {class: {name: "a#"}, grow: {/classes: 65}, server: Too many, rust: classes must have 0 to 64}
- {class: {probe: {image: a, command: [a]}}, grow: {/classes/0/probe/command: 65}, server: Too many, rust: probe.command must have 0 to 64}
- {spec: {scheduling: {startupTaints: ["a#"]}}, grow: {/scheduling/startupTaints: 9}, server: Too many, rust: scheduling.startupTaints must have 0 to 8}
- {spec: {scheduling: {nodeLabels: {"a#": b}}}, grow: {/scheduling/nodeLabels: 17}, server: Too many, rust: scheduling.nodeLabels must have 0 to 16}
- {spec: {requires: {devices: ["/a#"]}}, grow: {/requires/devices: 17}, server: Too many, rust: requires.devices must have 0 to 16}
- {spec: {nodeSelector: {matchLabels: {"a#": b}}}, grow: {/nodeSelector/matchLabels: 33}, server: Too many, rust: matchLabels must have 0 to 32}
- {spec: {nodeSelector: {matchExpressions: [{key: a, operator: Exists}]}}, grow: {/nodeSelector/matchExpressions: 33}, server: Too many, rust: matchExpressions must have 0 to 32}
- {spec: {nodeSelector: {matchExpressions: [{key: a, operator: In, values: [b]}]}}, grow: {/nodeSelector/matchExpressions/0/values: 257}, server: Too many, rust: values must have 0 to 256}
- {spec: {hooks: {preInstall: {command: [a], env: {"A#": b}}}}, grow: {/hooks/preInstall/env: 65}, server: Too many, rust: "a hook's env must have 0 to 64"}
- {spec: {snapshotters: [{name: a, command: [/a], socket: /s, env: {"A#": b}}]}, grow: {/snapshotters/0/env: 65}, server: Too many, rust: "a snapshotter's env must have 0 to 64"}
- {spec: {devicePlugin: {resource: a.b/c, count: 1, env: {"A#": b}}}, grow: {/devicePlugin/env: 65}, server: Too many, rust: devicePlugin.env must have 0 to 64}
- {mapping: {load: [{name: a, parameters: {"a#": b}}]}, grow: {/kernelModules/mappings/0/load/0/parameters: 65}, server: Too many, rust: parameters must have 0 to 64}
- {mapping: {image: "a:$(kernel)", build: {dockerfileConfigMap: a, args: {"A#": b}}}, grow: {/kernelModules/mappings/0/build/args: 33}, server: Too many, rust: build.args must have 0 to 32}
- {class: {aliases: ["b#"]}, grow: {/classes/0/aliases: 9}, server: Too many, rust: aliases must have 0 to 8}
- {class: {tolerations: [{key: a}]}, grow: {/classes/0/tolerations: 17}, server: Too many, rust: tolerations must have 0 to 16}
- {class: {overhead: {"a.b/c#": 1}}, grow: {/classes/0/overhead: 17}, server: Too many, rust: overhead must have 0 to 16}
- {class: {containerd: {options: {"a#": b}}}, grow: {/classes/0/containerd/options: 65}, server: Too many, rust: containerd.options must have 0 to 64}
- {class: {containerd: {podAnnotations: [a]}}, grow: {/classes/0/containerd/podAnnotations: 33}, server: Too many, rust: podAnnotations must have 0 to 32}
- {class: {containerd: {containerAnnotations: [a]}}, grow: {/classes/0/containerd/containerAnnotations: 33}, server: Too many, rust: containerAnnotations must have 0 to 32}
- {class: {crio: {allowedAnnotations: [a]}}, grow: {/classes/0/crio/allowedAnnotations: 33}, server: Too many, rust: allowedAnnotations must have 0 to 32}
- {class: {probe: {annotations: {"a#": b}}}, grow: {/classes/0/probe/annotations: 33}, server: Too many, rust: probe.annotations must have 0 to 32}
- {class: {probe: {resources: {limits: {"a.b/c#": 1}}}}, grow: {/classes/0/probe/resources/limits: 17}, server: Too many, rust: probe.resources.limits must have 0 to 16}
- {class: {probe: {resources: {requests: {"hugepages-#": 1}}}}, grow: {/classes/0/probe/resources/requests: 17}, server: Too many, rust: probe.resources.requests must have 0 to 16}
- {class: {crio: {options: {"a#": b}}}, grow: {/classes/0/crio/options: 65}, server: Too many, rust: crio.options must have 0 to 64}
- {class: {requires: {devices: ["/a#"]}}, grow: {/classes/0/requires/devices: 17}, server: Too many, rust: requires.devices must have 0 to 16}
- {class: {nodeSelector: {matchLabels: {"a#": b}}}, grow: {/classes/0/nodeSelector/matchLabels: 33}, server: Too many, rust: matchLabels must have 0 to 32}

# Only the Rust rules refuse the rest. In a cluster the spec is stored, and its status says InvalidSpec.
# CEL cannot compare amounts, in the probes of 64 classes, within its cost limit.
- {class: {probe: {resources: {requests: {cpu: 200m}, limits: {cpu: 100m}}}}, rust: no more than its limits}
- {class: {probe: {resources: {requests: {a.b/c: 1}}}}, rust: needs a limit}
- {class: {probe: {resources: {limits: {memory: 128m}}}}, rust: at least 16Mi}
# A schema has no pattern for a map's keys, so CEL would match each key of 64 classes or 512 modules.
- {class: {probe: {annotations: {a b: c}}}, rust: "must be a label's key"}
- {mapping: {load: [{name: a, parameters: {b c: d}}]}, rust: "must be letters, digits"}
# CEL on Kubernetes 1.30 cannot tell an item's place in its list.
- {spec: {services: [{name: a, command: [/a], after: [b]}, {name: b, command: [/b]}]}, rust: that stand before it}
- {spec: {services: [{name: a, command: [/a], after: [a]}]}, rust: that stand before it}
# CEL would search the long words of two more lists, in a rule of the whole spec.
- {spec: {services: [{name: a, command: [bin/a]}]}, rust: needs artifacts or files}
- {spec: {checks: [{command: [bin/a]}]}, rust: needs artifacts or files}
# CEL cannot parse TOML.
- {spec: {containerd: {config: "a = 1\nb ="}}, rust: "containerd.config is not valid TOML, at line 2"}
- {spec: {crio: {config: "[a"}}, rust: crio.config is not valid TOML}
# CEL cannot see into free-form options.
- {class: {ociRuntime: {path: /a}, containerd: {options: {BinaryName: b}}}, rust: "are set by the class's path"}
- {class: {configFile: /a, containerd: {options: {ConfigPath: b}}}, rust: "are set by the class's path"}
- {class: {crio: {options: {runtime_path: b}}}, rust: "are set by the class's path"}
# CEL would have to rewrite strings before it matches or compares them, in each of 32 mappings.
- {mapping: {image: "a//b:$(kernel)"}, rust: must be an image such as example.com/modules}
- {mapping: {load: [{name: a-b}, {name: a_b}]}, rust: load may name each module only once}
# CEL would search up to 32,768 parameters, whose schema gives them no length.
- {mapping: {load: [{name: a, parameters: {b: 'c" d=e'}}]}, rust: with no double quote}
# CEL would match up to 1,024 keys, whose schema gives them no length.
- {class: {env: {"A B": c}}, rust: must be the name of an environment variable}
