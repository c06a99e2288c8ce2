//! Turns a record's bytes, as `record.h` lays them out, into an [`Event`].

use std::ffi::OsString;
use std::net::{SocketAddr, SocketAddrV6};
use std::os::unix::ffi::OsStringExt;

use crate::event::{Address, Event, Kind, Path, Presence};

const RECORD_CREATED: u16 = 1 << 0;
const RECORD_DIRECTORY: u16 = 1 << 1;
const RECORD_NOFOLLOW: u16 = 1 << 2;

const PATH_CUT: u16 = 1 << 0;
const PATH_UNLINKED: u16 = 1 << 1;
const PATH_UNREACHABLE: u16 = 1 << 2;
const PATH_HAS_REST: u16 = 1 << 3;
const PATH_IN_ROOT: u16 = 1 << 4;
const PATH_REST_CUT: u16 = 1 << 5;

pub fn decode(record: &[u8]) -> Option<Event> {
    let mut reader = Reader(record);
    let time_ns = u64::from_ne_bytes(reader.array()?);
    let (pid, tid) = (reader.u32()?, reader.u32()?);
    let open_flags = i32::from_ne_bytes(reader.array()?);
    let (syscall, errno) = (reader.u16()?.into(), reader.u16()?.into());
    let (kind, flags) = (reader.u16()?, reader.u16()?);
    let mut layout = || Some([reader.u16()?, reader.u16()?, reader.u16()?]);
    let layouts = [layout()?, layout()?];
    let _text_len: [u8; 8] = reader.array()?;
    let (first, second) = (reader.part(layouts[0])?, reader.part(layouts[1])?);

    let kind = match kind {
        1 => Kind::Open {
            path: first.path(),
            flags: open_flags,
            created: flags & RECORD_CREATED != 0,
            directory: flags & RECORD_DIRECTORY != 0,
        },
        2 => Kind::Create { path: first.path() },
        3 => Kind::Symlink { path: first.path() },
        4 => Kind::Truncate { path: first.path() },
        5 => Kind::Delete { path: first.path() },
        6 => Kind::Rename { from: first.path(), to: second.path() },
        7 => Kind::Link { from: first.path(), to: second.path() },
        8 => Kind::Metadata { path: first.path(), follow: flags & RECORD_NOFOLLOW == 0 },
        9 => Kind::Exec { path: first.path() },
        10 => Kind::Connect(first.address()),
        11 => Kind::Send(first.address()),
        12 => Kind::Bind(first.address()),
        13 => Kind::Listen(first.address()),
        _ => return None,
    };
    Some(Event { time_ns, pid, tid, syscall, errno, kind })
}

struct Part<'a> {
    /// Last first, each ending in NUL.
    names: &'a [u8],
    /// A path's text, or a `sockaddr`.
    rest: &'a [u8],
    flags: u16,
}

impl Part<'_> {
    fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    fn path(&self) -> Path {
        let mut base = Vec::with_capacity(self.names.len() + 1);
        for name in self.names.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            base.push(b'/');
            base.extend_from_slice(name);
        }
        if self.has(PATH_UNREACHABLE | PATH_CUT) {
            // A label can itself start with a slash.
            base = without_root(&base).to_vec();
        } else if base.is_empty() {
            base.push(b'/');
        }
        let rest = if self.has(PATH_IN_ROOT) { without_root(self.rest) } else { self.rest };
        Path {
            base: OsString::from_vec(base).into(),
            rest: self.has(PATH_HAS_REST).then(|| OsString::from_vec(rest.to_vec())),
            truncated: self.has(PATH_CUT | PATH_REST_CUT),
            presence: if self.has(PATH_UNREACHABLE) {
                Presence::Pathless
            } else if self.has(PATH_UNLINKED) {
                Presence::Unlinked
            } else {
                Presence::Linked
            },
        }
    }

    fn address(&self) -> Address {
        let mut reader = Reader(self.rest);
        let family = reader.u16().unwrap_or(0);
        let address = match family.into() {
            libc::AF_INET => reader.inet().map(Address::Inet),
            libc::AF_INET6 => reader.inet6().map(Address::Inet),
            libc::AF_UNIX => self.unix(reader.0),
            _ => None,
        };
        address.unwrap_or(Address::Other(family))
    }

    fn unix(&self, sun_path: &[u8]) -> Option<Address> {
        match sun_path {
            [0, name @ ..] => Some(Address::Abstract(name.to_vec())),
            [] if self.names.is_empty() => None,
            _ => {
                let rest = sun_path.split(|&byte| byte == 0).next()?;
                Some(Address::Unix(Part { rest, ..*self }.path()))
            }
        }
    }
}

fn without_root(path: &[u8]) -> &[u8] {
    &path[path.iter().take_while(|&&byte| byte == b'/').count()..]
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_ne_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    fn part(&mut self, [base_len, rest_len, flags]: [u16; 3]) -> Option<Part<'a>> {
        Some(Part {
            names: self.bytes(base_len.into())?,
            rest: self.bytes(rest_len.into())?,
            flags,
        })
    }

    fn inet(&mut self) -> Option<SocketAddr> {
        let port = u16::from_be_bytes(self.array()?);
        Some((self.array::<4>()?, port).into())
    }

    fn inet6(&mut self) -> Option<SocketAddr> {
        let port = u16::from_be_bytes(self.array()?);
        let _flow = self.u32()?;
        let host = self.array::<16>()?.into();
        Some(SocketAddrV6::new(host, port, 0, self.u32().unwrap_or(0)).into())
    }
}
