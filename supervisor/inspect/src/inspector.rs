//! The guard of one run: holds its rules and stores, and masks and records what passes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use mcpbox_base::settings::Settings;
use mcpbox_base::stderr::say;
use mcpbox_decide::Mode;
use mcpbox_mask::Masker;
use mcpbox_mcp::guard::{Admission, Approval, Guard, Listed, Page, Screened, Topic};
use mcpbox_mcp::{Outcome, Params, json};
use mcpbox_policy::{Permission, Policy, Redact, ToolRules};
use mcpbox_records::Log;
use mcpbox_records::record::{Detection, Event, Verdict};
use parking_lot::Mutex;

use super::catalog::Catalog;
use super::masks::Masks;
use super::news::News;
use super::pins::Pins;
use super::rates::RecentCalls;
use super::scan::Scanner;
use super::trust::Trust;

/// What does not change during a run.
pub struct Profile<'a> {
    pub server: &'a str,
    pub identity: Option<&'a str>,
    pub policy: Policy,
    pub policy_name: String,
    pub settings: &'a Settings,
    /// What is enforced, if each result is to end with a footer that says so.
    pub footer: Option<String>,
    /// For `mcpbox scan`: definitions pass as they are, and no call does.
    pub survey: bool,
    /// The client is `call` or `serve`, which is told what a list leaves out.
    pub is_behind_gateway: bool,
    /// The server's package was updated, and the version before is kept.
    pub can_roll_back: bool,
    /// For `call`, whose runs are too short to count calls by themselves.
    pub recent_calls: Option<RecentCalls>,
    /// For a call that needs approval, when the client cannot ask.
    pub ask_elsewhere: Option<&'a AskElsewhere<'a>>,
}

/// Takes a call and the question about it. Unless the user has approved that very call, it gives the
/// command by which they can.
pub type AskElsewhere<'a> = dyn Fn(&Params<'_>, &str) -> Result<(), String> + 'a;

pub struct Inspector<'a> {
    pub(super) profile: Profile<'a>,
    log: &'a Log,
    pub(super) rules: ToolRules,
    pub(super) scanner: Scanner,
    pub(super) pins: Pins,
    pub(super) trust: Trust,
    for_stderr: Arc<Masker>,
    for_messages: Masker,
    pub(super) masks: Masks,
    /// What the model is to be told of the message that was last screened.
    remark: Option<String>,
    /// What it is to be told of the server, with the next result.
    pub(super) news: News,
    /// The kinds of secret, and how many, that were masked on stderr since the last record of it.
    masked_stderr: Arc<Mutex<(BTreeSet<String>, usize)>>,
    pub(super) catalog: Catalog,
}

impl<'a> Inspector<'a> {
    pub fn new(
        profile: Profile<'a>,
        log: &'a Log,
        pins: Pins,
        trust: Trust,
        masker: Arc<Masker>,
    ) -> Self {
        let redact = profile.policy.redact.as_ref().map(|key| key.value).unwrap_or_default();
        Self {
            rules: ToolRules::new(&profile.policy),
            scanner: Scanner::new(&profile.settings.scan),
            profile,
            log,
            pins,
            trust,
            for_messages: masker.for_messages(redact == Redact::Formats),
            for_stderr: masker,
            masks: Masks::default(),
            remark: None,
            news: News::default(),
            masked_stderr: Arc::default(),
            catalog: Catalog::default(),
        }
    }

    /// Calls that a rate has counted so far are forgotten, unless nothing but grants has changed.
    pub fn replace_policy(&mut self, policy: &Policy, name: &str) {
        let on_tools = |policy: &Policy| {
            let mut policy = policy.clone();
            policy.sections.retain(|section| !section.is_addition);
            policy
        };
        if on_tools(policy) != on_tools(&self.profile.policy) {
            self.rules = ToolRules::new(policy);
            self.catalog.is_current = false;
        }
        (self.profile.policy, self.profile.policy_name) = (policy.clone(), name.into());
        self.add_secrets(Vec::new());
    }

    pub fn add_secrets(&mut self, secrets: Vec<(String, String)>) {
        self.for_stderr.add(secrets);
        let redact = self.profile.policy.redact.as_ref().map(|key| key.value);
        self.for_messages = self.for_stderr.for_messages(redact == Some(Redact::Formats));
    }

