//! Requests to one server: they log in, are tried again, and go on where they broke off.

use std::collections::HashMap;

use reqwest::header::{ACCEPT, CONTENT_RANGE, HeaderMap, LINK, RANGE};
use reqwest::{Client, Response, StatusCode};
use url::{Origin, Url};

use super::failure::{Failure, accepted};
use super::login::{Challenge, carrying};
use super::redirects;
use crate::keyring::Credential;
use crate::spool::Spool;
use crate::{Digest, Error, MAX_BYTES, Store};

/// What registries accept of a manifest.
pub(crate) const MAX_DOCUMENT_BYTES: u64 = 4 << 20;

pub(crate) struct Session {
    client: Client,
    /// The server's own. Only it gets `headers`, or anything that comes of `logins`.
    origin: Origin,
    headers: HeaderMap,
    /// What the requests to each origin carry.
    sent: HashMap<Origin, Credential>,
    /// For a registry: the access that is asked for.
    scope: Option<String>,
    /// What may answer its challenge, in turn. `None` is no login. One that works is the only one left.
    logins: Vec<Option<Credential>>,
}

/// A small answer, whole.
pub(crate) struct Document {
    pub(crate) bytes: Vec<u8>,
    /// Its next page.
    pub(crate) next: Option<Url>,
}

/// What is asked for.
#[derive(Clone, Copy)]
struct Request<'a> {
    url: &'a Url,
    accept: &'a str,
    /// The first byte that is wanted.
    start: u64,
}

/// What one answer held of a file.
struct Part {
    start: u64,
    /// It ended when the connection did, and gave no length.
    may_be_cut: bool,
}

pub(super) async fn body(response: Response) -> Result<Vec<u8>, Failure> {
    let (mut response, mut bytes) = (accepted(response)?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
            return Err(
                Error::BadImage("a document of it is past the limit of 4 MiB".to_owned()).into()
            );
        }
    }
    Ok(bytes)
}

/// The `Link` header of a registry has one link, to the next page.
fn next_page(response: &Response) -> Option<&str> {
    let (target, relation) = response.headers().get(LINK)?.to_str().ok()?.split_once('>')?;
    target.strip_prefix('<').filter(|_| relation.contains("next"))
}

impl Session {
    /// Many web servers hide what is private and do not ask, so the credential goes at once.
    pub(crate) fn for_server(client: Client, url: &Url, credential: Option<Credential>) -> Self {
        let (origin, headers) = (url.origin(), HeaderMap::new());
        let sent = HashMap::from_iter(credential.map(|credential| (origin.clone(), credential)));
        Self { client, origin, headers, sent, scope: None, logins: Vec::new() }
    }

    pub(crate) fn for_registry(
        client: Client,
        url: &Url,
        headers: HeaderMap,
        logins: Vec<Credential>,
        repository: &str,
    ) -> Self {
        Self {
            headers,
            scope: Some(format!("repository:{repository}:pull")),
            // A login that has expired must not keep us from a public image.
            logins: logins.into_iter().map(Some).chain([None]).collect(),
            ..Self::for_server(client, url, None)
        }
    }

    /// A small document whose digest is not known.
    pub(crate) async fn read(&mut self, url: &Url, accept: &str) -> Result<Document, Error> {
        let mut tries = 0;
        loop {
            let attempt = async {
                let response = self.get(Request { url, accept, start: 0 }).await?;
                let next = next_page(&response).map(|link| redirects::next(response.url(), link));
                Ok::<_, Failure>(Document { next: next.transpose()?, bytes: body(response).await? })
            };
            match attempt.await {
                Ok(document) => return Ok(document),
                Err(failure) => failure.outlast(&mut tries).await?,
            }
        }
    }

    pub(crate) async fn hash(&mut self, url: &Url) -> Result<Digest, Error> {
        let mut tries = 0;
        loop {
            let attempt = async {
                let mut response =
                    accepted(self.get(Request { url, accept: "*/*", start: 0 }).await?)?;
                let (mut hasher, mut length) =
                    (crate::digest::Hasher::Sha256(Default::default()), 0);
                while let Some(chunk) = response.chunk().await? {
                    hasher.update(&chunk);
                    length += chunk.len() as u64;
                    if length > MAX_BYTES {
                        return Err(Error::TooLarge.into());
                    }
                }
                Ok::<_, Failure>(hasher.finish())
            };
            match attempt.await {
                Ok(digest) => return Ok(digest),
                Err(failure) => failure.outlast(&mut tries).await?,
            }
        }
    }

