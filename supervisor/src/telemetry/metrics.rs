//! The Prometheus endpoint. Every label has a fixed set of values, or a bounded one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

use super::{Exporters, Record};

const MAX_SERVERS: usize = 200;
/// So that one user cannot use up the names.
const MAX_SERVERS_EACH: usize = 50;
const MAX_SCRAPES: usize = 16;
const SCRAPE_LIMIT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    calls: Family<Labels, Counter>,
    verdicts: Family<Labels, Counter>,
    latency: Family<Labels, Histogram, fn() -> Histogram>,
    lost: Family<Labels, Counter>,
    dropped: Family<Labels, Counter>,
    sandboxes: Family<Labels, Gauge>,
    trust: Family<Labels, Gauge>,
    /// Each name in use, with the user who brought it.
    servers: Mutex<HashMap<String, u32>>,
}

/// Counts as a sandbox for as long as it lives.
pub struct RunMetrics {
    server: String,
    live: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let (calls, verdicts, lost, dropped, sandboxes, trust, servers) = Default::default();
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let (registry, latency) =
            (Registry::with_prefix("mcpbox"), Family::new_with_constructor(buckets));
        let mut this =
            Self { registry, calls, verdicts, latency, lost, dropped, sandboxes, trust, servers };
        let all = &mut this.registry;
        all.register("calls", "Calls that have ended", this.calls.clone());
        all.register("verdicts", "Verdicts on operations, calls and tools", this.verdicts.clone());
        all.register("call_duration_seconds", "From request to response", this.latency.clone());
        all.register("lost_records", "Records that are missing from runs' logs", this.lost.clone());
        all.register("export_dropped", "Items that an exporter did not get", this.dropped.clone());
        all.register("sandboxes", "Live runs", this.sandboxes.clone());
        all.register("trust", "The latest trust score, from 0 to 1000", this.trust.clone());
        this
    }

    pub fn dropped(&self, exporter: &str) -> Counter {
        self.dropped.get_or_create(&vec![("exporter", exporter.into())]).clone()
    }

    pub fn of_run(&self, uid: u32, first: &Record) -> RunMetrics {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        let name: String =
            first.server.chars().take(80).map(|it| if is_plain(it) { it } else { '_' }).collect();
        let mut servers = self.servers.lock();
        let own = servers.values().filter(|user| **user == uid).count();
        if own < MAX_SERVERS_EACH && servers.len() < MAX_SERVERS {
            servers.entry(name.clone()).or_insert(uid);
        }
        let server = if servers.contains_key(&name) { name } else { "_other".into() };
        // At zero from the start, so that the first loss shows as an increase.
        drop(self.lost.get_or_create(&vec![("server", server.clone())]));
        let live =
            self.sandboxes.get_or_create(&vec![("engine", first.engine_label().into())]).clone();
        live.inc();
        RunMetrics { server, live }
    }

    pub fn count(&self, run: &RunMetrics, record: &Record) {
        let labels = |more: &[(&'static str, &str)]| -> Labels {
            [("server", &*run.server)]
                .iter()
                .chain(more)
                .map(|(name, it)| (*name, it.to_string()))
                .collect()
        };
        // A counter that wrapped would read as a reset.
        let count = record.count.unwrap_or(1).min(u32::MAX.into());
        if let Some(verdict) = record.verdict_label() {
            self.verdicts
                .get_or_create(&labels(&[("type", record.kind_label()), ("verdict", verdict)]))
                .inc_by(count);
        }
        if record.kind == "lost" {
            self.lost.get_or_create(&labels(&[])).inc_by(count);
        } else if record.kind == "result" {
            self.calls.get_or_create(&labels(&[("outcome", record.outcome_label())])).inc();
            self.latency
                .get_or_create(&labels(&[]))
                .observe(record.duration_us.unwrap_or(0) as f64 / 1e6);
            record.trust.map(|trust| self.trust.get_or_create(&labels(&[])).set(trust.into()));
        }
    }
}

impl Drop for RunMetrics {
    fn drop(&mut self) {
        self.live.dec();
    }
}

pub async fn serve(
    listener: std::net::TcpListener,
    exporters: Arc<Exporters>,
) -> std::io::Result<()> {
    listener.set_nonblocking(true)?;
    let (listener, places) =
        (tokio::net::TcpListener::from_std(listener)?, Arc::new(Semaphore::new(MAX_SCRAPES)));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let exporters = exporters.clone();
        let service = service_fn(move |request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(page(&exporters.metrics, request.uri().path())))
        });
        let scrape =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::task::spawn_local(async move {
            let _ = tokio::time::timeout(SCRAPE_LIMIT, scrape).await;
            drop(place);
        });
    }
    Ok(())
}

fn page(metrics: &Metrics, path: &str) -> Response<String> {
    let mut page = Response::new(String::new());
    if path == "/metrics"
        && prometheus_client::encoding::text::encode(page.body_mut(), &metrics.registry).is_ok()
    {
        page.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(OPEN_METRICS));
    } else {
        *page.status_mut() = StatusCode::NOT_FOUND;
    }
    page
}
