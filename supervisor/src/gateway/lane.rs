//! Carries a lone call while the gateway's main thread sleeps, which saves waking it twice.
//!
//! The threads that read the client and the servers do it, with what the main thread lends them
//! as it falls asleep. They take only a plain call and its plain result. Anything else wakes the
//! main thread, which first takes the lane back, along with any call in it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::route::plain;
use super::upstream::{own_id, push_own_request};
use crate::protocol::wire::{self, Era};
use crate::protocol::{Id, Message, scan};
use crate::pump::{Direct, FirstLook};

/// Empty while the main thread is awake.
#[derive(Clone, Default)]
pub struct Lane(Arc<Mutex<Option<Loan>>>);

pub struct Loan {
    pub client: Direct,
    /// Those of the client's open subscriptions.
    pub ids_in_use: Vec<Id>,
    /// With `--server`, its ID.
    pub only: Option<String>,
    pub routes: Vec<Route>,
    pub call: Call,
}

/// A server's process that is ready for calls of this era.
pub struct Route {
    pub server: String,
    pub era: Era,
    pub input: Direct,
    pub last_id: u64,
}

/// Its strings serve one call after another: memory that one thread takes and another frees is slow.
#[derive(Default)]
pub struct Call {
    /// Set while it is open. It was sent under that route's `last_id`.
    pub route: Option<usize>,
    /// As the client wrote them.
    pub id: String,
    pub params: String,
    line: String,
}

impl Lane {
    pub fn lend(&self, loan: Loan) {
        *self.0.lock() = Some(loan);
    }

    pub fn take_back(&self) -> Option<Loan> {
        self.0.lock().take()
    }

    pub fn for_client(&self) -> FirstLook {
        self.look(Loan::send)
    }

    /// For the output of the process that has this input.
    pub fn for_server(&self, input: Direct) -> FirstLook {
        self.look(move |loan, line| loan.answer(&input, line))
    }

    fn look(&self, take: impl Fn(&mut Loan, &[u8]) -> Option<()> + Send + 'static) -> FirstLook {
        let lane = self.clone();
        Box::new(move |line| lane.0.lock().as_mut().and_then(|loan| take(loan, line)).is_some())
    }
}

impl Loan {
    fn send(&mut self, line: &[u8]) -> Option<()> {
        self.call.route.is_none().then_some(())?;
        let line = scan(line).ok().filter(|line| !line.is_batch)?;
        let message = line.messages.first()?;
        let call = plain::call(message, self.only.as_deref())?;
        if self.ids_in_use.iter().any(|used| Id::parse(call.id).as_ref() == Some(used)) {
            return None;
        }
        let is_its_route = |route: &Route| route.era == call.era && route.server == call.server;
        let index = self.routes.iter().position(is_its_route)?;
        let (route, request) = (&mut self.routes[index], &mut self.call.line);
        request.clear();
        push_own_request(request, route.last_id + 1, plain::METHOD, &call.for_server, message.meta);
        route.input.write(request)?;
        route.last_id += 1;
        self.call.route = Some(index);
        call.id.clone_into(&mut self.call.id);
        call.params.clone_into(&mut self.call.params);
        Some(())
    }

    fn answer(&mut self, from: &Direct, line: &[u8]) -> Option<()> {
        let call = &mut self.call;
        let route = self.routes.get(call.route?).filter(|route| route.input == *from)?;
        let message = Message::envelope_of(str::from_utf8(line).ok()?);
        let (_, result) = plain::result(&message, route.era)
            .filter(|(id, _)| own_id(id) == Some(route.last_id))?;
        call.line.clear();
        call.line.extend(wire::result_parts(&call.id, result));
        self.client.write(&mut call.line)?;
        call.route = None;
        Some(())
    }
}
