//! A run's control channel: one JSON value to a line, of the types here.
//!
//! Each run listens in the state folder, for its own user and root, and never for a process that a
//! sandbox holds. A gateway gives its runs a socket of its own instead, on which it hears [`News`].

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mcpbox_base::dirs::open_folder;
use mcpbox_mcp::wire::OwnError;
use mcpbox_records::reader::{Position, Reader};
use mcpbox_records::store::{Store, make_private_folder};
use mcpbox_sandbox::tree::is_outside_sandboxes;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::stat::Mode;
use nix::unistd::{Pid, geteuid};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use crate::approvals::Approval;
use crate::tasks::{Owned, spawn_owned};

/// Holds the number of the descriptor that a gateway has passed on.
pub const DESCRIPTOR_VARIABLE: &str = "MCPBOX_CONTROL_FD";

const FOLDER: &str = "runs";
const MAX_REQUEST: u64 = 64 << 10;
const REQUEST_LIMIT: Duration = Duration::from_secs(5);
const STOP_LIMIT: Duration = Duration::from_millis(700);
const ENDED: &str = "the run has ended";
/// A run publishes its log within this time of making its socket.
const START_LIMIT: Duration = Duration::from_secs(60);

/// Which approvals `revoke` is about. `None` is all of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Meant(pub Option<Vec<Approval>>);

impl Meant {
    /// For the log.
    pub fn cause(&self) -> String {
        let what = self.0.as_deref().map_or("every approval".into(), |it| {
            format!("its right to {}", crate::approvals::listed(it))
        });
        format!("the user revoked {what}")
    }

