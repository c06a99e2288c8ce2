//! A server's stored score.

mod saver;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
pub use mcpbox_base::store::Owner;
use mcpbox_base::store::{Contents, StoreFile, VERSION};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use self::saver::Saver;

pub const FIRST: u16 = 800;
const MAX: u16 = 1000;

#[derive(Serialize, Deserialize)]
pub(super) struct TrustFile {
    v: u64,
    pub server: String,
    pub source: String,
    pub score: u16,
}

impl Contents for TrustFile {
    const FOLDER: &str = "trust";
    const MAX_BYTES: usize = 4 << 20;

    fn new(id: &str, source: &str) -> Self {
        Self { v: VERSION, server: id.into(), source: source.into(), score: FIRST }
    }

    fn remedy(key: &str) -> String {
        format!("with `mcpbox tools reset-trust {key}`")
    }

    fn is_sound(&self) -> bool {
        self.score <= MAX
    }
}

const PENALTY: i64 = 10;

/// Any number of steps, each bounded, come to one shift between two bounds. So they can be
/// replayed on whatever score another run has stored meanwhile.
#[derive(Clone, Copy, PartialEq)]
struct Steps {
    shift: i64,
    low: u16,
    high: u16,
}

impl Steps {
    const NONE: Self = Self::one(0);

    const fn one(shift: i64) -> Self {
        Self { shift, low: 0, high: MAX }
    }

    fn apply(self, score: u16) -> u16 {
        (i64::from(score) + self.shift).clamp(self.low.into(), self.high.into()) as u16
    }

    fn then(self, next: Self) -> Self {
        let (low, high) = (next.apply(self.low), next.apply(self.high));
        Self { shift: self.shift + next.shift, low, high }
    }
}

struct Tally {
    score: u16,
    unsaved: Steps,
    /// The saver has been told of `unsaved`.
    announced: bool,
}

struct Shared {
    file: StoreFile<TrustFile>,
    /// Never held during I/O.
    tally: Mutex<Tally>,
}

impl Shared {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock()
    }

    /// Adds this run's steps to the stored score, and takes up the result.
    fn exchange(&self) -> Result<()> {
        let steps = {
            let mut tally = self.tally();
            tally.announced = false;
            std::mem::replace(&mut tally.unsaved, Steps::NONE)
        };
        let stored = self.store(steps);
        let mut tally = self.tally();
        match stored {
            Ok(score) => tally.score = tally.unsaved.apply(score),
            Err(_) => tally.unsaved = steps.then(tally.unsaved),
        }
        stored.map(drop)
    }

    fn store(&self, steps: Steps) -> Result<u16> {
        if steps == Steps::NONE {
            return Ok(self.file.read()?.score);
        }
        let lock = self.file.lock()?;
        let stored = self.file.read()?;
        let score = steps.apply(stored.score);
        if score != stored.score {
            lock.write(&TrustFile { score, ..stored })?;
        }
        Ok(score)
    }
}

/// One run's view of its server's score. Only `open` and `finish` touch the disk.
pub struct Trust {
    shared: Arc<Shared>,
    saver: Option<Saver>,
}

impl Trust {
    pub const LOW: u16 = 500;

    pub fn open(owner: Owner) -> Result<Self> {
        let file = StoreFile::<TrustFile>::of(owner);
        let score = file.read()?.score;
        let tally = Mutex::new(Tally { score, unsaved: Steps::NONE, announced: false });
        let shared = Arc::new(Shared { file, tally });
        // A reset must reach a run that is being refused for its score.
        let saver = if score < FIRST { Saver::start(&shared) } else { None };
        Ok(Self { shared, saver })
    }

    pub fn score(&self) -> u16 {
        self.shared.tally().score
    }

    pub fn reward(&mut self) {
        self.step(Steps::one(1));
    }

    pub fn penalise(&mut self) {
        self.step(Steps::one(-PENALTY));
    }

    fn step(&mut self, step: Steps) {
        let mut tally = self.shared.tally();
        tally.score = step.apply(tally.score);
        tally.unsaved = tally.unsaved.then(step);
        if std::mem::replace(&mut tally.announced, true) {
            return;
        }
        drop(tally);
        // Without a thread, `finish` still saves.
        self.saver = self.saver.take().or_else(|| Saver::start(&self.shared));
        if let Some(saver) = &self.saver {
            saver.wake();
        }
    }

    pub fn begin_last_save(&self) {
        self.saver.iter().for_each(Saver::stop);
    }

    pub fn finish(mut self) -> Result<()> {
        self.saver = None;
        let is_saved = self.shared.tally().unsaved == Steps::NONE;
        if is_saved { Ok(()) } else { self.shared.exchange() }
    }
}

/// Takes back this many penalties, for a denial that the user has now allowed.
pub fn refund(owner: Owner, penalties: u32) -> Result<()> {
    let mut trust = Trust::open(owner)?;
    trust.step(Steps::one(PENALTY * i64::from(penalties)));
    trust.finish()
}

/// Puts a server's score back to the first one, a damaged score too.
pub fn reset(owner: Owner) -> Result<()> {
    let file = StoreFile::<TrustFile>::of(owner);
    let lock = file.lock()?;
    lock.remove()?;
    lock.write(&file.fresh())
}
