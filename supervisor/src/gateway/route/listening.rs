//! Clients' subscriptions, in both eras.

use mcpbox_mcp::json;
use mcpbox_mcp::wire::{Answer, Era, RpcError};

use super::{Router, invalid, required};
use crate::gateway::client::{Listener, Request};

impl Router {
    pub(super) async fn subscribe(&self, request: &Request) -> Answer {
        let listener = request.client.listener.borrow().clone();
        let listener = listener.ok_or_else(|| invalid("initialize must come first"))?;
        self.add_resource(&listener, Era::Legacy, &required(&request.params, "uri")?).await?;
        Ok("{}".into())
    }

    async fn add_resource(&self, listener: &Listener, era: Era, uri: &str) -> Result<(), RpcError> {
        let limit = Listener::MAX_RESOURCES;
        if listener.resources.borrow().len() >= limit {
            return Err(invalid(format!("the limit of {limit} subscriptions is reached")));
        }
        let (server, inner) = self.owner_of(era, uri).await?;
        let subscription = server.subscribe(era, inner).await?;
        listener.resources.borrow_mut().insert(uri.into(), subscription);
        Ok(())
    }

    /// Never answered: it ends when the client cancels it.
    pub(super) async fn listen(&self, request: &Request) -> Answer {
        let filter =
            json::member(&request.params, "notifications").filter(|it| it.starts_with('{'));
        let filter = filter.ok_or_else(|| invalid("`notifications` is needed, as an object"))?;
        let mut lists = self.changing_lists(&self.offer(Era::Modern).await.capabilities);
        let flag = |of: &mcpbox_mcp::guard::Listed| format!("{}ListChanged", of.key());
        lists.retain(|of| json::member(filter, &flag(of)) == Some("true"));
        let mut granted = serde_json::Value::from_iter(lists.iter().map(|of| (flag(of), true)));

        let listener = Listener::new(request.out.clone(), lists, Some(request.id.clone()));
        let wanted = json::items(json::member(filter, "resourceSubscriptions").unwrap_or_default());
        let mut uris = Vec::new();
        for uri in wanted.filter_map(json::text).take(Listener::MAX_RESOURCES) {
            if self.add_resource(&listener, Era::Modern, &uri).await.is_ok() {
                uris.push(uri);
            }
        }
        if !uris.is_empty() {
            granted["resourceSubscriptions"] = uris.into();
        }
        let granted = serde_json::json!({ "notifications": granted }).to_string();
        listener.tell("notifications/subscriptions/acknowledged", &granted);
        self.hub.add_listener(&listener);
        std::future::pending().await
    }
}

pub(super) fn unsubscribe(request: &Request) -> Answer {
    let uri = required(&request.params, "uri")?;
    if let Some(listener) = &*request.client.listener.borrow() {
        listener.resources.borrow_mut().remove(&uri);
    }
    Ok("{}".into())
}
