//! Applies the conversation's events to an instance: this is where rights follow the call.
//!
//! The session passes no byte on until its event has been applied. So a call has its grants before
//! the server reads it, and has lost them before the client reads the response.

mod rights;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::SystemTime;

use mcpbox_base::stderr::say;
use mcpbox_base::text::size;
use mcpbox_decide::files::Lease;
use mcpbox_decide::{Held, Holder};
use mcpbox_inspect::Inspector;
use mcpbox_mcp::guard::Guard;
use mcpbox_mcp::{Event, Observer, Outcome, Params, Side};
use mcpbox_records::record::{self, CallRef, Detection, Ruling};
use mcpbox_runtimes::Runtime;

use super::collector::Collector;
use super::{Run, advice};
use crate::control::News;
use crate::grants::timed::Roots;
use crate::grants::{Granter, Pending, RESOLVE_LIMIT, Worker};
use crate::limits::Scope;

/// The holder of the files that outlast their call. The roots count up from the other end.
const KEPT: Holder = Holder::Standing(u64::MAX);
const MAX_KEPT: usize = 256;

pub struct Calls<'a, 'log> {
    pub run: &'a Run,
    /// The server has answered.
    pub is_ready: bool,
    pub collector: Collector<'a, 'log>,
    granter: Worker,
    inspector: &'a mut Inspector<'log>,
    /// What the process was started with.
    runtime: Runtime,
    environment: BTreeMap<OsString, OsString>,
    is_brokered: bool,
    /// All of the run's policy is in force in this instance.
    is_whole: bool,
    /// With their arguments, since a change of policy changes their grants too.
    open: HashMap<u64, (Arc<CallRef>, Arc<str>)>,
    roots: Arc<Roots>,
    roots_changes: u64,
    kept: Vec<Lease>,
}

impl Observer for Calls<'_, '_> {
    fn apply(&mut self, event: Event<'_>) -> Option<String> {
        match event {
            Event::ServerReady => {
                self.is_ready = true;
                self.collector.end_startup();
                self.run.has_started();
            }
            Event::Named { side, info } => self.collector.journal.peer(side, info),
            Event::Roots { uris, server_asked } => {
                self.run.roots.replace((uris.into(), server_asked));
                self.grant_over_roots();
            }
            Event::CanAsk { call } => return self.question(call),
            Event::Asked { call, extent } => return self.answered(call, extent),
            Event::CallOpened { call, params, ruling } => self.open(call, params, ruling),
            Event::CallClosed { call, outcome } => return self.close(call, outcome),
            Event::CallRefused { call, params, ruling } => {
                self.record_refusal(call, params, ruling)
            }
            Event::Dropped { from, detail } => self.record_dropped(from, detail),
            Event::Answered { id, error } => {
                self.run
                    .gateway
                    .as_ref()?
                    .tell(&News::Answered { id: id.into(), error: error.clone() });
            }
        }
        None
    }

    fn guard(&mut self) -> Option<&mut dyn Guard> {
        Some(self.inspector)
    }
}

impl<'a, 'log> Calls<'a, 'log> {
    pub fn new(
        run: &'a Run,
        collector: Collector<'a, 'log>,
        granter: Granter,
        inspector: &'a mut Inspector<'log>,
        runtime: Runtime,
        is_brokered: bool,
    ) -> Self {
        let (granter, environment) = (Worker::new(granter), run.environment(&runtime));
        let (open, roots, roots_changes) = Default::default();
        Self {
            run,
            is_ready: false,
            collector,
            granter,
            inspector,
            runtime,
            environment,
            is_brokered,
            is_whole: true,
            open,
            roots,
            roots_changes,
            kept: Vec::new(),
        }
    }

    fn open(&mut self, call: &Arc<CallRef>, params: &Params<'_>, ruling: Option<&Ruling>) {
        let held = self.begin_grants(call, params.args.into());
        // What came before the call is logged before it.
        self.collector.drain();
        self.collector.journal.open_call(call.clone(), params, ruling.cloned());
        let held = self.granter.wait(held, RESOLVE_LIMIT).unwrap_or_else(|| {
            self.collector.journal.add_note(call.n, advice::unresolved("this call"));
            Default::default()
        });
        self.keep(&held);
        self.collector.monitor.grant(Holder::Call(call.n), held);
    }

