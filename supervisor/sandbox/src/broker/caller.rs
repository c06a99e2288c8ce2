//! The thread that made a trapped syscall: its arguments, memory and descriptors.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, lstat};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::Answer;
use super::listener::{Listener, Reply};
use super::restarts::{Memory, result_of};
use crate::procfs::Fields;
use crate::ptrace::{Ending, Resume, Tracee};

const PAGE: u64 = 4096;

/// Most paths are shorter than this, and a short read is a quick one.
const FIRST_READ: usize = 256;

pub struct Caller<'a> {
    pub tid: u32,
    pub syscall: i64,
    pub args: [u64; 6],
    pub id: u64,
    listener: &'a Listener,
    process: Cell<Option<u32>>,
    next_instruction: u64,
    /// Kept only where the syscall may be restarted.
    memory: Option<RefCell<Memory>>,
}

/// A signal that the caller does not block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pending {
    None,
    /// Another thread of its process may take it.
    Shared,
    Own,
}

thread_local! {
    /// The process of the last caller that was not a main thread: most likely the next one's too.
    static LAST_PROCESS: Cell<u32> = const { Cell::new(0) };
}

impl<'a> Caller<'a> {
    pub fn new(
        notification: &libc::seccomp_notif,
        listener: &'a Listener,
        may_restart: bool,
    ) -> Self {
        let libc::seccomp_notif { id, pid: tid, data, .. } = *notification;
        Self {
            tid,
            syscall: data.nr.into(),
            args: data.args,
            id,
            listener,
            process: Cell::new(None),
            next_instruction: data.instruction_pointer,
            memory: may_restart.then(RefCell::default),
        }
    }

