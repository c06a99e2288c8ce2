//! What is kept of logs that were evicted before their time: a summary for each server, job and
//! day, written as records.

use std::collections::HashMap;
use std::fs;
use std::hash::Hash;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use jiff::Timestamp;
use mcpbox_base::text::cut;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::reader::{Envelope, Line, Position, Reader, timestamp};
use super::record::{CallRef, Verdict};
use super::store::{self, LOG_SUFFIX, Store};
use super::{MAX_LINE, chain, line};

/// The first denials stay whatever follows. The others share the rest of the room.
const FIRST_KEPT: usize = 32;
const MAX_KEPT: usize = 96;
const MAX_TEXT: usize = 512;

/// The first record of a summary.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Evicted {
    pub job: Option<String>,
    pub runs: u64,
    pub first_run: String,
    pub bytes: u64,
    /// `max_total_size` or `disk_full`, for the latest run.
    pub reason: String,
    /// Denials that the summary has no room to name.
    pub more_denials: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Denial {
    /// An operation, or else the type of the record, such as `call`.
    pub op: String,
    pub target: String,
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Repeated {
    #[serde(flatten)]
    pub denial: Denial,
    pub count: u64,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event<'a> {
    Evicted(&'a Evicted),
    EvictedDenial(&'a Repeated),
}

/// A record's contents, with the run in which it last happened, and when.
#[derive(Clone, Default)]
pub struct Dated<T> {
    pub run: String,
    pub time: Timestamp,
    pub contents: T,
}

#[derive(Default)]
pub struct Summary {
    pub server: String,
    pub runs: Dated<Evicted>,
    /// In the order in which they first happened.
    pub denials: Vec<Dated<Repeated>>,
}

/// Oldest first.
pub fn files(store: &Store) -> Vec<PathBuf> {
    let entries = fs::read_dir(&store.evicted).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.retain(|path| path.to_string_lossy().ends_with(LOG_SUFFIX));
    files.sort_unstable();
    files
}

/// Puts a summary in the place of a run's log. The caller holds the lock on the logs.
pub fn evict(store: &Store, run: &str, first: Option<&Envelope>, reason: &str) -> io::Result<()> {
    let log = store::open(&store.log(run))?;
    let (bytes, written) = log.metadata().and_then(|it| Ok((it.len(), it.modified()?)))?;
    let time = Timestamp::try_from(written).unwrap_or_default();
    let (server, job) = first.map_or(("?", None), |first| (&*first.server, first.job.clone()));
    let key = hex::encode(&Sha256::digest(format!("{server}\0{job:?}"))[..8]);
    let path = store.evicted.join(format!("{}-{key}{LOG_SUFFIX}", time.strftime("%F")));

    let mut summary = Summary::read(&path).unwrap_or_default();
    summary.server = server.into();
    let Dated { run: latest, time: ended, contents } = &mut summary.runs;
    (*latest, *ended) = (run.into(), time.max(*ended));
    if contents.runs == 0 {
        contents.first_run = run.into();
    }
    (contents.job, contents.reason) = (job, reason.into());
    contents.runs = contents.runs.saturating_add(1);
    contents.bytes = contents.bytes.saturating_add(bytes);
    summary.add_denials(run, log)?;

    // On a full disk there is no room for the summary until the log has gone.
    let saved = match summary.write(store, &path) {
        Err(error) if !store::is_disk_full(&error) => return Err(error),
        outcome => outcome.is_ok(),
    };
    store.remove(run)?;
    if saved { Ok(()) } else { summary.write(store, &path) }
}

/// The fields that tell what a record with a verdict is about.
#[derive(Deserialize)]
struct Judged {
    #[serde(deserialize_with = "timestamp")]
    time: Timestamp,
    #[serde(rename = "type")]
    kind: String,
    verdict: Verdict,
    op: Option<String>,
    target: Option<String>,
    detail: Option<String>,
    tool: Option<String>,
    rule: Option<String>,
    #[serde(default)]
    calls: Vec<CallRef>,
    count: Option<u64>,
}

impl Judged {
    fn into_denial(self) -> Denial {
        let Self { kind, verdict, op, target, detail, tool, rule, calls, .. } = self;
        let is_certain = |tool: &&String| calls.iter().all(|call| call.tool == **tool);
        let tool = tool.as_ref().or(calls.first().map(|call| &call.tool).filter(is_certain));
        let short = |text: &String| cut(text, MAX_TEXT).into_owned();
        Denial {
            op: op.unwrap_or(kind),
            target: target.as_ref().or(detail.as_ref()).or(tool).map(short).unwrap_or_default(),
            verdict,
            rule: rule.as_ref().map(short),
            tool: tool.map(short),
        }
    }
}

impl Summary {
    pub fn read(path: &Path) -> io::Result<Self> {
        let (mut reader, mut summary) = (Reader::open(path, Position::default())?, Self::default());
        while let Some(line) = reader.next_line()? {
            let Line::Record(Envelope { run, time, server, kind, .. }, bytes) = line else {
                return Err(io::Error::other("it is damaged, or needs a newer mcpbox"));
            };
            summary.server = server;
            if kind == "evicted" {
                summary.runs = Dated { run, time, contents: serde_json::from_slice(bytes)? };
            } else if kind == "evicted_denial" {
                summary.denials.push(Dated { run, time, contents: serde_json::from_slice(bytes)? });
            }
        }
        Ok(summary)
    }

    fn add_denials(&mut self, run: &str, log: fs::File) -> io::Result<()> {
        // A log can have gigabytes, so only the lines that may be denials are parsed.
        let signs = [r#""verdict":"blocked""#, r#""verdict":"audited""#, r#""verdict":"warned""#];
        let signs = signs.map(Finder::new);
        let (mut log, mut line) = (BufReader::with_capacity(256 << 10, log), Vec::new());
        let mut places = self.thin_out();
        while (&mut log).take(MAX_LINE as u64).read_until(b'\n', &mut line)? > 0 {
            if signs.iter().any(|sign| sign.find(&line).is_some())
                && let Ok(judged) = serde_json::from_slice::<Judged>(&line)
                && matches!(judged.verdict, Verdict::Blocked | Verdict::Audited | Verdict::Warned)
            {
                let (time, count) = (judged.time, judged.count.unwrap_or(1));
                let place = *places.entry(judged.into_denial()).or_insert_with_key(|denial| {
                    let contents = Repeated { denial: denial.clone(), count: 0 };
                    self.denials.push(Dated { run: String::new(), time, contents });
                    self.denials.len() - 1
                });
                let known = &mut self.denials[place];
                (known.run, known.time) = (run.into(), time);
                known.contents.count = known.contents.count.saturating_add(count);
                if self.denials.len() > 16 * MAX_KEPT {
                    places = self.thin_out();
                }
            }
            line.clear();
        }
        self.thin_out();
        Ok(())
    }

    /// Rules take turns for the room, and so do the folders under one rule, so that a flood pushes
    /// out only its own kind. Returns the place of each denial that stays.
    fn thin_out(&mut self) -> HashMap<Denial, usize> {
        let denial = |at: usize| &self.denials[at].contents.denial;
        let mut order: Vec<_> = (FIRST_KEPT..self.denials.len()).collect();
        take_turns(&mut order, |at| {
            (&denial(at).rule, &denial(at).op, Path::new(&denial(at).target).parent())
        });
        take_turns(&mut order, |at| &denial(at).rule);
        let mut is_dropped = vec![false; self.denials.len()];
        for &at in order.iter().skip(MAX_KEPT - FIRST_KEPT) {
            is_dropped[at] = true;
            let more = &mut self.runs.contents.more_denials;
            *more = more.saturating_add(self.denials[at].contents.count);
        }
        let mut is_dropped = is_dropped.into_iter();
        self.denials.retain(|_| is_dropped.next() == Some(false));
        self.denials.iter().map(|kept| kept.contents.denial.clone()).zip(0..).collect()
    }

    fn write(&self, store: &Store, path: &Path) -> io::Result<()> {
        let first = (&self.runs.run, self.runs.time, Event::Evicted(&self.runs.contents));
        let rest =
            self.denials.iter().map(|it| (&it.run, it.time, Event::EvictedDenial(&it.contents)));
        let (mut text, mut body, mut hash) = (Vec::new(), Vec::new(), chain::BEFORE_FIRST);
        for ((run, time, event), seq) in [first].into_iter().chain(rest).zip(1..) {
            line::body(&mut body, seq, time, run, &self.server, &event)?;
            hash = chain::seal(&mut body, &hash, None);
            text.extend_from_slice(&body);
        }
        store::make_private_folder(&store.evicted)
            .map_err(|error| error.downcast().unwrap_or_else(io::Error::other))?;
        let mut draft = tempfile::NamedTempFile::new_in(&store.evicted)?;
        draft.as_file_mut().write_all(&text)?;
        // It expires when the last of its logs would have.
        draft.as_file().set_modified(UNIX_EPOCH + self.runs.time.as_duration().unsigned_abs())?;
        draft.persist(path)?;
        Ok(())
    }
}

/// Puts the first of each group ahead of the second of any, and so on.
fn take_turns<G: Eq + Hash>(order: &mut Vec<usize>, group: impl Fn(usize) -> G) {
    let mut taken = HashMap::new();
    let mut turn = |at| *taken.entry(group(at)).and_modify(|turns| *turns += 1).or_insert(0_usize);
    let mut turns: Vec<_> = order.iter().map(|&at| (turn(at), at)).collect();
    turns.sort_by_key(|(turn, _)| *turn);
    *order = turns.into_iter().map(|(_, at)| at).collect();
}
