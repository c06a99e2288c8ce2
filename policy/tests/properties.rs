//! Seeded properties of the parser.

mod common;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use fastrand::Rng;
use mcpbox_decide::Mode;
use mcpbox_decide::net::{Endpoint, HostPattern, IpNet};
use mcpbox_policy::*;

use common::{FILE, read};

/// Writes a random policy, and builds what it should parse to.
struct Generator {
    rng: Rng,
    text: String,
}

impl Generator {
    fn policy(seed: u64) -> (String, Policy) {
        let mut this = Self { rng: Rng::with_seed(seed), text: "version = 1\n".into() };
        let mut policy = Policy {
            mode: this.maybe("mode", [("enforce", Mode::Enforce), ("audit", Mode::Audit)]),
            concurrency: this.maybe("concurrency", [("serial", Concurrency::Serial)]),
            refusal: this
                .maybe("refusal", [("result", Refusal::Result), ("error", Refusal::Error)]),
            on_change: this
                .maybe("on_change", [("deny", OnChange::Deny), ("warn", OnChange::Warn)]),
            ..Policy::default()
        };
        let mut scopes = [
            ("server", Scope::Server),
            ("startup", Scope::Startup),
            ("other_tools", Scope::OtherTools),
            ("tools.'get_*'", tool_scope("get_*").unwrap()),
        ];
        this.rng.shuffle(&mut scopes);
        for (header, scope) in scopes.into_iter().take(this.rng.usize(1..=4)) {
            this.text += &format!("\n[{header}] # é\n");
            policy.sections.push(this.section(scope));
        }
        for n in 0..this.rng.u8(..3) {
            let (name, priority) = (format!("r{n}"), this.rng.i64(..));
            let text =
                format!("[[rules]]\nname = '{name}'\nwhen = 'tool == \"b\"'\naction = 'ask'");
            let when = mcpbox_policy::Condition::parse("tool == \"b\"").unwrap();
            let rule = Rule { name, when, action: Action::Ask, priority };
            policy.rules.push(this.line(format!("{text}\npriority = {priority}"), rule));
        }
        (this.text, policy)
    }

    fn section(&mut self, scope: Scope) -> Section {
        let per_call = matches!(scope, Scope::Tool(_) | Scope::OtherTools);
        let mut section = Section {
            scope,
            read: self.list("read", |this| this.grant(per_call, Self::path)),
            write: self.list("write", |this| this.grant(per_call, Self::path)),
            exec: self.list("exec", |this| this.grant(per_call, Self::path)),
            connect: self.list("connect", |this| this.grant(per_call, Self::endpoint)),
            listen: self.list("listen", Self::endpoint),
            ..Section::default()
        };
        if section.scope == Scope::Server {
            section.deny = self.list("deny", Self::path);
            section.env = self.list("env", |_| ("'AWS_*'".into(), "AWS_*".into()));
            section.private_ranges = self.list("private_ranges", |this| {
                let range = this.range();
                (format!("'{range}'"), range)
            });
            section.set_env = vec![self.line("set_env.A = '*'".into(), ("A".into(), "*".into()))];
        }
        if per_call {
            section.action = self.maybe("action", [("allow", Action::Allow), ("ask", Action::Ask)]);
            let rate = Rate { calls: 7, per: Duration::from_secs(3600) };
            section.rate = self.maybe("rate", [("7/hour", rate)]);
        }
        section
    }

    fn line<T>(&mut self, text: String, value: T) -> Sourced<T> {
        let line = Some(self.text.lines().count() as u32 + 1);
        self.text += &(text + "\n");
        Sourced { value, origin: Origin { source: FILE.into(), line, built_in: false } }
    }

    fn maybe<T, const N: usize>(&mut self, key: &str, of: [(&str, T); N]) -> Option<Sourced<T>> {
        let (text, value) = of.into_iter().nth(self.rng.usize(..=N))?;
        Some(self.line(format!("{key} = \"{text}\""), value))
    }

    fn list<T>(&mut self, key: &str, make: impl Fn(&mut Self) -> (String, T)) -> Vec<Sourced<T>> {
        self.text += &format!("{key} = [\n");
        let mut values = Vec::new();
        for _ in 0..self.rng.u8(..3) {
            let (text, value) = make(self);
            values.push(self.line(format!("\t{text},"), value));
        }
        self.text += "]\n";
        values
    }

    fn grant<T>(&mut self, bound: bool, make: fn(&mut Self) -> (String, T)) -> (String, Grant<T>) {
        let ((first_text, first), (second_text, second)) = (make(self), make(self));
        let (text, under) = match self.rng.u8(..3) {
            0 if bound => (first_text, vec![first]),
            1 if bound => (format!("[{first_text}, {second_text}]"), vec![first, second]),
            _ => return (first_text, Grant::Plain(first)),
        };
        let arg = vec!["a".into(), "b".into()];
        (format!("{{ arg = 'a.b', under = {text} }}"), Grant::Bound { arg, under })
    }

