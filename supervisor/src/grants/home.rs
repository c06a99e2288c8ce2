//! The rules that go with a private home's links to the user's own.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use mcpbox_base::stderr::say;
use mcpbox_decide::Denial;
use mcpbox_decide::files::{Effect, Rights};
use mcpbox_runtimes::private::Home;
use mcpbox_sandbox::paths;
use parking_lot::Mutex;

use super::Grants;

/// What shells, runtimes and common tools look for in the home at each start, and do without.
const PROBES: &str = "
    .profile .bashrc .bash_profile .bash_login .bash_logout .zshenv .zshrc .zprofile .zlogin
    .inputrc .terminfo .netrc .curlrc .config/curlrc .wgetrc .popt .magic .magic.mgc .mime.types
    .npmrc .yarnrc .yarnrc.yml .node_modules .node_libraries .config/configstore
    .local/lib .pip .config/pip .config/uv .pydistutils.cfg .config/matplotlib .ipython
    .gemrc .gem/ruby .local/share/gem/ruby .config/go .java .hotspotrc .sqliterc .duckdbrc
    .fonts .fonts.conf .config/fontconfig .local/share/fonts .config/user-dirs.dirs";

/// Keeps the links up with a home that changes while the server runs.
pub struct LinkedHome {
    home: Home,
    /// The home's stamp when it was last linked, and what has been said of it.
    seen: Mutex<(Vec<Option<SystemTime>>, Vec<String>)>,
}

impl LinkedHome {
    pub fn refresh(&self) {
        let (stamp, mut seen) = (self.home.stamp(), self.seen.lock());
        if stamp != seen.0 {
            let warnings = self.home.link().warnings;
            for warning in warnings.iter().filter(|warning| !seen.1.contains(warning)) {
                say(warning);
            }
            *seen = (stamp, warnings);
        }
    }
}

impl Grants {
    /// Links `home`, and keeps the server from replacing a link. Returns what the user should know.
    pub fn link_home(&mut self, mut home: Home) -> Vec<String> {
        home.granted = self.granted_inside(&home.real, Rights::READ);
        // The server sees the private folders around a link, and so would never make the real ones.
        for path in self.granted_inside(&home.real, Rights::WRITE) {
            let parent = path.parent().filter(|_| home.owner.is_none());
            parent.map(|parent| std::fs::create_dir_all(home.real.join(parent)));
        }
        let (stamp, links) = (home.stamp(), home.link());
        for link in &links.paths {
            self.rules.files.add(
                &home.path.join(link),
                Effect::Deny(Denial::HomeLink),
                Rights::WRITE,
            );
        }
        self.home = Some(LinkedHome { home, seen: Mutex::new((stamp, links.warnings.clone())) });
        links.warnings
    }

    pub(super) fn add_home_probes(&mut self, home: &Path, disk: &mut paths::Snapshot) {
        for probe in PROBES.split_whitespace().filter_map(|name| disk.resolve(&home.join(name))) {
            self.rules.files.add(&probe, Effect::Quiet, Rights::VIEW);
        }
    }

    /// Relative to `home`.
    fn granted_inside(&self, home: &Path, rights: Rights) -> Vec<PathBuf> {
        let marks = self.rules.files.marks().into_iter().filter(|(path, mark)| {
            matches!(mark.effect, Effect::Grant { .. } | Effect::Anchor)
                && mark.rights.includes(rights)
                && !self.rules.files.is_private(path)
        });
        marks.filter_map(|(path, _)| Some(path.strip_prefix(home).ok()?.to_owned())).collect()
    }
}
