//! The supervisor's end of one intercepted connection: answers each report, and has it recorded.

use std::io;
use std::sync::Arc;

use mcpbox_base::text::{cut, printable};
use mcpbox_decide::{Clock, Decision, Ending, Judgement, Observation, Op};
use mcpbox_http::line::Lines;
use mcpbox_http::messages::{Connection, Failure, Report, Request, Response, Verdict};

use super::judge::{Peer, Ruling, remedy};
use super::{Http, Interception, News};

const GO: Verdict = Verdict::Go { is_ruled: false };
const MAX_CAUSE: usize = 200;
const WAY_OUT: &str =
    "To give the server its keys as they are, the user can add --pass-keys to its entry";

pub struct Session {
    owner: Arc<Interception>,
    clock: Arc<Clock>,
    id: u64,
    pid: u32,
    peer: Peer,
    /// The latest, and how it was judged.
    request: Option<(Request, Judgement)>,
}

impl Session {
    pub fn new(owner: Arc<Interception>, clock: Arc<Clock>, id: u64, pid: u32, peer: Peer) -> Self {
        let session = Self { owner, clock, id, pid, peer, request: None };
        session.owner.ledger.begin_handshake(id, session.now().in_flight);
        session
    }

    pub async fn serve(mut self, mut line: Lines, connection: Connection) -> io::Result<()> {
        let begun = async { line.send(&connection).await.and(line.receive().await) }.await;
        // It reports how each handshake ends, so silence is its own end.
        let mut report = begun.inspect_err(|_| self.fail("the interceptor has died".into()))?;
        loop {
            line.send(&self.answer(report)).await?;
            report = line.receive().await?;
        }
    }

    pub fn cannot_begin(&self, error: &io::Error) {
        self.fail(match self.owner.settings {
            None => "its rules hold only once the server has started again".into(),
            Some(_) => format!("the interceptor does not start: {error}"),
        });
    }

    fn answer(&mut self, report: Report) -> Verdict {
        match report {
            Report::Request(request) => return self.admit(request),
            Report::More => return self.admit_more(None),
            Report::Flaw(flaw) => return self.admit_more(Some(Ruling::of_flaw(flaw))),
            Report::Ready => self.owner.ledger.end_handshake(self.id),
            Report::Response(response) => self.answered(response),
            Report::Scrubbed(key) => self.scrubbed(key),
            Report::Failed(Failure::Api(why)) => self.fail(format!(
                "{}. If your own authority signs its certificate, name that in SSL_CERT_FILE. {WAY_OUT}",
                cut(&why, MAX_CAUSE)
            )),
            Report::Failed(Failure::Server(why)) => self.fail(format!(
                "the server broke off the handshake ({}). It may pin a certificate, bring its own \
                 roots, or need HTTP/2. {WAY_OUT}",
                cut(&why, MAX_CAUSE)
            )),
        }
        GO
    }

    fn admit(&mut self, request: Request) -> Verdict {
        self.owner.ledger.end_request(self.id, |_, _| {});
        let (now, ruling) = self.judge(&request);
        let (verdict, record) = self.apply(Some(&request), now, ruling);
        self.request = Some((request, record.0.judgement.clone()));
        match verdict {
            Verdict::Go { .. } => self.owner.ledger.await_response(self.id, record),
            Verdict::Refuse(_) => self.owner.ledger.add_request(record),
        }
        verdict
    }

    /// Otherwise a body or a WebSocket that began in a call could be written between calls.
    fn admit_more(&mut self, flawed: Option<Ruling>) -> Verdict {
        let request = self.request.as_ref().map(|(request, _)| request);
        let (now, ruling) = match (flawed, request) {
            (Some(ruling), _) => (self.now(), ruling),
            (None, Some(request)) => self.judge(request),
            (None, None) => return Verdict::Refuse("there is no request".into()),
        };
        let (verdict, record) = self.apply(request, now, ruling);
        if matches!(verdict, Verdict::Refuse(_)) {
            self.owner
                .ledger
                .end_request(self.id, |seen, _| seen.ending = Ending::Failed(libc::ECANCELED));
            self.owner.ledger.add_request(record);
        }
        verdict
    }

