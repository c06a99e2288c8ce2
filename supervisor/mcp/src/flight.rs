//! The client's open requests, and the tasks that calls have turned into.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::calls::{Call, Calls, Key, Running, State};
use super::guard::{Listed, Page, Topic};
use super::id::Id;
use super::json::{self, member, text_member};
use super::note::{self, Edit};
use super::scan::Message;
use super::{
    CANCEL_GRACE, Event, MAX_ID_BYTES, MAX_OPEN, MAX_TASK_LIFE, Observer, Outcome, Params,
};

/// How many cancelled requests, and how many notes of finished tasks, are remembered.
const REMEMBERED: usize = 1024;

pub struct Request {
    /// The id as the client wrote it.
    pub raw_id: String,
    /// Orders the errors that a dead server's requests get.
    order: u64,
    purpose: Purpose,
}

enum Purpose {
    Call {
        key: Key,
        accepts_task: bool,
    },
    /// `tasks/get` or `tasks/cancel`, answered with the task's state.
    TaskState(String),
    /// `tasks/result`, answered as the call itself would have been.
    TaskResult(String),
    TaskList,
    Subscription {
        to_tools: bool,
    },
    Other(Topic),
}

#[derive(Default)]
pub struct Flight {
    pub calls: Calls,
    requests: HashMap<Id, Request>,
    tasks: HashMap<String, Key>,
    /// When each call that has a deadline ends.
    timers: BTreeSet<(Instant, Key)>,
    /// Requests that were given up, and that the server may still answer.
    abandoned: VecDeque<Id>,
    /// Notes by task id, for the messages that carry those tasks' outcomes.
    task_notes: VecDeque<(String, String)>,
    requests_seen: u64,
}

pub fn is_call(method: &str) -> bool {
    matches!(method, "tools/call" | "resources/read" | "prompts/get")
}

pub fn params_of<'a>(method: &'a str, message: &Message<'a>) -> Params<'a> {
    let (tool, args) = match method {
        "tools/call" => (message.name.and_then(json::text), message.arguments),
        _ => (None, message.params),
    };
    let (tool, args) = (tool.unwrap_or(method.into()), args.unwrap_or("{}"));
    Params { method, tool, args, meta: message.meta }
}

impl Flight {
    pub fn topic(&mut self, request: &Request) -> Topic {
        match &request.purpose {
            Purpose::Call { key, .. } => self
                .calls
                .running(*key)
                .map_or(Topic::Other, |it| Topic::Call(it.reference.clone())),
            Purpose::Other(topic) => topic.clone(),
            _ => Topic::Other,
        }
    }

    pub fn is_open(&self, id: &Id) -> bool {
        self.requests.contains_key(id)
    }

    pub fn is_idle(&self) -> bool {
        let is_endless =
            |request: &Request| matches!(request.purpose, Purpose::Subscription { .. });
        !self.calls.has_running() && self.requests.values().all(is_endless)
    }

    pub fn is_full(&self) -> bool {
        self.requests.len() >= MAX_OPEN
    }

    /// Opens a request that is no call, and whose id is free.
    pub fn open(&mut self, id: Id, method: &str, message: &Message<'_>, now: Instant) {
        let task_id = || message.params.and_then(task_id);
        let purpose = match method {
            "tasks/get" => task_id().map(Purpose::TaskState),
            "tasks/result" => task_id().map(Purpose::TaskResult),
            "tasks/cancel" => {
                task_id().inspect(|task| self.cancel_task(task, now)).map(Purpose::TaskState)
            }
            "tasks/list" => Some(Purpose::TaskList),
            "subscriptions/listen" => {
                let mut path = ["notifications", "toolsListChanged"].into_iter();
                let wanted = message.params.and_then(|params| path.try_fold(params, member));
                Some(Purpose::Subscription { to_tools: wanted == Some("true") })
            }
            "initialize" | "server/discover" => Some(Purpose::Other(Topic::Greeting)),
            _ => Listed::by(method).map(|of| {
                let cursor = message.params.and_then(|params| text_member(params, "cursor"));
                Purpose::Other(Topic::Page(Page { of, cursor: cursor.map(Into::into), own: false }))
            }),
        };
        self.add(id, message, purpose.unwrap_or(Purpose::Other(Topic::Other)));
    }

    /// The call is about to be written to the server.
    pub fn open_call(
        &mut self,
        call: Call,
        method: &str,
        message: &Message<'_>,
        observer: &mut impl Observer,
    ) {
        let (params, ruling) = (&params_of(method, message), call.ruling.as_ref());
        let (id, reference) = (call.id.clone(), self.calls.number(&call, &params.tool));
        observer.apply(Event::CallOpened { call: &reference, params, ruling });
        let running = Running { reference, task: None, is_cancelled: false, deadline: None };
        let key = self.calls.insert(Call { state: State::Running(running), ..call });
        // Were a task taken on the server's word alone, any call could outlive its result.
        let accepts_task = message.task.is_some() || message.meta.is_some_and(declares_tasks);
        self.add(id, message, Purpose::Call { key, accepts_task });
    }

