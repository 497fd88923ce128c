//! The requests that copying needs: a download that leaves nothing behind, and a registry's uploads.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use reqwest::{Client, Response};
use serde_json::Value;
use url::Url;

use super::failure::Failure;
use super::file_body::FileBody;
use super::redirects;
use super::response::ensure_success;
use super::session::{RequestMaker, Session};
use crate::digest::Digest;
use crate::disk::space::{Reserve, Space, SpaceTracker};
use crate::disk::spool::{Spool, spool_error, unnamed_file};
use crate::error::Error;

/// How often progress is reported.
const TICK: Duration = Duration::from_millis(200);
/// How long an upload may stand still. After the last byte, a registry may hash and move gigabytes
/// before it answers.
const STALL_TIMEOUT: Duration = Duration::from_secs(600);

/// A blob on its way into a registry.
pub(crate) struct Upload<'a> {
    /// A client with no timeout for its answers.
    pub(crate) client: &'a Client,
    /// The repository's `blobs/uploads/`.
    pub(crate) start: &'a Url,
    pub(crate) digest: &'a Digest,
    /// Is told how many bytes have been sent.
    pub(crate) report: &'a dyn Fn(u64),
}

impl Session {
    /// Downloads `url` to a file in `folder`, and checks its digest. The file has no name.
    /// `report` is told how many bytes have arrived.
    pub(crate) async fn download_unnamed(
        &mut self,
        url: &Url,
        digest: &Digest,
        folder: &Path,
        report: &dyn Fn(u64),
    ) -> Result<File, Error> {
        let failed = |cause: io::Error| Error::Write(folder.to_owned(), cause);
        let file = unnamed_file(folder).map_err(failed)?;
        let reserve = Reserve { folder: folder.to_owned(), space: Space::default() };
        let space = SpaceTracker::new(file.try_clone().map_err(failed)?, reserve);
        let spool = Spool::open(file.try_clone().map_err(failed)?, digest, space).await?;
        tokio::select! {
            filled = self.fill(url, "*/*", spool) => filled,
            cause = report_growth(&file, report) => Err(failed(cause)),
        }
    }

    /// The size of the blob at `url`. `None` if the registry lacks the blob, or does not say.
    pub(crate) async fn size_of(&mut self, url: &Url) -> Result<Option<u64>, Error> {
        let client = self.client.clone();
        let head = RequestMaker(Box::new(move |hop: Url| client.head(hop)));
        match self.ask_until_accepted(&head, url).await {
            Ok(response) => {
                let length = response.headers().get(CONTENT_LENGTH);
                Ok(length.and_then(|length| length.to_str().ok()?.parse().ok()))
            }
            Err(Error::NotFound) => Ok(None),
            Err(other) => Err(other),
        }
    }

    /// Stores a small document at `url`.
    pub(crate) async fn put(
        &mut self,
        url: &Url,
        media_type: &str,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let client = self.client.clone();
        let media_type = media_type.to_owned();
        let bytes = bytes.to_vec();
        let put = RequestMaker(Box::new(move |hop: Url| {
            client.put(hop).header(CONTENT_TYPE, media_type.as_str()).body(bytes.clone())
        }));
        self.ask_until_accepted(&put, url).await.map(drop)
    }

    async fn ask_until_accepted(
        &mut self,
        maker: &RequestMaker,
        url: &Url,
    ) -> Result<Response, Error> {
        let mut retries = 0;
        loop {
            let attempt = async { ensure_accepted(self.ask_with(maker, url).await?).await };
            match attempt.await {
                Ok(response) => return Ok(response),
                Err(failure) => failure.wait_for_retry(&mut retries).await?,
            }
        }
    }

    /// Uploads a blob in one request, because some registries take no chunks. A try that breaks off
    /// is followed by a new upload.
    pub(crate) async fn upload(&mut self, upload: &Upload<'_>, file: File) -> Result<(), Error> {
        let body = FileBody::new(file).map_err(spool_error)?;
        let mut retries = 0;
        loop {
            match self.try_upload(upload, &body).await {
                Ok(()) => return Ok(()),
                Err(failure) => failure.wait_for_retry(&mut retries).await?,
            }
        }
    }

    async fn try_upload(&mut self, upload: &Upload<'_>, body: &FileBody) -> Result<(), Failure> {
        let mut url = self.begin_upload(upload.start).await?;
        url.query_pairs_mut().append_pair("digest", &upload.digest.to_string());
        let client = upload.client.clone();
        let content = body.clone();
        let put = RequestMaker(Box::new(move |hop: Url| {
            let request = client.put(hop).header(CONTENT_TYPE, "application/octet-stream");
            request
                .header(CONTENT_LENGTH, content.size())
                .body(reqwest::Body::wrap(content.clone()))
        }));
        let sending = async { ensure_accepted(self.ask_with(&put, &url).await?).await };
        tokio::select! {
            answer = sending => answer.map(drop),
            () = report_until_stalled(body, upload.report) => {
                Err(Failure::Transient("the registry has stopped answering".into()))
            }
        }
    }

    /// Asks the registry where a blob is to be sent. That may be another host, which then gets no
    /// credential of ours.
    async fn begin_upload(&mut self, start: &Url) -> Result<Url, Failure> {
        let client = self.client.clone();
        let post =
            RequestMaker(Box::new(move |hop: Url| client.post(hop).header(CONTENT_LENGTH, "0")));
        let response = ensure_accepted(self.ask_with(&post, start).await?).await?;
        let location = response.headers().get(LOCATION).ok_or(Error::BadAddress(None))?;
        Ok(redirects::resolve(response.url(), &String::from_utf8_lossy(location.as_bytes()))?)
    }
}

/// Like [`ensure_success`], but an answer that finds fault with what was sent keeps the registry's
/// own reason, such as that a tag may not be moved.
async fn ensure_accepted(mut response: Response) -> Result<Response, Failure> {
    let status = response.status();
    if !matches!(status.as_u16(), 400 | 405 | 409 | 412 | 413 | 415 | 422) {
        return ensure_success(response);
    }
    let body = response.chunk().await.ok().flatten().unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let answer = match body["errors"][0]["message"].as_str() {
        Some(reason) => format!("{status}: {reason:?}"),
        None => status.to_string(),
    };
    Err(Error::Declined(answer).into())
}

/// Reports the length of `file` again and again. Returns only if that cannot be read.
async fn report_growth(file: &File, report: &dyn Fn(u64)) -> io::Error {
    loop {
        tokio::time::sleep(TICK).await;
        match file.metadata() {
            Ok(metadata) => report(metadata.len()),
            Err(cause) => return cause,
        }
    }
}

/// Reports how much of `body` has been sent, and returns once that has stood still for too long.
async fn report_until_stalled(body: &FileBody, report: &dyn Fn(u64)) {
    let mut sent = 0;
    let mut moved_at = Instant::now();
    while moved_at.elapsed() < STALL_TIMEOUT {
        tokio::time::sleep(TICK).await;
        if body.sent() != sent {
            sent = body.sent();
            moved_at = Instant::now();
        }
        report(sent);
    }
}
