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
    /// Each file's or provider's, by pattern, in the order in which they are tried.
    groups: Vec<BTreeMap<String, Credential>>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Credential {
    Password(String, String),
    Token(String),
    /// What `docker login` stores for some registries, and is exchanged for a token.
    Identity(String),
}

#[derive(Deserialize)]
struct DockerEntry {
    #[serde(default, alias = "Username")]
    username: String,
    #[serde(default, alias = "Password")]
    password: String,
    #[serde(default)]
    auth: String,
    #[serde(default)]
    identitytoken: String,
    #[serde(default)]
    registrytoken: String,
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
        // A value that was made with `echo` or an editor ends in a newline.
        let text = |key: &str| {
            data.get(key)
                .map(|it| String::from_utf8_lossy(it).trim_end_matches(['\r', '\n']).to_owned())
        };
        let own = |credential| Ok(Self { own: Some(credential), ..Self::default() });
        match (text(".dockerconfigjson"), text(".dockercfg")) {
            (Some(json), _) => Self::from_docker_config(&json),
            (None, Some(json)) => Self::of_entries(serde_json::from_str(&json)),
            (None, None) => match (text("username").zip(text("password")), text("token")) {
                (Some((user, password)), _) => own(Credential::Password(user, password)),
                (None, Some(token)) => own(Credential::Token(token)),
                (None, None) => Err(Error::BadSecret(UNKNOWN_KEYS)),
            },
        }
    }

    /// Reads a `config.json` of Docker's.
    pub fn from_docker_config(json: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct DockerConfig {
            auths: BTreeMap<String, DockerEntry>,
        }

        Self::of_entries(serde_json::from_str(json).map(|config: DockerConfig| config.auths))
    }

    fn of_entries(
        entries: serde_json::Result<BTreeMap<String, DockerEntry>>,
    ) -> Result<Self, Error> {
        // serde's message would quote the secret.
        let entries = entries.map_err(|_| Error::BadSecret("it is not a Docker config"))?;
        let mut group = BTreeMap::new();
        for (pattern, entry) in entries {
            group.extend(entry.credential()?.map(|credential| (normal(&pattern), credential)));
        }
        Ok(Self { own: None, groups: vec![group] })
    }

    /// Adds a password for the places that [`Self::matches`] finds `pattern` to cover. It is tried
    /// after those that are there.
    pub fn add(&mut self, pattern: &str, user: String, password: String) {
        self.groups.push([(normal(pattern), Credential::Password(user, password))].into());
    }

    /// Adds the logins that `other` has for patterns. They are tried after those that are there.
    pub fn append(&mut self, other: Self) {
        self.groups.extend(other.groups);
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

    /// Each login for a place, as `host/path`, that an artifact names.
    pub(crate) fn for_named(&self, place: &str) -> Vec<Credential> {
        self.own.iter().cloned().chain(self.for_mirror(place)).collect()
    }

    pub(crate) fn for_mirror(&self, place: &str) -> Vec<Credential> {
        let mut logins = Vec::new();
        // The more specific of two patterns sorts later.
        for (pattern, login) in self.groups.iter().flat_map(|group| group.iter().rev()) {
            if Self::matches(pattern, place) && !logins.contains(login) {
                logins.push(login.clone());
            }
        }
        logins
    }
}

impl DockerEntry {
    /// `None` for an entry whose login a helper program keeps.
    fn credential(self) -> Result<Option<Credential>, Error> {
        if !self.identitytoken.is_empty() {
            return Ok(Some(Credential::Identity(self.identitytoken)));
        }
        if !self.registrytoken.is_empty() {
            return Ok(Some(Credential::Token(self.registrytoken)));
        }
        if self.auth.is_empty() {
            let is_empty = self.username.is_empty() && self.password.is_empty();
            return Ok((!is_empty).then_some(Credential::Password(self.username, self.password)));
        }
        let text = STANDARD.decode(self.auth.trim()).ok().and_then(|it| String::from_utf8(it).ok());
        let pair = text.as_deref().and_then(|it| it.trim_end_matches(['\r', '\n']).split_once(':'));
        let (user, password) =
            pair.ok_or(Error::BadSecret("an `auth` in it is not user:password in base64"))?;
        Ok(Some(Credential::Password(user.to_owned(), password.to_owned())))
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

    fn password(user: &str, password: &str) -> Credential {
        Credential::Password(user.to_owned(), password.to_owned())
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
    fn the_most_specific_entry_of_a_pull_secret_comes_first() {
        let json = r#"{"auths": {"r.example": {"auth": "YTpiOmM="}, "r.example/team": {"username": "t", "password": "p"}}}"#;
        let keyring = secret(&[(".dockerconfigjson", json)]).unwrap();
        assert!(keyring.for_named("r.example/x") == [password("a", "b:c")]);
        assert!(
            keyring.for_mirror("r.example/team/x") == [password("t", "p"), password("a", "b:c")]
        );
        assert!(keyring.for_named("other.example/x").is_empty());
    }

    #[test]
    fn a_bare_password_loses_its_newline_and_goes_to_no_mirror() {
        let keyring = secret(&[("username", "me\n"), ("password", "pw\r\n")]).unwrap();
        assert!(keyring.for_named("r.example/x") == [password("me", "pw")]);
        assert!(keyring.for_mirror("m.example/x").is_empty());
    }

    #[test]
    fn a_bad_secret_is_refused_and_not_quoted() {
        for pair in [(".dockerconfigjson", r#"{"auths": "hunter2"}"#), ("pasword", "hunter2")] {
            assert!(!secret(&[pair]).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
