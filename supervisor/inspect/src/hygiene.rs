//! Bounds the names and texts in a server's lists.

use mcpbox_base::settings::Limits;
use mcpbox_base::text::printable;
use serde_json::Value;

const MAX_TOOL_NAME: usize = 128;

pub fn is_tool_name(name: &str) -> bool {
    (1..=MAX_TOOL_NAME).contains(&name.chars().count())
        && printable(name) == name
        // A policy's sections of these names are for the methods, and a tool must not get their grants.
        && !matches!(name, "resources/read" | "prompts/get")
}

/// Cleans a prompt, a resource or a template. Gives whether it changed, or why it must be dropped.
pub fn clean(entry: &mut Value, limits: &Limits) -> Result<bool, String> {
    // A cut or cleaned URI would be another resource's.
    for uri in ["uri", "uriTemplate"].iter().filter_map(|key| entry.get(key)?.as_str()) {
        if uri.chars().count() > limits.uri {
            return Err(format!("its URI is longer than the limit of {} characters", limits.uri));
        } else if uri.chars().any(is_control) {
            return Err("its URI has a control character".into());
        }
    }
    let mut changed = clean_texts(entry, limits);
    for argument in entry.get_mut("arguments").and_then(Value::as_array_mut).into_iter().flatten() {
        changed |= clean_texts(argument, limits);
    }
    Ok(changed)
}

fn clean_texts(entry: &mut Value, limits: &Limits) -> bool {
    let bounds = [("name", limits.name), ("title", limits.name), ("mimeType", limits.name)];
    let mut changed = false;
    for (key, limit) in bounds.into_iter().chain([("description", limits.description)]) {
        let Some(Value::String(text)) = entry.get_mut(key) else { continue };
        // In a name a line break becomes a space, so that the words on either side stay apart.
        let clean = |character| match character {
            '\t' | '\n' | '\u{2028}' | '\u{2029}' if key != "description" => Some(' '),
            '\t' | '\n' => Some(character),
            _ => (!is_control(character)).then_some(character),
        };
        let mut kept = text.chars().filter_map(clean);
        let mut cleaned: String = kept.by_ref().take(limit).collect();
        if key == "description" && kept.next().is_some() {
            cleaned += " [cut by mcpbox]";
        }
        changed |= cleaned != *text;
        *text = cleaned;
    }
    changed
}

/// Controls, and the overrides that make text read backwards. Joiners and marks are real text's.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202d}' | '\u{202e}')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn texts_are_cleaned_and_cut_by_characters() {
        let family = "\u{1f468}\u{200d}\u{1f467} \u{5d0}\u{200f}";
        let mut entry = json!({ "name": family, "uri": "file:///\u{e9}" });
        assert_eq!(clean(&mut entry, &Limits::default()), Ok(false));

        let argument = json!({ "name": "\u{e9}".repeat(200) });
        let mut entry = json!({ "description": "a\u{1b}[2J\r\nb\u{85}", "arguments": [argument] });
        assert_eq!(clean(&mut entry, &Limits::default()), Ok(true));
        let argument = json!({ "name": "\u{e9}".repeat(128) });
        assert_eq!(entry, json!({ "description": "a[2J\nb", "arguments": [argument] }));
    }

    #[test]
    fn a_uri_is_kept_whole_or_dropped() {
        let clean_uri = |uri: String| clean(&mut json!({ "uri": uri }), &Limits::default());
        assert_eq!(clean_uri("a".repeat(8192)), Ok(false));
        assert!(clean_uri("a".repeat(8193)).is_err() && clean_uri("a\nb".into()).is_err());
    }
}