    fn add(&mut self, id: Id, message: &Message<'_>, purpose: Purpose) {
        self.requests_seen += 1;
        let raw_id = message.id.unwrap_or_default().to_owned();
        self.requests.insert(id, Request { raw_id, order: self.requests_seen, purpose });
    }

    /// A deadline only ever moves closer.
    fn end_by(&mut self, key: Key, deadline: Instant) {
        let Some(call) = self.calls.running(key) else { return };
        let deadline = call.deadline.map_or(deadline, |old| old.min(deadline));
        if let Some(old) = call.deadline.replace(deadline) {
            self.timers.remove(&(old, key));
        }
        self.timers.insert((deadline, key));
    }

    fn cancel_call(&mut self, key: Key, now: Instant) {
        if let Some(call) = self.calls.running(key) {
            call.is_cancelled = true;
        }
        self.end_by(key, now + CANCEL_GRACE);
    }

    /// The open id that `id` stands for: itself, or else its alias.
    fn resolve(&self, id: &Id) -> Option<Id> {
        if self.is_open(id) { Some(id.clone()) } else { id.alias().filter(|id| self.is_open(id)) }
    }

    /// Removes the request that a response with this id answers.
    pub fn take(&mut self, id: &Id) -> Option<Request> {
        self.requests.remove(id).or_else(|| {
            // A late answer to `7` is not the answer to `"7"`.
            let alias = id.alias().filter(|_| !self.abandoned.contains(id))?;
            self.requests.remove(&alias)
        })
    }

    /// Whether this id is that of a request that was given up. It is so only once.
    pub fn take_abandoned(&mut self, id: &Id) -> bool {
        let alias = id.alias();
        let position = |id: &Id| self.abandoned.iter().position(|old| old == id);
        let found = position(id).or_else(|| position(alias.as_ref()?));
        found.and_then(|at| self.abandoned.remove(at)).is_some()
    }

    /// The client has cancelled a request.
    pub fn cancel(&mut self, id: &Id, now: Instant) {
        let Some(id) = self.resolve(id) else { return };
        match self.requests.get(&id) {
            Some(&Request { purpose: Purpose::Call { key, .. }, .. }) => self.cancel_call(key, now),
            _ => drop(self.abandon(id)),
        }
    }

    /// The server has sent a cancellation. That names one of its own requests, or a subscription.
    pub fn end_subscription(&mut self, id: Id) {
        if matches!(
            self.requests.get(&id),
            Some(Request { purpose: Purpose::Subscription { .. }, .. })
        ) {
            self.abandon(id);
        }
    }

    /// The raw ids of the subscriptions to changes in the list of tools.
    pub fn tool_subscriptions(&self) -> impl Iterator<Item = &str> {
        let is_one = |it: &&Request| matches!(it.purpose, Purpose::Subscription { to_tools: true });
        self.requests.values().filter(is_one).map(|request| &*request.raw_id)
    }

    fn abandon(&mut self, id: Id) -> Option<Request> {
        let request = self.requests.remove(&id);
        remember(&mut self.abandoned, id);
        request
    }

    fn cancel_task(&mut self, task: &str, now: Instant) {
        if let Some(&key) = self.tasks.get(task) {
            self.cancel_call(key, now);
        }
    }

