//! Acts on what the scan finds: hides what is unmistakable, and records the rest.

use mcpbox_base::stderr::say;
use mcpbox_mcp::json;
use mcpbox_policy::OnFinding;
use mcpbox_records::record::{Detection, Finding, Verdict};

use super::Inspector;
use super::scan::{Report, is_poisoned};

impl Inspector<'_> {
    /// The categories of the unmistakable findings that the policy has not accepted.
    pub(super) fn poison_in(&self, name: &str, report: &Report) -> Vec<String> {
        let open =
            report.unmistakable.iter().filter(|category| !self.rules.accepts(name, category));
        open.cloned().collect()
    }

    /// Audit mode does not change this: by then the model would have read the text.
    pub(super) fn verdict_on_poison(&self) -> Verdict {
        match self.profile.policy.on_finding.as_ref().map(|key| key.value).unwrap_or_default() {
            OnFinding::Deny => Verdict::Blocked,
            OnFinding::Warn => Verdict::Warned,
        }
    }

    /// The categories for which a definition is hidden. None, if it is not.
    pub(super) fn hidden_for(&self, name: &str, report: &Report) -> Vec<String> {
        let mut poison = self.poison_in(name, report);
        poison.retain(|_| self.verdict_on_poison() == Verdict::Blocked);
        poison
    }

    /// Records a definition that `scan` would call poisoned. Gives [`Self::hidden_for`].
    pub(super) fn report(
        &mut self,
        name: &str,
        what: &str,
        is_tool: bool,
        report: &Report,
    ) -> Vec<String> {
        let open = report.findings.iter().filter(|it| !self.rules.accepts(name, &it.category));
        if !is_poisoned(open) {
            return Vec::new();
        }
        let hidden_for = self.hidden_for(name, report);
        let verdict = if hidden_for.is_empty() { Verdict::Warned } else { Verdict::Blocked };
        for Finding { category, severity, field, excerpt } in report.findings.iter().cloned() {
            let rest = Detection {
                tool: is_tool.then(|| name.into()),
                severity: Some(severity),
                field: Some(field),
                excerpt: Some(excerpt),
                verdict: Some(verdict),
                ..Detection::default()
            };
            self.detect(&category, format!("found in {what}"), rest);
        }
        let why = format!("see `mcpbox log --server {} --type detection`", self.profile.server);
        if !hidden_for.is_empty() {
            let [header, key] = acceptance(name, &hidden_for);
            say(format!(
                "{what} is hidden, as it looks poisoned: {why}. To accept it, add `{key}` under \
                 `{header}` to the server's policy"
            ));
            self.news.poisoned(name, &hidden_for);
        } else if !self.poison_in(name, report).is_empty() {
            say(format!("{what} is let through, though it looks poisoned: {why}"));
        }
        hidden_for
    }
}

/// The two lines of a policy that accept these findings in the definition of this name.
pub fn acceptance(name: &str, categories: &[String]) -> [String; 2] {
    let pattern = globset::escape(&name.replace('\\', "\\\\"));
    [format!("[tools.{}]", json::quote(&pattern)), format!("accept = {categories:?}")]
}
