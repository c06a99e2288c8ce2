//! Shares a policy out among an engine's layers, and finds what is left over.

use std::collections::HashSet;

use anyhow::{Result, bail};
use mcpbox_decide::Mode;
use mcpbox_decide::files::{Effect, Rights};
use mcpbox_policy::{Origin, Section};
use mcpbox_sandbox::ceiling::{self, Ceiling, suits_ebpf};
use mcpbox_sandbox::{Gate, Layers};

use super::Engine;
use super::ungated::Network;
use crate::grants::{Context, Gap, Grants};

pub struct Plan {
    pub grants: Grants,
    /// `None` confines nothing.
    pub(super) layers: Option<Layers>,
    /// What the user should know of this launch, a line each.
    pub warnings: Vec<String>,
}

impl Plan {
    /// Fails if a rule of the user's cannot be enforced, unless `best_effort` is set.
    pub fn new(engine: &Engine, context: Context<'_>, best_effort: bool) -> Result<Self> {
        let mut grants = Grants::new(context, engine.is_gated());
        let mut gaps = Vec::new();
        let mut warnings = std::mem::take(&mut grants.notes);
        let mut layers = None;
        if let Some(abi) = engine.landlock_abi().filter(|_| engine.is_gated()) {
            // At ABI 1, only the broker can move a file to another folder.
            let fits_ebpf = abi > 1 && engine.ebpf_gate().is_ok() && suits_ebpf(&grants.rules);
            layers = Some(Layers { abi, gate: if fits_ebpf { Gate::Ebpf } else { Gate::Broker } });
            gaps.append(&mut grants.gaps);
        } else if let Some(abi) = engine.landlock_abi() {
            if grants.rules.mode == Mode::Audit {
                bail!("audit mode needs a gate, and the {} engine has none here", engine.name());
            }
            let mut network = Network::new(context.policy, context.registries, abi);
            let was_tainted = context.private.taint().metadata().is_ok_and(|it| it.len() > 0);
            network.add_entrys(context, &grants.passed, was_tainted || grants.taint.is_some());
            network.add_permits(&grants.api.permits);
            let gate = Gate::None { sockets: network.sockets, limits: network.limits };
            gaps.extend(grants.gaps.drain(..).chain(network.gaps));
            warnings.extend(landlock_warnings(&grants, &ceiling::of(&grants.rules, &gate), abi));
            layers = Some(Layers { abi, gate });
        } else {
            let (problem, effect) = match context.identity.address {
                Some(_) => (
                    "nothing is confined",
                    "the server is remote, so only its messages are checked",
                ),
                None => ("--engine none confines nothing", "the server has all of your rights"),
            };
            let problem = problem.to_owned();
            let rules =
                context.policy.sections.iter().filter(|it| !it.is_approval).flat_map(sandbox_rules);
            let credentials = context.policy.credentials.iter().map(|it| &it.origin);
            let own = rules.chain(credentials).filter(|origin| !origin.built_in);
            gaps.extend(own.map(|origin| Gap { origin: origin.clone(), problem: problem.clone() }));
            warnings = vec![format!("{problem}: {effect}")];
        }
        warnings.extend(settle(gaps, best_effort)?);
        Ok(Self { grants, layers, warnings })
    }

    pub fn gate(&self) -> &'static str {
        match self.layers.as_ref().map(|layers| &layers.gate) {
            Some(Gate::Ebpf) => "ebpf",
            Some(Gate::Broker) => "broker",
            Some(Gate::None { .. }) | None => "none",
        }
    }
}

/// Returns the gaps as warnings, or an error that names each of the user's own.
fn settle(gaps: Vec<Gap>, best_effort: bool) -> Result<Vec<String>> {
    // A built-in policy has the same problem on many lines, and its user can change none of them.
    let mut seen = HashSet::new();
    let (mut lines, mut own) = (Vec::new(), Vec::new());
    for Gap { origin, problem } in gaps {
        let line = format!("{origin}: {problem}");
        if seen.insert(if origin.built_in { problem } else { line.clone() }) {
            own.extend((!origin.built_in).then(|| line.clone()));
            lines.push(line);
        }
    }
    if !own.is_empty() && !best_effort {
        bail!(
            "these rules cannot be enforced here, so the server was not started:\n  {}\n\
             `mcpbox doctor` says what this host lacks. --best-effort starts it all the same.",
            own.join("\n  ")
        );
    }
    Ok(lines)
}

/// The rules of a section that only a sandbox can give meaning to.
fn sandbox_rules(section: &Section) -> impl Iterator<Item = &Origin> {
    let files = [&section.read, &section.write, &section.exec].into_iter().flatten();
    files
        .map(|rule| &rule.origin)
        .chain(section.connect.iter().map(|rule| &rule.origin))
        .chain(section.connect_entry.iter().map(|rule| &rule.origin))
        .chain(section.connect_until_tainted.iter().map(|rule| &rule.origin))
        .chain(section.deny_names.iter().map(|rule| &rule.origin))
        .chain(section.http.iter().map(|rule| &rule.origin))
        .chain(section.listen.iter().map(|rule| &rule.origin))
        .chain(section.max_memory.iter().chain(&section.max_processes).map(|key| &key.origin))
        .chain(section.deny.iter().map(|rule| &rule.origin))
}

/// What Landlock alone leaves open, or closes too far.
fn landlock_warnings(grants: &Grants, ceiling: &Ceiling, abi: u32) -> Vec<String> {
    let mut open = vec![
        "changes to a file's mode, owner, times or attributes",
        "replacing the private home's links",
    ];
    let writes_folder = grants.rules.files.marks().iter().any(|(path, mark)| {
        matches!(mark.effect, Effect::Grant { .. })
            && mark.rights.includes(Rights::WRITE)
            && path.is_dir()
    });
    open.extend(writes_folder.then_some("writes to .git/config, .git/hooks and client configs"));
    open.extend((abi < 6).then_some("signals to your other processes"));
    let mut warnings = vec![format!("without a gate, these are not blocked: {}", open.join("; "))];
    warnings.extend(ceiling.split.iter().map(|folder| {
        format!(
            "without a gate, {} is granted entry by entry because a denied path lies inside: \
             nothing new can be created beside that path or its parents",
            folder.display()
        )
    }));
    warnings
}
