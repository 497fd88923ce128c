//! A spec that a program builds is the spec that the same YAML gives.
#![cfg(test)]

use std::fmt::Debug;
use std::str::FromStr;

use shimwright_api::{
    Artifact, Budget, Build, Canary, Class, ClusterJob, DevicePlugin, File, Hook, HostCheck,
    HostFile, HostService, KernelMapping, KernelModules, Link, Manifest, Module, Mount,
    NodeRuntimeSpec, Parameter, Registry, ReplaceContainerd, Requirement, SelectorOperator,
    Signature, Snapshotter, SpecError, Toleration, Window, parse_manifests,
};

const KEY: &str = "-----BEGIN PUBLIC KEY-----AA==-----END PUBLIC KEY-----";

/// A manifest with the parts that `examples/build_runtime.rs` lacks.
const YAML: &str = "
apiVersion: shimwright.dev/v1alpha1
kind: NodeRuntime
metadata: {name: a}
spec:
  nodeSelector: {matchExpressions: [{key: pool, operator: In, values: [vm]}]}
  artifacts:
    - image: example.com/a:1
      signature: {cosignKey: '-----BEGIN PUBLIC KEY-----AA==-----END PUBLIC KEY-----'}
  files: [{path: a.toml, content: text}, {path: b.toml, copyFrom: /etc/b.toml}]
  links: [{path: /opt/a, target: bin}]
  requires: {containerd: '>=2'}
  replaceContainerd: {path: bin}
  snapshotters: [{name: snap, command: [bin/snap], socket: /run/snap.sock}]
  hooks: {preInstall: {command: [bin/prepare]}}
  kernelModules:
    mappings:
      - regexp: '^6'
        image: example.com/m:$(kernel)
        build: {dockerfileConfigMap: dockerfile}
        load: [{name: m, parameters: {queues: 4}}]
  devicePlugin: {resource: example.com/a, count: 3, mounts: [{path: lib, containerPath: /usr/lib}]}
  classes:
    - name: a
      existing: {}
      probe: {resources: {limits: {memory: 64Mi}}}
      tolerations: [{key: k, operator: Equal, value: v}, {operator: Exists}]
  services: [{name: manager, command: [bin/manager]}]
  checks: [{command: [bin/check]}]
  hostFiles: [{path: /etc/a.conf, content: text}]
  containerd: {registries: [{host: docker.io, mirrors: ['https://mirror.example.com']}]}
  jobs: {beforeFirstNode: {image: 'example.com/job:1'}}
  rollout:
    maxUnavailable: 2
    windows: [{start: '02:00', end: '06:00'}]
    canary: {nodeSelector: {matchExpressions: [{key: pool, operator: In, values: [vm]}]}}
";

fn valid<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

#[test]
fn every_constructor_gives_what_its_yaml_gives() {
    let mut image = Artifact::from_image(valid("example.com/a:1"));
    image.signature = Some(Signature::cosign(valid(KEY)));
    let mut module = Module::new(valid("m"));
    module.parameters.insert(valid("queues"), valid("4"));
    let mut mapping =
        KernelMapping::new(valid("^6"), valid("example.com/m:$(kernel)"), vec![module]);
    mapping.build = Some(Build::new(valid("dockerfile")));
    let mut plugin = DevicePlugin::new(valid("example.com/a"), 3);
    plugin.mounts.push(Mount::new(valid("lib"), valid("/usr/lib")));
    let mut class = Class::with_existing_handler(valid("a"));
    class.probe.resources.limits.insert(valid("memory"), valid("64Mi"));
    class.tolerations = vec![Toleration::equal(valid("k"), valid("v")), Toleration::exists(None)];

    let mut spec = NodeRuntimeSpec::default();
    let in_pool = Requirement::new(valid("pool"), SelectorOperator::In, vec![valid("vm")]);
    spec.node_selector.match_expressions.push(in_pool);
    spec.artifacts.push(image);
    spec.files.push(File::with_content(valid("a.toml"), valid("text")));
    spec.files.push(File::copied_from(valid("b.toml"), valid("/etc/b.toml")));
    spec.links.push(Link::new(valid("/opt/a"), valid("bin")));
    spec.requires.containerd = Some(valid(">=2"));
    spec.replace_containerd = Some(ReplaceContainerd::new(valid("bin")));
    spec.snapshotters.push(Snapshotter::new(
        valid("snap"),
        vec![valid("bin/snap")],
        valid("/run/snap.sock"),
    ));
    spec.hooks.pre_install = Some(Hook::new(vec![valid("bin/prepare")]));
    spec.kernel_modules = Some(KernelModules::new(vec![mapping]));
    spec.device_plugin = Some(plugin);
    spec.classes.push(class);
    spec.services.push(HostService::new(valid("manager"), vec![valid("bin/manager")]));
    spec.checks.push(HostCheck::new(vec![valid("bin/check")]));
    spec.host_files.push(HostFile::new(valid("/etc/a.conf"), valid("text")));
    let mirrors = vec![valid("https://mirror.example.com")];
    spec.containerd.registries.push(Registry::new(valid("docker.io"), mirrors));
    spec.jobs.before_first_node = Some(ClusterJob::new(valid("example.com/job:1")));
    spec.rollout.max_unavailable = Budget::nodes(2).unwrap();
    spec.rollout.windows.push(Window::new(valid("02:00"), valid("06:00")));
    spec.rollout.canary = Some(Canary::new(spec.node_selector.clone()));

    let built = Manifest::new(valid("a"), spec).unwrap();
    let parsed = parse_manifests(YAML).unwrap().remove(0);
    assert_eq!(built, parsed);
    assert_eq!(built.payload.revision(), parsed.payload.revision());
}

#[test]
fn a_built_spec_that_breaks_a_rule_gets_no_payload() {
    let mut spec = NodeRuntimeSpec::default();
    spec.classes.push(Class::with_oci_runtime(valid("a"), valid("in/no/artifact")));
    let error = Manifest::new(valid("a"), spec).unwrap_err();
    assert!(matches!(&error, SpecError::Class(name, _) if *name == "a"), "{error}");
}

#[test]
fn a_constructor_refuses_what_yaml_could_not_say() {
    assert!(Budget::nodes(0).is_err());
    assert!(Budget::percent(0).is_err());
    assert!(Budget::percent(101).is_err());
    assert!("a\" b=c".parse::<Parameter>().is_err());
}
