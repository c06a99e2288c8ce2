//! The bytes that wait to be written to one side.

use std::borrow::Cow;
use std::collections::VecDeque;

/// Short lines share a chunk of about this size, so that one write carries many.
const CHUNK_BYTES: usize = 64 << 10;
const BACKLOG_BYTES: usize = 256 << 10;
const REPLY_BACKLOG_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Outbox {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has been written.
    written: usize,
    len: usize,
    /// An upper bound on how much of `len` is our own answers to this side's bad messages.
    replies: usize,
    /// The last line came without a line feed, at the end of its stream.
    unterminated: bool,
}

impl Outbox {
    pub fn push(&mut self, line: Cow<'_, [u8]>) {
        if std::mem::replace(&mut self.unterminated, !line.ends_with(b"\n")) {
            self.append(Cow::Borrowed(b"\n"));
        }
        self.append(line);
    }

    pub(super) fn push_reply(&mut self, line: String) {
        self.replies += line.len();
        self.push(line.into_bytes().into());
    }

    fn append(&mut self, bytes: Cow<'_, [u8]>) {
        self.len += bytes.len();
        match self.chunks.back_mut() {
            Some(last) if last.len() + bytes.len() <= CHUNK_BYTES => last.extend_from_slice(&bytes),
            _ => self.chunks.push_back(bytes.into_owned()),
        }
    }

    /// The next bytes to write.
    pub fn front(&self) -> Option<&[u8]> {
        self.chunks.front().map(|chunk| &chunk[self.written..])
    }

    /// Forgets the first `count` bytes of `front`.
    pub fn advance(&mut self, count: usize) {
        self.written += count;
        self.len -= count;
        self.replies = self.replies.min(self.len);
        if let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() == self.written) {
            self.written = 0;
            release(chunk);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The other side should not be read for now.
    pub(super) fn is_full(&self) -> bool {
        self.len >= BACKLOG_BYTES
    }

    /// This side should not be read for now: it leaves our answers unread.
    pub(super) fn is_full_of_replies(&self) -> bool {
        self.replies >= REPLY_BACKLOG_BYTES
    }
}

/// Gives a buffer's memory back to the system. Once glibc has freed a large block whole, it serves
/// blocks of that size from a heap that it seldom trims; shrinking the block first avoids that.
pub(super) fn release(mut buffer: Vec<u8>) {
    if buffer.capacity() > BACKLOG_BYTES {
        buffer.clear();
        buffer.shrink_to(1);
        std::hint::black_box(&buffer);
    }
}
