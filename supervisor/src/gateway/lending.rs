//! The main thread's side of the lane: what it lends, and what it does with a call left in it.

use std::rc::Rc;

use super::client::{Client, Request};
use super::lane::{Call, Lane, Loan, Route};
use super::route::{Router, plain};
use super::upstream::Connection;
use crate::protocol::wire::Era;
use crate::pump::Direct;
use crate::tasks::Sleeper;

pub struct Lender {
    pub lane: Lane,
    pub router: Rc<Router>,
    pub client: Rc<Client>,
    pub to_client: Direct,
    /// Those of the loan's routes, in their order.
    pub lent: Vec<Rc<Connection>>,
}

impl Sleeper for Lender {
    fn falls_asleep(&mut self) {
        let Self { lane, router, client, to_client, lent } = self;
        let Some(ids_in_use) = client.ids_while_idle() else { return };
        let mut routes = Vec::new();
        // The lane has no clock.
        for server in router.registry.servers().iter().filter(|it| it.timeout().is_none()) {
            for era in [Era::Legacy, Era::Modern] {
                let connection = server.connection_if_up(era);
                let connection = connection
                    .filter(|it| it.era() == era && !it.logs_less_than(client.log_level.get()));
                if let Some(connection) = connection
                    && let Some((input, last_id)) = connection.lend()
                {
                    routes.push(Route { server: server.id.clone(), era, input, last_id });
                    lent.push(connection);
                }
            }
        }
        let (client, only) = (to_client.clone(), router.registry.only.clone());
        lane.lend(Loan { client, ids_in_use, only, routes, call: Call::default() });
    }

    fn wakes(&mut self) {
        let Some(Loan { routes, mut call, .. }) = self.lane.take_back() else { return };
        for (index, (route, connection)) in routes.iter().zip(self.lent.drain(..)).enumerate() {
            connection.take_back(route.last_id);
            if call.route == Some(index) {
                let Call { id, params, .. } = std::mem::take(&mut call);
                let (client, out) = (self.client.clone(), self.client.stream.clone());
                let sent = Some(connection.follow_last(client.number)).into();
                let (method, era) = (plain::METHOD.into(), route.era);
                self.router.run(Request { client, id, method, params, era, out, sent });
            }
        }
    }
}
