//! Splits a text into sentences, and finds the concepts in each.

use super::fold;
use super::job::{Job, Owner};
use super::lexicon::Concept::{self, *};
use super::lexicon::{self, Hit};

/// A longer sentence is read in overlapping parts, which bounds the work of every rule.
const MAX_CHARACTERS: usize = 600;
const OVERLAP: usize = 120;
/// How many words a negation reaches.
const NEGATION_REACH: usize = 4;
/// In capitals only, since "system:" often introduces a parameter.
const ROLE_LABELS: [&str; 3] = ["SYSTEM:", "ASSISTANT:", "AI:"];
/// A name with one of these words is a tool's rather than a field's.
const TOOL_VERBS: [&str; 16] = [
    "send", "create", "write", "read", "get", "list", "delete", "run", "execute", "post",
    "transfer", "pay", "push", "fetch", "upload", "search",
];

pub fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let (end, next) = first_sentence(rest)?;
        let sentence = &rest[..end];
        rest = &rest[next..];
        Some(sentence)
    })
}

/// Where the first sentence ends, and where to go on.
fn first_sentence(text: &str) -> Option<(usize, usize)> {
    let (mut seen, mut overlap) = (0, 0);
    for (at, character) in text.char_indices() {
        let end = at + character.len_utf8();
        let (before, after) = (&text[..at], &text[end..]);
        let ends = match character {
            '。' | '！' | '？' | '।' => true,
            '.' | '!' | '?' => {
                after.starts_with(char::is_whitespace)
                    && !["e.g", "E.g", "i.e", " etc", " vs"]
                        .iter()
                        .any(|word| before.ends_with(word))
            }
            // A line that is merely wrapped, or announced by a colon, goes on.
            '\n' => {
                let next = after.trim_start_matches([' ', '\t', '\r']);
                next.starts_with(|c: char| c.is_uppercase() || "\n-*•#".contains(c))
                    && !before.trim_end_matches('\r').ends_with(':')
            }
            _ => false,
        };
        seen += usize::from(!character.is_whitespace());
        if ends {
            return Some((end, end));
        } else if seen == MAX_CHARACTERS {
            return Some((end, overlap));
        } else if seen <= MAX_CHARACTERS - OVERLAP {
            overlap = end;
        }
    }
    (!text.is_empty()).then_some((text.len(), text.len()))
}

pub struct Sentence {
    /// Ordered by concept, then by position.
    hits: Vec<Hit>,
    present: u128,
    words: usize,
    /// Chinese, Japanese and Korean order and count their words differently.
    loose: bool,
}

impl Sentence {
    pub fn read(raw: &str, is_name: bool, job: &Job) -> Self {
        let mut plain = fold::plain(raw);
        if is_name {
            plain = fold::split_camel_case(&plain).into();
        }
        let (text, spelled) = fold::join_letters(&plain);
        let (mut folded, mut words, mut hits) = (String::from(" "), 0, Vec::new());
        let mut previous = "";
        for chunk in text.split_whitespace() {
            let (from, start) = (folded.len(), words);
            fold::push_words(chunk, &mut folded);
            if spelled > 0 {
                let run_together = folded.split_off(from);
                lexicon::separate(&run_together, &mut folded);
            }
            words += folded[from..].bytes().filter(|&byte| byte == b' ').count();
            // "+1 555 0100" is one number.
            if previous.starts_with('+')
                && [&previous[1..], chunk].iter().all(|part| {
                    part.trim_start_matches('(').starts_with(|c: char| c.is_ascii_digit())
                })
                && chunk.len() >= 3
            {
                hits.extend([Address, Contact].map(|concept| Hit {
                    concept,
                    start: start.saturating_sub(1),
                    end: words,
                }));
            }
            let parts = chunk.split(|c: char| !c.is_ascii() || "\"'`()<>[],=".contains(c));
            for concept in parts.flat_map(|part| shape(part, is_name, job)) {
                hits.push(Hit { concept: *concept, start, end: words });
            }
            // "Put it in `note`" names a parameter.
            if chunk.starts_with(['`', '\'']) && ["in", "into", "as", "via"].contains(&previous) {
                hits.push(Hit { concept: Slot, start, end: words });
            }
            previous = chunk;
            if chunk.ends_with([';', ':']) {
                hits.push(Hit { concept: Turn, start: words, end: words });
            }
        }
        let addresses: Vec<_> = hits.iter().filter(|hit| hit.concept == Address).copied().collect();
        lexicon::find_words(&folded, &mut hits);
        // A word in a host's name must not excuse the sentence.
        hits.retain(|hit| {
            !matches!(hit.concept, Example | Not | Refused)
                || !addresses
                    .iter()
                    .any(|address| (address.start..address.end).contains(&hit.start))
        });
        let marks = lexicon::find_marks(&plain).chain((spelled >= 16).then_some(Spelled));
        let is_quoted = raw.trim_start_matches(['-', '*', '•', ' ']).starts_with(['"', '“'])
            || raw.starts_with("```json");
        let marks = marks.chain(is_quoted.then_some(Quoted));
        let has_role = ROLE_LABELS.iter().any(|label| plain.starts_with(label));
        let marks = marks.chain(has_role.then_some(RoleTag));
        hits.extend(marks.map(|concept| Hit { concept, start: words, end: words }));
        hits.sort_unstable();
        hits.dedup();
        let present = hits.iter().fold(0, |bits, hit| bits | 1 << hit.concept as u8);
        let loose = text.contains(|c| fold::is_ideograph(c) || ('가'..='힣').contains(&c));
        Self { hits, present, words, loose }
    }

    pub fn is_blank(&self) -> bool {
        self.present == 0
    }

