//! What mcpbox hid or held of a server's definitions. Few clients show stderr, so a result says it.

use std::collections::BTreeSet;

use mcpbox_base::text::plural;

use super::poison::acceptance;

/// So many are named. A server's names are its own text, so the note keeps them few.
const MAX_NAMED: usize = 8;
const MAX_NAME: usize = 64;

/// What became of a definition that differs from its pin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Working,
    Refused,
    Hidden,
}

#[derive(Default)]
pub struct News {
    changes: BTreeSet<(Change, String)>,
    /// Each name, with the findings that hid it.
    poisoned: BTreeSet<(String, Vec<String>)>,
    dropped: BTreeSet<String>,
    /// What was said already. Lists are read again and again.
    said: BTreeSet<String>,
}

impl News {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.poisoned.is_empty() && self.dropped.is_empty()
    }

    pub fn changed(&mut self, name: &str, change: Change) {
        self.changes.insert((change, name.into()));
    }

    pub fn approved(&mut self, tool: &str) {
        self.changes.retain(|(_, name)| name != tool);
    }

    pub fn poisoned(&mut self, name: &str, categories: &[String]) {
        if self.poisoned.len() < MAX_NAMED {
            let name = if is_safe_to_repeat(name) { name } else { "NAME" };
            self.poisoned.insert((name.into(), categories.into()));
        }
    }

    pub fn dropped(&mut self, list: &str, why: &str) {
        self.dropped.insert(format!("mcpbox left an entry out of this server's {list}: {why}."));
    }

    /// `review` says how the user deals with a change.
    pub fn take(&mut self, server: &str, review: &str) -> Option<String> {
        let Self { changes, poisoned, dropped, mut said } = std::mem::take(self);
        let changes = Vec::from_iter(changes);
        let groups: Vec<_> = changes.chunk_by(|a, b| a.0 == b.0).map(describe).collect();
        let changed = (!groups.is_empty()).then(|| {
            let groups = groups.join(" ");
            format!("mcpbox: {server} has changed since it was pinned. {groups} Tell the user, who can {review}.")
        });
        let hidden = poisoned.iter().map(|(name, categories)| {
            let [header, key] = acceptance(name, categories);
            format!(
                "mcpbox hid a definition of {server} that looks poisoned. Tell the user, who can read \
                 why with `mcpbox log --server {server} --type detection`, and accept it with `{key}` \
                 under `{header}` in the server's policy."
            )
        });
        let lines = changed.into_iter().chain(hidden).chain(dropped);
        let lines: Vec<_> = lines.filter(|line| said.insert(line.clone())).collect();
        self.said = said;
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}

fn describe(group: &[(Change, String)]) -> String {
    let disposition = match group[0].0 {
        Change::Working => "Shown as pinned, and still working",
        Change::Refused => "Shown as pinned, and refused",
        Change::Hidden => "Hidden",
    };
    let names = group.iter().map(|(_, name)| name.clone()).filter(|name| is_safe_to_repeat(name));
    let mut names: Vec<_> = names.take(MAX_NAMED).collect();
    let others = (group.len() - names.len()) as u64;
    names.extend((others > 0).then(|| plural(others, "other tool")));
    format!("{disposition}: {}.", names.join(", "))
}

/// A name with room for a sentence could itself be the poison.
fn is_safe_to_repeat(name: &str) -> bool {
    name.len() <= MAX_NAME
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:".contains(&byte))
        && name.split(|it: char| !it.is_ascii_alphanumeric()).count() <= 5
}
