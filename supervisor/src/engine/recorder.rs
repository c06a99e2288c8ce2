//! Turns the probes' events into observations.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use mcpbox_decide::files::Access;
use mcpbox_decide::{Decision, Denial, Ending, Observation, Op};
use mcpbox_ebpf::{Address, Event, Kind, Presence};
use mcpbox_sandbox::arch::sys;
use mcpbox_sandbox::ceiling::Ceiling;
use mcpbox_sandbox::made::Object;
use mcpbox_sandbox::{Judge, Need, classify_open, moves_folder_or_link, paths};
use nix::errno::Errno;

/// A name from an event. One that is not `resolved` matches no grant.
struct Name {
    path: PathBuf,
    resolved: bool,
}

pub struct Recorder<'a> {
    pub judge: &'a Judge,
    pub ceiling: Option<&'a Ceiling>,
}

impl Recorder<'_> {
    pub fn observe(&self, event: &Event) -> Option<Observation> {
        let name = |path, follow| name(path, follow, event.pid);
        let (op, needs) = match &event.kind {
            Kind::Open { path, flags, created, directory } => {
                let name = name(path, flags & libc::O_NOFOLLOW == 0)?;
                let failed = event.errno != 0;
                let creates = *created
                    || flags & libc::O_TMPFILE == libc::O_TMPFILE
                    || (failed && flags & libc::O_CREAT != 0 && !name.path.exists());
                let folder = *directory || (failed && name.path.is_dir());
                let (op, access) = classify_open(*flags, creates, folder);
                (op, vec![(name, access)])
            }
            Kind::Create { path } => {
                let folder = [sys::SYS_mkdir, sys::SYS_mkdirat].contains(&event.syscall);
                let access = if folder { Access::MakeFolder } else { Access::Write };
                (Op::Create, vec![(name(path, false)?, access)])
            }
            Kind::Symlink { path } => (Op::Create, vec![(name(path, false)?, Access::Place)]),
            Kind::Truncate { path } => (Op::Write, vec![(name(path, true)?, Access::Write)]),
            Kind::Delete { path } => (Op::Delete, vec![(name(path, false)?, Access::Remove)]),
            Kind::Metadata { path, follow } => {
                (Op::Metadata, vec![(name(path, *follow)?, Access::Metadata)])
            }
            Kind::Exec { path } => (Op::Exec, vec![(object(path, true, event.pid), Access::Exec)]),
            Kind::Rename { from, to } | Kind::Link { from, to } => {
                let op =
                    if matches!(event.kind, Kind::Link { .. }) { Op::Link } else { Op::Rename };
                let (from, to) = (object(from, false, event.pid), name(to, false)?);
                let moved = if event.errno == 0 { &to.path } else { &from.path };
                let arrival =
                    if moves_folder_or_link(moved) { Access::Place } else { Access::Move };
                (op, vec![(from, Access::Move), (to, arrival)])
            }
            Kind::Connect(address) => return self.network(event, Op::Connect, address),
            Kind::Send(address) => return self.network(event, Op::Send, address),
            Kind::Listen(address) => return self.network(event, Op::Listen, address),
            // Only a refusal matters: a socket that is merely bound takes no connections.
            Kind::Bind(address) if event.errno == libc::EACCES => {
                return self.network(event, Op::Listen, address);
            }
            Kind::Bind(_) => return None,
        };
        Some(self.files(event, op, needs))
    }

    fn files(&self, event: &Event, op: Op, names: Vec<(Name, Access)>) -> Observation {
        // Whether the last name was free. A refused rename is more often one onto a stranger's file.
        let is_new = matches!(op, Op::Create | Op::Link)
            || (op == Op::Rename && event.errno != libc::EACCES);
        let needs = (1..).zip(&names).map(|(place, (name, access))| {
            let object = match op {
                _ if is_new && place == names.len() => Object::Vacant,
                Op::Rename if event.errno == 0 => Object::Moved,
                _ => Object::Unseen,
            };
            Need { path: &name.path, access: *access, object }
        });
        let needs: Vec<_> = needs.collect();
        let truncated = names.iter().any(|(name, _)| !name.resolved);
        let mut judgement = if truncated {
            self.judge.clock.place(Decision::Denied(Denial::NoGrant), Some(event.time_ns))
        } else {
            let (judgement, claims) = self.judge.objects(&needs, Some(event.time_ns));
            if let (0, true, [earlier @ .., last]) = (event.errno, is_new, &needs[..]) {
                claims.put(last.path, None);
                // An exchange leaves something at both names.
                let exchanged = earlier.iter().filter(|it| op == Op::Rename && it.path.exists());
                exchanged.for_each(|first| claims.put(first.path, None));
            }
            judgement
        };
        // On one processor Java opens its thread's folder, which the gate takes for a stranger's.
        let is_task = |path| paths::proc_entry(path).is_some_and(|(_, rest)| rest == Path::new(""));
        if judgement.decision == Decision::Denied(Denial::NoGrant)
            && op == Op::Read
            && needs.iter().all(|need| is_task(need.path))
        {
            judgement.decision = Decision::Denied(Denial::Quiet);
        }
        // The same errno can come from the file's own permissions, which is not mcpbox's doing.
        let in_ceiling = |Need { path, access, .. }: &Need<'_>| {
            self.ceiling.is_none_or(|ceiling| ceiling.covers(path, access.right()))
        };
        let ours = judgement.decision.blocks(self.judge.clock.rules().mode)
            || !needs.iter().all(in_ceiling);
        let ending = match Errno::from_raw(event.errno) {
            _ if event.errno == 0 => Ending::Done,
            Errno::EACCES if ours || truncated => Ending::Blocked,
            Errno::EXDEV if matches!(judgement.decision, Decision::Denied(_)) => Ending::Blocked,
            errno => Ending::Failed(errno as i32),
        };
        let mut names = names.into_iter().map(|(name, _)| name.path.into_os_string());
        let seen =
            Observation::new(event.pid, op, names.next().unwrap_or_default(), ending, judgement);
        Observation { to: names.next(), truncated, ..seen }
    }

    /// Without a gate, Landlock and seccomp decide alone, so the outcome is the decision.
    fn network(&self, event: &Event, op: Op, address: &Address) -> Option<Observation> {
        let mut decision = Decision::granted(&"landlock".into());
        let target = match address {
            Address::Inet(address) => address.to_string().into(),
            Address::Abstract(name) => OsString::from_vec([b"unix:@", &name[..]].concat()),
            Address::Unix(path) => {
                let path = object(path, true, event.pid).path;
                if self.judge.clock.rules().files.is_private(&path) || event.errno == libc::ENOENT {
                    decision = Decision::Runtime;
                }
                OsString::from_iter(["unix:".as_ref(), path.as_os_str()])
            }
            Address::Other(_) => return None,
        };
        let ending = match Errno::from_raw(event.errno) {
            _ if event.errno == 0 => Ending::Done,
            Errno::EINPROGRESS => Ending::Predicted,
            Errno::EACCES | Errno::EPERM => {
                decision = Decision::Denied(Denial::NoGrant);
                Ending::Blocked
            }
            errno => Ending::Failed(errno as i32),
        };
        Some(Observation::new(
            event.pid,
            op,
            target,
            ending,
            self.judge.clock.place(decision, Some(event.time_ns)),
        ))
    }
}

pub fn is_network(event: &Event) -> bool {
    matches!(event.kind, Kind::Connect(_) | Kind::Send(_) | Kind::Bind(_) | Kind::Listen(_))
}

/// Pipes, sockets and memory files are not the policy's business.
fn name(path: &mcpbox_ebpf::Path, follow: bool, pid: u32) -> Option<Name> {
    (path.presence != Presence::Pathless).then(|| object(path, follow, pid))
}

fn object(path: &mcpbox_ebpf::Path, follow: bool, pid: u32) -> Name {
    let whole = !path.truncated && path.presence != Presence::Pathless;
    let resolved = match &path.rest {
        None => whole.then(|| path.base.clone()),
        Some(rest) => {
            paths::resolve_for(Some(pid), &path.base, Path::new(rest), follow).filter(|_| whole)
        }
    };
    match resolved {
        Some(path) => Name { path: paths::own_proc_as_self(path, |of| of == pid), resolved: true },
        None => {
            let path = path.rest.as_ref().map_or(path.base.clone(), |rest| path.base.join(rest));
            Name { path, resolved: false }
        }
    }
}
