//! The interceptor: a process that stands between a server and the hosts that have a key or a rule.
//!
//! It reads a hostile server's bytes and holds keys, so it has no files and can open no socket. Its
//! supervisor hands it each connection with both ends made, and judges each request. [`messages`]
//! has all that passes between the two.

#![forbid(unsafe_code)]

mod authority;
mod body;
mod confine;
mod connection;
mod exchange;
mod framing;
mod head;
mod keys;
pub mod line;
pub mod messages;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
#[cfg(any(test, feature = "trial"))]
pub mod trial;
mod websocket;

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use mcpbox_sandbox::packet;
use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};

pub use authority::Authority;
use connection::Shared;
use line::{Line, Lines};
use messages::{Connection, Settings};

type Error = Box<dyn std::error::Error + Send + Sync>;

/// The whole process. Its [`Settings`] come on stdin. Its stdout is the socket on which connections
/// come, and it ends when that closes.
pub fn main() -> Result<()> {
    // A client may have left descriptors open, which mcpbox has inherited.
    mcpbox_sandbox::tree::close_all_but(&[0, 1, 2])?;
    let control = io::stdout().as_fd().try_clone_to_owned()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    confine::this_process()?;
    let mut settings = Vec::new();
    io::stdin().read_to_end(&mut settings)?;
    // The parser's own error could quote a key.
    let settings: Option<Settings> = serde_json::from_slice(&settings).ok();
    let shared = Arc::new(Shared::new(settings.context("no settings came")?)?);
    runtime.block_on(async {
        let control = UnixStream::from_std(control.into())?;
        loop {
            let receive = || Ok(packet::receive(&control)?);
            let (message, sockets) = control.async_io(Interest::READABLE, receive).await?;
            if message.is_empty() {
                return Ok(());
            }
            // Fewer come if this process has no descriptors left. The server then sees a close.
            if let Ok(sockets) = sockets.try_into() {
                tokio::spawn(take(shared.clone(), sockets));
            }
        }
    })
}

async fn take(shared: Arc<Shared>, [near, far, line]: [OwnedFd; 3]) -> Result<(), Error> {
    let (near, far) = (UnixStream::from_std(near.into())?, TcpStream::from_std(far.into())?);
    let mut lines = Lines::new(UnixStream::from_std(line.into())?);
    let connection: Connection = lines.receive().await?;
    connection::carry(shared, connection, near, far, Line::over(lines)).await
}
