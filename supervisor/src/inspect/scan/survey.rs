//! Asks a server for everything that it defines, as a client of either protocol era.

use std::collections::{HashSet, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::catalog::{Catalog, MAX_BYTES, brief};

const MODERN: &str = "2026-07-28";
const LEGACY: &str = "2025-11-25";
const METHOD_NOT_FOUND: i64 = -32601;
/// An older server may never answer `server/discover`.
const PROBE: Duration = Duration::from_secs(10);
const GRACE: Duration = Duration::from_secs(2);
const STDERR_LINES: usize = 12;
/// Each list's method, the capability that announces it, and its key in a result.
const LISTS: [(&str, &str, &str); 4] = [
    ("tools/list", "tools", "tools"),
    ("prompts/list", "prompts", "prompts"),
    ("resources/list", "resources", "resources"),
    ("resources/templates/list", "resources", "resourceTemplates"),
];

pub struct Survey {
    /// Starts the server, confined.
    pub command: Command,
    /// How long to wait for each answer.
    pub timeout: Duration,
    pub max_pages: usize,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the server ended before it answered {0}")]
    Ended(&'static str),
    #[error("the server did not answer {0} in time")]
    Silent(&'static str),
    #[error("the server answered {0} with error {1}: {2}")]
    Refused(&'static str, i64, String),
    #[error("the server sent more than the limit of 64 MiB")]
    TooMuch,
}

impl Survey {
    /// For a command that has `--timeout`.
    pub fn run(self) -> Result<Catalog> {
        self.run_with_pid(": --timeout gives it longer").0
    }

    /// Also gives the process that was asked last. `advice` follows the error for a silent server.
    pub fn run_with_pid(mut self, advice: &str) -> (Result<Catalog>, Option<u32>) {
        let mut server = match Server::start(&mut self.command) {
            Ok(server) => server,
            Err(error) => return (Err(error), None),
        };
        let catalog = self.list_all(&mut server);
        let pid = server.child.id();
        let stderr = server.stop();
        let explain = |error: anyhow::Error| {
            let is_silent = matches!(error.downcast_ref(), Some(Failure::Silent(_)));
            anyhow!("{error:#}{}{stderr}", if is_silent { advice } else { "" })
        };
        (catalog.map_err(explain), Some(pid))
    }

    fn list_all(&mut self, server: &mut Server) -> Result<Catalog> {
        let (greeting, params) = self.open(server)?;
        let capabilities = greeting["capabilities"].clone();
        let mut catalog = Catalog::default();
        catalog.add_result(greeting)?;
        for (method, capability, key) in LISTS {
            // A client may ask for tools that were never announced.
            let is_announced = capabilities.get(capability).is_some();
            if !is_announced && capability != "tools" {
                continue;
            }
            let (mut params, mut cursors) = (params.clone(), HashSet::new());
            loop {
                let page = match server.ask(method, &params, self.timeout) {
                    Err(Failure::Refused(_, code, _))
                        if cursors.is_empty() && (code == METHOD_NOT_FOUND || !is_announced) =>
                    {
                        break;
                    }
                    page => page?,
                };
                ensure!(page[key].is_array(), "the answer to {method} has no `{key}` array");
                let cursor = page["nextCursor"].clone();
                catalog.add_result(page).with_context(|| format!("the answer to {method}"))?;
                if cursor.is_null() || cursor == "" {
                    break;
                }
                ensure!(cursors.insert(cursor.to_string()), "{method} repeats a cursor");
                let limit = self.max_pages;
                ensure!(cursors.len() < limit, "{method} has more than the limit of {limit} pages");
                params["cursor"] = cursor;
            }
        }
        Ok(catalog)
    }

    /// Returns the server's greeting, and the parameters that its era wants in every request.
    fn open(&mut self, server: &mut Server) -> Result<(Value, Value)> {
        let client = json!({ "name": "mcpbox", "version": env!("CARGO_PKG_VERSION") });
        let modern = json!({ "_meta": {
            "io.modelcontextprotocol/protocolVersion": MODERN,
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": client,
        }});
        let probe = server.ask("server/discover", &modern, PROBE.min(self.timeout));
        if let Some(greeting) = probe.as_ref().ok().filter(|it| it["capabilities"].is_object()) {
            return Ok((greeting.clone(), modern));
        }
        let hello = json!({ "protocolVersion": LEGACY, "capabilities": {}, "clientInfo": client });
        let mut answer = server.ask("initialize", &hello, self.timeout);
        // Some older servers exit on a method that they do not know. `exec` then answers what was
        // open with an error of its own, so an error may mean the same.
        let was_silent = matches!(probe, Err(Failure::Silent(_)));
        if !was_silent && matches!(answer, Err(Failure::Ended(_) | Failure::Refused(..))) {
            std::mem::replace(server, Server::start(&mut self.command)?).stop();
            answer = server.ask("initialize", &hello, self.timeout);
        }
        match answer {
            Ok(greeting) => {
                server.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
                Ok((greeting, json!({})))
            }
            // A modern server that was only slow to start.
            Err(Failure::Refused(..)) if was_silent => {
                Ok((server.ask("server/discover", &modern, self.timeout)?, modern))
            }
            Err(failure) => bail!(failure),
        }
    }
}

/// A thread serves each pipe, so that no wait outlasts its time-out.
struct Server {
    child: Child,
    requests: Sender<String>,
    messages: Receiver<Result<Value, Failure>>,
    stderr: JoinHandle<VecDeque<String>>,
    last_id: u64,
}

impl Server {
    fn start(command: &mut Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context("cannot start the server")?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            bail!("cannot reach the server's pipes");
        };
        let (requests, to_write) = mpsc::channel::<String>();
        thread::spawn(move || {
            to_write.iter().try_for_each(|line| stdin.write_all(line.as_bytes()))
        });
        let (read, messages) = mpsc::channel();
        thread::spawn(move || {
            let mut stdout = BufReader::new(stdout).take(MAX_BYTES + 1);
            for line in stdout.by_ref().split(b'\n').map_while(Result::ok) {
                if let Ok(message) = serde_json::from_str(&String::from_utf8_lossy(&line)) {
                    let _ = read.send(Ok(message));
                }
            }
            if stdout.limit() == 0 {
                let _ = read.send(Err(Failure::TooMuch));
            }
        });
        let stderr = thread::spawn(move || last_lines(stderr));
        Ok(Self { child, requests, messages, stderr, last_id: 0 })
    }

    /// A server that has gone shows as the end of its output.
    fn send(&self, message: &Value) {
        let _ = self.requests.send(format!("{message}\n"));
    }

    fn ask(
        &mut self,
        method: &'static str,
        params: &Value,
        wait: Duration,
    ) -> Result<Value, Failure> {
        self.last_id += 1;
        self.send(
            &json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }),
        );
        let start = Instant::now();
        loop {
            let left = wait.checked_sub(start.elapsed()).ok_or(Failure::Silent(method))?;
            let mut message = self.messages.recv_timeout(left).map_err(|error| match error {
                RecvTimeoutError::Timeout => Failure::Silent(method),
                RecvTimeoutError::Disconnected => Failure::Ended(method),
            })??;
            if message.get("method").is_some() {
                self.answer(&message);
            } else if message["id"] == self.last_id {
                let code = message["error"]["code"].as_i64().unwrap_or_default();
                let reason = brief(message["error"]["message"].as_str().unwrap_or_default());
                let result = message.get_mut("result").map(Value::take);
                return result.ok_or(Failure::Refused(method, code, reason));
            }
        }
    }

    fn answer(&self, request: &Value) {
        let Some(id) = request.get("id") else { return };
        let error = json!({ "code": METHOD_NOT_FOUND, "message": "mcpbox scan only lists" });
        self.send(&match request["method"].as_str() {
            Some("ping") => json!({ "jsonrpc": "2.0", "id": id, "result": {} }),
            _ => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
        });
    }

    /// Returns the end of its stderr, with a line break before each line.
    fn stop(mut self) -> String {
        drop(self.requests);
        if !within(GRACE, || !matches!(self.child.try_wait(), Ok(None))) {
            // `exec` passes this on, and then kills what is left of the tree.
            let _ = kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGTERM);
            if !within(GRACE * 5, || !matches!(self.child.try_wait(), Ok(None))) {
                let _ = self.child.kill();
                let _ = self.child.wait();
            }
        }
        let lines = within(GRACE, || self.stderr.is_finished()).then(|| self.stderr.join());
        lines.into_iter().flatten().flatten().map(|line| format!("\n  {line}")).collect()
    }
}

fn within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}

fn last_lines(stderr: impl Read) -> VecDeque<String> {
    let (mut stderr, mut lines, mut line) = (BufReader::new(stderr), VecDeque::new(), Vec::new());
    while let Ok(1..) = stderr.by_ref().take(4096).read_until(b'\n', &mut line) {
        if lines.len() == STDERR_LINES {
            lines.pop_front();
        }
        lines.push_back(super::evidence::shown(&String::from_utf8_lossy(&line), 400));
        line.clear();
    }
    lines
}
