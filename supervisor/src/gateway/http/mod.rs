//! Streamable HTTP, in both eras.

mod access;
mod body;
mod local_user;
mod post;
mod sessions;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use mcpbox_base::stderr::say;
use mcpbox_mcp::headers;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::{spawn_blocking, spawn_local};

use super::TOKEN_VARIABLE;
use super::route::Router;
pub use access::Access;
use body::{Refusal, Reply, empty};
use sessions::Sessions;

const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head, for its body, and for a peer that takes no data.
const STALL_LIMIT: Duration = Duration::from_secs(30);

pub struct Options {
    pub address: String,
    pub token: Option<String>,
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
    pub max_body: usize,
    pub max_sessions: usize,
    pub idle_timeout: Duration,
}

/// The client at the other end of one connection.
struct Peer {
    /// Ours, and its own.
    addresses: Option<(SocketAddr, SocketAddr)>,
    checked: OnceCell<Result<(), &'static str>>,
}

struct Front {
    router: Rc<Router>,
    access: Access,
    sessions: Rc<Sessions>,
    max_body: usize,
}

pub async fn serve(router: Rc<Router>, options: Options) -> Result<()> {
    let address = resolve(&options.address)?;
    ensure!(
        address.ip().is_loopback() || options.token.is_some(),
        "{address} is not a loopback address, so it needs a bearer token: \
         set {TOKEN_VARIABLE} or give --token-file"
    );
    let access = Access::new(&options, address)?;
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    say(format!("listening on http://{}/mcp", listener.local_addr()?));
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    let sessions = Sessions::new(options.max_sessions, options.idle_timeout);
    let front = Rc::new(Front { router, access, sessions, max_body: options.max_body });
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await?;
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely, until a connection closes.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let front = front.clone();
        spawn_local(async move {
            front.converse(stream).await;
            drop(place);
        });
    }
}

/// A port alone means loopback.
fn resolve(address: &str) -> Result<SocketAddr> {
    if let Ok(port) = address.trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = address.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.with_context(|| format!("--http takes PORT or HOST:PORT, and {address:?} is neither"))
}

impl Peer {
    async fn check_user(&self) -> Result<(), Refusal> {
        let check = async || {
            let (local, peer) = self.addresses.ok_or("the connection has closed")?;
            let checked = spawn_blocking(move || local_user::check(local, peer)).await;
            checked.unwrap_or(Err("the gateway is stopping"))
        };
        self.checked.get_or_init(check).await.map_err(|why| {
            let advice = format!("a gateway with {TOKEN_VARIABLE} admits whoever has the token");
            Refusal::new(StatusCode::FORBIDDEN, &format!("{why}: {advice}"))
        })
    }
}

impl Front {
    async fn converse(&self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(STALL_LIMIT));
        let addresses = stream.local_addr().ok().zip(stream.peer_addr().ok());
        let peer = &Peer { addresses, checked: OnceCell::new() };
        let service = service_fn(|request: Request<Incoming>| async move {
            let origin = self.access.shared_with(request.headers());
            let mut reply = self.respond(request, peer).await.unwrap_or_else(Refusal::into_reply);
            origin.into_iter().for_each(|origin| access::share(&mut reply, origin));
            Ok::<_, Infallible>(reply)
        });
        let _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(STALL_LIMIT)
            .max_buf_size(MAX_HEAD_BYTES)
            // Otherwise a reply could be copied to a buffer that no backlog counts.
            .writev(true)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn respond(&self, request: Request<Incoming>, peer: &Peer) -> Result<Reply, Refusal> {
        self.access.check_origin(request.headers())?;
        if request.method() == Method::OPTIONS {
            return Ok(access::preflight(request.headers()));
        }
        match self.access.has_token() {
            true => self.access.check_token(request.headers())?,
            false => peer.check_user().await?,
        }
        if !matches!(request.uri().path(), "/mcp" | "/mcp/" | "/") {
            return Err(Refusal::new(StatusCode::NOT_FOUND, "the endpoint is /mcp"));
        }
        let has_session = request.headers().contains_key(headers::SESSION);
        match *request.method() {
            Method::POST => self.post(request).await,
            Method::GET if has_session => Ok(self.sessions.find(request.headers())?.stream()),
            Method::DELETE if has_session => {
                self.sessions.end(&self.sessions.find(request.headers())?.id);
                Ok(empty(StatusCode::OK))
            }
            _ => {
                let mut reply = empty(StatusCode::METHOD_NOT_ALLOWED);
                reply.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
                Ok(reply)
            }
        }
    }
}
