//! HTTP requests to one remote server, with its credentials, which go to its origin alone.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE,
};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, Method, Response, StatusCode};
use url::Url;

use super::Remote;
use super::tokens::Tokens;
use crate::tasks::say;
use crate::web::{client_for, is_secure};

const MAX_REDIRECTS: usize = 5;
/// An idle connection keeps its read buffer, which a long response has grown.
const MAX_IDLE: usize = 8;
const EVENT_STREAM: &str = "text/event-stream";

pub struct Http {
    pub url: Url,
    address: String,
    client: Client,
    headers: HeaderMap,
    /// Absent where the user gives `Authorization`.
    tokens: Option<Tokens>,
    login: String,
}

impl Http {
    pub fn new(remote: &Remote, name: &str, state: &Path) -> Result<Self> {
        let (url, headers) = (remote.url.clone(), remote.header_map()?);
        let builder = client_for(&url).redirect(Policy::custom(redirect));
        let builder = builder.pool_max_idle_per_host(MAX_IDLE);
        if !is_secure(&url) {
            say("the URL is not https, so its headers and messages travel in the clear");
        }
        let has_own = headers.contains_key(AUTHORIZATION) || !url.username().is_empty();
        Ok(Self {
            tokens: (!has_own && is_secure(&url)).then(|| Tokens::of(remote, state)),
            client: builder.build().context("cannot set up TLS")?,
            login: format!("run `mcpbox login {}`", shlex::try_quote(name)?),
            address: remote.address(),
            url,
            headers,
        })
    }

    /// A request that is answered with 401 was not acted on, so it goes again with a fresh token.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        extra: HeaderMap,
        body: Option<&str>,
    ) -> Result<Response> {
        let mut headers = self.headers.clone();
        headers.extend(extra);
        let accepted =
            if body.is_some() { "application/json, text/event-stream" } else { EVENT_STREAM };
        headers.insert(ACCEPT, HeaderValue::from_static(accepted));
        let mut request = self.client.request(method, url.clone()).headers(headers);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_owned());
        }
        let attempt = async |token: Option<&str>| {
            let request = request.try_clone().context("the request cannot be made")?;
            let request = token.into_iter().fold(request, |request, it| request.bearer_auth(it));
            request.send().await.map_err(|error| self.explain(error))
        };
        let token = self.token(None).await?;
        let mut response = attempt(token.as_deref()).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(fresh) = self.token(Some(token.as_deref().unwrap_or_default())).await?
        {
            response = attempt(Some(&fresh)).await?;
        }
        let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|it| it.to_str().ok());
        let lacks_scope = challenge.is_some_and(|it| it.contains("insufficient_scope"));
        let (address, login) = (&self.address, &self.login);
        match (response.status(), &self.tokens) {
            (StatusCode::UNAUTHORIZED, None) => {
                bail!("{address} refused the credentials (HTTP 401)")
            }
            (StatusCode::UNAUTHORIZED, _) => bail!("{address} needs a sign-in (HTTP 401): {login}"),
            (StatusCode::FORBIDDEN, Some(_)) if lacks_scope => {
                let challenge = crate::text::cut(challenge.unwrap_or_default(), 300);
                bail!("{address} needs a wider scope ({challenge}): {login} with --scope")
            }
            _ => Ok(response),
        }
    }

    async fn token(&self, refused: Option<&str>) -> Result<Option<String>> {
        let Some(tokens) = &self.tokens else { return Ok(None) };
        let token = tokens.access_token(refused).await;
        token.map_err(|error| {
            anyhow!("the sign-in to {} has lapsed ({error:#}): {}", self.address, self.login)
        })
    }

    fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        let what = if error.is_connect() { "cannot reach" } else { "no answer from" };
        anyhow!("{what} {}: {}", self.address, anyhow!(error.without_url()).root_cause())
    }

    /// A server that repeats the token must not put it into the log or the model's context.
    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.tokens.as_ref().map_or(text.into(), |tokens| tokens.mask(text))
    }

    /// For a response whose status is not one that the protocol expects.
    pub fn unexpected(&self, status: StatusCode, body: &[u8]) -> anyhow::Error {
        let body = String::from_utf8_lossy(body);
        let words = self.mask(&body).split_whitespace().take(60).collect::<Vec<_>>().join(" ");
        anyhow!("{} answered HTTP {status} {}", self.address, crate::text::cut(&words, 200))
    }
}

/// Others than 307 and 308 would turn a POST into a GET.
fn redirect(attempt: Attempt<'_>) -> Action {
    let origin = attempt.url().origin();
    if attempt.previous().iter().any(|before| before.origin() != origin) {
        let origin = origin.ascii_serialization();
        attempt.error(format!("it redirects to another origin, {origin}, which is refused"))
    } else if matches!(attempt.status().as_u16(), 307 | 308)
        && attempt.previous().len() <= MAX_REDIRECTS
    {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    response.status().is_success()
        && kind.is_some_and(|it| it.to_lowercase().starts_with(EVENT_STREAM))
}
