//! A server's stderr: passed on under its ID at a bounded rate, and kept to explain a failure.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use mcpbox_base::stderr::{say, show};
use mcpbox_base::text::{cut, printable};
use tokio::sync::oneshot;

const LINE_BYTES: u64 = 4096;
const LINES_A_SECOND: u32 = 200;
const KEPT_LINES: usize = 8;
const KEPT_BYTES: usize = 300;

pub struct LastWords(oneshot::Receiver<VecDeque<Vec<u8>>>);

impl LastWords {
    pub fn follow(id: &str, pipe: OwnedFd, is_shown: bool) -> io::Result<Self> {
        let ((sender, receiver), id) = (oneshot::channel(), id.to_owned());
        // A thread, so that a flood takes no time from the other servers' messages.
        let read = move || sender.send(pass_on(&id, pipe.into(), is_shown));
        std::thread::Builder::new().name("server stderr".into()).spawn(read)?;
        Ok(Self(receiver))
    }

    /// A clause to follow the exit status, or nothing.
    pub async fn finish(self) -> String {
        let lines = tokio::time::timeout(Duration::from_secs(1), self.0).await;
        let lines = lines.into_iter().flatten().flatten().map(|line| {
            printable(&cut(String::from_utf8_lossy(&line).trim(), KEPT_BYTES)).into_owned()
        });
        match lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" | ") {
            words if words.is_empty() => words,
            words => format!(", after printing: {words}"),
        }
    }
}

fn pass_on(id: &str, pipe: File, is_shown: bool) -> VecDeque<Vec<u8>> {
    let (mut pipe, mut last) = (BufReader::with_capacity(64 << 10, pipe), VecDeque::new());
    let (mut since, mut shown, mut skipped) = (Instant::now(), 0, 0_u64);
    let admit_skipping = |skipped: u64| {
        if skipped > 0 {
            say(format!("left out {skipped} lines of {id}'s stderr"));
        }
    };
    let mut line = Vec::new();
    while let Ok(1..) = pipe.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line) {
        if is_shown {
            if since.elapsed() > Duration::from_secs(1) {
                admit_skipping(skipped);
                (since, shown, skipped) = (Instant::now(), 0, 0);
            }
            if shown < LINES_A_SECOND {
                shown += 1;
                show(&format!("[{id}] {}", String::from_utf8_lossy(&line).trim_end()));
            } else {
                skipped += 1;
            }
        }
        let spare = if last.len() == KEPT_LINES { last.pop_front() } else { None };
        last.push_back(std::mem::replace(&mut line, spare.unwrap_or_default()));
        line.clear();
    }
    admit_skipping(skipped);
    last
}
