//! A web server that belongs to one test, which may therefore stop it.

use std::path::PathBuf;

use shimwright_image::sha256;

use crate::addresses::ADDRESS;
use crate::cluster::Lab;
use crate::error::{LabError, Result};
use crate::files;
use crate::fixtures::Served;
use crate::process::Run;
use crate::wait::eventually;

/// A web server with no TLS and no credentials.
pub struct WebServer<'lab> {
    lab: &'lab Lab,
    port: u16,
}

impl Lab {
    /// Starts a new web server, with no files.
    ///
    /// # Errors
    ///
    /// Fails if the server does not answer in time.
    pub fn web_server(&self) -> Result<WebServer<'_>> {
        files::make_dir(&self.dir().join("web-servers"))?;
        // Making the directory claims the port, even among threads.
        let mut all = (8001..9000).map(|port| WebServer { lab: self, port });
        let server =
            all.find(|server| std::fs::create_dir(server.dir()).is_ok()).ok_or(LabError::Full)?;
        server.start().map(|()| server)
    }
}

impl WebServer<'_> {
    fn start(&self) -> Result {
        let script = r#"echo $$ > "$1/pid"; exec "$0" httpd -f -p "$2" -h "$1""#;
        let busybox = self.lab.cache.busybox();
        let line: [PathBuf; 6] =
            ["sh".into(), "-c".into(), script.into(), busybox, self.dir(), self.host().into()];
        self.lab.sandbox.daemon(&format!("web-{}", self.port), &line)?;
        eventually("a web server", || {
            self.lab.sandbox.on_network("curl").arg(format!("http://{}/", self.host())).run()
        })
    }

    /// Puts a file on the server.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be written.
    pub fn serve(&self, name: &str, content: &[u8]) -> Result<Served> {
        files::write(&self.dir().join("files").join(name), content)?;
        Ok(Served { url: format!("http://{}/files/{name}", self.host()), digest: sha256(content) })
    }

    /// Kills the server.
    ///
    /// # Errors
    ///
    /// Fails if the server is not running.
    pub fn stop(&self) -> Result {
        self.lab.kill_command(&self.dir().join("pid"))?.run()
    }

    fn host(&self) -> String {
        format!("{ADDRESS}:{}", self.port)
    }

    fn dir(&self) -> PathBuf {
        self.lab.dir().join("web-servers").join(self.port.to_string())
    }
}
