//! Compares the command that the daemon's unit would run with the one that runs.
//!
//! A rehearsal does not go through the unit, so it has not tried any difference between the two.

use std::collections::BTreeMap;

use super::unloaded_edit::UnloadedEdit;

/// The flags that name the daemon's config, with their short forms.
pub(super) const CONFIG_FLAGS: [&str; 4] = ["config", "c", "config-dir", "d"];
const LOG_LEVELS: [&str; 8] =
    ["trace", "debug", "info", "warn", "warning", "error", "fatal", "panic"];

/// One `EnvironmentFile=` of a unit.
pub struct EnvironmentFile {
    /// The file's text, which is empty if it cannot be read.
    pub text: String,
    /// The file was written or deleted since the daemon started.
    pub is_edited: bool,
}

/// Where a unit's variables come from.
pub struct UnitEnvironment {
    /// The variables of the running daemon.
    pub loaded: BTreeMap<String, String>,
    /// The variables that the unit sets with `Environment=`.
    pub in_unit: BTreeMap<String, String>,
    /// The files, in the order in which the unit names them.
    pub files: Vec<EnvironmentFile>,
}

impl EnvironmentFile {
    fn value(&self, name: &str) -> Option<String> {
        let joined = self.text.replace("\\\n", "");
        let mut settings = joined.lines().filter_map(|line| line.split_once('='));
        settings.rfind(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
    }
}

impl UnitEnvironment {
    /// A variable's value at the next start. If no file was edited, the running daemon's value wins
    /// over a file's, since systemd unquotes more than this parser does.
    fn next_value(&self, name: &str) -> String {
        let in_file = self.files.iter().rev().find_map(|file| file.value(name));
        let defined = in_file.clone().or_else(|| self.in_unit.get(name).cloned());
        let loaded = self.loaded.get(name).cloned();
        let value = if self.files.iter().any(|file| file.is_edited) {
            defined
        } else if in_file.is_some() {
            loaded.or(defined)
        } else {
            defined.or(loaded)
        };
        value.unwrap_or_default()
    }

    /// Fills in `$NAME` as a word of its own, and `${NAME}` anywhere, as systemd does.
    pub(super) fn expand(&self, word: &str) -> String {
        if let Some(name) = word.strip_prefix('$').filter(|name| !name.starts_with(['{', '$'])) {
            return self.next_value(name);
        }
        let expand_part = |part: &str| {
            let mut done = String::new();
            let mut rest = part;
            while let Some((before, after)) = rest.split_once("${")
                && let Some((name, after)) = after.split_once('}')
            {
                done.extend([before, &self.next_value(name)]);
                rest = after;
            }
            done + rest
        };
        Vec::from_iter(word.split("$$").map(expand_part)).join("$")
    }
}

/// Each flag with its value, sorted and in one spelling. The log level and the flags in `ignored`
/// are left out.
fn flags_that_count(arguments: &[String], ignored: &[&str]) -> Vec<String> {
    let line = arguments.join(" ").replace(['"', '\''], "").replace('=', " ");
    let mut flags: Vec<Vec<&str>> = Vec::new();
    for word in line.split_whitespace() {
        match flags.last_mut() {
            Some(flag) if !word.starts_with('-') => flag.push(word),
            _ => flags.push(vec![word.trim_start_matches('-')]),
        }
    }
    flags.retain(|flag| match flag[..] {
        ["log-level" | "l", level] => !LOG_LEVELS.contains(&level),
        _ => !flag.first().is_some_and(|name| ignored.contains(name)),
    });
    let mut flags = Vec::from_iter(flags.iter().map(|flag| format!("--{}", flag.join(" "))));
    flags.sort();
    flags
}

/// Compares the running daemon's arguments with those that its unit would start it with.
pub(super) fn in_arguments(
    running: &[String],
    next: &[String],
    ignored: &[&str],
) -> Result<(), UnloadedEdit> {
    let running = flags_that_count(running, ignored);
    let next = flags_that_count(next, ignored);
    if running == next {
        return Ok(());
    }
    let shown = |flags: Vec<String>| format!("{:?}", flags.join(" "));
    Err(UnloadedEdit::new("the flags in its unit", &shown(running), &shown(next)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differs(running: &str, next: &str, ignored: &[&str]) -> bool {
        let words = |line: &str| Vec::from_iter(line.split(' ').map(str::to_owned));
        in_arguments(&words(running), &words(next), ignored).is_err()
    }

    fn environment(loaded: &str, file: &str, is_edited: bool) -> UnitEnvironment {
        UnitEnvironment {
            loaded: BTreeMap::from([("OPTS".to_owned(), loaded.to_owned())]),
            in_unit: BTreeMap::from([("ROOT".to_owned(), "/a".to_owned())]),
            files: vec![EnvironmentFile { text: file.to_owned(), is_edited }],
        }
    }

    #[test]
    fn only_the_log_level_and_the_spelling_of_flags_may_change() {
        assert!(!differs("--root /a --state /b", "--log-level debug -state /b --root=/a", &[]));
        assert!(differs("", "--root /a", &[]) && differs("--root /a", "", &[]));
        assert!(differs("", "--log-levl debug", &[]) && differs("", "--log-level loud", &[]));
        assert!(differs("-c /a", "-c /b", &[]) && !differs("-c /a", "--config /b", &CONFIG_FLAGS));
    }

    #[test]
    fn an_edited_file_gives_a_variable_its_next_value() {
        let edited = environment("-l info", "# OPTS=old\nOPTS=--root \\\n/b\n", true);
        assert_eq!(edited.expand("$OPTS"), "--root /b");
        assert_eq!(edited.expand("--root=${ROOT}/$${x}"), "--root=/a/${x}");
        assert_eq!(environment("--root /b", "", true).expand("$OPTS"), "");
    }

    #[test]
    fn a_file_that_was_not_edited_is_read_as_systemd_has_read_it() {
        assert_eq!(environment("a b", r"OPTS=a\ b", false).expand("$OPTS"), "a b");
        assert_eq!(environment("from systemd", "", false).expand("$OPTS"), "from systemd");
    }
}
