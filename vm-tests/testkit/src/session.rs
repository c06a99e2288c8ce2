//! A client's end of a server's pipes. It uses no thread on the message path, so that it can time
//! calls, and reads only when asked, so that it can apply back-pressure.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::{Reply, WAIT_LIMIT, wait_until};

/// How a command ended.
#[derive(Debug)]
pub struct Exit {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    /// For a session, the lines that the test had not read.
    pub stdout: String,
    pub stderr: String,
}

impl Exit {
    /// Runs a command to its end, with no input.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Session::start(command, Stdio::piped()).close()
    }

    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.code == Some(0), "status {:?}\n{}{}", self.code, self.stdout, self.stderr);
        self
    }
}

pub struct Session {
    child: Child,
    input: Option<ChildStdin>,
    output: ChildStdout,
    partial_line: Vec<u8>,
    lines: VecDeque<Vec<u8>>,
    /// Messages that arrived while the test waited for another.
    passed_over: Vec<Value>,
    stderr: Arc<Mutex<Vec<u8>>>,
    stderr_reader: Option<JoinHandle<()>>,
    last_id: u64,
    /// The answer to each `roots/list`, if the test does not give one itself.
    roots: Option<Value>,
}

impl Session {
    pub fn spawn(mut command: Command) -> Self {
        Self::start(&mut command, Stdio::piped())
    }

    /// Gives the command this stderr, such as a terminal, in place of a pipe that is always read.
    pub fn spawn_with_stderr(mut command: Command, stderr: impl Into<Stdio>) -> Self {
        Self::start(&mut command, stderr.into())
    }

    /// As from a client of the command's own user. mcpbox takes a slower way with another's pipes.
    pub fn spawn_with_own_pipes(mut command: Command) -> Self {
        let [(stdin, input), (output, stdout)] = [(); 2].map(|()| {
            let (reader, writer) = std::io::pipe().expect("there is room for a pipe");
            fchmod(&reader, Mode::from_bits_retain(0o666)).expect("the pipe is ours");
            (OwnedFd::from(reader), OwnedFd::from(writer))
        });
        let mut child = run(command.stdin(stdin).stdout(stdout).stderr(Stdio::piped()));
        (child.stdin, child.stdout) = (Some(input.into()), Some(output.into()));
        Self::of(child)
    }

