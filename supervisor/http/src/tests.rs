//! Seeded properties of whole connections. Real clients meet the real process in `tests/api`.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;

use crate::messages::{Flaw, Report, Request};
use crate::tls::{Verifier, provider};
use crate::trial::{MASK, Outcome, PLACEHOLDER, REAL, run};
use crate::websocket::frame;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn get(target: &str, headers: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: api.test\r\n{headers}\r\n")
}

fn post(headers: &str, body: &str) -> String {
    let head = get("/", &format!("{headers}Content-Length: {}\r\n", body.len()));
    head.replacen("GET", "POST", 1) + body
}

fn send(request: &str) -> Outcome {
    run(request.as_bytes(), OK, 4096, false)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn judged(outcome: &Outcome) -> &Request {
    let requests = outcome.reports.iter().find_map(|it| match it {
        Report::Request(request) => Some(request),
        _ => None,
    });
    requests.expect("a request was judged")
}

fn chunked(body: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let chunk = |it: &[u8]| [format!("{:x}\r\n", it.len()).as_bytes(), it, b"\r\n"].concat();
    body.chunks(random.usize(1..40)).flat_map(chunk).chain(*b"0\r\n\r\n").collect()
}

fn body_of(message: &[u8]) -> Vec<u8> {
    let (head, mut rest) =
        message.split_at(memchr::memmem::find(message, b"\r\n\r\n").unwrap() + 4);
    if !text(head).to_lowercase().contains("chunked") {
        return rest.into();
    }
    let mut body = Vec::new();
    loop {
        let end = memchr::memchr(b'\r', rest).unwrap();
        let size @ 1.. = usize::from_str_radix(&text(&rest[..end]), 16).unwrap() else {
            return body;
        };
        body.extend(&rest[end + 2..][..size]);
        rest = &rest[end + size + 4..];
    }
}

#[test]
fn the_key_goes_into_its_own_place_and_no_other() {
    let basic = |key| format!("Authorization: Basic {}\r\n", STANDARD.encode(format!("me:{key}")));
    let bearer = |key| format!("Authorization: Bearer {key}\r\nX-Other: {PLACEHOLDER}\r\n");
    let query = |key: &str| format!("/a?q={PLACEHOLDER}&key={}", key.replace('/', "%2F"));
    for (sent, expected) in [
        (get("/", &basic(PLACEHOLDER)), get("/", &basic(REAL))),
        (post(&bearer(PLACEHOLDER), PLACEHOLDER), post(&bearer(REAL), PLACEHOLDER)),
        (get(&query(PLACEHOLDER), ""), get(&query(REAL), "")),
        (get(&query("%5Bmasked:0123456789abcde%5D"), ""), get(&query(REAL), "")),
    ] {
        for is_tls in [false, true] {
            let outcome = run(sent.as_bytes(), OK, 4096, is_tls);
            assert_eq!((text(&outcome.to_api), &outcome.to_server[..]), (expected.clone(), OK));
            assert_eq!(judged(&outcome).keys, [0]);
        }
    }
}

#[test]
fn no_cut_or_encoding_of_a_response_shows_the_key_or_changes_the_rest() {
    let mut random = fastrand::Rng::with_seed(18);
    for round in 0..300 {
        let filler =
            |random: &mut fastrand::Rng| REAL[..random.usize(..REAL.len())].to_owned() + " ";
        let pieces = Vec::from_iter((0..4).map(|_| filler(&mut random)));
        let (body, expected) = (pieces.join(REAL), pieces.join(MASK));
        let (is_gzip, mut bytes) = (round % 2 == 0, body.clone().into_bytes());
        if is_gzip {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(&bytes).unwrap();
            bytes = encoder.finish().unwrap();
        }
        let coding = if is_gzip { "Content-Encoding: gzip\r\n" } else { "" };
        let (framing, bytes) = match random.bool() {
            true => ("Transfer-Encoding: chunked".into(), chunked(&bytes, &mut random)),
            false => (format!("Content-Length: {}", bytes.len()), bytes),
        };
        let head = format!("HTTP/1.1 200 {REAL}\r\nX-Key: {REAL}\r\n{coding}{framing}\r\n\r\n");
        let (sent, answer) = (get("/", ""), [head.as_bytes(), &bytes].concat());
        let is_tls = round % 10 < 2;
        let outcome =
            run(sent.as_bytes(), &answer, if is_tls { 4096 } else { random.usize(1..64) }, is_tls);
        outcome.assert_keeps_the_key(sent.as_bytes());
        let mut got = body_of(&outcome.to_server);
        if is_gzip {
            flate2::read::GzDecoder::new(&std::mem::take(&mut got)[..])
                .read_to_end(&mut got)
                .unwrap();
        }
        assert_eq!(text(&got), expected);
        assert!(outcome.reports.iter().any(|it| matches!(it, Report::Scrubbed(0))));
    }
}

#[test]
fn base64_of_a_key_stays_base64_and_cannot_be_written_back() {
    for offset in 0..3 {
        let file = STANDARD.encode(format!("{}TOKEN={REAL}\nend", " ".repeat(offset)));
        let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{file}", file.len());
        let got = body_of(&run(get("/", "").as_bytes(), answer.as_bytes(), 7, false).to_server);
        let decoded = text(&STANDARD.decode(&got).unwrap());
        assert!(
            decoded.contains("masked:0123456789abcd") && decoded.ends_with("\nend"),
            "{decoded}"
        );
        assert_eq!(judged(&send(&post("", &text(&got)))).flaw, Some(Flaw::Mask));
    }
}

#[test]
fn a_streamed_body_arrives_whole_unless_it_holds_a_mask() {
    let mut random = fastrand::Rng::with_seed(19);
    for round in 0..200 {
        let part = &MASK[..if round % 2 == 0 { MASK.len() } else { random.usize(..MASK.len()) }];
        let body = format!("{}{part} and more", "x".repeat(random.usize(..50)));
        let head = get("/", "Transfer-Encoding: chunked\r\n").replace("GET", "PUT");
        let sent = [head.into_bytes(), chunked(body.as_bytes(), &mut random)].concat();
        let outcome = run(&sent, OK, random.usize(200..4096), false);
        if part == MASK {
            assert!(
                text(&outcome.to_server).starts_with("HTTP/1.1 403"),
                "{}",
                text(&outcome.to_server)
            );
            assert!(!text(&outcome.to_api).ends_with("\r\n0\r\n\r\n"));
        } else {
            assert_eq!(text(&body_of(&outcome.to_api)), body);
        }
    }
}

#[test]
fn a_request_with_two_readings_or_another_host_never_leaves() {
    let with = |headers: &str| get("/", headers).replace("GET", "POST") + "0\r\n\r\n";
    assert!(text(&send(&with("Transfer-Encoding: chunked\r\n")).to_server).ends_with("ok"));
    for request in [
        with("Content-Length: 5\r\nTransfer-Encoding: chunked\r\n"),
        with("Transfer-Encoding: chunked\r\nContent-Length: 5\r\n"),
        with("Content-Length: 5\r\nContent-Length: 5\r\n"),
        with("Content-Length: 0\r\nContent-Length: 5\r\n"),
        with("Content-Length: +5\r\n"),
        with("Transfer-Encoding: gzip, chunked\r\n"),
        with("Transfer_Encoding: chunked\r\n"),
        with("Transfer-Encoding : chunked\r\n"),
        with("A: b\r\n Transfer-Encoding: chunked\r\n"),
        with("A: b\nB: c\r\n"),
        with("Host: api.test\r\n"),
        with("Transfer-Encoding: chunked\r\n").replace("HTTP/1.1", "HTTP/1.0"),
        get("/a#/b", ""),
        get("/", "").replace("api.test", "other.test"),
        get("/", "").replace("api.test", "api.test:444"),
        get("http://other.test/", ""),
        get("/", "").replace("GET", "TRACE"),
        get("/", "X-HTTP-Method-Override: TRACE\r\n"),
        get("api.test:443", "").replace("GET", "CONNECT"),
        get("/", &format!("X-Note: {MASK}\r\n")),
    ] {
        let outcome = send(&request);
        assert!(outcome.to_api.is_empty(), "{request:?}");
        assert_eq!(&outcome.to_server[8..11], b" 40", "{request:?}");
        let is_told = |it: &Report| {
            matches!(it, Report::Flaw(_) | Report::Request(Request { flaw: Some(_), .. }))
        };
        assert!(outcome.reports.iter().any(is_told), "{request:?}");
    }
}

#[test]
fn what_is_judged_is_what_the_api_could_do() {
    let outcome = send(&get("/a/%2E%2e/b/./c%2Fd?x=../y", ""));
    assert_eq!(judged(&outcome).path, "/b/c%2Fd");
    assert!(text(&outcome.to_api).starts_with("GET /b/c%2Fd?x=../y "));
    for request in [
        post("X-HTTP-Method-Override: delete\r\n", ""),
        post("X_HTTP_Method: DELETE\r\n", ""),
        post("", "a=1&%5Fmethod=DELETE"),
        get("/?_method=DELETE", ""),
    ] {
        assert_eq!(judged(&send(&request)).overrides, ["DELETE"], "{request:?}");
    }
    let smuggling = post("", "DELETE / HTTP/1.1\r\nX: ").replacen("POST", "GET", 1);
    assert!(text(&send(&smuggling).to_api).contains("Connection: close"));
}

#[test]
fn only_queries_pass_for_queries() {
    let is_query =
        |body: &str| judged(&send(&post("Content-Type: application/json\r\n", body))).is_query;
    for body in [
        r#"{"query":"{a}"}"#,
        r#"{"query":"query Q($a: Int) {s(t: \"mutation {\") {...F}} fragment F on T {a}","variables":{"a":1},"operationName":"Q"}"#,
        r#"[{"query":"{a}"},{"query":"{b}"}]"#,
    ] {
        assert!(is_query(body), "{body}");
    }
    for body in [
        r#"{"query":"mutation {a}"}"#,
        r#"{"query":"query A {a} mutation B {b}","operationName":"B"}"#,
        r##"{"query":"{a} #\rmutation {b}"}"##,
        r#"{"query":"{a}","query":"mutation {a}"}"#,
        r#"{"query":"{a}","extensions":{"persistedQuery":{}}}"#,
        r#"[{"query":"{a}"},{"query":"\u006dutation {b}"}]"#,
        r#"{"query":"subscription {a}"}"#,
        &format!(r#"{{"query":"{}"}}"#, "{a".repeat(100_000)),
    ] {
        assert!(!is_query(body), "{body:.80}");
    }
}

#[test]
fn a_websocket_message_is_scrubbed_across_its_fragments() {
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    let sent = get("/", &format!("{upgrade}Sec-WebSocket-Extensions: permessage-deflate\r\n"));
    for cut in 0..REAL.len() {
        let frames = [
            frame(0x01, None, REAL[..cut].into()),
            frame(0x89, None, "hi".into()),
            frame(0x80, None, REAL[cut..].into()),
            frame(0x81, None, "tok".into()),
        ];
        let answer = [
            format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n").into_bytes(),
            frames.concat(),
        ]
        .concat();
        let outcome = run(sent.as_bytes(), &answer, 5, false);
        assert!(!text(&outcome.to_api).contains("deflate"));
        let expected = [
            frame(0x01, None, Vec::new()),
            frames[1].clone(),
            frame(0x80, None, MASK.into()),
            frames[3].clone(),
        ];
        assert_eq!(body_of(&outcome.to_server), expected.concat());
    }
}

#[test]
fn damage_to_either_side_never_frees_the_key() {
    let mut random = fastrand::Rng::with_seed(20);
    let bearer = format!("Authorization: Bearer {PLACEHOLDER}\r\n");
    let requests = [post(&bearer, "a=1"), get("/closed", &bearer), get("/a/../closed", &bearer)];
    let answer = format!(
        "HTTP/1.1 200 OK\r\nA: {REAL}\r\nTransfer-Encoding: chunked\r\n\r\n18\r\n{REAL}\r\n0\r\nB: {REAL}\r\n\r\n"
    );
    for _ in 0..2000 {
        let pick = |random: &mut fastrand::Rng| random.choice(&requests).unwrap().clone();
        let mut sides =
            [pick(&mut random) + &pick(&mut random), answer.clone()].map(String::into_bytes);
        for _ in 0..random.usize(1..4) {
            let side = &mut sides[random.usize(..2)];
            let (at, byte) =
                (random.usize(..side.len()), *random.choice(b"\r\n :;,0/%\0\x16\xff").unwrap());
            if random.bool() { side[at] = byte } else { side.insert(at, byte) }
        }
        run(&sides[0], &sides[1], random.usize(1..300), false).assert_keeps_the_key(&sides[0]);
    }
}

#[test]
fn the_authority_vouches_for_its_own_names_alone() {
    let authority = crate::Authority::new(&["api.test".into(), "192.0.2.1".into()]).unwrap();
    let verifier = Verifier::new(vec![authority.certificate.clone()], provider()).unwrap();
    let is_valid = |name: &str| {
        let (certificate, _) = authority.certify(&[name.into()]).unwrap();
        let name = name.try_into().unwrap();
        verifier.verify_server_cert(&certificate, &[], &name, &[], UnixTime::now()).is_ok()
    };
    assert_eq!(["api.test", "192.0.2.1"].map(is_valid), [true; 2]);
    assert_eq!(["other.test", "xapi.test", "192.0.2.2", "::1"].map(is_valid), [false; 4]);
}
