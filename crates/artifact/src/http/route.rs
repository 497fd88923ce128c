//! One way to reach servers, and a client for it.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::dialer::{DialFrom, ResolveInPlace};
use super::tls::{self, Tls};
use crate::access::network::{EnterNamespaces, Network, NodeNetwork};
use crate::error::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a server may send nothing. A download as a whole has no timeout.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// The namespaces that connections are made from, the proxies that they go through, and the CA
/// certificates that they trust.
#[derive(Clone)]
pub(crate) struct Route {
    /// The proxies to use. `None` follows this process's own proxy variables.
    proxies: Option<Vec<reqwest::Proxy>>,
    ca_certificates: Arc<[CertificateDer<'static>]>,
    enter: Option<EnterNamespaces>,
}

impl Route {
    /// The route from this process's own network.
    pub(crate) fn own(network: &Network) -> Result<Self, Error> {
        let mut ca_certificates = network.ca_certificates()?;
        ca_certificates.extend(rustls_native_certs::load_native_certs().certs);
        let proxies = network.own_proxy()?.map(|proxy| vec![proxy]);
        Ok(Self { proxies, ca_certificates: ca_certificates.into(), enter: None })
    }

    /// The route of the node's daemon, with the node's CA certificates alone.
    pub(crate) fn of_node(node: &NodeNetwork) -> Self {
        let bare = Self { proxies: None, ca_certificates: Vec::new().into(), enter: None };
        bare.trusting(node).by_way_of(node)
    }

    /// This route, with the node's CA certificates added.
    pub(crate) fn trusting(&self, node: &NodeNetwork) -> Self {
        let of_node = CertificateDer::pem_slice_iter(&node.certificates).flatten();
        let ca_certificates = self.ca_certificates.iter().cloned().chain(of_node).collect();
        Self { ca_certificates, ..self.clone() }
    }

    /// The route of the node's daemon, with this route's CA certificates.
    pub(crate) fn by_way_of(&self, node: &NodeNetwork) -> Self {
        Self { proxies: Some(node.proxies()), enter: node.enter.clone(), ..self.clone() }
    }

    pub(crate) fn client(&self, tls: &Tls) -> Result<reqwest::Client, Error> {
        self.build(reqwest::Client::builder().read_timeout(STALL_TIMEOUT), tls)
    }

    /// A client that waits for an answer however long that takes. reqwest's timeout for reading
    /// starts with the request, so it would end any long upload.
    pub(crate) fn client_for_uploads(&self, tls: &Tls) -> Result<reqwest::Client, Error> {
        self.build(reqwest::Client::builder(), tls)
    }

    fn build(&self, client: reqwest::ClientBuilder, tls: &Tls) -> Result<reqwest::Client, Error> {
        let mut client = client
            .tls_backend_preconfigured(tls::config(&self.ca_certificates, tls)?)
            .user_agent(concat!("shimwright/", env!("CARGO_PKG_VERSION")))
            // On the second hop of a redirect to another host, reqwest would send our credentials
            // again. So the module `redirects` follows redirects instead.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if let Some(proxies) = &self.proxies {
            client = proxies.iter().cloned().fold(client.no_proxy(), reqwest::ClientBuilder::proxy);
        }
        if let Some(enter) = &self.enter {
            let enter = Arc::clone(enter);
            let layer = tower::layer::layer_fn(move |inner| DialFrom::new(&enter, inner));
            client = client.connector_layer(layer).dns_resolver(ResolveInPlace);
        }
        client.build().map_err(|error| Error::Download(error.without_url().into()))
    }
}
