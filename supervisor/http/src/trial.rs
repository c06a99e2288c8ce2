//! One connection in memory, between a server and an API that each send fixed bytes.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::sync::mpsc;

use crate::Authority;
use crate::connection::{Shared, carry};
use crate::line::{Line, Question};
use crate::messages::{Connection, Key, Report, Secret, Settings, Verdict};
use crate::stream::Stream;

pub const HOST: &str = "api.test";
pub const REAL: &str = "tok_Zr8kP2wQ/5nXv7Lb3Jd9";
pub const PLACEHOLDER: &str = "tok_a1B2c3D4/e5F6g7H8i9J";
pub const MASK: &str = "[masked:0123456789abcde]";

/// The interceptor's, which the server trusts, and the API's own.
static AUTHORITIES: LazyLock<[Authority; 2]> =
    LazyLock::new(|| [(); 2].map(|()| Authority::new(&[HOST.into()]).expect("it is a name")));

static SHARED: LazyLock<Arc<Shared>> = LazyLock::new(|| {
    let secret =
        Secret { real: REAL.into(), placeholder: PLACEHOLDER.into(), mask: Some(MASK.into()) };
    let key = Key {
        secrets: vec![secret],
        headers: vec!["authorization".into()],
        query: vec!["key".into()],
    };
    let [authority, apis] = AUTHORITIES.clone();
    let settings = Settings { authority, roots: vec![apis.certificate], keys: vec![key] };
    Arc::new(Shared::new(settings).expect("the settings are sound"))
});

#[derive(Default)]
pub struct Outcome {
    pub to_api: Vec<u8>,
    pub to_server: Vec<u8>,
    pub reports: Vec<Report>,
}

/// The API sends `answer` once it has had a head. Bytes move `step` at a time. A request is refused
/// if it has a flaw, or `/closed` in its path.
pub fn run(sent: &[u8], answer: &[u8], step: usize, is_tls: bool) -> Outcome {
    // Time leaps when all wait, so an exchange that can get no further ends at once.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().expect("it needs nothing");
    let mut outcome = Outcome::default();
    let Outcome { to_api, to_server, reports } = &mut outcome;
    runtime.block_on(async {
        let ((server, near), (api, far)) = (duplex(step), duplex(step));
        let (line, mut questions) = mpsc::channel::<Question>(1);
        let connection = Connection { names: vec![HOST.into()], port: 443, keys: vec![0] };
        tokio::spawn(carry(SHARED.clone(), connection, near, far, Line(line)));
        let supervisor = async {
            while let Some((report, answer)) = questions.recv().await {
                let _ = answer.send(match &report {
                    Report::Request(it) if it.flaw.is_some() || it.path.contains("/closed") => {
                        Verdict::Refuse("no".into())
                    }
                    Report::Flaw(_) => Verdict::Refuse("no".into()),
                    _ => Verdict::Go { is_ruled: true },
                });
                reports.push(report);
            }
        };
        let server = async {
            let (from, to) = split(if is_tls { connect(server).await } else { Box::new(server) });
            tokio::join!(write(to, sent), read(from, to_server, b""));
        };
        let api = async {
            let (mut from, to) = split(if is_tls { accept(api).await } else { Box::new(api) });
            read(&mut from, to_api, b"\r\n\r\n").await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            tokio::join!(write(to, answer), read(from, to_api, b""));
        };
        let all = async { tokio::join!(supervisor, server, api) };
        let _ = tokio::time::timeout(Duration::from_secs(60), all).await;
    });
    outcome
}

async fn write(mut to: impl AsyncWrite + Unpin, bytes: &[u8]) {
    let _ = (to.write_all(bytes).await, to.flush().await);
}

/// Up to the end, or as far as `until` if that is not empty.
async fn read(mut from: impl AsyncRead + Unpin, into: &mut Vec<u8>, until: &[u8]) {
    while until.is_empty() || memchr::memmem::find(into, until).is_none() {
        let Ok(1..) = from.read_buf(into).await else { return };
    }
}

fn tls_trusting(own: usize, other: usize) -> crate::tls::Tls {
    let roots = vec![AUTHORITIES[other].certificate.clone()];
    crate::tls::Tls::new(AUTHORITIES[own].clone(), roots).expect("the authorities are sound")
}

async fn connect(stream: impl Stream) -> Box<dyn Stream> {
    let connector = tokio_rustls::TlsConnector::from(tls_trusting(1, 0).to_api);
    let name = HOST.try_into().expect("it is a name");
    Box::new(connector.connect(name, stream).await.expect("the server trusts the interceptor"))
}

async fn accept(stream: impl Stream) -> Box<dyn Stream> {
    let config = tls_trusting(1, 0).to_server(&[HOST.into()]).expect("it is a name");
    let accepted = tokio_rustls::TlsAcceptor::from(config).accept(stream).await;
    Box::new(accepted.expect("the interceptor trusts the API"))
}

impl Outcome {
    /// What must hold whatever either side sent.
    pub fn assert_keeps_the_key(&self, sent: &[u8]) {
        let holds =
            |bytes: &[u8], text: &str| memchr::memmem::find(bytes, text.as_bytes()).is_some();
        assert!(!holds(&self.to_server, REAL), "the server got the key");
        let carried = self.reports.iter().any(|report| {
            matches!(report, Report::Request(it) if !it.keys.is_empty() && it.flaw.is_none())
        });
        assert!(carried || holds(sent, REAL) || !holds(&self.to_api, REAL), "a key left unjudged");
        let first_line = self.to_api.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let path = first_line.split(|byte| *byte == b'?').next().unwrap_or_default();
        assert!(!holds(path, "/closed") && !holds(path, "/../"), "a refused request left");
    }
}
