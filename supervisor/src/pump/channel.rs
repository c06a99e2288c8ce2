//! A queue between two tasks of one thread, which knows how many bytes wait in it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use tokio::sync::Notify;

use super::Charge;

const FULL_BYTES: usize = 8 << 20;

struct Queue<T> {
    items: RefCell<VecDeque<(T, usize, Option<Charge>)>>,
    bytes: Cell<usize>,
    reader: Cell<Option<Waker>>,
    keeps_offers: Cell<bool>,
    senders: Cell<usize>,
    is_closed: Cell<bool>,
    /// It has room again, or has closed.
    changed: Notify,
}

pub struct Sender<T = String>(Rc<Queue<T>>);

pub struct Receiver<T = String>(Rc<Queue<T>>);

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (items, bytes, reader, keeps_offers, is_closed, changed) = Default::default();
    let senders = Cell::new(1);
    let queue = Rc::new(Queue { items, bytes, reader, keeps_offers, senders, is_closed, changed });
    (Sender(queue.clone()), Receiver(queue))
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.senders.update(|count| count + 1);
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.senders.update(|count| count - 1);
        if self.0.senders.get() == 0 {
            self.0.reader.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl<T> Sender<T> {
    /// Queues it however full the queue is. Without a reader it is dropped.
    pub fn put(&self, item: T, bytes: usize) {
        self.put_charged(item, bytes, None);
    }

    /// The charge is held for as long as the item is queued.
    pub fn put_charged(&self, item: T, bytes: usize, charge: Option<Charge>) {
        let queue = &self.0;
        if !self.is_closed() {
            queue.items.borrow_mut().push_back((item, bytes, charge));
            queue.bytes.update(|waiting| waiting + bytes);
            queue.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.bytes.get() >= FULL_BYTES && !self.is_closed()
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed.get()
    }

    pub async fn closed(&self) {
        while !self.is_closed() {
            self.0.changed.notified().await;
        }
    }

    pub async fn room(&self) {
        while self.is_full() {
            self.0.changed.notified().await;
        }
    }
}

impl Sender {
    pub fn send(&self, message: String) {
        let bytes = message.len();
        self.put(message, bytes);
    }

    /// For what nobody waits on: a reader that has fallen behind goes without it.
    pub fn offer(&self, message: String) {
        if self.0.keeps_offers.get() || !self.is_full() {
            self.send(message);
        }
    }

    /// For an sender whose sources all wait for its `room`, and so need not lose anything.
    pub fn keep_offers(&self) {
        self.0.keeps_offers.set(true);
    }
}

impl<T> Receiver<T> {
    /// `None` once every sender is gone.
    pub async fn next(&mut self) -> Option<T> {
        poll_fn(|context| self.poll_next(context)).await
    }

    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.poll_charged(context).map(|next| next.map(|(item, _)| item))
    }

    pub fn poll_charged(&mut self, context: &mut Context<'_>) -> Poll<Option<(T, Option<Charge>)>> {
        let queue = &self.0;
        let Some((item, bytes, charge)) = queue.items.borrow_mut().pop_front() else {
            if queue.senders.get() == 0 {
                return Poll::Ready(None);
            }
            queue.reader.set(Some(context.waker().clone()));
            return Poll::Pending;
        };
        if queue.bytes.replace(queue.bytes.get() - bytes) >= FULL_BYTES {
            queue.changed.notify_waiters();
        }
        Poll::Ready(Some((item, charge)))
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let queue = &self.0;
        queue.is_closed.set(true);
        drop((queue.reader.take(), queue.items.take()));
        queue.changed.notify_waiters();
    }
}
