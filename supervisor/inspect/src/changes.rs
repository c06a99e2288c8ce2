//! What becomes of a tool that differs from its pin, until the user approves it.

use mcpbox_policy::OnChange;
use mcpbox_records::record::{Event, Ruling, ToolChanged, Verdict};
use serde_json::Value;

use super::Inspector;
use super::calls::ruling;
use super::pins::still_fits;

/// A pinned definition that the client sees in place of the server's.
pub struct Held {
    pub definition: Value,
    /// A call that is written for it means the same to the server's.
    pub still_fits: bool,
}

impl Inspector<'_> {
    pub(super) fn on_change(&self) -> OnChange {
        self.profile.policy.on_change.as_ref().map(|key| key.value).unwrap_or_default()
    }

    /// The pin to show for a tool that has changed to `definition`, if the policy holds it.
    pub(super) fn hold(&self, name: &str, definition: &Value, siblings: &[&str]) -> Option<Held> {
        let holds = self.on_change() == OnChange::Hold && !self.is_auditing();
        let pinned = holds.then(|| self.pins.pinned(name))??;
        // A definition is pinned whatever the scan makes of it.
        let is_clean =
            self.hidden_for(name, &self.scanner.definition(&pinned, siblings)).is_empty();
        is_clean.then(|| Held { still_fits: still_fits(&pinned, definition), definition: pinned })
    }

    pub(super) fn ruling_on_change(&self, name: &str) -> Ruling {
        let (verdict, how) = match self.catalog.held(name) {
            Some(held) if held.still_fits => (Verdict::Warned, ""),
            Some(_) => (Verdict::Blocked, ", in more than its wording"),
            None if self.on_change() == OnChange::Warn => (Verdict::Warned, ""),
            None => (self.denial(), ""),
        };
        let remedy = self.remedy_for_change(Some(name));
        let reason =
            format!("its definition has changed since it was pinned{how}. The user can {remedy}");
        ruling(verdict, "changed", &reason)
    }

    /// For one tool, or for all of the server's.
    pub(super) fn remedy_for_change(&self, tool: Option<&str>) -> String {
        if self.pins.are_a_jobs {
            return "accept that by running the job again with `mcpbox guard --update-pins`".into();
        }
        let names = self.profile.server.to_owned() + &tool.map(tool_argument).unwrap_or_default();
        let back = self.profile.can_roll_back.then(|| {
            format!(
                ", or go back to the version before with `mcpbox update {} --rollback`",
                self.profile.server
            )
        });
        format!(
            "review that with `mcpbox tools diff {names}` and accept it with `mcpbox tools approve {names}`{}",
            back.unwrap_or_default()
        )
    }

    /// `hashes` are those of the pin and of the new definition.
    pub(super) fn record_change(
        &self,
        name: &str,
        hashes: [String; 2],
        fields: Vec<String>,
        verdict: Verdict,
    ) {
        let [pinned, definition] = hashes;
        self.record(Event::ToolChanged(ToolChanged {
            tool: name.into(),
            pinned,
            definition,
            fields,
            verdict,
        }));
    }

    /// Gives whether the user has approved a change that the client's list lacks.
    pub(super) fn take_approvals(&mut self) -> bool {
        self.pins.refresh();
        let is_approved = |name: &String| !self.pins.lacks_approval(name, None);
        let approved: Vec<_> = self.catalog.unapproved.extract_if(is_approved).collect();
        approved.iter().for_each(|name| self.news.approved(name));
        // The next call is ruled on by the new definition, whether or not the client lists it.
        self.catalog.is_current &= approved.is_empty();
        !approved.is_empty()
    }
}

/// A space and the tool's name, safe to paste into `mcpbox tools` whatever the server has named it.
pub fn tool_argument(tool: &str) -> String {
    let tool = if tool.starts_with('-') { format!("--tool={tool}") } else { tool.into() };
    format!(" {}", shlex::try_quote(&tool).unwrap_or_default())
}
