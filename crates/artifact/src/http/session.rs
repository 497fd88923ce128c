//! Requests to one server, with authentication, retries and resumed downloads.

use std::collections::HashMap;

use reqwest::header::{ACCEPT, CONTENT_RANGE, HeaderMap, RANGE, TRANSFER_ENCODING};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use url::{Origin, Url};

use super::auth::{Challenge, with_credential};
use super::failure::Failure;
use super::redirects;
use super::response::{ensure_success, next_page, read_body};
use crate::access::keyring::Credential;
use crate::digest::{Digest, Hasher};
use crate::disk::spool::Spool;
use crate::disk::store::Store;
use crate::error::Error;
use crate::limits::MAX_BYTES;

/// The requests to one server, and the credentials and tokens that they have come to use.
pub(crate) struct Session {
    pub(super) client: Client,
    /// The server's origin. No other origin gets `headers`, one of `candidates`, or a token made
    /// from one.
    origin: Origin,
    headers: HeaderMap,
    /// The credential that requests to each origin carry.
    sent: HashMap<Origin, Credential>,
    /// The access to ask a registry for. `None` for a web server, whose challenges are not
    /// answered.
    scope: Option<String>,
    /// The credentials to answer the registry's challenge with, in order. `None` is an anonymous
    /// try. Once one works, the others are dropped.
    candidates: Vec<Option<Credential>>,
}

/// A small response, read whole.
pub(crate) struct Document {
    pub(crate) bytes: Vec<u8>,
    /// The URL of the document's next page.
    pub(crate) next: Option<Url>,
}

/// Makes a request that is no GET, anew for each try and for each address that it is redirected to.
pub(super) struct RequestMaker(pub(super) Box<dyn Fn(Url) -> RequestBuilder + Send + Sync>);

/// A request, which can be sent more than once.
#[derive(Clone, Copy)]
struct Request<'a> {
    url: &'a Url,
    accept: &'a str,
    /// The first byte that is wanted.
    start: u64,
    /// `None` for a GET.
    maker: Option<&'a RequestMaker>,
}

impl<'a> Request<'a> {
    /// A GET of all that is at `url`.
    fn whole(url: &'a Url, accept: &'a str) -> Self {
        Self { url, accept, start: 0, maker: None }
    }
}

/// The part of a file that one response held.
struct Part {
    /// The offset at which the part began.
    start: u64,
    /// Whether more may be missing: the response gave no length, and ended when the connection did.
    may_be_cut: bool,
}

impl Session {
    /// A session with a web server. Many of those hide what is private instead of sending a
    /// challenge, so the credential goes with the first request.
    pub(crate) fn for_server(client: Client, url: &Url, credential: Option<Credential>) -> Self {
        let origin = url.origin();
        let sent = HashMap::from_iter(credential.map(|credential| (origin.clone(), credential)));
        Self {
            client,
            origin,
            headers: HeaderMap::new(),
            sent,
            scope: None,
            candidates: Vec::new(),
        }
    }

    pub(crate) fn for_registry(
        client: Client,
        url: &Url,
        headers: HeaderMap,
        credentials: Vec<Credential>,
        repository: &str,
    ) -> Self {
        Self {
            headers,
            scope: Some(format!("repository:{repository}:pull")),
            // The last try is anonymous, so that an expired credential does not hide a public
            // image.
            candidates: credentials.into_iter().map(Some).chain([None]).collect(),
            ..Self::for_server(client, url, None)
        }
    }

    /// Has the registry's tokens allow pushing too.
    pub(crate) fn ask_to_push(&mut self) {
        if let Some(scope) = &mut self.scope {
            scope.push_str(",push");
        }
    }

    /// Sends a request that is no GET, and answers any challenge.
    pub(super) async fn ask_with(
        &mut self,
        maker: &RequestMaker,
        url: &Url,
    ) -> Result<Response, Failure> {
        self.ask(Request { url, accept: "*/*", start: 0, maker: Some(maker) }).await
    }

