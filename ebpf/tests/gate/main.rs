//! What only the gate's own interface can show. `vm-tests` has its verdicts on ordinary operations.
#![allow(unsafe_code)]

mod child;

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use child::{Child, Operation, fork, wait, with_gate};
use libc::EACCES;
use mcpbox_ebpf::gate::{Effect, Lease, LeaseKind, Mark, READ, Rules, WRITE};

const RACES: usize = 10_000;

fn granting(path: impl Into<PathBuf>, rights: u8) -> Rules {
    let marks = vec![Mark { path: path.into(), effect: Effect::Grant, rights }];
    Rules { marks, ..Rules::default() }
}

fn file(path: PathBuf) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, "text").unwrap();
    path
}

fn checked(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Child {
    /// Runs the first `N` operations.
    fn run_each<const N: usize>(&self) -> [i32; N] {
        std::array::from_fn(|index| self.run(index as u8))
    }
}

fn read(path: &Path) -> io::Result<()> {
    File::open(path).map(drop)
}

fn reading(path: &Path) -> Lease<'_> {
    Lease { path, kind: LeaseKind::Tree(READ) }
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

/// Succeeds if any one of many tries does.
fn ever(attempt: impl Fn() -> io::Result<()>) -> io::Result<()> {
    (0..RACES).find_map(|_| attempt().ok()).map_or_else(attempt, Ok)
}

/// Repeats `disturb` on another thread for as long as `test` runs.
fn during<T>(disturb: impl Fn() + Sync, test: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                disturb();
            }
        });
        let result = test();
        done.store(true, Relaxed);
        result
    })
}

#[test]
fn gate_holds_descendants_and_nobody_else() {
    with_gate(|gate, dir| {
        let (open, closed) = (file(dir.join("open")), file(dir.join("closed")));
        let below = |path| match wait(fork(|| read(path))) {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        };
        let operations: [Operation; _] = [&|| below(&open), &|| below(&closed)];
        let (child, confined) = Child::confined(gate, &granting(&open, READ), &operations);
        assert_eq!(child.run_each(), [0, EACCES]);
        read(&closed).unwrap();

        // The next tree takes over the memory, and must not lend its rules to this one.
        drop(confined);
        let (next, _confined) = Child::confined(gate, &granting(dir, READ), &operations);
        assert_eq!((child.run_each(), next.run_each()), ([EACCES; 2], [0; 2]));
    });
}

#[test]
fn gate_can_refuse_every_connect_but_netlink() {
    with_gate(|gate, dir| {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let unix = UnixListener::bind(dir.join("socket")).unwrap();
        tcp.set_nonblocking(true).and(unix.set_nonblocking(true)).unwrap();
        // SAFETY: the address is as long as stated.
        let netlink = || unsafe {
            let socket = libc::socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_ROUTE);
            let address = [libc::AF_NETLINK as u32, 0, 0];
            checked(libc::connect(socket, address.as_ptr().cast(), 12))
        };
        let operations: [Operation; _] = [
            &|| TcpStream::connect(tcp.local_addr()?).map(drop),
            &|| UnixStream::connect(dir.join("socket")).map(drop),
            &netlink,
        ];
        for (no_connect, errno) in [(true, EACCES), (false, 0)] {
            let rules = Rules { no_connect, ..Rules::default() };
            let (child, _confined) = Child::confined(gate, &rules, &operations);
            assert_eq!(child.run_each(), [errno, errno, 0]);
            tcp.set_nonblocking(no_connect).unwrap();
            assert_eq!([tcp.accept().is_err(), unix.accept().is_err()], [no_connect; 2]);
        }
    });
}

#[test]
fn gate_judges_times_and_attributes_by_the_mount_that_was_used() {
    with_gate(|gate, dir| {
        let [real, bound] = ["real", "bound"].map(|name| file(dir.join(name).join("file")));
        let [from, to] = [&real, &bound].map(|path| c_path(path.parent().unwrap()));
        let mount = |from: *const _, to, flags| {
            // SAFETY: each string is NUL-terminated or null.
            checked(unsafe { libc::mount(from, to, null(), flags, null()) }).unwrap();
        };
        // SAFETY: this gives only the calling thread, and its children, mounts of their own.
        checked(unsafe { libc::unshare(libc::CLONE_NEWNS) }).unwrap();
        mount(null(), c"/".as_ptr(), libc::MS_REC | libc::MS_PRIVATE);
        mount(from.as_ptr(), to.as_ptr(), libc::MS_BIND);

        // SAFETY: the path is NUL-terminated, and null stands for now.
        let touch = |path| checked(unsafe { libc::utimes(c_path(path).as_ptr(), null()) });
        let label = |path| {
            let (path, name) = (c_path(path), c"trusted.test");
            // SAFETY: the strings are NUL-terminated, and the value is empty.
            checked(unsafe { libc::setxattr(path.as_ptr(), name.as_ptr(), null(), 0, 0) })
        };
        let operations: [Operation; _] =
            [&|| touch(&real), &|| label(&real), &|| touch(&bound), &|| label(&bound)];
        for (granted, errnos) in [(&real, [0, 0, EACCES, EACCES]), (&bound, [EACCES, EACCES, 0, 0])]
        {
            let (child, _confined) = Child::confined(gate, &granting(granted, WRITE), &operations);
            assert_eq!(child.run_each(), errnos);
        }
        // SAFETY: the path is NUL-terminated.
        checked(unsafe { libc::umount(to.as_ptr()) }).unwrap();
    });
}

