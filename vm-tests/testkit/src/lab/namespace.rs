//! Gives the calling thread a network, a host name, a `/run` and resolver files of its own.

use std::fs::{self, File, Permissions};
use std::net::{IpAddr, UdpSocket};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::sethostname;

use super::HOST_NAME;
use crate::{Exit, SYSTEM_PATH};

/// `files` are the names and contents that replace those in `/etc`.
pub fn enter(files: &[(&str, &str)]) {
    let own = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS;
    unshare(own).expect("root can make namespaces");
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
        .expect("the mounts can be made private");
    sethostname(HOST_NAME).expect("the host name is the lab's");
    // The host's nscd and resolved listen there, and would look names up on the host's network.
    fs::create_dir_all("/run").expect("/run can be made");
    mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), Some("mode=755"))
        .expect("/run can be covered");
    replace_in_etc(files);
    ip(&["link", "set", "lo", "up"]);
    // Mocks hold hundreds of connections, in several tests at once.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("there is a limit");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("the soft limit can be raised");
}

/// The host's files may be links or missing, so the whole folder is rebuilt from mounts.
fn replace_in_etc(files: &[(&str, &str)]) {
    let etc = Path::new("/run/etc");
    fs::create_dir(etc).expect("/run is the lab's");
    open_to_all(etc, 0o755);
    for (name, contents) in files {
        fs::write(etc.join(name), contents).expect("/run is the lab's");
        open_to_all(&etc.join(name), 0o644);
    }
    for entry in fs::read_dir("/etc").expect("/etc can be listed").flatten() {
        let (real, shown) = (entry.path(), etc.join(entry.file_name()));
        if files.iter().any(|(name, _)| entry.file_name() == *name) {
            continue;
        }
        if let Ok(target) = fs::read_link(&real) {
            symlink(target, shown).expect("/run is the lab's");
        } else {
            let made =
                if real.is_dir() { fs::create_dir(&shown) } else { File::create(&shown).map(drop) };
            made.expect("/run is the lab's");
            bind(&real, &shown);
        }
    }
    bind(etc, Path::new("/etc"));
}

fn bind(from: &Path, onto: &Path) {
    mount(Some(from), onto, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
        .unwrap_or_else(|error| panic!("cannot mount {from:?}: {error}"));
}

pub fn open_to_all(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).expect("the file is the lab's");
}

/// Makes packets for `address` arrive here, though it is no interface's, and so is not the host's own.
pub fn hold(address: IpAddr) {
    let family = if address.is_ipv4() { "-4" } else { "-6" };
    if !address.is_loopback() && !address.is_unspecified() {
        ip(&[
            family,
            "route",
            "replace",
            "local",
            &address.to_string(),
            "dev",
            "lo",
            "table",
            "255",
        ]);
    }
}

/// `network` is an address and its prefix's length.
pub fn own(network: &str) {
    ip(&["addr", "add", network, "dev", "lo"]);
    let address: IpAddr = network.split('/').next().and_then(|it| it.parse().ok()).expect("an IP");
    crate::wait_until("the address is usable", || UdpSocket::bind((address, 0)).is_ok());
}

fn ip(args: &[&str]) {
    let path = format!("{SYSTEM_PATH}:/usr/sbin:/sbin");
    Exit::of(Command::new("ip").env("PATH", path).args(args)).success();
}
