//! Performs nothing twice on a kernel before 5.19, where a signal ends a trapped syscall at any time.
//!
//! The answer that such a syscall has missed is kept, and given when its thread makes it again.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use parking_lot::{Condvar, Mutex};

use super::Answer;
use super::caller::Caller;
use super::listener::Reply;
use super::syscalls::arity;

/// A thread that has not tried again by then has taken EINTR for an answer.
const KEPT_FOR: Duration = Duration::from_secs(5);

/// A thread, and a syscall's number.
type Call = (u32, i64);

/// Bytes of the caller's, by their address.
#[derive(Default)]
pub struct Memory {
    pub read: Vec<(u64, Vec<u8>)>,
    pub unwritten: Vec<(u64, Vec<u8>)>,
}

struct Missed {
    call: Call,
    args: [u64; 6],
    memory: Memory,
    answer: Answer,
    at: Instant,
}

#[derive(Default)]
pub struct Restarts {
    /// The syscalls that are being handled, and the answers that wait.
    state: Mutex<(Vec<Call>, Vec<Missed>)>,
    handled: Condvar,
}

impl Restarts {
    pub fn answer(&self, caller: &Caller<'_>, handle: impl FnOnce() -> Answer) {
        let call = (caller.tid, caller.syscall);
        let mut state = self.state.lock();
        self.handled.wait_while(&mut state, |(busy, _)| busy.contains(&call));
        state.0.push(call);
        state.1.retain(|missed| missed.at.elapsed() < KEPT_FOR);
        let mut earlier = Vec::from_iter(state.1.extract_if(.., |missed| missed.call == call));
        drop(state);

        // A signal's handler may make the same syscall about something else.
        let same = earlier.extract_if(.., |missed| missed.is_repeated_by(caller)).next();
        let answer = same.map_or_else(handle, |missed| missed.give_to(caller));
        let missed = caller.deliver(answer).map(|answer| Missed {
            call,
            args: caller.args,
            memory: caller.take_memory(),
            answer,
            at: Instant::now(),
        });
        let mut state = self.state.lock();
        state.0.retain(|busy| *busy != call);
        state.1.extend(earlier.into_iter().chain(missed));
        self.handled.notify_all();
    }
}

impl Missed {
    /// A program that tries again by itself may have copied its paths elsewhere, or reused their place.
    fn is_repeated_by(&self, caller: &Caller<'_>) -> bool {
        let Memory { read, unwritten } = &self.memory;
        let is_address = |arg| read.iter().chain(unwritten).any(|(at, _)| *at == arg);
        let mut args = self.args.into_iter().zip(caller.args).take(arity(caller.syscall));
        let is_same = |(at, bytes): &(u64, Vec<u8>)| {
            caller.peek(self.moved(*at, caller), bytes.len()).as_ref() == Ok(bytes)
        };
        args.all(|(old, new)| old == new || is_address(old)) && read.iter().all(is_same)
    }

    fn give_to(self, caller: &Caller<'_>) -> Answer {
        let Memory { read, unwritten } = &self.memory;
        read.iter().for_each(|(at, bytes)| caller.remember(self.moved(*at, caller), bytes));
        unwritten
            .iter()
            .try_for_each(|(at, bytes)| caller.write(self.moved(*at, caller), bytes))?;
        self.answer
    }

    fn moved(&self, address: u64, caller: &Caller<'_>) -> u64 {
        self.args.iter().position(|arg| *arg == address).map_or(address, |at| caller.args[at])
    }
}

/// What a syscall returns, if the broker may have done something for it.
pub fn result_of(answer: &Answer) -> Option<i64> {
    match answer {
        Ok(Reply::Value(value)) => Some(*value),
        Err(errno @ Errno::EINPROGRESS) => Some(-(*errno as i64)),
        _ => None,
    }
}
