//! Answers a question about a policy with the code that decides for the gates.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mcpbox_decide::files::Access;
use mcpbox_decide::{Decision, Denial, Ending, Holder, Observation, Op, net};
use mcpbox_egress::Address;
use mcpbox_mcp::wire::on_one_line;
use mcpbox_policy::{Target, TargetHost};
use mcpbox_records::record;
use mcpbox_sandbox::made::Object;
use mcpbox_sandbox::{Judge, Need, moves_folder_or_link, paths};

use super::setup::{Request, Setup};
use crate::approvals::as_toml;
use crate::grants::{Grants, Role, arguments};

/// Reserved for documentation, so no policy has a reason to name it.
const ANY_PUBLIC_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 255);

pub struct Question {
    pub policy: String,
    /// May be empty.
    pub command: Vec<OsString>,
    /// A tool, and its arguments as JSON.
    pub call: Option<(String, String)>,
    pub startup: bool,
    pub roots: Vec<String>,
    pub op: Op,
    pub target: String,
    pub to: Option<String>,
}

pub struct Answer {
    pub blocked: bool,
    pub lines: Vec<String>,
}

pub fn explain(question: Question) -> Result<Answer> {
    let (setup, judge) = prepare(&question)?;
    let seen = observe(&question, &setup, &judge)?;
    let decision = &seen.judgement.decision;
    let blocked = decision.blocks(judge.clock.rules().mode);
    let (verdict, reason) = match decision {
        Decision::Runtime => ("allowed", "every server may"),
        Decision::Granted { .. } => ("allowed", "the policy grants it"),
        Decision::Denied(denial) => (if blocked { "blocked" } else { "audited" }, denial.reason()),
    };
    let to = seen.to.as_ref().map(|to| format!(" to {}", to.display())).unwrap_or_default();
    let mut lines = vec![
        format!("{verdict}: {} {}{to}", record::Op::from(seen.op), seen.target.display()),
        format!("rule {}: {reason}", decision.rule()),
    ];
    let tool = question.call.as_ref().map(|(tool, _)| &**tool);
    let offer = setup.offers(&setup.policy.policy, true).of(&seen, tool);
    lines.extend((!offer.is_empty()).then(|| "to allow it, add this to the policy:".into()));
    lines.extend(as_toml(&offer).lines().map(Into::into));
    Ok(Answer { blocked, lines })
}

/// The grants of a server that has got as far as the question says.
fn prepare(question: &Question) -> Result<(Setup, Judge)> {
    let stand_in = question.command.is_empty();
    let command = if stand_in { vec!["/bin/true".into()] } else { question.command.clone() };
    let policy = Some(question.policy.clone());
    let mut setup = Setup::new(Request { command, policy, ..Request::default() })?;
    setup.dirs.state = paths::resolve(&setup.dirs.state).context("cannot find the state folder")?;
    let (private, runtime) = setup.as_if_launched()?;
    let runtime = match runtime {
        Ok(runtime) if !stand_in => runtime,
        // A package that is not installed yet adds nothing that could be asked about.
        Err(error) if !stand_in && error.exit_status() != 125 => return Err(error.into()),
        _ => setup.system_runtime(),
    };
    let grants = Grants::new(setup.context(&runtime, &private, Role::Server), true);
    let (judge, granter) = grants.start(|rules, startup, markers| {
        let judge = Judge::new(rules, markers, None, Default::default());
        judge.grant(Holder::Startup, startup);
        let clock = judge.clock.clone();
        Ok((judge, clock))
    })?;
    if !question.startup {
        judge.clock.revoke(Holder::Startup);
    }
    let roots = question.roots.iter().filter_map(|root| path_of(root, &setup));
    let roots =
        granter.for_roots(&Vec::from_iter(roots.map(|root| root.to_string_lossy().into())), true);
    judge.grant(Holder::Standing(0), roots.held);
    if let Some((tool, arguments)) = &question.call {
        let arguments = String::from_utf8(on_one_line(arguments.trim().as_bytes())?.into())?;
        judge.grant(Holder::Call(1), granter.for_call(tool, &arguments, &roots.roots));
    }
    Ok((setup, judge))
}

