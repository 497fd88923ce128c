//! Requests to one server: they log in, are tried again, and go on where they broke off.

use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_RANGE, RANGE, WWW_AUTHENTICATE};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use url::Url;

use crate::keyring::Credential;
use crate::spool::Spool;
use crate::{Digest, Error, MAX_BYTES, Store};

/// The waits between tries that get no further. After the last, the caller's back-off takes over.
const WAITS: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2)];
/// What registries accept of a manifest.
pub(crate) const MAX_DOCUMENT_BYTES: u64 = 4 << 20;

pub(crate) struct Session {
    client: reqwest::Client,
    /// What each request carries.
    sent: Option<Credential>,
    /// For a registry: what answers its challenge, and the access that is asked for.
    login: Option<(Option<Credential>, String)>,
}

/// What one answer held of a file.
struct Part {
    start: u64,
    /// It ended when the connection did, and gave no length.
    may_be_cut: bool,
}

enum Failure {
    /// Another try may end otherwise.
    Passing(String),
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

/// The outer layers of a client error only say that a request failed.
impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let (error, is_passing) = (
            &error,
            !(error.is_builder()
                || error.is_redirect()
                || error.is_connect() && error.is_timeout()),
        );
        let causes = std::iter::successors(std::error::Error::source(error), |it| it.source());
        let cause = causes.last().map_or("the request failed".to_owned(), ToString::to_string);
        match cause {
            _ if cause.contains("certificate") => Error::Untrusted(cause).into(),
            _ if cause.contains("InvalidContentType") => Error::NoTls.into(),
            _ if is_passing => Self::Passing(cause),
            _ => Error::Download(cause).into(),
        }
    }
}

impl Failure {
    /// Waits before another try, or gives up.
    async fn outlast(self, tries: &mut usize) -> Result<(), Error> {
        match (self, WAITS.get(*tries)) {
            (Self::Lasting(error), _) => Err(error),
            (Self::Passing(cause), None) => Err(Error::Download(cause)),
            (Self::Passing(cause), Some(wait)) => {
                tracing::warn!(cause, "a download failed; trying again");
                *tries += 1;
                tokio::time::sleep(*wait).await;
                Ok(())
            }
        }
    }
}

fn carrying(request: RequestBuilder, credential: Option<&Credential>) -> RequestBuilder {
    match credential {
        Some(Credential::Password(user, password)) => request.basic_auth(user, Some(password)),
        Some(Credential::Token(token)) => request.bearer_auth(token),
        None => request,
    }
}

fn accepted(response: Response) -> Result<Response, Failure> {
    let status = response.status();
    match status.as_u16() {
        200..300 => Ok(response),
        401 | 403 => Err(Error::Refused(status.to_string()).into()),
        404 => Err(Error::NotFound.into()),
        408 | 429 | 500.. => Err(Failure::Passing(format!("the server answered {status}"))),
        _ => Err(Error::Declined(status.to_string()).into()),
    }
}

async fn body(response: Response) -> Result<Vec<u8>, Failure> {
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

impl Session {
    /// Many web servers hide what is private and do not ask, so the credential goes at once.
    pub(crate) fn for_server(client: reqwest::Client, credential: Option<Credential>) -> Self {
        Self { client, sent: credential, login: None }
    }

    pub(crate) fn for_registry(
        client: reqwest::Client,
        credential: Option<Credential>,
        repository: &str,
    ) -> Self {
        Self {
            client,
            sent: None,
            login: Some((credential, format!("repository:{repository}:pull"))),
        }
    }

    /// A small document whose digest is not known.
    pub(crate) async fn read(&mut self, url: &Url, accept: &str) -> Result<Vec<u8>, Error> {
        let mut tries = 0;
        loop {
            match async { body(self.get(url, accept, 0).await?).await }.await {
                Ok(bytes) => return Ok(bytes),
                Err(failure) => failure.outlast(&mut tries).await?,
            }
        }
    }

    pub(crate) async fn hash(&mut self, url: &Url) -> Result<Digest, Error> {
        let mut tries = 0;
        loop {
            let attempt = async {
                let mut response = accepted(self.get(url, "*/*", 0).await?)?;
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
        let response = self.get(url, accept, spool.length).await?;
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
    async fn get(&mut self, url: &Url, accept: &str, start: u64) -> Result<Response, Failure> {
        let send = |session: &Self| {
            let request = carrying(session.client.get(url.clone()), session.sent.as_ref())
                .header(ACCEPT, accept);
            if start > 0 { request.header(RANGE, format!("bytes={start}-")) } else { request }
                .send()
        };
        let response = send(self).await?;
        // A host that we were redirected to gets no credential, and names no one else to give it to.
        let is_challenge = response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == url.origin();
        let Some((credential, scope)) = self.login.as_ref().filter(|_| is_challenge) else {
            return Ok(response);
        };
        self.sent = match token_url(&response, scope) {
            Some(realm) if !matches!(credential, Some(Credential::Token(_))) => {
                if realm.scheme() != "https" && url.scheme() == "https" {
                    return Err(Error::Download(
                        "the registry asks for a login without TLS".to_owned(),
                    )
                    .into());
                }
                Some(token(carrying(self.client.get(realm), credential.as_ref())).await?)
            }
            _ => credential.clone(),
        };
        Ok(send(self).await?)
    }
}

fn token_url(response: &Response, scope: &str) -> Option<Url> {
    let headers = response.headers().get_all(WWW_AUTHENTICATE).iter();
    let mut challenges =
        headers.filter_map(|it| http_auth::parse_challenges(it.to_str().ok()?).ok()).flatten();
    let bearer = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |name: &str| {
        bearer
            .params
            .iter()
            .find(|it| it.0.eq_ignore_ascii_case(name))
            .map(|it| it.1.to_unescaped())
    };
    let mut url = Url::parse(&parameter("realm")?).ok()?;
    url.query_pairs_mut()
        .extend_pairs(parameter("service").map(|it| ("service", it)))
        .append_pair("scope", scope);
    Some(url)
}

async fn token(request: RequestBuilder) -> Result<Credential, Failure> {
    #[derive(Deserialize)]
    struct Grant {
        token: Option<String>,
        access_token: Option<String>,
    }

    let grant = serde_json::from_slice::<Grant>(&body(request.send().await?).await?).ok();
    let token = grant.and_then(|it| it.token.filter(|it| !it.is_empty()).or(it.access_token));
    token
        .map(Credential::Token)
        .ok_or(Error::Download("the registry's login gave no token".to_owned()).into())
}
