//! Screens a server's lists and instructions, and remembers what stands against each tool.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use mcpbox_policy::{Hints, OnChange, OnFinding};
use serde_json::Value;

use super::calls::{ruling, shown};
use super::pages::Pass;
use super::pins::{Sight, Status};
use super::scan::is_poisoned;
use super::{Inspector, hygiene};
use crate::audit::record::{Detection, Event, Finding, Ruling, ToolChanged, ToolSeen, Verdict};
use crate::protocol::guard::{Listed, Page};
use crate::protocol::wire::{self, key};
use crate::protocol::{around, json};

#[derive(Default)]
pub struct Catalog {
    /// A whole list has been seen since the server last announced a change.
    pub is_current: bool,
    /// Why mcpbox's own listing failed, while that keeps calls from being checked.
    pub failure: Option<String>,
    tools: HashMap<String, Tool>,
    /// By list, and by whether mcpbox or the client is reading it.
    passes: HashMap<(Listed, bool), Pass>,
}

struct Tool {
    hash: String,
    /// The findings that the policy has not accepted, if they make the tool poisoned.
    poison: Option<String>,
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
}

impl Inspector<'_> {
    /// What the tool's definition says of a call to it.
    pub(super) fn standing_of(&mut self, name: &str) -> Option<Ruling> {
        let (server, policy) = (self.profile.server, self.profile.policy);
        if !hygiene::is_tool_name(name) {
            let reason = "a tool's name is 1 to 128 of A-Z, a-z, 0-9, _, - and .";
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
        let poisoned = tool.and_then(|tool| tool.poison.as_ref()).map(|categories| {
            let reason = format!("its definition looks poisoned ({categories}). The user can see why with `mcpbox log --type tool_seen`");
            ruling(self.verdict_on_poison(), "poisoned", &reason)
        });
        if poisoned.as_ref().is_some_and(|ruling| ruling.verdict == Verdict::Blocked)
            || !self.pins.is_unapproved(name, tool.map(|tool| &*tool.hash))
        {
            return poisoned;
        }
        let warns = policy.on_change.as_ref().is_some_and(|key| key.value == OnChange::Warn);
        let remedy = match self.pins.are_a_jobs {
            true => "accept that by deleting its entry from the job's pins file".to_owned(),
            false => format!(
                "review that with `mcpbox tools diff {server} {name}` and accept it with \
                 `mcpbox tools approve {server} {name}`"
            ),
        };
        let reason =
            format!("its definition has changed since it was pinned. The user can {remedy}");
        Some(ruling(if warns { Verdict::Warned } else { self.denial() }, "changed", &reason))
    }

    /// Gives the greeting without its instructions, if they are poisoned.
    pub(super) fn screen_instructions(&mut self, result: &str) -> Option<String> {
        let raw = json::member(result, "instructions")?;
        let findings = self.scanner.text("instructions", &json::text(raw).unwrap_or(raw.into()));
        let (before, after) = around(result, raw);
        self.hides_for("instructions", "the server's instructions", findings)
            .then(|| format!("{before}\"\"{after}"))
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
        let next = json::text_member(result, "nextCursor");
        let mut pass = self.catalog.passes.remove(&(page.of, page.own)).unwrap_or_default();
        let kept = pass
            .turn(page.cursor.as_deref(), next.as_deref(), &self.profile.settings.limits)
            .and_then(|()| match page.of {
                Listed::Tools => self.screen_tools(&items, &mut pass),
                _ => Ok(items.iter().filter_map(|item| self.screen_entry(key, item)).collect()),
            });
        self.catalog.passes.insert((page.of, page.own), pass);
        let kept = kept?;
        let screened = (kept != items).then(|| {
            let (before, after) = around(result, list);
            format!("{before}[{}]{after}", kept.join(","))
        });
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
            if self.screen_tool(name, definition, sight, &siblings) {
                kept.push(Cow::Borrowed(*item));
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
    ) -> bool {
        let is_news = self.catalog.tools.get(name).is_none_or(|known| known.hash != sight.hash);
        let findings = is_news.then(|| self.scanner.definition(definition, siblings));
        if let Some(findings) = &findings {
            let hint = |key| definition.get("annotations")?.get(key)?.as_bool();
            let tool = Tool {
                hash: sight.hash.clone(),
                poison: self.poison_in(name, findings),
                hints: Hints {
                    read_only: hint("readOnlyHint"),
                    destructive: hint("destructiveHint"),
                },
                output_schema: definition.get("outputSchema").cloned(),
            };
            self.catalog.tools.insert(name.into(), tool);
        }
        let standing = self.standing_of(name);
        let denied = self.rules.hides(name, self.catalog.hints(name));
        let denied = denied.map(|denied| ruling(self.denial(), &denied.rule, &denied.reason));
        let blocking =
            [&standing, &denied].into_iter().flatten().find(|it| it.verdict == Verdict::Blocked);
        if let Some(findings) = findings {
            if let Some(Ruling { verdict, reason, .. }) = &standing {
                let fate =
                    if *verdict == Verdict::Blocked { "is hidden" } else { "is let through" };
                self.say(&format!("the tool {name} {fate}: {reason}"));
            }
            self.record_sight(
                name,
                sight,
                findings,
                blocking.or(standing.as_ref()).or(denied.as_ref()),
            );
        }
        blocking.is_none()
    }

    fn record_sight(
        &self,
        name: &str,
        sight: Sight,
        findings: Vec<Finding>,
        ruling: Option<&Ruling>,
    ) {
        let verdict = ruling.map_or(Verdict::Allowed, |ruling| ruling.verdict);
        let status = match sight.status {
            Status::New => "new",
            Status::Unchanged => "unchanged",
            Status::Changed { pinned, fields } => {
                let (tool, definition) = (name.into(), sight.hash.clone());
                self.record(Event::ToolChanged(ToolChanged {
                    tool,
                    pinned,
                    definition,
                    fields,
                    verdict,
                }));
                "changed"
            }
        };
        if self.poison_in(name, &findings).is_some() {
            self.record_findings(Some(name), &format!("the tool {name}"), &findings);
        }
        let (tool, rule) = (name.into(), ruling.map(|ruling| ruling.rule.clone()));
        self.record(Event::ToolSeen(ToolSeen {
            tool,
            status: status.into(),
            definition: sight.hash,
            findings,
            verdict,
            rule,
        }));
    }

    /// A prompt, a resource or a template, as the client is to see it.
    fn screen_entry<'t>(&self, list: &str, item: &'t str) -> Option<Cow<'t, str>> {
        let name = json::text_member(item, "name").unwrap_or_default();
        let cleaned =
            serde_json::from_str(item).map_err(|_| "it cannot be read".to_owned()).and_then(
                |mut entry| Ok((hygiene::clean(&mut entry, &self.profile.settings.limits)?, entry)),
            );
        let (changed, entry): (_, Value) =
            cleaned.inspect_err(|why| self.dropped(list, &name, why)).ok()?;
        let what = format!("\"{}\" in {list}", shown(&name, 128));
        if self.hides_for(&name, &what, self.scanner.definition(&entry, &[])) {
            return None;
        }
        Some(if changed { entry.to_string().into() } else { item.into() })
    }

    /// Records findings that make something other than a tool poisoned. Gives whether to hide it.
    fn hides_for(&self, name: &str, what: &str, findings: Vec<Finding>) -> bool {
        let Some(categories) = self.poison_in(name, &findings) else { return false };
        self.record_findings(None, what, &findings);
        let hides = self.verdict_on_poison() == Verdict::Blocked;
        self.say(&format!(
            "{} {what}, which looks poisoned ({categories})",
            if hides { "hiding" } else { "passing" }
        ));
        hides
    }

    fn poison_in(&self, name: &str, findings: &[Finding]) -> Option<String> {
        let open = findings.iter().filter(|finding| !self.rules.accepts(name, &finding.category));
        let open: Vec<_> = open.cloned().collect();
        let mut categories: Vec<_> = open.iter().map(|finding| &*finding.category).collect();
        categories.sort_unstable();
        categories.dedup();
        is_poisoned(&open).then(|| categories.join(", "))
    }

    /// Audit mode does not change this: by then the model would have read the text.
    fn verdict_on_poison(&self) -> Verdict {
        let warns =
            self.profile.policy.on_finding.as_ref().is_some_and(|key| key.value == OnFinding::Warn);
        if warns { Verdict::Warned } else { Verdict::Blocked }
    }

    fn record_findings(&self, tool: Option<&str>, what: &str, findings: &[Finding]) {
        for Finding { category, severity, field, excerpt } in findings.iter().cloned() {
            let rest = Detection {
                tool: tool.map(Into::into),
                severity: Some(severity),
                field: Some(field),
                excerpt: Some(excerpt),
                verdict: Some(self.verdict_on_poison()),
                ..Detection::default()
            };
            self.detect(&category, format!("found in {what}"), rest);
        }
    }

    fn dropped(&self, list: &str, name: &str, why: &str) {
        let rest = Detection { verdict: Some(Verdict::Blocked), ..Detection::default() };
        self.detect(
            "hygiene",
            format!("dropped \"{}\" from {list}: {why}", shown(name, 128)),
            rest,
        );
    }
}
