//! Changes a running server's rights: by an approval, an edited policy, or the person's answer.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use mcpbox_base::file::is_absent;
use mcpbox_base::stderr::{say, say_lines};
use mcpbox_base::text::shown_path;
use mcpbox_daemon::Daemon;
use mcpbox_inspect::trust;
use mcpbox_mcp::Extent;
use mcpbox_policy::Sourced;
use mcpbox_records::record::CallRef;

use super::Calls;
use crate::approvals::pending::{Pending, Remedy, ServerFile};
use crate::approvals::{self, Approval, Key};
use crate::baseline;
use crate::control::{Meant, Reply};
use crate::grants::{RESOLVE_LIMIT, Worker};
use crate::policy_file::Loaded;

/// A person who is asked often stops reading.
const MAX_QUESTIONS: usize = 3;

impl Calls<'_, '_> {
    pub fn allow(&mut self, once: Vec<Approval>, cause: String) -> Reply {
        let before = self.run.once.borrow().clone();
        self.run.once.borrow_mut().extend(once);
        let reloaded = self.reload("approval", cause);
        reply(reloaded.inspect_err(|_| drop(self.run.once.replace(before))))
    }

    pub fn revoke(&mut self, meant: &Meant) -> Reply {
        self.run.once.borrow_mut().retain(|approval| !meant.covers(approval));
        reply(self.reload("approval", meant.cause()))
    }

    pub fn take_up_edit(&mut self) {
        let (before, id) = (self.run.policy(), &self.run.setup.identity.id);
        match self.reload("reload", "a file was edited".into()) {
            Ok(false) if !Rc::ptr_eq(&before, &self.run.policy()) => say(format!(
                "a part of the edit holds only once the server starts again: `mcpbox allow --server {id} --restart`"
            )),
            Ok(_) => {}
            Err(error) => say_lines(format!("the policy stays as it was: {error:#}")),
        }
    }

    /// Gives whether only a new sandbox can hold the new baseline. On an error the server must not go on.
    pub fn take_up_baseline(&mut self) -> Result<bool> {
        let (run, old) = (self.run, self.run.policy());
        let current =
            Daemon::find().and_then(|daemon| baseline::current(daemon.as_ref(), &run.setup.homes));
        let current = current
            .inspect_err(|error| say_lines(format!("the baseline stays as it was: {error:#}")));
        let Some(current) = current.ok().filter(|it| *it != old.policy.baseline) else {
            return Ok(false);
        };
        let is_denied = |path: &Sourced<PathBuf>| {
            old.policy.baseline.paths.iter().any(|it| it.value == path.value)
        };
        let has_new_paths = !current.paths.iter().all(is_denied);
        let mut new = (*old).clone();
        new.policy.baseline = current;
        run.admit(&new.policy, &self.runtime)?;
        Ok(!self.put_in_force(new, "reload", "the baseline changed".into())? && has_new_paths)
    }

    /// Gives whether all of the policy is now in force. On an error nothing has changed.
    fn reload(&mut self, change: &str, cause: String) -> Result<bool> {
        let (run, old) = (self.run, self.run.policy());
        // The policy that would take a deleted one's place may be wider.
        let missing = old.files.first().filter(|file| is_absent(file));
        let loaded = match missing {
            Some(file) => Err(anyhow::anyhow!("{} is gone", shown_path(file))),
            None => run.setup.load_policy().map(|(policy, _)| policy),
        };
        let mut new = match (loaded, run.setup.approvals()) {
            (Ok(new), Some(_)) => new,
            // A mistake in the policy must not keep an approval from being revoked.
            (Err(_), Some(approvals)) if change == "approval" => {
                let mut kept = (*old).clone();
                kept.policy.sections.retain(|section| !section.is_approval);
                kept.policy.sections.extend(approvals.sections()?);
                kept
            }
            (Err(error), _) => return Err(error),
            (_, None) => anyhow::bail!("a job's policies are fixed"),
        };
        new.policy.baseline = old.policy.baseline.clone();
        let once = approvals::sections_of(&run.once.borrow(), "--once", &run.setup.dirs.home)?;
        new.policy.sections.extend(once);
        if new.policy == old.policy {
            // The edit of the file may have come first, which does not tell who made it.
            if change == "approval" {
                self.collector.journal.change(change, cause);
            }
            return Ok(self.is_whole);
        }
        self.put_in_force(new, change, cause)
    }

