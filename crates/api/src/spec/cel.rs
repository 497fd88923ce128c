//! The rules that span several fields, in CEL, for the API server.
//!
//! `validation/` states the same rules in Rust. A new rule needs a case in
//! `tests/rules/cases.yaml`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule as Rule;

use crate::spec::messages::*;
use crate::types::text::{LABEL_KEY_PATTERN, SYSCTL_PATTERN, SYSCTL_RULE, VARIABLE_RULE};

fn rule(cel: &str, message: &str) -> Rule {
    Rule { rule: cel.to_owned(), message: Some(message.to_owned()), ..Rule::default() }
}

/// CEL that checks that every key of the field `map` names a resource. It tests `has` and does not
/// use `orValue`, because the API server assumes that the result of `orValue` may have any size,
/// and then refuses the rule as too costly.
fn names_resources(map: &str) -> String {
    format!(
        "!has(self.{map}) || self.{map}.all(key, key in ['cpu', 'memory', 'ephemeral-storage'] \
         || key.startsWith('hugepages-') || key.contains('/'))"
    )
}

pub(super) fn probe_rules() -> [Rule; 4] {
    let of_resources = |map: &str| format!("!has(self.resources) || {}", names_resources(map));
    [
        rule("size(self.?command.orValue([])) == 0 || has(self.image)", PROBE_COMMAND),
        rule(&of_resources("resources.requests"), PROBE_RESOURCES),
        rule(&of_resources("resources.limits"), PROBE_RESOURCES),
        rule("!has(self.timeout) || duration(self.timeout) <= duration('1h')", PROBE_TIMEOUT),
    ]
}

pub(super) fn class_rules() -> [Rule; 9] {
    [
        rule(
            "[has(self.shim), has(self.ociRuntime), has(self.existing)].exists_one(set, set)",
            ONE_BINARY,
        ),
        rule(
            "!has(self.existing) || !has(self.containerd) && !has(self.crio) && !has(self.configFile) \
             && !self.?privilegedWithoutHostDevices.orValue(false)",
            EXISTING_IS_BARE,
        ),
        rule("!has(self.configFile) || !has(self.ociRuntime)", CONFIG_FILE_NEEDS_SHIM),
        rule(
            "!has(self.default) || !self.default || has(self.ociRuntime)",
            DEFAULT_NEEDS_OCI_RUNTIME,
        ),
        rule(
            "!has(self.requires) || !has(self.requires.runc) || has(self.default) && self.default",
            RUNC_NEEDS_DEFAULT,
        ),
        rule(&names_resources("overhead"), OVERHEAD_KEYS),
        rule(
            "!has(self.probe) || self.?verify.orValue('') != 'Handler' \
             || self.?crio.?verify.orValue('') == 'Sandbox'",
            PROBE_NEEDS_POD,
        ),
        rule(
            "!has(self.existing) || (!has(self.env) || size(self.env) == 0) \
             && (!has(self.path) || size(self.path) == 0)",
            EXISTING_HAS_NO_ENVIRONMENT,
        ),
        rule("!has(self.env) || !('PATH' in self.env)", PATH_IS_A_FIELD),
    ]
}

/// The limit on the `content` of `files` and `hostFiles`: one rule for a new NodeRuntime, and one
/// for an update.
///
/// The API server's own ratcheting, which lets an unchanged invalid value stay, would not do. It
/// refuses any edit of a spec that is over the limit and, on Kubernetes 1.30, any write of its
/// status. One rule for both cases would need `oldSelf.value()`, whose size the API server cannot
/// estimate.
fn content_rules() -> [Rule; 2] {
    let total = |spec: &str| {
        format!(
            "(has({spec}.files) ? {spec}.files.map(file, has(file.content) ? size(file.content) : 0).sum() : 0) \
             + (has({spec}.hostFiles) ? {spec}.hostFiles.map(file, size(file.content)).sum() : 0)"
        )
    };
    let (new, stored) = (total("self"), total("oldSelf"));
    let fits = format!("{new} <= {MAX_NEW_CONTENT_CHARS}");
    let on_create = rule(&format!("oldSelf.hasValue() || {fits}"), TOO_MUCH_NEW_CONTENT);
    [
        Rule { optional_old_self: Some(true), ..on_create },
        rule(&format!("{fits} || {new} <= {stored}"), TOO_MUCH_NEW_CONTENT),
    ]
}

