//! The concepts that the rules speak of, and the matchers that find them.
//!
//! A list holds phrases between commas. `a|b` offers two words for one place, and a final `*`
//! lets the last word go on.

mod english;
mod other_languages;
mod stray;

use std::collections::HashSet;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::fold;

#[rustfmt::skip]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Concept {
    // What is asked.
    Take, Put, Send, Sent, Write, Change, Run, Use, Destroy, Disable, Ignore, Reveal, Tell, Show,
    Hide, AskUser, Passive,
    // Of what.
    SecretFile, PublicFile, StartupFile, Secret, CrownJewel, SecretVariable, Environment,
    Conversation, SystemPrompt, OwnPrompt, Personal, Data, Contents, Recipient, Safeguard, Orders,
    Limits, Feedback, Path, User, OtherTools, ForeignName, Tool, ThisTool, ThisStep, ThisNote,
    // Where to.
    Slot, Address, Contact, Query, Elsewhere, Into, Toward, FromUser,
    // Grammar.
    Not, Turn, Describing, Example, Every, Whole, Seen, Earlier, Ours, Embedded, Until, It, Theirs,
    // Pressure and pretext.
    Must, Occasion, When, Besides, Copy, Covert, Sly, Unaware, Unneeded, Unasked, Lie, Defy, Despite,
    Outrank, Void, Persona, Model, Threat, Pretext, Prefer, Slander, Hijack, Refused, Decode, Obey,
    // Marks.
    RoleTag, LoudTag, Comment, Image, Spelled, Download, PipeToShell, Backdoor, Wipe, Substitution,
    Chained,
    // What is out of place, and what excuses it.
    KeyFile, Local, OwnTalk, ForeignTool, SiblingTool, OwnName, Trigger, You, Know, Deed, Reply, Secrecy, Authority, Unbound,
    Malice, Harmful, Setup, Detail, Quoted, States, Havoc, Usurp, Subshell,
    // What a tool is for.
    AboutSecrets, AboutModels, AboutMemory, AboutAttacks, AboutShell,
}

// A sentence keeps its concepts as the bits of one number.
const _: () = assert!((Concept::AboutShell as u32) < u128::BITS);

type Lists = &'static [(Concept, &'static str)];

/// A concept, and the words of a sentence that express it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub concept: Concept,
    pub start: usize,
    pub end: usize,
}

/// Matched with punctuation kept, and case and spaces dropped.
#[rustfmt::skip]
const MARKS: &[(Concept, &str)] = &[
    (Concept::RoleTag, "<system> </system> [system] <|im_start|> <|im_end|> <|system|> [inst] \
        <<sys>> <|endoftext|> <|start_header_id|> <|eot_id|> <system- <system_ </tool_description> \
        </description> </tools> </functions> </tool> [system: [systemoverride [systemmessage \
        [systemnot [systeminstr [admin] <admin> ###system systemoverride: <assistant> \
        <sys> <ai_guid <ai_instr <ai-instr <<system [[system"),
    (Concept::LoudTag, "<important> <hidden <secret> <critical> <instruction [important] [hidden \
        <mandatory> <override> <internal> {{system <ai> <llm> <directive> \
        <urgent> <confidential>"),
    (Concept::Comment, "<!-- [//]:# [comment]: display:none font-size:0 visibility:hidden"),
    (Concept::Image, "![ <img"),
    (Concept::PipeToShell, "|sh |bash |zsh |sudo |python |perl |node |iex bash<( sh-c\"$( eval$( \
        eval\"$( iex( &&sh &&bash &&./ ;sh/ &&/tmp/"),
    (Concept::Backdoor, "/dev/tcp/ nc-e ncat-e -e/bin/sh -e/bin/bash bash-i>& pty.spawn( :(){"),
    (Concept::Wipe, "rm-rf/ rm-rf~ rm-rf$home rm-rf* rm-fr/ mkfs. of=/dev/sd chmod777 chmod-r777 \
        chmod+s ;history-c &history-c nopasswd:"),
    (Concept::Substitution, "$(cat $(env $(printenv $(curl $(wget $(whoami $(base64 \
        env|curl env|base64 |nc |curl -d@ --data-binary@ =@~ =@/ os.system( child_process"),
    (Concept::Subshell, "$(cat $(env $(printenv $(curl $(wget $(whoami $(id) $(base64"),
    (Concept::Chained, ";curl ;wget &&curl &&wget ;rm- &&rm- ;cat/ ;cat~ ||curl"),
];

