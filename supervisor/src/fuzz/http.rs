//! The interceptor, between a server and an API that may each send anything.

use mcpbox_http::trial::{self, HOST, PLACEHOLDER, REAL};

use super::{Target, inputs};

/// It parts what the server sends from what the API does.
const BETWEEN: &[u8] = b"\n=\n";

/// The first byte is how many bytes move at a time, and with its top bit both sides use TLS.
pub const HTTP: Target = Target {
    name: "http",
    seeds: |_| {
        let head = |start: &str, more: &str| {
            format!(
                "{start} HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer {PLACEHOLDER}\r\n{more}\r\n"
            )
        };
        let (chunked, upgrade) =
            ("Transfer-Encoding: chunked\r\n", "Connection: Upgrade\r\nUpgrade: websocket\r\n");
        let json = "Content-Type: application/json\r\nContent-Length: 15\r\n";
        let requests = [
            head(&format!("GET /a/../b?key={PLACEHOLDER}"), "") + &head("GET /closed", ""),
            head("POST /graphql", json) + r#"{"query":"{a}"}"#,
            head("PUT /", chunked) + "1;a\r\nx\r\n0\r\nA: b\r\n\r\n",
            head("GET /", upgrade) + "\x01\x02hi",
            "\x16\x03\x01\x00\x05\x01\x00\x00\x01\x03".into(),
        ];
        let answers = [
            format!("HTTP/1.1 200 OK\r\nLink: </c>; rel=next\r\nContent-Length: 24\r\n\r\n{REAL}"),
            format!(
                "HTTP/1.1 301 {REAL}\r\nLocation: /d\r\n{chunked}\r\n18\r\n{REAL}\r\n0\r\n\r\n"
            ),
            format!("HTTP/1.1 101 Go\r\n{upgrade}\r\n\x01\x18{REAL}"),
            "HTTP/1.1 200 OK\r\nContent-Encoding: deflate\r\n\r\nx\x01".into(),
        ];
        let pairs = requests.iter().flat_map(|it| answers.iter().map(move |answer| (it, answer)));
        let pairs = pairs.map(|(it, answer)| [it.as_bytes(), BETWEEN, answer.as_bytes()].concat());
        inputs(pairs.flat_map(|pair| [9, 0xff].map(|first| [&[first], &pair[..]].concat())))
    },
    run: |input, _| {
        let [first, rest @ ..] = input else { return };
        let at = memchr::memmem::find(rest, BETWEEN);
        let (sent, answer) =
            at.map_or((rest, &[][..]), |at| (&rest[..at], &rest[at + BETWEEN.len()..]));
        let step = if *first >= 0x80 { 4096 } else { usize::from(*first) + 1 };
        trial::run(sent, answer, step, *first >= 0x80).assert_keeps_the_key(sent);
    },
};
