//! From a denied operation to the least that is worth allowing: a folder, and not one random name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use mcpbox_decide::{Decision, Denial, Observation, Op};
use mcpbox_policy::{Policy, Scope, ToolPattern};
use mcpbox_records::record::by_name;
use mcpbox_runtimes::Invocation;
use mcpbox_sandbox::paths;

use super::{Approval, Key};
use crate::api::Http;

/// These hold what many programs keep, so a file in one stands only for itself. `~` is each home.
#[rustfmt::skip]
const CROWDED: &[&str] = &[
    "~/.config", "~/.cache", "~/.local", "~/.local/share", "~/.local/state", "~/.local/bin", "~/bin",
    "~/.cargo/bin", "~/go/bin", "/etc", "/opt", "/srv", "/mnt", "/media", "/run", "/dev", "/dev/shm",
    "/tmp", "/var", "/var/lib", "/var/log", "/var/tmp", "/usr", "/usr/bin", "/usr/sbin", "/usr/lib",
    "/usr/libexec", "/usr/local", "/usr/local/bin", "/usr/local/sbin",
];
const DISPLAYS: &str = "/tmp/.X11-unix/X";
const MAX_REMEMBERED: usize = 4096;

pub struct Offers {
    /// Without a gate, a grant holds for life, and making a file takes one on its folder.
    gated: bool,
    /// An installer gets none of a policy's files.
    pub is_for_installer: bool,
    tools: Vec<ToolPattern>,
    has_other_tools: bool,
    homes: Vec<PathBuf>,
    cwd: PathBuf,
    /// The file without which a display refuses a client.
    display_cookie: Option<String>,
    /// By folder: the top of its git work tree.
    work_trees: RefCell<HashMap<PathBuf, Option<PathBuf>>>,
}

impl Offers {
    pub fn new(policy: &Policy, gated: bool, homes: &[PathBuf], invocation: &Invocation) -> Self {
        let cookie = invocation.env.get(OsStr::new("XAUTHORITY")).map(PathBuf::from);
        let cookie = cookie.unwrap_or_else(|| invocation.home.join(".Xauthority")).canonicalize();
        let scopes = || policy.sections.iter().filter(|it| !it.is_addition).map(|it| &it.scope);
        let tools = scopes().filter_map(|scope| match scope {
            Scope::Tool(pattern) => Some(pattern.clone()),
            _ => None,
        });
        Self {
            gated,
            is_for_installer: false,
            tools: tools.collect(),
            has_other_tools: scopes().any(|scope| *scope == Scope::OtherTools),
            homes: homes.iter().filter_map(|home| paths::resolve(home)).collect(),
            cwd: paths::resolve(&invocation.cwd).unwrap_or_default(),
            display_cookie: cookie.ok().and_then(|file| file.into_os_string().into_string().ok()),
            work_trees: RefCell::default(),
        }
    }

    /// Empty if nothing lifts the denial, as for a `deny`, the baseline's, and mcpbox's own files.
    /// `tool` is that of the only call in flight.
    pub fn of(&self, seen: &Observation, tool: Option<&str>) -> Vec<Approval> {
        let Decision::Denied(denial) = &seen.judgement.decision else { return Vec::new() };
        let is_ungranted = matches!(
            denial,
            Denial::NoGrant | Denial::Tainted | Denial::PrivateAddress | Denial::Socket
        );
        if seen.truncated || !(is_ungranted || denial.lift().is_some()) {
            return Vec::new();
        }
        let key = match seen.op {
            Op::Read => Key::Read,
            Op::Exec => Key::Exec,
            Op::Resolve | Op::Connect | Op::Send => Key::Connect,
            Op::Listen => Key::Listen,
            _ => Key::Write,
        };
        if self.is_for_installer && key != Key::Connect {
            return Vec::new();
        }
        if let Some(display) =
            seen.target.to_str().and_then(display_of).filter(|_| key == Key::Connect)
        {
            let sockets =
                ["", "@"].map(|kind| (Key::Connect, format!("unix:{kind}{DISPLAYS}{display}")));
            let cookie =
                self.display_cookie.iter().map(|file| (Key::Read, file.replace('$', "$$")));
            let approval = |(key, value)| Approval { key, value, tool: None };
            return sockets.into_iter().chain(cookie).map(approval).collect();
        }
        let values = if key.is_of_files() {
            let targets = [&seen.target].into_iter().chain(&seen.to).map(Path::new);
            targets
                .map(|path| self.unit(path, key, is_ungranted)?.into_os_string().into_string().ok())
                .collect()
        } else {
            endpoints(seen, denial)
        };
        // Connections are pooled, so a host is for life. Files follow the call where the policy's do.
        let follows =
            |tool: &&str| self.has_other_tools || self.tools.iter().any(|it| it.matches(tool));
        let tool =
            tool.filter(|_| self.gated && key.is_of_files()).filter(follows).map(String::from);
        let mut values: Vec<String> = values.unwrap_or_default();
        values.dedup();
        if values.iter().any(|value| value.contains(|it: char| it == '*' || it.is_control())) {
            return Vec::new();
        }
        // `$` starts a placeholder.
        values
            .iter()
            .map(|value| Approval { key, value: value.replace('$', "$$"), tool: tool.clone() })
            .collect()
    }

