//! Asks the person whether to allow what made a call fail.
//!
//! The response waits for the answer, so that it can say what came of it. The call is never sent
//! again. As with any question of mcpbox's, the server sees neither its id nor its answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mcpbox_base::call::CallRef;
use serde_json::json;

use super::{Handling, Session};
use crate::id::Id;
use crate::scan::Message;
use crate::wire::{self, key};
use crate::{Event, Extent, Observer, Side, json, note};

/// Many clients give a call up after a minute.
const ANSWER_LIMIT: Duration = Duration::from_secs(40);
const FIELD: &str = "allow";
const CHOICES: [&str; 3] = ["no", "for this run", "always"];

pub struct Offer {
    question: String,
    call: Arc<CallRef>,
    response: String,
    pub deadline: Instant,
}

impl Offer {
    pub fn is_for(&self, id: &Id) -> bool {
        self.call.id == id.to_value()
    }
}

impl Session {
    /// Holds the response back, if the observer has a question about its call.
    pub(super) fn offer<'a>(
        &mut self,
        call: Arc<CallRef>,
        handling: Handling<'a>,
        response: &Message<'a>,
        now: Instant,
        observer: &mut impl Observer,
    ) -> Handling<'a> {
        let can_ask = self.asking.client_can_ask && !self.admission_stopped;
        let text = can_ask.then(|| observer.apply(Event::CanAsk { call: &call })).flatten();
        let Some(text) = text else { return handling };
        let Some(response) = handling.text(response).map(String::from) else { return handling };
        // The field is required and has no default, since some clients accept any other form unasked.
        let field = json!({ "type": "string", "title": "Allow it", "enum": CHOICES });
        let schema =
            json!({ "type": "object", "properties": { FIELD: field }, "required": [FIELD] });
        let params = json!({ "message": text, "requestedSchema": schema, "_meta": { key::REQUEST: call.id } });
        let question = self.own_ids.next();
        let request =
            wire::request(&json::quote(&question), "elicitation/create", &params.to_string());
        self.reply(Side::Client, &[request], false);
        self.offers.push(Offer { question, call, response, deadline: now + ANSWER_LIMIT });
        Handling::Withheld
    }

    /// The client has answered one of mcpbox's requests, which may be such a question.
    pub(super) fn offer_answered(
        &mut self,
        raw_id: &str,
        result: Option<&str>,
        observer: &mut impl Observer,
    ) {
        let id = json::text(raw_id).unwrap_or_default();
        let Some(offer) = self.offers.extract_if(.., |offer| offer.question == id).next() else {
            return;
        };
        let accepted =
            result.filter(|it| json::text_member(it, "action").as_deref() == Some("accept"));
        let choice = accepted.and_then(|it| json::text_member(json::member(it, "content")?, FIELD));
        let extent = match CHOICES.iter().position(|it| choice.as_deref() == Some(it)) {
            Some(1) => Some(Extent::Run),
            Some(2) => Some(Extent::Always),
            _ => None,
        };
        self.release(offer, extent, observer);
    }

    pub(super) fn withdraw_offers(
        &mut self,
        which: impl Fn(&Offer) -> bool,
        observer: &mut impl Observer,
    ) {
        for offer in Vec::from_iter(self.offers.extract_if(.., |offer| which(offer))) {
            self.reply(Side::Client, &[wire::cancellation(&json::quote(&offer.question))], false);
            self.release(offer, None, observer);
        }
    }

    fn release(
        &mut self,
        Offer { call, response, .. }: Offer,
        extent: Option<Extent>,
        observer: &mut impl Observer,
    ) {
        let note = observer.apply(Event::Asked { call: &call, extent });
        let noted =
            note.and_then(|note| Some(note::in_outcome(&response, &note)?.apply(&response)));
        self.to_client.push((noted.unwrap_or(response) + "\n").into_bytes().into());
    }
}
