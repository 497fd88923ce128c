//! One place that an image may be pulled from, and how to speak to it.

use std::fmt;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::access::location::Location;
use crate::error::Error;
use crate::http::tls::Tls;

/// A registry or one of its mirrors, as the config of containerd or CRI-O describes it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Source {
    /// The server, and the repository's name on it.
    pub location: Location,
    /// The path under which the server has its repositories. Default: `/v2`.
    pub api_path: String,
    /// Whether the server is spoken to without TLS.
    pub is_plain_http: bool,
    /// The TLS settings for this server.
    pub tls: Tls,
    /// More headers, which go only to this server.
    pub headers: Vec<(String, String)>,
    /// For a mirror of several registries, the one that the image is from. It is sent as `ns` in
    /// the query.
    pub stands_for: Option<String>,
    /// Whether the server is trusted to resolve a tag. Default: true.
    pub serves_tags: bool,
    /// Whether the server is asked for content by its digest. Default: true.
    pub serves_digests: bool,
}

impl Source {
    /// A source with the defaults of a public registry.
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

    /// Whether both sources are the same repository, whatever their scheme, TLS settings and
    /// headers.
    pub(super) fn is_same_place(&self, other: &Self) -> bool {
        (&self.location, &self.api_path) == (&other.location, &other.api_path)
    }

    /// The URL of `name` in the repository. `kind` is `manifests`, `blobs`, `referrers` or `tags`.
    pub(super) fn url(&self, kind: &str, name: &str) -> Result<Url, Error> {
        self.with_namespace(&format!("{self}/{kind}/{name}"))
    }

    /// The URL of the root of the server's registry API.
    pub(super) fn api_root(&self) -> Result<Url, Error> {
        self.with_namespace(&format!("{}/", self.api_address()))
    }

    fn api_address(&self) -> String {
        let scheme = if self.is_plain_http { "http" } else { "https" };
        format!("{scheme}://{}{}", self.location.server(), self.api_path)
    }

    fn with_namespace(&self, address: &str) -> Result<Url, Error> {
        let mut url = Url::parse(address).map_err(Error::BadImageName)?;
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

/// Shows the URL of the repository.
impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.api_address(), self.location.path)
    }
}

/// Leaves the headers out, since one may hold a credential.
impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Source({self})")
    }
}
