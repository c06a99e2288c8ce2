//! Carries one request to a server and its answer back, between eras where they differ.

use std::rc::Rc;

use mcpbox_mcp::json::{self, quote};
use mcpbox_mcp::wire::{
    self, Answer, Cause, Era, INVALID_PARAMS, RESOURCE_NOT_FOUND, RpcError, key,
};

use super::parked::Parked;
use crate::gateway::client::{LogLevel, Request, lacks_capability};
use crate::gateway::upstream::{Connection, Event, Exchange, Question, Server};

const MAX_ROUNDS: usize = 16;
const CAN_NEED_INPUT: [&str; 3] = ["tools/call", "prompts/get", "resources/read"];

/// `params` are the request's, with the server's own names in them. Nothing is ever sent twice.
pub async fn forward(
    server: &Rc<Server>,
    request: &Request,
    params: &str,
    parked: &Rc<Parked>,
) -> Answer {
    let connection =
        server.connection(request.era).await.map_err(|why| server.unavailable(&why))?;
    if let Some(level) = request.log_level() {
        connection.log_from(level);
    }
    let answer = async {
        match (request.era, connection.era()) {
            (Era::Legacy, Era::Modern) => to_modern(&connection, request, params).await,
            (Era::Modern, Era::Legacy) => to_legacy(&connection, request, params, parked).await,
            _ => exchange(&connection, request, params).await,
        }
    };
    let Some(limit) = server.timeout() else { return answer.await };
    tokio::time::timeout(limit, answer).await.unwrap_or_else(|_| {
        let seconds = limit.as_secs_f64();
        Err(RpcError::failed(format!("the server {} did not answer in {seconds} s", server.id)))
    })
}

async fn exchange(connection: &Connection, request: &Request, params: &str) -> Answer {
    let mut exchange = send(connection, request, params).await;
    loop {
        match next_step(&mut exchange, request).await {
            Step::Answered(answer) => return answer,
            Step::Asked(question) if request.era == Era::Legacy => {
                request.client.put_question(question, &request.out);
            }
            Step::Asked(question) => question.refuse("this revision has no requests to clients"),
        }
    }
}

async fn send(connection: &Connection, request: &Request, params: &str) -> Exchange {
    let exchange = connection.open(&request.method, params, request.client.number).await;
    request.unsent.take();
    exchange
}

enum Step {
    Answered(Answer),
    Asked(Question),
}

/// Passes notifications on meanwhile.
async fn next_step(exchange: &mut Exchange, request: &Request) -> Step {
    loop {
        let (method, params) = match exchange.next().await {
            Event::Answer(answer) => {
                request.undelivered.set(exchange.charge.take());
                return Step::Answered(answer);
            }
            Event::Question(question) => return Step::Asked(question),
            Event::Notice { method, params } => (method, params),
        };
        let level = request.log_level();
        let params = match &*method {
            "notifications/progress" => match wire::meta(&request.params, key::PROGRESS) {
                None => continue,
                token => wire::edit(&params, &[(key::PROGRESS, token)]),
            },
            "notifications/message" if request.era == Era::Modern && level.is_none() => continue,
            _ if !LogLevel::lets_pass(level, &method, &params) => continue,
            _ => params,
        };
        request.out.offer(wire::notice(&method, &params));
    }
}

/// Each of the server's input rounds becomes requests to the client.
async fn to_modern(connection: &Connection, request: &Request, params: &str) -> Answer {
    let mut hello = request.hello();
    // The two eras' tasks have nothing in common.
    hello.capabilities = wire::edit(&hello.capabilities, &[("tasks", None)]);
    let level = request.log_level().unwrap_or(LogLevel::INFO);
    let mut params = hello.stamp(params, Some(level.name()));
    for _ in 0..MAX_ROUNDS {
        let result = exchange(connection, request, &params).await?;
        if json::text_member(&result, "resultType").as_deref() != Some("input_required") {
            return Ok(for_legacy_client(&result));
        }
        let mut answers = Vec::new();
        for (key, asked) in
            json::members(json::member(&result, "inputRequests").unwrap_or_default())
        {
            let method = json::text_member(asked, "method").unwrap_or_default();
            let asked = json::member(asked, "params").unwrap_or("{}");
            let answer =
                request.client.ask(&method, asked, &request.out).await.map_err(|error| {
                    let why =
                        error.caused_by(Cause::Other).map_or_else(|| error.message(), Into::into);
                    RpcError::failed(format!("the server needs input, and got none: {why}"))
                })?;
            answers.push(format!("{}:{answer}", quote(&key)));
        }
        let answers = (!answers.is_empty()).then(|| format!("{{{}}}", answers.join(",")));
        let state = json::member(&result, "requestState");
        params =
            wire::edit(&params, &[("inputResponses", answers.as_deref()), ("requestState", state)]);
    }
    Err(RpcError::failed(format!("the server still needs input after {MAX_ROUNDS} rounds")))
}

fn for_legacy_client(result: &str) -> String {
    let mut changes = vec![("resultType", None), ("ttlMs", None), ("cacheScope", None)];
    let text;
    // Only the modern era lets it be other than an object.
    if let Some(value) = json::member(result, "structuredContent").filter(|it| !it.starts_with('{'))
    {
        changes.push(("structuredContent", None));
        if json::items(json::member(result, "content").unwrap_or_default()).next().is_none() {
            text = wire::array([wire::text_block(value)]);
            changes.push(("content", Some(text.as_str())));
        }
    }
    wire::edit(result, &changes)
}

/// Each of the server's requests becomes an input round, during which the server's call waits.
async fn to_legacy(
    connection: &Rc<Connection>,
    request: &Request,
    params: &str,
    parked: &Rc<Parked>,
) -> Answer {
    let mut exchange = match parked.resume(request, params)? {
        Some(exchange) => exchange,
        None => {
            let envelope = [key::VERSION, key::CAPABILITIES, key::CLIENT_INFO, key::LOG_LEVEL];
            let params = wire::edit_meta(params, &envelope.map(|key| (key, None)));
            send(connection, request, &params).await
        }
    };
    request.unsent.take();
    loop {
        let question = match next_step(&mut exchange, request).await {
            Step::Answered(answer) => return for_modern_client(&request.method, answer),
            Step::Asked(question) => question,
        };
        match lacks_capability(&request.hello().capabilities, &question.method, &question.params) {
            Some(why) => question.refuse(&why),
            None if !CAN_NEED_INPUT.contains(&&*request.method) => {
                question.refuse("this request cannot wait for input");
            }
            None => return parked.park(request, params, connection, exchange, question),
        }
    }
}

fn for_modern_client(method: &str, answer: Answer) -> Answer {
    match answer {
        Ok(result) if method == "resources/read" => {
            Ok(wire::edit(&result, &[("ttlMs", Some("0")), ("cacheScope", Some(r#""private""#))]))
        }
        Err(error) if error.code() == Some(RESOURCE_NOT_FOUND) => {
            Err(error.with("code", &INVALID_PARAMS.to_string()))
        }
        answer => answer,
    }
}
