//! Screens a server's lists, and remembers what stands against each tool.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use mcpbox_base::stderr::say;
use mcpbox_mcp::guard::{Listed, Page};
use mcpbox_mcp::wire::{self, key};
use mcpbox_mcp::{around, json, next_cursor};
use mcpbox_policy::{Hints, OnChange};
use mcpbox_records::record::{Detection, Event, Ruling, ToolSeen, Verdict};
use serde_json::Value;

use super::calls::{ruling, shown};
use super::changes::Held;
use super::news::Change;
use super::output_schema::allowing_notes;
use super::pages::Pass;
use super::pins::{Sight, Status};
use super::scan::Report;
use super::{Inspector, hygiene};

#[derive(Default)]
pub struct Catalog {
    /// A whole list has been seen since the server last announced a change.
    pub is_current: bool,
    /// Why mcpbox's own listing failed, while that keeps calls from being checked.
    pub failure: Option<String>,
    /// The changed tools that the client does not see as they are.
    pub unapproved: HashSet<String>,
    tools: HashMap<String, Tool>,
    /// By list, and by whether mcpbox or the client is reading it.
    passes: HashMap<(Listed, bool), Pass>,
}

struct Tool {
    hash: String,
    is_changed: bool,
    /// The categories of the unmistakable findings that the policy has not accepted.
    poison: Vec<String>,
    held: Option<Held>,
    /// These two are from the definition that the client sees.
    hints: Hints,
    output_schema: Option<Value>,
}

impl Catalog {
    pub fn hints(&self, tool: &str) -> Hints {
        self.tools.get(tool).map(|tool| tool.hints).unwrap_or_default()
    }

    pub fn output_schema(&self, tool: &str) -> Option<&Value> {
        self.tools.get(tool)?.output_schema.as_ref()
    }

    fn withholds_a_change(&self) -> bool {
        self.unapproved.iter().any(|name| self.tools.get(name).is_some_and(|it| it.is_changed))
    }

    pub fn held(&self, tool: &str) -> Option<&Held> {
        self.tools.get(tool)?.held.as_ref()
    }
}

