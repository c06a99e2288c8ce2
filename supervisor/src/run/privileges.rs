//! What a run keeps of root's capabilities, before it starts a thread or reads a byte of a server's.

use anyhow::{Context, Result};
use mcpbox_sandbox::account::Capability::*;
use mcpbox_sandbox::account::keep_only;

use crate::engine::Engine;

/// Nothing is dropped for an unconfined server or a container's engine, which need all that they have bare.
pub fn drop(engine: &Engine, switches_user: bool, has_events_socket: bool) -> Result<()> {
    if !engine.is_native() {
        return Ok(());
    }
    // To judge a path that leads through another user's folder.
    let mut kept = vec![CAP_DAC_READ_SEARCH];
    // To make the maps of the next tree. Loading a probe would take CAP_PERFMON too.
    kept.extend(engine.has_own_probes().then_some(CAP_BPF));
    // The socket may be another user's.
    kept.extend(has_events_socket.then_some(CAP_DAC_OVERRIDE));
    if switches_user {
        // To start, inspect and stop that user's processes, and to look after their private folders.
        kept.extend([CAP_SETUID, CAP_SETGID, CAP_SYS_PTRACE, CAP_KILL]);
        kept.extend([CAP_CHOWN, CAP_FOWNER, CAP_DAC_OVERRIDE]);
    }
    keep_only(&kept).context("cannot drop privileges")
}
