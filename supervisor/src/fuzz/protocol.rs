//! Framing, and a session between a client and a server that may say anything.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use mcpbox_base::call::{Ruling, Verdict};
use mcpbox_base::text::printable;
use mcpbox_mcp::guard::{Admission, Approval, Guard, Screened, Topic};
use mcpbox_mcp::{Event, Frame, Framer, Observer, Outbox, Params, Session, Side};

use super::{Target, inputs, is_json};

/// The first two bytes are the limit and the size of a read.
pub const FRAMING: Target = Target {
    name: "framing",
    seeds: |_| inputs(conversations().iter().map(|lines| format!("@\x07{lines}"))),
    run: |input, _| {
        let [limit, size, stream @ ..] = input else { return };
        let (limit, size) = (usize::from(*limit), usize::from(*size) + 1);
        let whole = frames(stream, limit, usize::MAX);
        assert_eq!(frames(stream, limit, size), whole, "the size of reads matters");
        let lines: Vec<_> = stream.split_inclusive(|byte| *byte == b'\n').collect();
        assert_eq!(lines.len(), whole.len());
        for (line, frame) in lines.into_iter().zip(whole) {
            let fits = line.strip_suffix(b"\n").unwrap_or(line).len() <= limit;
            assert_eq!(frame == Frame::Line(line.into()), fits);
        }
    },
};

fn frames(stream: &[u8], limit: usize, size: usize) -> Vec<Frame<'_>> {
    let (mut framer, mut frames) = (Framer::with_limit(limit), Vec::new());
    for mut read in stream.chunks(size) {
        frames.extend(std::iter::from_fn(|| framer.next(&mut read)));
    }
    frames.extend(framer.end());
    frames
}

/// A line starts with `>` from the client, `<` from the server, or anything else to let time pass.
pub const SESSION: Target = Target {
    name: "session",
    seeds: |_| inputs(conversations()),
    run: |input, _| {
        for is_guarded in [false, true] {
            converse(Session::default(), is_guarded, input);
            converse(Session::serial(), is_guarded, input);
        }
    },
};

fn converse(mut session: Session, is_guarded: bool, input: &[u8]) {
    let (mut calls, mut now) = (Calls { is_guarded, ..Calls::default() }, Instant::now());
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        let from = match line[0] {
            b'>' => Side::Client,
            b'<' => Side::Server,
            seconds => {
                now += Duration::from_secs(seconds.into());
                session.expire(now, &mut calls);
                continue;
            }
        };
        for frame in frames(&line[1..], 1024, usize::MAX) {
            session.receive(from, frame, now, &mut calls);
        }
    }
    session.end("the input ended", &mut calls);
    assert!(calls.open.is_empty(), "a call never closed");
    assert!(session.stray.iter().all(|line| printable(line) == *line));
    [&mut session.to_client, &mut session.to_server].into_iter().for_each(assert_only_json);
}

fn assert_only_json(outbox: &mut Outbox) {
    let mut bytes = Vec::new();
    while let Some(front) = outbox.front() {
        bytes.extend_from_slice(front);
        outbox.advance(front.len());
    }
    for line in str::from_utf8(&bytes).expect("UTF-8").lines() {
        assert!(is_json(line), "passed on: {line:?}");
    }
}

#[derive(Default)]
struct Calls {
    is_guarded: bool,
    knows_tools: bool,
    last: u64,
    open: BTreeSet<u64>,
}

impl Observer for Calls {
    fn apply(&mut self, event: Event<'_>) -> Option<String> {
        match event {
            Event::CallOpened { call, params, .. } => {
                assert!(!self.is_guarded || call.tool != "d", "a refused call was sent");
                assert!(call.n > self.last && is_json(params.args), "{params:?}");
                self.last = call.n;
                self.open.insert(call.n);
            }
            Event::CallClosed { call, .. } => {
                assert!(self.open.remove(&call.n), "{call:?} was not open");
                return call.n.is_multiple_of(2).then(|| "a \"note\"".into());
            }
            Event::Dropped { detail, .. } => assert_eq!(printable(detail), detail),
            _ => {}
        }
        None
    }

    fn guard(&mut self) -> Option<&mut dyn Guard> {
        self.is_guarded.then_some(self)
    }
}

/// Asks about the tool `a`, refuses `d`, and lets the rest through.
impl Guard for Calls {
    fn knows_tools(&self) -> bool {
        self.knows_tools
    }

