//! Says of each key whether the server holds it.

use serde::Serialize;

use crate::api::names_of;
use crate::grants::passed::is_key;
use crate::grants::{Context, Grants};

#[derive(Serialize)]
pub struct Key {
    pub name: String,
    /// Whether the server has the real value.
    pub held: bool,
    /// Where mcpbox sends it, if the server has only a placeholder.
    pub hosts: Vec<String>,
    /// `call` or `always`, if so.
    pub when: Option<&'static str>,
    /// Why the server holds it.
    pub why: Option<String>,
}

/// `is_gated` is asked only if a key could be hidden.
pub fn all(context: Context<'_>, grants: &Grants, is_gated: impl FnOnce() -> bool) -> Vec<Key> {
    let (api, passed) = (&grants.api, &grants.passed);
    let is_loaded = |value: &String| passed.loaded.iter().any(|(_, own)| own == value);
    let lacks_gate = !api.keys.is_empty() && !is_gated();
    let hidden = api.keys.iter().filter(|key| !lacks_gate && !key.values.iter().any(is_loaded));
    let mut keys = Vec::from_iter(hidden.clone().map(|key| Key {
        name: key.credential.name.clone(),
        held: false,
        hosts: key.sites.iter().map(ToString::to_string).collect(),
        when: Some(if key.credential.is_always { "always" } else { "call" }),
        why: None,
    }));
    for (name, value) in passed.handed.iter().chain(&passed.loaded) {
        let mut credentials = context.policy.credentials.iter().map(|it| &it.value);
        let credential = credentials.find(|it| names_of(it).any(|own| own == *name));
        // A placeholder also stands wherever else the same key was.
        let is_hidden = hidden.clone().any(|key| {
            key.values.contains(value) && credential.is_none_or(|it| *it == key.credential)
        });
        let is_given = is_key(name, value) || credential.is_some() && !value.is_empty();
        let name = credential.map_or(name, |it| &it.name);
        let name = if name.is_empty() { "an argument" } else { name };
        if !is_given || is_hidden || keys.iter().any(|key| key.name == name) {
            continue;
        }
        let is_database = value.contains("://") && !value.starts_with("http");
        let why = match credential {
            _ if is_loaded(value) => "it reads the file that has it".into(),
            Some(credential) => (credential.held.clone().or(api.unhidden.clone())).unwrap_or(
                if lacks_gate { "this engine has no gate" } else { "it is too short to hide" }
                    .into(),
            ),
            None if is_database => "a database needs it as it is".into(),
            None => "if it is for a web API, --credential hides it".into(),
        };
        keys.push(Key {
            name: name.into(),
            held: true,
            hosts: Vec::new(),
            when: None,
            why: Some(why),
        });
    }
    keys
}

impl Key {
    pub fn line(&self) -> String {
        let Self { name, hosts, .. } = self;
        match (&self.why, self.when) {
            (Some(why), _) => format!("{name}: the server holds it; {why}"),
            (None, when) => format!(
                "{name}: the server has only a placeholder, which works at {}{}",
                if hosts.is_empty() { "no host".into() } else { hosts.join(", ") },
                if when == Some("call") { " during a call" } else { "" },
            ),
        }
    }
}
