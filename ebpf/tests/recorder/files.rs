use std::ffi::CString;
use std::fs;
use std::os::unix::fs::symlink;

use libc::*;
use mcpbox_ebpf::{Kind, Path, Presence};

use crate::harness::{object, open, outcomes, record};

/// Makes `d/f` and a symlink to it, `l`. Returns a descriptor for `d`.
fn tree() -> i32 {
    fs::create_dir("d").unwrap();
    fs::write("d/f", "").unwrap();
    symlink("d/f", "l").unwrap();
    open(c"d", O_RDONLY)
}

fn opened(path: Path, flags: i32) -> Kind {
    Kind::Open { path, flags, created: false, directory: false }
}

fn created(path: Path, flags: i32) -> Kind {
    Kind::Open { path, flags, created: true, directory: false }
}

fn path_of(kind: &Kind) -> &Path {
    match kind {
        Kind::Open { path, .. } | Kind::Metadata { path, .. } => path,
        other => panic!("unexpected {other:?}"),
    }
}

#[test]
fn opens_give_the_real_path_or_the_text() {
    let (child, events) = record(tree, |d| {
        open(c"l", O_RDONLY);
        open(c"l", O_PATH);
        open(c"d/../d", O_RDONLY);
        open(c"l", O_CREAT | O_RDWR);
        sys!(SYS_creat, c"né w", 0o600);
        sys!(SYS_openat, d, c"f", O_WRONLY);
        sys!(SYS_openat2, d, c"f", &[O_RDWR as u64, 0, 0], 24);
        sys!(SYS_openat2, d, c"f", &[O_PATH as u64, 0, 0], 24);
        open(c"/proc/version", O_RDONLY);
        open(c"gone", O_RDONLY);
        sys!(SYS_openat, d, c"../gone", O_RDONLY);
        sys!(SYS_openat, d, c"/proc/gone", O_RDONLY);
        sys!(SYS_openat2, d, c"/gone", &[0, 0, RESOLVE_IN_ROOT], 24);
        sys!(SYS_open, 1);
    });
    assert_eq!(events[0].syscall, SYS_open);
    let expected = [
        (0, opened(child.real("d/f"), O_RDONLY)),
        (0, Kind::Open { path: child.real("d"), flags: 0, created: false, directory: true }),
        (0, opened(child.real("d/f"), O_CREAT | O_RDWR)),
        (0, created(child.real("né w"), O_CREAT | O_WRONLY | O_TRUNC)),
        (0, opened(child.real("d/f"), O_WRONLY)),
        (0, opened(child.real("d/f"), O_RDWR)),
        (0, opened(object("/proc/version"), O_RDONLY)),
        (ENOENT, opened(child.text("gone"), O_RDONLY)),
        (ENOENT, opened(child.text_in("d", "../gone"), O_RDONLY)),
        (ENOENT, opened(Path { rest: Some("/proc/gone".into()), ..object("/") }, O_RDONLY)),
        (ENOENT, opened(child.text_in("d", "gone"), O_RDONLY)),
        (EFAULT, opened(Path { truncated: true, ..child.text("") }, O_RDONLY)),
    ];
    assert_eq!(outcomes(events), expected);
}

#[test]
fn changes_to_folders() {
    let setup = || (tree(), open(c"l", O_RDWR));
    let (child, events) = record(setup, |(d, f)| {
        sys!(SYS_mkdir, c"a", 0o700);
        sys!(SYS_mkdirat, d, c"f", 0o700);
        sys!(SYS_mknod, c"p", S_IFIFO as i32);
        sys!(SYS_mknodat, d, c"p", S_IFIFO as i32);
        sys!(SYS_symlink, c"target", c"s");
        sys!(SYS_symlinkat, c"target", d, c"s");
        sys!(SYS_link, c"d/f", c"h");
        sys!(SYS_linkat, d, c"f", AT_FDCWD, c"i");
        sys!(SYS_linkat, f, c"", d, c"j", AT_EMPTY_PATH);
        sys!(SYS_rename, c"h", c"k");
        sys!(SYS_renameat, AT_FDCWD, c"k", d, c"m");
        sys!(SYS_renameat2, d, c"m", AT_FDCWD, c"i", RENAME_NOREPLACE as i32);
        sys!(SYS_truncate, c"l", 1);
        sys!(SYS_ftruncate, f, 2);
        sys!(SYS_unlink, c"i");
        sys!(SYS_unlinkat, d, c"m");
        sys!(SYS_rmdir, c"a");
    });
    let (here, in_d) = (|rest| child.text(rest), |rest| child.text_in("d", rest));
    let expected = [
        (0, Kind::Create { path: here("a") }),
        (EEXIST, Kind::Create { path: in_d("f") }),
        (0, Kind::Create { path: here("p") }),
        (0, Kind::Create { path: in_d("p") }),
        (0, Kind::Symlink { path: here("s") }),
        (0, Kind::Symlink { path: in_d("s") }),
        (0, Kind::Link { from: here("d/f"), to: here("h") }),
        (0, Kind::Link { from: in_d("f"), to: here("i") }),
        (0, Kind::Link { from: child.real("d/f"), to: in_d("j") }),
        (0, Kind::Rename { from: here("h"), to: here("k") }),
        (0, Kind::Rename { from: here("k"), to: in_d("m") }),
        (EEXIST, Kind::Rename { from: in_d("m"), to: here("i") }),
        (0, Kind::Truncate { path: here("l") }),
        (0, Kind::Truncate { path: child.real("d/f") }),
        (0, Kind::Delete { path: here("i") }),
        (0, Kind::Delete { path: in_d("m") }),
        (0, Kind::Delete { path: here("a") }),
    ];
    assert_eq!(outcomes(events), expected);
}

