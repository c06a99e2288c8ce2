//! Puts `mcpbox exec --url` in the place of an entry that is a URL, and puts that entry back.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::plan::{Disposition, Outcome, Plan};
use crate::clients::config::entry::{self, Entry, URL_KEYS};
use crate::clients::config::tree::{self, Document, Syntax};
use crate::clients::config::wrapper::starts_mcpbox;

/// The client signs in itself, or makes the headers, and would not for a command.
const CLIENTS_OWN: [&str; 6] =
    ["oauth", "auth", "headersHelper", "authProviderType", "requestOptions", "transport"];
const TYPES: [&str; 4] = ["http", "sse", "streamable-http", "streamableHttp"];
const NOT_POSSIBLE: &str = "it is a remote server, in a form that no command can replace";

/// An entry as it was written.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Replaced {
    entry: String,
    text: String,
}

pub fn is_remote_wrapper(words: &[String]) -> bool {
    starts_mcpbox(words)
        && words.iter().take_while(|word| *word != "--").any(|word| word == "--url")
}

pub fn wrap(plan: &mut Plan, before: &Document, mcpbox: &str) {
    replace(plan, before, |entry, text, outcome, replaced| {
        entry.url?;
        let new = command_for(entry, text, mcpbox).filter(|_| before.syntax == Syntax::Json);
        outcome.reason = Some(NOT_POSSIBLE.into());
        let new = new?;
        (outcome.disposition, outcome.reason) =
            (Disposition::OnlyInspected, Some("it is a remote server".into()));
        outcome.notes.push("if it has a sign-in, run `mcpbox login` with its URL".into());
        replaced.retain(|known| known.entry != entry.key);
        replaced.push(Replaced { entry: entry.key.clone(), text: text.into() });
        Some(new)
    });
}

pub fn unwrap(plan: &mut Plan, before: &Document) {
    replace(plan, before, |entry, _, outcome, replaced| {
        entry.launch.as_ref().filter(|launch| is_remote_wrapper(&launch.words))?;
        let former = replaced.extract_if(.., |known| known.entry == entry.key).next()?;
        (outcome.disposition, outcome.reason) = (Disposition::Unwrapped, None);
        Some(former.text)
    });
}

/// `decide` gives an entry's new text.
fn replace(
    plan: &mut Plan,
    before: &Document,
    decide: impl Fn(&Entry, &str, &mut Outcome, &mut Vec<Replaced>) -> Option<String>,
) {
    let old = plan.edited.as_ref().unwrap_or(before);
    let (entries, mut edits) = (entry::all(old), Vec::new());
    for outcome in &mut plan.outcomes {
        let entry = &entries[outcome.index];
        let text = old.text.get(entry.node.span.clone()).unwrap_or_default();
        edits.extend(
            decide(entry, text, outcome, &mut plan.record.remote)
                .map(|new| (entry.node.span.clone(), new)),
        );
    }
    edits.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
    let mut text = old.text.clone();
    edits.iter().for_each(|(span, new)| text.replace_range(span.clone(), new));
    if let Some(Ok((syntax, root))) = (!edits.is_empty()).then(|| tree::parse(&text, "json")) {
        plan.edited = Some(Document { text, syntax, root });
    }
}

/// The URL and the headers may hold secrets, so they go by variables, which the client fills in too.
fn command_for(entry: &Entry, text: &str, mcpbox: &str) -> Option<String> {
    let mut old: Map<String, Value> = serde_json::from_str(text).ok()?;
    let kind = old.remove("type");
    let is_plain = kind.as_ref().is_none_or(|kind| TYPES.iter().any(|it| kind == it));
    (is_plain && !CLIENTS_OWN.iter().any(|key| old.contains_key(*key))).then_some(())?;
    old.retain(|key, _| !URL_KEYS.contains(&&**key));

    let mut env = Map::from_iter([("MCPBOX_URL".into(), entry.url?.into())]);
    let mut args =
        vec![json!("exec"), json!("--name"), json!(super::needs::plain_name(&entry.name)?)];
    args.extend([json!("--url"), json!("@MCPBOX_URL")]);
    for (number, (name, value)) in
        (1..).zip(old.remove("headers").unwrap_or(json!({})).as_object()?)
    {
        env.insert(
            format!("MCPBOX_HEADER_{number}"),
            format!("{name}: {}", value.as_str()?).into(),
        );
        args.extend([json!("--header"), format!("@MCPBOX_HEADER_{number}").into()]);
    }
    old.extend(kind.map(|_| ("type".into(), "stdio".into())));
    old.extend([
        ("command".into(), mcpbox.into()),
        ("args".into(), args.into()),
        ("env".into(), env.into()),
    ]);
    Some(Value::from(old).to_string())
}
