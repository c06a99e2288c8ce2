//! A queue between two tasks of one thread, which knows how many bytes wait in it.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

const FULL_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Load {
    bytes: Cell<usize>,
    has_room: Notify,
}

pub struct Outlet<T = String> {
    sender: UnboundedSender<(T, usize)>,
    load: Rc<Load>,
}

pub struct Drain<T = String> {
    receiver: UnboundedReceiver<(T, usize)>,
    load: Rc<Load>,
}

pub fn outlet<T>() -> (Outlet<T>, Drain<T>) {
    let ((sender, receiver), load) = (unbounded_channel(), Rc::<Load>::default());
    (Outlet { sender, load: load.clone() }, Drain { receiver, load })
}

impl<T> Clone for Outlet<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), load: self.load.clone() }
    }
}

impl<T> Outlet<T> {
    /// Queues it however full the queue is. Without a reader it is dropped.
    pub fn put(&self, item: T, bytes: usize) {
        if self.sender.send((item, bytes)).is_ok() {
            self.load.bytes.set(self.load.bytes.get() + bytes);
        }
    }

    pub fn is_full(&self) -> bool {
        self.load.bytes.get() >= FULL_BYTES && !self.is_closed()
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub async fn closed(&self) {
        self.sender.closed().await;
    }

    pub async fn room(&self) {
        while self.is_full() {
            tokio::select! {
                () = self.load.has_room.notified() => {}
                () = self.closed() => {}
            }
        }
    }
}

impl Outlet {
    pub fn send(&self, message: String) {
        let bytes = message.len();
        self.put(message, bytes);
    }

    /// For what nobody waits on: a reader that has fallen behind goes without it.
    pub fn offer(&self, message: String) {
        if !self.is_full() {
            self.send(message);
        }
    }
}

impl<T> Drain<T> {
    /// `None` once every outlet is gone.
    pub async fn next(&mut self) -> Option<T> {
        poll_fn(|context| self.poll_next(context)).await
    }

    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<T>> {
        let Some((item, bytes)) = std::task::ready!(self.receiver.poll_recv(context)) else {
            return Poll::Ready(None);
        };
        let before = self.load.bytes.replace(self.load.bytes.get() - bytes);
        if before >= FULL_BYTES {
            self.load.has_room.notify_waiters();
        }
        Poll::Ready(Some(item))
    }
}
