//! One run's records, on their way to each exporter.

use std::sync::Arc;

use mcpbox_mcp::wire;
use prost::Message;

use super::metrics::RunMetrics;
use super::proto::{LogRecord, Value, attribute};
use super::spans::Spans;
use super::{Exporters, Record, journald};

const INFO: (i32, &str) = (9, "INFO");
const WARN: (i32, &str) = (13, "WARN");

pub struct Feed {
    exporters: Arc<Exporters>,
    uid: u32,
    metrics: RunMetrics,
    spans: Spans,
}

impl Feed {
    pub(super) fn new(exporters: Arc<Exporters>, uid: u32, first: &Record) -> Self {
        Self {
            metrics: exporters.metrics.of_run(uid, first),
            exporters,
            uid,
            spans: Spans::default(),
        }
    }

    /// Gives false if an exporter had no room for it.
    pub fn take(&mut self, record: &Record, line: &[u8]) -> bool {
        let Exporters { with_arguments, metrics, logs, spans, journal } = &*self.exporters;
        metrics.count(&self.metrics, record);
        let (uid, mut line) = (self.uid, String::from_utf8_lossy(line));
        if !with_arguments && record.args.is_some() {
            line = wire::edit(&line, &[("args", Some("null"))]).into();
        }
        let span = spans.as_ref().and_then(|_| self.spans.take(record, uid, *with_arguments));
        let log = || {
            let (severity_number, severity) = if record.is_warning() { WARN } else { INFO };
            let mut attributes = super::spans::origin(record, uid);
            attributes.push(attribute("mcpbox.seq", record.seq));
            attributes.extend(
                record.facts().map(|(name, value)| attribute(&format!("mcpbox.{name}"), value)),
            );
            LogRecord {
                time_unix_nano: record.nanoseconds(),
                severity_number,
                severity_text: severity.into(),
                body: Some(Value::from(line.to_string())),
                attributes,
                trace_id: span.as_ref().map(|span| span.trace_id.clone()).unwrap_or_default(),
                span_id: span.as_ref().map(|span| span.span_id.clone()).unwrap_or_default(),
            }
        };
        let taken = [
            logs.as_ref().map(|queue| queue.push(uid, log().encode_to_vec())),
            spans
                .as_ref()
                .zip(span.as_ref())
                .map(|(queue, span)| queue.push(uid, span.encode_to_vec())),
            journal.as_ref().map(|queue| queue.push(uid, journald::entry(record, uid, &line))),
        ];
        !taken.contains(&Some(false))
    }
}