    /// The file of that digest, of which only what `store` lacks is downloaded.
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
        let mut spool = store.partial(digest).await?;
        let (mut tries, mut furthest) = (0, spool.length);
        let mut may_ask_for_more = true;
        while !spool.is_whole() {
            let outcome = self.append(url, accept, &mut spool).await;
            spool.flush().await?;
            match outcome {
                // What was kept from before may be what is wrong.
                Ok(Part { start: 1.., .. }) if !spool.is_whole() => spool.clear().await?,
                Ok(Part { may_be_cut: true, .. }) if may_ask_for_more => may_ask_for_more = false,
                Ok(_) => break,
                Err(failure) => {
                    if spool.length > furthest {
                        (tries, furthest) = (0, spool.length);
                    }
                    failure.outlast(&mut tries).await?;
                }
            }
        }
        let file = spool.finish().await?;
        store.complete(digest)?;
        Ok(file)
    }

    /// Adds all that the server has.
    async fn append(
        &mut self,
        url: &Url,
        accept: &str,
        spool: &mut Spool<'_>,
    ) -> Result<Part, Failure> {
        let response = self.get(Request { url, accept, start: spool.length }).await?;
        let range = response.headers().get(CONTENT_RANGE).and_then(|it| it.to_str().ok());
        let fits = range.is_some_and(|it| it.starts_with(&format!("bytes {}-", spool.length)));
        let mut response = match response.status() {
            StatusCode::PARTIAL_CONTENT if fits => response,
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if spool.length > 0 => {
                return Ok(Part { start: spool.length, may_be_cut: false });
            }
            _ => {
                let whole = accepted(response)?;
                spool.clear().await.map(|()| whole)?
            }
        };
        let start = spool.length;
        if response.content_length().is_some_and(|it| it.saturating_add(start) > MAX_BYTES) {
            return Err(Error::TooLarge.into());
        }
        spool.expect(response.content_length().unwrap_or(0))?;
        let may_be_cut = response.content_length().is_none()
            && !response.headers().contains_key(reqwest::header::TRANSFER_ENCODING);
        while let Some(chunk) = response.chunk().await? {
            spool.write(&chunk).await?;
        }
        Ok(Part { start, may_be_cut })
    }

    /// A registry's token may expire between any two requests.
    async fn get(&mut self, request: Request<'_>) -> Result<Response, Failure> {
        let response = self.send(request).await?;
        let response = self.log_in(request, response).await?;
        // With our login, a gateway may send us on to a registry that has a challenge of its own.
        self.log_in(request, response).await
    }

    /// If `response` is a challenge, answers it and asks again.
    async fn log_in(
        &mut self,
        request: Request<'_>,
        response: Response,
    ) -> Result<Response, Failure> {
        let is_challenge = response.status() == StatusCode::UNAUTHORIZED;
        let Some(scope) = self.scope.as_deref().filter(|_| is_challenge) else {
            return Ok(response);
        };
        let (challenge, challenger) = (Challenge::of(&response, scope)?, response.url().origin());
        // A host that we were redirected to gets no login, and names no one else to give it to.
        let is_own = challenger == self.origin;
        let logins = if is_own { self.logins.clone() } else { vec![None] };
        let mut first_refusal = None;
        for login in logins {
            let attempt = async {
                let credential = match (&challenge, &login) {
                    (Some(_), Some(token @ Credential::Token(_))) | (None, Some(token)) => {
                        token.clone()
                    }
                    (Some(challenge), _) => challenge.token(&self.client, login.as_ref()).await?,
                    (None, None) => {
                        return Err(Error::Refused(response.status().to_string()).into());
                    }
                };
                self.sent.insert(challenger.clone(), credential);
                let answer = self.send(request).await?;
                // Some registries hide what a login may not see.
                let is_passed_on = answer.status() == StatusCode::UNAUTHORIZED
                    && answer.url().origin() != challenger;
                if matches!(answer.status().as_u16(), 401 | 403 | 404) && !is_passed_on {
                    accepted(answer)
                } else {
                    Ok(answer)
                }
            };
            match attempt.await {
                Ok(answer) => {
                    if is_own && answer.status().is_success() {
                        self.logins = vec![login];
                    }
                    return Ok(answer);
                }
                Err(Failure::Lasting(
                    refusal @ (Error::Refused(_) | Error::NotFound | Error::Declined(_)),
                )) => {
                    self.sent.remove(&challenger);
                    // A login that was let in has the better answer.
                    if first_refusal.is_none()
                        || login.is_some() && matches!(refusal, Error::NotFound)
                    {
                        first_refusal = Some(refusal);
                    }
                }
                Err(other) => return Err(other),
            }
        }
        first_refusal.map_or(Ok(response), |refusal| Err(refusal.into()))
    }

    async fn send(&self, Request { url, accept, start }: Request<'_>) -> Result<Response, Failure> {
        let request = |hop: &Url| {
            let mut request = self.client.get(hop.clone()).header(ACCEPT, accept);
            if hop.origin() == self.origin {
                request = request.headers(self.headers.clone());
            }
            if start > 0 {
                request = request.header(RANGE, format!("bytes={start}-"));
            }
            carrying(request, self.sent.get(&hop.origin()))
        };
        redirects::follow(url, request).await
    }
}
