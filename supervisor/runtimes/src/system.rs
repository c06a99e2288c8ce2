//! The parts of the system that every server gets.

use std::path::{Path, PathBuf};

use super::{Runtime, cgroup, files};

/// Not all of `/usr`: its `etc` folders hold npm's credentials, and `/usr/src` people's projects.
const CODE: &str = "
    /bin /sbin /lib /lib32 /lib64 /libx32
    /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libx32 /usr/libexec /usr/share
    /usr/include /usr/local/bin /usr/local/sbin /usr/local/lib /usr/local/lib64
    /usr/local/libexec /usr/local/share /usr/local/include
    /nix/store /gnu/store /home/linuxbrew/.linuxbrew/Cellar /home/linuxbrew/.linuxbrew/lib
    /var/lib/gems";

/// Not all of `/etc/ssl` or `/etc/pki`, which hold private keys too.
const CERTIFICATES: &str = "
    /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem /etc/ssl/openssl.cnf
    /etc/ssl/openssl.cnf.d /etc/ca-certificates /etc/crypto-policies /etc/gnutls/config
    /etc/pki/ca-trust /etc/pki/tls/cert.pem /etc/pki/tls/certs/ca-bundle.crt
    /etc/pki/java /etc/pki/tls/openssl.cnf /etc/pki/tls/openssl.d /var/lib/ca-certificates
    /opt/pyca/cryptography/openssl/openssl.cnf /home/linuxbrew/.linuxbrew/etc/ca-certificates
    /home/linuxbrew/.linuxbrew/etc/openssl@3/openssl.cnf";

const SETTINGS: &str = "
    /etc/hosts /etc/host.conf /etc/hostname /etc/resolv.conf /etc/nsswitch.conf /etc/gai.conf
    /etc/services /etc/protocols /etc/networks /etc/passwd /etc/group
    /etc/localtime /etc/timezone /etc/locale.alias /etc/locale.conf /etc/os-release
    /etc/lsb-release /etc/debian_version /etc/alpine-release /etc/redhat-release
    /etc/ld.so.cache /etc/ld.so.conf /etc/ld.so.conf.d /etc/ld.so.preload
    /etc/ld-musl-x86_64.path /etc/ld-musl-aarch64.path
    /etc/gitconfig /etc/gitattributes /etc/mime.types /etc/magic
    /etc/fonts /var/cache/fontconfig /etc/terminfo /etc/inputrc /etc/xattr.conf
    /etc/bash.bashrc /etc/profile /etc/profile.d /etc/shells /usr/local/etc/gitconfig
    /usr/local/etc/gitattributes /etc/php /etc/php.ini /etc/php.d /etc/dotnet
    /home/linuxbrew/.linuxbrew/etc/ld.so.cache /home/linuxbrew/.linuxbrew/etc/php";

/// Facts about the machine that runtimes size themselves by. None tells of another process.
const KERNEL: &str = "
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/version
    /proc/version_signature /proc/filesystems /proc/cgroups /proc/sys/crypto/fips_enabled
    /proc/sys/kernel/osrelease /proc/sys/kernel/ngroups_max /proc/sys/kernel/cap_last_cap
    /proc/sys/vm/overcommit_memory /proc/sys/vm/mmap_min_addr /proc/sys/vm/max_map_count
    /proc/sys/net/core/somaxconn /sys/devices/system/cpu /sys/devices/system/node
    /sys/kernel/mm/transparent_hugepage /dev/random /dev/urandom";

/// `/dev/tty` is only ever a terminal that the server made: it starts with none.
const DEVICES: &str = "/dev/null /dev/zero /dev/full /dev/tty /dev/ptmx";

const QUIET: &str = "
    /sys/fs/cgroup /sys/fs/selinux /sys/kernel/mm/hugepages /sys/devices/virtual/dmi
    /proc/net /proc/mounts /etc/machine-id /etc/selinux /run/systemd/userdb
    /run/nscd /var/run/nscd /var/lib/sss /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc";

/// Where the programs that build a package live.
const TOOLS: &str = "/bin /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/local/bin /nix/store";

pub fn runtime() -> Runtime {
    let fixed = [CODE, CERTIFICATES, SETTINGS, KERNEL].into_iter().flat_map(paths);
    Runtime {
        read: fixed.chain(java_settings()).chain(cgroup::limit_files()).collect(),
        // Error reporters look there for the distribution's name.
        list: vec!["/etc".into()],
        write: paths(DEVICES).collect(),
        quiet: paths(QUIET).collect(),
        ..Runtime::default()
    }
}

/// Distributions move each JDK's `conf` to a folder such as `/etc/java-17-openjdk`.
fn java_settings() -> Vec<PathBuf> {
    let names = std::fs::read_dir("/etc").into_iter().flatten().flatten().map(|it| it.path());
    let folders = names.filter(|path| files::name(path).starts_with("java"));
    // `management` may also hold JMX's passwords.
    let harmless = |(path, _): (PathBuf, _)| match path.ends_with("management") {
        true => path.join("management.properties"),
        false => path,
    };
    folders.flat_map(|folder| files::entries(&folder)).map(harmless).collect()
}

pub fn build_tools() -> impl Iterator<Item = PathBuf> {
    paths(TOOLS)
}

/// Whether a real path is code or certificates that every server may read.
pub fn covers(path: &Path) -> bool {
    let mut folders = CODE.split_whitespace().chain(CERTIFICATES.split_whitespace());
    folders.any(|folder| path.starts_with(folder))
}

fn paths(list: &'static str) -> impl Iterator<Item = PathBuf> {
    list.split_whitespace().map(PathBuf::from)
}
