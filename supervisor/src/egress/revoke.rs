//! Shuts down, when its grant ends, a socket whose bytes do not pass through a relay: a connection
//! to a Unix socket, or a listener.

use std::io;
use std::net::Shutdown;

use socket2::Socket;

use super::{Address, Egress};

pub struct Revocable {
    socket: Socket,
    address: Address,
    listens: bool,
}

impl Egress {
    /// Keeps a duplicate of `socket` until the grant ends, unless it is granted for life.
    pub fn tie_to_grant(
        &self,
        socket: &Socket,
        address: &Address,
        listens: bool,
    ) -> io::Result<()> {
        if !self.holds_for_life(address, None, listens) {
            let socket = socket.try_clone()?;
            self.revocable.lock().push(Revocable { socket, address: address.clone(), listens });
            // The call may have ended meanwhile.
            self.revoke();
        }
        Ok(())
    }

    pub(super) fn revoke(&self) {
        self.revocable.lock().retain(|held| {
            let ended = self.blocks(&self.judge(&held.address, None, held.listens));
            if ended {
                let _ = held.socket.shutdown(Shutdown::Both);
            }
            !ended
        });
    }
}
