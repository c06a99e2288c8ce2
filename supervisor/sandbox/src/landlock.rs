//! Turns a ceiling into a Landlock ruleset, at the best ABI that the kernel has.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use mcpbox_decide::files::Rights;
use nix::errno::Errno;
use nix::sys::stat::{fstat, lstat};

use crate::paths::open_resolved;

/// The newest ABI whose rights this file maps. A crate update cannot change what a policy means.
const NEWEST_MAPPED: u32 = 9;

/// The best ABI of which this kernel takes every feature. Some refuse one that their number promises.
pub fn kernel_abi() -> Result<u32, &'static str> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory and creates no descriptor.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, VERSION) };
    match Errno::result(abi) {
        Ok(abi) => {
            let all =
                SocketLimits { connect: Some(Vec::new()), bind: Some(Vec::new()), unix: false };
            let works = |abi: &u32| Ruleset::build(*abi, &BTreeMap::new(), &all).is_ok();
            (1..=abi as u32).rev().find(works).ok_or("the kernel refuses every ruleset")
        }
        Err(Errno::EOPNOTSUPP) => {
            Err("it is switched off: add `landlock` to the kernel's lsm= list")
        }
        Err(Errno::ENOSYS) => Err("it needs Linux 5.13 or later, built with Landlock"),
        Err(_) => Err("a container's seccomp profile refuses the landlock_* syscalls"),
    }
}

/// What Landlock lets a server's own socket calls do.
#[derive(Clone, Debug, Default)]
pub struct SocketLimits {
    /// The TCP ports that it may connect to. `None` leaves them all.
    pub connect: Option<Vec<u16>>,
    pub bind: Option<Vec<u16>>,
    /// Whether it may reach Unix sockets outside the sandbox.
    pub unix: bool,
}

pub struct Ruleset {
    created: RulesetCreated,
    handled: BitFlags<AccessFs>,
}

impl Ruleset {
    pub fn build(
        kernel_abi: u32,
        ceiling: &BTreeMap<PathBuf, Rights>,
        sockets: &SocketLimits,
    ) -> Result<(Self, Enforced)> {
        let abi = ABI::from(kernel_abi.min(NEWEST_MAPPED) as i32);
        let mut handled = AccessFs::from_all(abi);
        let mut scopes = Scope::from_all(abi);
        if sockets.unix {
            handled.remove(AccessFs::ResolveUnix);
            scopes.remove(Scope::AbstractUnixSocket);
        }
        let ports =
            [(AccessNet::ConnectTcp, &sockets.connect), (AccessNet::BindTcp, &sockets.bind)];
        let ports: Vec<_> = ports
            .into_iter()
            .filter(|(access, _)| AccessNet::from_all(abi).contains(*access))
            .filter_map(|(access, ports)| Some((access, ports.as_ref()?)))
            .collect();

        // Only what this ABI has is asked for, so anything less than all of it is an error.
        let mut ruleset = landlock::Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(handled)?;
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes)?;
        }
        for (access, _) in &ports {
            ruleset = ruleset.handle_access(*access)?;
        }
        let mut ruleset = Self { created: ruleset.create()?, handled };
        for (access, ports) in ports {
            for &port in ports {
                (&mut ruleset.created).add_rule(NetPort::new(port, access))?;
            }
        }
        let mut enforced = HashMap::new();
        for (path, &rights) in ceiling {
            let object = ruleset.allow(path, rights)?;
            enforced.extend(object.map(|object| (path.clone(), (rights, object))));
        }
        Ok((ruleset, Enforced { rules: enforced, can_move: handled.contains(AccessFs::Refer) }))
    }

    /// Confines the calling process, which may also read its own entry in `/proc`.
    pub fn enforce(mut self) -> Result<()> {
        if let Ok(own) = std::fs::read_link("/proc/self") {
            self.allow(&Path::new("/proc").join(own), Rights::VIEW)?;
        }
        let status = self.created.restrict_self().context("16 nested sandboxes is the limit")?;
        ensure!(status.ruleset == RulesetStatus::FullyEnforced, "it was only partly enforced");
        Ok(())
    }

    /// A path that is missing or out of the user's reach has nothing to grant.
    fn allow(&mut self, path: &Path, rights: Rights) -> Result<Option<Inode>> {
        let Ok(object) = open_resolved(path) else { return Ok(None) };
        let stat = fstat(&object)?;
        let mut access = access_for(rights) & self.handled;
        if stat.st_mode & libc::S_IFMT != libc::S_IFDIR {
            access &= AccessFs::from_file(ABI::V9);
        }
        if !access.is_empty() {
            (&mut self.created)
                .add_rule(PathBeneath::new(object, access))
                .with_context(|| format!("cannot grant {}", path.display()))?;
        }
        Ok(Some((stat.st_dev, stat.st_ino)))
    }
}

type Inode = (u64, u64);

/// The file rules that went into a ruleset.
pub struct Enforced {
    rules: HashMap<PathBuf, (Rights, Inode)>,
    /// At ABI 1 nothing can be renamed or linked into another folder.
    pub can_move: bool,
}

impl Enforced {
    /// A rule is tied to its object, so it no longer covers a path that has been replaced.
    pub fn covers(&self, path: &Path, rights: Rights) -> bool {
        path.ancestors().any(|at| {
            self.rules.get(at).is_some_and(|(held, inode)| {
                held.includes(rights)
                    && lstat(at).is_ok_and(|now| (now.st_dev, now.st_ino) == *inode)
            })
        })
    }
}

/// Device nodes can never be created.
fn access_for(rights: Rights) -> BitFlags<AccessFs> {
    let write = make_bitflags!(AccessFs::{
        WriteFile | Truncate | IoctlDev | MakeReg | MakeDir | MakeSym | MakeFifo | MakeSock
        | RemoveFile | RemoveDir | Refer
    });
    let meanings = [
        (Rights::READ, AccessFs::ReadFile.into()),
        (Rights::LIST, AccessFs::ReadDir.into()),
        (Rights::EXEC, AccessFs::Execute.into()),
        (Rights::WRITE, write),
    ];
    let held = meanings.into_iter().filter(|(right, _)| rights.includes(*right));
    held.fold(BitFlags::EMPTY, |all, (_, access)| all | access)
}
