//! Streams the chosen records of each run, as stored or as a tree.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use mcpbox_base::stderr::say;
use mcpbox_base::text::printable;
use mcpbox_package::Spec;
use mcpbox_records::filter::Filter;
use mcpbox_records::reader::{Envelope, Line, Position, Reader};
use mcpbox_records::store::Store;
use mcpbox_records::watch::Watch;
use mcpbox_records::{evicted, releases};

use super::evicted::Chosen;
use super::no_logs;
use super::tree::{Screen, Tree, WAIT_LIMIT};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub filter: &'a Filter,
    pub package: Option<&'a Spec>,
    pub json: bool,
    pub follow: bool,
}

/// `store` is the caller's own, and `stores` are those to read.
pub fn run(
    store: &Store,
    stores: &[Store],
    View { filter, package, json, follow }: View<'_>,
) -> Result<ExitCode> {
    // Watching starts before reading, so that nothing falls between the two.
    let watch = follow.then(|| Watch::new(store)).transpose()?;
    let mut runs = Vec::new();
    for store in stores {
        runs.extend(store.runs()?.into_iter().map(|run| (run, store)));
    }
    runs.sort_by(|first, second| first.0.cmp(&second.0));
    let mut show = Show {
        store,
        filter,
        package,
        json,
        follow,
        terminal: io::stdout().is_terminal(),
        screen: Screen::new(),
        cursors: BTreeMap::new(),
        matched: false,
        incomplete: false,
    };
    // A summary does not say which packages ran.
    let summaries = Vec::from_iter(stores.iter().flat_map(evicted::files));
    if package.is_some() && !summaries.is_empty() {
        say("some logs were evicted, and their runs are missing here: `mcpbox log --type evicted`");
    }
    for summary in summaries.iter().filter(|_| package.is_none()) {
        show.summary(summary)?;
    }
    if let Some(prefix) = &filter.run {
        let (prefix, logs) = (printable(prefix), store.logs.display());
        let exists = show.matched || runs.iter().any(|(run, _)| filter.admits_run_id(run));
        ensure!(exists, "no run in {logs} has an ID that starts with {prefix}");
    }
    let is_empty = runs.is_empty() && summaries.is_empty();
    if is_empty {
        say(no_logs(store));
    }
    for (run, store) in &runs {
        show.store = store;
        show.catch_up(run, false)?;
    }
    if let Some(watch) = watch {
        show.follow(watch)?;
    } else if !show.matched && !is_empty {
        say(format!("no record in {} matches", store.logs.display()));
    }
    show.screen.terminal.out.flush()?;
    Ok(ExitCode::from(u8::from(show.incomplete)))
}

struct Show<'a> {
    store: &'a Store,
    filter: &'a Filter,
    package: Option<&'a Spec>,
    json: bool,
    follow: bool,
    terminal: bool,
    screen: Screen,
    /// Kept only while following.
    cursors: BTreeMap<String, Cursor>,
    matched: bool,
    /// Something could not be read.
    incomplete: bool,
}

#[derive(Default)]
struct Cursor {
    position: Position,
    /// `None` until the run's first record has been read.
    wanted: Option<bool>,
    tree: Option<Tree>,
}

