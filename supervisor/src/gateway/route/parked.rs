//! A legacy server's open calls whose modern client has gone off to find an answer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use mcpbox_mcp::json::{self, quote};
use mcpbox_mcp::wire::{self, Answer, RpcError};

use super::invalid;
use crate::gateway::client::Request;
use crate::gateway::random_token;
use crate::gateway::upstream::{Connection, Exchange, Question};
use crate::tasks::{Owned, spawn_owned};

const MAX_PARKED: usize = 256;
const LIFE: Duration = Duration::from_secs(600);
const INPUT_KEY: &str = "input";

/// By `requestState`, a token that is good once.
#[derive(Default)]
pub struct Parked(RefCell<HashMap<String, Call>>);

struct Call {
    subject: [Option<String>; 3],
    exchange: Exchange,
    question: Question,
    _expiry: Owned,
}

impl Parked {
    pub(super) fn park(
        self: &Rc<Self>,
        request: &Request,
        params: &str,
        connection: &Rc<Connection>,
        exchange: Exchange,
        question: Question,
    ) -> Answer {
        if self.0.borrow().len() >= MAX_PARKED {
            return Err(RpcError::failed("too many calls are waiting for input"));
        }
        let token = random_token().map_err(RpcError::failed)?;
        let asked =
            wire::object(&[("method", &quote(&question.method)), ("params", &question.params)]);
        let result = wire::object(&[
            ("resultType", &quote("input_required")),
            ("inputRequests", &wire::object(&[(INPUT_KEY, &asked)])),
            ("requestState", &quote(&token)),
        ]);
        let (this, connection, own) = (self.clone(), connection.clone(), token.clone());
        let expiry = spawn_owned(async move {
            let _ = tokio::time::timeout(LIFE, connection.ended()).await;
            let expired = this.0.borrow_mut().remove(&own);
            drop(expired);
        });
        let call = Call { subject: subject(request, params), exchange, question, _expiry: expiry };
        self.0.borrow_mut().insert(token, call);
        Ok(result)
    }

    /// Gives the server the client's answer, if this request is the retry of one that was parked.
    pub(super) fn resume(
        &self,
        request: &Request,
        params: &str,
    ) -> Result<Option<Exchange>, RpcError> {
        let Some(token) = json::text_member(params, "requestState") else { return Ok(None) };
        let call = self.0.borrow_mut().remove(&*token);
        let Call { exchange, question, .. } = call
            .filter(|call| call.subject == subject(request, params))
            .ok_or_else(|| invalid("this requestState is spent, expired or another request's"))?;
        let answers = json::member(params, "inputResponses");
        if let Some(answer) = answers.and_then(|answers| json::member(answers, INPUT_KEY)) {
            question.answer(&Ok(wire::edit(answer, &[("resultType", None)])));
        }
        Ok(Some(exchange))
    }
}

fn subject(request: &Request, params: &str) -> [Option<String>; 3] {
    let text = |key| json::text_member(params, key).map(String::from);
    [Some(request.method.clone()), text("name"), text("uri")]
}
