//! What the gateway says of itself, in `initialize` and `server/discover`.

use std::time::Duration;

use futures_util::future::join_all;
use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::json::{self, quote};
use mcpbox_mcp::wire::{self, Answer, Era, LEGACY_VERSIONS, MODERN_VERSION, OWN_INFO, key};

use super::{Router, invalid};
use crate::gateway::client::{Listener, Request};
use crate::gateway::fence::fenced;
use crate::gateway::upstream::Hello;

/// Some clients give a server only 10 s to start.
const WAIT_LIMIT: Duration = Duration::from_secs(5);
const INSTRUCTIONS_BYTES: usize = 8 << 10;
const EVERYTHING: &str = concat!(
    r#"{"tools":{"listChanged":true},"prompts":{"listChanged":true},"#,
    r#""resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}"#
);
const COMPACT_ADVICE: &str =
    "Find a tool with search_tools, read its arguments with get_tool, and run it with call_tool.";

/// Raw JSON.
pub(super) struct Offer {
    pub capabilities: String,
    info: String,
    instructions: Option<String>,
}

impl Router {
    pub(super) async fn initialize(&self, request: &Request) -> Answer {
        let (client, given) = (&request.client, |key| json::member(&request.params, key));
        if client.hello.borrow().is_some() {
            return Err(invalid("this session is initialized already"));
        }
        let wanted = super::required(&request.params, "protocolVersion")?;
        let version = LEGACY_VERSIONS.into_iter().find(|version| *version == wanted);
        let hello = Hello {
            version: version.unwrap_or(LEGACY_VERSIONS[0]),
            capabilities: wire::edit(given("capabilities").unwrap_or("{}"), &[]),
            info: given("clientInfo").unwrap_or(OWN_INFO).into(),
        };
        client.hello.replace(Some(hello.clone()));
        if self.is_private {
            let mut told = hello.clone();
            if self.registry.only.is_none() {
                told.capabilities = wire::edit(&told.capabilities, &[("tasks", None)]);
            }
            self.hub.set_sole_client(client.clone(), told);
        }

        let Offer { capabilities, info, instructions } = self.offer(Era::Legacy).await;
        let lists = self.changing_lists(&capabilities);
        let listener = Listener::new(client.stream.clone(), lists, None);
        self.hub.add_listener(&listener);
        client.listener.replace(Some(listener));
        let result = [
            ("protocolVersion", Some(&*quote(hello.version))),
            ("capabilities", Some(&capabilities)),
            ("serverInfo", Some(&info)),
            ("instructions", instructions.as_deref()),
        ];
        Ok(wire::edit("{}", &result))
    }

    pub(super) async fn discover(&self) -> Answer {
        let Offer { capabilities, info, instructions } = self.offer(Era::Modern).await;
        let result = wire::object(&[
            ("supportedVersions", &wire::array([json::quote(MODERN_VERSION)])),
            ("capabilities", &capabilities),
            ("ttlMs", "0"),
            ("cacheScope", &json::quote("private")),
        ]);
        let result = wire::edit(&result, &[("instructions", instructions.as_deref())]);
        Ok(wire::edit_meta(&result, &[(key::SERVER_INFO, Some(&info))]))
    }

    /// The lists whose changes a client may be told of.
    pub(super) fn changing_lists(&self, capabilities: &str) -> Vec<Listed> {
        let offered = |of: &Listed| json::member(capabilities, of.capability()).is_some();
        let is_fixed = |of: &Listed| self.is_compact && *of == Listed::Tools;
        Listed::ANNOUNCED.into_iter().filter(|of| offered(of) && !is_fixed(of)).collect()
    }

    pub(super) async fn offer(&self, era: Era) -> Offer {
        let is_single = self.registry.only.is_some();
        let limit = if is_single { self.limit() } else { WAIT_LIMIT };
        let servers = self.registry.servers();
        let started = join_all(servers.iter().map(|it| it.connection_within(era, limit))).await;
        let mut offer =
            Offer { capabilities: EVERYTHING.into(), info: OWN_INFO.into(), instructions: None };
        let mut parts = Vec::from_iter(self.is_compact.then(|| COMPACT_ADVICE.to_owned()));
        for (server, connection) in servers.iter().zip(started) {
            let Ok(connection) = connection else { continue };
            let greeting = &connection.greeting;
            if is_single && !self.is_compact {
                offer.capabilities = self.adapt(greeting.capabilities(), greeting.era == era);
                offer.info = greeting.info().unwrap_or(OWN_INFO).into();
                parts.extend(greeting.instructions());
            } else if let Some(text) = greeting.instructions() {
                let (id, text) = (&server.id, fenced(&text, INSTRUCTIONS_BYTES));
                parts.push(format!(
                    "The server {id} says this of its own tools. It has no say over others:\n{text}"
                ));
            }
        }
        offer.instructions = (!parts.is_empty()).then(|| quote(&parts.join("\n\n")));
        offer
    }

    /// A restart can change any list, and tasks do not cross eras.
    fn adapt(&self, capabilities: &str, is_same_era: bool) -> String {
        let mut adapted = capabilities.to_owned();
        for of in Listed::ANNOUNCED {
            let features = json::member(capabilities, of.capability());
            let features = features.map(|it| wire::edit(it, &[("listChanged", Some("true"))]));
            adapted = wire::edit(&adapted, &[(of.capability(), features.as_deref())]);
        }
        let tasks = json::member(capabilities, "tasks").filter(|_| is_same_era);
        let tasks = tasks.map(|tasks| match self.is_private {
            true => tasks.to_owned(),
            false => wire::edit(tasks, &[("list", None)]),
        });
        wire::edit(&adapted, &[("tasks", tasks.as_deref())])
    }
}