    fn tools_unavailable(&mut self, _: &str) {
        self.knows_tools = true;
    }

    fn admit(&mut self, call: &Params<'_>, approval: Approval) -> Admission {
        match (&*call.tool, approval) {
            ("a", Approval::NotAsked) => Admission::Ask("may it?".into()),
            ("a", Approval::Impossible | Approval::Withheld | Approval::Blank) | ("d", _) => {
                let ruling =
                    Ruling { verdict: Verdict::Blocked, rule: "r".into(), reason: "r".into() };
                Admission::Refuse {
                    ruling,
                    text: "no".into(),
                    facts: 1.into(),
                    as_error: call.tool == "d",
                }
            }
            _ => Admission::Send(None),
        }
    }

    fn refuses_request(&mut self, method: &str, _: Option<&str>) -> Option<String> {
        method.starts_with('s').then(|| "no".into())
    }

    fn screen(&mut self, topic: &Topic, body: &str) -> Screened {
        assert!(is_json(body), "{body:?}");
        self.knows_tools |= matches!(topic, Topic::Page(_));
        match body.len() % 8 {
            0 => Screened::Refused("no".into()),
            1 | 2 => Screened::Replaced(body.into()),
            _ => Screened::Same,
        }
    }

    fn footer(&self) -> Option<String> {
        Some("a footer".into())
    }
}

fn conversations() -> Vec<String> {
    let rpc = |side: char, members: &str| format!("{side}{{\"jsonrpc\":\"2.0\",{members}}}\n");
    let call = |id: &str, more: &str| {
        let params = format!(r#"{{"name":"t","arguments":{{"a":["\u00e9",-1.5e3]}}{more}}}"#);
        rpc('>', &format!(r#""id":{id},"method":"tools/call","params":{params}"#))
    };
    let result = |id: &str, result: &str| rpc('<', &format!(r#""id":{id},"result":{result}"#));
    let text = r#"{"content":[{"type":"text","text":"x"}],"isError":true}"#;
    let roots = r#"{"roots":[{"uri":"file:///w"}]}"#;
    let batch = |lines: [String; 2]| {
        format!("{}[{},{}]\n", &lines[0][..1], lines[0][1..].trim(), lines[1][1..].trim())
    };
    let conversations = [
        vec![call("1", ""), call("\"b\"", ""), result("1", text), result("\"b\"", "{}")],
        vec![batch([call("1", ""), call("2", "")]), batch([result("2", text), result("1", text)])],
        vec![
            call("1", ""),
            rpc('>', r#""method":"notifications/cancelled","params":{"requestId":1}"#),
            "\n".into(),
            rpc('<', r#""id":1,"error":{"code":-1,"message":"m"}"#),
        ],
        vec![
            call("1", r#","task":{"ttl":5000}"#),
            result("1", r#"{"task":{"taskId":"k","status":"working","ttl":5000}}"#),
            rpc('>', r#""id":2,"method":"tasks/result","params":{"taskId":"k"}"#),
            result("2", text),
        ],
        vec![
            rpc('>', r#""id":0,"method":"initialize","params":{"capabilities":{"roots":{}}}"#),
            result("0", "{}"),
            rpc('<', r#""id":0,"method":"roots/list""#),
            rpc('>', &format!(r#""id":0,"result":{roots}"#)),
            rpc('>', r#""method":"notifications/roots/list_changed""#),
        ],
        vec![
            call("1", ""),
            result(
                "1",
                r#"{"resultType":"input_required","inputRequests":{"r":{"method":"roots/list"}}}"#,
            ),
            call("2", &format!(r#","inputResponses":{{"r":{roots}}}"#)),
            "<a banner\n".into(),
        ],
        vec![
            rpc(
                '>',
                r#""id":0,"method":"initialize","params":{"capabilities":{"elicitation":{}}}"#,
            ),
            result("0", "{}"),
            call("1", "").replace("\"t\"", "\"a\""),
            call("2", "").replace("\"t\"", "\"d\""),
        ],
    ];
    let list = rpc('>', r#""id":9,"method":"tools/list""#) + &result("9", r#"{"tools":[]}"#);
    conversations
        .iter()
        .flat_map(|lines| [lines.concat(), list.clone() + &lines.concat()])
        .collect()
}