    fn start(command: &mut Command, stderr: Stdio) -> Self {
        Self::of(run(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr)))
    }

    fn of(mut child: Child) -> Self {
        let input = child.stdin.take().expect("stdin is piped");
        fcntl(&input, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("the pipe is open");
        let stderr = Arc::new(Mutex::new(Vec::new()));
        let stderr_reader = child.stderr.take().map(|mut pipe| {
            let stderr = Arc::clone(&stderr);
            thread::spawn(move || {
                let mut buffer = [0; 1 << 16];
                while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                    stderr.lock().unwrap().extend(&buffer[..length]);
                }
            })
        });
        Self {
            input: Some(input),
            output: child.stdout.take().expect("stdout is piped"),
            child,
            partial_line: Vec::new(),
            lines: VecDeque::new(),
            passed_over: Vec::new(),
            stderr,
            stderr_reader,
            last_id: 0,
            roots: None,
        }
    }

    #[track_caller]
    pub fn initialize(&mut self) -> Reply {
        self.initialize_with(json!({}))
    }

    #[track_caller]
    pub fn initialize_with(&mut self, capabilities: Value) -> Reply {
        let client = json!({ "name": "testkit", "version": "1" });
        let params = json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": client });
        let reply = self.request("initialize", params);
        assert!(reply.0["result"].is_object(), "{}\n{}", reply.0, self.stderr());
        self.notify("notifications/initialized", json!({}));
        reply
    }

    pub fn offer_root(&mut self, folder: &std::path::Path) {
        self.roots = Some(json!({ "roots": [{ "uri": format!("file://{}", folder.display()) }] }));
    }

    /// Calls a tool and waits for its result.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.begin_call(tool, arguments);
        self.reply(id)
    }

    /// Calls a tool, and returns the id to give to [`Self::reply`].
    #[track_caller]
    pub fn begin_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.begin("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Reply {
        let id = self.begin(method, params);
        self.reply(id)
    }

    #[track_caller]
    fn begin(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        self.send(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        id
    }

    #[track_caller]
    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(&json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    #[track_caller]
    pub fn reply(&mut self, id: impl Into<Value>) -> Reply {
        let id = id.into();
        Reply(self.receive(|message| message.get("method").is_none() && message["id"] == id))
    }

    /// Waits until the fixture has reached `{"op": "wait", "name": name}`.
    #[track_caller]
    pub fn reached(&mut self, name: &str) {
        self.receive(|m| m["method"] == "fixture/waiting" && m["params"]["name"] == name);
    }

    /// Lets the fixture go on from `{"op": "wait", "name": name}`.
    #[track_caller]
    pub fn release(&mut self, name: &str) {
        self.notify("fixture/release", json!({ "name": name }));
    }

    /// The first message that is `wanted`. The others are kept for later.
    #[track_caller]
    pub fn receive(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.passed_over.iter().position(&wanted) {
            return self.passed_over.remove(index);
        }
        loop {
            let line = self.receive_line();
            let message: Value = serde_json::from_str(&line)
                .unwrap_or_else(|error| panic!("stdout is not JSON ({error}): {line:.500}"));
            if wanted(&message) {
                return message;
            }
            if let Some(roots) = self.roots.clone().filter(|_| message["method"] == "roots/list") {
                self.send(&json!({ "jsonrpc": "2.0", "id": message["id"], "result": roots }));
            }
            self.passed_over.push(message);
        }
    }

    /// The next line, with its ending.
    #[track_caller]
    pub fn receive_line(&mut self) -> String {
        loop {
            if let Some(line) = self.lines.pop_front() {
                return String::from_utf8(line).expect("stdout is UTF-8");
            }
            if !self.read_more() {
                self.wait_for_stderr_to_end();
                self.fail("stdout ended");
            }
        }
    }

    #[track_caller]
    pub fn send(&mut self, message: &Value) {
        self.send_bytes(format!("{message}\n").as_bytes());
    }

    /// Writes all of `bytes`, and reads meanwhile if that is the only way on.
    #[track_caller]
    pub fn send_bytes(&mut self, mut bytes: &[u8]) {
        loop {
            bytes = &bytes[self.offer(bytes, Duration::ZERO)..];
            if bytes.is_empty() {
                return;
            }
            let input = self.input.as_ref().expect("stdin is open");
            let mut pipes = [
                PollFd::new(input.as_fd(), PollFlags::POLLOUT),
                PollFd::new(self.output.as_fd(), PollFlags::POLLIN),
            ];
            if !ready(&mut pipes, WAIT_LIMIT) {
                self.fail("timed out writing");
            }
            if pipes[1].any() == Some(true) {
                self.read_more();
            }
        }
    }

    /// Writes until the pipe has stayed full for `limit`, and returns how much it took.
    #[track_caller]
    pub fn offer(&mut self, bytes: &[u8], limit: Duration) -> usize {
        let mut input = self.input.as_ref().expect("stdin is open");
        let mut taken = 0;
        while taken < bytes.len() {
            match input.write(&bytes[taken..]) {
                Ok(length) => taken += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if !ready(&mut [PollFd::new(input.as_fd(), PollFlags::POLLOUT)], limit) {
                        break;
                    }
                }
                Err(error) => {
                    self.wait_for_stderr_to_end();
                    self.fail(&format!("cannot write: {error}"));
                }
            }
        }
        taken
    }

    /// False at the end of stdout.
    #[track_caller]
    fn read_more(&mut self) -> bool {
        if !ready(&mut [PollFd::new(self.output.as_fd(), PollFlags::POLLIN)], WAIT_LIMIT) {
            self.fail("timed out reading");
        }
        let mut buffer = [0; 1 << 14];
        let length = self.output.read(&mut buffer).expect("the pipe is readable");
        for piece in buffer[..length].split_inclusive(|&byte| byte == b'\n') {
            self.partial_line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.lines.push_back(std::mem::take(&mut self.partial_line));
            }
        }
        length > 0
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).expect("the child is not yet reaped");
    }

    /// What has arrived on stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.lock().unwrap()).into_owned()
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    /// Waits for the command to end by itself.
    #[track_caller]
    pub fn wait(mut self) -> Exit {
        while self.read_more() {}
        wait_until("the command exits", || !matches!(self.child.try_wait(), Ok(None)));
        self.wait_for_stderr_to_end();
        let mut stdout: String = self.passed_over.iter().map(|m| format!("{m}\n")).collect();
        for line in self.lines.iter().chain([&self.partial_line]) {
            stdout += &String::from_utf8_lossy(line);
        }
        let code = self.child.wait().expect("the child has exited").code();
        Exit { code, stdout, stderr: self.stderr() }
    }

    /// Closes stdin, as a client does, and waits for the end.
    #[track_caller]
    pub fn close(mut self) -> Exit {
        self.close_input();
        self.wait()
    }

    /// Closes, and signals a server that does not end by itself, as a client does.
    #[track_caller]
    pub fn stop(mut self) -> Exit {
        self.close_input();
        let limit = std::time::Instant::now() + Duration::from_secs(2);
        while matches!(self.child.try_wait(), Ok(None)) {
            if std::time::Instant::now() > limit {
                self.signal(Signal::SIGTERM);
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
        wait_until("the command exits", || !matches!(self.child.try_wait(), Ok(None)));
        // A bare server's children may hold its pipes for good.
        let code = self.child.wait().expect("the child has exited").code();
        Exit { code, stdout: String::new(), stderr: self.stderr() }
    }

    /// Closes, and expects status 0.
    #[track_caller]
    pub fn finish(self) -> Exit {
        self.close().success()
    }

    #[track_caller]
    fn wait_for_stderr_to_end(&self) {
        let reader = self.stderr_reader.as_ref();
        wait_until("stderr is closed", || reader.is_none_or(JoinHandle::is_finished));
    }

    #[track_caller]
    fn fail(&self, what: &str) -> ! {
        panic!(
            "{what}\npassed over: {:.2000}\nstderr: {:.4000}",
            json!(self.passed_over).to_string(),
            self.stderr()
        )
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

fn run(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
}

fn ready(pipes: &mut [PollFd], limit: Duration) -> bool {
    let timeout = PollTimeout::try_from(limit).expect("the time-out is short");
    poll(pipes, timeout).expect("the pipes can be polled") > 0
}
