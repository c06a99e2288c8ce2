//! The line that each connection has to the supervisor: JSON messages, one on a line.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use crate::messages::{Report, Verdict};

/// More than any head can make of one.
const MAX_MESSAGE: u64 = 1 << 20;

/// Either end.
pub struct Lines(BufReader<UnixStream>);

impl Lines {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::with_capacity(1024, socket))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(message)?;
        bytes.push(b'\n');
        self.0.write_all(&bytes).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut bytes = Vec::new();
        (&mut self.0).take(MAX_MESSAGE).read_until(b'\n', &mut bytes).await?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}

pub(crate) type Question = (Report, oneshot::Sender<Verdict>);

/// The interceptor's end. A task of its own has the socket, so that one who stops waiting leaves no
/// verdict behind for the next.
#[derive(Clone)]
pub(crate) struct Line(pub mpsc::Sender<Question>);

impl Line {
    pub fn over(mut lines: Lines) -> Self {
        let (line, mut questions) = mpsc::channel::<Question>(1);
        tokio::spawn(async move {
            while let Some((report, answer)) = questions.recv().await {
                lines.send(&report).await?;
                let _ = answer.send(lines.receive().await?);
            }
            io::Result::Ok(())
        });
        Self(line)
    }

    pub async fn ask(&self, report: Report) -> Verdict {
        let (answer, verdict) = oneshot::channel();
        let _ = self.0.send((report, answer)).await;
        verdict.await.unwrap_or_else(|_| Verdict::Refuse("its supervisor does not answer".into()))
    }
}
