//! The kubelet's eviction thresholds, and what they leave of a disk.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::arguments::Arguments;
use crate::distribution;

/// The kubelet's default thresholds, which hold where `evictionHard` is not set at all.
const DEFAULTS: [(&str, &str); 4] = [
    ("nodefs.available", "10%"),
    ("nodefs.inodesFree", "5%"),
    ("imagefs.available", "15%"),
    ("imagefs.inodesFree", "5%"),
];
/// The space that is left free beyond any threshold, for the journal and for others' logs, is a
/// fiftieth of the disk, and at most this.
const MARGIN: Space = Space { bytes: 64 << 20, inodes: 1024 };

/// An amount of space on a file system.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Space {
    /// Bytes.
    pub bytes: u64,
    /// Files, folders and links.
    pub inodes: u64,
}

/// The threshold of each eviction signal, such as `10%` for `nodefs.available`.
type Signals = BTreeMap<String, String>;

/// Each signal with a threshold. A soft one counts too, since it also means `DiskPressure`.
#[derive(Debug, Default)]
pub(super) struct Thresholds(Vec<(String, String)>);

/// What a file system is to the kubelet: `nodefs` has its root directory, and `imagefs` the images.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Roles {
    pub(super) is_nodefs: bool,
    pub(super) is_imagefs: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct KubeletConfig {
    eviction_hard: Option<Signals>,
    eviction_soft: Option<Signals>,
    merge_default_eviction_settings: Option<bool>,
}

impl Thresholds {
    /// The thresholds of a kubelet. `configs` are the texts of its config file and its drop-ins, in
    /// order, and its `flags` win over them.
    pub(super) fn of_kubelet(configs: &[String], flags: &Arguments) -> Self {
        let mut hard: Option<Signals> = None;
        let mut soft = Signals::new();
        let mut merges_defaults = false;
        for text in configs {
            let Ok(config) = serde_saphyr::from_str::<KubeletConfig>(text) else { continue };
            if let Some(signals) = config.eviction_hard {
                hard.get_or_insert_default().extend(signals);
            }
            soft.extend(config.eviction_soft.unwrap_or_default());
            merges_defaults = config.merge_default_eviction_settings.unwrap_or(merges_defaults);
        }
        let mut all_hard = Signals::new();
        if hard.is_none() || merges_defaults {
            all_hard.extend(DEFAULTS.map(|(signal, value)| (signal.to_owned(), value.to_owned())));
        }
        all_hard.extend(hard.unwrap_or_default());
        let hard = signals_of_flag(flags, "eviction-hard").unwrap_or(all_hard);
        let soft = signals_of_flag(flags, "eviction-soft").unwrap_or(soft);
        Self(hard.into_iter().chain(soft).collect())
    }

    /// What must stay free of a file system of this capacity.
    pub(super) fn reserve(&self, capacity: Space, roles: Roles) -> Space {
        let highest = |measure: &str, total: u64| {
            let applies = |signal: &str| match signal.strip_suffix(measure) {
                Some("nodefs.") => roles.is_nodefs,
                Some("imagefs.") => roles.is_imagefs,
                _ => false,
            };
            let applying = self.0.iter().filter(|(signal, _)| applies(signal));
            applying.filter_map(|(_, value)| amount(value, total)).max().unwrap_or(0)
        };
        Space {
            bytes: highest("available", capacity.bytes)
                .saturating_add(MARGIN.bytes.min(capacity.bytes / 50)),
            inodes: highest("inodesFree", capacity.inodes)
                .saturating_add(MARGIN.inodes.min(capacity.inodes / 50)),
        }
    }
}

/// Reads `nodefs.available<10%,…` from the flag `name`, also where a distribution passes that flag on.
fn signals_of_flag(flags: &Arguments, name: &str) -> Option<Signals> {
    let passed_on = || {
        let mut words = flags.0.iter().rev().map(|word| without_prefix(word));
        words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    };
    let statements = flags.value(&[name]).or_else(passed_on)?.split(',');
    let pairs = statements.filter_map(|statement| statement.split_once('<'));
    Some(pairs.map(|(signal, value)| (signal.trim().to_owned(), value.trim().to_owned())).collect())
}

