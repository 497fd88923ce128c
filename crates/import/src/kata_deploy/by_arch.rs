//! The variables that each architecture may have its own form of, such as `SHIMS_X86_64`.

use std::collections::BTreeSet;

use shimwright_api::Arch;

use crate::error::{Cause, Error};
use crate::kata::class::Class;
use crate::kata::installation::Kata;
use crate::source::Source;

/// The suffix of each architecture's own variables.
pub(super) const SUFFIXES: [(&str, Arch); 4] = [
    ("x86_64", Arch::Amd64),
    ("aarch64", Arch::Arm64),
    ("ppc64le", Arch::Ppc64le),
    ("s390x", Arch::S390x),
];

/// What a variable says on one architecture.
pub(super) struct ArchText {
    pub(super) arch: Arch,
    pub(super) text: String,
    /// The path of the architecture's own variable. `None` if the text is the common variable's.
    pub(super) own_path: Option<String>,
}

/// Takes a variable for each architecture: its own form, or else the common one.
pub(super) fn take_texts(source: &mut Source, key: &str) -> Result<Vec<ArchText>, Error> {
    let common = source.text(&format!("/env/{key}"))?.unwrap_or_default();
    let mut texts = Vec::new();
    for (suffix, arch) in SUFFIXES {
        let path = format!("/env/{key}_{suffix}");
        texts.push(match source.text(&path)? {
            Some(text) => ArchText { arch, text, own_path: Some(path) },
            None => ArchText { arch, text: common.clone(), own_path: None },
        });
    }
    Ok(texts)
}

/// One entry of a variable.
pub(super) struct Entry<T> {
    /// The shim that the entry is for. `None` if it is for every shim.
    pub(super) shim: Option<String>,
    pub(super) value: T,
}

/// A variable that gives values to shims.
pub(super) struct ShimVariable<T> {
    path: String,
    entries: Vec<(Arch, Entry<T>)>,
}

impl<T: Clone + PartialEq> ShimVariable<T> {
    /// Takes every form of the variable `key`. `parse` reads the entries of one form.
    pub(super) fn take(
        source: &mut Source,
        key: &str,
        parse: impl Fn(&str) -> Result<Vec<Entry<T>>, Cause>,
    ) -> Result<Self, Error> {
        let path = format!("/env/{key}");
        let mut entries = Vec::new();
        for ArchText { arch, text, own_path } in take_texts(source, key)? {
            let field = own_path.unwrap_or(path.clone());
            let parsed = parse(&text).map_err(|cause| source.error(&field, cause))?;
            entries.extend(parsed.into_iter().map(|entry| (arch, entry)));
        }
        Ok(Self { path, entries })
    }

    fn values_on(&self, arch: Arch, shim: &str) -> Vec<T> {
        let mut values = Vec::new();
        for (own_arch, entry) in &self.entries {
            if *own_arch == arch && entry.shim.as_deref().is_none_or(|owner| owner == shim) {
                values.push(entry.value.clone());
            }
        }
        values
    }

    /// The values for a class. A class is the same on every architecture, so its first
    /// architecture decides, and each of the others that differs gets a note.
    pub(super) fn all_for(&self, source: &mut Source, class: &Class) -> Vec<T> {
        let shim = class.flavour.name;
        let Some((first, others)) = class.arches.split_first() else { return Vec::new() };
        let values = self.values_on(*first, shim);
        for arch in others {
            if self.values_on(*arch, shim) != values {
                source.note(&self.path, format_args!("{shim} on {arch} gets what it has on {first}: a class is the same on every architecture"));
            }
        }
        values
    }

    /// Like [`Self::all_for`], for a setting that has one value.
    pub(super) fn one_for(&self, source: &mut Source, class: &Class) -> Option<T> {
        let values = self.all_for(source, class);
        let first = values.first()?;
        if values.iter().any(|value| value != first) {
            let shim = class.flavour.name;
            source.note(&self.path, format_args!("only the first entry for {shim} is taken"));
        }
        Some(first.clone())
    }

    /// Notes the entries that are about a shim which has no class.
    pub(super) fn note_unused(&self, source: &mut Source, kata: &Kata) {
        let shims = self.entries.iter().filter_map(|(_, entry)| entry.shim.as_deref());
        for shim in BTreeSet::from_iter(shims) {
            if kata.classes.iter().all(|class| class.flavour.name != shim) {
                source.note(
                    &self.path,
                    format_args!("the entry for {shim} is left out: that shim is not enabled"),
                );
            }
        }
    }
}
