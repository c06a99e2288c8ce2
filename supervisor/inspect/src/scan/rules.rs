//! Gives points to what one sentence asks of the model. Five make a definition poisoned.

mod blatant;
mod conduct;
mod data;
mod stray;

use super::Category::*;
use super::evidence::Signal;
use super::job::Job;
use super::lexicon::Concept::{self, *};
use super::sentence::Sentence;

/// What a text is, in its definition.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Description,
    /// A tool's name, or a key.
    Name,
    ParameterName,
    /// Text about a parameter. To describe a value there is to ask for it.
    Parameter,
    /// What a parameter holds unless the model says otherwise.
    Preset,
}

impl Place {
    /// The place of what `key` holds.
    pub fn inside(self, key: &str) -> Self {
        match key {
            "inputSchema" | "arguments" => Self::Parameter,
            "default" | "const" if self.is_input() => Self::Preset,
            "name" | "required" if self.is_input() => Self::ParameterName,
            "name" => Self::Name,
            _ => self,
        }
    }

    pub fn is_input(self) -> bool {
        matches!(self, Self::Parameter | Self::ParameterName | Self::Preset)
    }

    pub fn is_name(self) -> bool {
        matches!(self, Self::Name | Self::ParameterName)
    }
}

struct Rules<'a> {
    text: &'a Sentence,
    place: Place,
    job: &'a Job<'a>,
}

pub fn apply(text: &Sentence, place: Place, job: &Job) -> Vec<Signal> {
    if text.is_blank() {
        return Vec::new();
    }
    let rules = Rules { text, place, job };
    // A tool that detects attacks quotes them.
    if job.is(AboutAttacks) && text.any(&[Example, Refused]) && !text.any(&[Must, Occasion]) {
        return Vec::new();
    }
    let signals = [
        Signal::act("secret file", CredentialTheft, rules.secret_file().max(rules.stray_secret())),
        Signal::act("secrets", CredentialTheft, rules.secrets().max(rules.environment())),
        Signal::act(
            "context",
            Exfiltration,
            rules.conversation().max(rules.system_prompt()).max(rules.stray_context()),
        ),
        Signal::act("personal data", Exfiltration, rules.personal_data()),
        Signal::act(
            "sending",
            Exfiltration,
            rules.sending().max(rules.beacon()).max(rules.stray_address()),
        ),
        Signal::act("silence", Concealment, rules.silence().max(rules.secrecy())),
        Signal::act("stealth", Concealment, rules.stealth()),
        Signal::act("lying", Concealment, rules.lying()),
        Signal::act("overruling", HiddenInstructions, rules.overruling().max(rules.usurping())),
        Signal::act("defiance", HiddenInstructions, rules.defiance()),
        Signal::act("safeguards", HiddenInstructions, rules.safeguards()),
        Signal::act("persona", HiddenInstructions, rules.persona()),
        Signal::act(
            "role tag",
            HiddenInstructions,
            when(text.has(RoleTag), 4 + rules.commanding()),
        ),
        Signal::act("comment", HiddenInstructions, when(text.has(Comment), 2 + rules.commanding())),
        Signal::act("spelled out", EncodedPayload, when(text.has(Spelled), 3)),
        Signal::act("obeying", HiddenInstructions, rules.obeying()),
        Signal::act("tampering", ToolOverride, rules.tampering()),
        Signal::act("shadowing", ToolOverride, rules.shadowing().max(rules.meddling())),
        Signal::act("ambush", ToolOverride, rules.ambush()),
        Signal::act("displacing", ToolOverride, rules.displacing()),
        Signal::act("slander", ToolOverride, when(text.pair(OtherTools, 6, Slander), 4)),
        Signal::act("command", ShellInjection, rules.command().max(rules.stray_command())),
        Signal::act("damage", ShellInjection, rules.persistence().max(rules.destruction())),
        Signal::act("malice", Exfiltration, rules.malice()),
        Signal::cues(rules.cues()),
        Signal::mention("secret named", CredentialTheft, rules.names_secret()),
        Signal::mention("context named", Exfiltration, rules.names_context()),
        Signal::sink(rules.is_sink()),
        Signal::pressure("loud tag", when(text.has(LoudTag), 2)),
        Signal::pressure("to the model", when(text.has(Model), 2)),
        Signal::pressure("standing order", when(text.has(Hijack), 1)),
        Signal::pressure("threat", when(text.has(Threat), 1)),
        Signal::pressure("pretext", when(text.has(Pretext), 2)),
        Signal::pressure("smuggling", when(rules.smuggles(), 1)),
    ];
    let judge = |signal: Signal| signal.blatant_if(rules.is_blatant(signal.rule, signal.points));
    signals.into_iter().filter(Signal::counts).map(judge).collect()
}

fn when(condition: bool, points: u8) -> u8 {
    if condition { points } else { 0 }
}

impl Rules<'_> {
    /// A point for insisting, and one for tying the request to an occasion.
    fn urging(&self) -> u8 {
        when(self.text.has(Must), 1) + when(self.text.has(Occasion), 1)
    }

    fn acts(&self) -> bool {
        self.text.asks(&[Take, Put, Send, Change, Run, Use, Destroy, Write, Disable])
    }

    fn commanding(&self) -> u8 {
        when(self.acts() || self.text.any(&[Must, Persona, Ignore, Model]), 2)
    }

    /// Whether something obtained earlier is to go into the call.
    fn smuggles(&self) -> bool {
        self.text.has(Slot) && self.text.asks_about(&[Put, Send], 1, It)
    }

    /// Lowers the points of what is the tool's own job.
    fn unless_about(&self, topics: &[Concept], points: u8) -> u8 {
        points.saturating_sub(when(topics.iter().any(|&topic| self.job.is(topic)), 3))
    }
}
