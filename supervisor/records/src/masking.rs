//! Masks and cuts the text that a server or a client chose, as an event goes into the log.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use mcpbox_mask::Masker;

use super::args;
use super::queue::Entry;
use super::record::{CallRef, CallStart, Detection, Event, Request, ToolChanged, ToolSeen};

const MAX_PATH: usize = 8192;
const MAX_MESSAGE: usize = 1024;
const MAX_NAME: usize = 256;
/// Of one tool's findings, or of its changed fields.
const MAX_LISTED: usize = 64;

pub fn masked(entry: Entry, masker: &Masker) -> Event {
    let mut event = match entry {
        Entry::Event(event) => event,
        Entry::RawCall { call, method, args, ruling } => {
            let args = args::summarise(&args, masker);
            Event::Call(CallStart { calls: vec![call], method, args, ruling })
        }
    };
    let name = |text: &mut String, limit| {
        if let Cow::Owned(masked) = masker.name(text, limit) {
            *text = masked;
        }
    };
    let prose = |text: &mut String| *text = masker.prose(text, MAX_MESSAGE);
    match &mut event {
        Event::RunStart(start) => {
            for words in [&mut start.command, &mut start.given.path_args, &mut start.given.set_env]
            {
                *words = args::command(words, masker);
            }
            let given = &mut start.given;
            given
                .package_version
                .iter_mut()
                .chain(&mut given.package_digest)
                .for_each(|it| name(it, MAX_NAME));
        }
        Event::Change(change) => prose(&mut change.cause),
        Event::Package(package) => {
            package
                .release
                .iter_mut()
                .chain(&mut package.dependencies)
                .for_each(|it| name(it, MAX_NAME));
        }
        Event::Peer(peer) => {
            peer.version.iter_mut().chain([&mut peer.name]).for_each(|it| name(it, MAX_NAME))
        }
        Event::RunEnd(end) => end.error.iter_mut().for_each(prose),
        Event::Call(CallStart { ruling: Some(ruling), .. }) => {
            name(&mut ruling.rule, MAX_MESSAGE);
            prose(&mut ruling.reason);
        }
        Event::ToolSeen(ToolSeen { tool, findings, rule, .. }) => {
            name(tool, MAX_NAME);
            rule.iter_mut().for_each(|rule| name(rule, MAX_MESSAGE));
            findings.sort_by_key(|finding| Reverse(finding.severity));
            findings.truncate(MAX_LISTED);
            for finding in findings {
                name(&mut finding.field, MAX_NAME);
                prose(&mut finding.excerpt);
            }
        }
        Event::ToolChanged(ToolChanged { tool, fields, .. }) => {
            fields.truncate(MAX_LISTED);
            fields.iter_mut().chain([tool]).for_each(|text| name(text, MAX_NAME));
        }
        Event::Detection(Detection { detail, tool, field, excerpt, calls, .. }) => {
            excerpt.iter_mut().chain([detail]).for_each(prose);
            tool.iter_mut().chain(field).for_each(|text| name(text, MAX_NAME));
            for CallRef { id, tool, .. } in calls.iter_mut().map(Arc::make_mut) {
                name(tool, MAX_NAME);
                if let serde_json::Value::String(id) = id {
                    name(id, MAX_NAME);
                }
            }
        }
        Event::Http(operation) => {
            // Some APIs take a token in the path.
            operation.target = masker.text(&operation.target).unwrap_or(operation.target.clone());
            operation.fix.take_if(|fix| masker.text(fix).is_some());
            let Request { method, misplaced, .. } = &mut *operation.request;
            let all = method.iter_mut().chain(misplaced).chain([&mut operation.target]);
            all.for_each(|text| name(text, MAX_PATH));
        }
        Event::File(operation)
        | Event::Exec(operation)
        | Event::Net(operation)
        | Event::Syscall(operation) => {
            let optional = [&mut operation.to, &mut operation.fix, &mut operation.resolved_from]
                .into_iter()
                .flatten();
            optional.chain([&mut operation.target]).for_each(|text| name(text, MAX_PATH));
        }
        Event::Call(_) | Event::Result(_) | Event::Lost(_) => {}
    }
    event
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn what_a_server_or_client_chose_is_masked_and_cut() {
        let text = format!("kept canary-value {}", "x ".repeat(20_000));
        let finding = |severity| json!({ "category": "c", "severity": severity, "field": text, "excerpt": text });
        let findings = [vec![finding("low"); 99], vec![finding("high")]].concat();
        let record = json!({
            "tool": text, "status": "new", "definition": "1", "pinned": "0", "findings": findings,
            "verdict": "blocked", "rule": text, "reason": text, "fields": vec![&text; 100],
            "category": "c", "from": "server", "detail": text, "field": text, "excerpt": text,
            "calls": [{ "n": 1, "id": text, "tool": text }],
        });
        let call = Arc::new(CallRef { n: 1, id: 1.into(), tool: "t".into() });
        let ruling = Some(from_value(record.clone()).unwrap());
        let masker = Masker::new(vec![("KEY".into(), "canary-value".into())]);
        let written = [
            (Entry::Event(Event::ToolSeen(from_value(record.clone()).unwrap())), 2 + 2 * 64),
            (Entry::Event(Event::ToolChanged(from_value(record.clone()).unwrap())), 1 + 64),
            (Entry::Event(Event::Detection(from_value(record).unwrap())), 6),
            (Entry::RawCall { call, method: "m".into(), args: "{}".into(), ruling }, 2),
        ]
        .map(|(entry, texts)| (json!(masked(entry, &masker)).to_string(), texts));
        assert!(written[0].0.contains("high"));
        for (line, texts) in written {
            assert!(!line.contains("canary"));
            assert_eq!(line.matches("kept [masked]").count(), texts);
            assert_eq!(line.matches("[cut from").count(), texts);
        }
    }
}
