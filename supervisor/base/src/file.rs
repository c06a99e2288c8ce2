//! Reads the files that people type: policies, settings, clients' configs, pins and lists.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::text::{position_after, shown_path};

/// The text of UTF-8, or of what a byte-order mark announces, without that mark. `name` is for errors.
pub fn decode(name: &str, bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    // No text has a NUL, and UTF-16 that has lost its mark has many.
    let is_wrong = |it| it == '\0' || is_malformed && it == char::REPLACEMENT_CHARACTER;
    if let Some(at) = text.find(is_wrong) {
        let (line, column) = position_after(&text[..at]);
        bail!("{name}:{line}:{column}: this is not UTF-8 text: save the file as UTF-8");
    }
    Ok(text.into_owned())
}

/// `text` as the editor that saved `model` would save it.
pub fn encode_like(model: &[u8], text: &str) -> Vec<u8> {
    let (encoding, mark) = Encoding::for_bom(model).unwrap_or((UTF_8, 0));
    let mut bytes = model[..mark].to_vec();
    match encoding {
        _ if encoding == UTF_16LE => bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
        _ if encoding == UTF_16BE => bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
        _ => bytes.extend(text.bytes()),
    }
    bytes
}

/// `limit` is a whole number of MiB, in bytes.
pub fn read_from(name: &str, source: impl Read, limit: usize) -> Result<String> {
    let mut bytes = Vec::new();
    let read = source.take(limit as u64 + 1).read_to_end(&mut bytes);
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= limit, "{name} is larger than the limit of {} MiB", limit >> 20);
    decode(name, &bytes)
}

pub fn read(path: &Path, limit: usize) -> Result<String> {
    let name = shown_path(path);
    read_from(&name, open(path).with_context(|| format!("cannot read {name}"))?, limit)
}

/// For a file that decides what mcpbox runs or allows, and that strangers must not have written.
pub fn read_trusted(path: &Path, limit: usize) -> Result<String> {
    let trusted = || {
        let file = open(path)?;
        let (mode, owner) = file.metadata().map(|it| (it.mode(), it.uid()))?;
        ensure!(mode & libc::S_IWOTH == 0, "every user can change it (`chmod o-w` stops that)");
        ensure!(
            [0, nix::unistd::geteuid().as_raw()].contains(&owner),
            "it belongs to user {owner}, and must belong to you or to root"
        );
        Ok(file)
    };
    let name = shown_path(path);
    read_from(&name, trusted().with_context(|| format!("cannot use {name}"))?, limit)
}

/// Opens a regular file, and nothing else.
pub fn open(path: &Path) -> io::Result<File> {
    // Opening a FIFO would otherwise wait for a writer.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = match OpenOptions::new().read(true).custom_flags(flags).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !is_absent(path) => {
            return Err(io::Error::other("a symbolic link leads nowhere"));
        }
        file => file?,
    };
    match file.metadata()? {
        found if found.is_file() => Ok(file),
        found if found.is_dir() => Err(io::Error::other("it is a folder, not a regular file")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// Whether there is certainly no file here. A broken link or a closed folder may hide a policy,
/// and the one that would be used in its place may be wider.
pub fn is_absent(path: &Path) -> bool {
    match fs::symlink_metadata(path).map_err(|error| error.kind()) {
        Err(ErrorKind::NotFound) => path.parent().is_none_or(|parent| {
            parent.as_os_str().is_empty() || parent.exists() || is_absent(parent)
        }),
        Err(ErrorKind::NotADirectory) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_marked_encoding_gives_the_same_text_and_is_kept() {
        let text = "a = 'é😀'\r\n";
        for mark in [&b""[..], b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"] {
            let bytes = encode_like(mark, text);
            assert!(bytes.starts_with(mark));
            assert_eq!(decode("f", &bytes).unwrap(), text);
        }
    }

    #[test]
    fn other_encodings_are_refused_where_they_first_differ() {
        let error = |bytes: &[u8]| decode("f", bytes).unwrap_err().to_string();
        assert!(error(b"a\n\xc3\xa9 caf\xe9").starts_with("f:2:6: this is not UTF-8"));
        assert!(error(b"a\0b\0").starts_with("f:1:2: "));
        assert!(error(b"\xff\xfe\0\0a\0\0\0").starts_with("f:1:1: "));
    }
}
