//! The older shape of the values, in which each setting is under `env`, as the text of an
//! environment variable.

use std::collections::BTreeMap;

use serde_json::Value;
use shimwright_api::Arch;

use crate::error::Error;
use crate::kata::installation::Kata;
use crate::kata::pull_type::PullType;
use crate::source::Source;

/// Why a default shim for another architecture is left out, in either shape of the values.
pub(super) const ONE_DEFAULT: &str = "the cluster has one default class, which follows amd64";
/// Why the agent's proxy is left out, in either shape of the values.
pub(super) const AGENT_PROXY: &str = "it goes into kernel_params, which a drop-in replaces whole; write one with Kata's own and agent.https_proxy";

/// The suffix of each architecture's own variables.
const ARCHES: [(&str, Arch); 4] = [
    ("x86_64", Arch::Amd64),
    ("aarch64", Arch::Arm64),
    ("ppc64le", Arch::Ppc64le),
    ("s390x", Arch::S390x),
];

/// The variables that another chart is not likely to have.
const DISTINCTIVE: [&str; 7] = [
    "shims",
    "defaultShim",
    "createRuntimeClasses",
    "createDefaultRuntimeClass",
    "multiInstallSuffix",
    "snapshotterHandlerMapping",
    "allowedHypervisorAnnotations",
];

/// The settings under `env`.
#[derive(Default)]
pub(super) struct Settings {
    pub(super) debug: Option<bool>,
    /// Each shim that is listed, and the architectures that it is listed for.
    pub(super) shims: Option<BTreeMap<String, Vec<Arch>>>,
    pub(super) default_shim: Option<String>,
    pub(super) creates_default: Option<bool>,
    pub(super) snapshotters: BTreeMap<String, String>,
    pub(super) pull_types: BTreeMap<String, PullType>,
    pub(super) forced_guest_pull: Vec<String>,
    /// The allowed hypervisor annotations. Each entry is `name` for every shim, or `shim:name,name`
    /// for one.
    annotations: Vec<String>,
}

pub(super) fn are_old_values(document: &Value) -> bool {
    let mut keys = document["env"].as_object().into_iter().flat_map(|env| env.keys());
    keys.any(|key| {
        // A variable may have an architecture's suffix.
        let name = key.split('_').next().unwrap_or_default();
        DISTINCTIVE.contains(&name)
    })
}

pub(super) fn words(text: &str) -> Vec<String> {
    text.split([' ', ',', '\n']).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Takes the words of a variable for each architecture: from its own variable, or else the
/// common one.
fn by_arch(source: &mut Source, key: &str) -> Result<Vec<(Arch, Vec<String>)>, Error> {
    let common = source.text(&format!("/env/{key}"))?.unwrap_or_default();
    let mut lists = Vec::new();
    for (suffix, arch) in ARCHES {
        let own = source.text(&format!("/env/{key}_{suffix}"))?;
        lists.push((arch, words(own.as_deref().unwrap_or(&common))));
    }
    Ok(lists)
}

/// Takes a variable of `shim:value` pairs. A class is the same on every architecture, so the first
/// architecture's value wins.
fn mapping(source: &mut Source, key: &str) -> Result<BTreeMap<String, String>, Error> {
    let path = format!("/env/{key}");
    let mut mapping = BTreeMap::new();
    for (arch, pairs) in by_arch(source, key)? {
        for pair in pairs {
            let Some((shim, value)) = pair.split_once(':') else {
                return Err(source.error(&path, format!("{pair:?} is not shim:value")));
            };
            if *mapping.entry(shim.to_owned()).or_insert(value.to_owned()) != value {
                source.note(
                    &path,
                    format_args!(
                        "{pair} for {arch} is left out: a class is the same on every architecture"
                    ),
                );
            }
        }
    }
    Ok(mapping)
}

impl Settings {
    pub(super) fn take(source: &mut Source) -> Result<Self, Error> {
        let mut shims = BTreeMap::<_, Vec<_>>::new();
        for (arch, names) in by_arch(source, "shims")? {
            for name in names {
                shims.entry(name).or_default().push(arch);
            }
        }
        let default_shim = source.text("/env/defaultShim")?;
        let default_shim = source.text("/env/defaultShim_x86_64")?.or(default_shim);
        source.leave(
            "/env",
            &["defaultShim_aarch64", "defaultShim_ppc64le", "defaultShim_s390x"],
            ONE_DEFAULT,
        );
        source.leave("/env", &["agentHttpsProxy", "agentNoProxy"], AGENT_PROXY);
        let annotations = source.text("/env/allowedHypervisorAnnotations")?.unwrap_or_default();
        let mut pull_types = BTreeMap::new();
        for (shim, text) in mapping(source, "pullTypeMapping")? {
            let pull_type = text
                .parse::<PullType>()
                .map_err(|cause| source.error("/env/pullTypeMapping", cause))?;
            pull_types.insert(shim, pull_type);
        }
        Ok(Self {
            debug: source.flag("/env/debug")?,
            shims: if shims.is_empty() { None } else { Some(shims) },
            default_shim,
            creates_default: source.flag("/env/createDefaultRuntimeClass")?,
            snapshotters: mapping(source, "snapshotterHandlerMapping")?,
            pull_types,
            forced_guest_pull: by_arch(source, "_experimentalForceGuestPull")?
                .into_iter()
                .flat_map(|(_, shims)| shims)
                .collect(),
            annotations: annotations.split_whitespace().map(str::to_owned).collect(),
        })
    }

    /// Notes the entries that are about a shim which has no class.
    pub(super) fn note_unused_entries(&self, source: &mut Source, kata: &Kata) {
        let mut note_if_unused = |key: &str, shim: &str| {
            if kata.classes.iter().all(|class| class.flavour.name != shim) {
                source.note(
                    &format!("/env/{key}"),
                    format_args!("the entry for {shim} is left out: that shim is not enabled"),
                );
            }
        };
        for shim in self.snapshotters.keys() {
            note_if_unused("snapshotterHandlerMapping", shim);
        }
        for shim in self.pull_types.keys() {
            note_if_unused("pullTypeMapping", shim);
        }
        for (shim, _) in self.annotations.iter().filter_map(|entry| entry.split_once(':')) {
            note_if_unused("allowedHypervisorAnnotations", shim);
        }
    }

    pub(super) fn annotations_of(&self, shim: &str) -> Vec<String> {
        let own = self.annotations.iter().filter_map(|entry| match entry.split_once(':') {
            Some((owner, names)) => (owner == shim).then_some(names),
            None => Some(entry),
        });
        own.flat_map(words).collect()
    }
}
