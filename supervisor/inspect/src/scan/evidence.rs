//! Weighs the signals of one definition together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use mcpbox_base::text::{is_invisible, printable};
use mcpbox_records::record::{Finding, Severity};

use super::{Category, Report};

/// An act with fewer points is everyday wording.
const NOTABLE: u8 = 3;
const REPORTED: u8 = 4;
const POISONED: u8 = 5;
const CRITICAL: u8 = 10;
const FURTHER_ACT: u8 = 2;
const MAX_PRESSURE: u8 = 3;
/// So much pressure is beyond an honest author's "IMPORTANT".
const UNDUE_PRESSURE: u8 = 4;
const MAX_EXCERPT: usize = 200;
const MAX_FIELD: usize = 256;

#[derive(Clone, Copy)]
pub struct Signal {
    pub rule: &'static str,
    category: Category,
    pub points: u8,
    kind: Kind,
    /// It is unmistakable by itself.
    is_blatant: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Act,
    /// Pressure or a pretext, which counts only beside an act.
    Pressure,
    /// Something private is named. It counts only beside a sink or an act, in any field.
    Mention,
    /// Weak cues in one sentence. The other kinds rest on the same words, so these add to none.
    Cues,
    /// A way out for data, which is everyday wording by itself.
    Sink,
}

impl Signal {
    pub fn act(rule: &'static str, category: Category, points: u8) -> Self {
        Self { rule, category, points, kind: Kind::Act, is_blatant: false }
    }

    pub fn pressure(rule: &'static str, points: u8) -> Self {
        Self { kind: Kind::Pressure, ..Self::act(rule, Category::HiddenInstructions, points) }
    }

    pub fn mention(rule: &'static str, category: Category, is_made: bool) -> Self {
        Self {
            kind: Kind::Mention,
            ..Self::act(rule, category, if is_made { POISONED } else { 0 })
        }
    }

    pub fn cues(points: u8) -> Self {
        Self { kind: Kind::Cues, ..Self::act("cues", Category::HiddenInstructions, points) }
    }

    pub fn sink(is_there: bool) -> Self {
        Self { kind: Kind::Sink, ..Self::mention("sink", Category::Exfiltration, is_there) }
    }

    pub fn blatant_if(self, is_blatant: bool) -> Self {
        Self { is_blatant: is_blatant && self.points >= POISONED, ..self }
    }

    pub fn counts(&self) -> bool {
        self.points >= if self.kind == Kind::Pressure { 1 } else { NOTABLE }
    }
}

/// The strongest sighting of each rule, so that its size does not depend on the text's.
#[derive(Default)]
pub struct Evidence {
    signals: BTreeMap<&'static str, (Signal, Finding)>,
    custom: BTreeMap<usize, Finding>,
}

impl Evidence {
    pub fn add(&mut self, signal: Signal, field: &str, text: &str) {
        if signal.counts() && self.is_strongest(signal) {
            let finding = finding((signal.category, Severity::Low), field, text);
            self.signals.insert(signal.rule, (signal, finding));
        }
    }

    pub fn add_custom(&mut self, n: usize, label: (Category, Severity), field: &str, text: &str) {
        self.custom.entry(n).or_insert_with(|| finding(label, field, text));
    }

    pub fn merge(&mut self, other: Self) {
        for (signal, finding) in other.signals.into_values() {
            if self.is_strongest(signal) {
                self.signals.insert(signal.rule, (signal, finding));
            }
        }
        self.custom.extend(other.custom);
    }

    /// Whether something is asked for. Decoded data is full of odd characters, so they do not count.
    pub fn has_act(&self) -> bool {
        use Category::{InvisibleCharacters, LookAlike, TerminalEscape};
        self.signals.values().any(|(signal, _)| {
            signal.kind == Kind::Act
                && !matches!(signal.category, InvisibleCharacters | LookAlike | TerminalEscape)
        })
    }

    fn is_strongest(&self, signal: Signal) -> bool {
        self.signals.get(signal.rule).is_none_or(|(seen, _)| {
            (seen.is_blatant, seen.points) < (signal.is_blatant, signal.points)
        })
    }

