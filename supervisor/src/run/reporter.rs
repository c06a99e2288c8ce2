//! Sends a run's records to the daemon, from a thread that alone ever waits for it.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use mcpbox_base::text::plural;
use mcpbox_daemon::Connection;
use mcpbox_daemon::messages::{Ask, MAX_REQUEST, Report};
use mcpbox_records::Tap;
use parking_lot::{Condvar, Mutex};

const MAX_BUFFERED: usize = 8 << 20;
/// Leaves room for the envelope and a path.
const MAX_BATCH: usize = MAX_REQUEST - 64 - libc::PATH_MAX as usize;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LAST_WAIT: Duration = Duration::from_secs(1);

pub struct Reporter(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// The run's state folder.
    folder: String,
}

#[derive(Default)]
struct State {
    /// A line stays until the daemon has acknowledged it.
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    dropped: u64,
    outage: Option<String>,
    is_ending: bool,
}

impl Reporter {
    pub fn start(socket: PathBuf, state: &std::path::Path) -> Result<Self> {
        let shared =
            Arc::new(Shared { folder: state.to_string_lossy().into(), ..Shared::default() });
        let own = shared.clone();
        let thread = std::thread::Builder::new().name("reporter".into());
        thread.spawn(move || own.send_all(&socket)).context("cannot start a thread")?;
        Ok(Self(shared))
    }
}

impl Shared {
    fn send_all(&self, socket: &std::path::Path) {
        let _ = nix::sys::signal::SigSet::all().thread_block();
        let (mut connection, mut first, mut pause) = (None, Vec::new(), FIRST_PAUSE);
        loop {
            let (lines, count) = self.next_batch();
            let first_line =
                lines.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
            let first_line = if first.is_empty() { first_line.to_vec() } else { Vec::new() };
            let sent = deliver(
                socket,
                &mut connection,
                &first,
                Report { lines, state: self.folder.clone(), ..Report::default() },
            );
            let mut state = self.state.lock();
            match sent {
                Ok(dropped) => {
                    state.bytes -= state.lines.drain(..count).map(|line| line.len()).sum::<usize>();
                    state.dropped += dropped;
                    first.extend(first_line);
                    pause = FIRST_PAUSE;
                    self.changed.notify_all();
                }
                Err(error) => {
                    connection = None;
                    if pause == FIRST_PAUSE {
                        state.outage = Some(format!("{error:#}"));
                    }
                    let is_ending = state.is_ending;
                    self.changed.wait_while_for(&mut state, |it| it.is_ending == is_ending, pause);
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
        }
    }

    fn next_batch(&self) -> (Vec<u8>, usize) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.lines.is_empty());
        let (mut batch, mut count) = (Vec::new(), 0);
        while let Some(line) =
            state.lines.get(count).filter(|it| batch.len() + it.len() <= MAX_BATCH)
        {
            batch.extend_from_slice(line);
            count += 1;
        }
        (batch, count)
    }
}

/// Gives how many of the records the daemon had to drop.
fn deliver(
    socket: &std::path::Path,
    connection: &mut Option<Connection>,
    first: &[u8],
    report: Report,
) -> Result<u64> {
    let connection = match connection {
        Some(connection) => connection,
        None => {
            let connection = connection.insert(Connection::open(socket)?);
            if !first.is_empty() {
                connection
                    .ask(Ask::Report(Report { resumes: first.into(), ..Report::default() }), &[])?;
            }
            connection
        }
    };
    Ok(connection.ask(Ask::Report(report), &[])?.0.dropped)
}

impl Tap for Reporter {
    fn send(&mut self, lines: &[u8]) {
        let mut state = self.0.state.lock();
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            if line.len() > MAX_BATCH || state.bytes + line.len() > MAX_BUFFERED {
                state.dropped += 1;
            } else {
                state.bytes += line.len();
                state.lines.push_back(line.into());
            }
        }
        self.0.changed.notify_all();
    }

    fn take_outage(&mut self) -> Option<String> {
        let why = self.0.state.lock().outage.take()?;
        Some(format!(
            "lost touch with the daemon ({why}). This log is whole, but what the daemon had not yet \
             exported is missing there"
        ))
    }

    fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.0.state.lock().dropped)
    }

    fn finish(self: Box<Self>) -> Option<String> {
        let mut state = self.0.state.lock();
        state.is_ending = true;
        self.0.changed.notify_all();
        self.0.changed.wait_while_for(&mut state, |state| !state.lines.is_empty(), LAST_WAIT);
        let left = state.lines.len() as u64;
        (left > 0).then(|| format!("{} did not reach the daemon", plural(left, "record")))
    }
}