/// A word of a command line, without what tells a distribution to pass it on to its kubelet.
fn without_prefix(word: &str) -> &str {
    let mut prefixes = distribution::all().filter_map(|row| row.kubelet_flag_prefix);
    prefixes.find_map(|prefix| word.strip_prefix(prefix)).unwrap_or(word)
}

/// A percentage of `total`, or a Kubernetes quantity. To the kubelet, `100%` turns a signal off.
fn amount(value: &str, total: u64) -> Option<u64> {
    if value == "100%" {
        return None;
    }
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi"].into_iter().zip(1..);
    let decimal = ["k", "M", "G", "T", "P"].into_iter().zip(1..);
    let mut units = (binary.map(|(suffix, power)| (suffix, 1024_f64.powi(power))))
        .chain(decimal.map(|(suffix, power)| (suffix, 1000_f64.powi(power))))
        .chain([("%", total as f64 / 100.0), ("", 1.0)]);
    let (number, unit) =
        units.find_map(|(suffix, unit)| Some((value.strip_suffix(suffix)?, unit)))?;
    Some((number.parse::<f64>().ok()? * unit).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1_000_000_000;
    const DISK: Space = Space { bytes: 100 * GB, inodes: 1_000_000 };
    const BOTH: Roles = Roles { is_nodefs: true, is_imagefs: true };

    /// Bytes and inodes, without the margin.
    fn reserved(configs: &[&str], flags: &str, roles: Roles) -> (u64, u64) {
        let configs: Vec<_> = configs.iter().map(|text| (*text).to_owned()).collect();
        let flags = Arguments(flags.split(' ').map(str::to_owned).collect());
        let reserve = Thresholds::of_kubelet(&configs, &flags).reserve(DISK, roles);
        (reserve.bytes - MARGIN.bytes, reserve.inodes - MARGIN.inodes)
    }

    #[test]
    fn the_defaults_hold_for_the_file_systems_that_the_kubelet_watches() {
        assert_eq!(reserved(&["maxPods: 9"], "", BOTH), (15 * GB, 50_000));
        assert_eq!(reserved(&[], "", Roles { is_imagefs: false, ..BOTH }), (10 * GB, 50_000));
        assert_eq!(reserved(&[], "", Roles::default()), (0, 0));
    }

    #[test]
    fn one_threshold_turns_the_other_defaults_off_unless_they_are_merged() {
        let config = "evictionHard: {imagefs.available: 1Gi}";
        assert_eq!(reserved(&[config], "", BOTH), (1 << 30, 0));
        let merged = format!("{config}\nmergeDefaultEvictionSettings: true");
        assert_eq!(reserved(&[&merged], "", BOTH), (10 * GB, 50_000));
    }

    #[test]
    fn zero_and_a_hundred_percent_turn_a_signal_off() {
        let config = r#"{"evictionHard": {"nodefs.available": "0%", "imagefs.available": "100%"}}"#;
        assert_eq!(reserved(&[config], "", BOTH), (0, 0));
    }

    #[test]
    fn a_drop_in_wins_over_the_config_and_a_flag_over_both() {
        let configs = [
            "evictionHard: {nodefs.available: 9G, nodefs.inodesFree: '7'}",
            "evictionHard: {nodefs.available: 2G}",
        ];
        assert_eq!(reserved(&configs, "", BOTH), (2 * GB, 7));
        for flags in [
            "--eviction-hard=memory.available<1Ti,nodefs.available<3%",
            "agent --kubelet-arg eviction-hard=nodefs.available<3%",
            "agent --kubelet-arg=eviction-hard=nodefs.available<3%",
        ] {
            assert_eq!(reserved(&configs, flags, BOTH), (3 * GB, 0));
        }
    }

    #[test]
    fn a_soft_threshold_counts() {
        let (bytes, _) = reserved(&["evictionSoft: {nodefs.available: 20%}"], "", BOTH);
        assert_eq!(bytes, 20 * GB);
    }
}