impl Inspector<'_> {
    /// What the tool's definition says of a call to it.
    pub(super) fn standing_of(&mut self, name: &str) -> Option<Ruling> {
        let policy = &self.profile.policy;
        if !hygiene::is_tool_name(name) {
            let reason = "a tool's name is 1 to 128 printable characters, and no method's";
            return Some(ruling(Verdict::Blocked, "tool-name", reason));
        }
        if let Some(origin) = policy.baseline.tool_denial(name) {
            let reason = "this host's baseline denies this tool";
            return Some(ruling(Verdict::Blocked, &origin.to_string(), reason));
        }
        if let Some(why) = &self.catalog.failure {
            let reason =
                format!("its definition could not be checked against its pin, because {why}");
            return Some(ruling(self.denial(), "unlisted", &reason));
        }
        let tool = self.catalog.tools.get(name);
        let poisoned = tool.filter(|tool| !tool.poison.is_empty()).map(|tool| {
            let categories = tool.poison.join(", ");
            let reason = format!("its definition looks poisoned ({categories}). The user can see why with `mcpbox log --type tool_seen`");
            ruling(self.verdict_on_poison(), "poisoned", &reason)
        });
        if poisoned.as_ref().is_some_and(|ruling| ruling.verdict == Verdict::Blocked)
            || !self.pins.is_unapproved(name, tool.map(|tool| &*tool.hash))
        {
            return poisoned;
        }
        Some(self.ruling_on_change(name))
    }

    /// Gives the page's new text if anything was dropped or cleaned, or why the list must stop.
    pub(super) fn screen_page(
        &mut self,
        page: &Page,
        result: &str,
    ) -> Result<Option<String>, String> {
        let key = page.of.key();
        if json::members(result).any(|(name, _)| {
            name != key && name.chars().map(json::fold).eq(key.chars().map(json::fold))
        }) {
            return Err(format!("it spells `{key}` in another case"));
        }
        let list = json::member(result, key).unwrap_or("[]");
        let items: Vec<_> = json::items(list).collect();
        let next = next_cursor(result);
        let mut pass = self.catalog.passes.remove(&(page.of, page.own)).unwrap_or_default();
        let kept = pass
            .turn(page.cursor.as_deref(), next.as_deref(), &self.profile.settings.limits)
            .and_then(|()| match page.of {
                Listed::Tools => self.screen_tools(&items, &mut pass),
                _ => Ok(items.iter().filter_map(|item| self.screen_entry(key, item)).collect()),
            });
        self.catalog.passes.insert((page.of, page.own), pass);
        let kept = kept?;
        let mut screened = (kept != items).then(|| {
            let (before, after) = around(result, list);
            format!("{before}[{}]{after}", kept.join(","))
        });
        // A client that has not subscribed learns of an approval only by listing again.
        let is_provisional = page.of == Listed::Tools && self.catalog.withholds_a_change();
        if is_provisional && json::member(result, "ttlMs").is_some() {
            screened =
                Some(wire::edit(screened.as_deref().unwrap_or(result), &[("ttlMs", Some("0"))]));
        }
        if page.of == Listed::Tools && self.profile.is_behind_gateway {
            return Ok(Some(self.annotate(screened.as_deref().unwrap_or(result), &items, &kept)));
        }
        Ok(screened)
    }

    /// Names the tools that a call would be refused for, so that a gateway need not guess why.
    fn annotate(&self, result: &str, listed: &[&str], kept: &[Cow<'_, str>]) -> String {
        let name = |item: &str| json::text_member(item, "name").map(Cow::into_owned);
        let kept: BTreeSet<_> = kept.iter().filter_map(|item| name(item)).collect();
        let hidden = listed.iter().filter_map(|item| name(item));
        let hidden = hidden.filter(|name| hygiene::is_tool_name(name) && !kept.contains(name));
        let asks = |name: &&String| {
            !self.is_auditing() && self.rules.always_asks(name, self.catalog.hints(name))
        };
        let hidden = wire::array(hidden.map(|name| json::quote(&name)));
        let asked = wire::array(kept.iter().filter(asks).map(|name| json::quote(name)));
        wire::edit_meta(result, &[(key::HIDDEN, Some(&hidden)), (key::ASKED, Some(&asked))])
    }

    fn screen_tools<'t>(
        &mut self,
        items: &[&'t str],
        pass: &mut Pass,
    ) -> Result<Vec<Cow<'t, str>>, String> {
        let limit = self.profile.settings.limits.tools;
        if pass.names().count() + items.len() > limit {
            return Err(format!("it lists more than the limit of {limit} tools"));
        }
        let mut tools = Vec::new();
        for &item in items {
            let name = json::text_member(item, "name").unwrap_or_default();
            match serde_json::from_str::<Value>(item) {
                _ if !hygiene::is_tool_name(&name) => {
                    self.dropped("tools", &name, "its name is not valid")
                }
                Err(_) => self.dropped("tools", &name, "it cannot be read"),
                Ok(_) if !pass.add(&name) => {
                    self.dropped("tools", &name, "an earlier tool has that name")
                }
                Ok(definition) => tools.push((name, definition, item)),
            }
        }
        let definitions: Vec<_> =
            tools.iter().map(|(name, definition, _)| (&**name, definition)).collect();
        let sights = self.pins.observe(&definitions).map_err(|error| format!("{error:#}"))?;
        let siblings: Vec<_> = pass.names().collect();
        self.catalog.failure = None;
        let mut kept = Vec::new();
        for ((name, definition, item), sight) in tools.iter().zip(sights) {
            if self
                .screen_tool(name, definition, sight, &siblings)
                .map_err(|it| format!("{it:#}"))?
            {
                let held = self.catalog.held(name).map(|held| held.definition.to_string());
                let item = held.map_or(Cow::Borrowed(*item), Cow::Owned);
                kept.push(allowing_notes(&item).map_or(item, Cow::Owned));
            }
        }
        self.catalog.is_current |= pass.is_whole();
        Ok(kept)
    }

    /// Gives whether the client may see the tool.
    fn screen_tool(
        &mut self,
        name: &str,
        definition: &Value,
        sight: Sight,
        siblings: &[&str],
    ) -> anyhow::Result<bool> {
        let is_changed = matches!(sight.status, Status::Changed { .. });
        let is_known = |known: &Tool| known.hash == sight.hash && known.is_changed == is_changed;
        let report = (!self.catalog.tools.get(name).is_some_and(is_known))
            .then(|| self.learn_tool(name, definition, &sight, siblings));
        let standing = self.standing_of(name);
        let denied = self.rules.hides(name, self.catalog.hints(name));
        let denied = denied.map(|denied| ruling(self.denial(), &denied.rule, &denied.reason));
        let is_blocked = |it: &&Ruling| it.verdict == Verdict::Blocked;
        let of_change = standing.as_ref().filter(|it| it.rule == "changed");
        let is_held = of_change.is_some() && self.catalog.held(name).is_some();
        let hiding = standing.iter().filter(|_| !is_held).chain(&denied).find(is_blocked);
        let Some(report) = report else { return Ok(hiding.is_none()) };

        let hidden_for = self.report(name, &format!("the tool {name}"), true, &report);
        self.pins.mark_hidden(Some(name), &hidden_for)?;
        if let Some(Ruling { verdict, reason, .. }) =
            standing.as_ref().filter(|it| it.rule != "poisoned")
        {
            let disposition = match (is_held, *verdict) {
                (true, _) => "is shown as it was pinned",
                (false, Verdict::Blocked) => "is hidden",
                (false, _) => "is let through",
            };
            say(format!("the tool {name} {disposition}: {reason}"));
        }
        let change = match (is_held, of_change.filter(is_blocked)) {
            (true, None) => Some(Change::Working),
            (true, Some(_)) => Some(Change::Refused),
            (false, refusal) => refusal.map(|_| Change::Hidden),
        };
        change.into_iter().for_each(|change| self.news.changed(name, change));
        self.record_sight(name, sight, report, hiding.or(standing.as_ref()).or(denied.as_ref()));
        Ok(hiding.is_none())
    }

    /// Takes in a definition that this run has not seen, or whose change has been approved.
    fn learn_tool(
        &mut self,
        name: &str,
        definition: &Value,
        sight: &Sight,
        siblings: &[&str],
    ) -> Report {
        let report = self.scanner.definition(definition, siblings);
        let is_changed = matches!(sight.status, Status::Changed { .. });
        let held = is_changed.then(|| self.hold(name, definition, siblings)).flatten();
        let seen = held.as_ref().map_or(definition, |held| &held.definition);
        let hint = |key| seen.get("annotations")?.get(key)?.as_bool();
        let tool = Tool {
            hash: sight.hash.clone(),
            is_changed,
            poison: self.poison_in(name, &report),
            hints: Hints { read_only: hint("readOnlyHint"), destructive: hint("destructiveHint") },
            output_schema: seen.get("outputSchema").cloned(),
            held,
        };
        self.catalog.tools.insert(name.into(), tool);
        if is_changed && self.on_change() != OnChange::Warn && !self.is_auditing() {
            self.catalog.unapproved.insert(name.into());
        }
        report
    }

    fn record_sight(&self, name: &str, sight: Sight, report: Report, ruling: Option<&Ruling>) {
        let verdict = ruling.map_or(Verdict::Allowed, |ruling| ruling.verdict);
        let status = match sight.status {
            Status::New => "new",
            Status::Unchanged => "unchanged",
            Status::Changed { pinned, fields } => {
                self.record_change(name, [pinned, sight.hash.clone()], fields, verdict);
                "changed"
            }
        };
        self.record(Event::ToolSeen(ToolSeen {
            tool: name.into(),
            status: status.into(),
            definition: sight.hash,
            findings: report.findings,
            verdict,
            rule: ruling.map(|ruling| ruling.rule.clone()),
        }));
    }

    /// A prompt, a resource or a template, as the client is to see it.
    fn screen_entry<'t>(&mut self, list: &str, item: &'t str) -> Option<Cow<'t, str>> {
        let name = json::text_member(item, "name").unwrap_or_default();
        let cleaned =
            serde_json::from_str(item).map_err(|_| "it cannot be read".to_owned()).and_then(
                |mut entry| Ok((hygiene::clean(&mut entry, &self.profile.settings.limits)?, entry)),
            );
        let (changed, entry): (_, Value) =
            cleaned.inspect_err(|why| self.dropped(list, &name, why)).ok()?;
        let what = format!("\"{}\" in {list}", shown(&name, 128));
        let report = self.scanner.definition(&entry, &[]);
        if !self.report(&name, &what, false, &report).is_empty() {
            return None;
        }
        Some(if changed { entry.to_string().into() } else { item.into() })
    }

    fn dropped(&mut self, list: &str, name: &str, why: &str) {
        self.news.dropped(list, why);
        let rest = Detection { verdict: Some(Verdict::Blocked), ..Detection::default() };
        self.detect(
            "hygiene",
            format!("dropped \"{}\" from {list}: {why}", shown(name, 128)),
            rest,
        );
    }
}
