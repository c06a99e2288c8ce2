//! Legacy clients' sessions, bounded in number and in idle time.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use hyper::{HeaderMap, StatusCode};
use mcpbox_mcp::headers;
use tokio::time::{Instant, sleep_until};

use super::access::single;
use super::body::{self, Refusal, Reply};
use crate::gateway::client::Client;
use crate::gateway::random_token;
use crate::pump::{Receiver, channel};
use crate::tasks::{Owned, spawn_owned};

pub struct Sessions {
    open: RefCell<HashMap<String, (Rc<Session>, Owned)>>,
    limit: usize,
    idle_timeout: Duration,
}

pub struct Session {
    pub id: String,
    pub client: Rc<Client>,
    /// Messages outside any request wait here for a GET.
    unsent: RefCell<Receiver>,
    /// The number of the one GET that takes them, and how to wake it.
    stream: Cell<u64>,
    waker: Cell<Option<Waker>>,
    users: Cell<usize>,
    last_used: Cell<Instant>,
}

/// A session is not idle while one of these exists.
pub struct InUse(Rc<Session>);

impl Sessions {
    pub fn new(limit: usize, idle_timeout: Duration) -> Rc<Self> {
        Rc::new(Self { open: RefCell::default(), limit, idle_timeout })
    }

    pub fn begin(self: &Rc<Self>) -> Result<InUse, Refusal> {
        let unavailable = |why: String| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, &why);
        if self.open.borrow().len() >= self.limit {
            return Err(unavailable(format!("the limit of {} sessions is reached", self.limit)));
        }
        let (out, unsent) = channel();
        let session = Rc::new(Session {
            id: random_token().map_err(|error| unavailable(error.to_string()))?,
            client: Client::new(out),
            unsent: unsent.into(),
            stream: Cell::new(0),
            waker: Cell::new(None),
            users: Cell::new(0),
            last_used: Instant::now().into(),
        });
        let expiry = spawn_owned(self.clone().expire(session.clone()));
        self.open.borrow_mut().insert(session.id.clone(), (session.clone(), expiry));
        Ok(InUse::of(session))
    }

    async fn expire(self: Rc<Self>, session: Rc<Session>) {
        loop {
            let now = Instant::now();
            let idle_since = if session.users.get() > 0 { now } else { session.last_used.get() };
            if idle_since + self.idle_timeout <= now {
                return self.end(&session.id);
            }
            sleep_until(idle_since + self.idle_timeout).await;
        }
    }

    pub fn find(&self, request: &HeaderMap) -> Result<InUse, Refusal> {
        let id = single(request, headers::SESSION).ok_or_else(|| {
            Refusal::new(StatusCode::BAD_REQUEST, "Mcp-Session-Id is missing: initialize first")
        })?;
        let session = self.open.borrow().get(id).map(|(session, _)| session.clone());
        session.map(InUse::of).ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "no such session"))
    }

    pub fn end(&self, id: &str) {
        let ended = self.open.borrow_mut().remove(id);
        if let Some((session, _)) = ended {
            session.client.close();
            session.end_stream();
        }
    }
}

impl Session {
    fn end_stream(&self) {
        self.stream.update(|number| number + 1);
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl InUse {
    fn of(session: Rc<Session>) -> Self {
        session.users.update(|users| users + 1);
        Self(session)
    }

    /// The newest GET wins, since an older one may be a connection that has died unnoticed.
    pub fn stream(self) -> Reply {
        self.end_stream();
        let number = self.stream.get();
        body::events(futures_util::stream::poll_fn(move |context| {
            let session = &self;
            if session.stream.get() != number {
                return Poll::Ready(None);
            }
            session.waker.set(Some(context.waker().clone()));
            session.unsent.borrow_mut().poll_next(context).map(|next| next.map(Into::into))
        }))
    }
}

impl std::ops::Deref for InUse {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.users.update(|users| users - 1);
        self.last_used.set(Instant::now());
    }
}
