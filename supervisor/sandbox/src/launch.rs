//! Starts a process inside the sandbox. [`confine`] is the whole of it, in order.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::{self, ForkResult, Pid};

use crate::account::{self, Account, Capability};
use crate::landlock::Ruleset;
use crate::seccomp::Filter;
use crate::tree::Tree;
use crate::tree::reaper::{self, Reaper};
use crate::{packet, procfs};

pub struct Program<'a> {
    pub path: &'a Path,
    pub argv: &'a [OsString],
    /// The whole environment.
    pub env: &'a BTreeMap<OsString, OsString>,
    pub cwd: &'a Path,
    pub stdio: [OwnedFd; 3],
    /// Another user to run as.
    pub account: Option<&'a Account>,
    /// Those that it keeps, if it has them. None, except in a container.
    pub capabilities: &'static [Capability],
}

/// `None` confines nothing.
type Confinement = Option<(Ruleset, Filter)>;

/// A confined process that has not run its program yet, so that gates and recorders can attach first.
pub struct Paused {
    pub tree: Tree,
    pub listener: Option<OwnedFd>,
    control: OwnedFd,
}

/// The new process's messages on the control socket, by their first byte.
const READY: u8 = 0;
const SETUP_FAILED: u8 = 1;
const EXEC_FAILED: u8 = 2;

/// The kernel counts all of a user's threads together. So this is only a last line, behind the
/// broker's count, and leaves room for what the user's other programs may start.
const SPARE_TASKS: u64 = 16_384;

/// The limits that mcpbox started with. It raises its own, since each relayed connection takes two.
static DESCRIPTOR_LIMITS: LazyLock<Option<(u64, u64)>> = LazyLock::new(|| {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok().map(|()| (soft, hard))
});

impl Program<'_> {
    pub(crate) fn start(self, confinement: Confinement, data: Option<u64>) -> Result<Paused> {
        let path = c_string(self.path.as_os_str())?;
        let argv = self.argv.iter().map(|word| c_string(word)).collect::<Result<Vec<_>>>()?;
        let variables = self.env.iter().map(|(name, value)| [&**name, value].join(OsStr::new("=")));
        let env = variables.map(|variable| c_string(&variable)).collect::<Result<Vec<_>>>()?;
        let needs_reaper = confinement.is_some();
        let tasks = procfs::tasks().filter(|_| needs_reaper).map(|count| count + SPARE_TASKS);
        self.fork(confinement, needs_reaper, &|| {
            lower(Resource::RLIMIT_NPROC, tasks)?;
            lower(Resource::RLIMIT_DATA, data)?;
            unistd::execve(&path, &argv, &env).map(drop)
        })
    }

    /// `action` is all that the process does once it is confined and released.
    fn fork(
        self,
        confinement: Confinement,
        needs_reaper: bool,
        action: &dyn Fn() -> nix::Result<()>,
    ) -> Result<Paused> {
        let (control, child_control) = packet::pair()?;
        let report = needs_reaper.then(|| unistd::pipe2(OFlag::O_CLOEXEC)).transpose()?;
        let (report, child_report) = report.unzip();
        LazyLock::force(&DESCRIPTOR_LIMITS);
        // If the reaper is killed, orphans must come to mcpbox, and not get away to init.
        prctl::set_child_subreaper(true)?;

        // No handler of ours may run in the child before it has reset them.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: the child makes syscalls and allocates, which libc keeps safe across fork. It
        // takes no lock of Rust's, and leaves only through execve or _exit.
        let forked = unsafe { unistd::fork() };
        if let Ok(ForkResult::Child) = forked {
            drop(control);
            run_child(self, confinement, &child_control, child_report.as_ref(), action);
        }
        mask.thread_set_mask()?;
        drop((self, child_control, child_report));
        let ForkResult::Parent { child } = forked.context("cannot start a process")? else {
            unreachable!("the child does not return");
        };

        let (message, mut descriptors) = packet::receive(&control)?;
        let Some(Ok(leader)) = message.strip_prefix(&[READY]).map(<[u8; 4]>::try_from) else {
            let _ = nix::sys::wait::waitpid(child, None);
            let cause = message.get(1..).map_or("it died".into(), String::from_utf8_lossy);
            return Err(anyhow!("{cause}").context("cannot confine the server"));
        };
        let reaper = report.map(|report| Reaper { pid: child, report });
        let tree = Tree::adopt(Pid::from_raw(i32::from_ne_bytes(leader)), reaper)
            .context("cannot tie the server's life to mcpbox's")?;
        Ok(Paused { tree, listener: descriptors.pop(), control })
    }
}

