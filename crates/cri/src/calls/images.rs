//! Pulls the pause image, and finds where images are kept.

use std::time::Duration;

use crate::client::{Client, QUERY_TIMEOUT};
use crate::error::Error;
use crate::service::Service;
use crate::status::Status;
use crate::wire;

const PULL_TIMEOUT: Duration = Duration::from_secs(60);
/// The annotation that makes containerd pull an image into the snapshotter of a handler.
const PULL_FOR_HANDLER: &str = "io.containerd.cri.runtime-handler";

impl Client {
    /// Where the images of the default snapshotter are kept.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    pub async fn image_store(&self) -> Result<Option<String>, Error> {
        let response: wire::ImageFsInfoResponse =
            self.call(Service::Images, "ImageFsInfo", (), QUERY_TIMEOUT).await?;
        let first = response.image_filesystems.into_iter().next();
        Ok(first.and_then(|usage| usage.fs_id).map(|id| id.mountpoint))
    }

    /// Pulls an image unless the node has it. No credentials are sent, as when the daemon pulls its
    /// pause image.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// The daemon may or may not finish the pull. Calling again is safe.
    pub async fn ensure_image(&self, reference: &str) -> Result<(), Error> {
        let request =
            wire::ImageRequest { image: Some(wire::Image { name: reference.to_owned() }) };
        let found: wire::ImageStatusResponse =
            self.call(Service::Images, "ImageStatus", request.clone(), QUERY_TIMEOUT).await?;
        if found.image.is_some() {
            Ok(())
        } else {
            self.call(Service::Images, "PullImage", request, PULL_TIMEOUT).await
        }
    }

    /// Pulls containerd's pause image again, into the snapshotter of `handler`. containerd never
    /// does that by itself, even if it has discarded the layers that this snapshotter would need.
    ///
    /// # Errors
    ///
    /// Fails as [any call](Client#errors) may.
    ///
    /// # Cancellation
    ///
    /// The daemon may or may not finish the pull. Calling again is safe.
    pub async fn pull_pause_image_for(&self, handler: &str, status: &Status) -> Result<(), Error> {
        let Some(name) = self.pause_image(status).await? else { return Ok(()) };
        let annotations = [(PULL_FOR_HANDLER.to_owned(), handler.to_owned())].into();
        let request = wire::PullImageRequest {
            image: Some(wire::Image { name }),
            sandbox_config: Some(wire::PodSandboxConfig { annotations }),
        };
        self.call(Service::Images, "PullImage", request, PULL_TIMEOUT).await
    }

    /// The name of the pause image. containerd 2 leaves it out of its status, so there it is read
    /// from a running sandbox.
    async fn pause_image(&self, status: &Status) -> Result<Option<String>, Error> {
        let Some(containerd) = &status.containerd else { return Ok(None) };
        if containerd.sandbox_image.is_some() {
            return Ok(containerd.sandbox_image.clone());
        }
        for sandbox in self.running_sandboxes(status).await? {
            if let Ok(info) = self.sandbox_info(&sandbox.id).await
                && let Some(image) = info["image"].as_str().filter(|image| !image.is_empty())
            {
                return Ok(Some(image.to_owned()));
            }
        }
        Ok(None)
    }
}
