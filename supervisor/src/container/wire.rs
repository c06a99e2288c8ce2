//! What a run and its container say to each other.
//!
//! The container connects a packet socket, and is handed a stream and the taint's file on it. The
//! stream has the run's requests, each with one reply. The packets are the container's [`Event`]s.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use mcpbox_decide::{Held, Holder, Observation, Rules};
use mcpbox_runtimes::container::Mounts;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// In the container's own folder.
pub const PROGRAM: &str = "mcpbox";
pub const SHARED: &str = "run";
pub const MARKERS: &str = "made";
/// In [`SHARED`].
pub const SOCKET: &str = "socket";

const MAX_BYTES: usize = 64 << 20;

/// The first request. Its reply is a [`Started`].
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub rules: Rules,
    pub startup: Held,
    pub mounts: Mounts,
    /// Of each mount's source.
    pub inodes: Vec<u64>,
    pub argv: Vec<OsString>,
    /// These add to the image's.
    pub env: BTreeMap<OsString, OsString>,
    pub proxies: BTreeMap<OsString, OsString>,
}

/// execve's errno if it failed, or else why there is no sandbox.
pub type Started = Result<Option<i32>, String>;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Grant(Holder, Held),
    Revoke(Holder),
    /// Its reply says whether all of them are in force.
    Replace(Box<Rules>),
    WakeOnNext,
    /// Its reply is a [`Drained`].
    Drain,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Drained {
    pub seen: Vec<Observation>,
    pub lost: u64,
    pub taint: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    /// There is something to drain.
    Wake,
    /// It comes with the peer's socket. The reply has the stream that replaces it, if one does.
    Opened { pid: u32, name: Option<String>, to: SocketAddr },
}

pub const KEPT: u8 = 0;
pub const REFUSED: u8 = 1;

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    let bytes = postcard::to_stdvec(message)?;
    Ok(stream.write_all(&[&u32::try_from(bytes.len())?.to_ne_bytes()[..], &bytes].concat())?)
}

pub fn receive<T: DeserializeOwned>(mut stream: &UnixStream) -> Result<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_ne_bytes(length) as usize;
    ensure!(length <= MAX_BYTES, "a message is too long");
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes)?;
    Ok(postcard::from_bytes(&bytes)?)
}
