//! OTLP over HTTP, in protobuf.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use mcpbox_base::stderr::say;
use mcpbox_base::variables::expand;
use prost::Message;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::redirect::Policy;
use url::Url;

use super::proto::{Export, Exported, Resource, ResourceItems, Scope, ScopeItems, attribute};
use super::queue::Queue;
use crate::web;

const GATHERING: Duration = Duration::from_millis(200);
const REQUEST_LIMIT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub enum Signal {
    Logs,
    Spans,
}

pub struct Collector {
    client: reqwest::Client,
    base: String,
    resource: Resource,
}

enum Failure {
    /// With how long the collector asks to be left alone.
    Passing(String, Option<Duration>),
    Lasting(String),
}

impl Collector {
    pub fn new(url: &Url, headers: &[(String, String)]) -> Result<Self> {
        let headers = headers.iter().map(|(name, value)| Ok((name.clone(), expand(value)?)));
        let headers = headers.collect::<Result<Vec<_>>>().and_then(|it| web::header_map(&it));
        let client = web::client_for(url).default_headers(headers.context("in otlp_headers")?);
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let facts = [
            ("service.name", "mcpbox"),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("host.name", &host),
        ];
        Ok(Self {
            client: client
                .timeout(REQUEST_LIMIT)
                .redirect(Policy::none())
                .build()
                .context("cannot set up TLS")?,
            base: url.as_str().trim_end_matches('/').into(),
            resource: Resource {
                attributes: facts.map(|(name, it)| attribute(name, it.to_owned())).into(),
            },
        })
    }

    /// Sends the queue's items for ever, in order. A batch is retried until it is taken or refused.
    pub async fn export(&self, queue: &Queue, signal: Signal) {
        let (mut pause, mut is_failing) = (FIRST_PAUSE, false);
        loop {
            queue.wait_for_items().await;
            queue.gather(GATHERING).await;
            let batch = queue.batch();
            let count = batch.len();
            let outcome = self.post(signal, batch).await;
            if let (Err(Failure::Passing(why, _) | Failure::Lasting(why)), false) =
                (&outcome, is_failing)
            {
                say(format!("cannot export to the collector: {why}"));
            }
            is_failing = outcome.is_err();
            let rejected = match outcome {
                Ok(rejected) => rejected.min(count as u64),
                Err(Failure::Lasting(_)) => count as u64,
                Err(Failure::Passing(_, asked)) => {
                    queue.pause(asked.unwrap_or_default().clamp(pause, 4 * LONGEST_PAUSE)).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                    continue;
                }
            };
            queue.dropped.inc_by(rejected);
            queue.remove(count);
            pause = FIRST_PAUSE;
        }
    }

    /// Gives how many items the collector rejected.
    async fn post(&self, signal: Signal, items: Vec<Bytes>) -> Result<u64, Failure> {
        let scope_items = Some(ScopeItems { scope: Some(Scope { name: "mcpbox".into() }), items });
        let resource_items =
            Some(ResourceItems { resource: Some(self.resource.clone()), scope_items });
        let path = if matches!(signal, Signal::Logs) { "logs" } else { "traces" };
        let request = self.client.post(format!("{}/v1/{path}", self.base));
        let request = request.header(CONTENT_TYPE, "application/x-protobuf");
        let sent = request.body(Export { resource_items }.encode_to_vec()).send().await;
        let cause = |error: reqwest::Error| anyhow!(error.without_url()).root_cause().to_string();
        let mut response = sent.map_err(|error| Failure::Passing(cause(error), None))?;
        let why = format!("it answered HTTP {}", response.status());
        match response.status().as_u16() {
            200..300 => {
                let body = response.chunk().await.ok().flatten().unwrap_or_default();
                Ok(Exported::decode(body)
                    .ok()
                    .and_then(|it| it.partial_success)
                    .map_or(0, |it| it.rejected))
            }
            429 | 502..=504 => {
                let seconds = response
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|it| it.to_str().ok()?.parse().ok());
                Err(Failure::Passing(why, seconds.map(Duration::from_secs)))
            }
            _ => Err(Failure::Lasting(why)),
        }
    }
}
