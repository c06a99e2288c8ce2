//! Reads responses, and only a few long ones at a time. A reader that then waits for the client
//! keeps its turn, so the rest stay in their sockets.

use std::cell::Cell;
use std::io;
use std::ops::Deref;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{LocalBoxStream, try_unfold};
use mcpbox_mcp::MAX_MESSAGE_BYTES;
use reqwest::Response;
use sse_stream::{Sse, SseByteStream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// A message needs a turn to be read past this.
const SHORT: usize = 16 << 10;
/// A response that is silent for this long lets another have its turn.
const SILENCE: Duration = Duration::from_secs(1);

static TURNS: Semaphore = Semaphore::const_new(8);

pub type Events = LocalBoxStream<'static, Result<Sse>>;

pub struct Body {
    bytes: Vec<u8>,
    _progress: Progress,
}

/// How far one message has been read.
#[derive(Default)]
struct Progress {
    bytes: Cell<usize>,
    turn: Cell<Option<SemaphorePermit<'static>>>,
}

impl Progress {
    async fn next(&self, response: &mut Response) -> io::Result<Option<Bytes>> {
        let chunk = match timeout(SILENCE, response.chunk()).await {
            Ok(chunk) => chunk,
            Err(_) => {
                self.turn.take();
                response.chunk().await
            }
        };
        let chunk = chunk.map_err(|_| io::Error::other("the connection broke"))?;
        self.bytes.update(|bytes| bytes + chunk.as_ref().map_or(0, Bytes::len));
        if self.bytes.get() > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("a message is longer than the limit of 64 MiB"));
        }
        let turn = match self.turn.take() {
            None if self.bytes.get() > SHORT => TURNS.acquire().await.ok(),
            turn => turn,
        };
        self.turn.set(turn);
        Ok(chunk)
    }
}

pub async fn body_of(mut response: Response) -> Result<Body> {
    let (mut bytes, progress) = (Vec::new(), Progress::default());
    while let Some(chunk) = progress.next(&mut response).await? {
        bytes.extend_from_slice(&chunk);
    }
    Ok(Body { bytes, _progress: progress })
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

pub fn events_of(response: Response) -> Events {
    let progress = Rc::new(Progress::default());
    let chunks = try_unfold((response, progress.clone()), async |(mut response, progress)| {
        // The last event has been passed on, or its successor would not be asked for.
        if progress.bytes.get() == 0 {
            progress.turn.take();
        }
        let chunk = progress.next(&mut response).await?;
        io::Result::Ok(chunk.map(|chunk| (chunk, (response, progress))))
    });
    let events = SseByteStream::new(chunks).map(move |event| {
        progress.bytes.set(0);
        event.map_err(|error| anyhow!("{error}"))
    });
    events.boxed_local()
}