#[test]
fn metadata_changes() {
    const SETXATTRAT: i64 = 463;
    const REMOVEXATTRAT: i64 = 466;
    const FILE_SETATTR: i64 = 469;
    let by_name = [SYS_chmod, SYS_chown, SYS_setxattr, SYS_removexattr, SYS_utime, SYS_utimes];
    let by_link = [SYS_lchown, SYS_lsetxattr, SYS_lremovexattr];
    let by_fd = [SYS_fchmod, SYS_fchown, SYS_fsetxattr, SYS_fremovexattr];
    let by_null = [SYS_futimesat, SYS_utimensat];
    let by_folder = [SYS_fchmodat, SYS_futimesat];
    // With the index of the flags.
    let flagged = [
        (SYS_fchmodat2, 3),
        (SYS_fchownat, 4),
        (SYS_utimensat, 3),
        (SETXATTRAT, 2),
        (REMOVEXATTRAT, 2),
        (FILE_SETATTR, 4),
    ];

    let setup = || (tree(), open(c"l", O_RDWR));
    let (child, events) = record(setup, |(d, f)| {
        for number in by_name.into_iter().chain(by_link) {
            sys!(number, c"l");
        }
        for number in by_fd.into_iter().chain(by_null) {
            sys!(number, f);
        }
        for number in by_folder {
            sys!(number, d, c"f");
        }
        // A kernel that lacks the syscall leaves its text unread, and the probe cannot page it in.
        let empty = CString::default();
        for (number, index) in flagged {
            for (fd, name, flag) in [(d, c"f", AT_SYMLINK_NOFOLLOW), (f, &*empty, AT_EMPTY_PATH)] {
                let flag_at = |at| if at == index { flag } else { 0 };
                sys!(number, fd, name, flag_at(2), flag_at(3), flag_at(4));
            }
        }
    });

    let change = |number, path, follow| (number, Kind::Metadata { path, follow });
    let mut expected = Vec::new();
    expected.extend(by_name.map(|number| change(number, child.text("l"), true)));
    expected.extend(by_link.map(|number| change(number, child.text("l"), false)));
    expected.extend(by_fd.map(|number| change(number, child.real("d/f"), true)));
    expected.extend(by_null.map(|number| change(number, child.real("d/f"), true)));
    expected.extend(by_folder.map(|number| change(number, child.text_in("d", "f"), true)));
    for (number, _) in flagged {
        expected.push(change(number, child.text_in("d", "f"), false));
        expected.push(change(number, child.real("d/f"), true));
    }
    assert_eq!((events[0].errno, events[2].errno), (0, EFAULT));
    let seen: Vec<_> = events.into_iter().map(|event| (event.syscall, event.kind)).collect();
    assert_eq!(seen, expected);
}

