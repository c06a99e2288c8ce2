//! Rules on one call: its definition, the server's trust, the policy's rules, the person, the rate.

use std::time::{Duration, Instant};

use mcpbox_base::stderr::say;
use mcpbox_base::text::printable;
use mcpbox_mcp::guard::{Admission, Approval};
use mcpbox_mcp::{Params, json};
use mcpbox_policy::{Action, OnLowTrust, RateLimited, Refusal, ToolCall};
use mcpbox_records::record::{Ruling, Verdict};
use serde_json::json;

use super::Inspector;
use super::trust::Trust;

/// A question shows this many arguments, and this many characters of each.
const SHOWN_ARGUMENTS: usize = 32;
const SHOWN_LENGTH: usize = 1000;

const MASK_RULE: &str = "mask";

enum Step {
    Ruled(Option<Ruling>),
    Ask,
    Limited(Ruling, Duration),
}

impl Inspector<'_> {
    pub(super) fn rule_on(&mut self, call: &Params<'_>, approval: Approval) -> Admission {
        let (ruling, retry_after) = match self.step(call, approval) {
            Step::Ask => return Admission::Ask(self.question(call)),
            Step::Ruled(ruling) => (ruling, None),
            Step::Limited(ruling, retry_after) => (Some(ruling), Some(retry_after)),
        };
        let Some(ruling) = ruling else { return Admission::Send(None) };
        match ruling.verdict {
            Verdict::Blocked => self.refuse(call, &ruling, retry_after),
            Verdict::Warned => {
                say(format!(
                    "warning: {} was called: {} (rule {})",
                    shown(&call.tool, 128),
                    ruling.reason,
                    ruling.rule
                ));
                Admission::Send(Some(ruling))
            }
            _ => Admission::Send(Some(ruling)),
        }
    }

    fn step(&mut self, call: &Params<'_>, approval: Approval) -> Step {
        if self.profile.survey {
            return Step::Ruled(Some(ruling(Verdict::Blocked, "scan", "a scan makes no calls")));
        }
        if let Some(masked) = self.holds_a_mask(call) {
            return Step::Ruled(Some(masked));
        }
        let is_tool = call.method == "tools/call";
        let standing =
            is_tool.then(|| self.standing_of(&call.tool)).flatten().or_else(|| self.low_trust());
        if standing.as_ref().is_some_and(|ruling| ruling.verdict == Verdict::Blocked) {
            return Step::Ruled(standing);
        }
        let decided = self.rules.decide(&ToolCall {
            tool: &call.tool,
            is_tool,
            args: call.args,
            server: self.profile.server,
            identity: self.profile.identity,
            trust: self.trust.score(),
            hints: self.catalog.hints(&call.tool),
        });
        let mut by_rules = None;
        if let Some(decided) = decided {
            let is_unasked = decided.action == Action::Ask && approval == Approval::Impossible;
            let elsewhere =
                self.profile.ask_elsewhere.filter(|_| is_unasked && !self.is_auditing());
            let (approval, how) = match elsewhere.map(|ask| ask(call, &self.question(call))) {
                Some(Ok(())) => (Approval::Given, String::new()),
                Some(Err(command)) => (
                    approval,
                    format!(". Ask the user to run `{command}` in a terminal, and then call again"),
                ),
                None => (approval, String::new()),
            };
            let (verdict, reason) = match (decided.action, approval) {
                (Action::Allow, _) => (Verdict::Allowed, &*decided.reason),
                (Action::Warn, _) => (Verdict::Warned, &*decided.reason),
                (Action::Deny, _) => (self.denial(), &*decided.reason),
                (Action::Ask, _) if self.is_auditing() => {
                    (Verdict::Audited, "the user would be asked")
                }
                (Action::Ask, Approval::NotAsked) => return Step::Ask,
                (Action::Ask, Approval::Given) => (Verdict::Allowed, "the user approved it"),
                (Action::Ask, Approval::Withheld) => {
                    (Verdict::Blocked, "the user did not approve it")
                }
                (Action::Ask, Approval::Blank) => (
                    Verdict::Blocked,
                    "it needs the user's approval, and the client returned the form with no answer in it",
                ),
                (Action::Ask, Approval::Impossible) => (
                    Verdict::Blocked,
                    "it needs the user's approval, and this client cannot ask, as it lacks elicitation",
                ),
            };
            by_rules = Some(ruling(verdict, &decided.rule, &format!("{reason}{how}")));
        }
        // Only a call that would go ahead counts towards the rate.
        let goes_ahead = by_rules.as_ref().is_none_or(|ruling| ruling.verdict != Verdict::Blocked);
        if goes_ahead && let Err(limited) = self.count(&call.tool) {
            return Step::Limited(
                ruling(self.denial(), &limited.rule, &limited.reason),
                limited.retry_after,
            );
        }
        Step::Ruled([standing, by_rules].into_iter().flatten().max_by_key(|it| weight(it.verdict)))
    }

    /// Masks are issued in audit mode too, so this holds there as well.
    fn holds_a_mask(&mut self, call: &Params<'_>) -> Option<Ruling> {
        let mask = self.masks.find_in(call.args);
        self.report_mask_failure();
        let reason = format!(
            "its arguments hold `{}`, a mask that mcpbox put in a secret's place in an earlier result. \
             Writing it would destroy the real value. Leave that part as it is, or ask the user",
            shown(&mask?, 128)
        );
        Some(ruling(Verdict::Blocked, MASK_RULE, &reason))
    }

    fn count(&mut self, tool: &str) -> Result<(), RateLimited> {
        let Some(recent) = &self.profile.recent_calls else {
            return self.rules.admit(tool, Instant::now());
        };
        recent.admit(&self.rules, tool).unwrap_or_else(|error| {
            let reason = format!("its calls cannot be counted: {error:#}");
            Err(RateLimited { rule: "rate".into(), reason, retry_after: Duration::ZERO })
        })
    }

    fn low_trust(&self) -> Option<Ruling> {
        let setting = self.profile.policy.on_low_trust.as_ref()?;
        (setting.value == OnLowTrust::Deny && self.trust.score() < Trust::LOW).then(|| {
            let server = self.profile.server;
            let reason = format!(
                "the server's trust score is below {}. The user can run `mcpbox tools reset-trust {server}`",
                Trust::LOW
            );
            ruling(self.denial(), &setting.origin.to_string(), &reason)
        })
    }

    /// The verdict on what the policy denies.
    pub(super) fn denial(&self) -> Verdict {
        if self.is_auditing() { Verdict::Audited } else { Verdict::Blocked }
    }

    fn refuse(
        &mut self,
        call: &Params<'_>,
        ruling: &Ruling,
        retry_after: Option<Duration>,
    ) -> Admission {
        // A mask is no fault of the server's.
        if !self.profile.survey && ruling.rule != MASK_RULE {
            self.penalise();
        }
        let (policy, trust, tool) =
            (&self.profile.policy_name, self.trust.score(), shown(&call.tool, 128));
        let Ruling { rule, reason, .. } = ruling;
        let mut text = format!(
            "mcpbox refused the call to {tool}: {reason} (policy {policy}, rule {rule}, trust {trust})."
        );
        let mut facts = json!({
            "verdict": "blocked", "server": self.profile.server, "tool": tool, "policy": policy,
            "rule": rule, "reason": reason, "trust": trust,
        });
        if let Some(wait) = retry_after {
            text += &format!(" Retry in {} s.", wait.as_secs() + 1);
            facts["retry_after_ms"] = (wait.as_millis() as u64 + 1).into();
        }
        let as_error =
            self.profile.policy.refusal.as_ref().is_some_and(|how| how.value == Refusal::Error);
        Admission::Refuse { ruling: ruling.clone(), text, facts, as_error }
    }

    /// Each argument is cut by itself, so that a long one cannot push another out of sight.
    fn question(&self, call: &Params<'_>) -> String {
        let mut question =
            format!("mcpbox: let {} run {}?\n", self.profile.server, shown(&call.tool, 128));
        let mut arguments = json::members(call.args);
        for (name, value) in arguments.by_ref().take(SHOWN_ARGUMENTS) {
            let value = json::text(value).map_or(value.into(), |text| json::quote(&text));
            question += &format!("\n{}: {}", shown(&name, 128), shown(&value, SHOWN_LENGTH));
        }
        match arguments.count() {
            0 => question,
            more => format!("{question}\n[{more} more arguments are not shown]"),
        }
    }
}

pub(super) fn ruling(verdict: Verdict, rule: &str, reason: &str) -> Ruling {
    Ruling { verdict, rule: rule.into(), reason: reason.into() }
}

fn weight(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Warned => 1,
        Verdict::Audited => 2,
        Verdict::Blocked => 3,
        _ => 0,
    }
}

/// Somebody else's text, escaped and cut.
pub(super) fn shown(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((cut, _)) => {
            format!("{} [and {} more bytes]", printable(&text[..cut]), text.len() - cut)
        }
        None => printable(text).into_owned(),
    }
}
