//! Answers a registry's authentication challenge, by the distribution project's token protocol.

use reqwest::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response};
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::failure::Failure;
use super::redirects;
use super::response::read_body;
use crate::access::keyring::Credential;
use crate::error::Error;

/// Where a registry says to get a token, and for what.
pub(super) struct Challenge {
    realm: Url,
    /// The `service` and each `scope` to ask the realm for.
    parameters: Vec<(&'static str, String)>,
}

/// The answer of the realm, which is the registry's token server. Registries differ in which field
/// they fill.
#[derive(Default, Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

pub(super) fn with_credential(
    request: RequestBuilder,
    credential: Option<&Credential>,
) -> RequestBuilder {
    match credential {
        Some(Credential::Password(user, password)) => request.basic_auth(user, Some(password)),
        Some(Credential::Token(token)) => request.bearer_auth(token),
        Some(Credential::Identity(_)) | None => request,
    }
}

impl Challenge {
    /// Reads a bearer challenge. `None` if the server wants the credential itself, and not a token.
    /// `scope` is the access that we need. It is asked for beside the challenge's own scopes, since
    /// a registry that maps repositories may spell it otherwise.
    pub(super) fn of(response: &Response, scope: &str) -> Result<Option<Self>, Error> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let texts = headers.filter_map(|header| header.to_str().ok());
        let mut all = texts.filter_map(|text| http_auth::parse_challenges(text).ok()).flatten();
        let Some(bearer) = all.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(None);
        };
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let Some(realm) = parameter("realm") else { return Ok(None) };
        let asked = parameter("scope").unwrap_or_default();
        let scopes = asked.split_whitespace().filter(|other| *other != scope).chain([scope]);
        let mut parameters = Vec::from_iter(parameter("service").map(|name| ("service", name)));
        parameters.extend(scopes.map(|scope| ("scope", scope.to_owned())));
        Ok(Some(Self { realm: redirects::resolve(response.url(), &realm)?, parameters }))
    }

    /// Asks the realm for a token. With no credential, the token is an anonymous one.
    pub(super) async fn token(
        &self,
        client: &Client,
        credential: Option<&Credential>,
    ) -> Result<Credential, Failure> {
        let is_realm = |hop: &Url| hop.origin() == self.realm.origin();
        let response = if let Some(Credential::Identity(token)) = credential {
            let form = self.refresh_form(token);
            let request = |hop: &Url| {
                let post = client.post(hop.clone());
                let post = post.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
                if is_realm(hop) { post.body(form.clone()) } else { post }
            };
            redirects::follow(&self.realm, request).await?
        } else {
            let mut url = self.realm.clone();
            url.query_pairs_mut().extend_pairs(&self.parameters);
            let request = |hop: &Url| {
                let get = client.get(hop.clone());
                if is_realm(hop) { with_credential(get, credential) } else { get }
            };
            redirects::follow(&url, request).await?
        };
        let grant: Grant = serde_json::from_slice(&read_body(response).await?).unwrap_or_default();
        match [grant.token, grant.access_token]
            .into_iter()
            .flatten()
            .find(|token| !token.is_empty())
        {
            Some(token) => Ok(Credential::Token(token)),
            None => Err(Error::Download("the registry's login gave no token".into()).into()),
        }
    }

    /// The body of OAuth 2's request for an access token, in which the scopes share one field.
    fn refresh_form(&self, token: &str) -> String {
        let (scopes, service): (Vec<_>, Vec<_>) =
            self.parameters.iter().partition(|(name, _)| *name == "scope");
        let scopes = Vec::from_iter(scopes.iter().map(|(_, scope)| scope.as_str()));
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("grant_type", "refresh_token"), ("client_id", "shimwright")])
            .extend_pairs(service)
            .append_pair("scope", &scopes.join(" "))
            .append_pair("refresh_token", token)
            .finish()
    }
}
