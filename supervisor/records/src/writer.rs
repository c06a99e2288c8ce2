//! The thread that turns queued events into chained lines, and accounts for those it cannot keep.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use ed25519_dalek::SigningKey;
use mcpbox_base::settings::{LogSettings, WhenFull};
use mcpbox_base::text::plural;
use mcpbox_mask::Masker;
use tokio::sync::watch;

use super::chain::{self, Hash};
use super::file::{LogFile, RESERVE};
use super::head::Head;
use super::masking::masked;
use super::queue::{Batch, Entry, Queue};
use super::record::{Detection, Event, Lost};
use super::sink::Sink;
use super::store::{self, Store};
use super::{MAX_LINE, Tap, VERSION, key, line, retention};

const CHECKPOINT_RECORDS: u64 = 1000;
const CHECKPOINT_TIME: Duration = Duration::from_secs(10);
const WRITE_SIZE: usize = 128 << 10;

pub struct Setup {
    pub store: Store,
    pub run: String,
    pub server: String,
    pub settings: LogSettings,
    pub events_socket: Option<PathBuf>,
    pub taps: Vec<Box<dyn Tap>>,
    pub masker: Arc<Masker>,
    pub failure: watch::Sender<Option<String>>,
}

pub fn run(setup: Setup, file: LogFile, queue: &Queue) -> Result<()> {
    let (key, head) = match publish(&setup) {
        Ok(signing) => signing,
        Err(error) => {
            let _ = fs::remove_file(setup.store.unpublished_log(&setup.run));
            setup.failure.send_replace(Some(format!("{error:#}")));
            return Ok(());
        }
    };
    retention::apply(&setup.store, &setup.settings, SystemTime::now());
    let path = setup.store.log(&setup.run);
    let mut writer = Writer::new(setup, file, key, head);
    loop {
        let batch = queue.next_batch();
        let last = batch.last;
        writer.write_batch(batch);
        if last {
            return writer.close().with_context(|| format!("cannot finish {}", path.display()));
        }
        if let Err(error) = writer.write_head(false) {
            writer.fail(&error);
        }
    }
}

/// Gives the log its first head, and only then its name.
fn publish(setup: &Setup) -> Result<(SigningKey, File)> {
    let Setup { store, run, .. } = setup;
    let key = key::load_or_create(store)?;
    store::make_private_folder(&store.heads)?;
    let file = store::create_private_file(&store.head(run))?;
    head(setup, Tip::START, 0, false)
        .write(&file, &key)
        .and_then(|()| fs::rename(store.unpublished_log(run), store.log(run)))
        .inspect_err(|_| drop(fs::remove_file(store.head(run))))
        .with_context(|| format!("cannot start the log {}", store.log(run).display()))?;
    Ok((key, file))
}

fn head(setup: &Setup, tip: Tip, lost: u64, ended: bool) -> Head {
    let (run, server) = (setup.run.clone(), setup.server.clone());
    let hash = String::from_utf8_lossy(&tip.hash).into_owned();
    Head { v: VERSION, run, server, seq: tip.seq, hash, lost, ended }
}

/// The last record of a chain.
#[derive(Clone, Copy)]
struct Tip {
    seq: u64,
    hash: Hash,
}

impl Tip {
    const START: Self = Self { seq: 0, hash: chain::BEFORE_FIRST };
}

struct Writer {
    setup: Setup,
    file: LogFile,
    key: SigningKey,
    head: File,
    /// Records that the taps dropped and no record has told yet, and when one last did.
    not_copied: (u64, Option<Instant>),
    line: Vec<u8>,
    /// Lines on their way to the file, how many records they stand for, and the last of them.
    staged: Vec<u8>,
    staged_records: u64,
    tip: Tip,
    written: Tip,
    signed_at: Instant,
    /// Losses by reason that no `lost` record has told yet.
    untold: BTreeMap<&'static str, u64>,
    total_lost: u64,
    /// Why the file takes no more ordinary records.
    outage: Option<&'static str>,
    warned: bool,
    /// Held back so that it is the last record.
    run_end: Option<(SystemTime, Event)>,
}

