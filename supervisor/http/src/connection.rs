//! One connection of a server's, with the one that it has to its API: the handshakes, and the end.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use crate::Error;
use crate::exchange::Exchange;
use crate::framing::Framing;
use crate::keys::Keys;
use crate::line::Line;
use crate::messages::{Connection, Failure, Flaw, Report, Settings};
use crate::stream::{Stream, after_each_read};
use crate::tls::Tls;

const HANDSHAKE: u8 = 22;
const MAX_HEADERS: usize = 256;

pub struct Shared {
    tls: Tls,
    pub keys: Keys,
}

impl Shared {
    pub fn new(Settings { authority, roots, keys }: Settings) -> anyhow::Result<Self> {
        Ok(Self { tls: Tls::new(authority, roots)?, keys: Keys::new(keys)? })
    }
}

pub async fn carry(
    shared: Arc<Shared>,
    connection: Connection,
    near: impl Stream,
    far: impl Stream,
    line: Line,
) -> Result<(), Error> {
    let mut near = BufReader::with_capacity(1, near);
    let is_tls = near.fill_buf().await?.first() == Some(&HANDSHAKE);
    let ends: Result<Ends, _> = match is_tls {
        true => shake_hands(&shared.tls, &connection, near, far, &line).await,
        false => Ok((Box::new(near), Ok(Box::new(far)))),
    };
    let (near, far) = match ends {
        Ok(ends) => ends,
        Err(error) => {
            line.ask(Report::Failed(Failure::Server(error.to_string()))).await;
            return Err(error);
        }
    };
    line.ask(Report::Ready).await;

    let (sender, api) = match far {
        Ok(far) => {
            let mut client = hyper::client::conn::http1::Builder::new();
            client.preserve_header_case(true).title_case_headers(true).max_headers(MAX_HEADERS);
            let (sender, api) = client.handshake(TokioIo::new(far)).await?;
            (Ok(sender), Some(api.with_upgrades()))
        }
        Err(why) => (Err(why), None),
    };
    let framing = Arc::new(Mutex::new(Framing::default()));
    let exchange = Exchange::new(shared, connection, line, is_tls, framing.clone(), sender);
    let near = after_each_read(near, move |read| read.map(|bytes| framing.lock().watch(bytes)));
    let mut server = hyper::server::conn::http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false).half_close(true);
    let service = service_fn(|request| exchange.clone().answer(request));
    let serving = server.max_headers(MAX_HEADERS).serve_connection(TokioIo::new(near), service);
    let mut serving = pin!(serving.with_upgrades());
    let api_closed = async {
        let Some(api) = api else { return std::future::pending().await };
        if let Err(error) = api.await {
            exchange.explain(&error).await;
        }
        exchange.is_upgraded().await
    };
    // As it would bare, the server's connection lasts no longer than the API's.
    let served = tokio::select! {
        served = &mut serving => served,
        is_upgraded = api_closed => {
            if !is_upgraded {
                serving.as_mut().graceful_shutdown();
            }
            serving.await
        }
    };
    // hyper has answered that one itself.
    if served.as_ref().is_err_and(hyper::Error::is_parse) {
        exchange.line.ask(Report::Flaw(Flaw::Ambiguous)).await;
    }
    Ok(served?)
}

/// The server's, and the API's or why there is none.
type Ends = (Box<dyn Stream>, Result<Box<dyn Stream>, String>);

/// The API is verified first. If that fails the server's handshake still ends, so that it can be told.
async fn shake_hands(
    tls: &Tls,
    Connection { names, .. }: &Connection,
    near: impl Stream,
    far: impl Stream,
    line: &Line,
) -> Result<Ends, Error> {
    let started = LazyConfigAcceptor::new(Acceptor::default(), near).await?;
    let asked = started.client_hello().server_name().map(|it| it.trim_end_matches('.').to_owned());
    let name = match asked {
        Some(asked) => names.iter().find(|name| name.eq_ignore_ascii_case(&asked)),
        None => {
            names.iter().find(|name| name.parse::<std::net::IpAddr>().is_ok()).or(names.first())
        }
    };
    let name = ServerName::try_from(name.ok_or("its hello names another host")?.clone())?;
    let far = match TlsConnector::from(tls.to_api.clone()).connect(name, far).await {
        // Many APIs close without TLS's own goodbye, which other clients take for an end.
        Ok(far) => Ok(Box::new(after_each_read(far, |read| match read {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
            _ => Ok(()),
        })) as _),
        Err(error) => {
            line.ask(Report::Failed(Failure::Api(error.to_string()))).await;
            Err(error.to_string())
        }
    };
    Ok((Box::new(started.into_stream(tls.to_server(names)?).await?), far))
}
