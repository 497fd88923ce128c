//! The older shape of the values, in which each setting is under `env`, as the text of an
//! environment variable.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::Value;
use shimwright_api::Arch;

use crate::error::{Cause, Error};
use crate::kata::flavours::Flavour;
use crate::kata::installation::Kata;
use crate::kata::pull_type::PullType;
use crate::kata::release::Release;
use crate::kata_deploy::by_arch::{ArchText, Entry, SUFFIXES, ShimVariable, take_texts};
use crate::source::Source;

/// The first release whose chart has the newer shape of the values.
const FIRST_WITH_NEWER_SHAPE: Release = Release::new(3, 23);

/// Why a default shim for another architecture is left out, in either shape of the values.
pub(super) const ONE_DEFAULT: &str = "the cluster has one default class, which follows amd64";
/// Why the agent's proxy is left out, in either shape of the values.
pub(super) const AGENT_PROXY: &str = "it goes into kernel_params, which a drop-in replaces whole; write one with Kata's own and agent.https_proxy";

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
pub(super) struct Settings {
    pub(super) debug: Option<bool>,
    /// Each shim that is listed, and the architectures that it is listed for.
    pub(super) shims: Option<BTreeMap<String, Vec<Arch>>>,
    pub(super) default_shim: Option<String>,
    pub(super) creates_default: bool,
    pub(super) snapshotters: ShimVariable<String>,
    pub(super) pull_types: ShimVariable<PullType>,
    pub(super) forced_guest_pull: ShimVariable<bool>,
    pub(super) annotations: ShimVariable<String>,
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
    let words = text.split(|letter: char| letter == ',' || letter.is_whitespace());
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Parses a list of `shim:value`.
fn pairs<T: FromStr>(text: &str) -> Result<Vec<Entry<T>>, Cause>
where
    T::Err: std::error::Error + Send + Sync + 'static,
{
    let mut entries = Vec::new();
    for pair in words(text) {
        let Some((shim, value)) = pair.split_once(':') else {
            return Err(format!("{pair:?} is not shim:value").into());
        };
        entries.push(Entry { shim: Some(shim.to_owned()), value: value.parse::<T>()? });
    }
    Ok(entries)
}

/// Parses a list of the shims for which a setting is on.
fn switches(text: &str) -> Vec<Entry<bool>> {
    words(text).into_iter().map(|shim| Entry { shim: Some(shim), value: true }).collect()
}

/// Parses a list of annotations. Each item is `name` for every shim, or `shim:name,name` for one.
fn annotations(text: &str) -> Vec<Entry<String>> {
    let mut entries = Vec::new();
    for item in text.split_whitespace() {
        let (shim, names) = match item.split_once(':') {
            Some((shim, names)) => (Some(shim.to_owned()), names),
            None => (None, item),
        };
        entries.extend(words(names).into_iter().map(|value| Entry { shim: shim.clone(), value }));
    }
    entries
}

/// Takes the shims that are listed, each with its architectures. `None` if the newer shape of the
/// values chooses the shims.
fn take_shims(
    source: &mut Source,
    kata: &Kata,
) -> Result<Option<BTreeMap<String, Vec<Arch>>>, Error> {
    let mut shims = BTreeMap::<String, Vec<Arch>>::new();
    for ArchText { arch, text, own_path } in take_texts(source, "shims")? {
        for name in words(&text) {
            // The common list names every architecture's shims, so there a gap is no surprise.
            if let Some(path) = &own_path
                && kata.flavour(&name).is_some_and(|flavour| !flavour.arches.contains(&arch))
            {
                source.note(
                    path,
                    format_args!(
                        "{name} is left out: the payload is not known to have this shim for {arch}"
                    ),
                );
            }
            shims.entry(name).or_default().push(arch);
        }
    }
    let has_older_chart = kata.release < FIRST_WITH_NEWER_SHAPE && source.peek("/shims").is_null();
    if shims.is_empty() && has_older_chart {
        for name in Flavour::usual_names(kata.release) {
            shims.insert(name.to_owned(), SUFFIXES.map(|(_, arch)| arch).to_vec());
        }
    }
    Ok(if shims.is_empty() { None } else { Some(shims) })
}

/// Takes amd64's default shim.
fn take_default_shim(source: &mut Source) -> Result<Option<String>, Error> {
    let common = source.text("/env/defaultShim")?;
    let own = source.text("/env/defaultShim_x86_64")?;
    if common.is_some() && own.is_some() && common != own {
        source.note("/env/defaultShim", format_args!("left out: {ONE_DEFAULT}"));
    }
    let others = ["defaultShim_aarch64", "defaultShim_ppc64le", "defaultShim_s390x"];
    source.leave("/env", &others, ONE_DEFAULT);
    Ok(own.or(common))
}

impl Settings {
    pub(super) fn take(source: &mut Source, kata: &Kata) -> Result<Self, Error> {
        let shims = take_shims(source, kata)?;
        let default_shim = take_default_shim(source)?;
        source.leave("/env", &["agentHttpsProxy", "agentNoProxy"], AGENT_PROXY);
        Ok(Self {
            debug: source.flag("/env/debug")?,
            shims,
            default_shim,
            creates_default: source.flag("/env/createDefaultRuntimeClass")? == Some(true),
            snapshotters: ShimVariable::take(source, "snapshotterHandlerMapping", pairs::<String>)?,
            pull_types: ShimVariable::take(source, "pullTypeMapping", pairs::<PullType>)?,
            forced_guest_pull: ShimVariable::take(source, "_experimentalForceGuestPull", |text| {
                Ok(switches(text))
            })?,
            annotations: ShimVariable::take(source, "allowedHypervisorAnnotations", |text| {
                Ok(annotations(text))
            })?,
        })
    }

    /// Notes the entries that are about a shim which has no class.
    pub(super) fn note_unused_entries(&self, source: &mut Source, kata: &Kata) {
        self.snapshotters.note_unused(source, kata);
        self.pull_types.note_unused(source, kata);
        self.forced_guest_pull.note_unused(source, kata);
        self.annotations.note_unused(source, kata);
    }
}