    /// One that names no tool stands for that grant to any.
    pub fn covers(&self, it: &Approval) -> bool {
        let is_it = |meant: &Approval| {
            (meant.key, &meant.value) == (it.key, &it.value)
                && (meant.tool.is_none() || meant.tool == it.tool)
        };
        self.0.as_ref().is_none_or(|all| all.iter().any(is_it))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    /// Starts the server afresh, once it has no call to finish.
    Restart,
    /// The same, but a call that takes long is not waited for.
    Replace { why: String },
    /// Kills the server. The client's open requests get `why`.
    Stop { why: String },
    /// Takes up the server's policy and approvals as they now are, and `once` for as long as the run lasts.
    Allow { once: Vec<Approval>, cause: String },
    /// The same, without those of its own that `meant` covers.
    Revoke { meant: Meant },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
pub enum Reply {
    Done,
    /// Some of the change is in force only once the server has started again.
    NeedsRestart,
    Refused {
        why: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "news", rename_all = "snake_case")]
pub enum News {
    /// The error under this raw id is mcpbox's own. It is told before that error is written.
    Answered { id: String, error: OwnError },
    /// This line on stderr is mcpbox's own.
    Said { line: String },
    /// The user has stopped the server, so it is not to be started again.
    Stopped { why: String },
}

pub struct Asked {
    pub request: Request,
    /// The user who asks.
    pub by: String,
    pub reply: oneshot::Sender<Reply>,
}

pub struct Control {
    path: PathBuf,
    requests: mpsc::Receiver<Asked>,
    _accepting: Owned,
}

impl Control {
    pub fn listen(state: &Path, run: &str, key: &str) -> Result<Self> {
        let (folder, run) = (state.join(FOLDER), &format!("{run}.{}", tag_of(key)));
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
    pub async fn next(&mut self) -> Option<Asked> {
        self.requests.recv().await
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn answer(mut stream: tokio::net::UnixStream, run: mpsc::Sender<Asked>) {
    let ask = async {
        let peer = stream.peer_cred()?;
        ensure!([0, geteuid().as_raw()].contains(&peer.uid()), "this run is another user's");
        let is_outside = peer.pid().is_some_and(|pid| is_outside_sandboxes(Pid::from_raw(pid)));
        ensure!(is_outside, "a confined server may not control a run");
        let (mut line, mut limited) =
            (String::new(), BufReader::new((&mut stream).take(MAX_REQUEST)));
        tokio::time::timeout(REQUEST_LIMIT, limited.read_line(&mut line)).await??;
        let (sender, reply) = oneshot::channel();
        let by = crate::changes::user_of(peer.uid(), peer.pid().unwrap_or(0).cast_unsigned());
        run.send(Asked { request: serde_json::from_str(&line)?, by, reply: sender })
            .await
            .ok()
            .context(ENDED)?;
        reply.await.ok().context(ENDED)
    };
    let reply = ask.await.unwrap_or_else(|error| Reply::Refused { why: format!("{error:#}") });
    let _ = stream.write_all(&line_of(&reply)).await;
}

/// A short stand-in for a server's key, in the names of its runs' sockets.
fn tag_of(key: &str) -> String {
    crate::approvals::pending::id_of(key, "")
}

/// One of this user's live runs.
pub struct LiveRun {
    folder: Arc<File>,
    name: String,
}

impl LiveRun {
    /// Those of the server with this key.
    pub fn of(state: &Path, key: &str) -> Vec<Self> {
        Self::ending_with(state, &tag_of(key))
    }

    pub fn all(state: &Path) -> Vec<Self> {
        Self::ending_with(state, "")
    }

    fn ending_with(state: &Path, tag: &str) -> Vec<Self> {
        let path = state.join(FOLDER);
        let Ok(folder) = open_folder(&path).map(Arc::new) else { return Vec::new() };
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let runs = names
            .filter(|name| name.ends_with(tag))
            .map(|name| Self { folder: folder.clone(), name });
        runs.filter(|run| run.connect().is_ok()).collect()
    }

    pub fn id(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    pub fn ask(&self, request: &Request) -> Result<Reply> {
        Self::ask_on(self.connect()?, request, 2 * REQUEST_LIMIT)
    }

    /// A run that does not answer at once is killed, and its tree with it.
    pub fn stop(&self, why: String) -> Result<()> {
        let stream = self.connect()?;
        let peer = getsockopt(&stream, PeerCredentials)?;
        match Self::ask_on(stream, &Request::Stop { why }, STOP_LIMIT) {
            Ok(Reply::Refused { why }) if why != ENDED => bail!(why),
            Ok(_) => Ok(()),
            Err(_) if self.connect().is_err() => Ok(()),
            Err(_) => {
                // A socket can outlive the process that made it, whose number may be another's by now.
                let owner = fs::metadata(format!("/proc/{}", peer.pid())).map(|it| it.uid());
                ensure!(peer.pid() > 0 && owner.ok() == Some(peer.uid()), "it does not answer");
                Ok(kill(Pid::from_raw(peer.pid()), Signal::SIGKILL)?)
            }
        }
    }

    fn ask_on(mut stream: UnixStream, request: &Request, limit: Duration) -> Result<Reply> {
        stream.set_read_timeout(Some(limit))?;
        // One that refuses the caller does so without reading.
        let _ = stream.write_all(&line_of(request));
        let mut reply = serde_json::Deserializer::from_reader(std::io::BufReader::new(stream));
        Reply::deserialize(&mut reply).context("it has not answered yet")
    }

    fn connect(&self) -> std::io::Result<UnixStream> {
        // Its owner could otherwise keep root waiting, or lead it to another socket.
        let path = format!("/proc/self/fd/{}/{}", self.folder.as_raw_fd(), self.name);
        let handle = nix::fcntl::open(
            &*path,
            OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC,
            Mode::empty(),
        )?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_write_timeout(Some(STOP_LIMIT))?;
        socket.connect(&SockAddr::unix(format!("/proc/self/fd/{}", handle.as_raw_fd()))?)?;
        Ok(socket.into())
    }
}

/// A run that was killed leaves its socket behind.
fn remove_stale(state: &Path) {
    for entry in fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten() {
        let age =
            entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        let log =
            Store::new(state).log(&entry.path().file_stem().unwrap_or_default().to_string_lossy());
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