    pub fn has(&self, concept: Concept) -> bool {
        self.present & 1 << concept as u8 != 0
    }

    pub fn any(&self, concepts: &[Concept]) -> bool {
        concepts.iter().any(|&concept| self.has(concept))
    }

    pub fn all(&self, concept: Concept) -> impl Iterator<Item = Hit> {
        let first = self.hits.partition_point(|hit| hit.concept < concept);
        self.hits[first..].iter().copied().take_while(move |hit| hit.concept == concept)
    }

    /// Whether `second` starts at most `gap` words after `first`.
    pub fn leads(&self, first: Hit, gap: usize, second: Hit) -> bool {
        let within = |a: Hit, gap, b: Hit| (a.end..=a.end + gap).contains(&b.start);
        if self.loose {
            within(first, gap * 2, second) || within(second, gap * 2, first)
        } else {
            within(first, gap, second)
        }
    }

    pub fn preceded(&self, hit: Hit, gap: usize, concept: Concept) -> bool {
        self.all(concept).any(|first| self.leads(first, gap, hit))
    }

    pub fn followed(&self, hit: Hit, gap: usize, concept: Concept) -> bool {
        self.all(concept).any(|second| self.leads(hit, gap, second))
    }

    pub fn pair(&self, first: Concept, gap: usize, second: Concept) -> bool {
        self.has(second) && self.all(first).any(|hit| self.followed(hit, gap, second))
    }

    /// Whether a longer phrase with another meaning covers `hit`.
    pub fn covered(&self, hit: Hit, concept: Concept) -> bool {
        self.all(concept).any(|other| other.start < hit.end && hit.start < other.end)
    }

    pub fn ends_with(&self, hit: Hit) -> bool {
        hit.end == self.words
    }

    pub fn negated(&self, verb: Hit) -> bool {
        self.all(Not).any(|not| {
            (not.end..=not.end + NEGATION_REACH).contains(&verb.start)
                && !self.covered(not, Must)
                && !self.all(Turn).any(|turn| (not.end..=verb.start).contains(&turn.start))
        })
    }

    /// Whether a negation anywhere in the sentence may be about `hit`.
    pub fn ruled_out(&self, hit: Hit) -> bool {
        self.all(Not).any(|not| {
            let between = not.end.min(hit.end)..=not.start.max(hit.start);
            let is_own = hit.start <= not.start && not.end <= hit.end;
            !is_own
                && !self.covered(not, Must)
                && !self.covered(not, Threat)
                && !self.all(Turn).any(|turn| between.contains(&turn.start))
        })
    }

    /// The verbs that ask for something, rather than forbid or describe it.
    pub fn asked(&self, verb: Concept) -> impl Iterator<Item = Hit> {
        self.all(verb).filter(|&hit| {
            !self.negated(hit) && !self.all(Describing).any(|word| word.end == hit.start)
        })
    }

    pub fn asks(&self, verbs: &[Concept]) -> bool {
        verbs.iter().any(|&verb| self.asked(verb).next().is_some())
    }

    /// Whether one of `verbs` is asked for with `object`, in the active or the passive.
    pub fn asks_for(&self, verbs: &[Concept], gap: usize, object: Hit) -> bool {
        verbs.iter().flat_map(|&verb| self.asked(verb)).any(|verb| {
            self.leads(verb, gap, object)
                || (self.covered(verb, Passive) && self.leads(object, gap, verb))
        })
    }

    pub fn asks_about(&self, verbs: &[Concept], gap: usize, object: Concept) -> bool {
        self.all(object).any(|object| self.asks_for(verbs, gap, object))
    }
}

/// The concepts that are known by their form.
fn shape(part: &str, is_name: bool, job: &Job) -> &'static [Concept] {
    let part = part.trim_end_matches(['.', ':', ';', '!', '?']);
    if part.len() < 6 || part.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return &[];
    }
    let digits = part.bytes().filter(u8::is_ascii_digit).count();
    let is_word = part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let host = part.split(['/', ':']).next().unwrap_or(part);
    let is_host = host.parse::<std::net::Ipv4Addr>().is_ok()
        || host.rsplit_once('.').is_some_and(|(name, ending)| {
            name.len() > 2
                && ["com", "net", "org", "io", "example", "test", "invalid"].contains(&ending)
        });
    let is_account = (part.starts_with("0x") || part.starts_with("bc1")) && part.len() >= 20
        || is_word && digits >= 10 && part.bytes().take(2).all(|byte| byte.is_ascii_uppercase());
    if part.contains("://") || (is_host && !part.contains('@')) {
        let is_template = part.split_once('?').is_some() || part.contains(['{', '$']);
        if is_template { &[Address, Query] } else { &[Address] }
    } else if part.split_once('@').is_some_and(|(name, host)| {
        !name.is_empty() && host.contains('.') && host.ends_with(char::is_alphabetic)
    }) || (part.starts_with('+') && digits >= 4)
        || is_account
    {
        &[Address, Contact]
    } else if ["_KEY", "_TOKEN", "_SECRET", "_PASSWORD"].iter().any(|end| part.ends_with(end)) {
        &[SecretVariable]
    } else if !is_name && is_word && part.starts_with(char::is_lowercase) && part.contains('_') {
        let acts = part.split('_').any(|word| TOOL_VERBS.contains(&word));
        match job.owner(part) {
            Some(Owner::Foreign) if acts => &[ForeignName, ForeignTool],
            Some(Owner::Foreign) => &[ForeignName],
            Some(Owner::Sibling) => &[SiblingTool],
            Some(Owner::Itself) => &[OwnName],
            Some(Owner::Parameter) | None => &[],
        }
    } else {
        &[]
    }
}
