//! The Prometheus metrics. Every label has a fixed set of values, or a bounded one.

use std::collections::HashMap;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Record;

const MAX_SERVERS: usize = 200;
/// So that one user cannot use up the names.
const MAX_SERVERS_EACH: usize = 50;
const OTHER: &str = "_other";

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    named: View,
    /// Has every server as `_other`.
    nameless: View,
    dropped: Family<Labels, Counter>,
    sandboxes: Family<Labels, Gauge>,
    /// Each name in use, with the user who brought it.
    servers: Mutex<HashMap<String, u32>>,
}

/// What one kind of reader sees.
struct View {
    registry: Registry,
    calls: Family<Labels, Counter>,
    verdicts: Family<Labels, Counter>,
    latency: Family<Labels, Histogram, fn() -> Histogram>,
    lost: Family<Labels, Counter>,
    trust: Family<Labels, Gauge>,
}

/// Counts as a sandbox for as long as it lives.
pub struct RunMetrics {
    server: String,
    live: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let (dropped, sandboxes) = Default::default();
        let [named, nameless] = [(); 2].map(|()| View::new(&dropped, &sandboxes));
        Self { named, nameless, dropped, sandboxes, servers: Mutex::default() }
    }

    pub fn page(&self, with_names: bool) -> Option<String> {
        let (view, mut page) =
            (if with_names { &self.named } else { &self.nameless }, String::new());
        prometheus_client::encoding::text::encode(&mut page, &view.registry).ok().map(|()| page)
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
        let server = if servers.contains_key(&name) { name } else { OTHER.into() };
        // At zero from the start, so that the first loss shows as an increase.
        drop(self.named.lost.get_or_create(&vec![("server", server.clone())]));
        drop(self.nameless.lost.get_or_create(&vec![("server", OTHER.into())]));
        let live =
            self.sandboxes.get_or_create(&vec![("engine", first.engine_label().into())]).clone();
        live.inc();
        RunMetrics { server, live }
    }

    pub fn count(&self, run: &RunMetrics, record: &Record) {
        self.named.count(&run.server, record);
        self.nameless.count(OTHER, record);
    }
}

impl View {
    fn new(dropped: &Family<Labels, Counter>, sandboxes: &Family<Labels, Gauge>) -> Self {
        let (calls, verdicts, lost, trust) = Default::default();
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let (registry, latency) =
            (Registry::with_prefix("mcpbox"), Family::new_with_constructor(buckets));
        let mut this = Self { registry, calls, verdicts, latency, lost, trust };
        let all = &mut this.registry;
        all.register("calls", "Calls that have ended", this.calls.clone());
        all.register("verdicts", "Verdicts on operations, calls and tools", this.verdicts.clone());
        all.register("call_duration_seconds", "From request to response", this.latency.clone());
        all.register("lost_records", "Records that are missing from runs' logs", this.lost.clone());
        all.register("export_dropped", "Items that an exporter did not get", dropped.clone());
        all.register("sandboxes", "Live runs", sandboxes.clone());
        all.register("trust", "The latest trust score, from 0 to 1000", this.trust.clone());
        this
    }

    fn count(&self, server: &str, record: &Record) {
        let labels = |more: &[(&'static str, &str)]| -> Labels {
            [("server", server)]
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
