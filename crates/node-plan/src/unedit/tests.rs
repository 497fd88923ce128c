use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::unedit;

const OURS: &str = "\n# Added by Shimwright.\n[runtimes.ours]\npath = \"/opt/ours\"\n";

fn undo_addition(now: &str) -> Option<String> {
    unedit("a = 1\n", &format!("a = 1\n{OURS}"), now)
}

#[test]
fn their_edit_stays_and_ours_goes() {
    let undone = undo_addition(&format!("# Mine.\na = 2\n{OURS}[b]\n"));
    assert_eq!(undone.unwrap(), "# Mine.\na = 2\n[b]\n");
}

#[test]
fn a_file_without_our_edit_stays_as_it_is() {
    for now in ["replaced = true\n", "a = 1\n# Mine.\n", ""] {
        assert_eq!(undo_addition(now).as_deref(), Some(now));
    }
    let template = "{{ base }}\n# Mine.\n";
    assert_eq!(
        unedit("{{ base }}\n", &format!("{{{{ base }}}}\n{OURS}"), template).unwrap(),
        template
    );
}

#[test]
fn a_changed_value_goes_back_though_its_line_stands_twice() {
    let config =
        |ours: bool| format!("[runc]\nSystemdCgroup = true\n[ours]\nSystemdCgroup = {ours}\n");
    let undone = unedit(&config(false), &config(true), &format!("# Mine.\n{}", config(true)));
    assert_eq!(undone.unwrap(), format!("# Mine.\n{}", config(false)));
}

#[test]
fn a_removed_entry_comes_back() {
    let undone = unedit(&format!("a = 1\nb = 1\n{OURS}"), "a = 1\nb = 1\n", "a = 2\nb = 1\n");
    assert_eq!(undone.unwrap(), format!("a = 2\nb = 1\n{OURS}"));
}

#[test]
fn line_ends_stay_as_they_are() {
    let undone = unedit(
        "a = 1\r\nb = 1",
        "a = 1\r\nb = 1\r\n[c]\r\nd = 1",
        "a = 2\r\nb = 1\r\n[c]\r\nd = 1",
    );
    assert_eq!(undone.unwrap(), "a = 2\r\nb = 1");
}

#[test]
fn our_edit_in_another_spelling_or_place_is_a_conflict() {
    assert_eq!(undo_addition("a = 1\nruntimes = { ours = { path = '/opt/ours' } }\n"), None);
    assert_eq!(undo_addition("a = 1\n[migrated.ours]\npath = '/opt/ours'\n"), None);
    assert_eq!(unedit("[a]\nb = false\n", "[a]\nb = true\n", "a.b = true\n"), None);
}

#[test]
fn an_edit_that_rests_on_ours_is_a_conflict() {
    assert_eq!(undo_addition(&format!("a = 1\n{OURS}inside_ours = 1\n")), None);
    assert_eq!(undo_addition(&format!("default = 'ours'\na = 1\n{OURS}")), None);
    let with_runc = "a = 1\n[runtimes.runc]\ntype = 'r'\n";
    assert_eq!(
        unedit("a = 1\n", with_runc, &format!("{with_runc}[runtimes.gpu]\ntype = 'r'\n")),
        None
    );
}

#[test]
fn a_file_that_they_broke_is_a_conflict() {
    assert_eq!(undo_addition(&format!("a = \n{OURS}")), None);
}

/// Tables whose lines look alike, as those of handlers do.
fn document(flags: &[bool]) -> Vec<String> {
    let table = |(index, flag)| [format!("[t{index}]\n"), format!("flag = {flag}\n")];
    flags.iter().enumerate().flat_map(table).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// We flip one flag. They flip another, and add comments anywhere.
    #[test]
    fn edits_of_different_values_are_told_apart(
        flags in vec(any::<bool>(), 6),
        ours in 0..6_usize,
        distance in 1..6_usize,
        comments in vec(0..=12_usize, 0..3),
    ) {
        let flipped = |flags: &[bool], index: usize| {
            let mut flags = flags.to_vec();
            flags[index] ^= true;
            flags
        };
        let edited_by_them = |flags: &[bool]| {
            let mut lines = document(&flipped(flags, (ours + distance) % 6));
            for position in &comments {
                lines.insert(*position, "# Mine.\n".to_owned());
            }
            lines.concat()
        };
        let after = flipped(&flags, ours);
        let undone = unedit(&document(&flags).concat(), &document(&after).concat(), &edited_by_them(&after));
        prop_assert_eq!(undone, Some(edited_by_them(&flags)));
    }

    /// They move, copy and delete lines at will.
    #[test]
    fn no_success_leaves_our_edit_in_or_the_file_invalid(
        flags in vec(any::<bool>(), 3),
        moves in vec((0..10_usize, 0..10_usize, 0..3_u8), 1..4),
    ) {
        let before = document(&[&[false], &flags[..]].concat()).concat();
        let after = document(&[&[true], &flags[..]].concat()).concat() + OURS;
        let mut lines: Vec<_> = after.split_inclusive('\n').collect();
        for (from, to, kind) in moves {
            let from = from % lines.len();
            let to = to % lines.len();
            match kind {
                0 => lines.swap(from, to),
                1 => lines.insert(to, lines[from]),
                _ => drop(lines.remove(from)),
            }
        }
        if let Some(undone) = unedit(&before, &after, &lines.concat()) {
            let values: toml::Table = undone.parse().unwrap();
            let flag = values.get("t0").and_then(|table| table.get("flag"));
            prop_assert_ne!(flag, Some(&toml::Value::Boolean(true)));
            prop_assert!(!undone.contains("/opt/ours"));
        }
    }
}
