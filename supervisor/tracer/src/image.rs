//! A program that has been loaded and has not run: reads what it was given, or replaces it.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mcpbox_sandbox::arch::{Registers, STUB};
use mcpbox_sandbox::ptrace::{PAGE, Tracee};
use nix::errno::Errno;

pub struct Image {
    pub pid: i32,
    /// As it was given to `execve`. For a `#!` file it is the script's.
    pub path: PathBuf,
    /// For a `#!` file the kernel has put the interpreter in front.
    pub argv: Vec<OsString>,
    stack: Stack,
    variables: Vec<u64>,
}

pub struct Replacement {
    pub program: PathBuf,
    pub argv: Vec<OsString>,
    pub env: Vec<OsString>,
    /// For its stderr, if the program cannot be executed.
    pub failure: String,
}

struct Stack {
    start: u64,
    bytes: Vec<u8>,
}

impl Stack {
    fn string(&self, address: u64) -> Option<&OsStr> {
        let rest = self.bytes.get(address.checked_sub(self.start)? as usize..)?;
        Some(OsStr::from_bytes(&rest[..memchr::memchr(0, rest)?]))
    }
}

impl Image {
    /// `start` is the stack pointer that the kernel left.
    pub(super) fn read(tracee: Tracee, start: u64, is_64_bit: bool) -> nix::Result<Self> {
        let mut stack = Stack { start, bytes: Vec::new() };
        tracee.read_to_end(start, &mut stack.bytes)?;
        Self::parse(tracee.0, stack, if is_64_bit { 8 } else { 4 }).ok_or(Errno::EFAULT)
    }

    /// A new stack holds a count, the arguments, the variables and the auxiliary vector.
    fn parse(pid: i32, stack: Stack, width: usize) -> Option<Self> {
        let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let mut words = stack.bytes.chunks_exact(width).skip(1).map(number);
        let mut list = || Vec::from_iter(words.by_ref().take_while(|&word| word != 0));
        let (arguments, variables) = (list(), list());
        let mut pairs = std::iter::from_fn(|| Some((words.next()?, words.next()?)));
        let path = stack.string(pairs.find(|&(key, _)| key == libc::AT_EXECFN)?.1)?.into();
        let argv = arguments.iter().map(|&address| stack.string(address).map(Into::into));
        Some(Self { pid, path, argv: argv.collect::<Option<_>>()?, stack, variables })
    }

    /// Each is `NAME=value`.
    pub fn env(&self) -> impl Iterator<Item = &OsStr> {
        self.variables.iter().filter_map(|&address| self.stack.string(address))
    }

    /// Such as `exe` or `cwd`.
    pub fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    /// Where the script's path stands among the arguments, if this is a `#!` file.
    pub fn script_position(&self) -> Option<usize> {
        let at = 1 + self.argv.iter().skip(1).position(|word| *word == self.path)?;
        (!self.path_is_binary()).then_some(at)
    }

    /// A path by which the process itself can execute its binary again.
    pub fn binary(&self) -> PathBuf {
        if self.path_is_binary() { self.path.clone() } else { "/proc/self/exe".into() }
    }

    fn path_is_binary(&self) -> bool {
        let identity = |path: PathBuf| path.metadata().map(|file| (file.dev(), file.ino())).ok();
        // Root without CAP_SYS_PTRACE cannot see another user's `exe`.
        identity(self.in_proc("exe"))
            .is_none_or(|exe| identity(self.in_proc("cwd").join(&self.path)) == Some(exe))
    }

    pub fn has_file_capabilities(binary: &Path) -> bool {
        CString::new(binary.as_os_str().as_bytes()).is_ok_and(|path| {
            let name = c"security.capability";
            // SAFETY: both strings end in NUL, and with a size of 0 nothing is written.
            unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), std::ptr::null_mut(), 0) > 0 }
        })
    }

    /// Once resumed, the process runs [`STUB`] and nothing of its own.
    pub(super) fn replace(&self, with: &Replacement) -> nix::Result<()> {
        let (program, failure) = (with.program.as_os_str(), OsStr::new(&with.failure));
        let lists = with.argv.iter().chain(&with.env).map(OsString::as_os_str);
        let strings: Vec<_> = [program, failure].into_iter().chain(lists).collect();
        let table_size = 8 * (strings.len() + 2) as u64;
        let size = table_size + strings.iter().map(|text| text.len() as u64 + 1).sum::<u64>();
        let table = self.stack.start.checked_sub(size + 16).ok_or(Errno::E2BIG)? & !15;

        let (mut pointers, mut text) = (Vec::new(), Vec::new());
        for string in strings {
            pointers.push(table + table_size + text.len() as u64);
            text.extend(string.as_bytes().iter().chain(&[0]));
        }
        let argv_end = 2 + with.argv.len();
        pointers.insert(argv_end, 0);
        pointers.push(0);
        let data: Vec<_> = pointers.iter().flat_map(|it| it.to_ne_bytes()).chain(text).collect();

        let tracee = Tracee(self.pid);
        let registers = Registers::of(tracee)?;
        let (start, env) =
            (registers.next_instruction() & !(PAGE - 1), table + 8 * (argv_end as u64 + 1));
        let inputs = [pointers[0], table + 16, env, pointers[1], failure.len() as u64];
        let registers = registers.enter_stub(start, inputs)?;
        tracee.write(table, &data)?;
        tracee.write(start, STUB)?;
        registers.give_to(tracee)
    }

    /// The same program once more.
    pub fn again(&self, program: PathBuf, failure: String) -> Replacement {
        let env = self.env().map(Into::into).collect();
        Replacement { program, argv: self.argv.clone(), env, failure }
    }
}
