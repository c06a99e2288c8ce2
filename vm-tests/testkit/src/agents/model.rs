//! A model's API on loopback, in Anthropic's and in OpenAI's dialect, that makes scripted calls.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

/// A call that the model makes. `server` is its name as the client gives it to the model.
#[derive(Clone)]
pub struct Call {
    server: String,
    tool: String,
    arguments: Value,
}

impl Call {
    pub fn new(server: &str, tool: &str, arguments: Value) -> Self {
        Self { server: format!("mcp__{server}"), tool: tool.into(), arguments }
    }
}

/// It makes its calls one after another, says "done", and serves until the test process ends.
#[derive(Clone)]
pub struct Model {
    pub(super) address: SocketAddr,
    calls: Arc<[Call]>,
    /// The latest request that offered tools.
    latest: Arc<Mutex<Value>>,
}

impl Model {
    pub(super) fn start(calls: &[Call]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback is up");
        let address = listener.local_addr().expect("it is bound");
        let model = Self { address, calls: calls.into(), latest: Arc::default() };
        let served = model.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let model = served.clone();
                thread::spawn(move || model.serve(&stream));
            }
        });
        model
    }

    /// The MCP tools that the model was last offered, as `SERVER__TOOL`, in order of name.
    pub fn tools(&self) -> Vec<String> {
        let latest = self.latest.lock().unwrap();
        let mut names = Vec::new();
        for tool in items(&latest["tools"]) {
            let Some(name) = text(&tool["name"]).strip_prefix("mcp__") else { continue };
            match tool["tools"].as_array() {
                Some(all) => {
                    names.extend(all.iter().map(|it| format!("{name}__{}", text(&it["name"]))))
                }
                None => names.push(name.into()),
            }
        }
        names.sort();
        names
    }

    /// What the model was told of each of its calls.
    pub fn results(&self) -> Vec<String> {
        results_in(&self.latest.lock().unwrap())
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while reader.read_line(&mut head)? > "\r\n".len() {}
        let head = head.to_ascii_lowercase();
        let length = head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        let dialect = match head.split([' ', '?']).nth(1) {
            Some("/v1/messages") => anthropic_events,
            Some("/v1/responses") => openai_events,
            _ => return stream.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n"),
        };
        let request: Value = serde_json::from_slice(&body)?;
        let made = results_in(&request).len();
        // A client also asks for titles and summaries.
        let is_turn = items(&request["tools"]).next().is_some();
        let events = dialect(&format!("call_{made}"), self.calls.get(made).filter(|_| is_turn));
        if is_turn {
            *self.latest.lock().unwrap() = request;
        }
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
        )?;
        events
            .iter()
            .try_for_each(|it| write!(stream, "event: {}\ndata: {it}\n\n", text(&it["type"])))
    }
}

fn results_in(request: &Value) -> Vec<String> {
    let blocks = items(&request["messages"]).flat_map(|message| items(&message["content"]));
    let results = blocks.chain(items(&request["input"])).filter_map(|it| match text(&it["type"]) {
        "tool_result" => Some(&it["content"]),
        "function_call_output" => Some(&it["output"]),
        _ => None,
    });
    let joined =
        |result: &Value| Vec::from_iter(items(result).map(|it| text(&it["text"]))).join("\n");
    results.map(|result| result.as_str().map_or_else(|| joined(result), Into::into)).collect()
}

fn anthropic_events(id: &str, call: Option<&Call>) -> Vec<Value> {
    let (block, delta, stop) = match call {
        Some(Call { server, tool, arguments }) => (
            json!({ "type": "tool_use", "id": id, "name": format!("{server}__{tool}"), "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": arguments.to_string() }),
            "tool_use",
        ),
        None => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": "done" }),
            "end_turn",
        ),
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let message = json!({
        "id": format!("for_{id}"), "type": "message", "role": "assistant", "model": "mock",
        "content": [], "usage": usage,
    });
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}

fn openai_events(id: &str, call: Option<&Call>) -> Vec<Value> {
    let item = match call {
        Some(Call { server, tool, arguments }) => json!({
            "type": "function_call", "call_id": id, "namespace": server, "name": tool,
            "arguments": arguments.to_string(),
        }),
        None => json!({
            "type": "message", "role": "assistant",
            "content": [{ "type": "output_text", "text": "done" }],
        }),
    };
    let response = json!({ "id": format!("for_{id}") });
    vec![
        json!({ "type": "response.created", "response": response }),
        json!({ "type": "response.output_item.done", "item": item }),
        json!({ "type": "response.completed", "response": response }),
    ]
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
