//! One page that needs no other file. Records pass through as JSON, and `page/` draws them.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mcpbox_base::text::printable;
use mcpbox_inspect::trust::Trust;
use mcpbox_records::record::{CallRef, Event, Operation};
use mcpbox_records::words::{self, name};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::VERSION;
use super::finding::Concern;
use super::runs::Runs;
use super::summary::{Seen, Summary};

const BODY: &str = include_str!("page/body.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPT: &str = include_str!("page/page.mjs");

/// What a browser opens with ease. Past the first, only records with a finding are kept.
const ROOM: usize = 64 << 20;
const ROOM_FOR_FINDINGS: usize = ROOM + (16 << 20);

pub fn write(job: &Runs, to: &mut dyn Write) -> Result<()> {
    let hash = |text| BASE64_STANDARD.encode(Sha256::digest(text));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; base-uri 'none'; \
         form-action 'none'; require-trusted-types-for 'script'",
        hash(SCRIPT),
        hash(STYLE),
    );
    write!(
        to,
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{policy}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>mcpbox report</title>\n<style>{STYLE}</style>\n{BODY}\
         <script type=\"application/json\" id=\"data\">{{\"rows\":["
    )?;
    let (mut written, mut left_out) = (0, 0_u64);
    let summary = Summary::watching(job, &mut |seen| {
        let is_needed = seen.finding.is_some() || matches!(seen.event, Event::RunStart(_));
        if written >= if is_needed { ROOM_FOR_FINDINGS } else { ROOM } {
            left_out += 1;
        } else {
            let row = embed(&row(&seen))?;
            write!(to, "{}\n{row}", if written == 0 { "" } else { "," })?;
            written += row.len();
        }
        Ok(())
    })?;
    let about = json!({
        "version": VERSION,
        "left_out": left_out,
        "low_trust": Trust::LOW,
        "concerns": Concern::ALL.map(|concern| (concern, concern.meaning())),
    });
    write!(
        to,
        "],\n\"summary\":{},\n\"about\":{}}}</script>\n\
         <noscript><p>{}. The rest needs JavaScript, or <code>mcpbox report</code>.</noscript>\n\
         <script type=\"module\">{SCRIPT}</script>\n</html>\n",
        embed(&summary)?,
        embed(&about)?,
        summary.headline(),
    )?;
    Ok(())
}

/// JSON in which nothing can end its element, and every string is safe to show.
fn embed(value: &impl Serialize) -> io::Result<String> {
    let mut json = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, Embedded))?;
    Ok(String::from_utf8_lossy(&json).into())
}

struct Embedded;

impl serde_json::ser::Formatter for Embedded {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        to: &mut W,
        text: &str,
    ) -> io::Result<()> {
        to.write_all(printable(text).replace('\\', r"\\").replace('<', r"\u003c").as_bytes())
    }

    fn write_char_escape<W: ?Sized + Write>(
        &mut self,
        to: &mut W,
        escape: serde_json::ser::CharEscape,
    ) -> io::Result<()> {
        use serde_json::ser::CharEscape::{Quote, ReverseSolidus};
        // A second backslash makes a control character's escape show as such.
        if !matches!(escape, Quote | ReverseSolidus) {
            to.write_all(b"\\")?;
        }
        serde_json::ser::CompactFormatter.write_char_escape(to, escape)
    }
}

/// `Row` in `page.mjs`.
#[derive(Default, Serialize)]
struct Row<'a> {
    kind: &'static str,
    /// Milliseconds since 1970.
    time: i64,
    text: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    label: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    note: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    verdict: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    calls: Vec<(u64, &'a str)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finding: Option<Value>,
}

fn row<'a>(seen: &Seen<'a>) -> Row<'a> {
    let named = |calls: &'a [Arc<CallRef>]| calls.iter().map(|it| (it.n, &*it.tool)).collect();
    let new = |kind, label: &str, text| Row { kind, label: label.into(), text, ..Row::default() };
    let operation = |kind, it: &'a Operation| Row {
        note: words::operation_notes(it).join("; "),
        verdict: name(it.verdict),
        calls: named(&it.calls),
        ..new(kind, &name(it.op), words::operation_target(it))
    };
    let row = match seen.event {
        Event::RunStart(start) => Row {
            note: format!("run {}, {}", seen.run, words::run_facts(start)),
            ..new("start", seen.server, words::command_line(&start.command))
        },
        Event::RunEnd(end) => new("end", "", words::run_end(end)),
        Event::Call(call) => Row {
            note: call
                .ruling
                .iter()
                .map(|it| format!("{} (rule: {})", it.reason, it.rule))
                .collect(),
            verdict: call.ruling.iter().map(|it| name(it.verdict)).collect(),
            calls: named(&call.calls),
            ..new("call", "", words::arguments(&call.args))
        },
        Event::Result(end) => {
            Row { calls: named(&end.calls), ..new("result", &end.outcome, words::outcome(end)) }
        }
        Event::File(it) => operation("file", it),
        Event::Exec(it) | Event::Syscall(it) => operation("exec", it),
        Event::Net(it) | Event::Http(it) => operation("net", it),
        Event::ToolSeen(tool) => Row {
            note: format!("{}{}", tool.status, words::noting("; rule: ", &tool.rule)),
            verdict: name(tool.verdict),
            ..new("tool", "listed", tool.tool.clone())
        },
        Event::ToolChanged(change) => Row {
            note: format!("differs in {}", change.fields.join(", ")),
            ..new("tool", "changed", change.tool.clone())
        },
        Event::Detection(it) => Row {
            note: words::noting("in ", &it.field) + &words::noting(": ", &it.excerpt),
            calls: named(&it.calls),
            ..new("note", "message", format!("{}: {}", it.category, it.detail))
        },
        Event::Change(it) => {
            new("note", &it.change, it.cause.clone() + &words::noting(", by ", &it.by))
        }
        Event::Package(it) => new("note", "package", it.release.clone().unwrap_or_default()),
        Event::Peer(it) => {
            new("note", &it.from, it.name.clone() + &words::noting(" ", &it.version))
        }
        Event::Lost(lost) => new("note", "log", words::lost(lost)),
    };
    let finding = seen.finding.map(|it| {
        json!({ "concern": it.concern, "subject": it.subject, "advice": it.advice, "fix": it.fix })
    });
    Row { time: seen.time.as_millisecond(), finding, ..row }
}
