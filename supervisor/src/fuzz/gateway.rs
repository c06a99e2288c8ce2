//! What `serve` reads: its clients' lines and headers, and `servers.json`. No server is started.

use std::fs;
use std::path::Path;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::text::printable;
use mcpbox_mcp::headers::mirrored;
use mcpbox_mcp::{json, scan};

use super::{Target, inputs, is_json};
use crate::gateway::config::Config;
use crate::gateway::trial;

const META: &str = r#""_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}"#;
const TOKEN: &str = "a-token-that-no-seed-has";

fn dirs(folder: &Path, servers: &[u8]) -> Dirs {
    fs::write(folder.join("servers.json"), servers).unwrap();
    Dirs { home: folder.into(), config: folder.into(), state: folder.join("state") }
}

fn requests() -> Vec<String> {
    let requests = [
        ("initialize", r#""protocolVersion":"2025-11-25","capabilities":{"roots":{}}"#),
        ("server/discover", META),
        ("tools/list", r#""cursor":"a""#),
        ("tools/call", r#""name":"a__b","arguments":{"region":"é"}"#),
        ("tools/call", r#""name":"search_tools","arguments":{"query":"a b","limit":2}"#),
        ("tools/call", r#""name":"call_tool","arguments":{"name":"a__b","arguments":{}}"#),
        ("resources/read", r#""uri":"mcpbox://a/file:///b""#),
        ("completion/complete", r#""ref":{"type":"ref/prompt","name":"a__b"}"#),
        ("logging/setLevel", r#""level":"debug""#),
        ("subscriptions/listen", &format!(r#""notifications":{{"toolsListChanged":true}},{META}"#)),
    ];
    let request = |(method, params)| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{{params}}}}}"#)
    };
    requests.map(request).into()
}

pub const GATEWAY: Target = Target {
    name: "gateway",
    seeds: |_| {
        let all = requests();
        let cancel =
            r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}"#;
        inputs(all.iter().map(|it| format!("{}\n{it}\n[{it},{cancel}]", all[0])))
    },
    run: |input, folder| {
        let dirs = dirs(folder, br#"{"mcpServers": {}}"#);
        for answer in trial::answers(dirs, input, input.len() % 2 == 0) {
            assert!(is_json(&answer) && !answer.contains('\n'), "{answer}");
        }
    },
};

/// Lines of `NAME:VALUE`, then a tool's definition and a request on a line each.
pub const HEADERS: Target = Target {
    name: "headers",
    seeds: |_| {
        let head = "host:[::1]:80\norigin:http://localhost:1\nauthorization:Bearer a\nmcp-name:=?base64?YQ==?=";
        let tool = r#"{"inputSchema":{"properties":{"region":{"type":"string","x-mcp-header":"Region"}}}}"#;
        inputs(requests().iter().map(|request| format!("{head}\n{tool}\n{request}")))
    },
    run: |input, _| {
        let mut lines = input.rsplit(|&byte| byte == b'\n');
        let (request, tool) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
        let header = |line: &[u8]| {
            let (name, value) = line.split_at(memchr::memchr(b':', line)?);
            Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?))
        };
        let given = HeaderMap::from_iter(lines.filter_map(header));
        let has_token = memchr::memmem::find(input, TOKEN.as_bytes()).is_some();
        assert!(has_token || !trial::admits(&given, TOKEN));

        let tool = str::from_utf8(tool).ok().filter(|tool| scan(tool.as_bytes()).is_ok());
        for message in scan(request).iter().flat_map(|line| &line.messages) {
            let Some(method) = message.method.filter(|it| json::text(it).is_some()) else {
                continue;
            };
            for header in mirrored(method, message.params.unwrap_or("{}"), tool) {
                header.agrees_with(given.get(&header.name).map(HeaderValue::as_bytes));
                let sent = header.encoded().map(|it| HeaderValue::from_str(&it).unwrap());
                assert!(header.agrees_with(sent.as_ref().map(HeaderValue::as_bytes)));
            }
        }
    },
};

pub const SERVERS: Target = Target {
    name: "servers",
    seeds: |_| {
        inputs([
            r#"{"version":1,"mcpServers":{"My Notes":{"command":"~/a","args":["${A:-b}"],"env":{"B":"1"},"cwd":"c","timeout":1.5}}}"#,
            r#"{"mcpServers":{"a":{"url":"https://a.test/mcp","headers":{"A":"${HOME}"},"type":"sse"}, /* c */ "b":{"disabled":true},}}"#,
        ])
    },
    run: |input, folder| {
        let Ok(config) = Config::load(&dirs(folder, input)) else { return };
        let is_safe =
            |id: &String| !id.contains(['/', ' ']) && !id.contains("__") && printable(id) == **id;
        assert!(config.servers.keys().all(is_safe));
    },
};