#[test]
fn objects_without_a_path_do_not_look_like_files() {
    let setup = || {
        let mut pipe = [0; 2];
        sys!(SYS_pipe, &mut pipe);
        let deleted = open(c"deleted", O_CREAT);
        fs::remove_file("deleted").unwrap();
        [sys!(SYS_memfd_create, c"m"), pipe[0], sys!(SYS_socket, AF_UNIX, SOCK_STREAM), -1, deleted]
    };
    let (child, events) = record(setup, |fds| {
        for fd in fds {
            sys!(SYS_fchmod, fd, 0o600);
        }
        assert!(open(c".", O_TMPFILE | O_RDWR) >= 0);
    });
    let paths: Vec<_> = events.iter().map(|event| path_of(&event.kind)).collect();
    assert_eq!(*paths[0], Path { presence: Presence::Pathless, ..object("memfd:m") });
    for path in &paths[1..4] {
        assert!(path.presence == Presence::Pathless && path.base.is_relative(), "{path:?}");
    }
    assert_eq!(*paths[4], Path { presence: Presence::Unlinked, ..child.real("deleted") });
    assert_eq!(paths[5].presence, Presence::Unlinked);
    assert_eq!(paths[5].base.parent(), Some(&*child.dir));
}

#[test]
fn paths_cross_mounts_and_notice_a_detached_one() {
    let setup = || {
        tree();
        fs::create_dir("m").unwrap();
        assert_eq!(sys!(SYS_unshare, CLONE_NEWNS), 0);
        assert_eq!(sys!(SYS_mount, 0, c"/", 0, (MS_REC | MS_PRIVATE) as usize), 0);
        assert_eq!(sys!(SYS_mount, c"d", c"m", 0, MS_BIND as usize), 0);
    };
    let (child, events) = record(setup, |()| {
        let file = open(c"m/f", O_RDONLY);
        assert_eq!(sys!(SYS_umount2, c"m", MNT_DETACH), 0);
        sys!(SYS_fchmod, file, 0o600);
    });
    assert_eq!(*path_of(&events[0].kind), child.real("m/f"));
    assert_eq!(*path_of(&events[1].kind), Path { presence: Presence::Pathless, ..object("f") });
}

#[test]
fn paths_too_deep_or_long_are_marked() {
    let long = "n".repeat(255);
    for (name, depth, fits) in
        [("a", 200, true), ("a", 300, false), (&long, 15, true), (&long, 17, false)]
    {
        let descend = || {
            for _ in 0..depth {
                fs::create_dir(name).unwrap();
                std::env::set_current_dir(name).unwrap();
            }
        };
        let (child, events) = record(
            || (),
            |()| {
                descend();
                open(c"f", O_CREAT);
            },
        );
        let whole = child.real(&format!("{}f", format!("{name}/").repeat(depth)));
        let path = path_of(&events[depth].kind);
        if fits {
            assert_eq!(*path, whole);
        } else {
            assert!(path.truncated && path.base.is_relative(), "{path:?}");
            assert!(path.base.ends_with("f") && whole.base.ends_with(&path.base));
        }
    }
}

#[test]
fn text_is_whole_up_to_the_kernels_limit() {
    let longest = format!("{}x", "x/".repeat(2047));
    let (child, events) = record(
        || (),
        |()| {
            let (fits, over) = (CString::new(&*longest), CString::new(format!("{longest}y")));
            sys!(SYS_rename, &*fits.unwrap(), &*over.unwrap());
        },
    );
    let to = Path { truncated: true, ..child.text(&longest) };
    assert_eq!(events[0].kind, Kind::Rename { from: child.text(&longest), to });
}

#[test]
fn landlock_and_seccomp_refusals_are_recorded() {
    let setup = || {
        tree();
        const READ_FILE: u64 = 1 << 2;
        let ruleset = sys!(SYS_landlock_create_ruleset, &READ_FILE, 8);
        assert_eq!(sys!(SYS_landlock_restrict_self, ruleset), 0);

        let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ, 1, SYS_mkdir as u32),
            step(BPF_RET, 0, SECCOMP_RET_ERRNO | EPERM as u32),
            step(BPF_RET, 0, SECCOMP_RET_ALLOW),
        ];
        let filter = sock_fprog { len: 4, filter: steps.as_mut_ptr() };
        assert_eq!(sys!(SYS_seccomp, SECCOMP_SET_MODE_FILTER as i32, 0, &filter), 0);
    };
    let (child, events) = record(setup, |()| {
        open(c"l", O_WRONLY);
        open(c"l", O_RDONLY);
        // std copies the name. The probe could not page in a constant that nothing has read.
        fs::create_dir("new").unwrap_err();
    });
    let expected = [
        (0, opened(child.real("d/f"), O_WRONLY)),
        (EACCES, opened(child.text("l"), O_RDONLY)),
        (EPERM, Kind::Create { path: child.text("new") }),
    ];
    assert_eq!(outcomes(events), expected);
    assert!(!child.dir.join("new").exists());
}
