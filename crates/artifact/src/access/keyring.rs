//! Credentials, and the places that each is for. A place is a server and a path on it, written
//! `host/path`. No credential is ever displayed.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::location::{DOCKER_HUB, DOCKER_HUB_NAMES};
use crate::error::Error;

const UNKNOWN_KEYS: &str =
    "it has none of the keys .dockerconfigjson, username with password, and token";

/// Credentials for registries and web servers.
#[derive(Clone, Default)]
pub struct Keyring {
    /// A Secret's bare password or token. It goes to the host that an artifact names, and to no
    /// mirror.
    own: Option<Credential>,
    /// The credentials of each Docker config or credential provider, by pattern. The groups are
    /// tried in order.
    groups: Vec<BTreeMap<String, Credential>>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Credential {
    Password(String, String),
    Token(String),
    /// An identity token, which `docker login` stores for some registries. It is exchanged for an
    /// access token.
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
    ///
    /// # Errors
    ///
    /// [`Error::BadSecret`] if the Secret has none of those keys, or its Docker config is
    /// malformed.
    pub fn from_secret(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        // A value that was made with `echo` or an editor ends in a newline.
        let text = |key: &str| {
            data.get(key).map(|value| {
                String::from_utf8_lossy(value).trim_end_matches(['\r', '\n']).to_owned()
            })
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

    /// Reads Docker's `config.json`.
    ///
    /// # Errors
    ///
    /// [`Error::BadSecret`] if the JSON, or an `auth` in it, is malformed.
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
        // serde's error is dropped, because its message could quote a password.
        let entries = entries.map_err(|_| Error::BadSecret("it is not a Docker config"))?;
        let mut group = BTreeMap::new();
        for (pattern, entry) in entries {
            if let Some(credential) = entry.credential()? {
                group.insert(normalize(&pattern), credential);
            }
        }
        Ok(Self { own: None, groups: vec![group] })
    }

    /// Adds a password for the places that `pattern` [covers](Self::matches). The password is tried
    /// after the credentials that the keyring already has.
    pub fn add(&mut self, pattern: &str, user: String, password: String) {
        self.groups.push([(normalize(pattern), Credential::Password(user, password))].into());
    }

    /// Adds the credentials that `other` has for patterns. They are tried after this keyring's own.
    pub fn append(&mut self, other: Self) {
        self.groups.extend(other.groups);
    }

    /// Whether a pattern such as `*.example.com:5000/team` covers a place, as the kubelet decides.
    pub fn matches(pattern: &str, place: &str) -> bool {
        let pattern = normalize(pattern);
        let place = normalize(place);
        let pattern = Place::split(&pattern);
        let place = Place::split(&place);
        let is_match = |(glob, label): (&&str, &&str)| {
            glob == label || glob::Pattern::new(glob).is_ok_and(|glob| glob.matches(label))
        };
        pattern.port == place.port
            && place.path.starts_with(pattern.path)
            && pattern.labels.len() == place.labels.len()
            && pattern.labels.iter().zip(&place.labels).all(is_match)
    }

    /// The credentials for the place, written `host/path`, that an artifact itself names.
    pub(crate) fn for_named(&self, place: &str) -> Vec<Credential> {
        self.own.iter().cloned().chain(self.for_mirror(place)).collect()
    }

    /// The one credential that a web server is sent for `url`.
    pub(crate) fn for_url(&self, url: &url::Url) -> Option<Credential> {
        let place = &url[url::Position::BeforeHost..url::Position::AfterPath];
        self.for_named(place).into_iter().next()
    }

    /// The credentials whose patterns cover `place`. A Secret's bare password or token is left out.
    pub(crate) fn for_mirror(&self, place: &str) -> Vec<Credential> {
        let mut credentials = Vec::new();
        // Each group is read backwards, because the more specific of two patterns sorts later.
        for (pattern, credential) in self.groups.iter().flat_map(|group| group.iter().rev()) {
            if Self::matches(pattern, place) && !credentials.contains(credential) {
                credentials.push(credential.clone());
            }
        }
        credentials
    }
}

/// The parts of `host:port/path`. A part that is left out is empty.
struct Place<'a> {
    /// The parts of the host between its dots.
    labels: Vec<&'a str>,
    port: &'a str,
    path: &'a str,
}

impl<'a> Place<'a> {
    fn split(place: &'a str) -> Self {
        let (authority, path) = place.split_once('/').unwrap_or((place, ""));
        let (host, port) = authority.rsplit_once(':').unwrap_or((authority, ""));
        Self { labels: host.split('.').collect(), port, path }
    }
}

impl DockerEntry {
    /// The entry's credential. `None` for an empty entry, which is what Docker writes when a
    /// credential helper has the password.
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
        let text =
            STANDARD.decode(self.auth.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let pair =
            text.as_deref().and_then(|text| text.trim_end_matches(['\r', '\n']).split_once(':'));
        let (user, password) =
            pair.ok_or(Error::BadSecret("an `auth` in it is not user:password in base64"))?;
        Ok(Some(Credential::Password(user.to_owned(), password.to_owned())))
    }
}

/// Writes a place or a pattern as `host/path`. Docker writes the keys of its config with a scheme
/// and an API path, and knows Docker Hub under several names.
fn normalize(place: &str) -> String {
    let place = place.split_once("://").map_or(place, |(_scheme, rest)| rest);
    let (host, path) = place.split_once('/').unwrap_or((place, ""));
    let path = match path.split_once('/').unwrap_or((path, "")) {
        ("v1" | "v2", rest) => rest,
        _ => path,
    };
    let host = if DOCKER_HUB_NAMES.contains(&host) { DOCKER_HUB } else { host };
    format!("{}/{path}", host.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(pairs: &[(&str, &str)]) -> Result<Keyring, Error> {
        Keyring::from_secret(
            &pairs.iter().map(|&(key, value)| (key.to_owned(), value.into())).collect(),
        )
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
