//! Finds what may be a secret in a text of any format, and hides it.

/// Stands in for what was taken out.
pub(crate) const HIDDEN: &str = "<hidden>";

/// The endings of the names whose values are hidden, in lower case.
const SECRET_NAMES: [&str; 17] = [
    "access_key",
    "api_key",
    "apikey",
    "auth",
    "auths",
    "cookie",
    "credential",
    "credentials",
    "env",
    "environment",
    "envs",
    "passphrase",
    "private_key",
    "secret",
    "secret_key",
    "signature",
    "token",
];
/// More such endings. These count also in `name: value`. The others stand in too many errors, as in
/// "failed to fetch token: timeout".
const SECRET_NAMES_IN_PROSE: [&str; 3] = ["authorization", "passwd", "password"];
/// In a config, any name with one of these words in it counts too, whatever follows it.
const SECRET_WORDS_IN_CONFIG: [&str; 9] =
    ["auth", "cookie", "credential", "header", "key", "passw", "secret", "token", "username"];
/// Every value is hidden in a TOML table whose name has one of these words in it.
const SECRET_TABLES: [&str; 2] = ["auth", "header"];
/// What may close a quoted name. In a quoted message, a backslash comes first.
const QUOTES: [char; 3] = ['"', '\'', '\\'];

/// What a text is, which decides how much is hidden in doubt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TextKind {
    /// What a program has printed. An error that only speaks of a secret must stay whole.
    Log,
    /// A config, a template of one, or a unit. Even a comment there may hold a password.
    Config,
}

/// What may be shown in place of each line of `text`. Where a secret ends cannot be told in every
/// format, so the rest of its line goes too.
pub(crate) fn redacted_lines(text: &str, kind: TextKind) -> Vec<String> {
    let mut redactor =
        Redactor { kind, is_in_secret_table: false, is_in_private_key: false, awaited_end: None };
    text.lines().map(|line| redactor.redact(line)).collect()
}

pub(super) fn is_table_header(line: &str) -> bool {
    line.trim_start().starts_with('[')
}

/// Hides the secrets in a text's lines, which it is given in order.
struct Redactor {
    kind: TextKind,
    is_in_secret_table: bool,
    is_in_private_key: bool,
    /// What ends a hidden value that goes on over several lines.
    awaited_end: Option<&'static str>,
}

impl Redactor {
    fn redact(&mut self, line: &str) -> String {
        if let Some(end) = self.awaited_end {
            if line.trim_start().starts_with(end) || line.trim_end().ends_with(end) {
                self.awaited_end = None;
            }
            return HIDDEN.to_owned();
        }
        if self.is_in_private_key || (line.contains("-----BEGIN") && line.contains("PRIVATE KEY")) {
            self.is_in_private_key = !line.contains("-----END");
            return HIDDEN.to_owned();
        }
        let line = with_plain_urls(line);
        if self.kind == TextKind::Config
            && is_table_header(&line)
            && let Some(end) = line.rfind(']')
        {
            let lowercase = line.to_ascii_lowercase();
            self.is_in_secret_table = SECRET_TABLES.iter().any(|word| lowercase.contains(word));
            return line[..=end].to_owned();
        }
        let end_of_key = if self.is_in_secret_table { line.find('=') } else { None };
        let end_of_name = end_of_secret_name(&line, self.kind);
        let Some(cut) = end_of_name.into_iter().chain(end_of_key).min() else { return line };
        let value = line[cut..].trim_start_matches(QUOTES).trim_start_matches([' ', '=', ':']);
        if value.is_empty() {
            return line;
        }
        // A dotted key goes on after the name, as in `header.cookie = [`.
        let assigned = line[cut..].split_once('=').map_or(value, |(_key, assigned)| assigned);
        self.awaited_end = end_of_unfinished(assigned.trim());
        format!("{}{HIDDEN}", &line[..line.len() - value.len()])
    }
}

/// The offset just after the first name that a secret may follow.
fn end_of_secret_name(line: &str, kind: TextKind) -> Option<usize> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    let mut end = 0;
    loop {
        let start = end + line[end..].find(is_in_name)?;
        let after = line[start..].trim_start_matches(is_in_name);
        end = line.len() - after.len();
        let name = line[start..end].to_ascii_lowercase().replace('-', "_");
        let has_secret_word = SECRET_WORDS_IN_CONFIG.iter().any(|word| name.contains(word));
        // After a slash comes a file or an image, as in `example.com/auth:1.2`.
        let is_in_path = line[..start].ends_with('/');
        if (kind == TextKind::Config && has_secret_word)
            || line[start..].starts_with("Bearer ")
            || (!is_in_path && is_given_a_secret(&name, after))
        {
            return Some(end);
        }
    }
}

