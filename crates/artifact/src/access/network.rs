//! The proxies, CA certificates and mirrors through which servers are reached.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::location::Location;
use crate::error::Error;

/// The hosts that Go's HTTP client, and so the node's daemon, never reaches through a proxy.
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

/// How the outside world is reached. By default: directly, or as the proxy variables say.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Network {
    /// The URL of a proxy for http and https. It may hold a user name and a password.
    pub proxy: Option<String>,
    /// The hosts, domains and CIDR ranges that are reached without that proxy.
    pub no_proxy: Vec<String>,
    /// CA certificates in PEM form, which are trusted beside the system's.
    pub certificates: Vec<u8>,
    /// Registry mirrors. They are tried in order, before the registry that each one copies.
    pub mirrors: Vec<Mirror>,
    /// The registries, as `host` or `host:port`, that are spoken to without TLS.
    pub plain_http: Vec<String>,
}

impl fmt::Debug for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Network").field("mirrors", &self.mirrors).finish_non_exhaustive()
    }
}

/// Moves the calling thread into the namespaces that connections are to come from. The thread is
/// used for nothing else.
pub type EnterNamespaces = Arc<dyn Fn() -> io::Result<()> + Send + Sync>;

/// How a node's daemon, which is containerd or CRI-O, reaches the outside world.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct NodeNetwork {
    /// The node's trust store, in PEM form.
    pub certificates: Vec<u8>,
    /// The daemon's environment, of which the proxy variables are read.
    pub environment: BTreeMap<String, String>,
    /// Enters the node's network. `None` if this process is on that network already.
    pub enter: Option<EnterNamespaces>,
}

impl NodeNetwork {
    /// The proxies that the daemon's environment names. A value that is not a URL is ignored.
    pub(crate) fn proxies(&self) -> Vec<reqwest::Proxy> {
        let variable = |name: &str| {
            let spellings = [name.to_owned(), name.to_ascii_lowercase()].into_iter();
            spellings.filter_map(|name| self.environment.get(&name)).find(|text| !text.is_empty())
        };
        let direct = format!("{LOOPBACK},{}", variable("NO_PROXY").map_or("", String::as_str));
        let direct = direct_hosts(&direct);
        let secure = variable("HTTPS_PROXY").and_then(|url| reqwest::Proxy::https(url).ok());
        let plain = variable("HTTP_PROXY").and_then(|url| reqwest::Proxy::http(url).ok());
        [secure, plain].into_iter().flatten().map(|proxy| proxy.no_proxy(direct.clone())).collect()
    }
}

/// A copy of a registry, written `quay.io=mirror.example.com` or with a path on either side.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirror {
    /// The registry, or the part of one, that is copied.
    original: String,
    /// Where the copy is.
    copy: String,
}

impl FromStr for Mirror {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse_side = |side: &str| {
            let place = side.trim().trim_start_matches("https://").trim_end_matches('/');
            let is_plain = !place.contains(['@', '?', '#', '=']) && !place.contains("//");
            if is_plain && url::Url::parse(&format!("https://{place}")).is_ok() {
                Ok(place.to_owned())
            } else {
                Err(Error::BadMirror)
            }
        };
        let (original, copy) = text.split_once('=').ok_or(Error::BadMirror)?;
        Ok(Self { original: parse_side(original)?, copy: parse_side(copy)? })
    }
}

impl Network {
    /// Where the mirrors have an image, in order.
    pub fn mirrors_of(&self, named: &Location) -> Vec<Location> {
        let whole = named.to_string();
        let mirrored = self.mirrors.iter().filter_map(|mirror| {
            let rest = whole.strip_prefix(&mirror.original)?;
            let is_whole_segment = rest.is_empty() || rest.starts_with('/');
            if is_whole_segment { Location::split(&format!("{}{rest}", mirror.copy)) } else { None }
        });
        mirrored.collect()
    }

    /// Checks that the proxy and the CA certificates can be used.
    ///
    /// # Errors
    ///
    /// [`Error::BadCertificates`] or [`Error::BadProxy`].
    pub fn check(&self) -> Result<(), Error> {
        self.ca_certificates().and(self.own_proxy()).map(drop)
    }

    pub(crate) fn ca_certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let own = CertificateDer::pem_slice_iter(&self.certificates).collect::<Result<Vec<_>, _>>();
        // The parser's error is dropped, because it could quote a line of a private key that has
        // been pasted into the bundle.
        let own = own.map_err(|_| Error::BadCertificates)?;
        let (added, refused) =
            rustls::RootCertStore::empty().add_parsable_certificates(own.iter().cloned());
        let is_sound = refused == 0 && (added > 0 || self.certificates.is_empty());
        if is_sound { Ok(own) } else { Err(Error::BadCertificates) }
    }

    pub(crate) fn own_proxy(&self) -> Result<Option<reqwest::Proxy>, Error> {
        let Some(url) = &self.proxy else { return Ok(None) };
        let is_http =
            url.split_once("://").is_none_or(|(scheme, _)| ["http", "https"].contains(&scheme));
        if !is_http {
            return Err(Error::BadProxy);
        }
        // The client's error is dropped, because it could quote the URL with its password.
        let proxy = reqwest::Proxy::all(url).map_err(|_| Error::BadProxy)?;
        Ok(Some(proxy.no_proxy(direct_hosts(&self.no_proxy.join(",")))))
    }
}

/// The hosts of a list like `NO_PROXY`. As in Go, `*.example.com` means `.example.com`.
fn direct_hosts(list: &str) -> Option<reqwest::NoProxy> {
    reqwest::NoProxy::from_string(&list.replace("*.", "."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_match_whole_segments() {
        let mirrors = [
            "quay.io=m.example/quay/",
            "quay.io/kata=https://k.example:5000",
            "docker.io=m.example",
        ];
        let network = Network {
            mirrors: mirrors.map(|text| text.parse().unwrap()).into(),
            ..Network::default()
        };
        let places = |image: &str| {
            Vec::from_iter(network.mirrors_of(&Location::of(image)).iter().map(ToString::to_string))
        };
        assert_eq!(
            places("quay.io/kata/deploy:1"),
            ["m.example/quay/kata/deploy", "k.example:5000/deploy"]
        );
        assert_eq!(places("quay.io/katana/a"), ["m.example/quay/katana/a"]);
        assert_eq!(places("busybox"), ["m.example/library/busybox"]);
        assert!(
            ["quay.io", "=a", "a=", "a=http://b", "a=me:pw@b"]
                .iter()
                .all(|text| text.parse::<Mirror>().is_err())
        );
    }
}