    /// Reads a small document whose digest is not known.
    pub(crate) async fn read(&mut self, url: &Url, accept: &str) -> Result<Document, Error> {
        let mut retries = 0;
        loop {
            let attempt = async {
                let response = self.ask(Request::whole(url, accept)).await?;
                let next =
                    next_page(&response).map(|link| redirects::resolve(response.url(), link));
                Ok::<_, Failure>(Document {
                    next: next.transpose()?,
                    bytes: read_body(response).await?,
                })
            };
            match attempt.await {
                Ok(document) => return Ok(document),
                Err(failure) => failure.wait_for_retry(&mut retries).await?,
            }
        }
    }

    /// The digest of the body at `url`, which is not kept. Each try starts from a copy of `empty`.
    pub(crate) async fn hash(
        &mut self,
        url: &Url,
        empty: Hasher,
        mut on_progress: impl FnMut(u64, Option<u64>),
    ) -> Result<Digest, Error> {
        let mut retries = 0;
        loop {
            let attempt = async {
                let mut response = ensure_success(self.ask(Request::whole(url, "*/*")).await?)?;
                let total = response.content_length();
                let mut hasher = empty.clone();
                let mut length = 0;
                while let Some(chunk) = response.chunk().await? {
                    hasher.update(&chunk);
                    length += chunk.len() as u64;
                    on_progress(length, total);
                    if length > MAX_BYTES {
                        return Err(Error::TooLarge.into());
                    }
                }
                Ok::<_, Failure>(hasher.finish())
            };
            match attempt.await {
                Ok(digest) => return Ok(digest),
                Err(failure) => failure.wait_for_retry(&mut retries).await?,
            }
        }
    }