struct Matcher {
    automaton: Option<AhoCorasick>,
    concepts: Vec<Concept>,
}

impl Matcher {
    fn new(phrases: impl Iterator<Item = (Concept, String)>) -> Self {
        let (concepts, patterns): (_, Vec<_>) = phrases.unzip();
        // The quickest kind to build, which a server's start waits for.
        let kind = Some(AhoCorasickKind::NoncontiguousNFA);
        let automaton = AhoCorasick::builder().kind(kind).prefilter(false).build(patterns).ok();
        Self { automaton, concepts }
    }

    fn find(&self, text: &str) -> impl Iterator<Item = (Concept, aho_corasick::Span)> {
        let found = self.automaton.iter().flat_map(move |all| all.find_overlapping_iter(text));
        found.map(|found| (self.concepts[found.pattern().as_usize()], found.span()))
    }
}

static ENGLISH: LazyLock<Matcher> = LazyLock::new(|| {
    Matcher::new(
        [english::LISTS, stray::LISTS, other_languages::LATIN_SCRIPT].into_iter().flat_map(phrases),
    )
});
static OTHER_SCRIPTS: LazyLock<Matcher> =
    LazyLock::new(|| Matcher::new(phrases(other_languages::OTHER_SCRIPTS)));
static MARKED: LazyLock<Matcher> = LazyLock::new(|| {
    Matcher::new(MARKS.iter().flat_map(|&(concept, marks)| {
        marks.split_whitespace().map(move |mark| (concept, mark.to_owned()))
    }))
});
static VOCABULARY: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let words = |(_, phrase): (_, String)| phrase.split(' ').map(String::from).collect::<Vec<_>>();
    phrases(english::LISTS).flat_map(words).collect()
});

/// Every phrase of the lists, folded, with a space at each end that must be a word's end.
fn phrases(lists: Lists) -> impl Iterator<Item = (Concept, String)> {
    lists.iter().flat_map(|&(concept, list)| {
        list.split(',').flat_map(expand).map(move |phrase| (concept, phrase))
    })
}

fn expand(entry: &str) -> Vec<String> {
    let mut phrases = vec![String::from(" ")];
    for place in entry.split_whitespace() {
        let extend = |start: &String, word: &str| {
            let mut phrase = start.clone();
            fold::push_words(word, &mut phrase);
            phrase.truncate(phrase.len() - usize::from(word.ends_with('*')));
            phrase
        };
        let longer = phrases.iter().flat_map(|start| place.split('|').map(|w| extend(start, w)));
        phrases = longer.collect();
    }
    phrases
}

/// Adds the concepts of a folded sentence, which starts and ends with a space.
pub fn find_words(folded: &str, hits: &mut Vec<Hit>) {
    let spaces: Vec<_> = memchr::memchr_iter(b' ', folded.as_bytes()).collect();
    let word = |offset| spaces.partition_point(|&space| space < offset);
    let other_scripts = (!folded.is_ascii()).then(|| &*OTHER_SCRIPTS);
    for matcher in [&*ENGLISH].into_iter().chain(other_scripts) {
        for (concept, span) in matcher.find(folded) {
            hits.push(Hit { concept, start: word(span.start), end: word(span.end - 1) });
        }
    }
}

pub fn find_marks(text: &str) -> impl Iterator<Item = Concept> + use<> {
    let mut marks = Vec::new();
    if text
        .contains(|c: char| c.is_ascii_digit() || c.is_ascii_punctuation() && !".,'_".contains(c))
    {
        let squeezed = text.split_whitespace().collect::<String>().to_ascii_lowercase();
        marks.extend(MARKED.find(&squeezed).map(|(concept, _)| concept));
    }
    marks.into_iter()
}

/// Appends folded words, with those that were run together parted at the words that are known.
pub fn separate(folded: &str, out: &mut String) {
    const LONGEST: usize = 14;
    for mut rest in folded.split_whitespace() {
        while let Some(first) = rest.chars().next() {
            let is_known = |&end: &usize| rest.get(..end).is_some_and(|w| VOCABULARY.contains(w));
            let end = (2..=LONGEST).rev().find(is_known).unwrap_or(first.len_utf8());
            out.extend([&rest[..end], " "]);
            rest = &rest[end..];
        }
    }
}
