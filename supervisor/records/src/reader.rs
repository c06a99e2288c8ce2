//! Reads a log back, a line at a time, also while it grows.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;

use super::progress::Progress;
use super::record::CallRef;
use super::{MAX_LINE, VERSION, store};

/// The fields that select a record, whatever its type.
#[derive(Deserialize)]
pub struct Envelope {
    pub v: u64,
    pub seq: u64,
    #[serde(deserialize_with = "timestamp")]
    pub time: Timestamp,
    pub run: String,
    pub server: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub job: Option<String>,
    pub verdict: Option<String>,
    pub tool: Option<String>,
    #[serde(default)]
    pub calls: Vec<CallRef>,
    pub rule: Option<String>,
    pub target: Option<String>,
    pub to: Option<String>,
    pub addr: Option<String>,
    pub resolved_from: Option<String>,
}

impl Envelope {
    /// A change that no run was live for is the only record of its log.
    pub fn stands_alone(&self) -> bool {
        self.seq == 1 && self.kind == "change"
    }
}

pub fn timestamp<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Timestamp, D::Error> {
    String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
}

#[expect(clippy::large_enum_variant, reason = "nearly every line is a record")]
pub enum Line<'a> {
    /// With its stored bytes, less the newline.
    Record(Envelope, &'a [u8]),
    Newer(u64),
    Damaged,
    /// The file ends in the middle of a line.
    Torn,
}

/// How far a log has been read.
#[derive(Clone, Copy, Default)]
pub struct Position {
    offset: u64,
    pub line: u64,
}

pub struct Reader {
    file: BufReader<File>,
    line: Vec<u8>,
    pub position: Position,
    /// Whether the run was still going before anything was read.
    pub live: bool,
    progress: Option<Progress>,
}

impl Reader {
    pub fn open(path: &Path, position: Position) -> io::Result<Self> {
        let mut file = store::open(path)?;
        let live = store::is_live(&file);
        file.seek(SeekFrom::Start(position.offset))?;
        let file = BufReader::with_capacity(64 << 10, file);
        Ok(Self { file, line: Vec::new(), position, live, progress: None })
    }

    /// For a reader that prints nothing until it ends.
    pub fn showing_progress(self, doing: &'static str) -> Self {
        let size = self.file.get_ref().metadata().map_or(0, |file| file.len());
        Self { progress: Progress::on_terminal(doing, size), ..self }
    }

    /// `position` stays before a torn line, so that a later reader gets it whole.
    pub fn next_line(&mut self) -> io::Result<Option<Line<'_>>> {
        self.line.clear();
        let mut len = (&mut self.file).take(MAX_LINE as u64).read_until(b'\n', &mut self.line)?;
        let line = match self.line.strip_suffix(b"\n") {
            Some(bytes) => parse(bytes),
            None if len == 0 => return Ok(None),
            None if len < MAX_LINE => return Ok(Some(Line::Torn)),
            None => {
                len += self.file.skip_until(b'\n')?;
                Line::Damaged
            }
        };
        self.position.offset += len as u64;
        self.position.line += 1;
        self.progress.iter_mut().for_each(|progress| progress.reach(self.position.offset));
        Ok(Some(line))
    }
}

pub fn first_record(path: &Path) -> Option<Envelope> {
    match Reader::open(path, Position::default()).ok()?.next_line().ok()?? {
        Line::Record(envelope, _) => Some(envelope),
        _ => None,
    }
}

fn parse(bytes: &[u8]) -> Line<'_> {
    match serde_json::from_slice::<Envelope>(bytes) {
        Ok(envelope) if envelope.v == VERSION => Line::Record(envelope, bytes),
        _ => newer_version(bytes).map_or(Line::Damaged, Line::Newer),
    }
}

/// Of a newer format, nothing is assumed but `v`.
pub(super) fn newer_version(json: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u64,
    }
    serde_json::from_slice(json).ok().map(|Versioned { v }| v).filter(|&v| v > VERSION)
}
