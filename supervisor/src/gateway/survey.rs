//! Asks a server for everything that it defines, for `scan` and for `install --verify`.

use std::cell::RefCell;
use std::collections::HashSet;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcpbox_inspect::scan::catalog::{Catalog, MAX_BYTES, brief};
use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::wire::{self, Era, METHOD_NOT_FOUND};
use mcpbox_mcp::{json, next_cursor};
use tokio::time::timeout;

use super::hub::Hub;
use super::upstream::{Failure, Link, Process, start_and_greet};

/// An older server may never answer `server/discover`.
const PROBE: Duration = Duration::from_secs(10);

pub struct Survey<'a> {
    /// Starts the server, confined.
    pub command: &'a dyn Fn() -> Result<Command>,
    /// How long to wait for each answer.
    pub timeout: Duration,
    /// Follows the error for a silent server.
    pub advice: &'a str,
    pub max_pages: usize,
}

impl Survey<'_> {
    /// Also gives the process that was asked last.
    pub fn run(self) -> (Result<Catalog>, Option<u32>) {
        let last = RefCell::new(None::<Rc<Link>>);
        let catalog = crate::tasks::run(async {
            let hub = Hub::new(None, &[]);
            let start = async || {
                let process =
                    (self.command)().and_then(|command| Process::start("", command, &hub));
                let process = process.map_err(|error| Failure::from(format!("{error:#}")))?;
                let link = Link::start(process, &hub, |_| {});
                last.replace(Some(link.clone())).inspect(|before| before.process.stop());
                Ok(link)
            };
            let catalog = self.list_all(start, &hub).await;
            last.borrow().iter().for_each(|link| link.process.stop());
            hub.all_reaped().await;
            catalog
        });
        (catalog, last.take().map(|link| link.process.pid.as_raw().cast_unsigned()))
    }

    async fn list_all(
        &self,
        start: impl AsyncFnMut() -> Result<Rc<Link>, Failure>,
        hub: &Hub,
    ) -> Result<Catalog> {
        let (hello, probe) = (hub.hello(), PROBE.min(self.timeout));
        let greeted =
            timeout(probe + self.timeout, start_and_greet(start, Era::Modern, &hello, probe));
        let (link, greeting) = (greeted.await.map_err(|_| self.silence("initialize"))?)
            .map_err(|why| anyhow!("the server did not start: {why}"))?;
        let params =
            if greeting.era == Era::Modern { hello.stamp("{}", None) } else { "{}".into() };
        let (mut catalog, mut bytes) = (Catalog::default(), 0);
        catalog.add_result(serde_json::from_str(&greeting.result)?)?;
        // A client may ask for tools that were never announced.
        let is_announced = |of: Listed| greeting.has(of.capability());
        for of in Listed::ALL.into_iter().filter(|&of| of == Listed::Tools || is_announced(of)) {
            let (method, key, mut params) = (of.method(), of.key(), params.clone());
            let mut cursors = HashSet::new();
            loop {
                let answer = timeout(self.timeout, link.ask(method, &params)).await;
                let page = match answer.map_err(|_| self.silence(method))? {
                    Ok(page) => page,
                    Err(_) if !link.is_alive() => {
                        bail!(
                            "the server ended before it answered {method}: {}",
                            link.ended().await
                        )
                    }
                    Err(error) => {
                        let code = error.code().unwrap_or_default();
                        if cursors.is_empty() && (code == METHOD_NOT_FOUND || !is_announced(of)) {
                            break;
                        }
                        bail!(
                            "the server answered {method} with error {code}: {}",
                            brief(&error.message())
                        )
                    }
                };
                bytes += page.len();
                ensure!(bytes <= MAX_BYTES, "the server sent more than the limit of 64 MiB");
                let has_list = json::member(&page, key).is_some_and(|list| list.starts_with('['));
                ensure!(has_list, "the answer to {method} has no `{key}` array");
                let added = serde_json::from_str(&page)
                    .map_err(Into::into)
                    .and_then(|it| catalog.add_result(it));
                added.with_context(|| format!("the answer to {method}"))?;
                let Some(cursor) = next_cursor(&page).map(|it| json::quote(&it)) else { break };
                params = wire::edit(&params, &[("cursor", Some(&cursor))]);
                ensure!(cursors.insert(cursor), "{method} repeats a cursor");
                let limit = self.max_pages;
                ensure!(cursors.len() < limit, "{method} has more than the limit of {limit} pages");
            }
        }
        Ok(catalog)
    }

    fn silence(&self, method: &str) -> anyhow::Error {
        anyhow!("the server did not answer {method} in time{}", self.advice)
    }
}
