//! Joins the servers' lists into one.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::json::{self, quote};
use mcpbox_mcp::wire::{self, Answer, Era};
use tokio::time::Instant;

use super::resources::Claims;
use sha2::{Digest, Sha256};

use super::{Router, compact, invalid, no_method};
use crate::gateway::SEPARATOR;
use crate::gateway::client::Request;
use crate::gateway::upstream::{Failure, Item, List, Server};

/// How long a list waits for a server: one of several, and the only one.
const WAIT_LIMIT: Duration = Duration::from_secs(25);
const LONG_LIMIT: Duration = Duration::from_secs(50);
/// Clients close a connection over a message of 10 MiB.
const PAGE_BYTES: usize = 2 << 20;
/// A modern client that does not subscribe learns of a new server this late.
const LONGEST_TTL: Duration = Duration::from_secs(60);
/// The APIs behind many clients take no longer name for a tool.
const MAX_NAME: usize = 64;
const HASH_DIGITS: usize = 8;
const UNAVAILABLE: &str = "mcpbox/unavailable";

pub(super) struct Gathered {
    pub lists: Vec<(Rc<Server>, Rc<List>)>,
    pub failures: Vec<(Rc<Server>, Failure)>,
}

impl Router {
    pub(super) fn limit(&self) -> Duration {
        if self.registry.only.is_some() { LONG_LIMIT } else { WAIT_LIMIT }
    }

    pub(super) async fn gather(&self, era: Era, of: Listed, may_be_expired: bool) -> Gathered {
        let servers = self.registry.servers();
        let fetches =
            servers.iter().map(|it| it.list_within(era, of, self.limit(), may_be_expired));
        let fetched = join_all(fetches).await;
        let mut gathered = Gathered { lists: Vec::new(), failures: Vec::new() };
        for (server, list) in servers.into_iter().zip(fetched) {
            match list {
                Ok(list) => gathered.lists.push((server, list)),
                Err(why) => gathered.failures.push((server, why)),
            }
        }
        gathered
    }

    /// The name of a tool or prompt as clients know it.
    pub(super) fn shown_name(&self, server: &Server, name: &str) -> String {
        match self.registry.only {
            Some(_) => name.into(),
            None => [&server.id, SEPARATOR, name].concat(),
        }
    }

    /// A long name is cut, and ends with a hash of the whole, so no other tool has a say in it.
    fn listed_name(&self, server: &Server, tool: &str) -> String {
        let name = self.shown_name(server, tool);
        if name.chars().count() <= MAX_NAME || self.registry.only.is_some() {
            return name;
        }
        let start: String = name.chars().take(MAX_NAME - HASH_DIGITS - 1).collect();
        format!("{start}_{}", &hex::encode(Sha256::digest(&name))[..HASH_DIGITS])
    }

    /// The whole name of a tool that may have been listed under a cut one.
    pub(super) async fn whole_name(&self, listed: &str, era: Era) -> String {
        let may_be_cut = listed.chars().count() == MAX_NAME;
        let start: String = listed.chars().take(MAX_NAME - HASH_DIGITS - 1).collect();
        for server in self.registry.servers().iter().filter(|_| may_be_cut) {
            let own = self.shown_name(server, "");
            if (own.starts_with(&start) || start.starts_with(&own))
                && let Ok(list) = server.list_within(era, Listed::Tools, self.limit(), true).await
                && let Some(tool) =
                    list.items.iter().find(|it| self.listed_name(server, &it.key) == listed)
            {
                return self.shown_name(server, &tool.key);
            }
        }
        listed.into()
    }

    /// The definition of a tool, where it can be had without waiting long.
    pub async fn tool(&self, name: &str) -> Option<String> {
        let name = self.whole_name(name, Era::Modern).await;
        let (server, name) = self.locate(&name).ok().filter(|_| !self.is_compact)?;
        let list = server.list_within(Era::Modern, Listed::Tools, self.limit(), true).await.ok()?;
        list.find(name).map(|tool| tool.json.clone())
    }

