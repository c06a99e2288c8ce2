//! A server's lists, cached until their generation moves or they expire.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use mcpbox_base::text::{cut, printable};
use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::json;
use mcpbox_mcp::wire::{self, Cause, Era, METHOD_NOT_FOUND, key};
use tokio::time::{Instant, sleep_until, timeout};

use super::Failure;
use super::connection::Connection;
use super::link::News;
use crate::tasks::{Joint, Owned, spawn_joint, spawn_owned};

const FETCH_LIMIT: Duration = Duration::from_secs(60);
const MAX_BYTES: usize = 64 << 20;
/// For a legacy server that promises no change notices, and for one that does.
const SHORT_LIFE: Duration = Duration::from_secs(60);
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);
const FAILURE_LIFE: Duration = Duration::from_secs(2);
const SOONEST_RECHECK: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
pub struct Item {
    /// Its name, URI or URI template.
    pub key: String,
    pub json: String,
}

pub struct List {
    pub items: Vec<Item>,
    /// The tools that `exec` left out, and those that it would ask about.
    pub hidden: Vec<String>,
    pub asked: Vec<String>,
    pub expires: Instant,
}

impl List {
    pub fn find(&self, key: &str) -> Option<&Item> {
        self.items.iter().find(|item| item.key == key)
    }

    /// Whether the server has it, even if it is hidden.
    pub fn knows(&self, key: &str) -> bool {
        self.find(key).is_some() || self.hidden.iter().any(|hidden| hidden == key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.items.iter().map(|item| &*item.key)
    }
}

#[derive(Clone)]
pub struct Fetch {
    pub began: Instant,
    pub outcome: Joint<Result<Rc<List>, Failure>>,
    /// `None` while it waits for the fetch before it.
    generation: Rc<Cell<Option<u64>>>,
}

#[derive(Default)]
pub struct Cache {
    fetch: RefCell<Option<Fetch>>,
    recheck: Cell<Option<Owned>>,
}

impl Connection {
    /// The cached list, or the fetch that is under way, or a new one.
    pub fn fetch(self: &Rc<Self>, of: Listed, may_be_expired: bool) -> Fetch {
        let now = Instant::now();
        let is_current = |fetch: &Fetch| {
            fetch.generation.get().is_none_or(|generation| generation == self.link.generation(of))
                && match fetch.outcome.peek() {
                    None => true,
                    Some(Ok(list)) => may_be_expired || now < list.expires,
                    Some(Err(_)) => now < fetch.began + FAILURE_LIFE,
                }
        };
        let cached = self.lists[of as usize].fetch.borrow().clone();
        cached.filter(is_current).unwrap_or_else(|| self.refetch(of, true))
    }

    fn refetch(self: &Rc<Self>, of: Listed, is_wanted: bool) -> Fetch {
        let cache = &self.lists[of as usize].fetch;
        let (before, generation) = (cache.take(), Rc::new(Cell::new(None)));
        let (this, mine) = (self.clone(), generation.clone());
        let outcome = spawn_joint(async move {
            // `exec` follows one pass through a list at a time.
            let before = match before {
                Some(fetch) => Some((fetch.outcome.await, fetch.generation.get())),
                None => None,
            };
            mine.set(Some(this.link.generation(of)));
            let fetched = timeout(FETCH_LIMIT, this.all_pages(of)).await;
            let silence = || Failure::from(format!("it did not answer {} in time", of.method()));
            let list = Rc::new(fetched.map_err(|_| silence())??);
            if let Some((Ok(old), generation)) = before
                && generation == mine.get()
                && old.items != list.items
            {
                (this.link.tell)(News::Changed(of));
            }
            if is_wanted && list.expires > Instant::now() {
                this.recheck_at(of, list.expires);
            }
            Ok(list)
        });
        let fetch = Fetch { began: Instant::now(), outcome, generation };
        cache.replace(Some(fetch.clone()));
        fetch
    }

    /// Once for each list that a client got, so that it hears of a change and no server is polled.
    fn recheck_at(self: &Rc<Self>, of: Listed, expiry: Instant) {
        let (this, due) = (Rc::downgrade(self), expiry.max(Instant::now() + SOONEST_RECHECK));
        self.lists[of as usize].recheck.set(Some(spawn_owned(async move {
            sleep_until(due).await;
            if let Some(this) = this.upgrade().filter(|this| this.is_alive()) {
                this.refetch(of, false);
            }
        })));
    }

    async fn all_pages(&self, of: Listed) -> Result<List, Failure> {
        let is_announced = self.greeting.has_feature(of.capability(), "listChanged");
        let life =
            if is_announced || self.era() == Era::Modern { LONGEST_LIFE } else { SHORT_LIFE };
        let (items, hidden, asked) = Default::default();
        let mut list = List { items, hidden, asked, expires: Instant::now() + life };
        // A server that declares nothing at all may still have tools.
        let is_silent =
            of == Listed::Tools && json::members(self.greeting.capabilities()).count() == 0;
        if !self.greeting.has(of.capability()) && !is_silent {
            return Ok(list);
        }
        let (mut cursor, mut bytes) = (None::<String>, 0);
        loop {
            let params = self.own_params(&wire::edit("{}", &[("cursor", cursor.as_deref())]));
            let page = match self.link.ask(of.method(), &params).await {
                Ok(page) => page,
                Err(error) if cursor.is_none() && error.code() == Some(METHOD_NOT_FOUND) => break,
                Err(error) => {
                    let said = printable(&cut(&error.message(), 600)).into_owned();
                    return Err(match error.caused_by(Cause::RefusedResponse) {
                        Some(why) => self.reject(of, &printable(&cut(why, 600))),
                        None => format!("it answered {} with: {said}", of.method()).into(),
                    });
                }
            };
            bytes += page.len();
            if bytes > MAX_BYTES {
                return Err(self.reject(of, "its list is longer than the limit of 64 MiB"));
            }
            self.add_page(of, &page, &mut list);
            cursor = json::text_member(&page, "nextCursor")
                .filter(|next| !next.is_empty())
                .map(|next| json::quote(&next));
            if cursor.is_none() {
                break;
            }
        }
        match self.reserved.iter().find(|name| of == Listed::Tools && list.find(name).is_some()) {
            Some(name) => {
                Err(self.reject(of, &format!("its tool {name} collides with mcpbox's own")))
            }
            None => Ok(list),
        }
    }

    fn add_page(&self, of: Listed, page: &str, list: &mut List) {
        let items = json::items(json::member(page, of.key()).unwrap_or_default());
        list.items.extend(items.filter_map(|item| {
            Some(Item { key: json::text_member(item, of.item_key())?.into(), json: item.into() })
        }));
        for (key, names) in [(key::HIDDEN, &mut list.hidden), (key::ASKED, &mut list.asked)] {
            let given = json::items(wire::meta(page, key).unwrap_or_default());
            names.extend(given.filter_map(json::text).map(String::from));
        }
        if self.era() == Era::Modern {
            let ttl = json::member(page, "ttlMs").and_then(|ttl| ttl.parse().ok()).unwrap_or(0);
            let life = Duration::from_millis(ttl).min(LONGEST_LIFE);
            list.expires = list.expires.min(Instant::now() + life);
        }
    }

    /// A server whose tools fail a check is closed. Its other lists only go missing.
    fn reject(&self, of: Listed, why: &str) -> Failure {
        if of == Listed::Tools {
            self.link.close(why);
        }
        why.into()
    }
}
