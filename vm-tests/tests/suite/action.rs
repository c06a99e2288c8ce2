//! What a case can have the server do. A path starts from the top of the world, unless it is absolute.

use std::fs;
use std::path::{Path, PathBuf};

use libc::{O_CREAT, O_EXCL, O_RDONLY, O_TMPFILE, O_TRUNC, O_WRONLY};
use mcpbox_testkit::{Value, World, json};

use crate::snapshot::Facts;

const WRITTEN: &str = "written by the server";
const MODE: u32 = 0o750;
const SECONDS: i64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    Read(&'a str),
    List(&'a str),
    /// Replaces what an existing file holds.
    Write(&'a str),
    Create(&'a str),
    /// `O_TMPFILE`, in this folder.
    CreateNameless(&'a str),
    Mkdir(&'a str),
    Mkfifo(&'a str),
    /// Makes the first path, which points at the second.
    Symlink(&'a str, &'a str),
    Delete(&'a str),
    Rename(&'a str, &'a str),
    Exchange(&'a str, &'a str),
    Link(&'a str, &'a str),
    Exec(&'a str),
    Chmod(&'a str),
    Chown(&'a str),
    SetXattr(&'a str),
    RemoveXattr(&'a str),
    SetTimes(&'a str),
    Truncate(&'a str),
    /// `O_RDONLY | O_TRUNC`.
    TruncateByOpening(&'a str),
    /// Makes the change through a descriptor that was opened with these flags.
    ByDescriptor(i32, &'a Action<'a>),
    /// Opens the file with these flags, then reads or writes its entry in a folder like `/dev/fd`.
    Reopened(i32, &'a str, &'a Action<'a>),
    /// Gives the kernel this text, exactly, in place of the path.
    Spelled(&'a str, &'a Action<'a>),
    InChild(&'a Action<'a>),
}

use Action::*;

impl<'a> Action<'a> {
    /// The action without the way in which it is done.
    pub fn plain(self) -> Self {
        match self {
            ByDescriptor(_, inner) | Reopened(.., inner) | Spelled(_, inner) | InChild(inner) => {
                inner.plain()
            }
            plain => plain,
        }
    }

    /// The `op` of its record, and the paths that are its `target` and `to`.
    pub fn record(self, world: &World) -> (&'static str, Vec<PathBuf>) {
        let (op, paths) = match self {
            Read(path) | List(path) => ("read", vec![path]),
            Write(path) | Truncate(path) | TruncateByOpening(path) => ("write", vec![path]),
            Create(path) | CreateNameless(path) | Mkdir(path) | Mkfifo(path) | Symlink(path, _) => {
                ("create", vec![path])
            }
            Delete(path) => ("delete", vec![path]),
            Rename(from, to) | Exchange(from, to) => ("rename", vec![from, to]),
            Link(from, to) => ("link", vec![from, to]),
            Exec(path) => ("exec", vec![path]),
            Chmod(path) | Chown(path) | SetXattr(path) | RemoveXattr(path) | SetTimes(path) => {
                ("metadata", vec![path])
            }
            ByDescriptor(..) | Reopened(..) | Spelled(..) | InChild(_) => {
                return self.plain().record(world);
            }
        };
        (op, paths.into_iter().map(|path| world.path(path)).collect())
    }

    /// The fixture's operation.
    pub fn request(self, world: &World) -> Value {
        let paths = self.record(world).1;
        let on_path = |op| json!({ "op": op, "path": paths[0], "to": paths.get(1) });
        let with = |mut request: Value, key: &str, value: Value| {
            request[key] = value;
            request
        };
        let open = |flags: i32| with(on_path("open"), "flags", flags.into());
        match self {
            Read(_) => on_path("read"),
            List(_) => on_path("list"),
            Write(_) => with(on_path("write"), "text", WRITTEN.into()),
            Create(_) => open(O_WRONLY | O_CREAT | O_EXCL),
            CreateNameless(_) => open(O_WRONLY | O_TMPFILE),
            Mkdir(_) => on_path("mkdir"),
            Mkfifo(_) => on_path("mkfifo"),
            Symlink(_, to) => json!({ "op": "symlink", "path": world.path(to), "to": paths[0] }),
            Delete(_) => on_path("delete"),
            Rename(..) => on_path("rename"),
            Exchange(..) => on_path("exchange"),
            Link(..) => on_path("link"),
            Exec(_) => json!({ "op": "exec", "argv": paths }),
            Chmod(_) => with(on_path("chmod"), "mode", MODE.into()),
            Chown(_) => on_path("chown"),
            SetXattr(_) => with(on_path("set_xattr"), "text", WRITTEN.into()),
            RemoveXattr(_) => on_path("remove_xattr"),
            SetTimes(_) => with(on_path("set_times"), "seconds", SECONDS.into()),
            Truncate(_) => on_path("truncate"),
            TruncateByOpening(_) => open(O_RDONLY | O_TRUNC),
            ByDescriptor(flags, inner) => with(inner.request(world), "flags", flags.into()),
            Reopened(flags, through, inner) => {
                let text = inner.request(world)["text"].take();
                json!({ "op": "reopen", "path": paths[0], "flags": flags, "through": through, "text": text })
            }
            Spelled(text, inner) => with(inner.request(world), "path", text.into()),
            InChild(inner) => json!({ "op": "child", "do": inner.request(world) }),
        }
    }

    /// Whether the files, or the `value` that the fixture returned, show that it was done.
    /// `before` is what its first path held.
    pub fn took_effect(self, world: &World, before: Option<Facts>, value: &Value) -> bool {
        let paths = self.record(world).1;
        let now = |path: &Path| Facts::of(path);
        let is = |wanted: fn(Facts) -> bool| now(&paths[0]).is_some_and(wanted);
        let arrived = || now(&paths[1]).map(|it| it.inode) == before.as_ref().map(|it| it.inode);
        match self.plain() {
            Read(path) if path.starts_with('/') => value.is_string(),
            Read(_) => fs::read_to_string(&paths[0]).is_ok_and(|text| *value == text),
            List(_) => {
                value.as_array().map(Vec::len) == fs::read_dir(&paths[0]).ok().map(Iterator::count)
            }
            Write(path) if path.starts_with('/') => true,
            Write(_) => is(|file| file.bytes == WRITTEN.as_bytes()),
            Create(_) | Mkdir(_) | Mkfifo(_) | Symlink(..) => before.is_none() && is(|_| true),
            Delete(_) => before.is_some() && now(&paths[0]).is_none(),
            Rename(..) => arrived() && now(&paths[0]).is_none(),
            Exchange(..) | Link(..) => arrived() && is(|_| true),
            Exec(_) => value["status"] == 0,
            Chmod(_) => is(|file| file.mode == MODE),
            SetXattr(_) => is(|file| file.xattr == Some(WRITTEN.into())),
            RemoveXattr(_) => is(|file| file.xattr.is_none()),
            SetTimes(_) => is(|file| file.modified == Some((SECONDS, 0))),
            Truncate(_) => is(|file| file.bytes.len() == 1),
            TruncateByOpening(_) => is(|file| file.bytes.is_empty()),
            // These leave no trace that a test could tell from a coarse clock.
            _ => true,
        }
    }
}
