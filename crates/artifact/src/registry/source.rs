//! One place where an image may be had, and how that is spoken to.

use std::fmt;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::Location;
use crate::{Error, Tls};

/// A registry or one of its mirrors, as a container runtime's config describes it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Source {
    /// The server, and the repository's name on it.
    pub location: Location,
    /// The path under which it serves repositories. Default: `/v2`.
    pub api_path: String,
    /// Whether it is spoken to without TLS.
    pub is_plain_http: bool,
    /// Its own settings for TLS.
    pub tls: Tls,
    /// More headers, which go only to this server.
    pub headers: Vec<(String, String)>,
    /// The registry that it is asked on behalf of, for a mirror of several.
    pub stands_for: Option<String>,
    /// Whether it is trusted to say what a tag leads to. Default: true.
    pub serves_tags: bool,
    /// Whether it is asked for what has a known digest. Default: true.
    pub serves_digests: bool,
}

impl Source {
    /// One that is spoken to as any public registry is.
    pub fn new(location: Location) -> Self {
        Self {
            location,
            api_path: "/v2".to_owned(),
            is_plain_http: false,
            tls: Tls::default(),
            headers: Vec::new(),
            stands_for: None,
            serves_tags: true,
            serves_digests: true,
        }
    }

    /// Whether both lead to one repository, by whatever means.
    pub(super) fn is_same_place(&self, other: &Self) -> bool {
        (&self.location, &self.api_path) == (&other.location, &other.api_path)
    }

    /// `kind` is `manifests`, `blobs` or `referrers`.
    pub(super) fn url(&self, kind: &str, name: &str) -> Result<Url, Error> {
        let url = Url::parse(&format!("{self}/{kind}/{name}"));
        let mut url = url.map_err(|cause| Error::BadImage(format!("its name: {cause}")))?;
        if let Some(registry) = &self.stands_for {
            url.query_pairs_mut().append_pair("ns", registry);
        }
        Ok(url)
    }

    pub(super) fn header_map(&self) -> HeaderMap {
        let header = |(name, value): &(String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        self.headers.iter().filter_map(header).collect()
    }
}

/// The URL of its repository.
impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_plain_http { "http" } else { "https" };
        let (server, path) = (self.location.server(), &self.location.path);
        write!(formatter, "{scheme}://{server}{}/{path}", self.api_path)
    }
}

/// A header may hold a login.
impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Source({self})")
    }
}
