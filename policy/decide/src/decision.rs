//! The policy's answer to one operation.

use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Mode {
    #[default]
    Enforce,
    /// What the policy would block is let through, and recorded.
    Audit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Decision {
    /// Allowed to every server.
    Runtime,
    /// `calls` holds the calls whose own grants allowed it. It is empty if any call could have.
    Granted {
        rule: Arc<str>,
        calls: Vec<u64>,
    },
    Denied(Denial),
}

/// Why something is denied. Where several apply, the greatest is reported.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Denial {
    /// Not granted, and known to be a runtime's harmless probe.
    Quiet,
    NoGrant,
    /// It was granted only until the sandbox held something of the user's.
    Tainted,
    /// A granted name led to an address that `private_ranges` does not list.
    PrivateAddress,
    /// An entry of `deny`, by where it was written.
    Rule(Arc<str>),
    /// A symlink or folder here would redirect a grant at the next launch.
    Anchor,
    /// A Unix socket that is not granted, in audit mode. Its peer can act outside the sandbox.
    Socket,
    /// A link in the private home. A file in its place would hide the user's own.
    HomeLink,
    /// A CI workflow or an agent's instructions, which no call in flight names.
    NotNamed,
    RunsCode,
    /// Runs code, and is no file of a work tree: a repository's settings or hooks.
    GitSettings,
    /// A secret that runtimes look for, whether or not they need it.
    SecretProbe,
    Secrets,
    /// An entry of the host's baseline, by where it was written.
    Baseline(Arc<str>),
    /// A process more than the limit.
    Processes,
    /// mcpbox's own files.
    Mcpbox,
}

/// The least that lifts a built-in denial. Each also lifts what those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Lift {
    /// A call names that very file.
    Argument,
    /// A call checks out the work tree that holds it.
    Checkout,
    /// The policy spells the path out.
    Policy,
}

impl Decision {
    pub fn granted(rule: &Arc<str>) -> Self {
        Self::Granted { rule: rule.clone(), calls: Vec::new() }
    }

    /// Whether the operation must be stopped. Audit mode keeps only the built-in denials.
    pub fn blocks(&self, mode: Mode) -> bool {
        match self {
            Self::Runtime | Self::Granted { .. } => false,
            Self::Denied(denial) => mode == Mode::Enforce || denial.holds_in_audit(),
        }
    }

    /// The decision on an operation that needs both `self` and `other`.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Denied(first), Self::Denied(second)) => Self::Denied(first.max(second)),
            (denied @ Self::Denied(_), _) | (_, denied @ Self::Denied(_)) => denied,
            (Self::Runtime, other) | (other, Self::Runtime) => other,
            (Self::Granted { rule, mut calls }, Self::Granted { calls: more, .. }) => {
                calls.extend(more);
                calls.sort_unstable();
                calls.dedup();
                Self::Granted { rule, calls }
            }
        }
    }

    /// The `rule` of a record.
    pub fn rule(&self) -> &str {
        match self {
            Self::Runtime => "runtime",
            Self::Granted { rule, .. } => rule,
            Self::Denied(denial) => denial.rule(),
        }
    }
}

impl Lift {
    /// The denial of a file that runs code, which this is the least to lift.
    pub fn of_code(self) -> Denial {
        match self {
            Self::Argument => Denial::NotNamed,
            Self::Checkout => Denial::RunsCode,
            Self::Policy => Denial::GitSettings,
        }
    }
}

impl Denial {
    pub fn holds_in_audit(&self) -> bool {
        *self >= Self::Anchor
    }

    /// `None` if nothing lifts it.
    pub fn lift(&self) -> Option<Lift> {
        match self {
            Self::NotNamed => Some(Lift::Argument),
            Self::RunsCode => Some(Lift::Checkout),
            Self::GitSettings | Self::Secrets => Some(Lift::Policy),
            _ => None,
        }
    }

    /// Whether it keeps a file from being changed, because something outside acts on it.
    pub fn guards_code(&self) -> bool {
        matches!(self, Self::NotNamed | Self::RunsCode | Self::GitSettings)
    }

    /// Whether it is a harmless probe's, and so raises no alarm.
    pub fn is_quiet(&self) -> bool {
        matches!(self, Self::Quiet | Self::SecretProbe)
    }

    pub fn rule(&self) -> &str {
        match self {
            Self::Quiet | Self::NoGrant => "no-grant",
            Self::Tainted => "tainted",
            Self::PrivateAddress => "private-address",
            Self::Rule(rule) | Self::Baseline(rule) => rule,
            Self::Anchor => "grant-root",
            Self::Socket => "unix-socket",
            Self::NotNamed => "not-named",
            Self::RunsCode | Self::GitSettings => "runs-code",
            Self::HomeLink => "home-link",
            Self::SecretProbe | Self::Secrets => "secrets",
            Self::Processes => "max_processes",
            Self::Mcpbox => "mcpbox",
        }
    }

    /// The reason, for a person.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Quiet | Self::NoGrant => "the policy does not grant it",
            Self::Tainted => {
                "the server holds something of the user's, so it reaches only named hosts"
            }
            Self::PrivateAddress => "the name leads to a loopback, private or link-local address",
            Self::Rule(_) => "the policy denies it",
            Self::Anchor => "a symlink or a moved folder there would redirect a grant",
            Self::Socket => "a Unix socket needs a grant in audit mode too",
            Self::NotNamed => {
                "CI runners or agents follow what is written there, so only a call that names \
                 that very file may change it"
            }
            Self::RunsCode | Self::GitSettings => {
                "programs outside the sandbox run what is written there"
            }
            Self::HomeLink => {
                "it is a link to your own home, which can be written through but not replaced; \
                 `env = [\"HOME\"]` gives the server the real path"
            }
            Self::SecretProbe | Self::Secrets => "it holds secrets",
            Self::Baseline(_) => "this host's baseline denies it",
            Self::Processes => "the server has as many processes as its limit allows",
            Self::Mcpbox => "it belongs to mcpbox",
        }
    }
}
