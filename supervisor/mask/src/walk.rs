//! Tells which strings of a message hold the secrets that were found, in one pass.

use std::borrow::Cow;
use std::ops::Range;

use mcpbox_json::{string_end, unescape};
use serde_json::Value;

use super::Found;
use super::schema::{Schemas, Step};

/// The client hands these back to the server, which must know them again.
const OPAQUE: &[&str] = &["requestState", "nextCursor", "taskId", "task", "progressToken"];

pub struct Tainted<'a> {
    /// Without its quotes.
    pub range: Range<usize>,
    /// The first and the last may reach beyond the string.
    pub secrets: &'a [Found<'a>],
    pub schemas: Vec<&'a Value>,
    /// It is a key, or an item among unique ones.
    pub must_differ: bool,
    /// It is the base64 of an image, a sound or a file.
    is_binary: bool,
}

/// An open object or array.
#[derive(Default)]
struct Level<'a> {
    is_object: bool,
    /// `None` until the current member's key has been read.
    key: Option<Cow<'a, str>>,
    index: usize,
    /// What applies to the container, once a secret inside has made that worth knowing.
    schemas: Option<Vec<&'a Value>>,
    is_media: bool,
    has_uri: bool,
    /// Which of the tainted strings are its `data` and its `blob`.
    data: Option<usize>,
    blob: Option<usize>,
}

impl Level<'_> {
    fn step(&self) -> Step<'_> {
        self.key.as_deref().map_or(Step::Item(self.index), Step::Member)
    }
}

pub fn strings_to_mask<'a>(
    json: &'a str,
    mut found: &'a [Found<'a>],
    schemas: &mut Schemas<'a>,
) -> Vec<Tainted<'a>> {
    let (mut levels, mut tainted) = (Vec::<Level>::new(), Vec::<Tainted>::new());
    let mut at = 0;
    while let Some(byte) = json.as_bytes().get(at) {
        at += 1;
        match (byte, levels.last_mut()) {
            (b'{' | b'[', _) => levels.push(Level { is_object: *byte == b'{', ..Level::default() }),
            (b',', Some(level)) => (level.key, level.index) = (None, level.index + 1),
            (b'}' | b']', Some(level)) => {
                let binary =
                    [level.data.filter(|_| level.is_media), level.blob.filter(|_| level.has_uri)];
                for index in binary.into_iter().flatten() {
                    tainted[index].is_binary = is_base64(&json[tainted[index].range.clone()]);
                }
                levels.pop();
            }
            (b'"', _) => {
                let range = at..string_end(json, at - 1);
                at = range.end + 1;
                found = &found[found.iter().take_while(|it| it.range.end <= range.start).count()..];
                let count = found.iter().take_while(|it| it.range.start < range.end).count();
                let raw = &json[range.clone()];
                if count > 0 && !raw.is_empty() {
                    let (secrets, index) = (&found[..count], tainted.len());
                    let string = Tainted {
                        range,
                        secrets,
                        schemas: Vec::new(),
                        must_differ: false,
                        is_binary: false,
                    };
                    tainted.extend(place(string, raw, index, &mut levels, schemas));
                }
                match levels.last_mut() {
                    Some(level) if level.is_object => match level.key.as_deref() {
                        None => level.key = Some(unescape(raw)),
                        Some("type") => level.is_media = matches!(raw, "image" | "audio"),
                        Some("uri") => level.has_uri = true,
                        Some(_) => {}
                    },
                    _ => {}
                }
            }
            _ => {}
        }
    }
    tainted.retain(|string| !string.is_binary);
    tainted
}

/// Adds what follows from where a string stands. `None` if it must stay as it is.
fn place<'a>(
    mut string: Tainted<'a>,
    raw: &str,
    index: usize,
    levels: &mut [Level<'a>],
    schemas: &mut Schemas<'a>,
) -> Option<Tainted<'a>> {
    let key = |depth: usize| levels.get(depth).and_then(|level| level.key.as_deref());
    let is_key = levels.last().is_some_and(|level| level.is_object && level.key.is_none());
    let is_opaque = match key(0) {
        Some("_meta") => key(1) == Some("progressToken") || key(2) == Some("taskId"),
        top => top.is_some_and(|top| OPAQUE.contains(&top)),
    };
    if is_opaque {
        return None;
    }
    string.must_differ = is_key;
    if key(0) != Some("structuredContent") {
        match levels.last_mut() {
            Some(level) if level.key.as_deref() == Some("data") => level.data = Some(index),
            Some(level) if level.key.as_deref() == Some("blob") => level.blob = Some(index),
            _ => {}
        }
        // A password that is a common word must not rename the protocol's members.
        let is_name = is_key && raw.len() < 20 && raw.bytes().all(|it| it.is_ascii_alphabetic());
        return (!is_name).then_some(string);
    }
    let known = levels.iter().rposition(|level| level.schemas.is_some()).unwrap_or(0);
    for depth in known + 1..levels.len() {
        levels[depth].schemas = Some(below(&levels[depth - 1], schemas));
    }
    let level = levels.last()?;
    let container = level.schemas.as_deref().unwrap_or_default();
    string.must_differ |= container.iter().any(|schema| schema["uniqueItems"] == true);
    string.schemas =
        if is_key { schemas.below(container, Step::Key) } else { below(level, schemas) };
    Some(string)
}

/// What applies to the current member or item. Only the message itself has no schemas.
fn below<'a>(level: &Level<'a>, schemas: &mut Schemas<'a>) -> Vec<&'a Value> {
    match &level.schemas {
        Some(container) => schemas.below(container, level.step()),
        None => schemas.top(),
    }
}

fn is_base64(raw: &str) -> bool {
    raw.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=-_\\".contains(&byte))
}
