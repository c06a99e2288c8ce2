//! Shows each message of the server's to the guard before the client gets it.

use std::borrow::Cow;
use std::time::Instant;

use super::{Handling, INVALID_REQUEST, Refusal, Session, refusal};
use crate::flight::Request;
use crate::guard::{Guard, Screened, Topic};
use crate::note::{self, Edit, around};
use crate::scan::{Message, scan};
use crate::wire::Cause;
use crate::{Observer, Outcome, json};

impl Session {
    /// `request` is absent for a response that comes after its request was given up.
    pub(super) fn pass_response<'a>(
        &mut self,
        request: Option<Request>,
        response: &Message<'a>,
        now: Instant,
        observer: &mut impl Observer,
    ) -> Handling<'a> {
        let mut topic = request.as_ref().map_or(Topic::Other, |request| self.flight.topic(request));
        if response.error.is_some() && !matches!(topic, Topic::Call(_)) {
            topic = Topic::Other;
        }
        let screened = screen(&topic, response, response.error.or(response.result), observer);
        let handling = match (screened, request) {
            (Ok(replaced), Some(request)) => edit(response, replaced, |response| {
                self.flight.answer(request, response, now, observer)
            }),
            (Ok(replaced), None) => replaced.map_or(Handling::Passes, Handling::Replaced),
            (Err(why), request) => {
                if let Some(request) = request {
                    self.fail(
                        request,
                        Outcome::Error,
                        Cause::RefusedResponse.because(why),
                        observer,
                    );
                }
                return Handling::Withheld;
            }
        };
        let handling = with_notes(handling, response, matches!(topic, Topic::Call(_)), observer);
        match topic {
            Topic::Call(call) => self.offer(call, handling, response, now, observer),
            _ => handling,
        }
    }

    /// A request or a notification.
    pub(super) fn pass_notice<'a>(
        &mut self,
        method: &str,
        message: &Message<'a>,
        observer: &mut impl Observer,
    ) -> Result<Handling<'a>, Refusal> {
        let refused =
            observer.guard().and_then(|guard| guard.refuses_request(method, message.params));
        let screened = refused.map_or_else(
            || screen(&Topic::Notice(method.into()), message, message.params, observer),
            Err,
        );
        let replaced = screened.or_else(|why| refusal(INVALID_REQUEST, why))?;
        let is_task_news = matches!(method, "notifications/tasks" | "notifications/tasks/status");
        let handling = edit(message, replaced, |message| {
            self.flight.task_news(message.params.filter(|_| is_task_news)?, observer)
        });
        Ok(with_notes(handling, message, false, observer))
    }
}

fn with_notes<'a>(
    handling: Handling<'a>,
    message: &Message<'a>,
    is_call: bool,
    observer: &mut impl Observer,
) -> Handling<'a> {
    let noted = observer.guard().and_then(|guard| noted(guard, is_call, || handling.text(message)));
    noted.map_or(handling, Handling::Replaced)
}

/// The message with the guard's own notes, if it has any. Most have none, and are not read.
pub(super) fn noted<'t>(
    guard: &mut dyn Guard,
    is_call: bool,
    text: impl FnOnce() -> Option<Cow<'t, str>>,
) -> Option<String> {
    let (remark, footer) = (guard.take_remark(), is_call.then(|| guard.footer()).flatten());
    if remark.is_none() && footer.is_none() && !guard.has_news() {
        return None;
    }
    let text = text()?;
    let mut notes = Vec::from_iter(remark);
    if note::has_tool_result(note::container_in(&text)) {
        notes.extend(guard.take_news().into_iter().chain(footer));
    }
    notes.iter().fold(None, |noted: Option<String>, line| {
        let text = noted.as_deref().unwrap_or(&text);
        Some(note::in_outcome(note::container_in(text), line)?.apply(text))
    })
}

/// Gives the message's new text, if the guard changed `body`, or why it must not pass.
fn screen(
    topic: &Topic,
    message: &Message<'_>,
    body: Option<&str>,
    observer: &mut impl Observer,
) -> Result<Option<String>, String> {
    let Some(guard) = observer.guard() else { return Ok(None) };
    // From revision 2026-07-28, a server asks its questions inside a result.
    for (_, request) in json::members(message.input_requests.unwrap_or_default()) {
        let method = json::text_member(request, "method").unwrap_or_default();
        guard.refuses_request(&method, json::member(request, "params")).map_or(Ok(()), Err)?;
    }
    match (guard.screen(topic, body.unwrap_or("{}")), body) {
        (Screened::Replaced(new), Some(body)) => {
            let (before, after) = around(message.text, body);
            let text = [before, &new, after].concat();
            scan(text.as_bytes()).map_err(|fault| format!("once cleaned, {fault}"))?;
            Ok(Some(text))
        }
        (Screened::Refused(why), _) => Err(why),
        _ => Ok(None),
    }
}

/// Lets `find` edit the message as the guard left it.
fn edit<'a>(
    message: &Message<'a>,
    replaced: Option<String>,
    find: impl for<'b> FnOnce(&Message<'b>) -> Option<Edit<'b>>,
) -> Handling<'a> {
    let Some(text) = replaced else { return find(message).into() };
    let line = scan(text.as_bytes()).ok();
    let edited = line.and_then(|line| Some(find(line.messages.first()?)?.apply(&text)));
    Handling::Replaced(edited.unwrap_or(text))
}
