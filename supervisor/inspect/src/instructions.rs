//! Screens a server's greeting, whose instructions are scanned and pinned as a tool is.

use mcpbox_base::stderr::say;
use mcpbox_mcp::{json, wire};
use mcpbox_policy::OnChange;
use mcpbox_records::record::Verdict;

use super::Inspector;
use super::news::Change;
use super::pins::{INSTRUCTIONS, Sight, Status};

impl Inspector<'_> {
    /// Gives the greeting's new text, if it has one, or why it cannot be checked.
    pub(super) fn screen_greeting(&mut self, greeting: &str) -> Result<Option<String>, String> {
        let raw = json::member(greeting, INSTRUCTIONS).filter(|raw| *raw != "null");
        // An older server may answer `server/discover` with an empty result, which is no greeting.
        if raw.or_else(|| json::member(greeting, "capabilities")).is_none() {
            return Ok(None);
        }
        let given = raw.map(|raw| json::text(raw).unwrap_or(raw.into()));
        let given = given.as_deref().filter(|text| !text.is_empty());
        let shown = self.screen_instructions(given).map_err(|error| format!("{error:#}"))?;
        let instructions = (shown != given.unwrap_or_default()).then(|| json::quote(&shown));
        let capabilities = self.with_change_notices(greeting);
        let changes =
            [(INSTRUCTIONS, instructions.as_deref()), ("capabilities", capabilities.as_deref())];
        let changes: Vec<_> = changes.into_iter().filter(|(_, new)| new.is_some()).collect();
        Ok((!changes.is_empty()).then(|| wire::edit(greeting, &changes)))
    }

    /// The instructions that the client is to see.
    fn screen_instructions(&mut self, given: Option<&str>) -> anyhow::Result<String> {
        let sight = self.pins.observe_instructions(given)?;
        let report = self.scanner.text(INSTRUCTIONS, given.unwrap_or_default());
        let hidden_for =
            self.report(INSTRUCTIONS, "the text of the server's instructions", false, &report);
        self.pins.mark_hidden(None, &hidden_for)?;
        let given = given.filter(|_| hidden_for.is_empty()).unwrap_or_default().to_owned();
        let Sight { hash, status: Status::Changed { pinned, fields } } = sight else {
            return Ok(given);
        };
        let is_clean = |text: &String| {
            self.hidden_for(INSTRUCTIONS, &self.scanner.text(INSTRUCTIONS, text)).is_empty()
        };
        let (shown, verdict, change) = match self.on_change() {
            OnChange::Warn => (given, Verdict::Warned, None),
            _ if self.is_auditing() => (given, Verdict::Audited, None),
            OnChange::Hold => {
                let pinned = self.pins.pinned_instructions().filter(is_clean);
                (pinned.unwrap_or_default(), Verdict::Warned, Some(Change::Working))
            }
            OnChange::Deny => (String::new(), Verdict::Blocked, Some(Change::Hidden)),
        };
        change.into_iter().for_each(|change| self.news.changed(INSTRUCTIONS, change));
        self.record_change(INSTRUCTIONS, [pinned, hash], fields, verdict);
        let remedy = self.remedy_for_change(Some(INSTRUCTIONS));
        say(format!(
            "the server's instructions have changed since they were pinned. You can {remedy}"
        ));
        Ok(shown)
    }

    /// Clients heed the notice that follows an approval only if the handshake announced it. A gateway
    /// heeds it anyway, and would take the announcement as the server's own promise.
    fn with_change_notices(&self, greeting: &str) -> Option<String> {
        let may_hold = !self.pins.is_empty() && self.on_change() == OnChange::Hold;
        json::member(greeting, "protocolVersion")
            .filter(|_| may_hold && !self.profile.is_behind_gateway)?;
        let capabilities = json::member(greeting, "capabilities")?;
        let tools = json::member(capabilities, "tools").filter(|tools| tools.starts_with('{'))?;
        (json::member(tools, "listChanged") != Some("true")).then(|| {
            let tools = wire::edit(tools, &[("listChanged", Some("true"))]);
            wire::edit(capabilities, &[("tools", Some(&tools))])
        })
    }
}