/// Whether `name` is a secret's, and the text `after` it gives it a value. The name is in lower
/// case, with `_` for `-`.
fn is_given_a_secret(name: &str, after: &str) -> bool {
    let is_in_prose = after.starts_with(": ");
    let is_flag_with_value = name.starts_with("__") && after.starts_with(' ');
    let unquoted = after.trim_start_matches(QUOTES);
    let has_value =
        unquoted.starts_with(':') || unquoted.trim_start().starts_with('=') || is_flag_with_value;
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(*ending));
    has_value
        && (ends_with_any(&SECRET_NAMES_IN_PROSE) || (!is_in_prose && ends_with_any(&SECRET_NAMES)))
}

/// What will end a value of TOML or JSON, if its first line does not.
fn end_of_unfinished(value: &str) -> Option<&'static str> {
    for quotes in ["\"\"\"", "'''"] {
        if value.matches(quotes).count() == 1 {
            return Some(quotes);
        }
    }
    let brackets = [("[", "]"), ("{", "}")];
    let open = brackets.into_iter().find(|(start, _)| value.starts_with(start));
    open.map(|(_, end)| end).filter(|end| !value.contains(end))
}

/// The line with the login and the query of each URL hidden. A query may hold a signature.
fn with_plain_urls(line: &str) -> String {
    let mut shown = String::new();
    let mut rest = line;
    while let Some((before, after)) = rest.split_once("://") {
        let end = after.find(|letter: char| letter.is_whitespace() || letter == '"');
        let (url, after_url) = after.split_at(end.unwrap_or(after.len()));
        shown.extend([before, "://", plain_url(url).as_str()]);
        rest = after_url;
    }
    shown + rest
}

/// What may be shown of a URL after its scheme. People write a `/`, a `?` or an `@` in a password
/// without escaping it.
fn plain_url(url: &str) -> String {
    let (location, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    if query.contains('@') && !location.contains('/') {
        return HIDDEN.to_owned();
    }
    let mut from_each_at = location.rmatch_indices('@').map(|(index, _)| &location[index..]);
    let is_digest = |rest: &str| rest.starts_with("@sha256:") || rest.starts_with("@sha512:");
    let after_login = from_each_at.find(|rest| !is_digest(rest));
    let shown = after_login.map_or_else(|| location.to_owned(), |rest| format!("{HIDDEN}{rest}"));
    if query.is_empty() { shown } else { format!("{shown}?{HIDDEN}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(text: &str, kind: TextKind) -> String {
        redacted_lines(text, kind).join("\n")
    }

    #[test]
    fn a_secret_goes_in_each_format_and_the_next_line_stays() {
        for lines in [
            r#"Get \"https://cdn.example.com/blob?a=1\u0026sig=hunter2\": EOF"#,
            "server = 'https://example.com/v2?mail=a@example.com&sig=hunter2'",
            "via http://me:hunter2@proxy:3128 and https://me:hunter2@example.com/a@sha256:00",
            "via http://me:hunter2/@hunter2@proxy and http://me:hunter2?hunter2@proxy",
            r#"endpoint = ["https://a.example", "https://me:secret-hunter2@b.example"]"#,
            "{Username:me Password:hunter2 Auth:hunter2}",
            r#"config="{\"identitytoken\":\"hunter2\"}""#,
            r#"{"token": "hunter2"}"#,
            "\"env\": [\n  \"DB=hunter2\"\n],",
            r#"12| password = "hunter2""#,
            "identitytoken = \"\"\"\nhunter2\n[hunter2]\nhunter2=\"\"\"",
            "Authorization: Basic hunter2",
            "sent Bearer hunter2",
            "+ export AWS_SECRET_ACCESS_KEY=hunter2",
            "+ k3s agent --token hunter2",
            r#"Environment="DB=hunter2""#,
            "password: one hunter2",
            "/v2/blob?X-Amz-Signature=hunter2",
            "&Container{Name:web,Env:[]EnvVar{EnvVar{Name:DB,Value:hunter2}}}",
            "-----BEGIN EC PRIVATE KEY-----\nhunter2\n-----END EC PRIVATE KEY-----",
        ] {
            for kind in [TextKind::Log, TextKind::Config] {
                let shown = redact(&format!("{lines}\nthé cause"), kind);
                assert!(!shown.contains("hunter2") && shown.ends_with("\nthé cause"), "{shown}");
            }
        }
    }

    #[test]
    fn the_cause_after_a_signed_url_stays() {
        assert_eq!(
            redact(r#"Get "https://example.com/é?sig=1": EOF"#, TextKind::Log),
            r#"Get "https://example.com/é?<hidden>": EOF"#
        );
    }

    #[test]
    fn an_error_that_only_speaks_of_secrets_stays_whole() {
        for line in [
            "failed to fetch anonymous token: unexpected status: 401",
            "cannot pull example.com/auth:1.2 from https://example.com/v2/a@sha256:00",
            "/usr/bin/env: 'bash': No such file or directory",
            "could not insert module a.ko: Key was rejected by service",
            "[auth] no such device",
        ] {
            assert_eq!(redact(line, TextKind::Log), line);
        }
    }
}
