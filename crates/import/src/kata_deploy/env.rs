//! The older shape of the values, where each is an environment variable's text.

use std::collections::BTreeMap;

use serde_json::Value;
use shimwright_api::Arch;

use crate::Error;
use crate::kata::Kata;
use crate::source::Source;

const ARCHES: [(&str, Arch); 4] = [
    ("x86_64", Arch::Amd64),
    ("aarch64", Arch::Arm64),
    ("ppc64le", Arch::Ppc64le),
    ("s390x", Arch::S390x),
];

#[derive(Default)]
pub(super) struct Settings {
    pub(super) debug: Option<bool>,
    /// Each shim that is listed, and the architectures that it is listed for.
    pub(super) shims: Option<BTreeMap<String, Vec<Arch>>>,
    pub(super) default_shim: Option<String>,
    pub(super) creates_default: Option<bool>,
    pub(super) snapshotters: BTreeMap<String, String>,
    pub(super) pull_types: BTreeMap<String, String>,
    pub(super) forced_guest_pull: Vec<String>,
    /// `name`, or `shim:name,name`.
    annotations: Vec<String>,
}

pub(super) fn are_old_values(document: &Value) -> bool {
    let mut keys = document["env"].as_object().into_iter().flat_map(|it| it.keys());
    keys.any(|it| {
        it.to_lowercase().contains("shim")
            || it.contains("RuntimeClass")
            || it == "multiInstallSuffix"
    })
}

fn words(text: Option<String>) -> Vec<String> {
    text.iter()
        .flat_map(|it| it.split([' ', ',', '\n']))
        .filter(|it| !it.is_empty())
        .map(str::to_owned)
        .collect()
}

/// The value for each architecture: its own, or else the common one.
fn by_arch(source: &mut Source, key: &str) -> Result<Vec<(Arch, Vec<String>)>, Error> {
    let common = source.text(&format!("/env/{key}"))?;
    let own = |(suffix, arch)| {
        Ok((arch, words(source.text(&format!("/env/{key}_{suffix}"))?.or(common.clone()))))
    };
    ARCHES.into_iter().map(own).collect()
}

/// A class has one value, so the first architecture's wins.
fn mapping(source: &mut Source, key: &str) -> Result<BTreeMap<String, String>, Error> {
    let (path, mut mapping) = (format!("/env/{key}"), BTreeMap::new());
    for (arch, pair) in by_arch(source, key)?
        .into_iter()
        .flat_map(|(arch, all)| all.into_iter().map(move |it| (arch, it)))
    {
        let (shim, value) = pair
            .split_once(':')
            .ok_or_else(|| source.error(&path, format_args!("{pair:?} is not shim:value")))?;
        if *mapping.entry(shim.to_owned()).or_insert(value.to_owned()) != value {
            source.note(
                &path,
                format_args!(
                    "{pair} for {arch} is left out: a class is the same on every architecture"
                ),
            );
        }
    }
    Ok(mapping)
}

impl Settings {
    pub(super) fn take(source: &mut Source) -> Result<Self, Error> {
        let mut shims = BTreeMap::<_, Vec<_>>::new();
        for (arch, names) in by_arch(source, "shims")? {
            names.into_iter().for_each(|it| shims.entry(it).or_default().push(arch));
        }
        let default_shim = source.text("/env/defaultShim")?;
        let default_shim = source.text("/env/defaultShim_x86_64")?.or(default_shim);
        source.leave(
            "/env",
            &["defaultShim_aarch64", "defaultShim_ppc64le", "defaultShim_s390x"],
            super::shims::ONE_DEFAULT,
        );
        source.leave("/env", &["agentHttpsProxy", "agentNoProxy"], super::shims::AGENT_PROXY);
        let annotations = source.text("/env/allowedHypervisorAnnotations")?.unwrap_or_default();
        let pull_types = mapping(source, "pullTypeMapping")?;
        pull_types
            .values()
            .try_for_each(|it| source.pull_type("/env/pullTypeMapping", Some(it)).map(drop))?;
        Ok(Self {
            debug: source.flag("/env/debug")?,
            shims: Some(shims).filter(|it| !it.is_empty()),
            default_shim,
            creates_default: source.flag("/env/createDefaultRuntimeClass")?,
            snapshotters: mapping(source, "snapshotterHandlerMapping")?,
            pull_types,
            forced_guest_pull: by_arch(source, "_experimentalForceGuestPull")?
                .into_iter()
                .flat_map(|it| it.1)
                .collect(),
            annotations: annotations.split_whitespace().map(str::to_owned).collect(),
        })
    }

    /// Names the entries that are about a shim which has no class.
    pub(super) fn name_the_unused(&self, source: &mut Source, kata: &Kata) {
        let mut named: Vec<_> =
            self.snapshotters.keys().map(|it| ("snapshotterHandlerMapping", it.as_str())).collect();
        named.extend(self.pull_types.keys().map(|it| ("pullTypeMapping", it.as_str())));
        named.extend(
            self.annotations
                .iter()
                .filter_map(|it| Some(("allowedHypervisorAnnotations", it.split_once(':')?.0))),
        );
        for (key, shim) in named
            .into_iter()
            .filter(|(_, shim)| kata.classes.iter().all(|it| it.flavour.name != *shim))
        {
            source.note(
                &format!("/env/{key}"),
                format_args!("the entry for {shim} is left out: that shim is not enabled"),
            );
        }
    }

    pub(super) fn annotations_of(&self, shim: &str) -> Vec<String> {
        let own = self.annotations.iter().filter_map(|it| match it.split_once(':') {
            Some((owner, names)) => (owner == shim).then_some(names),
            None => Some(it),
        });
        own.flat_map(|it| words(Some(it.to_owned()))).collect()
    }
}
