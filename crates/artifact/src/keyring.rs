//! Credentials, and the places that each is for. None is ever displayed.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use crate::Error;
use crate::registry::DOCKER_HUB;

const UNKNOWN_KEYS: &str =
    "it has none of the keys .dockerconfigjson, username with password, and token";

/// Credentials for registries and web servers.
#[derive(Clone, Default)]
pub struct Keyring {
    /// For the host that an artifact names, and for no mirror.
    own: Option<Credential>,
    by_pattern: BTreeMap<String, Credential>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Credential {
    Password(String, String),
    Token(String),
}

#[derive(Deserialize)]
struct DockerEntry {
    #[serde(default, alias = "Username")]
    username: String,
    #[serde(default, alias = "Password")]
    password: String,
    #[serde(default)]
    auth: String,
}

impl fmt::Debug for Keyring {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Keyring").finish_non_exhaustive()
    }
}

impl Keyring {
    /// Reads the data of a Kubernetes Secret: an image pull secret, `username` and `password`, or
    /// `token`.
    pub fn from_secret(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct DockerConfig {
            auths: BTreeMap<String, DockerEntry>,
        }

        // A value that was made with `echo` or an editor ends in a newline.
        let text = |key: &str| {
            data.get(key)
                .map(|it| String::from_utf8_lossy(it).trim_end_matches(['\r', '\n']).to_owned())
        };
        let own = |credential| Ok(Self { own: Some(credential), ..Self::default() });
        let entries = match (text(".dockerconfigjson"), text(".dockercfg")) {
            (Some(json), _) => serde_json::from_str(&json).map(|it: DockerConfig| it.auths),
            (None, Some(json)) => serde_json::from_str(&json),
            (None, None) => {
                return match (text("username").zip(text("password")), text("token")) {
                    (Some((user, password)), _) => own(Credential::Password(user, password)),
                    (None, Some(token)) => own(Credential::Token(token)),
                    (None, None) => Err(Error::BadSecret(UNKNOWN_KEYS)),
                };
            }
        };
        let mut keyring = Self::default();
        // serde's message would quote the secret.
        for (pattern, entry) in
            entries.map_err(|_| Error::BadSecret("it is not a Docker config"))?
        {
            let (user, password) = entry.login()?;
            keyring.add(&pattern, user, password);
        }
        Ok(keyring)
    }

    /// Adds a password for the places that [`Self::matches`] finds `pattern` to cover.
    pub fn add(&mut self, pattern: &str, user: String, password: String) {
        if !(user.is_empty() && password.is_empty()) {
            self.by_pattern.insert(normal(pattern), Credential::Password(user, password));
        }
    }

    /// Whether a pattern such as `*.example.com:5000/team` covers a place, as the kubelet decides.
    pub fn matches(pattern: &str, place: &str) -> bool {
        let (pattern, place) = (normal(pattern), normal(place));
        let [(hosts, prefix), (host, path)] =
            [&pattern, &place].map(|it| it.split_once('/').unwrap_or((it, "")));
        let [(hosts, ports), (host, port)] =
            [hosts, host].map(|it| it.rsplit_once(':').unwrap_or((it, "")));
        let is_match = |(pattern, label): (&str, &str)| {
            pattern == label || glob::Pattern::new(pattern).is_ok_and(|it| it.matches(label))
        };
        ports == port
            && path.starts_with(prefix)
            && hosts.split('.').count() == host.split('.').count()
            && hosts.split('.').zip(host.split('.')).all(is_match)
    }

    /// For a place, as `host/path`, that an artifact names.
    pub(crate) fn for_named(&self, place: &str) -> Option<Credential> {
        self.own.clone().or_else(|| self.for_mirror(place))
    }

    /// The more specific of two patterns sorts later.
    pub(crate) fn for_mirror(&self, place: &str) -> Option<Credential> {
        self.by_pattern.iter().rev().find(|it| Self::matches(it.0, place)).map(|it| it.1.clone())
    }
}

impl DockerEntry {
    fn login(self) -> Result<(String, String), Error> {
        if self.auth.is_empty() {
            return Ok((self.username, self.password));
        }
        let text = STANDARD.decode(self.auth.trim()).ok().and_then(|it| String::from_utf8(it).ok());
        let pair = text.as_deref().and_then(|it| it.trim_end_matches(['\r', '\n']).split_once(':'));
        pair.map(|(user, password)| (user.to_owned(), password.to_owned()))
            .ok_or(Error::BadSecret("an `auth` in it is not user:password in base64"))
    }
}

/// Docker writes its keys with a scheme and an API path, and its hub under several names.
fn normal(place: &str) -> String {
    let place = place.split_once("://").map_or(place, |it| it.1);
    let (host, path) = place.split_once('/').unwrap_or((place, ""));
    let path = match path.split_once('/').unwrap_or((path, "")) {
        ("v1" | "v2", rest) => rest,
        _ => path,
    };
    let host = if DOCKER_HUB.contains(&host) { DOCKER_HUB[0] } else { host };
    format!("{}/{path}", host.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(pairs: &[(&str, &str)]) -> Result<Keyring, Error> {
        Keyring::from_secret(&pairs.iter().map(|it| (it.0.to_owned(), it.1.into())).collect())
    }

    fn password(user: &str, password: &str) -> Option<Credential> {
        Some(Credential::Password(user.to_owned(), password.to_owned()))
    }

    #[test]
    fn a_pattern_covers_what_the_kubelet_says() {
        for (pattern, place, expected) in [
            ("*.dkr.ecr.*.amazonaws.com", "1.dkr.ecr.eu-west-1.amazonaws.com/a", true),
            ("*.example.com", "a.b.example.com/a", false),
            ("example.com", "example.com.evil.example/a", false),
            ("example.com", "example.com:5000/a", false),
            ("example.com/team", "example.com/other/a", false),
            ("https://index.docker.io/v1/", "docker.io/library/busybox", true),
            ("[::1]:5000", "[::1]:5000/a", true),
        ] {
            assert_eq!(Keyring::matches(pattern, place), expected, "{pattern} {place}");
        }
    }

    #[test]
    fn the_most_specific_entry_of_a_pull_secret_wins() {
        let json = r#"{"auths": {"r.example": {"auth": "YTpiOmM="}, "r.example/team": {"username": "t", "password": "p"}}}"#;
        let keyring = secret(&[(".dockerconfigjson", json)]).unwrap();
        assert!(keyring.for_named("r.example/x") == password("a", "b:c"));
        assert!(keyring.for_mirror("r.example/team/x") == password("t", "p"));
        assert!(keyring.for_named("other.example/x").is_none());
    }

    #[test]
    fn a_bare_password_loses_its_newline_and_goes_to_no_mirror() {
        let keyring = secret(&[("username", "me\n"), ("password", "pw\r\n")]).unwrap();
        assert!(keyring.for_named("r.example/x") == password("me", "pw"));
        assert!(keyring.for_mirror("m.example/x").is_none());
    }

    #[test]
    fn a_bad_secret_is_refused_and_not_quoted() {
        for pair in [(".dockerconfigjson", r#"{"auths": "hunter2"}"#), ("pasword", "hunter2")] {
            assert!(!secret(&[pair]).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