    pub(super) async fn list(&self, request: &Request, of: Listed) -> Answer {
        if of == Listed::Tools && self.is_compact {
            return page(request, of, &compact::definitions(), LONGEST_TTL);
        }
        self.registry.reload();
        let has_cursor = json::text_member(&request.params, "cursor").is_some();
        let Gathered { lists, failures } = self.gather(request.era, of, has_cursor).await;
        if let Some(server) = self.only_server() {
            failures.first().map_or(Ok(()), |(_, why)| Err(server.unavailable(why)))?;
            let lacks_it = server.connections().iter().any(|it| !it.greeting.has(of.capability()));
            if lacks_it && of != Listed::Tools && !self.is_compact {
                return Err(no_method(of.method()));
            }
        }
        let claims = match of {
            Listed::Tools | Listed::Prompts => None,
            _ => Some(Claims::gather(self, request.era).await),
        };
        let mut items = Vec::new();
        for (server, list) in &lists {
            for item in &list.items {
                let shown = match &claims {
                    Some(claims) => claims.shown(server, &item.key),
                    None if of == Listed::Tools => self.listed_name(server, &item.key),
                    None => self.shown_name(server, &item.key),
                };
                items.push(self.adapted(item, of, &shown, request.era));
            }
        }
        let expiry =
            lists.iter().map(|(_, list)| list.expires).min().filter(|_| failures.is_empty());
        let ttl = expiry.map_or(Duration::ZERO, |at| at.saturating_duration_since(Instant::now()));
        let failures = failures.iter().map(|(it, why)| format!("{}:{}", quote(&it.id), quote(why)));
        let failures = format!("{{{}}}", failures.collect::<Vec<_>>().join(","));
        let page = page(request, of, &items, ttl.min(LONGEST_TTL))?;
        Ok(wire::edit_meta(&page, &[(UNAVAILABLE, Some(&*failures).filter(|it| *it != "{}"))]))
    }

    fn adapted<'i>(&self, item: &'i Item, of: Listed, shown: &str, era: Era) -> Cow<'i, str> {
        let (quoted, mut changes) = (quote(shown), Vec::new());
        if shown != item.key {
            changes.push((of.item_key(), Some(&*quoted)));
        }
        // Only the modern era lets a result be other than an object.
        let schema = json::member(&item.json, "outputSchema").filter(|_| era == Era::Legacy);
        if schema.is_some_and(|it| json::text_member(it, "type").as_deref() != Some("object")) {
            changes.push(("outputSchema", None));
        }
        if changes.is_empty() {
            (&item.json).into()
        } else {
            wire::edit(&item.json, &changes).into()
        }
    }
}

/// A cursor is the number of items before its page.
fn page(request: &Request, of: Listed, items: &[impl AsRef<str>], ttl: Duration) -> Answer {
    let cursor = json::text_member(&request.params, "cursor");
    let start = cursor.map_or(Some(0), |cursor| cursor.parse().ok());
    let start = start.ok_or_else(|| invalid("this cursor is not one of mcpbox's"))?;
    let (rest, mut bytes) = (items.get(start..).unwrap_or_default(), 0);
    let fits = |item: &&_| {
        let before = bytes;
        bytes += AsRef::<str>::as_ref(item).len();
        before < PAGE_BYTES
    };
    let count = rest.iter().take_while(fits).count();
    let next = (count < rest.len()).then(|| format!("\"{}\"", start + count));
    let (ttl, is_modern) = (ttl.as_millis().to_string(), request.era == Era::Modern);
    let result = [
        (of.key(), Some(&*wire::array(&rest[..count]))),
        ("nextCursor", next.as_deref()),
        ("ttlMs", is_modern.then_some(&*ttl)),
        ("cacheScope", is_modern.then_some(r#""private""#)),
    ];
    Ok(wire::edit("{}", &result))
}
