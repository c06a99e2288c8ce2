//! HTTP requests to one remote server, with its credentials, which go to its origin alone.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use mcpbox_base::stderr::say;
use mcpbox_egress::proxy::settings::{self, ProxySettings};
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE,
};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, ClientBuilder, Method, Proxy, Response, StatusCode};
use url::{Host, Url};

use super::Remote;
use super::tokens::{Tokens, Unavailable};
use crate::web::{client_for, is_loopback, is_secure};

const MAX_REDIRECTS: usize = 5;
/// An idle connection keeps its read buffer, which a long response has grown.
const MAX_IDLE: usize = 8;
const EVENT_STREAM: &str = "text/event-stream";

pub struct Http {
    pub url: Url,
    remote: Remote,
    client: Client,
    headers: HeaderMap,
    /// Absent where the user gives `Authorization`.
    tokens: Option<Tokens>,
    login: String,
}

impl Http {
    pub fn new(remote: &Remote, name: &str, state: &Path) -> Result<Self> {
        let (url, headers) = (remote.url.clone(), remote.header_map()?);
        let builder = client_for(&url).no_proxy().redirect(Policy::custom(redirect));
        let builder = proxy_for(&url)?.into_iter().fold(builder, ClientBuilder::proxy);
        let builder = builder.pool_max_idle_per_host(MAX_IDLE);
        if !is_secure(&url) {
            say("the URL is not https, so its headers and messages travel in the clear");
        }
        let has_own = headers.contains_key(AUTHORIZATION) || !url.username().is_empty();
        Ok(Self {
            tokens: (!has_own && is_secure(&url)).then(|| Tokens::of(remote, state)),
            client: builder.build().context("cannot set up TLS")?,
            login: match name.contains('*') {
                true => "run `mcpbox login` with its URL".into(),
                false => format!("run `mcpbox login {}`", shlex::try_quote(name)?),
            },
            remote: remote.clone(),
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
        let (address, login) = (self.remote.shown(), &self.login);
        match (response.status(), &self.tokens) {
            (StatusCode::UNAUTHORIZED, None) => {
                bail!("{address} refused the credentials (HTTP 401)")
            }
            (StatusCode::UNAUTHORIZED, _) => bail!("{address} needs a sign-in (HTTP 401): {login}"),
            (StatusCode::FORBIDDEN, Some(_)) if lacks_scope => {
                let challenge = self.remote.mask_path(challenge.unwrap_or_default());
                let challenge = mcpbox_base::text::cut(&challenge, 300);
                bail!("{address} needs a wider scope ({challenge}): {login} with --scope")
            }
            _ => Ok(response),
        }
    }

    async fn token(&self, refused: Option<&str>) -> Result<Option<String>> {
        let Some(tokens) = &self.tokens else { return Ok(None) };
        let token = tokens.access_token(refused).await;
        token.map_err(|error| {
            let cause = self.remote.mask_path(&format!("{error:#}"));
            let address = self.remote.shown();
            match error.is::<Unavailable>() {
                true => anyhow!("the authorization server of {address} is not available ({cause}): try again later"),
                false => anyhow!("the sign-in to {address} has lapsed ({cause}): {}", self.login),
            }
        })
    }

    fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        let what = if error.is_connect() { "cannot reach" } else { "no answer from" };
        anyhow!("{what} {}: {}", self.remote.shown(), anyhow!(error.without_url()).root_cause())
    }

    /// A server that repeats the token must not put it into the log or the model's context.
    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.tokens.as_ref().map_or(text.into(), |tokens| tokens.mask(text))
    }

    /// For a response whose status is not one that the protocol expects.
    pub fn unexpected(&self, status: StatusCode, body: &[u8]) -> anyhow::Error {
        let body = self.remote.mask_path(&self.mask(&String::from_utf8_lossy(body)));
        let words = body.split_whitespace().take(60).collect::<Vec<_>>().join(" ");
        anyhow!(
            "{} answered HTTP {status} {}",
            self.remote.shown(),
            mcpbox_base::text::cut(&words, 200)
        )
    }
}

fn proxy_for(url: &Url) -> Result<Option<Proxy>> {
    let settings = ProxySettings::of_this_process();
    let address = match url.host() {
        Some(Host::Ipv4(address)) => Some(address.into()),
        Some(Host::Ipv6(address)) => Some(address.into()),
        _ => None,
    };
    let is_direct =
        is_loopback(url) || settings.excepts(url.domain(), address, url.port_or_known_default());
    let chosen = if url.scheme() == "http" { settings.http } else { settings.https };
    let Some(chosen) = chosen.filter(|_| !is_direct) else { return Ok(None) };
    let usable = settings::parse(&chosen).filter(|it| matches!(it.scheme(), "http" | "https"));
    Ok(Some(Proxy::all(usable.context("a remote server needs an http:// or https:// proxy")?)?))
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
