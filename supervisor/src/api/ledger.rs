//! Carries what intercepted connections did to the thread that records it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use mcpbox_decide::Observation;
use mcpbox_records::record::Request;
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

/// Past this many, news is counted as lost.
const CAPACITY: usize = 65_536;
/// A server that rejects a certificate may end its call before the interceptor has heard of it.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(1);

pub enum News {
    Seen(Box<Observation>, Option<Box<Http>>),
    /// For the results of these calls.
    Note {
        calls: Vec<u64>,
        text: String,
    },
}

/// What a request has beside any other operation.
#[derive(Clone, Default)]
pub struct Http {
    pub method: String,
    pub status: Option<u16>,
    pub credential: Option<String>,
    pub misplaced: Option<String>,
    pub is_query: bool,
    /// The rule and the reason, if it is denied.
    pub denial: Option<(&'static str, &'static str)>,
    /// The `http` rule that would allow it.
    pub remedy: Option<String>,
}

pub struct Ledger {
    state: Mutex<State>,
    settled: Condvar,
    wake: Arc<Notify>,
}

#[derive(Default)]
struct State {
    news: Vec<News>,
    lost: u64,
    masks: Vec<String>,
    /// By connection, like the next: a request whose response has not come.
    unanswered: HashMap<u64, (Observation, Http)>,
    /// The calls in flight as a handshake began.
    handshakes: HashMap<u64, Vec<u64>>,
}

impl Ledger {
    pub fn new(wake: Arc<Notify>) -> Self {
        Self { state: Mutex::default(), settled: Condvar::new(), wake }
    }

    pub fn add(&self, news: News) {
        let mut state = self.state.lock();
        match state.news.len() {
            CAPACITY.. => state.lost += 1,
            _ => state.news.push(news),
        }
        self.wake.notify_one();
    }

    pub fn add_request(&self, (seen, http): (Observation, Http)) {
        self.add(News::Seen(seen.into(), Some(http.into())));
    }

    pub fn add_masks(&self, masks: impl Iterator<Item = String>) {
        let known = &mut self.state.lock().masks;
        masks.for_each(|mask| known.extend((!known.contains(&mask)).then_some(mask)));
    }

    pub fn begin_handshake(&self, connection: u64, calls: Vec<u64>) {
        self.state.lock().handshakes.insert(connection, calls);
    }

    pub fn calls_of_handshake(&self, connection: u64) -> Vec<u64> {
        self.state.lock().handshakes.get(&connection).cloned().unwrap_or_default()
    }

    pub fn end_handshake(&self, connection: u64) {
        self.state.lock().handshakes.remove(&connection);
        self.settled.notify_all();
    }

    pub fn await_response(&self, connection: u64, request: (Observation, Http)) {
        self.state.lock().unanswered.insert(connection, request);
    }

    /// Records the connection's request as `complete` leaves it, unless it has its record already.
    pub fn end_request(&self, connection: u64, complete: impl FnOnce(&mut Observation, &mut Http)) {
        let request = self.state.lock().unanswered.remove(&connection);
        if let Some((mut seen, mut http)) = request {
            complete(&mut seen, &mut http);
            self.add_request((seen, http));
        }
    }

    /// Leaves nothing of this call, or of any, for later.
    pub fn settle(&self, call: Option<u64>) {
        let mut state = self.state.lock();
        if let Some(call) = call {
            let is_open = |it: &mut State| it.handshakes.values().any(|calls| *calls == [call]);
            self.settled.wait_while_for(&mut state, is_open, HANDSHAKE_WAIT);
        }
        let is_due = |seen: &Observation| call.is_none_or(|it| seen.judgement.in_flight == [it]);
        let due = Vec::from_iter(state.unanswered.extract_if(|_, (seen, _)| is_due(seen)));
        drop(state);
        due.into_iter().for_each(|(_, request)| self.add_request(request));
    }

    /// And how much was lost since the last time.
    pub fn take_news(&self) -> (Vec<News>, u64) {
        let mut state = self.state.lock();
        (std::mem::take(&mut state.news), std::mem::take(&mut state.lost))
    }

    /// Those that responses have had since the last time.
    pub fn take_masks(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().masks)
    }
}

impl From<&Http> for Request {
    fn from(http: &Http) -> Self {
        let Http { method, status, credential, misplaced, is_query, .. } = http.clone();
        Self { method: Some(method), status, credential, misplaced, graphql_query: is_query }
    }
}
