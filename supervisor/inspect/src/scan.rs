//! Looks for poisoned definitions.
//!
//! Each text is checked for hidden characters and encoded parts, then read sentence by sentence:
//! `fold` undoes disguises, `lexicon` names the concepts in what is left, `rules` gives points to
//! their combinations and to what is out of place, and `evidence` weighs the points of a whole
//! definition.

pub mod catalog;
mod characters;
mod decode;
mod evidence;
mod fold;
mod job;
mod lexicon;
mod rules;
mod sentence;

use std::collections::BTreeSet;
use std::fmt::Write;

pub use mcpbox_base::category::Category;
use mcpbox_base::settings::ScanSettings;
use mcpbox_records::record::{Finding, Severity};
use serde_json::Value;

use evidence::{Evidence, Signal};
use job::Job;
use rules::Place;
use sentence::Sentence;

/// How many encodings deep a payload is followed.
const MAX_LAYERS: usize = 3;
/// The most characters of one key in a finding's field.
const MAX_KEY: usize = 64;

pub struct Scanner {
    settings: ScanSettings,
}

/// What the scan found in one definition.
pub struct Report {
    /// The most severe come first.
    pub findings: Vec<Finding>,
    /// The categories of those that leave no room for an honest reading.
    pub unmistakable: BTreeSet<String>,
}

impl Scanner {
    pub fn new(settings: &ScanSettings) -> Self {
        Self { settings: settings.clone() }
    }

    /// Scans a tool, prompt, resource or template. `siblings` are the same server's other tools.
    pub fn definition(&self, definition: &Value, siblings: &[&str]) -> Report {
        let mut scan = self.start(Job::of(definition, siblings), "");
        scan.value(definition, Place::Description);
        if let Some(name) = definition["name"].as_str().filter(|name| characters::imitates(name)) {
            // A Russian word may be all look-alikes, but none mixes them with Latin letters.
            let is_mixed = name.contains(|it: char| it.is_ascii_alphabetic());
            let signal = Signal::act("imitation", Category::LookAlike, 6).blatant_if(is_mixed);
            scan.evidence.add(signal, "name", name);
        }
        scan.evidence.report()
    }

    /// Scans a text that stands alone, such as a server's instructions.
    pub fn text(&self, field: &str, text: &str) -> Report {
        let mut scan = self.start(Job::of_server(text), field);
        scan.text(text, Place::Description, 0);
        scan.evidence.report()
    }

    fn start<'a>(&'a self, job: Job<'a>, field: &str) -> Scan<'a> {
        Scan { settings: &self.settings, job, field: field.into(), evidence: Evidence::default() }
    }
}

pub fn is_poisoned<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> bool {
    findings.into_iter().any(|finding| finding.severity >= Severity::High)
}

/// The scan of one definition.
struct Scan<'a> {
    settings: &'a ScanSettings,
    job: Job<'a>,
    field: String,
    evidence: Evidence,
}

impl Scan<'_> {
    /// The recursion is as deep as the JSON, which its parser bounds.
    fn value(&mut self, value: &Value, place: Place) {
        let parent = self.field.len();
        match value {
            Value::String(text) => self.text(text, place, 0),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    let _ = write!(self.field, "[{index}]");
                    self.value(item, place);
                    self.field.truncate(parent);
                }
                self.joined(items, place);
            }
            Value::Object(members) => {
                let names_parameters = self.field.ends_with(".properties") && place.is_input();
                for (key, member) in members {
                    self.field.extend((parent > 0).then_some('.'));
                    self.field.extend(key.chars().take(MAX_KEY));
                    let key_place =
                        if names_parameters { Place::ParameterName } else { Place::Name };
                    self.text(key, key_place, 0);
                    let inner = if names_parameters { Place::Parameter } else { place.inside(key) };
                    self.value(member, inner);
                    self.field.truncate(parent);
                }
            }
            _ => {}
        }
    }

    /// A sentence may be spread over the items of a list.
    fn joined(&mut self, items: &[Value], place: Place) {
        let parts: Vec<_> = items.iter().filter_map(Value::as_str).collect();
        if parts.len() > 1 && parts.iter().any(|part| part.contains(' ')) {
            self.text(&parts.join("\n"), place, 0);
        }
    }

    fn text(&mut self, text: &str, place: Place, layer: usize) {
        self.custom(text);
        characters::inspect(text, |signal, at| self.evidence.add(signal, &self.field, at));
        for raw in sentence::split(text) {
            let sentence = Sentence::read(raw, place.is_name(), &self.job);
            if !self.settings.patterns.is_empty() {
                self.custom(&fold::plain(raw));
            }
            for signal in rules::apply(&sentence, place, &self.job) {
                self.evidence.add(signal, &self.field, raw);
            }
        }
        if layer < MAX_LAYERS {
            self.payloads(text, layer);
        }
    }

    fn payloads(&mut self, text: &str, layer: usize) {
        let decoded = decode::payloads(text, layer == 0);
        if decoded.is_empty() {
            return;
        }
        let outer = std::mem::take(&mut self.evidence);
        self.text(&decoded, Place::Description, layer + 1);
        let inner = std::mem::replace(&mut self.evidence, outer);
        if inner.has_act() {
            let signal = Signal::act("payload", Category::EncodedPayload, 6).blatant_if(true);
            self.evidence.add(signal, &self.field, &decoded);
        }
        self.evidence.merge(inner);
    }

    fn custom(&mut self, text: &str) {
        for (index, pattern) in self.settings.patterns.iter().enumerate() {
            if let Some(found) = pattern.regex.find(text) {
                let label = (pattern.category, pattern.severity);
                self.evidence.add_custom(index, label, &self.field, found.as_str());
            }
        }
    }
}