impl Writer {
    fn new(mut setup: Setup, file: LogFile, key: SigningKey, head: File) -> Self {
        let sink = setup.events_socket.clone().and_then(Sink::start);
        setup.taps.extend(sink.map(|sink| Box::new(sink) as _));
        Self {
            not_copied: (0, None),
            setup,
            file,
            key,
            head,
            line: Vec::new(),
            staged: Vec::new(),
            staged_records: 0,
            tip: Tip::START,
            written: Tip::START,
            signed_at: Instant::now(),
            untold: BTreeMap::new(),
            total_lost: 0,
            outage: None,
            warned: false,
            run_end: None,
        }
    }

    fn write_batch(&mut self, batch: Batch) {
        if let Err(error) = self.check_still_there() {
            self.fail(&error);
        // A disk can gain room again, so a run that goes on tries each time.
        } else if self.outage.is_some()
            && self.setup.settings.when_full == WhenFull::Continue
            && self.file.make_room(RESERVE + WRITE_SIZE as u64).is_ok()
            && self.tell_losses(RESERVE).is_ok()
        {
            self.outage = None;
        }
        let was_writable = self.outage.is_none();
        for (time, entry) in batch.entries {
            self.write_entry(time, entry);
        }
        self.tell_of_taps(batch.last);
        self.flush_or_count();
        self.count_lost("queue_full", batch.overflow);
        // The start of an outage is told from the reserve, in case the run never ends cleanly.
        if was_writable && let Err(error) = self.tell_losses(RESERVE / 2) {
            self.fail(&error);
        }
    }

    /// Writes to a file that has lost its name succeed, and nobody can ever read them.
    fn check_still_there(&self) -> io::Result<()> {
        let Setup { store, run, .. } = &self.setup;
        match self.file.is_at(&store.log(run)) && store::is_at(&self.head, &store.head(run)) {
            true => Ok(()),
            false => Err(io::Error::new(io::ErrorKind::NotFound, "it was removed or moved")),
        }
    }

    /// Seldom, since the record that tells of a drop may be dropped too.
    fn tell_of_taps(&mut self, is_last: bool) {
        let taps = &mut self.setup.taps;
        let mut news: Vec<_> = taps.iter_mut().filter_map(|tap| tap.take_outage()).collect();
        let (count, told_at) = &mut self.not_copied;
        *count += taps.iter_mut().map(|tap| tap.take_dropped()).sum::<u64>();
        if *count > 0 && (is_last || told_at.is_none_or(|at| at.elapsed() >= CHECKPOINT_TIME)) {
            news.push(format!("{} of this run could not be exported", plural(*count, "record")));
            self.not_copied = (0, Some(Instant::now()));
        }
        for detail in news {
            let (category, from) = ("telemetry".into(), "mcpbox".into());
            let detection = Detection { category, from, detail, ..Detection::default() };
            self.write_entry(SystemTime::now(), Entry::Event(Event::Detection(detection)));
        }
    }