    /// It follows the call under any policy, since for life it would open the key between calls.
    pub fn of_request(http: &Http, tool: Option<&str>) -> Vec<Approval> {
        let approval = |value| Approval { key: Key::Http, value, tool: tool.map(Into::into) };
        Vec::from_iter(http.remedy.clone().map(approval))
    }

    /// A secret or a file that runs code stands only for itself.
    fn unit(&self, path: &Path, key: Key, may_widen: bool) -> Option<PathBuf> {
        let is_crowded = |folder: &Path| {
            let is_it = |entry: &&str| match entry.strip_prefix("~/") {
                Some(rest) => self.homes.iter().any(|home| home.join(rest) == folder),
                None => Path::new(entry) == folder,
            };
            self.homes.iter().any(|home| home.starts_with(folder)) || CROWDED.iter().any(is_it)
        };
        if !path.is_absolute()
            || is_crowded(path)
            || path.starts_with("/proc") && path.parent()? != "/proc"
        {
            return None;
        }
        let folder = if path.is_dir() { path } else { path.parent()? };
        let is_kernels = ["/proc", "/sys", "/dev"].iter().any(|it| path.starts_with(it));
        if !may_widen || is_kernels {
            return Some(path.into());
        }
        let units = match key {
            Key::Exec => {
                let holds_programs =
                    ["bin", ".bin", "sbin", "libexec"].iter().any(|it| folder.ends_with(it));
                vec![holds_programs.then(|| folder.into())]
            }
            Key::Read => {
                let project = path.starts_with(&self.cwd).then(|| self.cwd.clone());
                vec![project, self.work_tree(folder), Some(folder.into())]
            }
            _ => vec![
                self.work_tree(folder).filter(|top| path.starts_with(top.join(".git"))),
                Some(folder.into()),
            ],
        };
        units.into_iter().flatten().find(|unit| !is_crowded(unit)).or_else(|| Some(path.into()))
    }

    fn work_tree(&self, folder: &Path) -> Option<PathBuf> {
        let mut known = self.work_trees.borrow_mut();
        if known.len() == MAX_REMEMBERED {
            known.clear();
        }
        let find = || folder.ancestors().find(|above| above.join(".git").exists()).map(Into::into);
        known.entry(folder.into()).or_insert_with(find).clone()
    }
}

/// The number of the X display that a socket's name, of either kind, stands for.
fn display_of(socket: &str) -> Option<u32> {
    socket.strip_prefix("unix:")?.trim_start_matches('@').strip_prefix(DISPLAYS)?.parse().ok()
}

/// Why only a person may allow a Unix socket.
pub fn caution_about(socket: &str) -> &'static str {
    match display_of(socket) {
        Some(_) => {
            "with your display, it can see every window, read your keys and type into any program"
        }
        None => "what is behind a Unix socket acts outside the sandbox",
    }
}

/// One host and one port. A name that leads to a private address needs that address too.
fn endpoints(seen: &Observation, denial: &Denial) -> Option<Vec<String>> {
    let target = by_name(seen.target.to_str()?, seen.resolved_from.as_deref());
    if seen.op == Op::Resolve {
        return Some(vec![format!("{target}:{}", seen.likely_port.unwrap_or(443))]);
    }
    let private =
        seen.addr.as_ref().filter(|_| *denial == Denial::PrivateAddress || seen.judgement.is_users);
    let port = || target.rsplit_once(':')?.1.parse().ok();
    let address =
        private.and_then(|addr| Some(std::net::SocketAddr::new(addr.parse().ok()?, port()?)));
    let is_local = target.starts_with("localhost:");
    Some(
        [target.clone()]
            .into_iter()
            .chain(address.filter(|_| !is_local).map(|it| it.to_string()))
            .collect(),
    )
}
