//! One configured server: started when it is needed, and started again after it fails.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use mcpbox_base::text::printable;
use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::json;
use mcpbox_mcp::wire::{Era, RpcError};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::greeting::{PROBE, start_and_greet};
use super::link::{Link, News};
use super::process::Process;
use super::slot::{Attempt, Slot, Started};
use super::{Connection, Failure, List, Subscription, child};
use crate::gateway::config::Entry;
use crate::gateway::hub::Hub;
use crate::tasks::spawn_joint;

/// Long enough for a launcher to install the package.
const START_LIMIT: Duration = Duration::from_secs(180);

pub struct Server {
    pub id: String,
    entry: RefCell<Entry>,
    hub: Rc<Hub>,
    /// By the clients' era. A server that speaks both behaves differently in each.
    slots: [Slot; 2],
    /// The slot that serves all clients, once the server has shown that it has one era.
    only: Cell<Option<Era>>,
    /// Moves when the entry changes or goes, which voids every start that is under way.
    epoch: Cell<u64>,
    is_removed: Cell<bool>,
    /// The latest URIs that its results linked to.
    pub linked: RefCell<VecDeque<String>>,
}

impl Server {
    pub fn new(id: String, entry: Entry, hub: Rc<Hub>) -> Rc<Self> {
        let (slots, only, epoch, is_removed, linked) = Default::default();
        Rc::new(Self { id, entry: entry.into(), hub, slots, only, epoch, is_removed, linked })
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.entry.borrow().timeout
    }

    /// Gives whether that changed anything.
    pub fn update(self: &Rc<Self>, entry: &Entry) -> bool {
        if *self.entry.borrow() == *entry {
            return false;
        }
        self.entry.replace(entry.clone());
        self.stop("its entry in servers.json changed");
        for era in [Era::Legacy, Era::Modern] {
            if !self.slot(era).subscribed().is_empty() {
                let _ = self.attempt(era);
            }
        }
        true
    }

    pub fn remove(&self, why: &str) {
        self.is_removed.set(true);
        self.stop(why);
    }

    fn stop(&self, why: &str) {
        self.epoch.update(|epoch| epoch + 1);
        self.only.set(None);
        for slot in &self.slots {
            slot.reset();
            slot.link().inspect(|link| link.close(why));
            slot.link.borrow_mut().take_if(|link| link.process.news.stopped().is_some());
        }
    }

    pub async fn connection(self: &Rc<Self>, era: Era) -> Started {
        self.attempt(era)?.outcome.await
    }

    /// For one use: the list that its start has just fetched.
    pub async fn tools(self: &Rc<Self>) -> Result<Rc<List>, Failure> {
        self.connection(Era::Legacy).await?.fetch(Listed::Tools, true).outcome.await
    }

    /// Those that are up, without starting any.
    pub fn connections(&self) -> Vec<Rc<Connection>> {
        self.slots.iter().filter_map(Slot::connection).collect()
    }

    /// Waits until `limit` after the start began, so that one slow server delays clients once.
    pub async fn connection_within(self: &Rc<Self>, era: Era, limit: Duration) -> Started {
        let failed_last = self.serving(era).failed_start();
        let started = match (self.attempt(era), failed_last) {
            (Err(why), _) | (_, Some(why)) => Err(why),
            (Ok(Attempt { began, outcome }), None) => {
                let started = timeout_at(began + limit, outcome).await;
                started.unwrap_or_else(|_| Err("it is still starting".into()))
            }
        };
        started.inspect_err(|_| self.serving(era).owes_notice.set(true))
    }

    /// Clients are told when a list that came too late for them is there.
    pub async fn list_within(
        self: &Rc<Self>,
        era: Era,
        of: Listed,
        limit: Duration,
        may_be_expired: bool,
    ) -> Result<Rc<List>, Failure> {
        let fetch = self.connection_within(era, limit).await?.fetch(of, may_be_expired);
        let fetched = timeout_at(fetch.began + limit, fetch.outcome.clone()).await;
        let list = fetched.unwrap_or_else(|_| {
            let hub = self.hub.clone();
            spawn_local(async move { fetch.outcome.await.map(|_| hub.announce(of)) });
            Err(format!("it has not answered {} yet", of.method()).into())
        });
        list.inspect_err(|why| self.hub.report(format!("no {} from {}: {why}", of.key(), self.id)))
    }

    pub async fn subscribe(
        self: &Rc<Self>,
        era: Era,
        uri: &str,
    ) -> Result<Rc<Subscription>, RpcError> {
        let connection = self.connection(era).await.map_err(|why| self.unavailable(&why))?;
        let slot = self.serving(era);
        let subscription = slot.subscribed().into_iter().find(|it| it.uri == uri);
        let subscription = subscription.unwrap_or_else(|| {
            let new = Rc::new(Subscription::new(uri));
            slot.subscriptions.borrow_mut().push(Rc::downgrade(&new));
            new
        });
        subscription.hold(&connection).await.map(|_| subscription)
    }

    pub fn unavailable(&self, why: &str) -> RpcError {
        RpcError::failed(format!("the server {} is not available: {why}", self.id))
    }

    fn slot(&self, era: Era) -> &Slot {
        &self.slots[era as usize]
    }

    /// The slot that serves clients of this era.
    fn serving(&self, era: Era) -> &Slot {
        self.slot(self.only.get().unwrap_or(era))
    }

