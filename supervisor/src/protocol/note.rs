//! Adds a note to a response, leaving its other bytes as they were.

use super::json::{self, member, quote};

const META_KEY: &str = "mcpbox/blocked";

/// Replaces `old`, which is a slice of the line, with `new`.
pub struct Edit<'a> {
    old: &'a str,
    new: String,
}

impl Edit<'_> {
    /// `text` is the part of the line that holds the edit.
    pub fn apply(&self, text: &str) -> String {
        let (before, after) = around(text, self.old);
        [before, &self.new, after].concat()
    }
}

/// What comes before and after `part`, which is a slice of `whole`.
pub fn around<'a>(whole: &'a str, part: &str) -> (&'a str, &'a str) {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    (&whole[..start], &whole[start + part.len()..])
}

/// Puts the note in the `error` or `result` of `holder`: a response, or a finished task.
pub fn in_outcome<'a>(holder: &'a str, note: &str) -> Option<Edit<'a>> {
    let object = |key| member(holder, key).filter(|value| value.starts_with('{'));
    match object("error") {
        Some(error) => Some(in_error(error, note)),
        None => object("result").map(|result| in_result(result, note)),
    }
}

/// The response with one more text block, if its result has content.
pub fn with_text_block(response: &str, text: &str) -> Option<String> {
    Some(text_block(member(response, "result")?, &quote(text))?.apply(response))
}

fn text_block<'a>(result: &'a str, quoted: &str) -> Option<Edit<'a>> {
    let content = member(result, "content").filter(|content| content.starts_with('['))?;
    Some(append(content, format!(r#"{{"type":"text","text":{quoted}}}"#)))
}

fn in_error<'a>(error: &'a str, note: &str) -> Edit<'a> {
    match member(error, "message").filter(|message| message.starts_with('"')) {
        Some(message) => {
            Edit { old: &message[message.len() - 1..], new: format!("\\n{}", &quote(note)[1..]) }
        }
        None => set(error, "message", quote(note)),
    }
}

fn in_result<'a>(result: &'a str, note: &str) -> Edit<'a> {
    let note = quote(note);
    if let Some(edit) = text_block(result, &note) {
        return edit;
    }
    match member(result, "_meta").filter(|meta| meta.starts_with('{')) {
        Some(meta) => set(meta, META_KEY, note),
        None => set(result, "_meta", format!(r#"{{"{META_KEY}":{note}}}"#)),
    }
}

fn set<'a>(object: &'a str, key: &str, value: String) -> Edit<'a> {
    match json::member(object, key) {
        Some(old) => Edit { old, new: value },
        None => append(object, format!(r#""{key}":{value}"#)),
    }
}

/// Adds a last item to an array or an object.
fn append(list: &str, item: String) -> Edit<'_> {
    let close = list.len() - 1;
    let is_empty = list[1..close].trim_start().is_empty();
    Edit { old: &list[close..close], new: if is_empty { item } else { format!(",{item}") } }
}
