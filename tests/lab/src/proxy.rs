//! A forward proxy that requires credentials.

use std::path::PathBuf;

use crate::addresses::ADDRESS;
use crate::cluster::Lab;
use crate::error::Result;
use crate::files;
use crate::registry::{PASSWORD, USER};

const PORT: u16 = 3128;

impl Lab {
    /// Starts the proxy, and returns its URL, which includes the credentials.
    ///
    /// # Errors
    ///
    /// Fails if the proxy cannot be started.
    pub fn start_proxy(&self) -> Result<String> {
        let config = self.dir().join("proxy.conf");
        files::write(
            &config,
            format!(
                "Port {PORT}\nListen {ADDRESS}\nLogLevel Connect\nBasicAuth {USER} {PASSWORD}\n"
            ),
        )?;
        self.sandbox
            .daemon("proxy", &[self.cache.extra("tinyproxy"), "-d".into(), "-c".into(), config])?;
        Ok(format!("http://{USER}:{PASSWORD}@{ADDRESS}:{PORT}"))
    }

    /// The proxy's log of the requests that it has had.
    ///
    /// # Errors
    ///
    /// Fails if the proxy was never started.
    pub fn proxy_log(&self) -> Result<String> {
        files::read_text(&self.dir().join("logs/proxy.log"))
    }

    /// The certificate of the CA that signs the certificates of the lab's servers.
    pub fn authority(&self) -> PathBuf {
        self.pki().file("ca.crt")
    }
}
