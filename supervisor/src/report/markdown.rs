//! A report that fits a job summary or a comment.
//!
//! Every word that is not mcpbox's own stands in a code span, where it can be no link, image,
//! tag or mention, and never at the start of a line, where it could be a workflow command.

use mcpbox_base::text::{cut, plural, printable};
use mcpbox_inspect::trust::Trust;

use super::VERSION;
use super::finding::{Concern, Finding};
use super::summary::{Listed, Names, Server, Summary};

/// For each of the nine lists. Together they stay under the 65,536 characters of a comment.
const LIST_BYTES: usize = 6000;
const MAX_SPAN: usize = 240;
const MAX_FIX: usize = 1000;

pub fn render(summary: &Summary) -> String {
    let mut text = format!(
        "## mcpbox: {}\n\n{}{}",
        summary.headline(),
        if summary.is_job { "Job " } else { "" },
        code(&summary.job)
    );
    text.extend(summary.command.iter().map(|command| format!(" ran {}", code(command))));
    text.extend(summary.started.iter().map(|started| format!(" from {started}")));
    text.extend(summary.status.map(|status| format!(", and exited with {status}")));
    text += ".\n\n";
    if summary.servers.is_empty() {
        text += "No MCP server was seen to start.\n\n";
    } else {
        text +=
            "| Server | Policy | Trust | Runs | Calls | Findings |\n|---|---|--:|--:|--:|---|\n";
        text += &list(summary.servers.iter().map(|(id, server)| row(id, server)), "server");
    }
    for concern in Concern::ALL.into_iter().filter(|it| summary.count(*it) > 0) {
        text += &format!("### {} {concern}\n\n{}.\n\n", summary.count(concern), concern.meaning());
        let listed = summary.findings.iter().filter(|it| it.finding.concern == concern);
        text += &list(listed.map(item), "finding");
        if let unlisted @ 1.. = summary.unlisted.of(concern) {
            text += &format!("Another {unlisted} are only counted.\n\n");
        }
    }
    let active = || summary.servers.iter().filter_map(|(id, server)| activity(id, server));
    if active().next().is_some() {
        text += &format!("### What the servers did\n\n{}", list(active(), "server"));
    }
    text + &format!(
        "`mcpbox report --format html` shows every call. Written by mcpbox {VERSION}.\n"
    )
}

/// The items that fit, and how many do not.
fn list(items: impl Iterator<Item = String>, noun: &str) -> String {
    let (mut text, mut left_out) = (String::new(), 0);
    for item in items {
        if text.len() + item.len() <= LIST_BYTES {
            text += &item;
        } else {
            left_out += 1;
        }
    }
    if left_out > 0 {
        text += &format!("\nLeft out for room: {}.\n", plural(left_out, noun));
    }
    text + "\n"
}

fn row(id: &str, Server { runs, calls, policy, trust, counts, .. }: &Server) -> String {
    let trust = match trust {
        Some(score @ ..Trust::LOW) => format!("{score} (low)"),
        Some(score) => score.to_string(),
        None => "unknown".into(),
    };
    let policy = policy.as_deref().map_or("none".into(), code);
    format!("| {} | {policy} | {trust} | {runs} | {calls} | {counts} |\n", code(id))
}

fn item(Listed { finding, count }: &Listed) -> String {
    let Finding { server, action, subject, detail, tool, rule, advice, fix, .. } = finding;
    let server = if server.is_empty() { String::new() } else { format!("{}: ", code(server)) };
    let mut text = format!("- {server}{action} {}", code(subject));
    text.extend(tool.iter().map(|tool| format!(" in {}", code(tool))));
    text.extend(detail.iter().map(|detail| format!(": {}", code(detail))));
    text.extend((*count > 1).then(|| format!(" ×{count}")));
    text.extend(rule.iter().map(|rule| format!(" (rule {})", code(rule))));
    text += &format!("\n  - {advice}");
    let lines = Vec::from_iter(fix.iter().flat_map(|fix| fix.lines()).map(escape));
    text += &match &lines[..] {
        _ if lines.concat().len() > MAX_FIX => {
            " what the log gives, which is too long to show here.".into()
        }
        [] => String::new(),
        [line] => format!(" `{line}`"),
        _ => format!("\n    ```toml\n    {}\n    ```", lines.join("\n    ")),
    };
    text + "\n"
}

fn activity(id: &str, server: &Server) -> Option<String> {
    let line = |(verb, names): (&str, &Names)| {
        let shown: Vec<_> = names.first.iter().map(|name| code(name)).collect();
        let more = if names.has_more { " and more" } else { "" };
        (!shown.is_empty()).then(|| format!("  - {verb} {}{more}\n", shown.join(", ")))
    };
    let lists = [
        ("was asked for", &server.tools),
        ("changed", &server.changed_files),
        ("ran", &server.programs),
        ("reached", &server.hosts),
    ];
    let lines: String = lists.into_iter().filter_map(line).collect();
    (!lines.is_empty()).then(|| format!("- {}\n{lines}", code(id)))
}

fn code(text: &str) -> String {
    format!("`{}`", cut(&escape(if text.is_empty() { " " } else { text }), MAX_SPAN))
}

/// Escapes, as a TOML string would, what ends a span or a table's cell or starts a tag, and the
/// older form of workflow command, which counts anywhere in a line.
fn escape(text: &str) -> String {
    let text = printable(text).replace('`', r"\u0060").replace('|', r"\u007c");
    text.replace('<', r"\u003c").replace("##[", r"##\u005b")
}
