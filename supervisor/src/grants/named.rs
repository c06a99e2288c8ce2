//! Opens a CI workflow or an agent's instructions to the call that names that very file.

use std::path::PathBuf;

use mcpbox_decide::files::{Access, Lease, LeaseKind, Rights};
use mcpbox_decide::{Decision, Denial};
use mcpbox_sandbox::paths;

use super::{Granter, arguments};

/// Values times the folders that a relative one may start from.
const MAX_TRIES: usize = 4096;

impl Granter {
    /// Leases that grant nothing: each lets some other grant reach its file. Any argument counts,
    /// since a server that writes under a lifelong grant has no policy to say which is the path.
    pub(super) fn named_files(&self, arguments: &str, roots: &[PathBuf]) -> Vec<Lease> {
        let values = arguments::short_strings(arguments);
        let named = values.iter().flat_map(|value| self.timed.paths(value));
        let tries = named.flat_map(|path| {
            let bases = [&self.timed.cwd].into_iter().chain(roots).chain(&self.timed.served);
            bases
                .take(if path.is_absolute() { 1 } else { usize::MAX })
                .map(move |it| it.join(&path))
        });
        let guarded = tries.take(MAX_TRIES).filter(|path| {
            self.files().decide(path, Access::Write, []) == Decision::Denied(Denial::NotNamed)
        });
        // Saving by a rename replaces a link, and any other way writes its target.
        let real = guarded.flat_map(|path| {
            [true, false].map(|follow| paths::resolve_from("/".as_ref(), &path, follow))
        });
        let (rights, kind) = (Rights::NONE, LeaseKind::Tree);
        let lease = |path| Lease { path, rights, kind, rule: Denial::NotNamed.rule().into() };
        real.flatten().map(lease).collect()
    }
}
