//! Learns the client's roots from its own answers, and from nothing that the server says.
//!
//! The server chooses the ids and keys that answers come under. So an answer counts only if every
//! unanswered question under its label asked for roots, and it looks like no other kind of answer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::id::Id;
use super::json::{self, member, text_member};
use super::{Event, MAX_ID_BYTES, MAX_QUESTIONS, Observer, ROOTS_GRACE};

/// A client may offer roots and never give them, which must not hold up its calls for long.
const FIRST_ANSWER_LIMIT: Duration = Duration::from_secs(1);

const LIST: &str = "roots/list";
/// Starts the ids of mcpbox's own requests. The server may not use it.
pub const OWN_ID_PREFIX: &str = "mcpbox-roots-";
/// What the results of elicitation, sampling and tasks hold, and a list of roots does not.
const FOREIGN_MEMBERS: [&str; 5] = ["action", "content", "role", "model", "task"];

#[derive(PartialEq, Eq, Hash)]
enum Label {
    /// The bits of a request id as a double, since some clients would round two ids into one.
    Number(u64),
    Text(String),
    /// A key of `inputRequests`.
    Input(String),
}

impl From<Id> for Label {
    fn from(id: Id) -> Self {
        match (id.alias(), id) {
            (_, Id::Integer(number)) | (Some(Id::Integer(number)), _) => {
                Self::Number((number as f64).to_bits())
            }
            (_, Id::Text(text)) => Self::Text(text),
        }
    }
}

struct Questions {
    unanswered: u64,
    all_for_roots: bool,
}

#[derive(Default)]
pub struct Roots {
    /// A cancelled question stays, because the client may answer it all the same.
    questions: HashMap<Label, Questions>,
    /// A question could not be kept, so no answer to the server can be told from its answer.
    lost_track: bool,
    /// The server has sent `roots/list`, or the client has offered roots that the policy wants.
    may_ask: bool,
    server_asked: bool,
    /// mcpbox has asked for the first time, and calls wait for the answer.
    pub is_awaited: bool,
    own_requests: u64,
    /// When the roots end, unless the client has answered the last of mcpbox's requests.
    deadline: Option<Instant>,
}

pub fn is_own_id(raw_id: &str) -> bool {
    json::text(raw_id).is_some_and(|id| id.starts_with(OWN_ID_PREFIX))
}

impl Roots {
    /// The server has sent a request.
    pub fn asked(&mut self, raw_id: &str, method: &str) {
        self.may_ask |= method == LIST;
        self.server_asked |= method == LIST;
        self.keep(Id::parse(raw_id).map(Label::from), method == LIST);
    }

    /// The server has sent `inputRequests`.
    pub fn asked_for_input(&mut self, requests: &str) {
        for (key, request) in json::members(requests) {
            let label = (key.len() <= MAX_ID_BYTES).then(|| Label::Input(key.into()));
            self.keep(label, text_member(request, "method").as_deref() == Some(LIST));
        }
    }

    /// The client has answered a request of the server's. An error has no result.
    pub fn answered(&mut self, raw_id: &str, result: Option<&str>, observer: &mut impl Observer) {
        if let Some(id) = Id::parse(raw_id) {
            self.settle(id.into(), result, observer);
        }
    }

    /// The client has sent `inputResponses`.
    pub fn gave_input(&mut self, responses: &str, observer: &mut impl Observer) {
        for (key, result) in json::members(responses) {
            self.settle(Label::Input(key.into()), Some(result), observer);
        }
    }

    /// The client says that its roots have changed. Gives the request that asks it for them.
    pub fn changed(&mut self, now: Instant, observer: &mut impl Observer) -> Option<String> {
        if !self.may_ask {
            self.tell(&[], observer);
            return None;
        }
        self.own_requests += 1;
        self.deadline.get_or_insert(now + ROOTS_GRACE);
        Some(
            serde_json::json!({ "jsonrpc": "2.0", "id": self.last_own_id(), "method": LIST })
                .to_string(),
        )
    }

    /// Gives the request that asks a client for its roots, though the server has not.
    pub fn ask_first(&mut self, now: Instant, observer: &mut impl Observer) -> Option<String> {
        (self.may_ask, self.is_awaited) = (true, true);
        self.deadline = Some(now + FIRST_ANSWER_LIMIT);
        self.changed(now, observer)
    }

    fn tell(&mut self, uris: &[String], observer: &mut impl Observer) {
        self.is_awaited = false;
        observer.apply(Event::Roots { uris, server_asked: self.server_asked });
    }

    /// The client has answered one of mcpbox's requests. Only the last one's answer is current.
    pub fn answered_own(
        &mut self,
        raw_id: &str,
        result: Option<&str>,
        observer: &mut impl Observer,
    ) {
        if json::text(raw_id).is_some_and(|id| id == self.last_own_id()) {
            self.deadline = None;
            self.tell(&result.and_then(uris).unwrap_or_default(), observer);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn expire(&mut self, now: Instant, observer: &mut impl Observer) {
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.tell(&[], observer);
        }
    }

    fn last_own_id(&self) -> String {
        format!("{OWN_ID_PREFIX}{}", self.own_requests)
    }

    fn keep(&mut self, label: Option<Label>, for_roots: bool) {
        let Some(label) = label.filter(|_| self.questions.len() < MAX_QUESTIONS) else {
            self.lost_track = true;
            return;
        };
        let none = Questions { unanswered: 0, all_for_roots: true };
        let questions = self.questions.entry(label).or_insert(none);
        questions.unanswered += 1;
        questions.all_for_roots &= for_roots;
    }

    fn settle(&mut self, label: Label, result: Option<&str>, observer: &mut impl Observer) {
        let Some(questions) = self.questions.get_mut(&label) else { return };
        let counts = questions.all_for_roots && !self.lost_track;
        questions.unanswered -= 1;
        if questions.unanswered == 0 {
            self.questions.remove(&label);
        }
        if let Some(uris) = result.filter(|_| counts).and_then(uris) {
            self.server_asked = true;
            self.tell(&uris, observer);
        }
    }
}

/// The URIs in a result, if it is a list of roots.
fn uris(result: &str) -> Option<Vec<String>> {
    if json::members(result).any(|(key, _)| FOREIGN_MEMBERS.contains(&&*key)) {
        return None;
    }
    let roots = member(result, "roots").filter(|roots| roots.starts_with('['))?;
    Some(json::items(roots).filter_map(|root| text_member(root, "uri")).map(Into::into).collect())
}
