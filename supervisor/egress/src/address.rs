//! A socket address, and its form in a syscall's memory.

use std::ffi::{OsStr, OsString};
use std::net::{SocketAddr, SocketAddrV6};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use nix::errno::Errno;
use socket2::SockAddr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Inet(SocketAddr),
    /// Resolved, once the broker has judged it.
    Unix(PathBuf),
    /// Without the leading NUL. Empty for a socket that has no name.
    Abstract(Vec<u8>),
}

impl Address {
    /// The family of a `struct sockaddr`.
    pub fn family(bytes: &[u8]) -> Option<i32> {
        bytes.first_chunk().map(|family| u16::from_ne_bytes(*family).into())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Errno> {
        fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N], Errno> {
            bytes.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::EINVAL)
        }
        let port = || field(bytes, 2).map(u16::from_be_bytes);
        match (Self::family(bytes).ok_or(Errno::EINVAL)?, &bytes[2..]) {
            (libc::AF_INET, _) => Ok(Self::Inet((field::<4>(bytes, 4)?, port()?).into())),
            (libc::AF_INET6, _) => {
                let scope = field(bytes, 24).map_or(0, u32::from_ne_bytes);
                Ok(Self::Inet(
                    SocketAddrV6::new(field::<16>(bytes, 8)?.into(), port()?, 0, scope).into(),
                ))
            }
            (libc::AF_UNIX, []) => Ok(Self::Abstract(Vec::new())),
            (libc::AF_UNIX, [0, name @ ..]) => Ok(Self::Abstract(name.to_vec())),
            (libc::AF_UNIX, path) => {
                let end = path.iter().position(|&byte| byte == 0).unwrap_or(path.len());
                Ok(Self::Unix(OsStr::from_bytes(&path[..end]).into()))
            }
            _ => Err(Errno::EAFNOSUPPORT),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let (family, parts): (i32, &[&[u8]]) = match self {
            Self::Inet(SocketAddr::V4(to)) => {
                (libc::AF_INET, &[&to.port().to_be_bytes(), &to.ip().octets(), &[0; 8]])
            }
            Self::Inet(SocketAddr::V6(to)) => (
                libc::AF_INET6,
                &[
                    &to.port().to_be_bytes(),
                    &[0; 4],
                    &to.ip().octets(),
                    &to.scope_id().to_ne_bytes(),
                ],
            ),
            Self::Unix(path) => (libc::AF_UNIX, &[path.as_os_str().as_bytes(), &[0]]),
            Self::Abstract(name) if name.is_empty() => (libc::AF_UNIX, &[]),
            Self::Abstract(name) => (libc::AF_UNIX, &[&[0], name]),
        };
        [&(family as u16).to_ne_bytes()[..], &parts.concat()].concat()
    }

    pub fn of(address: &SockAddr) -> Self {
        match (address.as_socket(), address.as_pathname()) {
            (Some(inet), _) => Self::Inet(inet),
            (_, Some(path)) => Self::Unix(path.into()),
            _ => Self::Abstract(address.as_abstract_namespace().unwrap_or_default().to_vec()),
        }
    }

    pub fn for_kernel(&self) -> std::io::Result<SockAddr> {
        match self {
            Self::Inet(address) => Ok((*address).into()),
            Self::Unix(path) => SockAddr::unix(path),
            Self::Abstract(name) => SockAddr::unix(OsString::from_vec([&[0], &name[..]].concat())),
        }
    }

    /// Where a socket that asked to bind here really is. One with no port yet can be bound again.
    pub fn as_bound(&self, actual: &SockAddr) -> Self {
        match (self, actual.as_socket()) {
            (Self::Inet(asked), Some(actual)) if asked.port() == 0 => {
                Self::Inet((actual.ip(), 0).into())
            }
            (Self::Inet(_), Some(actual)) => Self::Inet(actual),
            _ => self.clone(),
        }
    }

    /// As records and policies write it.
    pub fn label(&self) -> OsString {
        match self {
            Self::Inet(address) => super::canonical(*address).to_string().into(),
            Self::Unix(path) => OsString::from_iter(["unix:".as_ref(), path.as_os_str()]),
            Self::Abstract(name) => OsString::from_vec([b"unix:@", &name[..]].concat()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_encoded_decodes_and_no_part_of_it_panics() {
        for address in [
            Address::Inet("192.0.2.1:443".parse().unwrap()),
            Address::Inet("[fe80::1%3]:53".parse().unwrap()),
            Address::Unix("/run/a.sock".into()),
            Address::Abstract(b"a\0b".to_vec()),
        ] {
            let bytes = address.encode();
            assert_eq!(Address::decode(&bytes).as_ref(), Ok(&address));
            assert_eq!(Address::of(&address.for_kernel().unwrap()), address);
            (0..bytes.len()).for_each(|length| _ = Address::decode(&bytes[..length]));
        }
    }
}
