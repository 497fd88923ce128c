//! How the outside world is reached.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::Error;
use crate::registry::Location;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A download may take as long as it needs, while bytes keep coming.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// How the outside world is reached. By default: directly, or as the proxy variables say.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Network {
    /// The URL of a proxy for http and https. It may hold a user name and a password.
    pub proxy: Option<String>,
    /// The hosts, domains and CIDR ranges that are reached without that proxy.
    pub no_proxy: Vec<String>,
    /// Certificates in PEM form, which are trusted beside the system's.
    pub certificates: Vec<u8>,
    /// They are tried in order, before the registry that each stands for.
    pub mirrors: Vec<Mirror>,
    /// The registries, as `host` or `host:port`, that are spoken to without TLS.
    pub plain_http: Vec<String>,
}

impl fmt::Debug for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Network").field("mirrors", &self.mirrors).finish_non_exhaustive()
    }
}

/// A copy of a registry, written `quay.io=mirror.example.com` or with a path on either side.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirror {
    of: String,
    at: String,
}

impl FromStr for Mirror {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let side = |it: &str| {
            let it = it.trim().trim_start_matches("https://").trim_end_matches('/');
            let is_plain = !it.contains(['@', '?', '#', '=']) && !it.contains("//");
            let url = url::Url::parse(&format!("https://{it}"));
            (is_plain && url.is_ok()).then(|| it.to_owned())
        };
        let (of, at) = text.split_once('=').ok_or(Error::BadMirror)?;
        side(of).zip(side(at)).map(|(of, at)| Self { of, at }).ok_or(Error::BadMirror)
    }
}

impl Network {
    /// Each place, as `host/repository`, where an image is looked for.
    pub fn places_of(&self, image: &str) -> Vec<String> {
        self.locations(&Location::of(image)).iter().map(ToString::to_string).collect()
    }

    pub(crate) fn locations(&self, named: &Location) -> Vec<Location> {
        let whole = named.to_string();
        let mirrored = self.mirrors.iter().filter_map(|mirror| {
            let rest =
                whole.strip_prefix(&mirror.of).filter(|it| it.is_empty() || it.starts_with('/'))?;
            Location::split(&format!("{}{rest}", mirror.at))
        });
        mirrored.chain([named.clone()]).collect()
    }

    /// Fails if the proxy or the certificates cannot be used.
    pub fn check(&self) -> Result<(), Error> {
        self.own_roots().and(self.own_proxy()).map(drop)
    }

    fn own_roots(&self) -> Result<rustls::RootCertStore, Error> {
        let mut roots = rustls::RootCertStore::empty();
        let own = CertificateDer::pem_slice_iter(&self.certificates).collect::<Result<Vec<_>, _>>();
        let (added, refused) =
            roots.add_parsable_certificates(own.map_err(|_| Error::BadCertificates)?);
        let is_sound = refused == 0 && (added > 0 || self.certificates.is_empty());
        is_sound.then_some(roots).ok_or(Error::BadCertificates)
    }

    fn own_proxy(&self) -> Result<Option<reqwest::Proxy>, Error> {
        let Some(url) = &self.proxy else { return Ok(None) };
        let is_http = url.split_once("://").is_none_or(|it| ["http", "https"].contains(&it.0));
        let proxy = reqwest::Proxy::all(url).ok().filter(|_| is_http).ok_or(Error::BadProxy)?;
        Ok(Some(proxy.no_proxy(reqwest::NoProxy::from_string(&self.no_proxy.join(",")))))
    }

    pub(crate) fn client(&self) -> Result<reqwest::Client, Error> {
        let mut roots = self.own_roots()?;
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        #[allow(deprecated, reason = "kube uses this provider, and a binary needs only one")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Download(error.to_string()))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("shimwright/", env!("CARGO_PKG_VERSION")))
            // A URL's query may be a secret, and is not for the host that it redirects to.
            .referer(false)
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT);
        if let Some(proxy) = self.own_proxy()? {
            client = client.proxy(proxy);
        }
        client.build().map_err(|error| Error::Download(error.without_url().to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_come_first_and_match_whole_segments() {
        let mirrors = [
            "quay.io=m.example/quay/",
            "quay.io/kata=https://k.example:5000",
            "docker.io=m.example",
        ];
        let network =
            Network { mirrors: mirrors.map(|it| it.parse().unwrap()).into(), ..Network::default() };
        assert_eq!(
            network.places_of("quay.io/kata/deploy:1"),
            ["m.example/quay/kata/deploy", "k.example:5000/deploy", "quay.io/kata/deploy"]
        );
        assert_eq!(
            network.places_of("quay.io/katana/a"),
            ["m.example/quay/katana/a", "quay.io/katana/a"]
        );
        assert_eq!(
            network.places_of("busybox"),
            ["m.example/library/busybox", "docker.io/library/busybox"]
        );
        assert!(
            ["quay.io", "=a", "a=", "a=http://b", "a=me:pw@b"]
                .iter()
                .all(|it| it.parse::<Mirror>().is_err())
        );
    }
}
