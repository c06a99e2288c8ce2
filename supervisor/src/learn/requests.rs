//! Learns `http` rules from recorded requests, and keeps the server's keys hidden.

use std::collections::BTreeMap;

use mcpbox_policy::{Credential, GRAPHQL, HttpPath, HttpRule, Service};
use mcpbox_records::record::{HiddenKey, Operation, Phase, Verdict};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::draft::Draft;
use super::infer::scopes;
use super::machine::is_garbled;
use super::work::Work;
use crate::api::LINK;

const MAX_ARGUMENTS: usize = 256;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    method: String,
    /// With its port.
    host: String,
    path: String,
    keys: Option<String>,
}

impl Request {
    /// `None` if it was refused, or needs no rule of its own.
    pub fn of(operation: &Operation) -> Option<Self> {
        let is_earned =
            operation.verdict != Verdict::Blocked && operation.rule.as_deref() != Some(LINK);
        let (host, path) = operation.target.split_once('/').filter(|_| is_earned)?;
        let method = operation.request.method.clone()?;
        let method = if operation.request.graphql_query { GRAPHQL.into() } else { method };
        // A server may make up a method or a name that means more in a policy.
        let is_exact = method.bytes().all(|it| it.is_ascii_uppercase())
            && matches!(Service::parse_exact(host), Ok(Service::At(_)));
        let keys = operation.request.credential.clone();
        is_exact.then(|| Self { method, host: host.into(), path: path.into(), keys })
    }

    /// The rule, and how many of its segments are arguments.
    fn rule(&self, arguments: &BTreeMap<String, String>) -> (usize, String) {
        let raw = Vec::from_iter(self.path.split('/'));
        let parts = Vec::from_iter(raw.iter().map(|it| percent_decode_str(it).decode_utf8_lossy()));
        let (mut path, mut used, mut at) = (String::new(), Vec::new(), 0);
        while at < raw.len() {
            let spans = |value: &str| {
                let value = value.trim_matches('/');
                let length = value.split('/').count();
                let is_spread =
                    parts.get(at..at + length).is_some_and(|own| own.join("/") == value);
                (!value.is_empty()).then_some(())?;
                (parts[at] == value).then_some(1).or(is_spread.then_some(length))
            };
            let named = arguments.iter().filter_map(|(name, value)| Some((name, spans(value)?)));
            let named =
                named.min_by_key(|(name, length)| (usize::MAX - length, used.contains(name)));
            let (segment, length) = match named {
                Some((name, length)) => {
                    // A file's path that has no slash today may have one tomorrow.
                    let is_path = length > 1 || name.to_ascii_lowercase().ends_with("path");
                    used.push(name);
                    (format!("{{{name}{}}}", if is_path { "**" } else { "" }), length)
                }
                None if is_identifier(&parts[at]) => ("*".into(), 1),
                None => (HttpPath::spelled(raw[at]), 1),
            };
            path += &format!("/{segment}");
            at += length;
        }
        (used.len(), format!("{} {}{path}", self.method, self.host))
    }
}

/// A number, a hash or a UUID that the server got from an earlier response.
fn is_identifier(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    let is_hex = segment.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
    // An API's version is a short number too.
    digits == segment.len() && digits > 2
        || is_hex && digits > 0 && segment.len() >= 12
        || is_garbled(segment)
}

/// By dotted path.
fn collect(value: &Value, name: &str, found: &mut BTreeMap<String, String>) {
    match value {
        _ if found.len() == MAX_ARGUMENTS => {}
        Value::Object(members) => {
            let is_plain =
                |key: &str| key.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
            for (key, value) in members.iter().filter(|(key, _)| !key.is_empty() && is_plain(key)) {
                collect(value, format!("{name}.{key}").trim_start_matches('.'), found);
            }
        }
        Value::String(text) => _ = found.insert(name.into(), text.clone()),
        Value::Number(number) => _ = found.insert(name.into(), number.to_string()),
        _ => {}
    }
}

/// Of several calls, a request goes to those whose arguments explain the most of it.
pub fn learn(work: &Work, draft: &mut Draft) {
    let mut arguments = vec![BTreeMap::new(); work.calls.len().max(1)];
    work.calls.iter().zip(&mut arguments).for_each(|(call, own)| collect(&call.args, "", own));
    for request in &work.requests {
        let rules = Vec::from_iter(arguments.iter().map(|own| request.rule(own)));
        let most = rules.iter().map(|(bound, _)| *bound).max();
        for ((bound, rule), scope) in rules.into_iter().zip(scopes(work)) {
            if Some(bound) == most && HttpRule::parse(&rule).is_ok() {
                draft.add_rule(&scope, rule);
            }
        }
        if work.phase == Phase::Idle {
            draft
                .idle_keys
                .extend(request.keys.iter().flat_map(|it| it.split(',')).map(Into::into));
        }
    }
}

/// Those that a policy can name, since a log is only text.
pub fn sound_keys(keys: &[HiddenKey]) -> Vec<HiddenKey> {
    let is_sound = |key: &&HiddenKey| {
        Credential::parse_flag(&format!("{}={}", key.name, key.hosts.join(","))).is_ok()
    };
    keys.iter().filter(is_sound).cloned().collect()
}