    /// The start that is under way or has worked, or else a new one.
    fn attempt(self: &Rc<Self>, era: Era) -> Result<Attempt, Failure> {
        if self.is_removed.get() {
            return Err("it was removed".into());
        }
        if let Some(why) = self.slots.iter().find_map(|slot| slot.link()?.process.news.stopped()) {
            return Err(format!(
                "{why}, and stays stopped until its entry changes or mcpbox starts again"
            )
            .into());
        }
        let era = self.only.get().unwrap_or(era);
        let slot = self.slot(era);
        if let Some(attempt) = slot.good_attempt() {
            return Ok(attempt);
        }
        let (due, now) = (slot.next_start()?, Instant::now());
        let outcome = spawn_joint(self.clone().start(era, due, self.epoch.get()));
        Ok(slot.attempt.borrow_mut().insert(Attempt { began: now, outcome }).clone())
    }

    async fn start(self: Rc<Self>, era: Era, due: Option<Instant>, epoch: u64) -> Started {
        let slot = self.slot(era);
        if let Some(due) = due {
            sleep_until(due).await;
        }
        let outcome = timeout(START_LIMIT, self.connect(era, epoch)).await;
        let outcome = outcome.unwrap_or_else(|_| Err("it did not finish starting in time".into()));
        if epoch != self.epoch.get() {
            return outcome.and(Err("it was changed or removed while it started".into()));
        }
        let connection = outcome.inspect_err(|why| self.start_failed(era, why))?;
        if connection.era() != era && self.only.get().is_none() {
            let other = connection.era();
            if self.slot(other).attempt.borrow().is_some() {
                self.only.set(Some(other));
                connection.link.close("another process serves this era too");
                return self.attempt(other)?.outcome.await;
            }
            self.only.set(Some(era));
        }
        slot.subscribed().iter().for_each(|subscription| drop(subscription.hold(&connection)));
        slot.note_start();
        if slot.owes_notice.take() {
            self.hub.announce_all();
        }
        Ok(connection)
    }

    /// A first start and a restart are the same: the tools are listed, which checks them.
    async fn connect(self: &Rc<Self>, era: Era, epoch: u64) -> Started {
        let (hello, start) = (self.hub.hello(), async || self.spawn(era, epoch).await);
        let (link, greeting) = start_and_greet(start, era, &hello, PROBE).await?;
        if greeting.era == Era::Legacy
            && json::text_member(&greeting.result, "protocolVersion").is_none()
        {
            return Err("its answer to initialize has no protocolVersion".into());
        }
        let connection = Connection::new(link, greeting, hello, self.hub.reserved);
        connection.fetch(Listed::Tools, false).outcome.await?;
        if connection.is_alive() {
            Ok(connection)
        } else {
            Err(connection.link.ended().await.into())
        }
    }

    async fn spawn(self: &Rc<Self>, era: Era, epoch: u64) -> Result<Rc<Link>, Failure> {
        let slot = self.slot(era);
        if let Some(before) = slot.link() {
            before.ended().await;
            before.process.news.stopped().map_or(Ok(()), Err)?;
        }
        if epoch != self.epoch.get() {
            return Err("it was changed or removed".into());
        }
        let command = child::command(&self.id, &self.entry.borrow(), self.hub.behind);
        let process = command.and_then(|command| Process::start(&self.id, command, &self.hub));
        let process = process.map_err(|error| printable(&format!("{error:#}")).into_owned())?;
        let this = Rc::downgrade(self);
        let link = Link::start(process, &self.hub, move |news| {
            this.upgrade().inspect(|this| this.hear(era, epoch, news));
        });
        slot.link.replace(Some(link.clone()));
        Ok(link)
    }

    fn hear(self: &Rc<Self>, era: Era, epoch: u64, news: News<'_>) {
        let slot = self.slot(era);
        match news {
            // No client has seen the list of a server that is still starting.
            News::Changed(of) if slot.has_started() => self.hub.announce(of),
            News::Notice { method: "notifications/resources/updated", params } => {
                self.hub.resource_updated(&slot.subscribed(), params);
            }
            News::Notice { method, params } => self.hub.tell_sole_client(method, params),
            News::Question(question) => self.hub.ask_sole_client(question),
            News::Ended if epoch == self.epoch.get() && slot.has_started() => self.crashed(era),
            News::Changed(_) | News::Ended => {}
        }
    }

    fn start_failed(self: &Rc<Self>, era: Era, why: &Failure) {
        let slot = self.slot(era);
        slot.link().inspect(|link| link.close(why));
        let (is_news, was_up) = (slot.failed_start().as_ref() != Some(why), slot.has_crashed());
        slot.back_off(why.clone(), true);
        if is_news {
            self.hub.report(format!("the server {} failed to start: {why}", self.id));
        }
        if was_up {
            self.hub.announce_all();
        }
        self.retry_unasked(era);
    }

    fn crashed(self: &Rc<Self>, era: Era) {
        let slot = self.slot(era);
        slot.owes_notice.set(true);
        slot.back_off("it keeps stopping".into(), false);
        if let Some(link) = slot.link() {
            let (hub, id) = (self.hub.clone(), self.id.clone());
            spawn_local(async move {
                hub.report(format!("the server {id} stopped: {}", link.ended().await));
            });
        }
        self.retry_unasked(era);
    }

    /// No request may come to start a server that clients think is absent, or only listen to.
    fn retry_unasked(self: &Rc<Self>, era: Era) {
        let (this, epoch) = (Rc::downgrade(self), self.epoch.get());
        let Some(due) = self.slot(era).unasked_retry_at() else { return };
        spawn_local(async move {
            sleep_until(due).await;
            let Some(this) = this.upgrade().filter(|this| this.epoch.get() == epoch) else {
                return;
            };
            let slot = this.slot(era);
            let is_missed = slot.failed_start().is_some() && slot.owes_notice.get();
            if is_missed || !slot.subscribed().is_empty() {
                let _ = this.attempt(era);
            }
        });
    }
}
