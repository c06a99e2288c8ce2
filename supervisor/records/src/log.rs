//! The message path's side of a run's log.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use mcpbox_base::settings::Settings;
use mcpbox_mask::Masker;
use nix::sys::signal::SigSet;
use serde_json::Value;
use tokio::sync::watch;

use super::file::LogFile;
use super::queue::{Entry, Queue};
use super::record::{CallRef, CallStart, Event, Ruling, RunStart};
use super::room::Room;
use super::store::{self, Store};
use super::writer::{self, Setup};
use super::{Tap, args};

/// Longer arguments are cut down at once, so that the queue never holds them.
const MAX_QUEUED_ARGS: usize = 32 << 10;
/// For tool names, methods and ids.
const MAX_NAME: usize = 256;

pub struct LogOptions<'a> {
    /// Must exist.
    pub state_dir: &'a Path,
    pub server: &'a str,
    pub settings: &'a Settings,
    pub events_socket: Option<&'a Path>,
    pub taps: Vec<Box<dyn Tap>>,
    pub masker: Arc<Masker>,
}

pub struct Log {
    run: String,
    queue: Arc<Queue>,
    masker: Arc<Masker>,
    failure: watch::Receiver<Option<String>>,
    failure_seen: AtomicBool,
    writer: Option<JoinHandle<Result<()>>>,
}

impl Log {
    pub fn create(options: LogOptions) -> Result<Self> {
        let store = Store::new(options.state_dir);
        let run = ulid::Ulid::generate().to_string();
        store::make_private_folder(&store.logs)?;
        let path = store.unpublished_log(&run);
        let settings = options.settings.log.clone();
        let room = Room::new(options.state_dir, options.server, &settings);
        let file = LogFile::new(store::create_private_file(&path)?, settings.max_run_size, room)
            .inspect_err(|_| drop(std::fs::remove_file(&path)))
            .with_context(|| format!("cannot start a log in {}", store.logs.display()))?;

        let queue = Arc::new(Queue::default());
        let masker = options.masker;
        let (report_failure, failure) = watch::channel(None);
        let setup = Setup {
            store,
            run: run.clone(),
            server: options.server.to_owned(),
            settings,
            events_socket: options.events_socket.map(Path::to_owned),
            taps: options.taps,
            masker: Arc::clone(&masker),
            failure: report_failure,
        };
        let records = Arc::clone(&queue);
        let writer = thread::Builder::new().name("log".into()).spawn(move || {
            // Signals are the supervisor's, and SIGXFSZ must become an error rather than kill it.
            let _ = SigSet::all().thread_block();
            writer::run(setup, file, &records)
        });
        let writer = Some(writer.context("cannot start the log's thread")?);
        Ok(Self { run, queue, masker, failure, failure_seen: AtomicBool::new(false), writer })
    }

    pub fn run_id(&self) -> &str {
        &self.run
    }

    /// Keeps records back until [`Self::begin`], for a run that does not know its version yet.
    pub fn hold(&self) {
        self.queue.hold();
    }

    /// Writes the first record.
    pub fn begin(&self, time: SystemTime, start: RunStart) {
        self.queue.release(time, Entry::Event(Event::RunStart(Box::new(start))));
    }

    pub fn record(&self, time: SystemTime, mut event: Event) {
        let (calls, text_bytes) = match &mut event {
            Event::Call(call) => (&mut call.calls[..], MAX_QUEUED_ARGS),
            Event::Result(result) => (&mut result.calls[..], 0),
            Event::File(operation)
            | Event::Exec(operation)
            | Event::Net(operation)
            | Event::Http(operation)
            | Event::Syscall(operation) => {
                let optional = [&operation.to, &operation.fix].into_iter().flatten();
                let bytes = operation.target.len() + optional.map(String::len).sum::<usize>();
                (&mut operation.calls[..], bytes)
            }
            Event::Detection(detection) => (&mut [][..], detection.detail.len()),
            Event::ToolSeen(seen) => (&mut [][..], seen.findings.len() * MAX_NAME),
            Event::ToolChanged(change) => {
                (&mut [][..], change.fields.iter().map(String::len).sum())
            }
            _ => (&mut [][..], 0),
        };
        calls.iter_mut().for_each(|call| self.clean(call));
        let bytes = text_bytes + size_of_val(calls);
        self.queue.push(time, Entry::Event(event), bytes);
    }

    pub fn call(
        &self,
        time: SystemTime,
        mut call: Arc<CallRef>,
        method: &str,
        raw_args: &str,
        ruling: Option<Ruling>,
    ) {
        self.clean(&mut call);
        let method = self.masker.name(method, MAX_NAME).into_owned();
        if raw_args.len() > MAX_QUEUED_ARGS {
            let args = args::summarise(raw_args, &self.masker);
            return self
                .record(time, Event::Call(CallStart { calls: vec![call], method, args, ruling }));
        }
        let bytes = raw_args.len() + size_of::<CallRef>() + call.tool.len();
        self.queue.push(
            time,
            Entry::RawCall { call, method, args: raw_args.to_owned(), ruling },
            bytes,
        );
    }

    /// The client chooses a call's name and id, so either can be huge.
    fn clean(&self, call: &mut Arc<CallRef>) {
        let tool = self.masker.name(&call.tool, MAX_NAME);
        let text_id = call.id.as_str().map(|id| self.masker.name(id, MAX_NAME));
        if tool != call.tool || text_id.as_deref() != call.id.as_str() {
            let id = text_id.map_or_else(|| call.id.clone(), Value::from);
            *call = Arc::new(CallRef { n: call.n, id, tool: tool.into_owned() });
        }
    }

    /// Resolves, with a message for the user, when the run must stop for want of a log.
    pub async fn failed(&self) -> String {
        let mut failure = self.failure.clone();
        let message = failure.wait_for(Option::is_some).await.ok().and_then(|seen| seen.clone());
        self.failure_seen.store(true, Ordering::Relaxed);
        message.unwrap_or_else(|| "the log's writer stopped".into())
    }

    /// Takes no more records, and begins what `finish` waits for.
    pub fn close(&self) {
        self.queue.close();
    }

    /// Writes what is left and syncs it. Also returns a failure that `failed` has not yet told.
    pub fn finish(mut self) -> Result<()> {
        self.stop_writer()?;
        let untold = self.failure.borrow().clone();
        match untold {
            Some(message) if !*self.failure_seen.get_mut() => Err(anyhow!(message)),
            _ => Ok(()),
        }
    }

    fn stop_writer(&mut self) -> Result<()> {
        self.close();
        let Some(writer) = self.writer.take() else { return Ok(()) };
        writer.join().map_err(|_| anyhow!("the log's writer stopped"))?
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let _ = self.stop_writer();
    }
}
