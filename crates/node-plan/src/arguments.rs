//! Reads flags from a Go program's command line.

/// A command line, without the program.
#[derive(Debug, Clone, Default)]
pub struct Arguments(pub Vec<String>);

impl Arguments {
    /// The value of the flag with any of these `names`. Go takes one dash or two, and a `=` or a
    /// space before the value. If the flag is repeated, the last value counts.
    pub fn value(&self, names: &[&str]) -> Option<&str> {
        let mut words = self.0.iter().map(String::as_str);
        let mut found = None;
        while let Some(word) = words.next() {
            let (flag, value) = match word.split_once('=') {
                Some((flag, value)) => (flag, Some(value)),
                None => (word, None),
            };
            if flag.starts_with('-') && names.contains(&flag.trim_start_matches('-')) {
                found = value.or_else(|| words.next());
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_flag_is_read() {
        let value = |line: &str| {
            let arguments = Arguments(line.split(' ').map(str::to_owned).collect());
            arguments.value(&["config", "c"]).map(str::to_owned)
        };
        for line in ["-c /a", "--config /a", "--config=/a", "-c=/b --log-level info -config /a"] {
            assert_eq!(value(line).as_deref(), Some("/a"));
        }
        assert_eq!(value("--root c /a"), None);
    }
}
