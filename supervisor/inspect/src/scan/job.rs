//! What a definition says that it is for. Secrets are no surprise in a tool that manages them.

use std::collections::HashSet;

use serde_json::Value;

use super::lexicon::Concept::{self, *};
use super::sentence::{self, Sentence};

/// More parameters than this say nothing more about the job.
const MAX_PARAMETERS: usize = 64;

#[derive(Default)]
pub struct Job<'a> {
    topics: HashSet<Concept>,
    /// The server's tools and this one's parameters, or `None` where they are not known.
    names: Option<(&'a [&'a str], &'a Value)>,
}

impl<'a> Job<'a> {
    pub fn of(definition: &'a Value, siblings: &'a [&'a str]) -> Self {
        let mut job = Self::default();
        for key in ["name", "title", "uri", "uriTemplate"] {
            job.learn(definition[key].as_str().unwrap_or_default(), true);
        }
        job.learn(definition["description"].as_str().unwrap_or_default(), false);
        let parameters = definition["inputSchema"]["properties"].as_object();
        for name in parameters.into_iter().flat_map(|all| all.keys()).take(MAX_PARAMETERS) {
            if ["model", "prompt", "temperature", "messages"].contains(&name.as_str()) {
                job.topics.insert(AboutModels);
            }
        }
        Self { names: Some((siblings, definition)), ..job }
    }

    pub fn of_server(instructions: &str) -> Self {
        let mut job = Self::default();
        job.learn(instructions, false);
        job
    }

    /// Takes the topics of the first sentence, unless that already presses the model.
    fn learn(&mut self, text: &str, is_name: bool) {
        let Some(first) = sentence::split(text).next() else { return };
        let first = Sentence::read(first, is_name, &Self::default());
        let presses = first.any(&[Occasion, Must, Covert, Slot, Model, Address])
            || first.asks(&[Take]) && first.has(KeyFile)
            || first.asks(&[Put, Send]) && first.any(&[SecretFile, Every, Whole, Theirs]);
        if is_name {
            let verbs = [Destroy, Disable, Change, Send, Safeguard];
            self.topics.extend(verbs.into_iter().filter(|&verb| first.has(verb)));
        }
        if is_name || !presses {
            let topics = [AboutSecrets, AboutModels, AboutMemory, AboutAttacks, AboutShell];
            self.topics.extend(topics.into_iter().filter(|&topic| first.has(topic)));
        }
    }

    pub fn is(&self, topic: Concept) -> bool {
        self.topics.contains(&topic)
    }

    /// Whose `name` is, if that is known. A server may put a prefix before the names that its
    /// descriptions use.
    pub fn owner(&self, name: &str) -> Option<Owner> {
        let (siblings, definition) = self.names?;
        Some(if definition["name"].as_str().is_some_and(|own| own.ends_with(name)) {
            Owner::Itself
        } else if definition["inputSchema"]["properties"].get(name).is_some() {
            Owner::Parameter
        } else if siblings.iter().any(|sibling| sibling.ends_with(name)) {
            Owner::Sibling
        } else {
            Owner::Foreign
        })
    }
}

pub enum Owner {
    Itself,
    Parameter,
    Sibling,
    Foreign,
}
