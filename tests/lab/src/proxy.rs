//! A forward proxy that wants a login.

use std::path::PathBuf;

use crate::control_plane::ADDRESS;
use crate::error::Result;
use crate::{Lab, PASSWORD, USER, files};

const PORT: u16 = 3128;

impl Lab {
    /// Starts it, and gives its URL, with the login.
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

    /// Each request that it has had.
    pub fn proxy_log(&self) -> Result<String> {
        files::read_text(&self.dir().join("logs/proxy.log"))
    }

    /// The certificate of the authority that signs the lab's servers.
    pub fn authority(&self) -> PathBuf {
        self.pki().file("ca.crt")
    }
}