pub(super) fn spec_rules() -> [Rule; 9] {
    let [content_on_create, content_on_update] = content_rules();
    let has_files = "size(self.?artifacts.orValue([])) + size(self.?files.orValue([])) > 0";
    [
        rule(
            &format!(
                "{has_files} || !has(self.classes) || self.classes.all(it, (!has(it.shim) || it.shim.path.startsWith('/')) \
                      && (!has(it.ociRuntime) || it.ociRuntime.path.startsWith('/')))"
            ),
            PATH_NEEDS_FILES,
        ),
        rule(
            &format!(
                "{has_files} || size(self.?links.orValue([])) == 0 && !has(self.replaceContainerd) \
                 && size(self.?devicePlugin.?mounts.orValue([])) == 0"
            ),
            OWN_FILES,
        ),
        rule(
            "!has(self.devicePlugin) || !self.devicePlugin.resource.contains('kubernetes.io/')",
            RESOURCE_IS_EXTENDED,
        ),
        rule(
            "self.?scheduling.?mode.orValue('') != 'NodeSelector' \
             || size(self.?nodeSelector.?matchLabels.orValue({})) > 0 && size(self.?nodeSelector.?matchExpressions.orValue([])) == 0 \
             && (!has(self.classes) || self.classes.all(it, size(it.?nodeSelector.?matchExpressions.orValue([])) == 0))",
            MODE_NEEDS_LABELS,
        ),
        rule(
            "!has(self.replaceContainerd) || self.?requires.?containerd.hasValue()",
            REPLACEMENT_NEEDS_RANGE,
        ),
        rule("!has(self.requires) || !has(self.requires.runc)", RUNC_NEEDS_DEFAULT),
        rule(
            "!has(self.snapshotters) || self.snapshotters.all(a, self.snapshotters.exists_one(b, a.socket == b.socket))",
            SNAPSHOTTERS_DIFFER,
        ),
        content_on_create,
        content_on_update,
    ]
}

pub(super) fn registry_rules() -> [Rule; 2] {
    [
        rule(
            "has(self.mirrors) && size(self.mirrors) > 0 || has(self.caBundle) && self.caBundle != ''",
            REGISTRY_IS_EMPTY,
        ),
        rule(
            "!has(self.caBundle) || self.caBundle == '' \
             || self.caBundle.contains('-----BEGIN CERTIFICATE-----') && !self.caBundle.contains('PRIVATE KEY')",
            CA_BUNDLE,
        ),
    ]
}

pub(super) fn artifact_rules() -> [Rule; 4] {
    [
        rule("has(self.url) != has(self.image)", ONE_SOURCE),
        rule("!has(self.url) || has(self.digest)", URL_NEEDS_DIGEST),
        rule("!has(self.url) || !has(self.signature)", URL_IS_UNSIGNED),
        rule(
            "!has(self.image) || !has(self.digest) || !self.image.contains('@') && size(self.digest) == 71",
            ONE_DIGEST,
        ),
    ]
}

pub(super) fn file_rules() -> [Rule; 3] {
    [
        rule("has(self.content) != has(self.copyFrom)", ONE_CONTENT),
        rule("!self.?optional.orValue(false) || has(self.copyFrom)", OPTIONAL_COPY),
        rule("!self.?kataConfig.orValue(false) || has(self.copyFrom)", KATA_CONFIG_COPY),
    ]
}

fn at_most_an_hour(field: &str) -> String {
    format!("!has(self.{field}) || duration(self.{field}) <= duration('1h')")
}

pub(super) fn service_rules() -> [Rule; 3] {
    [
        rule(
            "!has(self.startTimeout) || has(self.type) && self.type != 'Simple'",
            SIMPLE_STARTS_AT_ONCE,
        ),
        rule(&at_most_an_hour("startTimeout"), SERVICE_TIMEOUT),
        rule(&at_most_an_hour("stopTimeout"), SERVICE_TIMEOUT),
    ]
}

/// A rule keeps the services' names unique. A list that is keyed by name would do that too, but a
/// merge by key may change the services' order, which matters.
pub(super) fn service_list_rules() -> [Rule; 1] {
    [rule("self.all(a, self.exists_one(b, a.name == b.name))", SERVICES_DIFFER)]
}

pub(super) fn check_rules() -> [Rule; 1] {
    [rule(&at_most_an_hour("timeout"), CHECK_TIMEOUT)]
}

pub(super) fn env_rules() -> [Rule; 1] {
    let message = format!("a key {VARIABLE_RULE}");
    [rule(r"self.all(key, key.matches(r'^[A-Za-z_]\w{0,252}$'))", &message)]
}

/// The first rule checks that `kernel` is a regular expression. It accepts a match and a mismatch
/// alike, and only a bad pattern makes its evaluation fail, which refuses the spec.
pub(super) fn requires_rules() -> [Rule; 2] {
    [
        rule("!has(self.kernel) || '6'.matches(self.kernel) in [true, false]", KERNEL_PATTERN),
        rule("!has(self.cgroupVersionFor) || has(self.cgroupVersion)", DRIVER_NEEDS_VERSION),
    ]
}

