//! Forks children that make exactly the syscalls that a test names.

use std::ffi::CStr;
use std::io::{PipeWriter, Read, Write, pipe};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::LazyLock;

use mcpbox_ebpf::{Event, Kind, Path, Presence, Probes, Watch};
use tempfile::TempDir;

/// Makes a raw syscall, with zero for the arguments that are left out.
macro_rules! sys {
    ($number:expr $(, $argument:expr)*) => {
        $crate::harness::syscall($number, &[$($crate::harness::Argument::word($argument)),*])
    };
}

pub trait Argument {
    fn word(self) -> i64;
}

impl Argument for i32 {
    fn word(self) -> i64 {
        self.into()
    }
}

impl Argument for usize {
    fn word(self) -> i64 {
        self as i64
    }
}

impl<T: ?Sized> Argument for &T {
    fn word(self) -> i64 {
        std::ptr::from_ref(self).cast::<u8>().expose_provenance() as i64
    }
}

/// For memory that the kernel writes.
impl<T> Argument for &mut T {
    fn word(self) -> i64 {
        std::ptr::from_mut(self).expose_provenance() as i64
    }
}

pub fn syscall(number: i64, arguments: &[i64]) -> i32 {
    let [a, b, c, d, e, f] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: the tests pass live references of the types that each syscall takes, or bad addresses
    // that the kernel refuses.
    unsafe { libc::syscall(number, a, b, c, d, e, f) as i32 }
}

pub fn load() -> Probes {
    Probes::load().unwrap_or_else(|error| panic!("THE eBPF TESTS DID NOT RUN: {error}"))
}

/// Shared, so that tests that run side by side also show that watches keep apart.
pub static PROBES: LazyLock<Probes> = LazyLock::new(load);

/// Runs `work` in a copy of this process, which fails if it panics.
pub fn fork(work: impl FnOnce()) -> u32 {
    // SAFETY: glibc keeps malloc usable in the child, which takes no other lock unless it panics.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0);
    if pid == 0 {
        sys!(libc::SYS_prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        sys!(libc::SYS_exit_group, i32::from(catch_unwind(AssertUnwindSafe(work)).is_err()));
    }
    pid as u32
}

pub fn wait(pid: u32) {
    let mut status = -1;
    assert_eq!(sys!(libc::SYS_wait4, pid as i32, &mut status), pid as i32);
    assert_eq!(status, 0, "the child failed");
}

/// Runs `work` on a second thread. std's threads take locks that a fork may have left held.
pub fn on_thread(work: fn()) {
    extern "C" fn start(work: *mut libc::c_void) -> *mut libc::c_void {
        // SAFETY: this points to `on_thread`'s argument, which lives until the join.
        unsafe { (*work.cast::<fn()>())() };
        std::ptr::null_mut()
    }
    let (mut thread, work) = (0, (&raw const work).cast_mut().cast());
    // SAFETY: `thread` is written before it is joined, and `start` gets the type that it expects.
    unsafe {
        assert_eq!(libc::pthread_create(&mut thread, std::ptr::null(), start, work), 0);
        assert_eq!(libc::pthread_join(thread, std::ptr::null_mut()), 0);
    }
}

/// A child that waits, in an empty folder of its own, to be released.
pub struct Child {
    pub pid: u32,
    pub dir: PathBuf,
    release: PipeWriter,
    _keep: TempDir,
}

impl Child {
    /// Once released it runs `setup`, starts the recording with a failed `execve`, and runs `work`.
    pub fn new<T>(setup: impl FnOnce() -> T, work: impl FnOnce(T)) -> Self {
        let keep = TempDir::new().unwrap();
        let dir = keep.path().canonicalize().unwrap();
        let (mut released, release) = pipe().unwrap();
        let pid = fork(|| {
            released.read_exact(&mut [0]).unwrap();
            std::env::set_current_dir(&dir).unwrap();
            let prepared = setup();
            exec(c"no-such-program");
            work(prepared);
        });
        Self { pid, dir, release, _keep: keep }
    }

    pub fn release(&mut self) {
        self.release.write_all(&[0]).unwrap();
    }

    pub fn run(&mut self) {
        self.release();
        wait(self.pid);
    }

    /// The very object called `name` in the child's folder.
    pub fn real(&self, name: &str) -> Path {
        object(self.dir.join(name))
    }

    /// `rest`, relative to the child's folder.
    pub fn text(&self, rest: &str) -> Path {
        self.text_in("", rest)
    }

    pub fn text_in(&self, folder: &str, rest: &str) -> Path {
        Path { rest: Some(rest.into()), ..self.real(folder) }
    }
}

pub fn object(base: impl Into<PathBuf>) -> Path {
    Path { base: base.into(), rest: None, truncated: false, presence: Presence::Linked }
}

pub fn drain(watch: &mut Watch) -> Vec<Event> {
    let mut events = Vec::new();
    watch.drain(|event| events.push(event));
    events
}

/// The finished child, and the events of `work`.
pub fn record<T>(setup: impl FnOnce() -> T, work: impl FnOnce(T)) -> (Child, Vec<Event>) {
    record_with(&PROBES, setup, work)
}

pub fn record_with<T>(
    probes: &Probes,
    setup: impl FnOnce() -> T,
    work: impl FnOnce(T),
) -> (Child, Vec<Event>) {
    let mut child = Child::new(setup, work);
    let mut watch = probes.watch(child.pid).unwrap();
    child.run();
    let mut events = drain(&mut watch);
    assert_eq!(watch.lost(), 0);
    let first = events.remove(0);
    assert_eq!(first.errno, libc::ENOENT);
    assert_eq!(first.kind, Kind::Exec { path: child.text("no-such-program") });
    (child, events)
}

pub fn outcomes(events: Vec<Event>) -> Vec<(i32, Kind)> {
    events.into_iter().map(|event| (event.errno, event.kind)).collect()
}

pub fn exec(program: &CStr) {
    sys!(libc::SYS_execve, program, &[program.as_ptr(), std::ptr::null()]);
}

pub fn open(path: &CStr, flags: i32) -> i32 {
    sys!(libc::SYS_open, path, flags, 0o700)
}

/// An operation that changes nothing and gives one `Delete` event.
pub fn mark(name: &CStr) {
    sys!(libc::SYS_unlink, name);
}

/// The name and thread of each mark.
pub fn marks(events: &[Event]) -> Vec<(&str, u32, u32)> {
    let marks = events.iter().filter_map(|event| match &event.kind {
        Kind::Delete { path } => Some((path.rest.as_ref()?.to_str()?, event.pid, event.tid)),
        _ => None,
    });
    marks.collect()
}
