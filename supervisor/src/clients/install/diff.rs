//! A config's change as a unified diff, without the secrets on the lines around it.

use std::time::Duration;

use mcpbox_mask::{Masker, secret_values};
use similar::TextDiff;

use crate::clients::config::tree::{Document, Node};

pub fn diff(name: &str, old: &Document, new: &Document) -> String {
    let lines =
        TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(&old.text, &new.text);
    let diff = lines.unified_diff().header(name, name).to_string();
    let mut secrets = Vec::new();
    collect(&old.root, &mut secrets);
    secrets.retain(|(_, value)| diff.contains(value));
    Masker::new(secrets).text(&diff).unwrap_or(diff)
}

fn collect(node: &Node, secrets: &mut Vec<(String, String)>) {
    let members = node.members().iter().map(|member| (&*member.key, &member.node));
    // An argument is named by the option before it.
    let items = node.items();
    let names = [""].into_iter().chain(items.iter().map(|item| item.text().unwrap_or_default()));
    let names = names.map(|name| name.strip_prefix("--").unwrap_or_default());
    for (name, node) in members.chain(names.zip(items)) {
        match node.text() {
            Some(value) => secrets.extend(secret_values(&[(name.into(), value.into())].into())),
            None => collect(node, secrets),
        }
    }
}
