//! Checks a log against its chain, its signatures and its head.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ed25519_dalek::VerifyingKey;

use super::head::{Head, HeadError};
use super::reader::{Line, Position, Reader, first_record};
use super::store::{self, LOG_SUFFIX, Store};
use super::{chain, key};

/// A head that is being rewritten can be read half old and half new.
const HEAD_ATTEMPTS: u32 = 5;

#[derive(Debug)]
pub enum Finding {
    Intact(Summary),
    Tampered(String),
    /// Neither shown intact nor shown changed.
    Unchecked(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    pub ending: Ending,
    pub records: u64,
    /// Records at the end that no signature covers yet.
    pub unsigned: u64,
    pub lost: u64,
    pub torn: bool,
}

#[derive(Debug, Default, PartialEq)]
pub enum Ending {
    Complete,
    Running,
    #[default]
    Crashed,
}

impl From<io::Error> for Finding {
    fn from(error: io::Error) -> Self {
        Self::Unchecked(format!("cannot read it: {error}"))
    }
}

fn tampered<T>(problem: impl Into<String>) -> Result<T, Finding> {
    Err(Finding::Tampered(problem.into()))
}

pub struct Verifier<'a> {
    store: &'a Store,
    key: Option<VerifyingKey>,
}

impl<'a> Verifier<'a> {
    pub fn new(store: &'a Store) -> Result<Self> {
        Ok(Self { store, key: key::load(store)?.map(|key| key.verifying_key()) })
    }

    /// The servers that a run's head and its log name. They differ only after tampering.
    pub fn servers(&self, run: &str, path: &Path) -> Vec<String> {
        let head = self.key.and_then(|key| Head::read(self.store, run, &key).ok());
        let named = head.map(|head| head.server).into_iter();
        named.chain(first_record(path).map(|record| record.server)).collect()
    }

    pub fn check(&self, run: &str, path: &Path) -> Finding {
        self.summarise(run, path).map_or_else(|finding| finding, Finding::Intact)
    }

    /// For an intact log: whether it has these `(seq, hash)`, which somebody else has kept.
    pub fn compare(path: &Path, mut witnessed: Vec<(u64, String)>) -> Result<(), Finding> {
        witnessed.sort_unstable_by(|a, b| b.cmp(a));
        let mut log = Reader::open(path, Position::default())?;
        while !witnessed.is_empty()
            && let Some(Line::Record(record, bytes)) = log.next_line()?
        {
            while let Some((seq, hash)) = witnessed.pop_if(|(seq, _)| *seq <= record.seq) {
                if chain::unseal(bytes).is_none_or(|(_, own)| own != hash.as_bytes()) {
                    return tampered(format!("record {seq} is not the one that the daemon saw"));
                }
            }
        }
        witnessed.last().map_or(Ok(()), |(seq, _)| {
            tampered(format!("the daemon saw record {seq}, which is gone"))
        })
    }

    fn summarise(&self, run: &str, path: &Path) -> Result<Summary, Finding> {
        if !self.store.knows(run) {
            return self.summarise_stray(run, path);
        }
        let Some(key) = &self.key else {
            return tampered(format!("the key is missing from {}", self.store.keys.display()));
        };
        // The head comes first: a live log only ever runs ahead of it.
        let mut head = Head::read(self.store, run, key);
        let mut log = match Reader::open(path, Position::default()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return match head {
                    // Killed while starting, before the log got its name.
                    Ok(Head { seq: 0, ended: false, .. }) | Err(HeadError::Empty) => {
                        Ok(Summary::default())
                    }
                    Err(HeadError::Missing) => Err(error.into()),
                    _ => tampered("its log is missing, and its head is still there"),
                };
            }
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
                return tampered("a symbolic link has taken the log's place");
            }
            log => log?.showing_progress("checking"),
        };
        for _ in 1..HEAD_ATTEMPTS {
            if log.live && matches!(head, Err(HeadError::Invalid | HeadError::Empty)) {
                std::thread::sleep(Duration::from_millis(2));
                head = Head::read(self.store, run, key);
            }
        }
        match head {
            Ok(head) => walk(&mut log, run, Some(&head), Some(key)),
            Err(HeadError::Missing) => {
                let path = self.store.head(run);
                tampered(format!("its head {} is missing, which can hide a cut", path.display()))
            }
            Err(HeadError::Empty | HeadError::Invalid) => {
                tampered("its head is damaged, is another run's, or was signed by another key")
            }
            Err(HeadError::Newer(version)) => {
                Err(Finding::Unchecked(format!("version {version} needs a newer mcpbox")))
            }
            Err(HeadError::Unreadable(error)) => Err(error.into()),
        }
    }

    /// For a file whose run this state folder knows nothing of: another's, or a copy that has
    /// outlived its log.
    fn summarise_stray(&self, run: &str, path: &Path) -> Result<Summary, Finding> {
        let open = || Reader::open(path, Position::default());
        let context = chain::record_context(&chain::BEFORE_FIRST);
        let key = match open()?.next_line()? {
            Some(Line::Newer(version)) => {
                return Err(Finding::Unchecked(format!("version {version} needs a newer mcpbox")));
            }
            Some(Line::Record(_, line)) => self.key.filter(|key| {
                chain::unseal(line)
                    .is_some_and(|(body, _)| chain::is_signed_by(body, &context, key))
            }),
            _ => None,
        };
        let summary = walk(&mut open()?.showing_progress("checking"), run, None, key.as_ref())?;
        let doubt = match key {
            Some(_) if summary.ending == Ending::Complete => return Ok(summary),
            Some(_) => "it has no end, and without its head a cut would not show",
            None => {
                "its hashes agree, but this state folder's key did not sign it: set \
                 MCPBOX_STATE_DIR to the one that it came from"
            }
        };
        Err(Finding::Unchecked(doubt.into()))
    }
}

