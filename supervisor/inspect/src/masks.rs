//! Remembers the masks that any of a user's runs has issued, to know them again in a call.

use std::path::Path;

use aho_corasick::AhoCorasick;
use anyhow::Result;
use mcpbox_base::store::{Contents, Owner, StoreFile, VERSION};
use mcpbox_mask::unescaped;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::stamp::Stamp;

/// The oldest are forgotten. A secret that is masked again has the same mask, which is kept again.
const MAX_MASKS: usize = 10_000;
/// So much of a longer mask is kept: its end, which is what differs from others of its shape.
const MAX_KEPT_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
struct MaskFile {
    v: u64,
    /// So that a mask tells nothing of its secret. Empty until the first is issued.
    salt: String,
    masks: Vec<String>,
}

impl Contents for MaskFile {
    const FOLDER: &str = "masks";
    const MAX_BYTES: usize = 4 << 20;

    fn new(_: &str, _: &str) -> Self {
        Self { v: VERSION, salt: String::new(), masks: Vec::new() }
    }

    fn remedy(_: &str) -> String {
        "by deleting it".into()
    }

    fn is_sound(&self) -> bool {
        self.masks.iter().all(|mask| !mask.is_empty())
    }
}

#[derive(Default)]
pub struct Masks {
    /// Without one, only this run's own masks are known.
    file: Option<StoreFile<MaskFile>>,
    stamp: Option<Stamp>,
    salt: String,
    stored: Vec<String>,
    /// Those that could not be stored.
    unstored: Vec<String>,
    search: Option<AhoCorasick>,
    /// Why the file last could not be used, until somebody takes that to tell the user.
    pub failure: Option<String>,
}

impl Masks {
    pub fn shared_in(state: &Path) -> Self {
        let file = StoreFile::of(Owner { state, key: "issued", id: "", source: "" });
        Self { file: Some(file), ..Self::default() }
    }

    /// What makes a secret's masks its own. It is the same in every run.
    pub fn tag(&mut self, secret: &str) -> usize {
        if self.salt.is_empty() {
            let mut random = [0; 16];
            if let Err(error) = getrandom::fill(&mut random) {
                self.failure = Some(format!("no randomness: {error}"));
            }
            self.salt = hex::encode(random);
            self.store(&[]);
        }
        let hash = Sha256::new().chain_update(&self.salt).chain_update(secret).finalize();
        u32::from_be_bytes([0, hash[0], hash[1], hash[2]]) as usize
    }

    /// Runs before the client sees the masks, so that every other run knows them by then.
    pub fn add(&mut self, masks: &[String]) {
        self.refresh();
        let mut new: Vec<_> = masks.iter().filter_map(|mask| recognisable(mask)).collect();
        new.sort_unstable();
        new.dedup();
        new.retain(|mask| self.find(mask).is_none());
        if !new.is_empty() && !self.store(&new) {
            keep(&mut self.unstored, &new);
            self.search = None;
        }
    }

    /// The first issued mask in a call's raw arguments.
    pub fn find_in(&mut self, arguments: &str) -> Option<String> {
        self.refresh();
        if self.stored.is_empty() && self.unstored.is_empty() {
            return None;
        }
        // Of JSON's escapes, only these can stand for a character of a mask.
        let has_escapes = arguments.contains("\\u") || arguments.contains("\\/");
        self.find(arguments).or_else(|| self.find(&has_escapes.then(|| unescaped(arguments))?))
    }

    fn find(&mut self, text: &str) -> Option<String> {
        if self.search.is_none() {
            let masks = self.stored.iter().chain(&self.unstored);
            // In a URL the colon is encoded.
            let forms = masks.flat_map(|mask| [mask.clone(), mask.replace(':', "%3A")]);
            self.search = AhoCorasick::new(forms).ok();
        }
        let found = self.search.as_ref()?.find(text)?;
        text.get(found.range()).map(Into::into)
    }

    /// Costs one `stat`, unless another run has written the file.
    fn refresh(&mut self) {
        let Some(file) = &self.file else { return };
        let stamp = Stamp::of(&file.path());
        if std::mem::replace(&mut self.stamp, stamp) == stamp {
            return;
        }
        match file.read() {
            Ok(contents) => (self.stored, self.search) = (contents.masks, None),
            Err(error) => self.failure = Some(format!("{error:#}")),
        }
    }

    /// Gives whether that worked. The first run to store a salt decides it for all.
    fn store(&mut self, masks: &[&str]) -> bool {
        let Some(file) = &self.file else { return false };
        let write = || -> Result<MaskFile> {
            let (lock, mut contents) = (file.lock()?, file.read()?);
            if contents.salt.is_empty() {
                contents.salt.clone_from(&self.salt);
            } else if masks.is_empty() {
                return Ok(contents);
            }
            keep(&mut contents.masks, masks);
            lock.write(&contents).map(|()| contents)
        };
        let written = write().inspect_err(|error| self.failure = Some(format!("{error:#}")));
        let Ok(contents) = written else { return false };
        (self.salt, self.stored, self.search) = (contents.salt, contents.masks, None);
        true
    }
}

fn keep(kept: &mut Vec<String>, new: &[&str]) {
    kept.extend(new.iter().map(|mask| mask.to_string()));
    kept.drain(..kept.len().saturating_sub(MAX_MASKS));
}

/// The part of a mask to look for. A short one that only fits a schema could be anybody's text.
fn recognisable(mask: &str) -> Option<&str> {
    let mask = mask.trim_matches(['[', ']']);
    let mask = &mask[mask.ceil_char_boundary(mask.len().saturating_sub(MAX_KEPT_BYTES))..];
    let count = |class: fn(&u8) -> bool| mask.bytes().filter(class).count();
    (count(u8::is_ascii_alphanumeric) >= 12 || count(u8::is_ascii_alphabetic) >= 8).then_some(mask)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASK: &str = "[masked:0a1b2c]";

    #[test]
    fn a_mask_is_known_to_every_run_however_it_is_escaped() {
        let state = tempfile::tempdir().unwrap();
        let [mut one, mut other] = [(); 2].map(|()| Masks::shared_in(state.path()));
        assert_eq!(other.find_in(MASK), None);
        assert_eq!(one.tag("secret"), other.tag("secret"));
        assert_ne!(one.tag("secret"), Masks::default().tag("secret"));
        one.add(&[MASK, "ghp_xY1zX0yZ2xX1", "010221"].map(String::from));
        for text in
            [MASK, r"\\u005bm\\u0061sked:0a1b2c]", "%5Bmasked%3A0a1b2c%5D", "ghp_xY1zX0yZ2xX1"]
        {
            assert!(other.find_in(&format!(r#"{{"a":"x{text}x"}}"#)).is_some(), "{text}");
        }
        assert_eq!(other.find_in(r#"["[masked]", "[masked:ffffff]", "010221"]"#), None);
    }

    #[test]
    fn a_run_knows_its_own_masks_when_the_file_is_damaged() {
        let state = tempfile::tempdir().unwrap();
        let mut masks = Masks::shared_in(state.path());
        masks.tag("secret");
        std::fs::write(state.path().join("masks/issued.json"), "{").unwrap();
        masks.add(&[MASK.into()]);
        assert!(masks.find_in(MASK).is_some());
        assert!(masks.failure.unwrap().contains("issued.json is damaged"));
    }
}
