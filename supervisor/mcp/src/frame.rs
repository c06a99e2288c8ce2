//! Cuts a byte stream into lines, in bounded memory.

use std::borrow::Cow;
use std::mem;

use super::MAX_MESSAGE_BYTES;
use super::outbox::release;
use super::recovery::{Recovery, Remains};

#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    /// A line with its ending. One that spanned several reads is owned, so it can be queued as is.
    Line(Cow<'a, [u8]>),
    /// A line past the limit, of which only the ids were kept.
    TooLong(Remains),
}

pub struct Framer {
    limit: usize,
    partial: Vec<u8>,
    discarding: Option<Recovery>,
}

impl Default for Framer {
    fn default() -> Self {
        Self::with_limit(MAX_MESSAGE_BYTES)
    }
}

impl Framer {
    pub fn with_limit(limit: usize) -> Self {
        Self { limit, partial: Vec::new(), discarding: None }
    }

    /// Takes bytes from `input` up to the end of a line. `None` means that all were taken.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Frame<'a>> {
        let newline = memchr::memchr(b'\n', input);
        let length = self.partial.len() + newline.unwrap_or(input.len());
        let (piece, rest) = input.split_at(newline.map_or(input.len(), |at| at + 1));
        *input = rest;

        if length > self.limit || self.discarding.is_some() {
            let recovery = self.discarding.get_or_insert_default();
            recovery.feed(&self.partial);
            release(mem::take(&mut self.partial));
            recovery.feed(piece);
        } else if newline.is_some() && self.partial.is_empty() {
            return Some(Frame::Line(Cow::Borrowed(piece)));
        } else {
            let needed = self.partial.len() + piece.len();
            if needed > self.partial.capacity() {
                self.partial.reserve_exact((needed * 2).min(self.limit + 1) - self.partial.len());
            }
            self.partial.extend_from_slice(piece);
        }
        newline.and_then(|_| self.end())
    }

    /// Ends the current line, as the end of the stream does.
    pub fn end(&mut self) -> Option<Frame<'static>> {
        if let Some(recovery) = self.discarding.take() {
            return Some(Frame::TooLong(recovery.finish()));
        }
        (!self.partial.is_empty()).then(|| Frame::Line(Cow::Owned(mem::take(&mut self.partial))))
    }
}
