//! Expands a policy's placeholders and program names into paths.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use mcpbox_decide::files::Rights;
use mcpbox_policy::{Grant, PathSpec};
use mcpbox_runtimes::program_files;
use mcpbox_sandbox::paths;

use super::Context;
use super::timed::Template;

#[derive(Clone, Debug)]
pub struct Place {
    pub path: PathBuf,
    /// The policy spells this path out; it did not come from a placeholder.
    pub named: bool,
}

/// The absolute paths that `spec` stands for. The client's roots are not known yet.
pub fn written(spec: &PathSpec, context: Context<'_>) -> Vec<PathBuf> {
    let (bases, suffix): (Vec<PathBuf>, _) = match spec {
        PathSpec::Path(path) => return vec![path.clone()],
        PathSpec::Program(_) | PathSpec::Roots { .. } => return Vec::new(),
        PathSpec::Args { suffix } => (context.identity.path_args.clone(), suffix),
        PathSpec::Project { suffix } => {
            let cwd = paths::resolve(&context.runtime.cwd).filter(|cwd| !is_too_wide(cwd, context));
            (Vec::from_iter(cwd), suffix)
        }
        PathSpec::Package { suffix } => {
            (Vec::from_iter(context.runtime.package_dir.clone()), suffix)
        }
        PathSpec::InPackage { folder, name } => {
            let value = context.invocation.env.get(OsStr::new(name)).map(Path::new);
            let base = context.runtime.package_dir.as_ref().map(|it| with_suffix(it, folder));
            let relative = value.filter(|it| it.is_relative() && it.file_name().is_some());
            return Vec::from_iter(base.zip(relative).map(|(base, path)| base.join(path)));
        }
        PathSpec::Env { name, suffix } => {
            let value = context.invocation.env.get(OsStr::new(name));
            (Vec::from_iter(value.filter(|value| !value.is_empty()).map(PathBuf::from)), suffix)
        }
    };
    bases.iter().map(|base| with_suffix(&context.invocation.cwd.join(base), suffix)).collect()
}

/// Whether a resolved path is a home folder, or holds one. Clients give those when no folder is open.
pub fn is_too_wide(path: &Path, context: Context<'_>) -> bool {
    context.homes.iter().filter_map(|home| paths::resolve(home)).any(|home| home.starts_with(path))
}

pub fn resolved(spec: &PathSpec, context: Context<'_>) -> Vec<Place> {
    place_each(&written(spec, context), matches!(spec, PathSpec::Path(_)))
}

/// Splits off what a `write` of `${args}` gives only for reading, such as `--config FILE`.
pub fn take_read_only(
    template: &mut Template,
    grant: &Grant<PathSpec>,
    context: Context<'_>,
) -> Option<Template> {
    let suffixes = specs(grant).iter().filter_map(|spec| match spec {
        PathSpec::Args { suffix } if template.rights == Rights::EDIT => Some(suffix),
        _ => None,
    });
    let args = &context.identity.read_only_args;
    let written = suffixes.flat_map(|suffix| args.iter().map(|arg| with_suffix(arg, suffix)));
    let closed: Vec<_> = written.filter_map(|path| paths::resolve(&path)).collect();
    let is_closed = |place: &mut Place| !place.named && closed.contains(&place.path);
    let places: Vec<_> = template.places.extract_if(.., is_closed).collect();
    (!places.is_empty()).then(|| Template {
        rights: Rights::VIEW,
        rule: template.rule.clone(),
        argument: template.argument.clone(),
        places,
        roots: Vec::new(),
        project: Vec::new(),
        checkout: false,
    })
}

/// What a grant names, or for one that is bound to an argument, what that must lie under.
pub fn specs(grant: &Grant<PathSpec>) -> &[PathSpec] {
    match grant {
        Grant::Plain(spec) => std::slice::from_ref(spec),
        Grant::Bound { under, .. } => under,
    }
}

/// What may be executed for an entry of `exec`, and what must be readable for that to start.
pub fn programs(spec: &PathSpec, context: Context<'_>) -> (Vec<Place>, Vec<PathBuf>) {
    let mut programs = resolved(spec, context);
    let names = match spec {
        PathSpec::Program(name) => vec![name.into()],
        _ => {
            programs.iter().map(|place| place.path.clone()).filter(|path| path.is_file()).collect()
        }
    };
    let mut libraries = Vec::new();
    for name in names {
        if let Some((exec, read)) = program_files(name.as_os_str(), context.invocation) {
            programs.extend(place_each(&exec, false));
            libraries.extend(read.iter().filter_map(|path| paths::resolve(path)));
        }
    }
    (programs, libraries)
}

pub fn with_suffix(base: &Path, suffix: &str) -> PathBuf {
    let mut path = base.components().collect::<PathBuf>().into_os_string();
    path.push(suffix);
    path.into()
}

fn place_each(paths: &[PathBuf], named: bool) -> Vec<Place> {
    paths.iter().filter_map(|path| paths::resolve(path)).map(|path| Place { path, named }).collect()
}
