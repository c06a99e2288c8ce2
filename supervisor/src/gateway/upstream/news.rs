//! The gateway's end of a run's control channel, which tells what is mcpbox's and not the server's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use mcpbox_base::stderr::show;
use mcpbox_mcp::wire::OwnError;
use tokio::task::spawn_local;

use crate::control::News;

pub struct RunNews {
    /// The server's ID, if mcpbox's own lines are to be shown from here.
    shown_as: Option<String>,
    /// With the start of a line that is not whole yet.
    socket: RefCell<(BufReader<UnixStream>, Vec<u8>)>,
    /// By raw id, until the response itself comes.
    errors: RefCell<HashMap<String, OwnError>>,
    stopped: RefCell<Option<String>>,
}

impl RunNews {
    pub fn follow(socket: OwnedFd, shown_as: Option<&str>) -> io::Result<Rc<Self>> {
        let socket = UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        let events = tokio::net::UnixStream::from_std(socket.try_clone()?)?;
        let socket = RefCell::new((BufReader::new(socket), Vec::new()));
        let this = Rc::new(Self {
            shown_as: shown_as.map(Into::into),
            socket,
            errors: RefCell::default(),
            stopped: RefCell::default(),
        });
        let own = this.clone();
        spawn_local(
            async move { events.async_io(tokio::io::Interest::READABLE, || own.read()).await },
        );
        Ok(this)
    }

    /// Takes all that has come. It succeeds only at the channel's end.
    pub fn read(&self) -> io::Result<()> {
        let (socket, line) = &mut *self.socket.borrow_mut();
        while socket.read_until(b'\n', line)? > 0 {
            match (serde_json::from_slice(&std::mem::take(line)), &self.shown_as) {
                (Ok(News::Answered { id, error }), _) => {
                    drop(self.errors.borrow_mut().insert(id, error))
                }
                (Ok(News::Said { line }), Some(id)) => show(&format!("[{id}] {line}")),
                (Ok(News::Stopped { why }), _) => drop(self.stopped.replace(Some(why))),
                _ => {}
            }
        }
        Ok(())
    }

    /// Why, if the user has stopped the server.
    pub fn stopped(&self) -> Option<String> {
        let _ = self.read();
        self.stopped.borrow().clone()
    }

    /// What the error under this id is, if it is the run's own.
    pub fn own_error(&self, raw_id: &str) -> Option<OwnError> {
        let _ = self.read();
        self.errors.borrow_mut().remove(raw_id)
    }
}