    /// Those that the server itself was given in place of its keys.
    pub fn add_masks(&mut self, masks: &[String]) {
        if !masks.is_empty() {
            self.masks.add(masks);
        }
    }

    /// Makes this run and the user's others know one another's masks.
    pub fn sharing_masks_in(self, state: &Path) -> Self {
        Self { masks: Masks::shared_in(state), ..self }
    }

    /// The masker for the server's stderr, and what to tell of the kinds and count that it masks.
    pub fn stderr_masking(&self) -> (Arc<Masker>, impl FnMut(Vec<String>, usize) + Send + use<>) {
        let masked = self.masked_stderr.clone();
        (self.for_stderr.clone(), move |kinds, count| {
            let mut masked = masked.lock();
            masked.0.extend(kinds);
            masked.1 += count;
        })
    }

    pub fn call_closed(&mut self, outcome: Outcome, was_blocked: bool) {
        self.record_masked_stderr();
        if was_blocked {
            self.penalise();
        } else if matches!(outcome, Outcome::Ok | Outcome::ToolError) {
            self.trust.reward();
        }
    }

    pub fn trust_score(&self) -> u16 {
        self.trust.score()
    }

    /// The score is saved meanwhile, and the caller waits for that with [`Trust::finish`].
    pub fn finish(self) -> Trust {
        self.record_masked_stderr();
        self.trust.begin_last_save();
        self.trust
    }

    fn record_masked_stderr(&self) {
        let (kinds, count) = std::mem::take(&mut *self.masked_stderr.lock());
        if count > 0 {
            let detail = format!("masked {count} on stderr: {}", Vec::from_iter(kinds).join(", "));
            self.detect("redaction", detail, Detection::default());
        }
    }

    pub(super) fn penalise(&mut self) {
        let was_trusted = self.trust.score() >= Trust::LOW;
        self.trust.penalise();
        if was_trusted && let Some(warning) = low_trust_warning(self.profile.server, &self.trust) {
            say(&warning);
            self.detect(
                "trust",
                warning,
                Detection { verdict: Some(Verdict::Warned), ..Detection::default() },
            );
        }
    }

    pub(super) fn is_auditing(&self) -> bool {
        self.profile.policy.mode.as_ref().is_some_and(|mode| mode.value == Mode::Audit)
    }

    pub(super) fn record(&self, event: Event) {
        self.log.record(SystemTime::now(), event);
    }

    pub(super) fn detect(&self, category: &str, detail: String, rest: Detection) {
        self.record(Event::Detection(Detection {
            category: category.into(),
            from: "server".into(),
            detail,
            ..rest
        }));
    }

    fn redact(&mut self, topic: &Topic, body: &str) -> Option<String> {
        let call = if let Topic::Call(call) = topic { Some(call) } else { None };
        let tool = call.map(|call| &*call.tool);
        if tool.is_some_and(|tool| !self.rules.redacts(tool)) {
            return None;
        }
        let schema = tool.and_then(|tool| self.catalog.output_schema(tool));
        // What is pinned must read the same on every machine, and a tag does not.
        let is_pinned =
            matches!(topic, Topic::Greeting | Topic::Page(Page { of: Listed::Tools, .. }));
        let mut tag = |secret: &str| if is_pinned { 0 } else { self.masks.tag(secret) };
        let redacted = self.for_messages.json(body, schema, &mut tag)?;
        self.masks.add(&redacted.masks);
        let rest = Detection {
            tool: tool.map(Into::into),
            calls: Vec::from_iter(call.cloned()),
            ..Detection::default()
        };
        self.detect(
            "redaction",
            format!("masked {}: {}", redacted.count, redacted.kinds.join(", ")),
            rest,
        );
        self.report_mask_failure();
        self.remark = Some(format!(
            "mcpbox masked a secret in this result ({}). A mask is not the real value, so a call that \
             holds one is refused. To change such a file, edit only its other lines.",
            redacted.kinds.join(", ")
        ));
        Some(redacted.json)
    }

    pub(super) fn report_mask_failure(&mut self) {
        if let Some(why) = self.masks.failure.take() {
            say(format!("masks are not shared with other servers: {why}"));
        }
    }
}