    /// Applies the server's response to a request, and gives the edit that adds a note to it.
    pub fn answer<'a>(
        &mut self,
        request: Request,
        response: &Message<'a>,
        now: Instant,
        observer: &mut impl Observer,
    ) -> Option<Edit<'a>> {
        let result = response.result.filter(|_| response.error.is_none());
        match request.purpose {
            Purpose::Call { key, accepts_task } => {
                let task = if has_type(response, "task") { result } else { response.task };
                let outcome =
                    match task.filter(|_| accepts_task).and_then(|t| task_id(t).zip(Some(t))) {
                        Some((id, _)) if self.tasks.contains_key(&id) => Outcome::Error,
                        Some(_) if self.tasks.len() >= MAX_OPEN => Outcome::Expired,
                        Some((id, state)) => {
                            self.start_task(key, &id, state, now);
                            return self.task_state(&id, state, observer);
                        }
                        None => outcome_of(response),
                    };
                note::in_outcome(response.text, &self.close(key, outcome, observer)?)
            }
            Purpose::TaskState(task) => self.task_state(&task, result?, observer),
            Purpose::TaskResult(task) => {
                self.end_task(&task, outcome_of(response), observer);
                note::in_outcome(response.text, self.task_note(&task)?)
            }
            Purpose::TaskList => {
                for state in json::items(member(result?, "tasks")?) {
                    self.task_news(state, observer);
                }
                None
            }
            Purpose::Subscription { .. } | Purpose::Other(_) => None,
        }
    }

    fn start_task(&mut self, key: Key, id: &str, state: &str, now: Instant) {
        let life = member(state, "ttlMs")
            .or_else(|| member(state, "ttl"))
            .and_then(|milliseconds| milliseconds.parse::<f64>().ok())
            .and_then(|milliseconds| Duration::try_from_secs_f64(milliseconds / 1000.0).ok())
            .map_or(MAX_TASK_LIFE, |ttl| ttl.min(MAX_TASK_LIFE));
        self.end_by(key, now + life);
        if let Some(call) = self.calls.running(key) {
            call.task = Some(id.to_owned());
        }
        self.tasks.insert(id.to_owned(), key);
    }

    /// Applies the state of a task that names itself, as in a notification.
    pub fn task_news<'a>(
        &mut self,
        state: &'a str,
        observer: &mut impl Observer,
    ) -> Option<Edit<'a>> {
        self.task_state(&task_id(state)?, state, observer)
    }

    fn task_state<'a>(
        &mut self,
        task: &str,
        state: &'a str,
        observer: &mut impl Observer,
    ) -> Option<Edit<'a>> {
        let is_error = || member(state, "result").and_then(|result| member(result, "isError"));
        let outcome = match &*text_member(state, "status")? {
            "completed" if is_error() == Some("true") => Outcome::ToolError,
            "completed" => Outcome::Ok,
            "failed" => Outcome::Error,
            "cancelled" => Outcome::Cancelled,
            _ => return None,
        };
        self.end_task(task, outcome, observer);
        note::in_outcome(state, self.task_note(task)?)
    }

    fn end_task(&mut self, task: &str, outcome: Outcome, observer: &mut impl Observer) {
        let Some((task, key)) = self.tasks.remove_entry(task) else { return };
        self.task_notes.retain(|(old, _)| *old != task);
        if let Some(note) = self.close(key, outcome, observer) {
            remember(&mut self.task_notes, (task, note));
        }
    }

    fn task_note(&self, task: &str) -> Option<&str> {
        self.task_notes.iter().find(|(id, _)| id == task).map(|(_, note)| note.as_str())
    }

    fn close(
        &mut self,
        key: Key,
        outcome: Outcome,
        observer: &mut impl Observer,
    ) -> Option<String> {
        let State::Running(call) = self.calls.remove(key)?.state else { return None };
        if let Some(deadline) = call.deadline {
            self.timers.remove(&(deadline, key));
        }
        let gave_way = call.is_cancelled && matches!(outcome, Outcome::Error | Outcome::Expired);
        let outcome = if gave_way { Outcome::Cancelled } else { outcome };
        observer.apply(Event::CallClosed { call: &call.reference, outcome })
    }

    /// Ends a request that mcpbox answers in the server's place, and gives the note for it.
    pub fn fail(
        &mut self,
        request: Request,
        outcome: Outcome,
        observer: &mut impl Observer,
    ) -> Option<String> {
        match request.purpose {
            Purpose::Call { key, .. } => self.close(key, outcome, observer),
            Purpose::TaskResult(task) => {
                self.end_task(&task, outcome, observer);
                self.task_note(&task).map(str::to_owned)
            }
            _ => None,
        }
    }

    /// Ends every task, and removes every request, oldest first.
    pub fn drain(&mut self, observer: &mut impl Observer) -> Vec<Request> {
        let mut tasks: Vec<_> = self.tasks.iter().map(|(id, key)| (*key, id.clone())).collect();
        tasks.sort_unstable();
        for (_, task) in tasks {
            self.end_task(&task, Outcome::ServerExit, observer);
        }
        let mut requests: Vec<_> = self.requests.drain().map(|(_, request)| request).collect();
        requests.sort_unstable_by_key(|request| request.order);
        requests
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(deadline, _)| *deadline)
    }

    pub fn expire(&mut self, now: Instant, observer: &mut impl Observer) {
        while self.deadline().is_some_and(|deadline| deadline <= now) {
            let due = self.timers.pop_first().and_then(|(_, key)| self.calls.get(key));
            let Some(Call { id, state: State::Running(call), .. }) = due else { continue };
            if let Some(task) = call.task.clone() {
                self.end_task(&task, Outcome::Expired, observer);
            } else if let Some(request) = self.abandon(id.clone()) {
                self.fail(request, Outcome::Cancelled, observer);
            }
        }
    }
}

fn remember<T>(recent: &mut VecDeque<T>, item: T) {
    if recent.len() == REMEMBERED {
        recent.pop_front();
    }
    recent.push_back(item);
}

fn task_id(object: &str) -> Option<String> {
    member(object, "taskId")
        .filter(|id| id.len() <= MAX_ID_BYTES)
        .and_then(json::text)
        .map(Into::into)
}

fn declares_tasks(meta: &str) -> bool {
    ["io.modelcontextprotocol/clientCapabilities", "extensions", "io.modelcontextprotocol/tasks"]
        .into_iter()
        .try_fold(meta, member)
        .is_some()
}

fn has_type(response: &Message<'_>, expected: &str) -> bool {
    response.result_type.and_then(json::text).is_some_and(|found| found == expected)
}

fn outcome_of(response: &Message<'_>) -> Outcome {
    if response.error.is_some() {
        Outcome::Error
    } else if has_type(response, "input_required") {
        Outcome::InputRequired
    } else if response.is_error == Some("true") {
        Outcome::ToolError
    } else {
        Outcome::Ok
    }
}
