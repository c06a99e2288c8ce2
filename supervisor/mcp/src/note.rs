//! Adds a note to a response, leaving its other bytes as they were.

use super::json::{self, member, quote};
use super::wire;

const META_KEY: &str = "mcpbox/blocked";
/// Where a note goes in `structuredContent`, which is all that some clients give the model.
pub const NOTE_PROPERTY: &str = "mcpbox";

/// Slices of the line that lie apart, each with the text that replaces it.
pub struct Edit<'a>(Vec<(&'a str, String)>);

impl<'a> Edit<'a> {
    fn replace(old: &'a str, new: String) -> Self {
        Self(vec![(old, new)])
    }

    fn and(mut self, other: Option<Self>) -> Self {
        self.0.extend(other.into_iter().flat_map(|other| other.0));
        self.0.sort_by_key(|(old, _)| old.as_ptr().addr());
        self
    }

    /// `text` is the part of the line that holds the edit.
    pub fn apply(&self, mut text: &str) -> String {
        let mut edited = String::with_capacity(text.len());
        for (old, new) in &self.0 {
            let (before, after) = around(text, old);
            edited.extend([before, new]);
            text = after;
        }
        edited + text
    }
}

/// What comes before and after `part`, which is a slice of `whole`.
pub fn around<'a>(whole: &'a str, part: &str) -> (&'a str, &'a str) {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    (&whole[..start], &whole[start + part.len()..])
}

/// Puts the note in the `error` or `result` of `container`: a response, or a finished task.
pub fn in_outcome<'a>(container: &'a str, note: &str) -> Option<Edit<'a>> {
    match object(container, "error") {
        Some(error) => Some(add_line(error, "message", note)),
        None => object(container, "result").map(|result| in_result(result, note)),
    }
}

/// What holds a message's outcome: the state of a task, if it carries one, or else itself.
pub fn container_in(message: &str) -> &str {
    let body = object(message, "result").or_else(|| object(message, "params"));
    body.filter(|state| member(state, "taskId").is_some())
        .filter(|state| object(state, "result").or_else(|| object(state, "error")).is_some())
        .unwrap_or(message)
}

/// Whether `container` has a tool's final result, which the model reads.
pub fn has_tool_result(container: &str) -> bool {
    object(container, "result").is_some_and(|result| {
        json::members(result).any(|(key, _)| key == "content" || key == "structuredContent")
    })
}

fn object<'a>(container: &'a str, key: &str) -> Option<&'a str> {
    member(container, key).filter(|value| value.starts_with('{'))
}

fn in_result<'a>(result: &'a str, note: &str) -> Edit<'a> {
    let content = member(result, "content").filter(|content| content.starts_with('['));
    let edit = match (content, object(result, "_meta")) {
        (Some(content), _) => append(content, wire::text_block(note)),
        (None, Some(meta)) => add_line(meta, META_KEY, note),
        (None, None) => set(result, "_meta", wire::object(&[(META_KEY, &quote(note))])),
    };
    // Data of the server's own under that name is not overwritten.
    let has_room = |data: &&str| member(data, NOTE_PROPERTY).is_none_or(|it| it.starts_with('"'));
    let data = object(result, "structuredContent").filter(has_room);
    edit.and(data.map(|data| add_line(data, NOTE_PROPERTY, note)))
}

/// Adds a line to the string under `key`, or else makes it that string.
fn add_line<'a>(object: &'a str, key: &str, line: &str) -> Edit<'a> {
    match member(object, key).filter(|text| text.starts_with('"')) {
        Some(text) => Edit::replace(&text[text.len() - 1..], format!("\\n{}", &quote(line)[1..])),
        None => set(object, key, quote(line)),
    }
}

fn set<'a>(object: &'a str, key: &str, value: String) -> Edit<'a> {
    match member(object, key) {
        Some(old) => Edit::replace(old, value),
        None => append(object, format!(r#""{key}":{value}"#)),
    }
}

/// Adds a last item to an array or an object.
fn append(list: &str, item: String) -> Edit<'_> {
    let close = list.len() - 1;
    let is_empty = list[1..close].trim_start().is_empty();
    Edit::replace(&list[close..close], if is_empty { item } else { format!(",{item}") })
}
