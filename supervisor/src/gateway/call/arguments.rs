//! A call's arguments, from `--args` or from a stdin that may never say anything.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mcpbox_base::stderr::say;
use mcpbox_mcp::{MAX_MESSAGE_BYTES, excerpt, json, scan, wire};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::de::IgnoredAny;

/// How long an open stdin gets to begin, and to go on once it holds whole JSON.
const GLANCE: Duration = Duration::from_millis(250);
/// The same, once it is known that the tool cannot do without arguments.
const WAIT: Duration = Duration::from_secs(3);
/// Leaves room for the rest of the message.
const MAX_BYTES: usize = MAX_MESSAGE_BYTES - 4096;

pub enum Arguments {
    Given(String),
    /// Stdin is open, and has said nothing so far. It may take this long in all.
    Awaited(Duration),
}

impl Arguments {
    pub fn read(flag: Option<&str>, limit: Duration) -> Result<Self> {
        Ok(Self::Given(match flag {
            Some("-") => from_stdin(limit)?,
            Some(text) => parse(text.as_bytes()).context("--args")?,
            None if io::stdin().is_terminal() => "{}".into(),
            None if is_readable(GLANCE) => from_stdin(limit)?,
            None => return Ok(Self::Awaited(limit)),
        }))
    }

    pub fn for_tool(self, definition: Option<&str>) -> Result<String> {
        let schema = definition.and_then(|tool| json::member(tool, "inputSchema")).unwrap_or("{}");
        let required = json::items(json::member(schema, "required").unwrap_or_default());
        let required: Vec<_> = required.filter_map(json::text).collect();
        let properties = json::member(schema, "properties").unwrap_or_default();
        let wait = if required.is_empty() { Duration::ZERO } else { WAIT };
        let arguments = match self {
            Self::Given(arguments) => arguments,
            Self::Awaited(limit) if is_readable(wait) => from_stdin(limit)?,
            Self::Awaited(_) => {
                if json::members(properties).next().is_some() {
                    say(
                        "nothing came on stdin, so there are no arguments: `--args -` waits for it",
                    );
                }
                "{}".into()
            }
        };
        let strangers = json::members(&arguments).map(|(name, _)| name);
        let strangers: Vec<_> =
            strangers.filter(|it| json::member(properties, it).is_none()).take(64).collect();
        let missing = required.iter().filter(|name| json::member(&arguments, name).is_none());
        let missing = missing.take(16).map(|name| {
            let nearest = mcpbox_policy::nearest(name, strangers.iter().map(|it| &**it));
            let hint =
                nearest.map(|given| format!(" (did you mean it by \"{}\"?)", excerpt(given)));
            format!("\"{}\"{}", excerpt(name), hint.unwrap_or_default())
        });
        match &missing.collect::<Vec<_>>()[..] {
            [] => Ok(arguments),
            [one] => bail!("the required argument {one} is missing"),
            several => bail!("the required arguments {} are missing", several.join(", ")),
        }
    }
}

fn is_readable(wait: Duration) -> bool {
    let (stdin, wait) = (io::stdin(), PollTimeout::try_from(wait).unwrap_or(PollTimeout::MAX));
    poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], wait).is_ok_and(|ready| ready > 0)
}

fn from_stdin(limit: Duration) -> Result<String> {
    let (mut bytes, mut buffer, began) = (Vec::new(), vec![0; 64 << 10], Instant::now());
    loop {
        ensure!(began.elapsed() < limit, "stdin did not give whole JSON in time");
        if is_readable(GLANCE) {
            match nix::unistd::read(io::stdin(), &mut buffer).context("cannot read stdin")? {
                0 => break,
                count => bytes.extend_from_slice(&buffer[..count]),
            }
            ensure!(bytes.len() <= MAX_BYTES, "stdin is longer than the limit of 64 MiB");
        } else if bytes.trim_ascii_end().ends_with(b"}") && parse(&bytes).is_ok() {
            break;
        }
    }
    parse(&bytes).context("stdin")
}

/// One line of JSON that every server reads alike.
fn parse(bytes: &[u8]) -> Result<String> {
    let text = &mcpbox_base::file::decode("the arguments", bytes)?;
    if text.trim_ascii().is_empty() {
        return Ok("{}".into());
    }
    serde_json::from_str::<IgnoredAny>(text).context("it is not valid JSON")?;
    let text = String::from_utf8(wire::on_one_line(text.trim().as_bytes())?.into())?;
    ensure!(text.starts_with('{'), r#"it must be a JSON object, such as {{"name": "value"}}"#);
    scan(wire::object(&[("params", &wire::object(&[("arguments", &text)]))]).as_bytes())?;
    Ok(text)
}