/// Starts a process that is confined as a server is, and makes one `attempt` in place of a program.
pub fn start_trial(
    confinement: (Ruleset, Filter),
    attempt: fn() -> nix::Result<()>,
) -> Result<Paused> {
    let null = || File::open("/dev/null").map(Into::into).context("cannot open /dev/null");
    let program = Program {
        path: Path::new(""),
        argv: &[],
        env: &BTreeMap::new(),
        cwd: Path::new("/"),
        stdio: [null()?, null()?, null()?],
        account: None,
        capabilities: &[],
    };
    program.fork(Some(confinement), false, &attempt)
}

impl Paused {
    /// Lets the program run. The second value is execve's error, if it failed.
    pub fn release(self) -> Result<(Tree, Option<io::Error>)> {
        packet::send(&self.control, &[READY], &[])?;
        // The socket closes on exec.
        let failure = match packet::receive(&self.control)?.0[..] {
            [EXEC_FAILED, errno] => Some(io::Error::from_raw_os_error(errno.into())),
            _ => None,
        };
        Ok((self.tree, failure))
    }
}

/// Runs in the new process. The environment was cut down, and the private folders made, before.
fn confine(program: Program<'_>, confinement: Confinement) -> Result<Option<OwnedFd>> {
    // 1. Only the three streams reach the program: an open file keeps its rights.
    let [stdin, stdout, stderr] = &program.stdio;
    unistd::dup2_stdin(stdin)?;
    unistd::dup2_stdout(stdout)?;
    unistd::dup2_stderr(stderr)?;
    close_others_on_exec().context("closing descriptors")?;

    // 2. A new session: no terminal, and a process group for the tripwire.
    unistd::setsid().context("starting a session")?;

    // 3. No signal stays ignored or blocked, and no limit of mcpbox's own is inherited.
    reset_signals()?;
    if let Some((soft, hard)) = *DESCRIPTOR_LIMITS {
        setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
    }
    unistd::chdir(program.cwd).with_context(|| format!("entering {}", program.cwd.display()))?;

    let Some((ruleset, filter)) = confinement else {
        if let Some(account) = program.account {
            account.enter()?;
        }
        return Ok(None);
    };

    // 4. No capabilities, the user from `--user`, and no way back through a setuid program.
    account::drop_privileges(program.account, program.capabilities)
        .context("dropping privileges")?;
    // Changing user hid this process from the broker, which must read its execve.
    prctl::set_dumpable(true)?;

    // 5. Landlock: the ceiling on files, ports and signals.
    ruleset.enforce().context("Landlock")?;

    // 6. seccomp, last, so that it need not allow the steps above.
    filter.install()
}

fn run_child(
    program: Program<'_>,
    confinement: Confinement,
    control: &OwnedFd,
    report: Option<&OwnedFd>,
    action: &dyn Fn() -> nix::Result<()>,
) -> ! {
    let parted = report.map_or(Ok(()), reaper::become_reaper).context("starting the reaper");
    let message = match parted.and_then(|()| confine(program, confinement)) {
        Ok(listener) => {
            let ready = [&[READY], &Pid::this().as_raw().to_ne_bytes()[..]].concat();
            let sent = packet::send(control, &ready, listener.as_ref().map(AsFd::as_fd).as_slice());
            drop(listener);
            // The end of the socket, in place of this byte, means that mcpbox is gone.
            if sent.is_ok() && unistd::read(control, &mut [0]) == Ok(1) {
                action().map_or_else(|errno| vec![EXEC_FAILED, errno as u8], |()| Vec::new())
            } else {
                vec![SETUP_FAILED]
            }
        }
        Err(error) => [&[SETUP_FAILED], format!("{error:#}").as_bytes()].concat(),
    };
    let _ = unistd::write(control, &message);
    // SAFETY: _exit runs none of the parent's destructors or exit handlers.
    unsafe { libc::_exit(125) }
}

fn lower(resource: Resource, to: Option<u64>) -> nix::Result<()> {
    let (soft, hard) = getrlimit(resource)?;
    to.map_or(Ok(()), |to| setrlimit(resource, soft.min(to), hard.min(to)))
}

fn close_others_on_exec() -> nix::Result<()> {
    // SAFETY: the flag only marks descriptors, so none that Rust owns is closed under it.
    let marked =
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Errno::result(marked).map(drop)
}

fn reset_signals() -> nix::Result<()> {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code. Signals that cannot be set are skipped.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    SigSet::empty().thread_set_mask()
}

fn c_string(text: &OsStr) -> Result<CString> {
    CString::new(text.as_bytes()).map_err(|_| anyhow!("{text:?} contains a NUL byte"))
}