fn observe(question: &Question, setup: &Setup, judge: &Judge) -> Result<Observation> {
    let op = question.op;
    ensure!(op != Op::Syscall, "no policy decides on a syscall");
    ensure!(op != Op::Request, "`mcpbox show` lists the requests that a server may make");
    if matches!(op, Op::Resolve | Op::Connect | Op::Send | Op::Listen) {
        return observe_network(question, setup, judge);
    }
    let follow = matches!(op, Op::Read | Op::Write | Op::Metadata | Op::Exec);
    let resolve = |text: &str| {
        paths::resolve_for(Some(std::process::id()), Path::new("/"), &path_of(text, setup)?, follow)
    };
    let on_path = || mcpbox_runtimes::program_files(question.target.as_ref(), &setup.invocation);
    let target = match op {
        Op::Exec if !question.target.contains('/') => {
            let (programs, _) = on_path().context("no such program is on PATH")?;
            programs.first().and_then(|program| paths::resolve(program))
        }
        _ => resolve(&question.target),
    };
    let to = question.to.as_deref().map(resolve);
    let judgement = match (&target, &to) {
        (_, Some(_)) if !matches!(op, Op::Rename | Op::Link) => {
            bail!("{} takes one target", record::Op::from(op))
        }
        (None, _) | (_, Some(None)) => judge.clock.place(Decision::Denied(Denial::NoGrant), None),
        (Some(from), Some(Some(to))) => {
            let arrival = if moves_folder_or_link(from) { Access::Place } else { Access::Move };
            judge.objects(&[need(from, Access::Move, false), need(to, arrival, true)], None).0
        }
        (Some(path), None) => {
            let access = match op {
                Op::Read if path.is_dir() => Access::List,
                Op::Read => Access::Read,
                Op::Exec => Access::Exec,
                Op::Delete => Access::Remove,
                Op::Metadata => Access::Metadata,
                Op::Rename | Op::Link => Access::Move,
                Op::Create if question.target.ends_with('/') => Access::MakeFolder,
                _ => Access::Write,
            };
            let makes = matches!(access, Access::Write | Access::MakeFolder);
            judge.objects(&[need(path, access, makes)], None).0
        }
    };
    let truncated = target.is_none();
    let target = target.map_or(question.target.clone().into(), PathBuf::into_os_string);
    let seen = Observation::new(0, op, target, Ending::Done, judgement);
    Ok(Observation { to: to.flatten().map(Into::into), truncated, ..seen })
}

fn need(path: &Path, access: Access, makes: bool) -> Need<'_> {
    let is_new = makes && path.symlink_metadata().is_err();
    Need { path, access, object: if is_new { Object::Vacant } else { Object::Unseen } }
}

/// A name is taken to lead to a public address. Nothing is looked up.
fn observe_network(question: &Question, setup: &Setup, judge: &Judge) -> Result<Observation> {
    let (op, text) = (question.op, &question.target);
    let listen = op == Op::Listen;
    let (target, judgement) = if let Some(name) = text.strip_prefix("unix:@") {
        (
            text.into(),
            judge.clock.judge_network(net::Request::Abstract { name: name.as_bytes(), listen }),
        )
    } else if let Some(path) = text.strip_prefix("unix:") {
        let path = path_of(path, setup).and_then(|path| paths::resolve(&path));
        let path = path.context("that socket's path leads nowhere")?;
        let judgement = judge.clock.judge_network(net::Request::Unix { path: &path, listen });
        (Address::Unix(path).label(), judgement)
    } else {
        let Target { host, port } = Target::parse(text).context("write the target as HOST:PORT")?;
        let (name, ip) = match &host {
            TargetHost::Name(name) if name == "localhost" => {
                (Some(&**name), Ipv4Addr::LOCALHOST.into())
            }
            TargetHost::Name(name) => (Some(&**name), ANY_PUBLIC_ADDRESS.into()),
            TargetHost::Address(address) => (None, *address),
        };
        if op == Op::Resolve {
            let name = name.context("only a name can be resolved")?;
            (name.into(), judge.clock.judge_network(net::Request::Resolve(name)))
        } else {
            let to = SocketAddr::new(ip, port.context("add a port, as in HOST:443")?);
            let request =
                if listen { net::Request::Listen(to) } else { net::Request::Connect { name, to } };
            let target = name.map_or(to.to_string(), |name| format!("{name}:{}", to.port()));
            let seen = Observation::new(
                0,
                op,
                target.into(),
                Ending::Done,
                judge.clock.judge_network(request),
            );
            return Ok(Observation { addr: Some(ip.to_string()), ..seen });
        }
    };
    Ok(Observation::new(0, op, target, Ending::Done, judgement))
}

fn path_of(text: &str, setup: &Setup) -> Option<PathBuf> {
    Some(setup.invocation.cwd.join(arguments::path(text, &setup.dirs.home)?))
}
