//! A run's head: a signed note, outside the log, of how far the log goes.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;

use ed25519_dalek::{SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

use super::store::{self, Store};
use super::{chain, reader};

const MAX_SIZE: u64 = 8192;

#[derive(Serialize, Deserialize)]
pub struct Head {
    pub v: u64,
    pub run: String,
    pub server: String,
    /// The last record written, or 0.
    pub seq: u64,
    pub hash: String,
    /// Records that the writer could not keep, whether or not it had room to say so in the log.
    pub lost: u64,
    pub ended: bool,
}

pub enum HeadError {
    Missing,
    /// Created, and not yet written.
    Empty,
    Newer(u64),
    Invalid,
    Unreadable(io::Error),
}

impl Head {
    pub fn read(store: &Store, run: &str, key: &VerifyingKey) -> Result<Self, HeadError> {
        let mut bytes = Vec::new();
        let file = store::open(&store.head(run));
        match file.and_then(|file| file.take(MAX_SIZE).read_to_end(&mut bytes)) {
            Ok(0) => return Err(HeadError::Empty),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(HeadError::Missing),
            Err(error) => return Err(HeadError::Unreadable(error)),
        }
        if let Some(version) = reader::newer_version(&bytes) {
            return Err(HeadError::Newer(version));
        }
        let body = bytes.trim_ascii_end().strip_suffix(b"}");
        let signed = body.is_some_and(|body| chain::is_signed_by(body, chain::HEAD_CONTEXT, key));
        let head = serde_json::from_slice::<Self>(&bytes).ok();
        head.filter(|head| signed && head.run == run).ok_or(HeadError::Invalid)
    }

    /// Overwrites in place, which a full disk still allows and a killed process never half does.
    pub fn write(&self, file: &File, key: &SigningKey) -> io::Result<()> {
        let mut line = serde_json::to_vec(self)?;
        line.pop();
        chain::sign(&mut line, chain::HEAD_CONTEXT, key);
        line.push(b'}');
        // Numbers only grow, and `true` is one byte shorter than the `false` that it replaces.
        line.extend_from_slice(if self.ended { b" \n" } else { b"\n" });
        file.write_all_at(&line, 0)
    }
}
