//! Records who changed a server's rights or its version.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use mcpbox_base::dirs::{Dirs, state_folder};
use mcpbox_base::settings::Settings;
use mcpbox_daemon::Daemon;
use mcpbox_mask::Masker;
use mcpbox_records::record::{Change, Event};
use mcpbox_records::{Log, LogOptions};
use nix::unistd::{Uid, User, geteuid};

use crate::run::export;

/// The user of a process, and the one who logged in if that is another, as behind `sudo`.
pub fn user_of(uid: u32, pid: u32) -> String {
    let name = |uid| {
        User::from_uid(Uid::from_raw(uid))
            .ok()
            .flatten()
            .map_or(format!("user {uid}"), |it| it.name)
    };
    let login = std::fs::read_to_string(format!("/proc/{pid}/loginuid")).ok();
    match login.and_then(|it| it.parse().ok()).filter(|login| ![uid, u32::MAX].contains(login)) {
        Some(login) => format!("{} as {}", name(login), name(uid)),
        None => name(uid),
    }
}

pub fn own_user() -> String {
    user_of(geteuid().as_raw(), std::process::id())
}

/// For a change that no live run records. It gets a log of its own.
pub fn record(dirs: &Dirs, server: &str, change: &str, cause: String) -> Result<()> {
    let (settings, state) = (Settings::load(dirs)?, state_folder(&dirs.state)?);
    let daemon = Daemon::find().unwrap_or(None);
    let telemetry = export::prepare(daemon.as_ref(), &settings);
    let log = Log::create(LogOptions {
        state_dir: &state,
        server,
        settings: &settings,
        events_socket: None,
        taps: export::taps(daemon.as_ref(), &state, telemetry, &mut Vec::new())?,
        masker: Arc::new(Masker::new(Vec::new())),
    })?;
    let change = Change { change: change.into(), cause, by: Some(own_user()) };
    log.record(SystemTime::now(), Event::Change(change));
    log.finish()
}
