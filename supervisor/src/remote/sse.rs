//! The HTTP+SSE transport of revision 2024-11-05: one stream down, and POSTs up.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use mcpbox_mcp::wire::{self, METHOD_NOT_FOUND, RpcError};
use reqwest::Method;
use reqwest::header::HeaderMap;
use tokio::time::timeout;
use url::Url;

use super::body::{Events, body_of, events_of};
use super::bridge::{Bridge, Outgoing};
use super::http::is_event_stream;
use crate::tasks::spawn_owned;

const ENDPOINT_LIMIT: Duration = Duration::from_secs(30);

impl Bridge {
    pub(super) async fn open_event_stream(self: &Rc<Self>) -> Result<()> {
        let opened = timeout(ENDPOINT_LIMIT, self.find_endpoint()).await.ok();
        let (endpoint, mut events) =
            opened.context("the server sent no `endpoint` event in 30 s")??;
        let this = self.clone();
        let listening = spawn_owned(async move {
            while let Some(Ok(event)) = events.next().await {
                this.deliver_event(&event).await;
            }
            this.renewal.note_loss();
            this.abandon_all();
        });
        let mut session = self.session.borrow_mut();
        (session.endpoint, session.listening) = (Some(endpoint), Some(listening));
        Ok(())
    }

    async fn find_endpoint(&self) -> Result<(Url, Events)> {
        let url = &self.http.url;
        let response = self.http.send(Method::GET, url, HeaderMap::new(), None).await?;
        if !is_event_stream(&response) {
            let error = self.http.unexpected(response.status(), &body_of(response).await?);
            return Err(error.context("there is no event stream"));
        }
        let mut events = events_of(response);
        while let Some(event) = events.next().await.transpose()? {
            if event.event.as_deref() == Some("endpoint") {
                let endpoint = url.join(event.data.as_deref().unwrap_or_default().trim());
                let endpoint = endpoint.context("the server's `endpoint` is not a URL")?;
                let origin = endpoint.origin();
                ensure!(
                    origin == url.origin(),
                    "the server's `endpoint` is on another origin, {}, which is refused",
                    origin.ascii_serialization()
                );
                return Ok((endpoint, events));
            }
        }
        bail!("the stream ended without an `endpoint` event")
    }

    /// Ends only with an error: the response comes on the stream.
    pub(super) async fn carry_by_sse(
        &self,
        Outgoing { id, method, params }: Outgoing<'_>,
    ) -> Result<()> {
        if self.session.borrow().endpoint.is_none() {
            let why = "mcpbox: over HTTP+SSE, initialize comes first";
            self.answer(id, Err(RpcError::new(METHOD_NOT_FOUND, why)));
            return Ok(());
        }
        self.post_plainly(&wire::request(id, method, params)).await?;
        std::future::pending().await
    }
}