    fn path(&mut self) -> (String, PathSpec) {
        let parts = ["a", "my notes", "é日本🦀", "..", ".env", "#[x]=", "\"\\"];
        let suffix: String = (0..self.rng.u8(1..4))
            .map(|_| format!("/{}", self.rng.choice(parts).unwrap()))
            .collect();
        let under = |folder: &str| PathSpec::Path(format!("{folder}{suffix}").into());
        let (start, spec) = match self.rng.u8(..7) {
            0 => ("", under("")),
            1 => ("~", under(common::HOME)),
            2 => ("sub", under("/conf/sub")),
            3 => ("${args}", PathSpec::Args { suffix: suffix.clone() }),
            4 => ("${roots}", PathSpec::Roots { suffix: suffix.clone() }),
            5 => ("${package}", PathSpec::Package { suffix: suffix.clone() }),
            _ => ("${env:DB}", PathSpec::Env { name: "DB".into(), suffix: suffix.clone() }),
        };
        (format!("'{start}{suffix}'"), spec)
    }

    fn range(&mut self) -> IpNet {
        let (address, bits): (IpAddr, _) = match self.rng.bool() {
            true => (Ipv4Addr::from(self.rng.u32(..)).into(), 32),
            false => (Ipv6Addr::from(self.rng.u128(..)).into(), 128),
        };
        IpNet::new(address, self.rng.u8(..=bits)).unwrap().trunc()
    }

    fn endpoint(&mut self) -> (String, Endpoint) {
        let name = format!("h{}.example", self.rng.u16(..));
        let host = match self.rng.u8(..5) {
            0 => HostPattern::Any,
            1 => HostPattern::Public,
            2 => HostPattern::Name(name),
            3 => HostPattern::Subdomains(name),
            _ => HostPattern::Addresses(self.range()),
        };
        let low = self.rng.u16(1..);
        let ranges = [low..=low, low..=self.rng.u16(low..), 0..=u16::MAX];
        let endpoint = Endpoint::Inet { host, ports: self.rng.choice(ranges).unwrap() };
        (format!("'{endpoint}'"), endpoint)
    }
}

fn tool_scope(pattern: &str) -> Option<Scope> {
    let mut policy = read(format!("version = 1\n[tools.'{pattern}']"), &[]).ok()?;
    Some(policy.sections.remove(0).scope)
}

#[test]
fn a_generated_policy_parses_to_what_was_generated() {
    for seed in 0..150 {
        let (text, expected) = Generator::policy(seed);
        for form in [text.clone(), text.replace('\n', "\r\n")] {
            assert_eq!(read(form, &[]).as_ref(), Ok(&expected), "seed {seed}:\n{text}");
        }
    }
}

#[test]
fn every_error_in_a_damaged_policy_lies_inside_it() {
    let mut refused = 0;
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = Generator::policy(seed).0.into_bytes();
        for _ in 0..rng.u8(1..5) {
            let at = rng.usize(..bytes.len());
            match rng.u8(..10) {
                0 => bytes.truncate(at + 1),
                1 => bytes[at] = rng.u8(..),
                2 | 3 => drop(bytes.drain(at + 1..rng.usize(at + 1..=bytes.len().min(at + 9)))),
                _ => bytes.insert(at, *rng.choice(b"[]{}'\"=.,#$*~:\\\r\n\0 a0").unwrap()),
            }
        }
        let text = String::from_utf8_lossy(&bytes);
        let Err(errors) = read(&text, &[]) else { continue };
        refused += 1;
        for error in errors {
            let line = text.split('\n').nth(error.line - 1).expect("the line exists");
            assert!((1..=line.chars().count() + 1).contains(&error.column), "seed {seed}: {error}");
            assert!(line.contains(&error.excerpt.0), "seed {seed}: {error}");
            assert!(!error.problem.help.is_empty());
        }
    }
    assert!(refused > 1000, "only {refused} were damaged enough");
}

#[test]
fn any_tool_pattern_is_kept_as_written_or_refused() {
    let mut rng = Rng::with_seed(1);
    let random = (0..3000).map(|_| {
        let length = rng.usize(1..10);
        (0..length).map(|_| char::from(*rng.choice(b"az-.*?/[[]]!{},").unwrap())).collect()
    });
    let nested = |open: &str, depth| open.repeat(depth) + "a" + &"}".repeat(depth);
    let mut kept = 0;
    for pattern in random.chain([nested("{", 63), nested("{*", 42), nested("{a,*", 25)]) {
        if let Some(Scope::Tool(tool)) = tool_scope(&pattern) {
            assert_eq!(tool.as_str(), pattern);
            kept += 1;
        }
    }
    assert!(kept > 300, "only {kept} were valid");
}
