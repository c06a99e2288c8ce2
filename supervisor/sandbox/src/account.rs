//! The credentials that a server runs with.

#![allow(unsafe_code)]

use std::ffi::CString;

use anyhow::{Context, Result, ensure};
use caps::CapSet;
pub use caps::Capability;
use nix::errno::Errno;
use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist};

/// What a server runs with, and the broker's threads too.
pub(crate) type Credentials = (Option<Account>, &'static [Capability]);

/// Another user, from `--user`.
#[derive(Clone, Debug)]
pub struct Account {
    pub user: User,
    groups: Vec<libc::gid_t>,
}

impl Account {
    /// Looks up a name or a number. `None` means that it is the current user.
    pub fn find(name: &str) -> Result<Option<Self>> {
        let user = match name.parse() {
            Ok(uid) => User::from_uid(Uid::from_raw(uid)),
            Err(_) => User::from_name(name),
        };
        let user = user.ok().flatten().with_context(|| {
            format!("--user: no user {name:?}. A static mcpbox knows only those in /etc/passwd")
        })?;
        if user.uid == geteuid() {
            return Ok(None);
        }
        ensure!(geteuid().is_root(), "--user {name} needs mcpbox to run as root");
        let groups = getgrouplist(&CString::new(user.name.as_str())?, user.gid)
            .with_context(|| format!("--user: cannot list the groups of {name}"))?;
        Ok(Some(Self { user, groups: groups.into_iter().map(Gid::as_raw).collect() }))
    }

    /// Raw syscalls, because libc's wrappers would change every thread of the process.
    pub(crate) fn enter(&self) -> nix::Result<()> {
        let (uid, gid) = (self.user.uid.as_raw(), self.user.gid.as_raw());
        // SAFETY: setgroups reads `groups.len()` ids from a live vector; the others take integers.
        unsafe {
            Errno::result(libc::syscall(
                libc::SYS_setgroups,
                self.groups.len(),
                self.groups.as_ptr(),
            ))?;
            Errno::result(libc::syscall(libc::SYS_setresgid, gid, gid, gid))?;
            Errno::result(libc::syscall(libc::SYS_setresuid, uid, uid, uid))?;
        }
        Ok(())
    }
}

/// Gives the calling thread a server's credentials: `account` if there is one, and no other
/// capabilities than `kept`, which also pass to the programs that root runs.
pub fn drop_privileges(account: Option<&Account>, kept: &[Capability]) -> Result<()> {
    narrow_bounding_set(kept)?;
    if let Some(account) = account {
        account.enter().with_context(|| format!("cannot become {}", account.user.name))?;
    }
    narrow(kept)
}

/// Leaves the calling thread no other capabilities, and no way to gain any.
///
/// Both belong to a thread, and pass to the threads that it starts. So this must come before the
/// process has another, which would keep all that it had.
pub fn keep_only(wanted: &[Capability]) -> Result<()> {
    narrow_bounding_set(&[])?;
    narrow(wanted)
}

fn narrow(wanted: &[Capability]) -> Result<()> {
    let mut kept = caps::read(None, CapSet::Permitted)?;
    kept.retain(|capability| wanted.contains(capability));
    // Emptying this also empties the ambient set.
    caps::clear(None, CapSet::Inheritable)?;
    caps::set(None, CapSet::Effective, &kept)?;
    caps::set(None, CapSet::Permitted, &kept)?;
    nix::sys::prctl::set_no_new_privs().context("setting no-new-privs")
}

/// Without CAP_SETPCAP the set stays, and no-new-privs keeps it out of reach.
fn narrow_bounding_set(kept: &[Capability]) -> Result<()> {
    if caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)? {
        // By number, since the kernel may have some that the crate does not know.
        let others = (0..64).filter(|index| kept.iter().all(|it| it.index() != *index));
        for index in others {
            // SAFETY: it takes integers.
            match Errno::result(unsafe {
                libc::prctl(libc::PR_CAPBSET_DROP, libc::c_ulong::from(index))
            }) {
                Err(Errno::EINVAL) => break,
                dropped => dropped?,
            };
        }
    }
    Ok(())
}
