//! A run's control channel: one JSON value to a line, of the types here.
//!
//! Each run listens in the state folder, for its own user and root, and never for a process that a
//! sandbox holds. A gateway gives its runs a socket of its own instead, on which it hears [`News`].

#![allow(unsafe_code)]

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcpbox_base::dirs::open_folder;
use mcpbox_mcp::wire::OwnError;
use mcpbox_records::reader::{Position, Reader};
use mcpbox_records::store::{Store, make_private_folder};
use mcpbox_sandbox::tree::is_outside_sandboxes;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{Pid, geteuid};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use crate::tasks::{Owned, spawn_owned};

/// Holds the number of the descriptor that a gateway has passed on.
pub const DESCRIPTOR_VARIABLE: &str = "MCPBOX_CONTROL_FD";

const FOLDER: &str = "runs";
const MAX_REQUEST: u64 = 64 << 10;
const REQUEST_LIMIT: Duration = Duration::from_secs(5);
/// A run publishes its log within this time of making its socket.
const START_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    /// Starts the server afresh, once it has no call to finish.
    Restart,
    /// Kills the server. The client's open requests get `why`.
    Stop { why: String },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
pub enum Reply {
    Done,
    Refused { why: String },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "news", rename_all = "snake_case")]
pub enum News {
    /// The error under this raw id is mcpbox's own. It is told before that error is written.
    Answered { id: String, error: OwnError },
    /// This line on stderr is mcpbox's own.
    Said { line: String },
}

pub struct Control {
    path: PathBuf,
    requests: mpsc::Receiver<(Request, oneshot::Sender<Reply>)>,
    _accepting: Owned,
}

impl Control {
    pub fn listen(state: &Path, run: &str) -> Result<Self> {
        let folder = state.join(FOLDER);
        make_private_folder(&folder)?;
        remove_stale(state);
        // By way of the folder's descriptor, since a socket's path may not be long.
        let (opened, path) = (open_folder(&folder)?, folder.join(run));
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{run}", opened.as_raw_fd()))
            .or_else(|_| UnixListener::bind(&path))
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        let (sender, requests) = mpsc::channel(1);
        let _accepting = spawn_owned(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(spawn_local(answer(stream, sender.clone()))),
                    Err(_) => tokio::time::sleep(REQUEST_LIMIT).await,
                }
            }
        });
        Ok(Self { path, requests, _accepting })
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Option<(Request, oneshot::Sender<Reply>)> {
        self.requests.recv().await
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn answer(
    mut stream: tokio::net::UnixStream,
    run: mpsc::Sender<(Request, oneshot::Sender<Reply>)>,
) {
    let ask = async {
        let peer = stream.peer_cred()?;
        ensure!([0, geteuid().as_raw()].contains(&peer.uid()), "this run is another user's");
        let is_outside = peer.pid().is_some_and(|pid| is_outside_sandboxes(Pid::from_raw(pid)));
        ensure!(is_outside, "a confined server may not control a run");
        let (mut line, mut limited) =
            (String::new(), BufReader::new((&mut stream).take(MAX_REQUEST)));
        tokio::time::timeout(REQUEST_LIMIT, limited.read_line(&mut line)).await??;
        let (sender, reply) = oneshot::channel();
        run.send((serde_json::from_str(&line)?, sender)).await.ok().context("the run has ended")?;
        reply.await.context("the run has ended")
    };
    let reply = ask.await.unwrap_or_else(|error| Reply::Refused { why: format!("{error:#}") });
    let _ = stream.write_all(&line_of(&reply)).await;
}

/// A run that was killed leaves its socket behind.
fn remove_stale(state: &Path) {
    for entry in fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten() {
        let age =
            entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        let log = Store::new(state).log(&entry.file_name().to_string_lossy());
        let has_ended = || match Reader::open(&log, Position::default()) {
            Ok(reader) => !reader.live,
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        if age > Some(START_LIMIT) && has_ended() {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn line_of(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

/// A run's end of the socket that its gateway gave it.
#[derive(Clone)]
pub struct Gateway(Arc<Mutex<UnixStream>>);

impl Gateway {
    /// It must come before the process opens a socket of its own.
    pub fn inherited() -> Option<Self> {
        let number = std::env::var(DESCRIPTOR_VARIABLE).ok()?.parse().ok().filter(|it| *it > 2)?;
        fs::metadata(format!("/proc/self/fd/{number}"))
            .ok()
            .filter(|it| it.file_type().is_socket())?;
        // SAFETY: it is open, and nothing else owns it, since this process has made no socket yet.
        let socket = unsafe { OwnedFd::from_raw_fd(number) };
        fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
        Some(Self(Arc::new(Mutex::new(socket.into()))))
    }

    /// The gateway reads for as long as it lives, so this does not wait long.
    pub fn tell(&self, news: &News) {
        let _ = self.0.lock().write_all(&line_of(news));
    }
}