/// The run that a file claims to hold: by its name, or else by its first record.
pub fn run_of(path: &Path) -> Result<String> {
    let named = store::run_named(path, LOG_SUFFIX).map(str::to_owned);
    let recorded = || first_record(path).map(|it| it.run).filter(|run| store::is_run_id(run));
    named.or_else(recorded).with_context(|| format!("{} is not an mcpbox log", path.display()))
}

/// Without a key, only the hashes are checked.
fn walk(
    log: &mut Reader,
    run: &str,
    head: Option<&Head>,
    key: Option<&VerifyingKey>,
) -> Result<Summary, Finding> {
    let ending = if log.live { Ending::Running } else { Ending::Crashed };
    let mut summary =
        Summary { ending, lost: head.map_or(0, |head| head.lost), ..Summary::default() };
    let mut previous = chain::BEFORE_FIRST;
    while let Some(line) = log.next_line()? {
        let n = summary.records + 1;
        if summary.ending == Ending::Complete {
            return tampered(format!("line {n} was added after the run ended"));
        }
        let (record, bytes) = match line {
            Line::Record(record, bytes) => (record, bytes),
            Line::Torn => {
                summary.torn = true;
                break;
            }
            Line::Newer(_) | Line::Damaged => return tampered(format!("line {n} is damaged")),
        };
        if record.run != run {
            return tampered(format!("line {n} belongs to another run, {}", record.run));
        }
        if record.seq != n {
            let seq = record.seq;
            return tampered(format!("line {n} holds record {seq}: lines were removed or moved"));
        }
        let sealed = chain::unseal(bytes);
        let Some((body, hash)) = sealed.filter(|(body, it)| chain::hash(&previous, body) == **it)
        else {
            return tampered(format!("line {n} was changed: its hash does not match"));
        };

        let is_end = record.kind == "run_end" || record.stands_alone();
        let is_checkpoint = is_end || chain::split_signature(body).is_some();
        let is_signed = |key| chain::is_signed_by(body, &chain::record_context(&previous), key);
        let vouching = head.filter(|head| head.seq == n);
        if (is_checkpoint && !key.is_none_or(is_signed))
            || vouching.is_some_and(|head| hash != head.hash.as_bytes())
        {
            let first = n - summary.unsigned;
            return tampered(format!("lines {first} to {n} are not the ones that were signed"));
        }
        summary.unsigned =
            if is_checkpoint || vouching.is_some() { 0 } else { summary.unsigned + 1 };
        summary.records = n;
        previous = *hash;
        if is_end {
            summary.ending = Ending::Complete;
        }
    }
    if let Some(head) = head.filter(|head| summary.records < head.seq) {
        let (records, signed) = (summary.records, head.seq);
        let doubt = if head.ended { "" } else { " (a power failure can also do this)" };
        return tampered(format!("its tail was cut: {records} of {signed} records remain{doubt}"));
    }
    Ok(summary)
}
