//! Finds the server of a URI.
//!
//! URIs pass unchanged, since results refer to them. One that several servers claim is shown as
//! `mcpbox://ID/URI`, so that no server can take another's reads by listing its URIs.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use mcpbox_mcp::excerpt;
use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::json::{self, quote};
use mcpbox_mcp::wire::{self, Answer, Era, INVALID_PARAMS, RESOURCE_NOT_FOUND, RpcError};
use memchr::memmem::Finder;

use super::{Router, forward, invalid, required};
use crate::gateway::client::Request;
use crate::gateway::upstream::{List, Server};

const SCHEME: &str = "mcpbox://";
const LINKS_KEPT: usize = 1024;
const MAX_LINK_BYTES: usize = 2048;
/// Of each server. Every listed URI is tried against each.
const TEMPLATES_TRIED: usize = 256;

pub(super) struct Claims {
    listed: HashMap<String, Vec<Rc<Server>>>,
    templates: Vec<(Rc<Server>, Rc<List>)>,
    is_single: bool,
}

impl Claims {
    pub async fn gather(router: &Router, era: Era) -> Self {
        let is_single = router.registry.only.is_some();
        let mut claims = Self { listed: HashMap::new(), templates: Vec::new(), is_single };
        if is_single {
            return claims;
        }
        let (resources, templates) = tokio::join!(
            router.gather(era, Listed::Resources, true),
            router.gather(era, Listed::ResourceTemplates, true),
        );
        for (server, list) in resources.lists.iter().chain(&templates.lists) {
            for uri in list.keys() {
                claims.listed.entry(uri.into()).or_default().push(server.clone());
            }
        }
        Self { templates: templates.lists, ..claims }
    }

    fn claimants(&self, uri: &str) -> Vec<Rc<Server>> {
        let mut servers = self.listed.get(uri).cloned().unwrap_or_default();
        let matches = |list: &List| list.keys().take(TEMPLATES_TRIED).any(|it| fits(it, uri));
        servers.extend(self.templates.iter().filter(|it| matches(&it.1)).map(|it| it.0.clone()));
        servers.sort_by(|a, b| a.id.cmp(&b.id));
        servers.dedup_by(|a, b| Rc::ptr_eq(a, b));
        servers
    }

    pub fn shown(&self, server: &Server, uri: &str) -> String {
        let is_plain = !uri.starts_with(SCHEME) && self.claimants(uri).len() <= 1;
        if self.is_single || is_plain { uri.into() } else { qualified(server, uri) }
    }
}

fn qualified(server: &Server, uri: &str) -> String {
    format!("{SCHEME}{}/{uri}", server.id)
}

/// Whether the template's fixed parts come in the URI, in order.
fn fits(template: &str, uri: &str) -> bool {
    let mut parts = template.split('{');
    let Some(mut rest) = uri.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let mut fixed = parts.map(|part| part.split_once('}').map_or(part, |(_, after)| after));
    let Some(last) = fixed.next_back() else { return rest.is_empty() };
    for part in fixed {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}

/// A result may link to a resource that is in no list.
pub(super) fn note_links(server: &Server, result: &str) {
    if !may_link(result) {
        return;
    }
    let mut linked = server.linked.borrow_mut();
    for block in json::items(json::member(result, "content").unwrap_or_default()) {
        let uri = json::text_member(json::member(block, "resource").unwrap_or(block), "uri");
        if let Some(uri) = uri.filter(|uri| uri.len() <= MAX_LINK_BYTES) {
            linked.push_front(uri.into());
            linked.truncate(LINKS_KEPT);
        }
    }
}

fn may_link(result: &str) -> bool {
    static MENTION: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("\"resource"));
    MENTION.find(result.as_bytes()).is_some()
}

impl Router {
    /// The server, and the URI as it knows it.
    pub(super) async fn owner_of<'u>(
        &self,
        era: Era,
        uri: &'u str,
    ) -> Result<(Rc<Server>, &'u str), RpcError> {
        let not_found = || {
            let code = if era == Era::Modern { INVALID_PARAMS } else { RESOURCE_NOT_FOUND };
            let data = wire::object(&[("uri", &quote(uri))]);
            RpcError::own(code, "no server has this resource").with("data", &data)
        };
        let named = uri.strip_prefix(SCHEME).and_then(|rest| rest.split_once('/'));
        if let Some((id, inner)) = self.registry.only.as_deref().map(|id| (id, uri)).or(named) {
            return Ok((self.registry.get(id).ok_or_else(not_found)?, inner));
        }
        let mut servers = Claims::gather(self, era).await.claimants(uri);
        if servers.is_empty() {
            servers = self.registry.servers();
            servers.retain(|server| server.linked.borrow().iter().any(|linked| linked == uri));
        }
        match &servers[..] {
            [] => Err(not_found()),
            [server] => Ok((server.clone(), uri)),
            several => {
                let choices: Vec<_> =
                    several.iter().map(|it| qualified(it, &excerpt(uri))).collect();
                Err(invalid(format!("several servers have this URI: use {}", choices.join(" or "))))
            }
        }
    }

    pub(super) async fn read(&self, request: &Request) -> Answer {
        let uri = required(&request.params, "uri")?;
        let (server, inner) = self.owner_of(request.era, &uri).await?;
        let params = wire::edit(&request.params, &[("uri", Some(&quote(inner)))]);
        let result = forward(&server, request, &params, &self.parked).await?;
        let Some(contents) = json::member(&result, "contents").filter(|_| inner != uri) else {
            return Ok(result);
        };
        let contents = json::items(contents).map(|part| {
            let uri = json::text_member(part, "uri").map(|uri| quote(&qualified(&server, &uri)));
            wire::edit(part, &[("uri", uri.as_deref())])
        });
        Ok(wire::edit(&result, &[("contents", Some(&wire::array(contents)))]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_fits_a_template_by_its_fixed_parts() {
        assert!(fits("db://{table}/rows/{id}.json", "db://users/rows/7.json"));
        assert!(fits("file:///{+path}", "file:///a/b") && fits("a://x", "a://x"));
        assert!(!fits("db://{table}/rows", "db://users/columns") && !fits("a://x", "a://xy"));
        assert!(!fits("db://{a}/x{b}/x", "db://1/x") && !fits("db://{a}", "web://1"));
    }
}
