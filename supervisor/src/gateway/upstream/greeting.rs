//! Opens a conversation in whichever era the server speaks.

use std::rc::Rc;
use std::time::Duration;

use mcpbox_base::text::{cut, printable};
use mcpbox_mcp::json;
use mcpbox_mcp::wire::{
    self, Cause, Era, LEGACY_VERSIONS, MODERN_VERSION, OWN_INFO, RpcError, key,
};
use tokio::time::timeout;

use super::Failure;
use super::link::Link;

/// A few older servers never answer `server/discover`, and many are slow to start.
pub const PROBE: Duration = Duration::from_secs(20);
/// The same, for a server that has just refused `initialize`.
const SECOND_PROBE: Duration = Duration::from_secs(5);

/// What a client says of itself, as raw JSON.
#[derive(Clone)]
pub struct Hello {
    /// A legacy revision.
    pub version: &'static str,
    pub capabilities: String,
    pub info: String,
}

impl Hello {
    pub fn own(capabilities: &str) -> Self {
        Self {
            version: LEGACY_VERSIONS[0],
            capabilities: capabilities.into(),
            info: OWN_INFO.into(),
        }
    }

    /// Adds what the modern era wants in every request.
    pub fn stamp(&self, params: &str, log_level: Option<&str>) -> String {
        let (version, log_level) = (json::quote(MODERN_VERSION), log_level.map(json::quote));
        let meta = [
            (key::VERSION, Some(&*version)),
            (key::CAPABILITIES, Some(&*self.capabilities)),
            (key::CLIENT_INFO, Some(&*self.info)),
            (key::LOG_LEVEL, log_level.as_deref()),
        ];
        wire::edit_meta(params, &meta)
    }
}

pub struct Greeting {
    pub era: Era,
    /// The result of `initialize` or `server/discover`.
    pub result: String,
}

impl Greeting {
    pub fn capabilities(&self) -> &str {
        json::member(&self.result, "capabilities").unwrap_or("{}")
    }

    pub fn has(&self, capability: &str) -> bool {
        json::member(self.capabilities(), capability).is_some()
    }

    pub fn has_feature(&self, capability: &str, feature: &str) -> bool {
        let features = json::member(self.capabilities(), capability);
        features.and_then(|features| json::member(features, feature)) == Some("true")
    }

    pub fn info(&self) -> Option<&str> {
        json::member(&self.result, "serverInfo").or(wire::meta(&self.result, key::SERVER_INFO))
    }

    pub fn instructions(&self) -> Option<String> {
        json::text_member(&self.result, "instructions").filter(|it| !it.is_empty()).map(Into::into)
    }
}

/// `start` makes the process, and perhaps a second. `probe` is the wait for `server/discover`.
pub async fn start_and_greet(
    mut start: impl AsyncFnMut() -> Result<Rc<Link>, Failure>,
    mut first: Era,
    hello: &Hello,
    probe: Duration,
) -> Result<(Rc<Link>, Greeting), Failure> {
    loop {
        let link = start().await?;
        match greet(&link, first, hello, probe).await {
            Ok(greeting) => return Ok((link, greeting)),
            Err(_) if !link.is_alive() => match first {
                // Some older servers exit on a method that they do not know.
                Era::Modern if !link.process.is_own_failure().await => first = Era::Legacy,
                _ => return Err(link.ended().await.into()),
            },
            Err(error) => {
                let refusal = || format!("it refused to start: {}", error.message());
                let why = error.caused_by(Cause::Other).map_or_else(refusal, Into::into);
                return Err(printable(&cut(&why, 600)).into());
            }
        }
    }
}

async fn greet(
    link: &Rc<Link>,
    first: Era,
    hello: &Hello,
    probe: Duration,
) -> Result<Greeting, RpcError> {
    let mut discovery = std::pin::pin!(discover(link, hello));
    let probed = match first {
        Era::Modern => timeout(probe, &mut discovery).await.ok(),
        Era::Legacy => None,
    };
    if let Some(Ok(greeting)) = probed {
        return Ok(greeting);
    }
    match initialize(link, hello).await {
        Err(error) if probed.is_none() && error.own.is_none() => {
            let limit = if first == Era::Legacy { SECOND_PROBE } else { Duration::MAX };
            timeout(limit, discovery).await.ok().and_then(Result::ok).ok_or(error)
        }
        outcome => outcome,
    }
}

async fn discover(link: &Rc<Link>, hello: &Hello) -> Result<Greeting, RpcError> {
    let result = link.ask("server/discover", &hello.stamp("{}", None)).await?;
    let is_known = match json::member(&result, "supportedVersions") {
        Some(all) => {
            json::items(all).filter_map(json::text).any(|version| version == MODERN_VERSION)
        }
        None => json::member(&result, "capabilities").is_some(),
    };
    match is_known {
        true => Ok(Greeting { era: Era::Modern, result }),
        false => Err(RpcError::failed("it speaks no protocol revision that mcpbox knows")),
    }
}

async fn initialize(link: &Rc<Link>, hello: &Hello) -> Result<Greeting, RpcError> {
    let Hello { version, capabilities, info } = hello;
    let params = wire::object(&[
        ("protocolVersion", &json::quote(version)),
        ("capabilities", capabilities),
        ("clientInfo", info),
    ]);
    let result = link.ask("initialize", &params).await?;
    link.notify("notifications/initialized", "{}");
    Ok(Greeting { era: Era::Legacy, result })
}
