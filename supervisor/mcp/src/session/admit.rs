//! Puts each call to the guard, and to the person where the guard wants that.
//!
//! The question and its answer pass between mcpbox and the client alone. Before revision 2026-07-28
//! it is a request under an id that the server may not use. From then on it is an input round,
//! whose state is a random token that is good once, for that tool and those arguments.

use std::collections::VecDeque;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::screen::noted;
use super::waiting::{own_line, resume};
use super::{Handling, INTERNAL_ERROR, Refusal, Session, refusal};
use crate::calls::{Call, State};
use crate::flight::params_of;
use crate::guard::{Admission, Approval};
use crate::note::around;
use crate::scan::{Line, Message};
use crate::wire::{self, METHOD_NOT_FOUND, REFUSED, RpcError, key};
use crate::{Event, Observer, Params, Side, json};

const INPUT_KEY: &str = "mcpbox-approval";
const FIELD: &str = "allow";

/// How many unanswered input rounds, and how many approvals, are remembered.
const REMEMBERED: usize = 256;

/// A hash of a call's tool and arguments.
type Subject = [u8; 32];

#[derive(Default)]
pub struct Asking {
    /// From `initialize`.
    pub(super) client_can_ask: bool,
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

    /// What the person has said of a call that has just come, or whether they can be asked.
    pub(super) fn approval_of(&mut self, method: &str, message: &Message<'_>) -> Approval {
        let params = params_of(method, message);
        let can_ask = match meta(message, key::VERSION) {
            Some(_) => can_ask(meta(message, key::CAPABILITIES)),
            None => self.asking.client_can_ask,
        };
        match self.answer_in(message, &params) {
            Some(answer) => answer,
            None if self.continues_approved(message, &params) => Approval::Given,
            None if can_ask => Approval::NotAsked,
            None => Approval::Impossible,
        }
    }

