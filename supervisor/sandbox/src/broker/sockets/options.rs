//! Makes a stand-in or relayed socket show the addresses and options of the real one.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;

use mcpbox_egress::Address;
use nix::errno::Errno;
use socket2::Socket;

use super::super::listener::Reply;
use super::super::{Answer, Trap};
use super::errno;
use super::table::Kept;

const MAX_OPTION: u32 = 256;

impl Trap<'_> {
    pub fn own_address(&self, fd: i32, name: u64, length: u64) -> Answer {
        let address = match self.kept(fd)?.1 {
            Some(Kept::Datagram(handle)) => {
                Some(Address::of(&handle.socket.real().local_addr().map_err(errno)?))
            }
            Some(Kept::Relayed(relayed)) => relayed.local.map(Address::Inet),
            _ => None,
        };
        self.show(address, name, length)
    }

    pub fn peer_address(&self, fd: i32, name: u64, length: u64) -> Answer {
        let address = match self.kept(fd)?.1 {
            Some(Kept::Datagram(handle)) => Some(handle.socket.peer().ok_or(Errno::ENOTCONN)?),
            Some(Kept::Relayed(relayed)) if relayed.has_connected() => {
                Some(Address::Inet(relayed.peer))
            }
            _ => None,
        };
        self.show(address, name, length)
    }

    pub fn set_option(&self, [fd, level, option, value, length, _]: [u64; 6]) -> Answer {
        let (level, option) = (level as i32, option as i32);
        let Some(Kept::Datagram(handle)) = self.kept(fd as i32)?.1 else {
            return Ok(Reply::Continue);
        };
        let value = self.caller.read(value, (length as u32).min(MAX_OPTION) as usize)?;
        let real = handle.socket.real();
        // SAFETY: `value` is readable for its length, and no option that is trapped holds a pointer.
        let set = unsafe {
            libc::setsockopt(
                real.as_raw_fd(),
                level,
                option,
                value.as_ptr().cast(),
                value.len() as u32,
            )
        };
        Errno::result(set).map(|_| Reply::DONE)
    }

    pub fn get_option(&self, [fd, level, option, value, length_at, _]: [u64; 6]) -> Answer {
        let Some(Kept::Datagram(handle)) = self.kept(fd as i32)?.1 else {
            return Ok(Reply::Continue);
        };
        let mut length = self.read_length(length_at)?.min(MAX_OPTION);
        let mut bytes = [0u8; MAX_OPTION as usize];
        let real = handle.socket.real();
        // SAFETY: the kernel writes at most `length` bytes, and `bytes` has room for that many.
        Errno::result(unsafe {
            let bytes = bytes.as_mut_ptr().cast();
            libc::getsockopt(real.as_raw_fd(), level as i32, option as i32, bytes, &mut length)
        })?;
        self.caller.write(value, &bytes[..length.min(MAX_OPTION) as usize])?;
        self.caller.write(length_at, &length.to_ne_bytes()).map(|()| Reply::DONE)
    }

    /// Writes as much of an address as fits, and its whole length, as the kernel does.
    pub(super) fn write_address(
        &self,
        address: Option<&Address>,
        name: u64,
        length_at: u64,
    ) -> nix::Result<()> {
        let bytes = address.map(Address::encode).unwrap_or_default();
        let room = self.read_length(length_at)? as usize;
        self.caller.write(name, &bytes[..bytes.len().min(room)])?;
        self.caller.write(length_at, &(bytes.len() as u32).to_ne_bytes())
    }

    fn show(&self, address: Option<Address>, name: u64, length_at: u64) -> Answer {
        match address {
            Some(address) => {
                self.write_address(Some(&address), name, length_at).map(|()| Reply::DONE)
            }
            None => Ok(Reply::Continue),
        }
    }

    fn read_length(&self, at: u64) -> nix::Result<u32> {
        let bytes = self.caller.read(at, 4)?.try_into().map_err(|_| Errno::EFAULT)?;
        u32::try_from(i32::from_ne_bytes(bytes)).map_err(|_| Errno::EINVAL)
    }
}

/// Makes a datagram socket forget its peer, and the source address that came with it.
pub fn disconnect(socket: &Socket) -> std::io::Result<()> {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as u16, sa_data: [0; 14] };
    // SAFETY: the address is readable for the length that is passed.
    let done = unsafe { libc::connect(socket.as_raw_fd(), &nowhere, size_of_val(&nowhere) as u32) };
    Ok(Errno::result(done).map(drop)?)
}
