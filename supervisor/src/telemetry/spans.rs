//! A span for each call, by OpenTelemetry's conventions for MCP, with its operations as events.

use std::collections::BTreeMap;

use mcpbox_base::text::cut;
use mcpbox_mcp::json;
use mcpbox_records::record::CallRef;
use prost::Message;
use sha2::{Digest, Sha256};

use super::Record;
use super::proto::{Attribute, Event, Span, Status, attribute};

const SERVER_KIND: i32 = 2;
const ERROR_STATUS: i32 = 2;
const MAX_OPEN: usize = 256;
const MAX_EVENTS: usize = 128;
/// Of the events of one run's open calls.
const MAX_EVENT_BYTES: usize = 128 << 10;
const MAX_TEXT: usize = 128;

#[derive(Default)]
pub struct Spans {
    open: BTreeMap<u64, Open>,
    event_bytes: usize,
}

#[derive(Default)]
struct Open {
    method: String,
    /// A prompt's name or a resource's URI.
    subject: Option<String>,
    /// Encoded.
    events: Vec<Vec<u8>>,
    dropped: u32,
}

pub fn origin(record: &Record, uid: u32) -> Vec<Attribute> {
    let (run, server) = (record.run.clone(), record.server.clone());
    vec![
        attribute("mcpbox.run", run),
        attribute("mcpbox.server", server),
        attribute("user.id", uid.to_string()),
    ]
}

impl Spans {
    /// Gives a call's span at its result.
    pub fn take(&mut self, record: &Record, uid: u32, with_arguments: bool) -> Option<Span> {
        let call = record.calls.first()?;
        match &*record.kind {
            "call" if self.open.len() < MAX_OPEN && !self.open.contains_key(&call.n) => {
                let method = cut(record.method.as_deref()?, MAX_TEXT).into_owned();
                let key = if method == "prompts/get" { "name" } else { "uri" };
                // A URI is the argument of a read, while a prompt's name is like a tool's.
                let args = record.args.as_ref().filter(|_| with_arguments || key == "name");
                let subject = args.and_then(|args| json::text_member(args.get(), key));
                let subject = subject.map(|subject| cut(&subject, 2 * MAX_TEXT).into_owned());
                self.open.insert(call.n, Open { method, subject, ..Open::default() });
            }
            "result" => {
                let open = self.open.remove(&call.n).unwrap_or_default();
                self.event_bytes -= open.events.iter().map(Vec::len).sum::<usize>();
                return Some(span(record, call, open, uid));
            }
            _ if record.is_operation() => self.add_event(record),
            _ => {}
        }
        None
    }

    fn add_event(&mut self, record: &Record) {
        let facts = record.facts().filter(|(name, _)| !matches!(*name, "type" | "tool"));
        let facts = facts.map(|(name, value)| attribute(&format!("mcpbox.{name}"), value));
        let event = Event {
            time_unix_nano: record.nanoseconds(),
            name: format!("mcpbox.{}", record.kind),
            attributes: facts
                .chain([attribute("mcpbox.count", record.count.unwrap_or(1))])
                .collect(),
        };
        let event = event.encode_to_vec();
        for call in &record.calls {
            let Some(open) = self.open.get_mut(&call.n) else { continue };
            if open.events.len() < MAX_EVENTS && self.event_bytes + event.len() <= MAX_EVENT_BYTES {
                self.event_bytes += event.len();
                open.events.push(event.clone());
            } else {
                open.dropped = open.dropped.saturating_add(1);
            }
        }
    }
}

fn span(result: &Record, call: &CallRef, open: Open, uid: u32) -> Span {
    // The same on a retry, so that a collector can tell a repeat.
    let own = Sha256::digest(format!("{uid} {} {}", result.run, call.n));
    let parent = result.traceparent.as_deref().and_then(mcpbox_mcp::trace_context);
    let method = match &*call.tool {
        _ if !open.method.is_empty() => &open.method,
        "resources/read" | "prompts/get" => &call.tool,
        _ => "tools/call",
    };
    let id = call.id.as_str().map_or_else(|| call.id.to_string(), Into::into);
    let mut attributes = origin(result, uid);
    let mut add = |name, value: &str| attributes.push(attribute(name, value.to_owned()));
    add("mcp.method.name", method);
    add("jsonrpc.request.id", &id);
    add("network.transport", "pipe");
    add("mcpbox.outcome", result.outcome_label());
    let target = match (method, open.subject.as_deref()) {
        ("tools/call", _) => {
            add("gen_ai.operation.name", "execute_tool");
            add("gen_ai.tool.name", &call.tool);
            Some(&*call.tool)
        }
        ("prompts/get", name) => name.inspect(|name| add("gen_ai.prompt.name", name)),
        (_, uri) => uri.inspect(|uri| add("mcp.resource.uri", uri)).and(None),
    };
    let error = Some(result.outcome_label()).filter(|it| !matches!(*it, "ok" | "input_required"));
    error.inspect(|error| add("error.type", error));
    let end = result.nanoseconds();
    Span {
        trace_id: parent.map_or(own[..16].into(), |(trace, _)| trace.into()),
        span_id: own[16..24].into(),
        parent_span_id: parent.map(|(_, span)| span.into()).unwrap_or_default(),
        name: target.map_or(method.into(), |target| format!("{method} {target}")),
        kind: SERVER_KIND,
        start_time_unix_nano: end
            .saturating_sub(result.duration_us.unwrap_or(0).saturating_mul(1000)),
        end_time_unix_nano: end,
        attributes,
        events: open.events,
        dropped_events_count: open.dropped,
        status: error.map(|_| Status { code: ERROR_STATUS }),
    }
}
