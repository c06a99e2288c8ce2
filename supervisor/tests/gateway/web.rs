//! A plain HTTP client for `serve --http`, which can send what no SDK would.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use mcpbox_testkit::{Session, Value, WAIT_LIMIT, json};

use crate::stage::{MODERN, Stage, hello, modern, said};

const TOKEN: &str = "sesame";

pub struct Endpoint {
    pub gateway: Session,
    pub address: String,
}

pub struct Response {
    pub status: u16,
    pub session: Option<String>,
    body: BufReader<TcpStream>,
}

/// A request whose response has not been read.
pub struct Pending(TcpStream);

impl Endpoint {
    /// With a token, since a test need not be the gateway's user.
    pub fn start(stage: &Stage, flags: &[&str]) -> Self {
        let mut command = stage.mcpbox(&[&["serve", "--http", "0"], flags].concat());
        command.env("MCPBOX_TOKEN", TOKEN);
        Self::of(command)
    }

    pub fn without_token(stage: &Stage, flags: &[&str]) -> Self {
        Self::of(stage.mcpbox(&[&["serve", "--http", "0"], flags].concat()))
    }

    pub fn of(command: Command) -> Self {
        let gateway = Session::spawn(command);
        said(&gateway, "/mcp\n");
        let stderr = gateway.stderr();
        let address = stderr.split_once("http://").and_then(|(_, rest)| rest.split_once('/'));
        Self { address: address.unwrap().0.replace("0.0.0.0", "127.0.0.1"), gateway }
    }

    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    pub fn send(&self, method: &str, headers: &[(&str, &str)], body: &str) -> Response {
        self.begin(method, headers, body).response()
    }

    /// A header that is given replaces the usual one. HTTP/1.0 keeps the reply free of chunks.
    pub fn begin(&self, method: &str, headers: &[(&str, &str)], body: &str) -> Pending {
        let length = body.len().to_string();
        let authorization = format!("Bearer {TOKEN}");
        let usual = [
            ("Authorization", &*authorization),
            ("Host", &*self.address),
            ("Content-Type", "application/json"),
            ("Content-Length", &length),
        ];
        let usual = usual.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let head: String =
            usual.chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        stream.write_all(format!("{method} /mcp HTTP/1.0\r\n{head}\r\n{body}").as_bytes()).unwrap();
        Pending(stream)
    }

    pub fn initialize(&self, headers: &[(&str, &str)]) -> Response {
        self.send("POST", headers, &request("initialize", hello()).to_string())
    }

    pub fn open(&self) -> String {
        self.initialize(&[]).session.unwrap()
    }

    pub fn post(&self, session: &str, message: &Value) -> Response {
        self.send("POST", &[("Mcp-Session-Id", session)], &message.to_string())
    }

    pub fn modern_call(&self, params: Value, more: &[(&str, &str)]) -> Response {
        let name = params["name"].as_str().unwrap().to_owned();
        let usual =
            [("MCP-Protocol-Version", MODERN), ("Mcp-Method", "tools/call"), ("Mcp-Name", &name)];
        let usual =
            usual.into_iter().filter(|(name, _)| more.iter().all(|(given, _)| given != name));
        let headers: Vec<_> = usual.chain(more.iter().copied()).collect();
        self.send("POST", &headers, &request("tools/call", modern(params)).to_string())
    }
}

impl Pending {
    pub fn response(self) -> Response {
        let mut body = BufReader::new(self.0);
        let head: Vec<_> =
            (&mut body).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
        let session =
            head.iter().find_map(|line| line.strip_prefix("mcp-session-id: ").map(Into::into));
        Response { status: head[0][9..12].parse().unwrap(), session, body }
    }
}

impl Response {
    /// The body, or the next event.
    #[track_caller]
    pub fn message(&mut self) -> Value {
        let mut lines = (&mut self.body).lines().map(Result::unwrap);
        lines
            .find_map(|line| serde_json::from_str(line.trim_start_matches("data: ")).ok())
            .unwrap_or_default()
    }
}

/// Every request has the id 1, so that nothing but the gateway keeps them apart.
pub fn request(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
}
