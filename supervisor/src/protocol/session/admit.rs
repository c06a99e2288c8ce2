//! Puts each call to the guard, and to the person where the guard wants that.
//!
//! The question and its answer pass between mcpbox and the client alone. Before revision 2026-07-28
//! it is a request under an id that the server may not use. From then on it is an input round,
//! whose state is a random token that is good once, for that tool and those arguments.

use std::collections::VecDeque;
use std::time::Instant;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::screen::noted;
use super::{Fate, INTERNAL_ERROR, Refusal, Session, refusal};
use crate::protocol::flight::subject;
use crate::protocol::guard::{Admission, Approval};
use crate::protocol::id::Id;
use crate::protocol::note::around;
use crate::protocol::queue::{Queue, Waiting};
use crate::protocol::scan::{Line, Message};
use crate::protocol::wire::{METHOD_NOT_FOUND, REFUSED, RpcError, key};
use crate::protocol::{Call, Observer, Side, json};

const INPUT_KEY: &str = "mcpbox-approval";
const FIELD: &str = "allow";

/// How many unanswered input rounds, and how many approvals, are remembered.
const REMEMBERED: usize = 256;

/// A hash of a call's tool and arguments.
type Subject = [u8; 32];

#[derive(Default)]
pub struct Asking {
    /// From `initialize`.
    client_can_ask: bool,
    /// The calls whose question is open, and each question's id.
    pub(super) parked: Queue,
    questions: Vec<(String, Id)>,
    answered: Vec<(String, Approval)>,
    /// Set while a parked call is read again.
    pub(super) answer: Option<Approval>,
    tokens: VecDeque<(String, Subject)>,
    /// The server's own input rounds continue an approved call, and are not asked about again.
    approved: VecDeque<Subject>,
}

impl Session {
    pub(super) fn note_capabilities(&mut self, initialize: &Message<'_>) {
        let capabilities =
            initialize.params.and_then(|params| json::member(params, "capabilities"));
        self.asking.client_can_ask = can_ask(capabilities);
    }

    /// Gives `Fate::Passes` or `Fate::Replaced` for a call that may go to the server.
    pub(super) fn admit(
        &mut self,
        id: &Id,
        method: &str,
        message: &Message<'_>,
        line: &Line<'_>,
        observer: &mut impl Observer,
    ) -> Result<Fate<'static>, Refusal> {
        let Some(guard) = observer.guard() else { return Ok(Fate::Passes) };
        let (tool, args) = subject(method, message);
        let call = Call { n: 0, id: id.to_value(), method, tool: &tool, args, meta: message.meta };
        let meta = |key| json::member(message.meta?, key);
        let is_modern = meta(key::VERSION).is_some();
        let answer = self.answer_in(message, &call);
        let approval = match self.asking.answer.or(answer) {
            Some(approval) => approval,
            None if self.continues_approved(message, &call) => Approval::Given,
            None if is_modern && can_ask(meta(key::CAPABILITIES)) => Approval::NotAsked,
            None if !is_modern && self.asking.client_can_ask => Approval::NotAsked,
            None => Approval::Impossible,
        };
        let raw_id = message.id.unwrap_or_default();
        match guard.admit(&call, approval) {
            Admission::Send if answer.is_some() => Ok(Fate::Replaced(without_input(message))),
            Admission::Send => Ok(Fate::Passes),
            Admission::Ask(question) if is_modern => self.ask_in_round(raw_id, &call, &question),
            Admission::Ask(question) => {
                self.ask_by_request(Waiting::of(id.clone(), message, message.text, line), &question)
            }
            Admission::Refuse { text, facts, as_error } => {
                observer.call_refused(&Call { n: self.flight.number_refused(), ..call });
                // Only a tool's result can say that it is an error.
                if as_error || method != "tools/call" {
                    let error =
                        json!({ "code": REFUSED, "message": text, "data": { "mcpbox": facts } });
                    return Ok(Fate::Answered(response(raw_id, "error", &error)));
                }
                let content = json!([{ "type": "text", "text": text }]);
                let mut result = json!({ "content": content, "isError": true, "_meta": { key::VERDICT: facts } });
                if is_modern {
                    result["resultType"] = "complete".into();
                }
                let reply = response(raw_id, "result", &result);
                let with_notes = |guard| noted(guard, true, || Some(reply.as_str().into()));
                Ok(Fate::Answered(observer.guard().and_then(with_notes).unwrap_or(reply)))
            }
        }
    }

    fn ask_by_request(&mut self, call: Waiting, question: &str) -> Result<Fate<'static>, Refusal> {
        if !self.asking.parked.has_room_for(call.line.len()) {
            return refusal(INTERNAL_ERROR, "too many calls are waiting for the user's approval");
        }
        let id = self.own_ids.next();
        let mut params = form(question);
        params["_meta"] = json!({ key::REQUEST: call.id.to_value() });
        let request =
            json!({ "jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": params });
        self.reply(Side::Client, &[request.to_string()], false);
        self.asking.questions.push((id, call.id.clone()));
        self.asking.parked.push(call);
        Ok(Fate::Withheld)
    }

    /// The client has answered one of mcpbox's requests. Anything but a yes is a no.
    pub(super) fn question_answered(&mut self, raw_id: &str, outcome: Result<&str, &str>) {
        let is_it =
            |(id, _): &mut (String, Id)| json::text(raw_id).is_some_and(|given| given == *id);
        let question = self.asking.questions.extract_if(.., is_it).next();
        if let Some(call) = question.and_then(|(_, call)| self.asking.parked.remove(&call)) {
            let approval = match outcome.map_err(|error| RpcError(error.into()).code()) {
                Err(Some(METHOD_NOT_FOUND)) => Approval::Impossible,
                result => approval_in(result.ok()),
            };
            self.asking.answered.push((call.line, approval));
        }
    }

    /// Reads the calls whose question has been answered as if they had just come.
    pub(super) fn release_answered(&mut self, now: Instant, observer: &mut impl Observer) {
        for (line, approval) in std::mem::take(&mut self.asking.answered) {
            self.asking.answer = Some(approval);
            self.receive_bytes(Side::Client, line.into_bytes().into(), now, observer);
            self.asking.answer = None;
        }
    }

    /// Gives whether `id` named a call whose question was open. The question is withdrawn.
    pub(super) fn cancel_parked(&mut self, id: &Id) -> bool {
        let Some(call) = self.asking.parked.remove(id) else { return false };
        let questions = self.asking.questions.extract_if(.., |(_, of)| *of == call.id);
        let withdrawal = |(id, _)| {
            json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } }).to_string()
        };
        let withdrawals: Vec<_> = questions.map(withdrawal).collect();
        self.reply(Side::Client, &withdrawals, false);
        true
    }

    fn ask_in_round(
        &mut self,
        raw_id: &str,
        call: &Call<'_>,
        question: &str,
    ) -> Result<Fate<'static>, Refusal> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).or_else(|error| refusal(INTERNAL_ERROR, error.to_string()))?;
        let token = hex::encode(random);
        let mut params = form(question);
        params["mode"] = "form".into();
        let requests = json!({ INPUT_KEY: { "method": "elicitation/create", "params": params } });
        let result = json!({ "resultType": "input_required", "inputRequests": requests, "requestState": token });
        remember(&mut self.asking.tokens, (token, subject_of(call)));
        Ok(Fate::Answered(response(raw_id, "result", &result)))
    }

    /// The answer that a retried call carries, if it is a retry of mcpbox's own round.
    fn answer_in(&mut self, message: &Message<'_>, call: &Call<'_>) -> Option<Approval> {
        let params = message.params.filter(|_| !self.asking.tokens.is_empty())?;
        let state = json::text_member(params, "requestState")?;
        let at = self.asking.tokens.iter().position(|(token, _)| *token == state)?;
        let (_, asked_about) = self.asking.tokens.remove(at)?;
        let answer = message.input_responses.and_then(|answers| json::member(answers, INPUT_KEY));
        let approval = approval_in(answer.filter(|_| asked_about == subject_of(call)));
        if approval == Approval::Given {
            remember(&mut self.asking.approved, asked_about);
        }
        Some(approval)
    }

    fn continues_approved(&self, message: &Message<'_>, call: &Call<'_>) -> bool {
        let has_state =
            || message.params.and_then(|params| json::member(params, "requestState")).is_some();
        // A retry that still holds an answer to mcpbox repeats a round whose token is spent.
        let is_replay =
            || message.input_responses.is_some_and(|all| json::member(all, INPUT_KEY).is_some());
        !self.asking.approved.is_empty()
            && !is_replay()
            && (message.input_responses.is_some() || has_state())
            && self.asking.approved.contains(&subject_of(call))
    }
}

