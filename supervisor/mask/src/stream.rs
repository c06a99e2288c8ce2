//! Masks a stream whose pieces may end anywhere.

use std::ops::Range;
use std::sync::Arc;

use super::{Found, MAX_LAYERS, Masker, formats, kinds};
use crate::secrets::MASK;

/// How much of what has been passed on is searched again: more than the longest private key.
const CONTEXT_BYTES: usize = 16 << 10;
/// A line that is longer than twice this is passed on in parts.
const HELD_BYTES: usize = 16 << 10;
/// So little of a secret's start is passed on at a pause. The rest is still masked.
const HARMLESS_BYTES: usize = 3;

pub struct Stream {
    masker: Arc<Masker>,
    /// What was last passed on, as it came, and then what is held.
    bytes: Vec<u8>,
    passed: usize,
    ends_in_mask: bool,
}

/// What to pass on, and what was masked in it.
#[derive(Default)]
pub struct Piece {
    pub bytes: Vec<u8>,
    pub kinds: Vec<String>,
    pub count: usize,
}

impl Stream {
    pub fn new(masker: Arc<Masker>) -> Self {
        Self { masker, bytes: Vec::new(), passed: 0, ends_in_mask: false }
    }

    /// Gives the lines that are now whole.
    pub fn push(&mut self, bytes: &[u8]) -> Piece {
        self.bytes.extend_from_slice(bytes);
        let held = &self.bytes[self.passed..];
        let mut length = memchr::memrchr(b'\n', held).map_or(0, |at| at + 1);
        if held.len() - length > 2 * HELD_BYTES {
            length = held.len() - HELD_BYTES;
        }
        // A value can have several lines.
        let unfinished = self.masker.given.unfinished(held);
        self.pass(length.min(unfinished.unwrap_or(length)))
    }

    pub fn is_holding(&self) -> bool {
        self.passed < self.bytes.len()
    }

    /// Gives the unfinished line too, up to what looks like the start of a secret.
    pub fn pause(&mut self) -> Piece {
        let length = self.bytes.len() - self.passed;
        let starts = [self.masker.given.unfinished(&self.bytes), formats::unfinished(&self.bytes)];
        let start = starts.into_iter().flatten().min();
        let start = start.filter(|start| self.bytes.len() - start > HARMLESS_BYTES);
        self.pass(start.map_or(length, |start| start.saturating_sub(self.passed)))
    }

    pub fn end(&mut self) -> Piece {
        self.pass(self.bytes.len() - self.passed)
    }

    fn pass(&mut self, length: usize) -> Piece {
        if length == 0 {
            return Piece::default();
        }
        let range = self.passed..self.passed + length;
        let found = self.masker.find(&self.bytes, MAX_LAYERS);
        let piece = masked(&self.bytes, range.clone(), &found, self.ends_in_mask);
        self.ends_in_mask = found.iter().any(|secret| secret.range.contains(&(range.end - 1)));
        self.passed = range.end.min(CONTEXT_BYTES);
        self.bytes.drain(..range.end - self.passed);
        piece
    }
}

/// Masks a part of `text`. With `after_mask`, a secret that began before it has its mask already.
pub(super) fn masked(
    text: &[u8],
    part: Range<usize>,
    found: &[Found<'_>],
    after_mask: bool,
) -> Piece {
    let (mut bytes, mut at, mut new) = (Vec::new(), part.start, Vec::new());
    for secret in found.iter().filter(|it| it.range.end > part.start && it.range.start < part.end) {
        bytes.extend_from_slice(&text[at..secret.range.start.max(at)]);
        if secret.range.start >= part.start || !after_mask {
            bytes.extend_from_slice(MASK.as_bytes());
            new.push(secret);
        }
        at = secret.range.end.min(part.end);
    }
    bytes.extend_from_slice(&text[at..part.end]);
    Piece { bytes, count: new.len(), kinds: kinds(new.into_iter()) }
}
