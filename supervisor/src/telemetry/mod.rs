//! Takes records to OpenTelemetry, journald and Prometheus, from the daemon and from a lone `exec`.
//!
//! A `Feed` turns one run's records into what each wants, and queues that. A thread of its own
//! sends it, so that nothing else ever waits for a collector.

mod feed;
mod journald;
mod metrics;
mod otlp;
mod proto;
mod queue;
mod record;
mod scrape;
mod spans;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mcpbox_base::settings::TelemetrySettings;
use mcpbox_base::text::plural;
use mcpbox_records::Tap;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::task::{LocalSet, spawn_local};

pub use feed::Feed;
use metrics::Metrics;
use otlp::{Collector, Signal};
use queue::Queue;
pub use record::Record;

/// Clients kill a server 2 s after they have closed its input.
const LAST_WAIT: Duration = Duration::from_millis(1500);

pub struct Telemetry {
    exporters: Arc<Exporters>,
    stop: Arc<Notify>,
    thread: Option<JoinHandle<()>>,
}

type Export = Box<dyn FnOnce(&Runtime) + Send>;

/// It has its port and its secrets, and no thread yet. So privileges can still be dropped.
pub struct Prepared {
    telemetry: Telemetry,
    export: Option<Export>,
    /// Why metrics are not served, if they were to be.
    pub problem: Option<String>,
}

struct Exporters {
    with_arguments: bool,
    metrics: Metrics,
    logs: Option<Queue>,
    spans: Option<Queue>,
    journal: Option<Queue>,
}

impl Telemetry {
    /// With `is_shared`, no user gets more than half of a buffer.
    pub fn prepare(settings: &TelemetrySettings, is_shared: bool) -> Result<Prepared> {
        let metrics = Metrics::new();
        let queue = |name| Queue::new(settings.buffer, is_shared, metrics.dropped(name));
        let exporters = Arc::new(Exporters {
            with_arguments: settings.arguments,
            logs: settings.otlp.as_ref().map(|_| queue("otlp_logs")),
            spans: settings.otlp.as_ref().map(|_| queue("otlp_spans")),
            journal: settings.journald.as_ref().map(|_| queue("journald")),
            metrics,
        });
        let collector = settings
            .otlp
            .as_ref()
            .map(|url| Collector::new(url, &settings.otlp_headers))
            .transpose()?;
        let token = settings.prometheus_token.as_deref().map(scrape::Token::new).transpose()?;
        let listener = settings.prometheus.map(|address| {
            std::net::TcpListener::bind(address)
                .map_err(|error| format!("cannot serve metrics on {address}: {error}"))
        });
        let problem = listener.as_ref().and_then(|it| it.as_ref().err().cloned());
        let (own, journal) = (exporters.clone(), settings.journald.clone());
        let export = async move {
            if let Some(Ok(listener)) = listener {
                spawn_local(scrape::serve(listener, token, own.clone()));
            }
            let to_collector = async |queue: &Option<Queue>, signal| {
                if let Some((queue, collector)) = queue.as_ref().zip(collector.as_ref()) {
                    collector.export(queue, signal).await;
                }
            };
            let to_journal = async {
                if let Some((queue, socket)) = own.journal.as_ref().zip(journal.as_ref()) {
                    journald::export(queue, socket).await;
                }
                std::future::pending::<()>().await;
            };
            tokio::join!(
                to_collector(&own.logs, Signal::Logs),
                to_collector(&own.spans, Signal::Spans),
                to_journal
            );
        };
        let stop = Arc::new(Notify::new());
        let stopped = stop.clone().notified_owned();
        let export = async {
            tokio::select! {
                () = export => {}
                () = stopped => {}
            }
        };
        let export = Box::new(|runtime: &Runtime| LocalSet::new().block_on(runtime, export));
        let export = settings.is_on().then_some(export as _);
        Ok(Prepared { telemetry: Self { exporters, stop, thread: None }, export, problem })
    }

    /// `first` is any record of the run, and best its first.
    pub fn feed(&self, uid: u32, first: &Record) -> Feed {
        Feed::new(self.exporters.clone(), uid, first)
    }

    /// Sends what it can in a moment, and says what is left.
    pub fn finish(&self) -> Option<String> {
        let (Exporters { logs, spans, journal, .. }, deadline) =
            (&*self.exporters, Instant::now() + LAST_WAIT);
        let queues = || [logs, spans, journal].into_iter().flatten();
        queues().for_each(Queue::hurry);
        let left: u64 = queues().map(|queue| queue.left_at(deadline) as u64).sum();
        (left > 0)
            .then(|| format!("{} could not be exported in time", plural(left, "telemetry item")))
    }

    /// Ends its thread, which frees its port.
    pub fn stop(&mut self) {
        self.stop.notify_one();
        self.thread.take().map(JoinHandle::join);
    }

    /// For a supervisor that exports its own run.
    pub fn into_tap(self) -> Box<dyn Tap> {
        Box::new(OwnRun { telemetry: self, feed: None, dropped: 0 })
    }
}

impl Prepared {
    pub fn start(mut self) -> Result<Telemetry> {
        if let Some(export) = self.export {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let thread = std::thread::Builder::new().name("telemetry".into()).spawn(move || {
                let _ = nix::sys::signal::SigSet::all().thread_block();
                export(&runtime);
                runtime.shutdown_background();
            });
            self.telemetry.thread = Some(thread.context("cannot start a thread")?);
        }
        Ok(self.telemetry)
    }
}

struct OwnRun {
    telemetry: Telemetry,
    feed: Option<Feed>,
    dropped: u64,
}

impl Tap for OwnRun {
    fn send(&mut self, lines: &[u8]) {
        for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let is_taken = Record::parse(line).is_ok_and(|record| {
                let begin = || self.telemetry.feed(nix::unistd::geteuid().as_raw(), &record);
                self.feed.get_or_insert_with(begin).take(&record, line)
            });
            self.dropped += u64::from(!is_taken);
        }
    }

    fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.dropped)
    }

    fn finish(self: Box<Self>) -> Option<String> {
        self.telemetry.finish()
    }
}
