//! Reads `/proc`. A process chooses its own name, so nothing here trusts that to be text, or to
//! lack brackets.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::Pid;

/// A file of `Name: value` lines, such as `status`. The kernel escapes line breaks in a name.
pub struct Fields(String);

impl Fields {
    pub fn read(process: impl Display, file: &str) -> Option<Self> {
        // The file claims to be empty, so `fs::read` would creep up on its size in eight reads.
        let mut bytes = Vec::with_capacity(4096);
        let file = fs::File::open(format!("/proc/{process}/{file}")).ok()?;
        file.take(u64::MAX).read_to_end(&mut bytes).ok().map(|_| Self::of(&bytes))
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    /// The field's first number.
    pub fn number(&self, name: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.get(name)?.split_whitespace().next()?, radix).ok()
    }
}

/// From `/proc/PID/stat`.
#[derive(Debug, PartialEq)]
pub struct Stat {
    pub name: String,
    pub parent: Pid,
    pub group: Pid,
    pub has_terminal: bool,
    /// False for a zombie. A process shows as one once its first thread has ended, though others run.
    pub is_running: bool,
    /// Where its command line lies in its memory. Zero for a process that may not be traced.
    pub arguments_at: u64,
}

impl Stat {
    pub fn read(process: Pid) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{process}/stat")).ok()?))
    }

    fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        // By its number in proc(5).
        let field = |number: usize| rest.split(' ').nth(number - 3);
        let pid = |number| field(number)?.parse().ok().map(Pid::from_raw);
        Some(Self {
            name: name.to_owned(),
            parent: pid(4)?,
            group: pid(5)?,
            has_terminal: field(7)? != "0",
            is_running: !matches!(field(3)?, "Z" | "X") || field(20)? != "1",
            arguments_at: field(48).and_then(|it| it.parse().ok()).unwrap_or(0),
        })
    }
}

pub fn parent_of(process: Pid) -> Option<Pid> {
    Stat::read(process).map(|stat| stat.parent)
}

/// Another pid namespace's `/proc` has other numbers.
pub fn is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*Pid::this().to_string())
}

/// How many threads the host has.
pub fn tasks() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split(['/', ' ']).nth(4)?.parse().ok()
}

pub fn processes() -> impl Iterator<Item = Pid> {
    numbered("/proc".into())
}

pub fn threads_of(process: Pid) -> impl Iterator<Item = Pid> {
    numbered(format!("/proc/{process}/task"))
}

fn numbered(folder: String) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
}

/// `None` where `/proc` does not say.
pub fn children_of(process: Pid) -> Option<Vec<Pid>> {
    let list = |thread| fs::read_to_string(format!("/proc/{process}/task/{thread}/children")).ok();
    let all = threads_of(process).filter_map(list).reduce(|all, more| all + " " + &more)?;
    Some(all.split_whitespace().filter_map(|id| id.parse().ok().map(Pid::from_raw)).collect())
}

/// As many as `/proc` shows.
pub fn descendants_of(process: Pid) -> Vec<Pid> {
    let mut found = Vec::new();
    let mut unvisited = if is_ours() { vec![process] } else { Vec::new() };
    while let Some(next) = unvisited.pop() {
        let children = children_of(next).unwrap_or_default();
        found.extend(&children);
        unvisited.extend(children);
    }
    found
}

/// The words of `cmdline` or `environ`.
pub fn words(process: Pid, file: &str) -> Option<Vec<OsString>> {
    let bytes = fs::read(format!("/proc/{process}/{file}")).ok()?;
    let mut words: Vec<_> = bytes.split(|&byte| byte == 0).map(OsStr::from_bytes).collect();
    while words.pop_if(|word| word.is_empty()).is_some() {}
    Some(words.into_iter().map(Into::into).collect())
}

/// The inodes of a process's sockets. `None` if mcpbox is too short of descriptors to look, which
/// must not be taken to mean that they are closed.
pub fn sockets_of(process: Pid) -> Option<Vec<u64>> {
    let list = |folder: &Path| match folder.read_dir() {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => None,
        listed => Some(Vec::from_iter(listed.into_iter().flatten().flatten().map(|it| it.path()))),
    };
    // The first thread, which has no descriptors once it has ended, need not be the last.
    for thread in list(format!("/proc/{process}/task").as_ref())? {
        let links = list(&thread.join("fd"))?;
        if !links.is_empty() {
            return Some(links.iter().filter_map(|link| socket_inode(link).ok()).collect());
        }
    }
    Some(Vec::new())
}

/// The inode of the socket behind a link in `/proc/PID/fd`.
pub fn socket_inode(link: &Path) -> nix::Result<u64> {
    let target = link.read_link().map_err(|_| Errno::EBADF)?;
    let inode = target.to_str().and_then(|text| text.strip_prefix("socket:[")?.strip_suffix(']'));
    inode.and_then(|inode| inode.parse().ok()).ok_or(Errno::ENOTSOCK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_fields_and_a_zombie_runs_while_it_has_threads() {
        let stat = |state, threads| {
            let text =
                format!("9 (a) Z 1 5) {state} 2 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 1");
            Stat::parse(&text).unwrap()
        };
        let Stat { name, parent, group, .. } = stat("S", 1);
        assert_eq!((&*name, parent.as_raw(), group.as_raw()), ("a) Z 1 5", 2, 7));
        let running = [("S", 1), ("Z", 2), ("Z", 1)].map(|it| stat(it.0, it.1).is_running);
        assert_eq!(running, [true, true, false]);
    }
}
