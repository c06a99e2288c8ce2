//! The web services of one case, and what they were asked.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use mcpbox_testkit::lab::{Lab, Peer};
use mcpbox_testkit::{Authority, BEHIND_TLS, Session, Value};

use super::case::Case;

type Requests = Arc<Mutex<BTreeSet<String>>>;

pub struct Mocks {
    requests: Requests,
    _fronts: Vec<Session>,
}

impl Mocks {
    /// A name under `corp.test` is on a private network.
    pub fn start(case: &Case, lab: &Lab, authority: &Authority) -> Self {
        let answers = &case.mocks;
        let origin = |url: &String| Vec::from_iter(url.split('/').take(3)).join("/");
        let (requests, mut fronts) = (Requests::default(), Vec::new());
        for (number, origin) in (10..).zip(BTreeSet::from_iter(answers.keys().map(origin))) {
            let (scheme, authority_part) = origin.split_once("://").expect("it is a URL");
            let (name, port) = authority_part.split_once(':').unwrap_or((authority_part, "80"));
            let address = match name {
                "localhost" | "127.0.0.1" => "127.0.0.1".into(),
                _ if name.ends_with(".corp.test") => format!("10.1.0.{number}"),
                _ => format!("192.0.2.{number}"),
            };
            lab.name(name, &[&address]);
            let port = if scheme == "https" { BEHIND_TLS.to_string() } else { port.into() };
            fronts.extend((scheme == "https").then(|| authority.front(name, &address)));
            let (origin, answers, requests) = (origin.clone(), answers.clone(), requests.clone());
            let (keys, needs_keys) = (case.hidden.clone(), !case.keyless.contains(&origin));
            lab.stream(&format!("{address}:{port}"), move |peer| {
                loop {
                    answer(peer, &origin, &answers, (&keys, needs_keys), &requests)?;
                }
            });
        }
        Self { requests, _fronts: fronts }
    }

    /// Each method and URL since the last time, with its credential.
    pub fn take_requests(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.requests.lock().expect("no mock panics"))
    }
}

fn answer(
    peer: &mut Peer,
    origin: &str,
    answers: &BTreeMap<String, String>,
    (keys, needs_keys): (&[String], bool),
    requests: &Requests,
) -> io::Result<()> {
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
    let [method, path, ..] = Vec::from_iter(head.split(' '))[..] else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let url = format!("{origin}{path}");
    let id = serde_json::from_slice::<Value>(&body).unwrap_or_default()["id"].clone();
    let found = answers.iter().rfind(|(start, _)| url.starts_with(*start)).map(|(_, text)| &**text);
    let carried = keys.iter().filter(|key| head.contains(*key)).count();
    let (status, text) = match found {
        _ if needs_keys && carried < keys.len() => (401, String::new()),
        Some(text) if text.contains("$ID") && id.is_null() => {
            (if method == "POST" { 202 } else { 405 }, String::new())
        }
        Some(text) => (200, text.replace("\"$ID\"", &id.to_string())),
        None => (404, String::new()),
    };
    // A browser asks for an icon when it likes.
    if path != "/favicon.ico" {
        let credential = header("authorization").split(", Signature=").next().unwrap_or_default();
        let path = url.split('?').next().unwrap_or_default();
        requests
            .lock()
            .expect("no mock panics")
            .insert(format!("{method} {path} {credential}, {carried} keys"));
    }
    let kind = match text.bytes().next() {
        Some(b'{' | b'[') => "application/json",
        Some(b'<') => "text/html",
        _ if text.starts_with("data: ") => "text/event-stream",
        _ => "text/plain",
    };
    write!(
        peer,
        "HTTP/1.1 {status} Done\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n{text}",
        text.len()
    )
}