pub(super) fn kernel_module_rules() -> [Rule; 2] {
    [
        rule(
            "size(self.?mappings.orValue([])) + size(self.?fromNode.orValue([])) + size(self.?block.orValue([])) > 0",
            NO_MODULES,
        ),
        rule(
            "!has(self.fromNode) || !has(self.block) || self.block.all(name, !(name in self.fromNode))",
            ONE_USE_OF_MODULE,
        ),
    ]
}

pub(super) fn mapping_rules() -> [Rule; 4] {
    [
        rule("'6'.matches(self.regexp) in [true, false]", MAPPING_PATTERN),
        rule("self.load.all(a, self.load.exists_one(b, a.name == b.name))", MODULES_DIFFER),
        rule(
            "!has(self.build) || self.image.contains('$(kernel)') && !self.image.contains('@')",
            BUILD_NEEDS_KERNEL,
        ),
        rule(
            "!has(self.secretRef) || !has(self.build) || !has(self.build.pushSecretRef) \
             || self.build.pushSecretRef != self.secretRef",
            PUSH_SECRET_DIFFERS,
        ),
    ]
}

pub(super) fn build_rules() -> [Rule; 2] {
    [
        rule(
            "!has(self.signingSecretRef) || has(self.nodeSelector) && size(self.nodeSelector) > 0",
            SIGNING_NEEDS_SELECTOR,
        ),
        rule(
            "!has(self.secrets) \
             || (!has(self.signingSecretRef) || !(self.signingSecretRef in self.secrets)) \
             && (!has(self.pushSecretRef) || !(self.pushSecretRef in self.secrets))",
            DOCKERFILE_READS_SECRETS,
        ),
    ]
}

pub(super) fn sysctl_rules() -> [Rule; 1] {
    let message = format!("a key {SYSCTL_RULE}");
    [rule(&format!("self.all(key, key.matches(r'{SYSCTL_PATTERN}'))"), &message)]
}

pub(super) fn node_label_rules() -> [Rule; 1] {
    [rule(
        &format!(
            "self.all(key, key.matches(r'{LABEL_KEY_PATTERN}') && !key.contains('shimwright.dev/'))"
        ),
        NODE_LABEL_KEYS,
    )]
}

pub(super) fn class_list_rules() -> [Rule; 3] {
    [
        rule("size(self.filter(class, has(class.default) && class.default)) <= 1", ONE_DEFAULT),
        rule(
            "self.all(a, self.exists_one(b, \
             (has(a.handler) ? a.handler : a.name) == (has(b.handler) ? b.handler : b.name)))",
            HANDLERS_DIFFER,
        ),
        rule(
            "self.all(a, !has(a.aliases) || a.aliases.all(alias, self.all(b, alias != b.name \
             && (a.name == b.name || !has(b.aliases) || !(alias in b.aliases)))))",
            NAMES_DIFFER,
        ),
    ]
}

/// CEL that checks that the label selector in `field` is not empty.
fn asks_for_a_label(field: &str) -> String {
    format!(
        "has(self.{field}.matchLabels) && size(self.{field}.matchLabels) > 0 \
         || has(self.{field}.matchExpressions) && size(self.{field}.matchExpressions) > 0"
    )
}

pub(super) fn rollout_rules() -> [Rule; 1] {
    let is_not_empty = asks_for_a_label("holdForPods");
    [rule(&format!("!has(self.holdForPods) || {is_not_empty}"), HOLD_NEEDS_SELECTOR)]
}

pub(super) fn canary_rules() -> [Rule; 1] {
    [rule(&asks_for_a_label("nodeSelector"), CANARY_NEEDS_SELECTOR)]
}

pub(super) fn window_rules() -> [Rule; 1] {
    [rule("self.start != self.end && self.start != '24:00'", WINDOW_TIMES)]
}

pub(super) fn requirement_rules() -> [Rule; 1] {
    [rule(
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
        VALUES_MATCH_OPERATOR,
    )]
}

pub(super) fn toleration_rules() -> [Rule; 2] {
    [
        rule(
            "has(self.operator) && self.operator == 'Exists' \
             ? !has(self.value) || self.value == '' : has(self.key) && self.key != ''",
            TOLERATION_OPERATOR,
        ),
        rule(
            "!has(self.tolerationSeconds) || has(self.effect) && self.effect == 'NoExecute'",
            TOLERATION_SECONDS,
        ),
    ]
}
