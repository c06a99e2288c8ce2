//! A line on a run's control channel.

use std::path::Path;

use mcpbox_base::text::printable;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Target, inputs};
use crate::approvals::{as_toml, listed, sections_of};
use crate::control::{Meant, News, Reply, Request};

pub const CONTROL: Target = Target {
    name: "control",
    seeds: |_| {
        inputs([
            r#"{"request":"restart"}"#,
            r#"{"request":"stop","why":"\u001b"}"#,
            r#"{"request":"allow","cause":"a","once":[{"key":"read","value":"/a$$\"b","tool":"t*"}]}"#,
            r#"{"request":"allow","cause":"","once":[{"key":"http","value":"GET a.test/{b}"}]}"#,
            r#"{"request":"revoke","meant":[{"key":"connect","value":"a.test:443","tool":null}]}"#,
            r#"{"reply":"refused","why":"no"}"#,
            r#"{"news":"said","line":"a"}"#,
        ])
    },
    run,
};

fn run(input: &[u8], home: &Path) {
    read::<Reply>(input);
    read::<News>(input);
    let (Some(Request::Allow { once: all, .. })
    | Some(Request::Revoke { meant: Meant(Some(all)) })) = read(input)
    else {
        return;
    };
    assert_eq!(printable(&listed(&all)), listed(&all));
    // No value can end its string, and so add a key or a section.
    let text = as_toml(&all);
    let groups = all.chunk_by(|a, b| (a.key, &a.tool) == (b.key, &b.tool)).count();
    let document: toml_edit::DocumentMut = text.parse().unwrap();
    let grants = document.get("grants").and_then(|it| it.as_array_of_tables());
    assert!(document.len() <= 1 && grants.map_or(0, |it| it.len()) == groups, "{text}");
    let _ = sections_of(&all, "/approvals", home);
}

/// What is read is written as one line, which reads the same.
fn read<T: Serialize + DeserializeOwned>(input: &[u8]) -> Option<T> {
    let line = serde_json::to_string(&serde_json::from_slice::<T>(input).ok()?).unwrap();
    let again = serde_json::from_str(&line).unwrap();
    assert!(!line.contains('\n') && serde_json::to_string(&again).unwrap() == line);
    Some(again)
}
