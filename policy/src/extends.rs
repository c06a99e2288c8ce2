//! Follows `extends` and merges the chain into one policy.

use std::path::Path;

use crate::diagnostic::quoted;
use crate::parse::parse;
use crate::{Anchors, Diagnostic, Policy, Problem, Source, builtin, names_a_file};

/// The most policies in one chain, the first included.
const MAX_CHAIN: usize = 8;

/// Does the I/O for `extends`.
pub trait Loader {
    /// The file's text, or the reason why it cannot be used.
    fn read(&mut self, path: &Path) -> Result<String, String>;

    /// Whether both paths lead to one file.
    fn is_same_file(&self, first: &Path, second: &Path) -> bool;
}

/// For a policy that may extend only built-in ones.
pub struct NoFiles;

impl Loader for NoFiles {
    fn read(&mut self, _: &Path) -> Result<String, String> {
        Err("this policy cannot extend a file".into())
    }

    fn is_same_file(&self, _: &Path, _: &Path) -> bool {
        false
    }
}

/// Parses `source` and all that it extends. Returns the policy with the sources that it was made
/// from, `source` first, or else the errors of every one of them.
pub fn read_policy(
    source: Source,
    home: &Path,
    loader: &mut dyn Loader,
) -> Result<(Policy, Vec<Source>), Vec<Diagnostic>> {
    let mut policy = Policy::default();
    let mut errors = Vec::new();
    let mut chain = Vec::new();
    let mut next = Some(source);
    while let Some(source) = next.take() {
        let folder = source.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("/"));
        let anchors = Anchors { home, folder };
        let mut parsed = parse(&source, anchors);
        policy = if chain.is_empty() { parsed.policy } else { merge(parsed.policy, policy) };
        chain.push(source.clone());
        if let Some((name, offset)) = parsed.extends {
            match find_base(&name, anchors, &chain, loader) {
                Ok(base) => next = Some(base),
                Err(problem) => parsed.errors.push(source.diagnostic(offset, problem)),
            }
        }
        parsed.errors.sort_by_key(|error| (error.line, error.column));
        errors.extend(parsed.errors);
    }
    if errors.is_empty() { Ok((policy, chain)) } else { Err(errors) }
}

fn find_base(
    name: &str,
    anchors: Anchors<'_>,
    chain: &[Source],
    loader: &mut dyn Loader,
) -> Result<Source, Problem> {
    if chain.len() == MAX_CHAIN {
        let message = format!("more than {MAX_CHAIN} policies extend one another");
        return Err(Problem::new(message, "merge some of them"));
    }
    if !names_a_file(name) {
        return builtin::get(name).ok_or_else(|| {
            let known: Vec<_> = builtin::names().collect();
            let mut problem = Problem::unknown("built-in policy", name, &known);
            problem.help.push_str(" (a file's name needs `.toml` or a `/`)");
            problem
        });
    }
    let path = anchors.resolve(name)?;
    let mut seen = chain.iter().filter_map(|source| source.path.as_deref());
    if seen.any(|earlier| loader.is_same_file(earlier, &path)) {
        let names: Vec<_> = chain.iter().map(Source::name).collect();
        return Err(Problem::new(
            format!("`extends` forms a cycle: {} -> {}", names.join(" -> "), path.display()),
            "remove one of these `extends` lines",
        ));
    }
    let text = loader.read(&path).map_err(|reason| {
        Problem::new(
            format!("cannot extend {}: {reason}", quoted(name)),
            format!("check {}", path.display()),
        )
    })?;
    Ok(Source::new(&path, text))
}

fn merge(mut base: Policy, top: Policy) -> Policy {
    base.sections.extend(top.sections);
    base.rules.extend(top.rules);
    base.credentials.retain(|old| top.credentials.iter().all(|it| it.value.name != old.value.name));
    base.credentials.extend(top.credentials);
    Policy {
        source: top.source,
        mode: top.mode.or(base.mode),
        concurrency: top.concurrency.or(base.concurrency),
        refusal: top.refusal.or(base.refusal),
        on_change: top.on_change.or(base.on_change),
        on_finding: top.on_finding.or(base.on_finding),
        on_low_trust: top.on_low_trust.or(base.on_low_trust),
        redact: top.redact.or(base.redact),
        read_only: top.read_only.or(base.read_only),
        sampling: top.sampling.or(base.sampling),
        elicitation: top.elicitation.or(base.elicitation),
        credentials: base.credentials,
        pass_keys: top.pass_keys.or(base.pass_keys),
        sections: base.sections,
        rules: base.rules,
        baseline: base.baseline,
    }
}