    /// Returns the file with this digest, and downloads only the bytes that `store` lacks.
    pub(crate) async fn save(
        &mut self,
        url: &Url,
        accept: &str,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<std::fs::File, Error> {
        if let Some(file) = store.whole(digest).await? {
            return Ok(file);
        }
        self.download(url, accept, digest, store).await
    }

    /// Like [`Self::save`], but it asks the server even if `store` has the whole file.
    pub(crate) async fn download(
        &mut self,
        url: &Url,
        accept: &str,
        digest: &Digest,
        store: &mut Store,
    ) -> Result<std::fs::File, Error> {
        let spool = store.partial(digest).await?;
        let file = self.fill(url, accept, spool).await?;
        store.complete(digest)?;
        Ok(file)
    }

    /// Downloads what `spool` lacks, and returns its file once that has the expected digest.
    pub(super) async fn fill(
        &mut self,
        url: &Url,
        accept: &str,
        mut spool: Spool<'_>,
    ) -> Result<std::fs::File, Error> {
        let mut retries = 0;
        let mut furthest = spool.length;
        let mut may_ask_for_more = true;
        while !spool.is_whole() {
            let outcome = self.append(url, accept, &mut spool).await;
            spool.flush().await?;
            match outcome {
                // The digest is wrong after a resumed download. The bytes kept from before may be
                // at fault, so start again.
                Ok(Part { start: 1.., .. }) if !spool.is_whole() => spool.clear().await?,
                Ok(Part { may_be_cut: true, .. }) if may_ask_for_more => may_ask_for_more = false,
                Ok(_) => break,
                Err(failure) => {
                    if spool.length > furthest {
                        // A try that made progress starts the count of retries afresh.
                        retries = 0;
                        furthest = spool.length;
                    }
                    failure.wait_for_retry(&mut retries).await?;
                }
            }
        }
        spool.finish().await
    }

    /// Appends the rest of the file to `spool`. If the server ignores the range, `spool` is filled
    /// from the start.
    async fn append(
        &mut self,
        url: &Url,
        accept: &str,
        spool: &mut Spool<'_>,
    ) -> Result<Part, Failure> {
        let response = self.ask(Request { url, accept, start: spool.length, maker: None }).await?;
        let range = response.headers().get(CONTENT_RANGE).and_then(|header| header.to_str().ok());
        let is_wanted_range =
            range.is_some_and(|range| range.starts_with(&format!("bytes {}-", spool.length)));
        let mut response = match response.status() {
            StatusCode::PARTIAL_CONTENT if is_wanted_range => response,
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if spool.length > 0 => {
                return Ok(Part { start: spool.length, may_be_cut: false });
            }
            _ => {
                let whole = ensure_success(response)?;
                spool.clear().await?;
                whole
            }
        };
        let start = spool.length;
        if response.content_length().is_some_and(|length| length.saturating_add(start) > MAX_BYTES)
        {
            return Err(Error::TooLarge.into());
        }
        spool.ensure_space_for(response.content_length().unwrap_or(0))?;
        let may_be_cut = response.content_length().is_none()
            && !response.headers().contains_key(TRANSFER_ENCODING);
        while let Some(chunk) = response.chunk().await? {
            spool.write(&chunk).await?;
        }
        Ok(Part { start, may_be_cut })
    }

    /// Sends a request and answers any challenge. A registry's token may expire between any two
    /// requests.
    async fn ask(&mut self, request: Request<'_>) -> Result<Response, Failure> {
        let response = self.send(request).await?;
        let response = self.authenticate(request, response).await?;
        // Once it has our credential, a gateway may redirect to a registry that has a challenge of
        // its own.
        self.authenticate(request, response).await
    }

    /// If `response` is a challenge, answers it and asks again.
    async fn authenticate(
        &mut self,
        request: Request<'_>,
        response: Response,
    ) -> Result<Response, Failure> {
        let scope = match &self.scope {
            Some(scope) if response.status() == StatusCode::UNAUTHORIZED => scope,
            _ => return Ok(response),
        };
        let challenge = Challenge::of(&response, scope)?;
        let challenger = response.url().origin();
        // A host that we were redirected to gets no credential, and neither does the realm that it
        // names.
        let is_own = challenger == self.origin;
        let candidates = if is_own { self.candidates.clone() } else { vec![None] };
        let mut reported = None;
        for candidate in candidates {
            let attempt = async {
                // A token is sent as it is, and so is any credential if there is no realm to ask.
                // Any other credential is exchanged for a token at the realm.
                let credential = match (&challenge, &candidate) {
                    (Some(_), Some(direct @ Credential::Token(_))) | (None, Some(direct)) => {
                        direct.clone()
                    }
                    (Some(challenge), _) => {
                        challenge.token(&self.client, candidate.as_ref()).await?
                    }
                    (None, None) => {
                        return Err(Error::Refused(response.status().to_string()).into());
                    }
                };
                self.sent.insert(challenger.clone(), credential);
                let answer = self.send(request).await?;
                let is_challenge_of_another = answer.status() == StatusCode::UNAUTHORIZED
                    && answer.url().origin() != challenger;
                // 404 counts as a refusal, since some registries hide what a credential may not
                // see.
                if matches!(answer.status().as_u16(), 401 | 403 | 404) && !is_challenge_of_another {
                    ensure_success(answer)
                } else {
                    Ok(answer)
                }
            };
            match attempt.await {
                Ok(answer) => {
                    if is_own && answer.status().is_success() {
                        self.candidates = vec![candidate];
                    }
                    return Ok(answer);
                }
                Err(Failure::Permanent(
                    refusal @ (Error::Refused(_)
                    | Error::NotFound
                    | Error::Declined(_)
                    | Error::BadAddress(_)),
                )) => {
                    self.sent.remove(&challenger);
                    // The first refusal is the one to report, unless a later credential got a 404.
                    // That credential was accepted, so the image is probably missing.
                    let found_nothing = candidate.is_some() && matches!(refusal, Error::NotFound);
                    if reported.is_none() || found_nothing {
                        reported = Some(refusal);
                    }
                }
                Err(other) => return Err(other),
            }
        }
        reported.map_or(Ok(response), |refusal| Err(refusal.into()))
    }

    async fn send(
        &self,
        Request { url, accept, start, maker }: Request<'_>,
    ) -> Result<Response, Failure> {
        let request = |hop: &Url| {
            let bare = match maker {
                Some(RequestMaker(make)) => make(hop.clone()),
                None => self.client.get(hop.clone()),
            };
            let mut request = bare.header(ACCEPT, accept);
            if hop.origin() == self.origin {
                request = request.headers(self.headers.clone());
            }
            if start > 0 {
                request = request.header(RANGE, format!("bytes={start}-"));
            }
            with_credential(request, self.sent.get(&hop.origin()))
        };
        redirects::follow(url, request).await
    }
}
