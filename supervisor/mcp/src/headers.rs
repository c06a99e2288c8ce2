//! The HTTP headers in which revision 2026-07-28 repeats parts of a request's body.

use std::borrow::Cow;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::json;

pub const VERSION: &str = "mcp-protocol-version";
pub const SESSION: &str = "mcp-session-id";
const WRAPPING: (&str, &str) = ("=?base64?", "?=");
const MAX_DEPTH: usize = 16;

/// A header's name in lower case, and the value that the body has for it, if any.
pub struct Mirrored<'a> {
    pub name: String,
    value: Option<&'a str>,
}

impl Mirrored<'_> {
    fn text(&self) -> Option<Cow<'_, str>> {
        let raw = self.value.filter(|raw| *raw != "null" && !raw.starts_with(['{', '[']))?;
        Some(json::text(raw).unwrap_or(raw.into()))
    }

    pub fn encoded(&self) -> Option<String> {
        let text = self.text()?;
        let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
            && text.trim() == text
            && !(text.starts_with(WRAPPING.0) && text.ends_with(WRAPPING.1));
        Some(match is_plain {
            true => text.into_owned(),
            false => [WRAPPING.0, &STANDARD.encode(&*text), WRAPPING.1].concat(),
        })
    }

    pub fn agrees_with(&self, header: Option<&[u8]>) -> bool {
        let (Some(text), Some(header)) = (self.text(), header) else {
            return self.text().is_none() && header.is_none();
        };
        let wrapped = header.strip_prefix(WRAPPING.0.as_bytes());
        let given = match wrapped.and_then(|rest| rest.strip_suffix(WRAPPING.1.as_bytes())) {
            Some(encoded) => STANDARD.decode(encoded).ok(),
            None => Some(header.to_vec()),
        };
        let Some(given) = given.and_then(|bytes| String::from_utf8(bytes).ok()) else {
            return false;
        };
        let number = self.value.and_then(|raw| raw.parse::<f64>().ok());
        given == text || (number.is_some() && given.parse().ok() == number)
    }
}

/// `method` is raw JSON. `tool` is the definition of the tool that is called, where it is known.
pub fn mirrored<'a>(method: &'a str, params: &'a str, tool: Option<&str>) -> Vec<Mirrored<'a>> {
    let mut headers = vec![Mirrored { name: "mcp-method".into(), value: Some(method) }];
    let named_by = match &*json::text(method).unwrap_or_default() {
        "tools/call" | "prompts/get" => "name",
        "resources/read" => "uri",
        "tasks/get" | "tasks/update" | "tasks/cancel" => "taskId",
        _ => return headers,
    };
    headers.push(Mirrored { name: "mcp-name".into(), value: json::member(params, named_by) });
    if let Some(schema) = tool.and_then(|tool| json::member(tool, "inputSchema")) {
        add_marked(schema, json::member(params, "arguments"), 0, &mut headers);
    }
    headers
}

fn add_marked<'a>(schema: &str, value: Option<&'a str>, depth: usize, to: &mut Vec<Mirrored<'a>>) {
    if depth == MAX_DEPTH || !schema.contains("x-mcp-header") {
        return;
    }
    for (key, property) in json::members(json::member(schema, "properties").unwrap_or_default()) {
        let value = value.and_then(|object| json::member(object, &key));
        match json::text_member(property, "x-mcp-header") {
            Some(name) => {
                to.push(Mirrored { name: format!("mcp-param-{name}").to_lowercase(), value });
            }
            None => add_marked(property, value, depth + 1, to),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_arguments_are_mirrored_and_checked() {
        let tool =
            r#"{"inputSchema":{"properties":{"n":{"x-mcp-header":"N"},"gone":{"x-mcp-header":"G"},
            "o":{"properties":{"city":{"x-mcp-header":"City"}}}}}}"#
                .replace('\n', "");
        let params = r#"{"name":"t","arguments":{"n":42,"o":{"city":"Zürich"}}}"#;
        let headers = mirrored(r#""tools/call""#, params, Some(&tool));
        let sent: Vec<_> = headers.iter().map(|it| (&*it.name, it.encoded())).collect();
        let expected = [
            ("mcp-method", Some("tools/call")),
            ("mcp-name", Some("t")),
            ("mcp-param-n", Some("42")),
            ("mcp-param-g", None),
            ("mcp-param-city", Some("=?base64?WsO8cmljaA==?=")),
        ];
        assert_eq!(sent, expected.map(|(name, value)| (name, value.map(String::from))));
        for (header, (_, value)) in headers.iter().zip(expected) {
            assert!(header.agrees_with(value.map(str::as_bytes)));
            assert!(!header.agrees_with(Some(b"other")));
        }
        assert!(headers[2].agrees_with(Some(b"42.0")) && !headers[2].agrees_with(None));
    }
}
