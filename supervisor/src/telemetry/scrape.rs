//! Serves `/metrics`. Which servers a user runs is no business of the host's other users.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use mcpbox_base::variables;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::Exporters;
use crate::web::peer;

const MAX_SCRAPES: usize = 16;
const SCRAPE_LIMIT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// As a hash, so that the time a comparison takes tells nothing of it.
#[derive(Clone, Copy, PartialEq)]
pub struct Token([u8; 32]);

impl Token {
    pub fn new(setting: &str) -> Result<Self> {
        let token = variables::expand(setting).context("in prometheus_token")?;
        ensure!(!token.trim().is_empty(), "prometheus_token is empty");
        Ok(Self::of(&token))
    }

    fn of(text: &str) -> Self {
        Self(Sha256::digest(text.trim()).into())
    }

    fn given(headers: &HeaderMap) -> Option<Self> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| Self::of(token))
    }
}

pub async fn serve(
    listener: std::net::TcpListener,
    token: Option<Token>,
    exporters: Arc<Exporters>,
) -> std::io::Result<()> {
    listener.set_nonblocking(true)?;
    let (listener, places) =
        (tokio::net::TcpListener::from_std(listener)?, Arc::new(Semaphore::new(MAX_SCRAPES)));
    let owners = [0, nix::unistd::geteuid().as_raw()];
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (exporters, local) = (exporters.clone(), stream.local_addr().ok());
        let answer = move |request: Request<_>| {
            let given = token.and(Token::given(request.headers()));
            if given.is_some() && given != token {
                return status(StatusCode::UNAUTHORIZED);
            }
            if request.uri().path() != "/metrics" {
                return status(StatusCode::NOT_FOUND);
            }
            let is_owner = || {
                let socket = local.and_then(|local| peer::socket_of(local, peer));
                socket.is_some_and(|socket| owners.contains(&socket.uid))
            };
            let Some(page) = exporters.metrics.page(given.is_some() || is_owner()) else {
                return status(StatusCode::INTERNAL_SERVER_ERROR);
            };
            let mut page = Response::new(page);
            page.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(OPEN_METRICS));
            page
        };
        let service = service_fn(move |it| std::future::ready(Ok::<_, Infallible>(answer(it))));
        let scrape =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::task::spawn_local(async move {
            let _ = tokio::time::timeout(SCRAPE_LIMIT, scrape).await;
            drop(place);
        });
    }
    Ok(())
}

fn status(status: StatusCode) -> Response<String> {
    let mut response = Response::new(String::new());
    *response.status_mut() = status;
    response
}