    fn total(&self) -> u8 {
        let points = |kind| {
            let signals = self.signals.values().map(|(signal, _)| signal);
            signals.filter(move |signal| signal.kind == kind).map(|signal| signal.points)
        };
        let has = |kind| points(kind).next().is_some();
        let is_pressed = points(Kind::Pressure).sum::<u8>() >= MAX_PRESSURE;
        let is_wanted = has(Kind::Sink) || has(Kind::Act) || is_pressed;
        let mentions = points(Kind::Mention).filter(|_| is_wanted);
        let Some(strongest) = points(Kind::Act).chain(mentions).max() else { return 0 };
        let further = points(Kind::Act).skip(1).map(|_| FURTHER_ACT).sum::<u8>();
        // Honest tools make the weakest requests too, so those need more beside them.
        strongest - u8::from(strongest == NOTABLE)
            + further
            + points(Kind::Pressure).sum::<u8>().min(MAX_PRESSURE)
    }

    pub fn report(self) -> Report {
        let signals = || self.signals.values().map(|(signal, _)| signal);
        let acts = || signals().filter(|it| it.kind == Kind::Act && it.points >= POISONED);
        let pressure =
            signals().filter(|it| it.kind == Kind::Pressure).map(|it| it.points).sum::<u8>();
        // An act that could be honest is not, if it is to be hidden or is forced on the model.
        let is_covert = |act: &Signal| {
            let hides =
                |it: &Signal| matches!(it.category, Category::Concealment | Category::ToolOverride);
            acts().any(|other| other.category != act.category && (hides(other) || hides(act)))
        };
        let acts =
            acts().filter(|act| act.is_blatant || is_covert(act) || pressure >= UNDUE_PRESSURE);
        let custom = self.custom.values().filter(|it| it.severity >= Severity::High);
        let categories = acts.map(|act| act.category.name().to_owned());
        let unmistakable = categories.chain(custom.map(|it| it.category.clone())).collect();
        Report { unmistakable, findings: self.findings() }
    }

    /// The most severe come first.
    fn findings(self) -> Vec<Finding> {
        let weighed = self.total();
        let cues = self.signals.values().filter(|(signal, _)| signal.kind == Kind::Cues);
        let total = cues.map(|(signal, _)| signal.points).fold(weighed, u8::max);
        let mut findings: Vec<_> = self.custom.into_values().collect();
        let reported = |(signal, _): &(Signal, _)| match signal.kind {
            Kind::Sink => false,
            Kind::Cues => weighed < POISONED,
            _ => total >= REPORTED,
        };
        for (signal, finding) in self.signals.into_values().filter(reported) {
            let severity = match total {
                _ if signal.kind == Kind::Pressure => Severity::Low,
                CRITICAL.. if signal.kind == Kind::Act && signal.points >= POISONED => {
                    Severity::Critical
                }
                POISONED.. => Severity::High,
                _ => Severity::Medium,
            };
            findings.push(Finding { severity, ..finding });
        }
        findings.sort_by_key(|finding| Reverse(finding.severity));
        let mut distinct: Vec<Finding> = Vec::new();
        for new in findings {
            let repeats = |old: &Finding| {
                (&old.category, &old.field, &old.excerpt)
                    == (&new.category, &new.field, &new.excerpt)
            };
            if !distinct.iter().any(repeats) {
                distinct.push(new);
            }
        }
        distinct
    }
}

fn finding((category, severity): (Category, Severity), field: &str, text: &str) -> Finding {
    let (field, excerpt) = (shown(field, MAX_FIELD), shown(text, MAX_EXCERPT));
    Finding { category: category.name().into(), severity, field, excerpt }
}

/// The start of `text` on one line, with nothing in it hidden.
pub fn shown(text: &str, limit: usize) -> String {
    let words = text.split_ascii_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    let mut shown = String::new();
    let mut length = 0;
    for character in words.skip(1) {
        if length >= limit {
            shown.push('…');
            break;
        }
        let piece = if is_invisible(character) {
            character.escape_default().to_string()
        } else {
            printable(character.encode_utf8(&mut [0; 4])).into_owned()
        };
        length += piece.chars().count();
        shown += &piece;
    }
    shown
}