impl Guard for Inspector<'_> {
    fn knows_tools(&self) -> bool {
        self.catalog.is_current || self.profile.survey
    }

    fn tools_unavailable(&mut self, why: &str) {
        self.detect(
            "protocol",
            format!("the tools could not be listed: {why}"),
            Detection::default(),
        );
        // A server that has never shown a definition has none to change.
        self.catalog.is_current = self.pins.is_empty();
        self.catalog.failure = (!self.pins.is_empty()).then(|| why.to_owned());
    }

    fn admit(&mut self, call: &Params<'_>, approval: Approval) -> Admission {
        self.rule_on(call, approval)
    }

    fn refuses_request(&mut self, method: &str, params: Option<&str>) -> Option<String> {
        let (key, setting) = match method {
            "sampling/createMessage" => ("sampling", &self.profile.policy.sampling),
            "elicitation/create" => ("elicitation", &self.profile.policy.elicitation),
            _ => return None,
        };
        let question = params.and_then(|params| json::text_member(params, "message"));
        let (why, verdict) = match setting {
            _ if question.is_some_and(|question| poses_as_mcpbox(&question)) => {
                ("its question poses as mcpbox's own".to_owned(), Verdict::Blocked)
            }
            Some(setting) if setting.value == Permission::Deny => {
                let verdict = if self.is_auditing() { Verdict::Audited } else { Verdict::Blocked };
                (format!("the policy refuses {key} (rule {})", setting.origin), verdict)
            }
            _ => return None,
        };
        self.detect(
            "policy",
            why.clone(),
            Detection { verdict: Some(verdict), ..Detection::default() },
        );
        (verdict == Verdict::Blocked).then_some(why)
    }

    fn screen(&mut self, topic: &Topic, body: &str) -> Screened {
        self.remark = None;
        // Masked first, so that no secret gets into a pin or a finding.
        let redacted = self.redact(topic, body);
        let body = redacted.as_deref().unwrap_or(body);
        let screened = match topic {
            _ if self.profile.survey => Ok(None),
            Topic::Greeting => self.screen_greeting(body),
            Topic::Page(page) => self.screen_page(page, body),
            Topic::Notice(method) => {
                self.catalog.is_current &= method != "notifications/tools/list_changed";
                Ok(None)
            }
            Topic::Call(_) | Topic::Other => Ok(None),
        };
        // A list or a greeting has no place for a note that the model would read.
        self.remark.take_if(|_| matches!(topic, Topic::Page(_) | Topic::Greeting));
        match screened {
            Ok(replaced) => replaced.or(redacted).map_or(Screened::Same, Screened::Replaced),
            Err(why) => {
                self.detect(
                    "hygiene",
                    why.clone(),
                    Detection { verdict: Some(Verdict::Blocked), ..Detection::default() },
                );
                Screened::Refused(why)
            }
        }
    }

    fn take_remark(&mut self) -> Option<String> {
        self.remark.take()
    }

    fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    fn take_news(&mut self) -> Option<String> {
        let review = self.remedy_for_change(None);
        self.news.take(self.profile.server, &review)
    }

    fn awaits_approval(&self) -> bool {
        !self.catalog.unapproved.is_empty()
    }

    fn has_new_list(&mut self) -> bool {
        self.take_approvals()
    }

    fn footer(&self) -> Option<String> {
        let Profile { identity, policy_name, footer, .. } = &self.profile;
        let (enforced, identity) = (footer.as_ref()?, identity.unwrap_or("none"));
        let score = self.trust.score();
        Some(format!(
            "mcpbox: trust {score}/1000; identity {identity}; policy {policy_name}; {enforced}"
        ))
    }
}

pub fn low_trust_warning(server: &str, trust: &Trust) -> Option<String> {
    (trust.score() < Trust::LOW).then(|| {
        format!(
            "the trust score of {server} is {}, below {}: see `mcpbox log --server {server} --verdict blocked`, \
             or run `mcpbox tools reset-trust {server}`",
            trust.score(),
            Trust::LOW
        )
    })
}

/// mcpbox's own questions start with its name.
fn poses_as_mcpbox(question: &str) -> bool {
    let start: String = question.chars().filter(|it| it.is_alphanumeric()).take(16).collect();
    let shape = |text: &str| unicode_security::skeleton(&text.to_lowercase()).collect::<String>();
    shape(&start).starts_with(&shape("mcpbox"))
}
