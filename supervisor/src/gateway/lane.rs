//! Carries a lone call while the gateway's main thread sleeps, which saves waking it twice.
//!
//! The threads that read the client and the servers do it, with what the main thread lends them
//! as it falls asleep. They take only a plain call and its plain result. Anything else wakes the
//! main thread, which first takes the lane back, along with any call in it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::route::plain;
use super::upstream::{own_id, request_line};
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
    pub call: Option<Call>,
}

/// A server's process that is ready for calls of this era.
pub struct Route {
    pub server: String,
    pub era: Era,
    pub input: Direct,
    pub last_id: u64,
}

/// It has been sent, under its route's `last_id`.
pub struct Call {
    pub route: usize,
    /// As the client wrote them.
    pub id: String,
    pub params: String,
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
        self.call.is_none().then_some(())?;
        let line = scan(line).ok().filter(|line| !line.is_batch)?;
        let message = line.messages.first()?;
        let call = plain::call(message, self.only.as_deref())?;
        if self.ids_in_use.iter().any(|used| Id::parse(call.id).as_ref() == Some(used)) {
            return None;
        }
        let is_its_route = |route: &Route| route.era == call.era && route.server == call.server;
        let index = self.routes.iter().position(is_its_route)?;
        let route = &mut self.routes[index];
        let request =
            request_line(route.last_id + 1, plain::METHOD, &call.for_server, message.meta);
        route.input.write(request).ok()?;
        route.last_id += 1;
        self.call = Some(Call { route: index, id: call.id.into(), params: call.params.into() });
        Some(())
    }

    fn answer(&mut self, from: &Direct, line: &[u8]) -> Option<()> {
        let call = self.call.as_ref()?;
        let route = self.routes.get(call.route).filter(|route| route.input == *from)?;
        let message = Message::envelope_of(str::from_utf8(line).ok()?);
        let (_, result) = plain::result(&message, route.era)
            .filter(|(id, _)| own_id(id) == Some(route.last_id))?;
        self.client.write(wire::response(&call.id, &Ok(result))).ok()?;
        self.call = None;
        Some(())
    }
}
