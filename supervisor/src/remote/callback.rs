//! The loopback address to which the browser comes back from a sign-in.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::pin::pin;

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use futures_util::stream::poll_fn;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

/// A browser may open connections that it never uses.
const MAX_CONNECTIONS: usize = 32;

pub struct Callback {
    pub url: String,
    listener: TcpListener,
}

impl Callback {
    pub async fn listen(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        Ok(Self { url: format!("http://{}/callback", listener.local_addr()?), listener })
    }

    /// Gives the address that the browser came back to. Only one with the request's state counts.
    pub async fn wait(&self, request: &Url) -> Result<Url> {
        let (base, state) = (Url::parse(&self.url)?, query(request, "state"));
        let is_it = |url: &Url| url.path() == base.path() && query(url, "state") == state;
        let streams = poll_fn(|context| self.listener.poll_accept(context).map(Result::ok));
        let visits = streams.map(|(stream, _)| visit(stream, &base, is_it));
        let mut returns = pin!(visits.buffer_unordered(MAX_CONNECTIONS).filter_map(async |it| it));
        let url = returns.next().await.context("cannot accept the browser's connection")?;
        if let Some(error) = query(&url, "error") {
            bail!(
                "it was refused: {error} {}",
                query(&url, "error_description").unwrap_or_default()
            );
        }
        Ok(url)
    }
}

async fn visit(stream: TcpStream, base: &Url, is_it: impl Fn(&Url) -> bool) -> Option<Url> {
    let found = Cell::new(None);
    let service = service_fn(|request: Request<_>| {
        let url = base.join(&request.uri().to_string()).ok().filter(&is_it);
        let (status, text) = match url {
            Some(_) => (StatusCode::OK, "You can close this tab, and go back to mcpbox.\n"),
            None => (StatusCode::BAD_REQUEST, "This is not the sign-in that mcpbox waits for.\n"),
        };
        found.set(url);
        let mut response = Response::new(text.to_owned());
        *response.status_mut() = status;
        async { Ok::<_, Infallible>(response) }
    });
    let mut server = http1::Builder::new();
    let _ = server
        .timer(TokioTimer::new())
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await;
    found.take()
}

fn query(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
