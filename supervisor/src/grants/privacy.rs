//! What keeps the user's things from a server that could send them anywhere.

use std::path::Path;

use mcpbox_decide::Denial;
use mcpbox_decide::files::{Access, Effect, Rights};
use mcpbox_policy::{Grant, Origin, PathSpec, Quiet, Sourced, builtin};
use mcpbox_runtimes::system;
use mcpbox_sandbox::paths::Snapshot;

use super::timed::Template;
use super::{Context, Grants, places};

pub fn is_of_default(origin: &Origin) -> bool {
    origin.built_in && *origin.source == *builtin::DEFAULT
}

impl Grants {
    /// `default` gives no project beside a key, whose hosts others may share, nor without a gate,
    /// which alone could tell when the project has been read.
    pub(super) fn may_have(&mut self, grant: &Sourced<Grant<PathSpec>>, gated: bool) -> bool {
        let is_project = matches!(grant.value, Grant::Plain(PathSpec::Project { .. }));
        if !is_project || !is_of_default(&grant.origin) {
            return true;
        }
        if !gated {
            self.gap(&grant.origin, "without a gate, the default policy gives no project");
        }
        gated && self.passed.key.is_none()
    }

    pub(super) fn drop_too_wide(&mut self, template: &mut Template, context: Context<'_>) {
        for place in
            template.places.extract_if(.., |place| places::is_too_wide(&place.path, context))
        {
            self.notes.push(format!(
                "the argument {} grants nothing, because it is the home folder or holds it: name a \
                 folder in it, or pass --read or --write",
                place.path.display()
            ));
        }
    }

    pub(super) fn add_hidden_and_quiet(
        &mut self,
        context: Context<'_>,
        disk: &mut Snapshot,
        gated: bool,
    ) {
        for section in &context.policy.sections {
            for Sourced { value: name, origin } in &section.deny_names {
                // The user's own path lifts a built-in denial, and nothing lifts the user's own.
                let denial = if origin.built_in {
                    Denial::Secrets
                } else {
                    Denial::Rule(origin.to_string().into())
                };
                match gated {
                    true => self.rules.files.hidden.add(name, denial),
                    false => self.gap(origin, "without a gate, nothing can be denied by its name"),
                }
            }
            for quiet in &section.quiet {
                let (spec, effect, rights) = match &quiet.value {
                    Quiet::Path(spec) => (spec, Effect::Quiet, Rights::ALL),
                    Quiet::Listing(spec) => (spec, Effect::QuietHere, Rights::LIST),
                    Quiet::Endpoint(_) => continue,
                };
                for place in places::resolved(spec, context) {
                    self.rules.files.add(&place.path, effect.clone(), rights);
                }
            }
        }
        if !self.rules.files.hidden.is_empty() {
            self.mark_installed(context, disk);
        }
        let loads_env = context.policy.sections.iter().any(|it| !it.deny_names.is_empty());
        for file in self.passed.env_files.iter().filter(|_| loads_env) {
            let effect = Effect::Grant { rule: "env-file".into(), named: true };
            self.rules.files.add(file, effect, Rights::VIEW);
        }
    }

    /// All that the runtime reads, but for the folder of a script, which is a project's own source.
    fn mark_installed(&mut self, context: Context<'_>, disk: &mut Snapshot) {
        let Context { runtime, identity, .. } = context;
        let source = Some(Path::new(&identity.source.name)).filter(|path| path.is_absolute());
        let own = source.into_iter().chain(identity.file.as_deref()).chain([&*self.timed.cwd]);
        let own: Vec<_> = own.filter_map(|path| disk.resolve(path)).collect();
        for path in runtime.read.iter().chain(&runtime.exec).filter_map(|path| disk.resolve(path)) {
            let is_source = own.iter().any(|own| own.starts_with(&path))
                || (path.is_dir()
                    && path.starts_with(&self.timed.cwd)
                    && !places::is_too_wide(&self.timed.cwd, context));
            if system::covers(&path) || !is_source {
                self.rules.files.add(&path, Effect::Installed, Rights::NONE);
            }
        }
    }

    /// A secret taints it. So does a file that it could read unseen: without a gate any that is
    /// granted, and with one any that Landlock must hold, since it may be run.
    pub(super) fn taint_at_launch(&self, gated: bool) -> Option<String> {
        let (files, is_watched) = (&self.rules.files, self.rules.needs_every_read());
        let unseen = files.marks().into_iter().find(|(path, mark)| {
            matches!(mark.effect, Effect::Grant { .. } | Effect::Anchor)
                && (!gated || is_watched && mark.rights.includes(Rights::EXEC))
                && path.exists()
                && !files.is_own(path, Access::Read)
        });
        let given =
            self.passed.secret.clone().or(unseen.map(|(path, _)| path.display().to_string()));
        given.map(|given| format!("was given {given}"))
    }
}