    /// A browser reads a file that one call chose for upload when a later one submits it.
    fn keep(&mut self, held: &Held) {
        let policy = self.run.policy();
        let keeping = policy.policy.sections.iter().filter(|it| it.keep).flat_map(|it| &it.read);
        let rules = Vec::from_iter(keeping.map(|grant| grant.origin.to_string()));
        let is_kept =
            |it: &&Lease| rules.iter().any(|rule| **rule == *it.rule) && it.path.is_file();
        let before = self.kept.len();
        self.kept.extend(held.leases.iter().filter(is_kept).cloned());
        if self.kept.len() > before {
            self.kept.drain(..self.kept.len().saturating_sub(MAX_KEPT));
            self.collector
                .monitor
                .grant(KEPT, Held { leases: self.kept.clone(), ..Held::default() });
        }
    }

    fn begin_grants(&mut self, call: &Arc<CallRef>, args: Arc<str>) -> Pending<Held> {
        let (call, roots) = (call.clone(), self.roots.clone());
        self.open.insert(call.n, (call.clone(), args.clone()));
        self.collector.monitor.interception.open_call(call.n, &call.tool, args.clone());
        self.granter.begin(move |granter| granter.for_call(&call.tool, &args, &roots))
    }

    fn close(&mut self, call: &CallRef, outcome: Outcome) -> Option<String> {
        self.collector.monitor.revoke(Holder::Call(call.n));
        self.open.remove(&call.n);
        let interception = &self.collector.monitor.interception;
        interception.close_call(call.n);
        self.inspector.add_masks(&interception.ledger.take_masks());
        self.run.data.share();
        self.collector.drain();
        let has_failed = matches!(outcome, Outcome::ToolError | Outcome::Error);
        if let Some(note) = self.limit_note(has_failed) {
            self.collector.journal.tell(&[call.n], note);
        }
        self.collector.journal.close_call(call.n, Some(outcome), |was_blocked| {
            self.inspector.call_closed(outcome, was_blocked);
            self.inspector.trust_score()
        })
    }

    /// Without a cgroup nothing shows that an allocation was refused, so a failure gets a hint.
    pub fn limit_note(&self, has_failed: bool) -> Option<String> {
        let data = self.collector.monitor.sandbox.judge.clock.rules().limits.data;
        let hint = |bytes| {
            format!(
                "max_memory holds each of the server's processes to {}, which may be why",
                size(bytes)
            )
        };
        self.run.scope.as_ref().and_then(Scope::news).or(data.filter(|_| has_failed).map(hint))
    }

    fn record_refusal(&mut self, call: &Arc<CallRef>, params: &Params<'_>, ruling: &Ruling) {
        self.collector.drain();
        self.collector.journal.open_call(call.clone(), params, Some(ruling.clone()));
        self.collector.journal.close_call(call.n, None, |_| self.inspector.trust_score());
    }

    /// Calls in flight keep what the old roots gave them.
    pub fn grant_over_roots(&mut self) {
        let (uris, server_asked) = self.run.roots.borrow().clone();
        if uris.is_empty() && self.roots.paths.is_empty() {
            return;
        }
        let roots = self.granter.begin(move |granter| granter.for_roots(&uris, server_asked));
        self.collector.drain();
        let roots = self.granter.wait(roots, RESOLVE_LIMIT).unwrap_or_else(|| {
            say(advice::unresolved("the client's roots"));
            Default::default()
        });
        // In this order, so that a root that stays is never missing.
        self.collector.monitor.grant(Holder::Standing(self.roots_changes + 1), roots.held);
        self.collector.monitor.revoke(Holder::Standing(self.roots_changes));
        (self.roots, self.roots_changes) = (roots.roots.into(), self.roots_changes + 1);

        let told = &mut self.collector.journal.wide_roots;
        roots
            .too_wide
            .iter()
            .filter(|root| !told.contains(root))
            .for_each(|root| say(advice::too_wide(root)));
        *told = roots.too_wide;
    }

    fn record_dropped(&self, from: Side, detail: &str) {
        let detection = Detection {
            category: "protocol".into(),
            from: from.name().into(),
            detail: detail.into(),
            ..Detection::default()
        };
        self.collector.journal.log.record(SystemTime::now(), record::Event::Detection(detection));
    }
}