    fn judge(&self, request: &Request) -> (Judgement, Ruling) {
        let (api, now) = (self.owner.api.lock().clone(), self.now());
        let ruling = api.judge(
            &self.peer,
            request,
            &self.names(&request.keys),
            &now,
            &self.owner.held.lock(),
        );
        (now, ruling)
    }

    fn apply(
        &self,
        request: Option<&Request>,
        now: Judgement,
        ruling: Ruling,
    ) -> (Verdict, (Observation, Http)) {
        let Ruling { decision, denial, is_ruled } = ruling;
        let blocks = decision.blocks(self.clock.rules().mode);
        let is_ungranted =
            matches!(&decision, Decision::Denied(denial) if !denial.holds_in_audit());
        let keys = request.map(|it| self.names(&it.keys).join(",")).filter(|it| !it.is_empty());
        let http = Http {
            method: request.map_or("?".into(), |it| cut(&it.method, 32).into()),
            credential: keys,
            is_query: request.is_some_and(|it| it.is_query),
            denial,
            remedy: request.filter(|_| is_ungranted).and_then(|it| remedy(&self.peer, it)),
            ..Http::default()
        };
        let target = format!("{}{}", self.peer.host, request.map_or("/", |it| &it.path));
        let (verdict, ending) = match denial.filter(|_| blocks) {
            Some((_, reason)) => (Verdict::Refuse(reason.into()), Ending::Blocked),
            None => (Verdict::Go { is_ruled }, Ending::Done),
        };
        let judgement = Judgement { decision, ..now };
        (verdict, (Observation::new(self.pid, Op::Request, target.into(), ending, judgement), http))
    }

    fn answered(&mut self, Response { status, links, misplaced }: Response) {
        let Some((request, judgement)) = &self.request else { return };
        self.owner.held.lock().add_links(&self.peer, &request.method, &links, judgement);
        let misplaced = misplaced
            .map(|(key, place)| (self.names(&[key]).concat(), cut(&place, 80).into_owned()));
        if let (Some((name, place)), Some(400..=403), []) = (&misplaced, status, &request.keys[..])
        {
            self.note(format!(
                "{} got the placeholder for {name} in the {place}, where no key is put. If it belongs \
                 there, the user can say so in that credential's `hosts`, `header` or `query`",
                self.peer.host
            ));
        }
        self.owner.ledger.end_request(self.id, |seen, http| {
            seen.ending =
                if status.is_some() { Ending::Done } else { Ending::Failed(libc::ECONNRESET) };
            http.status = status;
            http.misplaced = misplaced.map(|(name, place)| format!("{name} in {place}"));
        });
    }

    fn scrubbed(&self, at: usize) {
        let Some(key) = self.owner.settings.as_ref().and_then(|it| it.keys.get(at)) else { return };
        self.owner.ledger.add_masks(key.secrets.iter().filter_map(|secret| secret.mask.clone()));
        self.note(format!(
            "a response of {} held the key {}, and the server got a mask in its place. Text with that \
             mask cannot be sent back",
            self.peer.host,
            self.names(&[at]).concat()
        ));
    }

    fn fail(&self, why: String) {
        let (host, ending) = (&self.peer.host, Ending::Failed(libc::EPROTO));
        let judgement =
            Judgement { decision: Decision::granted(&"credential".into()), ..self.now() };
        let seen = Observation::new(self.pid, Op::Connect, host.into(), ending, judgement);
        self.owner.ledger.add(News::Seen(seen.into(), None));
        self.note(format!("requests to {host} cannot be carried: {why}"));
    }

    /// For the calls in flight, and one that is just ending.
    fn note(&self, text: String) {
        let mut calls = self.now().in_flight;
        calls.extend(self.owner.ledger.calls_of_handshake(self.id));
        self.owner.ledger.add(News::Note { calls, text: printable(&text).into() });
    }

    fn now(&self) -> Judgement {
        self.clock.place(Decision::Runtime, None)
    }

    fn names(&self, keys: &[usize]) -> Vec<&str> {
        let keys = keys.iter().filter_map(|at| self.owner.launched.keys.get(*at));
        keys.map(|key| &*key.credential.name).collect()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.owner.ledger.end_request(self.id, |_, _| {});
        self.owner.ledger.end_handshake(self.id);
    }
}