    /// An argument that the kernel reads as an `int`.
    pub fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }

    pub fn waiting(&self) -> nix::Result<()> {
        self.listener.is_waiting(self.id)
    }

    pub fn read(&self, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        self.peek(address, length).inspect(|bytes| self.remember(address, bytes))
    }

    pub fn remember(&self, address: u64, bytes: &[u8]) {
        self.memory.iter().for_each(|it| it.borrow_mut().read.push((address, bytes.into())));
    }

    pub fn take_memory(&self) -> Memory {
        self.memory.as_ref().map(RefCell::take).unwrap_or_default()
    }

    pub fn peek(&self, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let remote = [RemoteIoVec { base: address as usize, len: length }];
        let thread = Pid::from_raw(self.tid as i32);
        let read = process_vm_readv(thread, &mut [IoSliceMut::new(&mut bytes)], &remote)?;
        // A caller that a signal has let go on may have put anything there.
        self.memory.iter().try_for_each(|_| self.waiting())?;
        if read == length { Ok(bytes) } else { Err(Errno::EFAULT) }
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        // Its number must not have passed to another process.
        if let Err(errno) = self.waiting() {
            self.memory.as_ref().ok_or(errno)?.borrow_mut().unwritten.push((address, bytes.into()));
            return Ok(());
        }
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let written =
            process_vm_writev(Pid::from_raw(self.tid as i32), &[IoSlice::new(bytes)], &remote)?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    /// Gives the caller a copy of `fd`, and returns its number there.
    pub fn give(&self, fd: BorrowedFd, close_on_exec: bool) -> nix::Result<i32> {
        self.listener.add(self.id, fd, close_on_exec)
    }

    pub fn answer(&self, answer: Answer) {
        self.listener.answer(self.id, answer);
    }

    /// Gives back an answer that a signal has kept from the caller, unless nothing was done for it.
    pub fn deliver(&self, mut answer: Answer) -> Option<Answer> {
        if let Ok(Reply::Descriptor { fd, close_on_exec }) = &answer {
            answer = match self.give(fd.as_fd(), *close_on_exec) {
                Err(Errno::ENOENT | Errno::ESRCH) => return Some(answer),
                given => given.map(|number| Reply::Value(number.into())),
            };
        }
        let Some(result) = result_of(&answer) else {
            self.answer(answer);
            return None;
        };
        (self.waiting().is_err() || !self.finish(result, None)).then_some(answer)
    }

    /// Answers under ptrace, and has the caller make `then`. Gives whether it has got the result,
    /// which the listener cannot tell: it also takes an answer that a signal has just overtaken.
    pub fn finish(&self, result: i64, then: Option<(i64, [u64; 3])>) -> bool {
        let thread = Tracee(self.tid.cast_signed());
        let (is_traced, is_caller) = (thread.seize().is_ok(), self.waiting().is_ok());
        if is_traced {
            thread.resume(Resume::NotYet, 0);
        }
        self.answer(Ok(Reply::Value(result)));
        if is_traced {
            thread.release(is_caller.then_some(Ending { at: self.next_instruction, result, then }));
        }
        is_caller
    }

    /// Whether a signal waits for this syscall to end.
    pub fn has_signal(&self) -> bool {
        self.pending() != Pending::None
    }

    pub fn pending(&self) -> Pending {
        let status = Fields::read(self.tid, "status");
        let set = |name| status.as_ref().and_then(|it| it.number(name, 16)).unwrap_or(0);
        let (own, shared) = (set("SigPnd") & !set("SigBlk"), set("ShdPnd") & !set("SigBlk"));
        match (own, shared) {
            (0, 0) => Pending::None,
            (0, _) if set("Threads") > 1 => Pending::Shared,
            _ => Pending::Own,
        }
    }

    /// Reads `N` values of eight bytes each.
    pub fn read_words<const N: usize>(&self, address: u64) -> nix::Result<[u64; N]> {
        let bytes = self.read(address, N * 8)?;
        let (words, _) = bytes.as_chunks();
        Ok(std::array::from_fn(|index| u64::from_ne_bytes(words[index])))
    }

    /// Reads a C string, page by page, since the next page may not be mapped.
    pub fn read_text(&self, address: u64) -> nix::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            let at = address.wrapping_add(text.len() as u64);
            let wanted =
                if text.is_empty() { FIRST_READ } else { libc::PATH_MAX as usize - text.len() };
            let chunk = self.peek(at, wanted.min((PAGE - at % PAGE) as usize))?;
            let end = chunk.iter().position(|&byte| byte == 0);
            text.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() {
                self.remember(address, &[&text[..], &[0]].concat());
                return Ok(text);
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    /// A handle on the object behind one of the caller's descriptors, or on its working directory.
    pub fn descriptor(&self, fd: RawFd) -> nix::Result<OwnedFd> {
        let link = match fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.tid),
            _ => format!("/proc/{}/fd/{fd}", self.tid),
        };
        open(&*link, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
            .map_err(|errno| if errno == Errno::ENOENT { Errno::EBADF } else { errno })
    }

    /// Whether the descriptor was opened with `O_PATH`. Its link's mode shows what it is open for.
    pub fn is_handle(&self, fd: RawFd) -> bool {
        lstat(&*format!("/proc/{}/fd/{fd}", self.tid)).is_ok_and(|link| link.st_mode & 0o777 == 0)
    }

    /// The id of the caller's process.
    pub fn process(&self) -> u32 {
        let found = self.process.get().unwrap_or_else(|| {
            let mut guesses = [self.tid, LAST_PROCESS.get()].into_iter();
            guesses.find(|&process| has_thread(process, self.tid)).unwrap_or_else(|| {
                let process = self.status("Tgid", 10).map_or(self.tid, |id| id as u32);
                LAST_PROCESS.set(process);
                process
            })
        });
        self.process.set(Some(found));
        found
    }

    /// Whether `id` is the caller's process, or one of its threads.
    pub fn is_own(&self, id: u32) -> bool {
        has_thread(self.process(), id)
    }

    pub fn umask(&self) -> nix::Result<Mode> {
        Ok(Mode::from_bits_truncate(self.status("Umask", 8)? as u32))
    }

    /// The number of the terminal whose master this descriptor is.
    pub fn terminal_number(&self, master: RawFd) -> Option<u64> {
        Fields::read(self.tid, &format!("fdinfo/{master}"))?.number("tty-index", 10)
    }

    fn status(&self, name: &str, radix: u32) -> nix::Result<u64> {
        let status = Fields::read(self.tid, "status");
        status.and_then(|status| status.number(name, radix)).ok_or(Errno::ESRCH)
    }
}

fn has_thread(process: u32, thread: u32) -> bool {
    // SAFETY: signal 0 sends nothing, and tgkill reads no memory.
    unsafe { libc::syscall(libc::SYS_tgkill, process, thread, 0) == 0 }
}