    fn put_in_force(&mut self, new: Loaded, change: &str, cause: String) -> Result<bool> {
        let run = self.run;
        let old = run.policy.replace(Rc::new(new));
        let plan = run.plan(&self.runtime).inspect_err(|_| drop(run.policy.replace(old)))?;

        self.collector.drain();
        self.collector.journal.change(change, cause);
        if let Some(cause) =
            plan.grants.taint.clone().filter(|_| plan.grants.passed.secret.is_none())
        {
            ensure!(run.taint.set_because(cause).is_ok(), "the taint cannot be stored");
        }
        let (is_whole, granter) = self.collector.monitor.replace_grants(plan.grants)?;
        self.is_whole = is_whole && run.environment(&self.runtime) == self.environment;
        self.granter = Worker::new(granter);
        let policy = run.policy();
        self.inspector.replace_policy(&policy.policy, &policy.name);
        self.collector.journal.offers = run.setup.offers(&policy.policy, run.engine.is_gated());
        self.collector.journal.denials.inspect(|denials| denials.forget());
        if change != "approval" {
            self.kept.clear();
            self.collector.monitor.revoke(super::KEPT);
        }
        self.grant_over_roots();
        for (call, args) in self.open.values().cloned().collect::<Vec<_>>() {
            let held = self.begin_grants(&call, args);
            let held = self.granter.wait(held, RESOLVE_LIMIT).unwrap_or_default();
            self.collector.monitor.grant(mcpbox_decide::Holder::Call(call.n), held);
        }
        Ok(self.is_whole)
    }

    /// Only about what a click may allow, and what takes effect without a new sandbox.
    pub(super) fn question(&mut self, call: &CallRef) -> Option<String> {
        let journal = &mut self.collector.journal;
        let (_, ids) = journal.last_failure.take().filter(|(n, _)| *n == call.n)?;
        let is_live =
            |it: &Approval| it.key != Key::Exec && (self.is_brokered || !it.key.is_of_files());
        let mut asked = self.run.asked.borrow_mut();
        let is_new =
            |id: &&String| asked.len() < MAX_QUESTIONS && asked.iter().all(|(_, it)| it.id != **id);
        let (pending, approvals) = ids.iter().filter(is_new).find_map(|id| {
            let pending = journal.denials?.get(id)?;
            let Remedy::Grants { approvals, caution: None } = pending.remedy.clone() else {
                return None;
            };
            approvals.iter().all(is_live).then_some((pending, approvals))
        })?;
        let grants = approvals::listed(&approvals);
        let question = format!(
            "mcpbox: {} was denied: {}.\nLet it {grants}?",
            self.run.setup.identity.id, pending.what
        );
        asked.push((call.n, pending));
        self.run.engine.is_gated().then_some(question)
    }

    pub(super) fn answered(&mut self, call: &CallRef, extent: Option<Extent>) -> Option<String> {
        let asked = self.run.asked.borrow().iter().find(|(n, _)| *n == call.n).cloned();
        let (Pending { id, remedy: Remedy::Grants { approvals, .. }, .. }, extent) =
            (asked?.1, extent?)
        else {
            return None;
        };
        let grants = approvals::listed(&approvals);
        let (setup, cause) = (&self.run.setup, format!("the user was asked, and let it {grants}"));
        let allow = || {
            let once = match (extent, setup.approvals()) {
                (Extent::Always, Some(stored)) => stored.add(&approvals).map(|()| Vec::new())?,
                _ => approvals.clone(),
            };
            let take = |file: &mut ServerFile| {
                file.pending.extract_if(.., |it| it.id == id).map(|it| it.penalties).sum()
            };
            trust::refund(setup.owner(), ServerFile::change(setup.owner(), take)?)?;
            anyhow::Ok(once)
        };
        let allowed = allow();
        self.collector.journal.asker = Some(crate::changes::own_user());
        let replied =
            allowed.map_or_else(|error| reply(Err(error)), |once| self.allow(once, cause));
        self.collector.journal.asker = None;
        Some(match replied {
            Reply::Refused { why } => format!("mcpbox could not allow that: {why}"),
            _ => format!(
                "mcpbox: the user has now let the server {grants}. The call was not repeated: make it again."
            ),
        })
    }
}

fn reply(reloaded: Result<bool>) -> Reply {
    match reloaded {
        Ok(true) => Reply::Done,
        Ok(false) => Reply::NeedsRestart,
        Err(error) => Reply::Refused { why: format!("{error:#}") },
    }
}
