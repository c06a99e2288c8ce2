//! Notices an edit to a policy or to approvals, without waking an idle run.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::Notify;
use tokio::time::sleep;

/// An editor saves in several steps.
const SETTLING: Duration = Duration::from_millis(100);
/// Only where the user has no watches left.
const POLLING: Duration = Duration::from_secs(1);

/// As [`watch`], for one file whose folder may not exist yet either.
pub async fn watch_appearing(file: PathBuf, edited: &Notify) {
    if let Some(folder) = file.parent().filter(|folder| !folder.is_dir()) {
        let made = Notify::new();
        tokio::select! {
            () = watch(vec![folder.into()], &made) => return,
            () = async { while !folder.is_dir() { made.notified().await } } => edited.notify_one(),
        }
    }
    watch(vec![file], edited).await;
}

/// Tells `edited` of each change to these files, some of which may not exist yet.
pub async fn watch(mut files: Vec<PathBuf>, edited: &Notify) {
    files.extend(Vec::from_iter(files.iter().filter_map(|file| file.canonicalize().ok())));
    let folders: BTreeSet<_> =
        files.iter().filter_map(|file| file.parent()).filter(|it| it.is_dir()).collect();
    if folders.is_empty() {
        return;
    }
    let Some((inotify, events)) = start(&folders) else {
        loop {
            sleep(POLLING).await;
            edited.notify_one();
        }
    };
    while events.readable().await.is_ok() {
        let Ok(seen) = events.try_io(|| Ok(inotify.read_events()?)) else { continue };
        let is_ours = |name: &_| files.iter().any(|file| file.file_name() == Some(name));
        if seen.iter().any(|event| event.name.as_deref().is_none_or(is_ours)) {
            sleep(SETTLING).await;
            edited.notify_one();
        }
    }
}

/// Folders, since editors replace a file. The second value only puts the first in the reactor.
fn start(folders: &BTreeSet<&Path>) -> Option<(Inotify, Receiver)> {
    let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?;
    let changes = AddWatchFlags::IN_CLOSE_WRITE
        | AddWatchFlags::IN_MOVE
        | AddWatchFlags::IN_DELETE
        | AddWatchFlags::IN_CREATE;
    for folder in folders {
        inotify.add_watch(*folder, changes).ok()?;
    }
    let events =
        Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned().ok()?).ok()?;
    Some((inotify, events))
}
