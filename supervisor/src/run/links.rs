//! Lets a server ask for a link to be opened in the user's browser, as a sign-in does.
//!
//! Its `BROWSER` is a script that writes the link to a pipe. The link then waits for `mcpbox allow`,
//! which opens it from the user's own terminal.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mcpbox_base::stderr::say;
use mcpbox_base::store::Owner;
use mcpbox_policy::Policy;
use nix::sys::stat::Mode;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::OpenOptions;

use crate::approvals::pending::{Pending, Remedy, ServerFile, id_of};

/// In the private home.
pub const OPENER: &str = ".mcpbox-open-link";
pub const SCRIPT: &str = "#!/bin/sh\nprintf '%s\\n' \"$1\" > \"$TMPDIR/links\"\n";
const MAX_LINKS: usize = 5;
const MAX_BYTES: u64 = 64 << 10;

pub fn is_wanted(policy: &Policy) -> bool {
    policy.sections.iter().any(|section| section.open_links)
}

/// The pipe is made before the server can put anything in its place.
pub fn listen(tmp: &Path, owner: Owner<'_>) -> Result<impl Future<Output = ()> + use<>> {
    let path = tmp.join("links");
    nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)
        .context("cannot make the pipe for links")?;
    let pipe = OpenOptions::new().read_write(true).open_receiver(&path)?;
    std::os::unix::fs::lchown(
        &path,
        Some(std::os::unix::fs::MetadataExt::uid(&tmp.metadata()?)),
        None,
    )?;
    let (state, [key, id, source]) =
        (PathBuf::from(owner.state), [owner.key, owner.id, owner.source].map(String::from));
    Ok(async move {
        let mut lines = BufReader::new(pipe.take(MAX_BYTES)).lines();
        for _ in 0..MAX_LINKS {
            let Ok(Some(line)) = lines.next_line().await else { return };
            offer(&line, Owner { state: &state, key: &key, id: &id, source: &source });
        }
    })
}

fn offer(link: &str, owner: Owner<'_>) {
    let is_plain = |url: &url::Url| {
        url.scheme() == "https" && url.username().is_empty() && url.password().is_none()
    };
    let Some(url) = url::Url::parse(link).ok().filter(is_plain) else {
        return say("the server asked to open a link that is no plain https address");
    };
    let id = id_of(owner.key, url.as_str());
    let what =
        format!("it asks to open a page of {} in your browser", url.host_str().unwrap_or_default());
    let pending = Pending {
        id: id.clone(),
        what: what.clone(),
        remedy: Remedy::Open { url: url.into() },
        penalties: 0,
    };
    let replace = |file: &mut ServerFile| {
        // An earlier sign-in has nobody waiting for it.
        file.pending.retain(|it| !matches!(it.remedy, Remedy::Open { .. }));
        file.add(pending);
    };
    match ServerFile::change(owner, replace) {
        Ok(()) => say(format!("{what}. To open it: mcpbox allow {id}")),
        Err(error) => say(format!("{what}, and that cannot be stored: {error:#}")),
    }
}
