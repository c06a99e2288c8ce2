//! The servers that `serve` offers, kept in step with `servers.json`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::stderr::say;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::net::unix::pipe::Receiver;
use tokio::time::sleep;

use super::config::{self, Config, Sources};
use super::hub::Hub;
use super::upstream::Server;

/// An editor's save is several steps.
const SETTLING: Duration = Duration::from_millis(100);
/// Where there is no inotify.
const POLLING: Duration = Duration::from_secs(2);

pub struct Registry {
    /// With `--server`, its ID.
    pub only: Option<String>,
    dirs: Dirs,
    hub: Rc<Hub>,
    servers: RefCell<BTreeMap<String, Rc<Server>>>,
    /// The entries that were left out of the file in force.
    problems: RefCell<BTreeMap<String, String>>,
    /// What was last read, good or bad, so that each version is judged once.
    last_read: RefCell<Result<Sources, String>>,
}

impl Registry {
    pub fn open(dirs: Dirs, only: Option<&str>, hub: Rc<Hub>) -> Result<Self> {
        let sources = Sources::read(&dirs)?;
        let config = Config::parse(&sources, &dirs.home)?;
        let only = only.map(|name| config.find(name).map(|(id, _)| id)).transpose()?;
        if only.is_none() {
            config.problems.values().for_each(|problem| say(format!("left out {problem}")));
        }
        let (servers, problems) = Default::default();
        let this = Self { only, dirs, hub, servers, problems, last_read: Ok(sources).into() };
        this.apply(config);
        Ok(this)
    }

    pub fn servers(&self) -> Vec<Rc<Server>> {
        self.servers.borrow().values().cloned().collect()
    }

    pub fn get(&self, id: &str) -> Option<Rc<Server>> {
        self.servers.borrow().get(id).cloned()
    }

    pub fn problem_of(&self, id: &str) -> Option<String> {
        self.problems.borrow().get(id).cloned()
    }

    pub fn reload(&self) {
        let read = Sources::read(&self.dirs).map_err(|error| format!("{error:#}"));
        if read == *self.last_read.borrow() {
            return;
        }
        let config = match &read {
            Ok(sources) => self.check(sources).map_err(|error| format!("{error:#}")),
            Err(why) => Err(why.clone()),
        };
        *self.last_read.borrow_mut() = read;
        match config.map(|config| self.apply(config)) {
            Ok(true) => {
                say("took up the changes to servers.json");
                self.hub.announce_all();
            }
            Ok(false) => {}
            Err(why) => say(format!("the servers stay as they were: {why}")),
        }
    }

    /// A new mistake refuses the whole file, since it may be half of an edit.
    fn check(&self, sources: &Sources) -> Result<Config> {
        let config = Config::parse(sources, &self.dirs.home)?;
        let known = self.problems.borrow();
        let is_new = |id: &String| !known.contains_key(id) && self.wants(id);
        if let Some((_, problem)) = config.problems.iter().find(|(id, _)| is_new(id)) {
            bail!("{problem}");
        }
        Ok(config)
    }

    fn wants(&self, id: &str) -> bool {
        self.only.as_deref().is_none_or(|only| only == id)
    }

    /// Gives whether anything changed.
    fn apply(&self, config: Config) -> bool {
        let (mut before, mut now, mut changed) = (self.servers.take(), BTreeMap::new(), false);
        for (id, entry) in config.servers.into_iter().filter(|(id, _)| self.wants(id)) {
            let known = before.remove(&id);
            changed |= known.as_ref().is_none_or(|server| server.update(&entry));
            let server = known.unwrap_or_else(|| Server::new(id.clone(), entry, self.hub.clone()));
            now.insert(id, server);
        }
        before.values().for_each(|server| server.remove("it was removed from servers.json"));
        self.servers.replace(now);
        self.problems.replace(config.problems);
        changed || !before.is_empty()
    }

    /// Reloads whenever the files may have changed.
    pub async fn follow(&self) {
        let watcher = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        let events = watcher.as_ref().and_then(|it| it.as_fd().try_clone_to_owned().ok());
        let watching =
            watcher.zip(events.and_then(|it| Receiver::from_owned_fd_unchecked(it).ok()));
        loop {
            let is_watched =
                watching.as_ref().is_some_and(|(watcher, _)| self.add_watches(watcher));
            self.reload();
            let Some((_, events)) = watching.as_ref().filter(|_| is_watched) else {
                sleep(POLLING).await;
                continue;
            };
            let _ = events.readable().await;
            sleep(SETTLING).await;
            while let Ok(1..) = events.try_read(&mut [0; 4096]) {}
        }
    }

    /// Folders are watched, since a save often replaces the file, and so is a link's target.
    fn add_watches(&self, watcher: &Inotify) -> bool {
        use AddWatchFlags as Flag;
        let flags = Flag::IN_CLOSE_WRITE | Flag::IN_MOVE | Flag::IN_CREATE | Flag::IN_DELETE;
        let files = config::files(&self.dirs);
        let targets: Vec<_> = files.iter().filter_map(|file| file.canonicalize().ok()).collect();
        let folders = files.iter().chain(&targets).filter_map(|file| file.parent());
        let added: Vec<_> =
            folders.filter(|it| Path::exists(it)).map(|it| watcher.add_watch(it, flags)).collect();
        !added.is_empty() && added.iter().all(Result::is_ok)
    }

    /// Stops every server, and waits until all are reaped.
    pub async fn shut_down(&self) {
        self.servers.take().values().for_each(|server| server.remove("mcpbox is stopping"));
        self.hub.all_reaped().await;
    }
}