fn can_ask(capabilities: Option<&str>) -> bool {
    let elicitation = capabilities.and_then(|all| json::member(all, "elicitation"));
    // An empty object means forms.
    elicitation.filter(|modes| modes.starts_with('{')).is_some_and(|modes| {
        json::member(modes, "form").is_some() || json::member(modes, "url").is_none()
    })
}

/// Its field is required and has no default, since some clients accept any other form unasked.
fn form(question: &str) -> Value {
    let field = json!({ "type": "boolean", "title": "Allow this call" });
    let schema = json!({ "type": "object", "properties": { FIELD: field }, "required": [FIELD] });
    json!({ "message": question, "requestedSchema": schema })
}

fn approval_in(answer: Option<&str>) -> Approval {
    let action = answer.and_then(|answer| json::text_member(answer, "action"));
    let field = answer.and_then(|answer| json::member(json::member(answer, "content")?, FIELD));
    match (action.as_deref(), field) {
        (Some("accept"), Some("true")) => Approval::Given,
        (Some("accept"), None | Some("null")) => Approval::Blank,
        _ => Approval::Withheld,
    }
}

fn subject_of(call: &Call<'_>) -> Subject {
    let mut hash = Sha256::new().chain_update(json::quote(call.tool));
    // The params of a read or a prompt stand for its arguments, and a retry adds to them.
    let is_own = |key: &str| call.method == "tools/call" || !(is_input(key) || key == "_meta");
    for (key, value) in json::members(call.args).filter(|(key, _)| is_own(key)) {
        hash.update(json::quote(&key));
        hash.update(value);
    }
    hash.finalize().into()
}

fn is_input(key: &str) -> bool {
    matches!(key, "inputResponses" | "requestState")
}

/// The call as it first came, without the answer to mcpbox's question.
fn without_input(message: &Message<'_>) -> String {
    let Some(params) = message.params else { return message.text.to_owned() };
    let kept = json::members(params).filter(|(key, _)| !is_input(key));
    let kept: Vec<_> = kept.map(|(key, value)| format!("{}:{value}", json::quote(&key))).collect();
    let (before, after) = around(message.text, params);
    format!("{before}{{{}}}{after}", kept.join(","))
}

fn response(raw_id: &str, kind: &str, body: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{raw_id},"{kind}":{body}}}"#)
}

fn remember<T>(recent: &mut VecDeque<T>, item: T) {
    recent.push_front(item);
    recent.truncate(REMEMBERED);
}
