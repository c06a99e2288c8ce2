//! Writes whole lines to a descriptor. Whoever sends one writes it, unless it has to wait.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker, ready};

use parking_lot::Mutex;

use super::outlet::{Drain, Outlet};
use super::port::{Port, Sink};
use crate::protocol::Outbox;

pub struct Writer(Arc<Mutex<State>>);

struct State {
    sink: Sink,
    unwritten: Outbox,
    task: Option<Waker>,
}

/// Lets any thread write. It overtakes what waits in the writer's outlet.
#[derive(Clone)]
pub struct Direct(Weak<Mutex<State>>);

impl Writer {
    pub fn stdout() -> io::Result<Self> {
        Port::shared(io::stdout().as_fd().try_clone_to_owned()?, true).map(Self::new)
    }

    /// Our end of a child's stdin.
    pub fn to_child(pipe: OwnedFd) -> io::Result<Self> {
        Port::private(pipe).map(Self::new)
    }

    fn new(port: Port) -> Self {
        let state = State { sink: Sink::new(port), unwritten: Outbox::default(), task: None };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn direct(&self) -> Direct {
        Direct(Arc::downgrade(&self.0))
    }

    /// Ends when the outlets are gone and all is written, or when the reader has gone.
    pub async fn write_all(self, mut messages: Drain) {
        let direct = self.direct();
        messages.set_shortcut(move |mut message| direct.write(&mut message).ok_or(message));
        poll_fn(|context| {
            let State { sink, unwritten, task } = &mut *self.0.lock();
            *task = Some(context.waker().clone());
            while sink.flush(unwritten, context).is_ok() {
                if !unwritten.is_empty() {
                    return Poll::Pending;
                }
                match ready!(messages.poll_next(context)).filter(|it| !it.is_empty()) {
                    Some(message) => unwritten.push((message + "\n").into_bytes().into()),
                    None => break,
                }
            }
            Poll::Ready(())
        })
        .await;
    }

    /// Has the writer end after what is queued now, and waits for that.
    pub async fn finish(out: &Outlet) {
        out.send(String::new());
        out.closed().await;
    }
}

impl Direct {
    /// Never blocks: the writer's task finishes the line. Empties `message`, or leaves it
    /// and gives `None` if another is unfinished.
    pub fn write(&self, message: &mut String) -> Option<()> {
        let state = self.0.upgrade()?;
        let State { sink, unwritten, task } = &mut *state.lock();
        if message.is_empty() || !unwritten.is_empty() {
            return None;
        }
        message.push('\n');
        let written = sink.write_now(message.as_bytes());
        if written < message.len() {
            unwritten.push(std::mem::take(message).into_bytes().into());
            unwritten.advance(written);
            task.iter().for_each(Waker::wake_by_ref);
        }
        message.clear();
        Some(())
    }
}

impl PartialEq for Direct {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

#[cfg(test)]
#[tokio::test]
async fn a_line_that_does_not_fit_is_finished_before_any_other() {
    let (mut far_end, pipe) = io::pipe().unwrap();
    let (writer, (out, messages)) = (Writer::to_child(pipe.into()).unwrap(), super::outlet());
    let (direct, long) = (writer.direct(), "é".repeat(200_000));
    let write = |mut message: String| (direct.write(&mut message), message);
    assert_eq!(write(long.clone()), (Some(()), String::new()));
    assert_eq!(write("too soon".into()), (None, "too soon".into()));

    let reading = std::thread::spawn(move || io::read_to_string(&mut far_end).unwrap());
    let send = async {
        tokio::task::yield_now().await;
        ["second", &long, "last"].into_iter().for_each(|line| out.send(line.into()));
        Writer::finish(&out).await;
    };
    tokio::join!(writer.write_all(messages), send);
    assert!(reading.join().unwrap() == format!("{long}\nsecond\n{long}\nlast\n"));
    assert_eq!(write("too late".into()), (None, "too late".into()));
}
