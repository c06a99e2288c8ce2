//! Shuts down, when its grant ends, a socket whose bytes do not pass through a relay: a connection
//! to a Unix socket, or a listener.

use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Weak};

use socket2::Socket;

use super::{Address, Egress};

pub struct Revocable {
    socket: Socket,
    address: Address,
    listens: bool,
    tie: Weak<()>,
}

/// Held for as long as the server has the socket.
#[derive(Clone)]
pub struct Tie {
    _held: Arc<()>,
}

impl Egress {
    /// Keeps a duplicate of `socket` until the grant ends or the result is dropped, unless it is
    /// granted for life.
    pub fn tie_to_grant(
        &self,
        socket: &Socket,
        address: &Address,
        listens: bool,
    ) -> io::Result<Option<Tie>> {
        if self.holds_for_life(address, None, listens) {
            return Ok(None);
        }
        let (socket, address, _held) = (socket.try_clone()?, address.clone(), Arc::new(()));
        let tie = Arc::downgrade(&_held);
        self.revocable.lock().push(Revocable { socket, address, listens, tie });
        // The call may have ended meanwhile.
        self.revoke();
        Ok(Some(Tie { _held }))
    }

    pub fn revoke(&self) {
        self.revocable.lock().retain(|held| {
            // One that only seems closed must not outlast its grant, so that is shut down too.
            let ended = held.tie.strong_count() == 0
                || self.blocks(&self.judge(&held.address, None, held.listens));
            if ended {
                let _ = held.socket.shutdown(Shutdown::Both);
            }
            !ended
        });
    }
}