impl Show<'_> {
    fn follow(&mut self, mut watch: Watch) -> Result<()> {
        loop {
            let mut waiting = false;
            for tree in self.cursors.values_mut().filter_map(|cursor| cursor.tree.as_mut()) {
                waiting |= tree.print_ready(&mut self.screen)?;
            }
            self.screen.terminal.out.flush()?;
            let changes = watch.wait(io::stdout().as_fd(), waiting.then_some(WAIT_LIMIT))?;
            let Some(changes) = changes else { return Ok(()) };
            for run in &changes.runs {
                self.catch_up(run, changes.closed.contains(run))?;
            }
        }
    }

    fn catch_up(&mut self, run: &str, closed: bool) -> io::Result<()> {
        if !self.filter.admits_run_id(run) {
            return Ok(());
        }
        let has_run =
            |spec| releases::of_log(&self.store.log(run)).iter().any(|it| releases::has(it, spec));
        if !self.cursors.contains_key(run) && !self.package.is_none_or(has_run) {
            return Ok(());
        }
        let mut cursor = self.cursors.remove(run).unwrap_or_default();
        let mut log = match Reader::open(&self.store.log(run), cursor.position) {
            Ok(log) => log,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error) => return self.report(run, &format!("cannot be read: {error}")),
        };
        let live = log.live && !closed;
        while cursor.wanted != Some(false) {
            let n = log.position.line + 1;
            match log.next_line() {
                Ok(Some(Line::Record(record, bytes))) => {
                    if !self.record(&mut cursor, &record, bytes)? {
                        self.report(run, &format!("line {n} is damaged"))?;
                    }
                }
                Ok(Some(Line::Damaged)) => self.report(run, &format!("line {n} is damaged"))?,
                Ok(Some(Line::Newer(version))) => {
                    self.report(run, &format!("line {n}: version {version} needs a newer mcpbox"))?;
                    if cursor.wanted.is_none() {
                        cursor.wanted = Some(false);
                    }
                }
                Ok(Some(Line::Torn)) if !live => {
                    say(format!("{}: the last line is torn", self.store.log(run).display()));
                    break;
                }
                Ok(Some(Line::Torn) | None) => break,
                Err(error) => {
                    self.report(run, &format!("cannot be read: {error}"))?;
                    break;
                }
            }
        }
        cursor.position = log.position;
        if let Some(tree) = cursor.tree.take_if(|_| !(live && self.follow)) {
            tree.finish(live, &mut self.screen)?;
        }
        if self.follow {
            self.cursors.insert(run.to_owned(), cursor);
        }
        Ok(())
    }

    /// Returns whether the record has the fields of its type.
    fn record(&mut self, cursor: &mut Cursor, record: &Envelope, line: &[u8]) -> io::Result<bool> {
        if !*cursor.wanted.get_or_insert_with(|| self.filter.admits_run(record)) {
            return Ok(true);
        }
        let chosen = self.filter.admits(record);
        self.matched |= chosen;
        if !self.json {
            let tree = cursor.tree.get_or_insert_with(|| Tree::new(record, &self.screen));
            let Ok(()) = tree.add(record, line, chosen, self.filter) else { return Ok(false) };
            tree.print_overflow(&mut self.screen)?;
        } else if chosen {
            self.print_stored(line)?;
        }
        Ok(true)
    }

    fn print_stored(&mut self, line: &[u8]) -> io::Result<()> {
        let out = &mut self.screen.terminal.out;
        if self.terminal {
            // No line that mcpbox wrote is changed by this.
            return writeln!(out, "{}", printable(&String::from_utf8_lossy(line)));
        }
        out.write_all(line)?;
        out.write_all(b"\n")
    }

    fn summary(&mut self, path: &Path) -> io::Result<()> {
        let chosen = match Chosen::read(path, self.filter) {
            Ok(chosen) if chosen.stored.is_empty() => return Ok(()),
            Ok(chosen) => chosen,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error) => return self.report_on(path, &format!("cannot be read: {error}")),
        };
        self.matched = true;
        match self.json {
            true => chosen.stored.iter().try_for_each(|line| self.print_stored(line)),
            false => chosen.print(&mut self.screen),
        }
    }

    fn report(&mut self, run: &str, problem: &str) -> io::Result<()> {
        self.report_on(&self.store.log(run), problem)
    }

    fn report_on(&mut self, file: &Path, problem: &str) -> io::Result<()> {
        self.incomplete = true;
        self.screen.terminal.out.flush()?;
        say(format!("{}: {problem}", file.display()));
        Ok(())
    }
}