#[test]
fn gate_never_sees_a_path_that_renames_did_not_make() {
    with_gate(|gate, dir| {
        // The depth gives the renames time to fall inside one walk.
        let outer = |side: &str| dir.join(side).join("outer");
        let inner = |side: &str| outer(side).join("d/".repeat(100)).join("inner");
        file(inner("closed").join("file"));
        fs::create_dir(dir.join("open")).unwrap();
        let folder = File::open(inner("closed")).unwrap();
        // SAFETY: the name is NUL-terminated.
        let open = || checked(unsafe { libc::openat(folder.as_raw_fd(), c"file".as_ptr(), 0) });
        let rules = granting(dir.join("open"), READ);
        let (child, _confined) = Child::confined(gate, &rules, &[&|| ever(open)]);

        // `outer` is in the open only while the file is not inside it.
        let moves = [(inner("closed"), dir.join("aside")), (outer("closed"), outer("open"))];
        let shuffle = || {
            moves.iter().for_each(|(from, to)| fs::rename(from, to).unwrap());
            moves.iter().rev().for_each(|(to, from)| fs::rename(from, to).unwrap());
        };
        assert_eq!(during(shuffle, || child.run(0)), EACCES);
        fs::rename(outer("closed"), outer("open")).unwrap();
        assert_eq!(child.run(0), 0);
    });
}

#[test]
fn gate_never_mixes_a_lease_with_the_one_that_takes_its_place() {
    with_gate(|gate, dir| {
        let middle = "same/".repeat(60);
        let path = |first: &str, last: &str| file(dir.join(first).join(&middle).join(last));
        let (one, other, mixed) =
            (path("a", "a"), path("b", "b"), [path("a", "b"), path("b", "a")]);
        let operations: [Operation; _] =
            [&|| ever(|| read(&mixed[0]).or_else(|_| read(&mixed[1]))), &|| read(&one)];
        let (child, confined) = Child::confined(gate, &Rules::default(), &operations);
        let alternate = || {
            for path in [&one, &other] {
                confined.release(confined.hold(&[reading(path)]));
            }
        };
        assert_eq!(during(alternate, || child.run(0)), EACCES);
        let hold = confined.hold(&[reading(&one)]);
        assert_eq!(child.run(1), 0);
        confined.release(hold);
        assert_eq!(child.run(1), EACCES);
    });
}

#[test]
fn gate_holds_the_leases_that_fit_and_counts_the_rest() {
    with_gate(|gate, dir| {
        let paths: Vec<_> = (0..40_000).map(|n| dir.join(format!("{n:060}"))).collect();
        let leases: Vec<_> = paths.iter().map(|path| reading(path)).collect();
        let [early, last] = [10_000, 39_999].map(|index| file(paths[index].clone()));
        let operations: [Operation; _] = [&|| read(&early), &|| read(&last)];
        let (child, confined) = Child::confined(gate, &Rules::default(), &operations);
        let hold = confined.hold(&leases);
        assert!((1..30_000).contains(&hold.left_out), "{}", hold.left_out);
        assert_eq!(child.run_each(), [0, EACCES]);
        confined.release(hold);
        assert_eq!(confined.hold(&leases[30_000..]).left_out, 0);
        assert_eq!(child.run_each(), [EACCES, 0]);
    });
}

#[test]
fn gate_knows_what_a_tree_made_by_its_object() {
    with_gate(|gate, dir| {
        let [target, made, folder] = ["a", "a.bak", "a.d"].map(|name| dir.join(name));
        let operations: [Operation; _] = [
            &|| File::create_new(&made).map(drop),
            &|| std::fs::create_dir(&folder),
            &|| read(&made),
            &|| File::create(folder.join("file")).map(drop),
        ];
        let (child, confined) = Child::confined(gate, &Rules::default(), &operations);
        let uses = || [child.run(2), child.run(3)];
        let leases = [Lease { path: &target, kind: LeaseKind::Target }];
        let hold = confined.hold(&leases);
        assert_eq!(child.run_each(), [0; 4]);
        confined.release(hold);
        assert_eq!(uses(), [EACCES; 2]);
        let _hold = confined.hold(&leases);
        assert_eq!(uses(), [0; 2]);

        std::fs::remove_file(&made).and_then(|()| File::create(&made)).unwrap();
        std::fs::remove_dir_all(&folder).and_then(|()| std::fs::create_dir(&folder)).unwrap();
        assert_eq!(uses(), [EACCES; 2]);
        let _inherited = confined.hold(&[Lease { path: &made, kind: LeaseKind::Made }]);
        assert_eq!(uses(), [0, EACCES]);
    });
}
