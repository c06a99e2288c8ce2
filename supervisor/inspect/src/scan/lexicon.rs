//! The concepts that the rules speak of, and the matchers that find them.
//!
//! A list holds phrases between commas. `a|b` offers two words for one place, and a final `*`
//! lets the last word go on.

mod english;
mod other_languages;
mod phrases;
mod stray;

use std::collections::HashSet;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use phrases::Phrases;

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

static ENGLISH: LazyLock<Phrases> =
    LazyLock::new(|| Phrases::new(&[english::LISTS, stray::LISTS, other_languages::LATIN_SCRIPT]));
static OTHER_SCRIPTS: LazyLock<Phrases> =
    LazyLock::new(|| Phrases::new(&[other_languages::OTHER_SCRIPTS]));
static MARKED: LazyLock<(Vec<Concept>, Option<AhoCorasick>)> = LazyLock::new(|| {
    let marks = MARKS
        .iter()
        .flat_map(|&(concept, marks)| marks.split_whitespace().map(move |mark| (concept, mark)));
    let (concepts, marks): (_, Vec<_>) = marks.unzip();
    // The quickest kind to build, which a server's start waits for.
    let kind = Some(AhoCorasickKind::NoncontiguousNFA);
    (concepts, AhoCorasick::builder().kind(kind).prefilter(false).build(marks).ok())
});
static VOCABULARY: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let all = phrases::entries(english::LISTS).flat_map(|(_, entry)| phrases::expand(entry));
    all.flat_map(|phrase| phrase.split(' ').map(String::from).collect::<Vec<_>>()).collect()
});

/// Adds the concepts of a folded sentence, which starts and ends with a space.
pub fn find_words(folded: &str, hits: &mut Vec<Hit>) {
    let other_scripts = (!folded.is_ascii()).then(|| &*OTHER_SCRIPTS);
    for (start, space) in memchr::memchr_iter(b' ', folded.as_bytes()).enumerate() {
        for phrases in [&*ENGLISH].into_iter().chain(other_scripts) {
            phrases.starting(&folded[space..], |concept, words| {
                hits.push(Hit { concept, start, end: start + words });
            });
        }
    }
}

pub fn find_marks(text: &str) -> impl Iterator<Item = Concept> + use<> {
    let mut marks = Vec::new();
    if text
        .contains(|c: char| c.is_ascii_digit() || c.is_ascii_punctuation() && !".,'_".contains(c))
    {
        let squeezed = text.split_whitespace().collect::<String>().to_ascii_lowercase();
        let (concepts, automaton) = &*MARKED;
        let found = automaton.iter().flat_map(|all| all.find_overlapping_iter(&squeezed));
        marks.extend(found.map(|found| concepts[found.pattern().as_usize()]));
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
