//! An API at `api.test` that wants the real key, and another host.

use std::io::{self, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mcpbox_testkit::lab::{Lab, Mock, Peer};
use mcpbox_testkit::{Authority, BEHIND_TLS, Session};

pub const KEY: &str = "ghp_Zr8kP2wQ5nXv7Lb3Jd9Hs4Fy6Tc1Mg0AeUo2";
pub const ADDRESS: &str = "192.0.2.10";
pub const PAGE: &str = "the page\n";
pub const LARGE: usize = 96 << 20;

pub struct Api {
    pub authority: Authority,
    /// Behind TLS, and bare on its own port.
    pub mock: Mock,
    pub other: Mock,
    _fronts: [Session; 2],
}

impl Api {
    pub fn start(lab: &Lab) -> Self {
        let authority = Authority::create();
        let hosts = [("api.test", ADDRESS), ("other.test", "192.0.2.20")];
        let [mock, other] = hosts.map(|(name, address)| {
            lab.name(name, &[address]);
            lab.stream(&format!("{address}:{BEHIND_TLS}"), serve)
        });
        let _fronts = hosts.map(|(name, address)| authority.front(name, address));
        Self { authority, mock, other, _fronts }
    }

    /// The method and target of each request that has reached the API.
    pub fn requests(&self) -> Vec<String> {
        let texts = self.mock.texts().concat();
        texts.lines().filter_map(|line| Some(line.strip_suffix(" HTTP/1.1")?.into())).collect()
    }
}

pub fn serve(peer: &mut Peer) -> io::Result<()> {
    loop {
        let head = peer.read_head()?;
        let header = |name: &str| {
            let mut headers = head.lines().filter_map(|line| line.split_once(": "));
            headers.find(|it| it.0.eq_ignore_ascii_case(name)).map_or("", |it| it.1)
        };
        let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
        peer.read_exact(&mut body)?;
        while header("transfer-encoding") == "chunked" && !body.ends_with(b"0\r\n\r\n") {
            body.extend(peer.read_head()?.into_bytes());
        }
        let target = head.split(' ').nth(1).unwrap_or_default();
        let logins =
            [format!("Bearer {KEY}"), format!("Basic {}", STANDARD.encode(format!("me:{KEY}")))];
        let is_known = logins.iter().any(|it| it == header("authorization"))
            || header("x-api-key") == KEY
            || target.ends_with(&format!("key={KEY}"));
        let (status, text) = match target.split('?').next().unwrap_or_default() {
            _ if !is_known => ("401 Who\r\nWWW-Authenticate: Basic realm=a", "who?".into()),
            "/echo" => ("200 OK", head.clone()),
            "/length" => ("200 OK", body.len().to_string()),
            "/away" => ("302 Found\r\nLocation: https://other.test/", String::new()),
            "/repos/a/old/issues" => {
                ("301 Moved\r\nLocation: /repositories/8/issues", String::new())
            }
            "/repos/a/b/issues" => (
                "200 OK\r\nLink: <https://api.test/repositories/7/issues?page=2>; rel=\"next\"",
                PAGE.into(),
            ),
            "/a.git/info/refs" => ("200 OK", format!("{}\trefs/heads/main\n", "1".repeat(40))),
            "/a.git/HEAD" => ("200 OK", "ref: refs/heads/main\n".into()),
            "/events" => {
                peer.write_all(
                    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n",
                )?;
                return peer.drain();
            }
            "/socket" => {
                peer.write_all(
                    b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
                )?;
                return peer.echo();
            }
            "/large" => {
                write!(peer, "HTTP/1.1 200 OK\r\nContent-Length: {LARGE}\r\n\r\n")?;
                (0..LARGE >> 20).try_for_each(|_| peer.write_all(&vec![b'x'; 1 << 20]))?;
                continue;
            }
            _ => ("200 OK", PAGE.into()),
        };
        peer.write_all(
            format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{text}", text.len()).as_bytes(),
        )?;
    }
}
