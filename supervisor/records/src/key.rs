//! The key that signs every log of one state folder.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result, ensure};
use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

use super::VERSION;
use super::store::{self, Store};

const NAME: &str = "log.key";

#[derive(Serialize, Deserialize)]
struct KeyFile {
    v: u64,
    /// For other verifiers.
    #[serde(default)]
    public: String,
    #[serde(default)]
    secret: String,
}

pub fn load(store: &Store) -> Result<Option<SigningKey>> {
    let path = store.keys.join(NAME);
    let read = || {
        let file = match store::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let stored: KeyFile = serde_json::from_str(&std::io::read_to_string(file)?)
            .ok()
            .context("it is damaged; restore it, or remove it to start a new key")?;
        ensure!(stored.v == VERSION, "version {} needs a newer mcpbox", stored.v);
        let mut secret = [0; 32];
        hex::decode_to_slice(stored.secret, &mut secret).ok().context("its secret is damaged")?;
        Ok(Some(SigningKey::from_bytes(&secret)))
    };
    read().with_context(|| format!("cannot read the signing key {}", path.display()))
}

pub fn load_or_create(store: &Store) -> Result<SigningKey> {
    store::make_private_folder(&store.keys)?;
    if let Some(key) = load(store)? {
        return Ok(key);
    }
    create(store).with_context(|| format!("cannot create a key in {}", store.keys.display()))?;
    load(store)?.context("the signing key vanished")
}

/// The key appears whole or not at all, and the first of several runs wins.
fn create(store: &Store) -> Result<()> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| anyhow::anyhow!("no randomness: {error}"))?;
    let public = hex::encode(SigningKey::from_bytes(&secret).verifying_key().as_bytes());
    let stored = KeyFile { v: VERSION, public, secret: hex::encode(secret) };
    let mut file = tempfile::NamedTempFile::new_in(&store.keys)?;
    writeln!(file, "{}", serde_json::to_string(&stored)?)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(store.keys.join(NAME)) {
        Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error.into()),
        _ => Ok(std::fs::File::open(&store.keys)?.sync_all()?),
    }
}