    /// Moves a new call on, as the guard says: to the person, to the queue, to the server, or out.
    pub(super) fn admit(
        &mut self,
        call: Call,
        method: &str,
        message: &Message<'_>,
        line: &Line<'_>,
        observer: &mut impl Observer,
    ) -> Result<Handling<'static>, Refusal> {
        let (params, is_modern) =
            (params_of(method, message), meta(message, key::VERSION).is_some());
        let admission = observer.guard().map(|guard| guard.admit(&params, call.approval));
        match admission.unwrap_or(Admission::Send(None)) {
            Admission::Send(ruling) => {
                let call = Call { ruling, ..call };
                let changed = answers_mcpbox(message).then(|| without_input(message));
                if self.call_must_wait() {
                    let line = own_line(changed.as_deref().unwrap_or(message.text), message, line);
                    return self.put_aside(Call { state: State::Queued { line }, ..call });
                }
                self.flight.open_call(call, method, message, observer);
                Ok(changed.map_or(Handling::Passes, Handling::Replaced))
            }
            Admission::Ask(question) if is_modern => {
                self.ask_in_round(&call.raw_id, &params, &question)
            }
            Admission::Ask(question) => {
                self.ask_by_request(call, own_line(message.text, message, line), &question)
            }
            Admission::Refuse { ruling, text, facts, as_error } => {
                let reference = &self.flight.calls.number(&call, &params.tool);
                observer.apply(Event::CallRefused {
                    call: reference,
                    params: &params,
                    ruling: &ruling,
                });
                // Only a tool's result can say that it is an error.
                if as_error || method != "tools/call" {
                    let data = json!({ "mcpbox": facts }).to_string();
                    let error = RpcError::new(REFUSED, text).with("data", &data);
                    return Ok(Handling::Answered(wire::response(&call.raw_id, &Err(error))));
                }
                let content = json!([{ "type": "text", "text": text }]);
                let mut result = json!({ "content": content, "isError": true, "_meta": { key::VERDICT: facts } });
                if is_modern {
                    result["resultType"] = "complete".into();
                }
                let reply = wire::response(&call.raw_id, &Ok(result.to_string()));
                let with_notes = |guard| noted(guard, true, || Some(reply.as_str().into()));
                Ok(Handling::Answered(observer.guard().and_then(with_notes).unwrap_or(reply)))
            }
        }
    }

    fn ask_by_request(
        &mut self,
        call: Call,
        line: String,
        text: &str,
    ) -> Result<Handling<'static>, Refusal> {
        let question = self.own_ids.next();
        let mut params = form(text);
        params["_meta"] = json!({ key::REQUEST: call.id.to_value() });
        let request =
            wire::request(&json::quote(&question), "elicitation/create", &params.to_string());
        let handling = self.put_aside(Call { state: State::Asking { question, line }, ..call })?;
        self.reply(Side::Client, &[request], false);
        Ok(handling)
    }

    /// The client has answered one of mcpbox's requests. Anything but a yes is a no.
    pub(super) fn question_answered(
        &mut self,
        raw_id: &str,
        outcome: Result<&str, &str>,
        observer: &mut impl Observer,
    ) {
        let id = json::text(raw_id).unwrap_or_default();
        let is_it =
            |call: &Call| matches!(&call.state, State::Asking { question, .. } if *question == id);
        let Some(call) = self.flight.calls.take_waiting(is_it) else { return };
        let approval = match outcome.map_err(|error| RpcError::raw(error).code()) {
            Err(Some(METHOD_NOT_FOUND)) => Approval::Impossible,
            result => approval_in(result.ok()),
        };
        resume(Call { approval, ..call }, |call, method, message, line| {
            let reply = match self.admit(call, method, message, line, observer) {
                Ok(Handling::Answered(reply)) => reply,
                Err(refusal) => refusal.reply(message.id.unwrap_or_default()),
                Ok(handling) => {
                    if let Some(text) = handling.text(message) {
                        self.to_server.push(own_line(&text, message, line).into_bytes().into());
                    }
                    return;
                }
            };
            self.reply(Side::Client, &[reply], line.is_batch);
        });
    }

    fn ask_in_round(
        &mut self,
        raw_id: &str,
        call: &Params<'_>,
        question: &str,
    ) -> Result<Handling<'static>, Refusal> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).or_else(|error| refusal(INTERNAL_ERROR, error.to_string()))?;
        let token = hex::encode(random);
        let mut params = form(question);
        params["mode"] = "form".into();
        let requests = json!({ INPUT_KEY: { "method": "elicitation/create", "params": params } });
        let result = json!({ "resultType": "input_required", "inputRequests": requests, "requestState": token });
        remember(&mut self.asking.tokens, (token, subject_of(call)));
        Ok(Handling::Answered(wire::response(raw_id, &Ok(result.to_string()))))
    }

    /// The answer that a retried call carries, if it is a retry of mcpbox's own round.
    fn answer_in(&mut self, message: &Message<'_>, call: &Params<'_>) -> Option<Approval> {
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

    fn continues_approved(&self, message: &Message<'_>, call: &Params<'_>) -> bool {
        let has_state =
            || message.params.and_then(|params| json::member(params, "requestState")).is_some();
        // A retry that still holds an answer to mcpbox repeats a round whose token is spent.
        !self.asking.approved.is_empty()
            && !answers_mcpbox(message)
            && (message.input_responses.is_some() || has_state())
            && self.asking.approved.contains(&subject_of(call))
    }
}

fn meta<'a>(message: &Message<'a>, key: &str) -> Option<&'a str> {
    json::member(message.meta?, key)
}

fn answers_mcpbox(message: &Message<'_>) -> bool {
    message.input_responses.is_some_and(|all| json::member(all, INPUT_KEY).is_some())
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

fn subject_of(call: &Params<'_>) -> Subject {
    let mut hash = Sha256::new().chain_update(json::quote(&call.tool));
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
    let kept = wire::edit(params, &[("inputResponses", None), ("requestState", None)]);
    let (before, after) = around(message.text, params);
    [before, &kept, after].concat()
}

fn remember<T>(recent: &mut VecDeque<T>, item: T) {
    recent.push_front(item);
    recent.truncate(REMEMBERED);
}
