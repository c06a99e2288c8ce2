//! Tells which of git's settings hold a login, or fetch one.

use mcpbox_mask::Masker;
use mcpbox_mask::secrets::{is_secret_name, looks_random};

use super::config::Entry;

const SECTIONS: [&str; 3] = ["credential", "sendemail", "imap"];
const KEYS: [&str; 5] = ["askpass", "extraheader", "cookiefile", "sslkey", "proxysslkey"];

/// Their values are paths, key IDs, names and commands, which may look random and be no secret.
const PLAIN_SECTIONS: [&str; 14] = [
    "author",
    "blame",
    "commit",
    "committer",
    "core",
    "diff",
    "filter",
    "gpg",
    "hook",
    "include",
    "includeif",
    "merge",
    "safe",
    "user",
];

pub fn is_login(entry: &Entry) -> bool {
    let Entry { section, subsection, key, value } = entry;
    let is_secret = |text: &Vec<u8>| {
        let text = String::from_utf8_lossy(text);
        Masker::new(Vec::new()).prose(&text, text.len()) != text
            || (looks_random(&text) && !PLAIN_SECTIONS.contains(&&**section))
            || (!matches!(&**section, "include" | "includeif") && has_web_user(&text))
    };
    SECTIONS.contains(&&**section)
        || KEYS.contains(&&**key)
        || is_secret_name(key)
        || ["pass", "pwd"].iter().any(|ending| key.ends_with(ending) && !key.ends_with("bypass"))
        || subsection.iter().chain(value).any(is_secret)
}

/// Forges take a token in place of the user's name.
fn has_web_user(text: &str) -> bool {
    let addresses = ["http://", "https://"].into_iter().flat_map(|start| text.split(start).skip(1));
    addresses.filter_map(|rest| rest.split(['/', ' ']).next()).any(|host| host.contains('@'))
}