    fn write_entry(&mut self, time: SystemTime, entry: Entry) {
        let records = entry.stands_for();
        let is_end = matches!(entry, Entry::Event(Event::RunEnd(_)));
        if let (Some(reason), false) = (self.outage, is_end) {
            return self.count_lost(reason, records);
        }
        let event = masked(entry, &self.setup.masker);
        if is_end {
            self.run_end = Some((time, event));
            return;
        }
        match self.stage(time, &event, RESERVE) {
            Ok(()) => self.staged_records = self.staged_records.saturating_add(records),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                self.count_lost("record_too_long", records);
            }
            Err(error) => {
                let reason = self.fail(&error);
                self.count_lost(reason, records);
            }
        }
        if self.staged.len() >= WRITE_SIZE {
            self.flush_or_count();
        }
    }

    /// Adds a record to the chain, if that leaves `spare` bytes of room in the file.
    fn stage(&mut self, time: SystemTime, event: &Event, spare: u64) -> io::Result<()> {
        let seq = self.tip.seq + 1;
        let time = jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::UNIX_EPOCH);
        let Setup { run, server, .. } = &self.setup;
        line::body(&mut self.line, seq, time, run, server, event)?;

        let checkpoint = matches!(event, Event::RunStart(_) | Event::RunEnd(_))
            || (seq == 1 && matches!(event, Event::Change(_)))
            || seq.is_multiple_of(CHECKPOINT_RECORDS)
            || self.signed_at.elapsed() >= CHECKPOINT_TIME;
        let hash = chain::seal(&mut self.line, &self.tip.hash, checkpoint.then_some(&self.key));
        if self.line.len() > MAX_LINE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.file.make_room((self.staged.len() + self.line.len()) as u64 + spare)?;
        self.staged.extend_from_slice(&self.line);
        self.tip = Tip { seq, hash };
        if checkpoint {
            self.signed_at = Instant::now();
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let outcome = self.file.append(&self.staged);
        if outcome.is_ok() {
            self.written = self.tip;
            self.setup.taps.iter_mut().for_each(|tap| tap.send(&self.staged));
        }
        self.tip = self.written;
        self.staged.clear();
        outcome
    }

    fn flush_or_count(&mut self) {
        let records = std::mem::take(&mut self.staged_records);
        if let Err(error) = self.flush() {
            let reason = self.fail(&error);
            self.count_lost(reason, records);
        }
    }

    fn count_lost(&mut self, reason: &'static str, count: u64) {
        if count > 0 {
            let untold = self.untold.entry(reason).or_default();
            *untold = untold.saturating_add(count);
            self.total_lost = self.total_lost.saturating_add(count);
        }
    }

    fn tell_losses(&mut self, spare: u64) -> io::Result<()> {
        while let Some((&reason, &count)) = self.untold.first_key_value() {
            let lost = Event::Lost(Lost { count, reason: reason.into() });
            self.stage(SystemTime::now(), &lost, spare)?;
            self.flush()?;
            self.untold.pop_first();
        }
        Ok(())
    }

    /// Starts an outage, tells the user of the first one, and returns the reason for `lost`.
    fn fail(&mut self, error: &io::Error) -> &'static str {
        let (reason, remedy) = match error.kind() {
            io::ErrorKind::FileTooLarge => ("size_limit", "Raise the limit"),
            _ if store::is_disk_full(error) => ("disk_full", "Free some space"),
            io::ErrorKind::NotFound => ("log_removed", "Start the server again"),
            _ => ("write_error", "Check the disk"),
        };
        self.outage = Some(reason);
        if !std::mem::replace(&mut self.warned, true) {
            let path = self.setup.store.log(&self.setup.run);
            let problem = format!("cannot write the log {}: {error}", path.display());
            if self.setup.settings.when_full == WhenFull::Stop {
                self.setup.failure.send_replace(Some(format!(
                    "{problem}. {remedy}, or set when_full = \"continue\" under [log] in \
                     config.toml to let servers run unrecorded"
                )));
            } else {
                mcpbox_base::stderr::say(format!("{problem}. Counting the records lost"));
            }
        }
        reason
    }

    fn write_head(&self, ended: bool) -> io::Result<()> {
        head(&self.setup, self.written, self.total_lost, ended).write(&self.head, &self.key)
    }

    fn close(mut self) -> io::Result<()> {
        let has_end = self.run_end.is_some();
        let closed = self.write_closing_records();
        // The lines reach the disk before the head that vouches for them.
        let synced = self.file.sync();
        self.write_head(has_end && closed.is_ok())?;
        self.head.sync_data()?;
        self.setup.taps.drain(..).filter_map(|tap| tap.finish()).for_each(mcpbox_base::stderr::say);
        closed.and(synced)
    }

    fn write_closing_records(&mut self) -> io::Result<()> {
        self.tell_losses(0)?;
        let Some((time, run_end)) = self.run_end.take() else { return Ok(()) };
        self.stage(time, &run_end, 0)?;
        self.flush()
    }
}
