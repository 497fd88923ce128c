//! One way to reach servers, and a client for it.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::dialer::{DialFrom, EnterNamespaces, ResolveInPlace};
use super::tls::{self, Tls};
use crate::{Error, Network, NodeNetwork};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A download may take as long as it needs, while bytes keep coming.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// From where connections are made, through what, and who is trusted on them.
#[derive(Clone)]
pub(crate) struct Route {
    /// `None` is as this process's own variables say.
    proxies: Option<Vec<reqwest::Proxy>>,
    authorities: Arc<[CertificateDer<'static>]>,
    enter: Option<EnterNamespaces>,
}

impl Route {
    /// This process's own.
    pub(crate) fn own(network: &Network) -> Result<Self, Error> {
        let mut authorities = network.own_authorities()?;
        authorities.extend(rustls_native_certs::load_native_certs().certs);
        let proxies = network.own_proxy()?.map(|proxy| vec![proxy]);
        Ok(Self { proxies, authorities: authorities.into(), enter: None })
    }

    /// The same, which also trusts whom the node does.
    pub(crate) fn trusting(&self, node: &NodeNetwork) -> Self {
        let of_node = CertificateDer::pem_slice_iter(&node.certificates).flatten();
        let authorities = self.authorities.iter().cloned().chain(of_node).collect();
        Self { authorities, ..self.clone() }
    }

    /// That of the node's container runtime, with the same trust.
    pub(crate) fn by_way_of(&self, node: &NodeNetwork) -> Self {
        Self { proxies: Some(node.proxies()), enter: node.enter.clone(), ..self.clone() }
    }

    pub(crate) fn client(&self, tls: &Tls) -> Result<reqwest::Client, Error> {
        let mut client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::config(&self.authorities, tls)?)
            .user_agent(concat!("shimwright/", env!("CARGO_PKG_VERSION")))
            // reqwest would send a login to the second hop of a redirect.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT);
        if let Some(proxies) = &self.proxies {
            client = proxies.iter().cloned().fold(client.no_proxy(), reqwest::ClientBuilder::proxy);
        }
        if let Some(enter) = &self.enter {
            let enter = Arc::clone(enter);
            let layer = tower::layer::layer_fn(move |inner| DialFrom::new(&enter, inner));
            client = client.connector_layer(layer).dns_resolver(ResolveInPlace);
        }
        client.build().map_err(|error| Error::Download(error.without_url().to_string()))
    }
}
