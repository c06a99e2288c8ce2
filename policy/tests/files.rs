//! Decisions on files, with the built-in denials.

use std::collections::BTreeMap;
use std::path::Path;

use mcpbox_decide::files::*;
use mcpbox_decide::{Decision, Denial, Mode};
use mcpbox_policy::denials::{file_rules, protected_paths};

fn grant(named: bool) -> Effect {
    Effect::Grant { rule: "grant".into(), named }
}

/// A server that may write its user's whole home.
fn home_rules() -> FileRules {
    let mut rules = file_rules();
    for (path, denial, rights) in protected_paths(Path::new("/h"), &BTreeMap::new()) {
        rules.add(&path, Effect::Deny(denial), rights);
    }
    rules.add(Path::new("/usr"), Effect::Runtime, Rights::VIEW);
    rules.add(Path::new("/dev/null"), Effect::Runtime, Rights::EDIT);
    rules.add(Path::new("/h"), grant(true), Rights::EDIT);
    rules.add(Path::new("/h/state"), Effect::Deny(Denial::Mcpbox), Rights::ALL);
    rules.add(Path::new("/h/state/own"), Effect::Private, Rights::EDIT);
    rules.add(Path::new("/h/state/cache"), Effect::Private, Rights::VIEW);
    rules.add(Path::new("/h/p/sub/.env"), Effect::Deny(Denial::Rule("deny".into())), Rights::ALL);
    rules
}

fn rule(rules: &FileRules, path: &str, access: Access) -> String {
    rules.decide(Path::new(path), access, []).rule().to_owned()
}

fn lease(path: &str, rights: Rights, kind: LeaseKind) -> Lease {
    Lease { path: path.into(), rights, kind, rule: "lease".into() }
}

#[test]
fn denials_hold_inside_a_grant() {
    let rules = home_rules();
    for (path, access, expected) in [
        ("/h/notes.txt", Access::Write, "grant"),
        ("/hx/notes.txt", Access::Read, "no-grant"),
        ("/usr/lib/libc.so", Access::Read, "runtime"),
        ("/usr/lib/libc.so", Access::Write, "no-grant"),
        ("/dev/null", Access::Write, "runtime"),
        ("/dev/null", Access::Metadata, "no-grant"),
        ("/dev/null", Access::Move, "no-grant"),
        ("/h/run.sh", Access::Exec, "no-grant"),
        ("/h/.ssh/id_ed25519", Access::Read, "secrets"),
        ("/h/.bashrc", Access::Read, "grant"),
        ("/h/.bashrc", Access::Remove, "runs-code"),
        ("/h/p/sub/.env", Access::Read, "deny"),
        ("/h/p/sub/.envy", Access::Read, "grant"),
        ("/h/state/logs/a", Access::Read, "mcpbox"),
        ("/h/state/own/.git/config", Access::Write, "runtime"),
        ("/h/state/cache/a.js", Access::Read, "runtime"),
        ("/h/state/cache/a.js", Access::Write, "no-grant"),
    ] {
        assert_eq!(rule(&rules, path, access), expected, "{access:?} {path}");
    }
}

#[test]
fn files_that_run_code_are_found_in_any_folder() {
    let rules = home_rules();
    for (path, access, expected) in [
        ("/h/p/.git/config", Access::Write, "runs-code"),
        ("/h/p/.GIT/Hooks/pre-commit", Access::Write, "runs-code"),
        ("/h/p/.git/modules/a/b/config", Access::Write, "runs-code"),
        ("/h/p/.npmrc", Access::Write, "runs-code"),
        ("/h/p/.git/config", Access::Read, "grant"),
        ("/h/p/.git/config.lock", Access::Write, "grant"),
        ("/h/p/.git/refs/heads/config", Access::Write, "grant"),
        ("/h/p/config", Access::Write, "grant"),
        ("/h/p/lib/site-packages/A.PTH", Access::Write, "runs-code"),
        ("/h/p/lib/site-packages/torch/model.pth", Access::Write, "grant"),
        ("/h/p/.github/workflows/ci.yml", Access::Write, "not-named"),
        ("/h/p/workflows/ci.yml", Access::Write, "grant"),
        ("/h/p/.claude/commands/a/b.md", Access::Write, "not-named"),
        ("/h/p/.claude/commands/a", Access::Place, "runs-code"),
        ("/h/.ssh/AGENTS.md", Access::Write, "secrets"),
    ] {
        assert_eq!(rule(&rules, path, access), expected, "{access:?} {path}");
    }
}

#[test]
fn a_folder_that_a_variable_moves_is_protected_in_both_places() {
    let env = [("XDG_CONFIG_HOME", "/conf/"), ("ZDOTDIR", "/z"), ("NVM_DIR", "/h"), ("NETRC", "x")];
    let env = env.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let found = protected_paths(Path::new("/h"), &env);
    let has = |path: &str| found.iter().any(|(protected, ..)| protected == Path::new(path));
    assert!(has("/conf/gh") && has("/h/.config/gh") && has("/conf/autostart") && has("/z/.zshrc"));
    assert!(!has("/h") && found.iter().all(|(path, ..)| path.is_absolute()));
}

#[test]
fn a_pattern_that_finds_no_state_closes_its_whole_folder() {
    let mut rules = home_rules();
    (0..64).for_each(|n| rules.guard_name(&format!("folder-{n}/run"), &Denial::RunsCode));
    assert_eq!(rule(&rules, "/h/folder-0/other", Access::Write), "grant");
    assert_eq!(rule(&rules, "/h/folder-0/run", Access::Write), "runs-code");
    assert_eq!(rule(&rules, "/h/folder-63/run", Access::Write), "runs-code");
}

#[test]
fn the_way_to_a_denied_path_cannot_be_moved_or_replaced() {
    let rules = home_rules();
    for (path, access, expected) in [
        ("/h/p/sub", Access::Move, "deny"),
        ("/h/p", Access::Place, "grant-root"),
        ("/h/p/sub", Access::MakeFolder, "grant"),
        ("/h/p/sub", Access::Metadata, "grant"),
        ("/h/p/other", Access::Place, "grant"),
        ("/h/q/.git", Access::Write, "runs-code"),
        ("/h/q/.git", Access::MakeFolder, "grant"),
        ("/h/q/.git/modules", Access::Place, "runs-code"),
    ] {
        assert_eq!(rule(&rules, path, access), expected, "{access:?} {path}");
    }
}

#[test]
fn only_naming_a_path_lifts_a_built_in_denial() {
    let mut rules = home_rules();
    rules.add(Path::new("/h/.ssh/known_hosts"), grant(true), Rights::VIEW);
    rules.add(Path::new("/h/.aws"), grant(false), Rights::VIEW);
    rules.add(Path::new("/h/state/logs"), grant(true), Rights::VIEW);
    rules.add(Path::new("/h/p/sub/.env"), grant(true), Rights::VIEW);
    assert_eq!(rule(&rules, "/h/.ssh/known_hosts", Access::Read), "grant");
    assert_eq!(rule(&rules, "/h/.ssh/known_hosts", Access::Write), "secrets");
    assert_eq!(rule(&rules, "/h/.ssh/config", Access::Read), "secrets");
    assert_eq!(rule(&rules, "/h/.aws/config", Access::Read), "secrets");
    assert_eq!(rule(&rules, "/h/state/logs/a", Access::Read), "mcpbox");
    assert_eq!(rule(&rules, "/h/p/sub/.env", Access::Read), "deny");

    let key = Path::new("/h/.kube/config");
    let decide = |lease| rules.decide(key, Access::Read, [(Some(1), &lease)]).rule().to_owned();
    assert_eq!(decide(lease("/h/.kube", Rights::VIEW, LeaseKind::Named)), "grant");
    assert_eq!(decide(lease("/h/.kube", Rights::VIEW, LeaseKind::Tree)), "secrets");
    assert_eq!(decide(lease("/h", Rights::VIEW, LeaseKind::Named)), "secrets");
}

#[test]
fn a_lease_names_its_call() {
    let rules = home_rules();
    let leases = [
        lease("/w/a.txt", Rights::VIEW, LeaseKind::Tree),
        lease("/w/new/b.txt", Rights::EDIT, LeaseKind::Tree),
        lease("/w/new", Rights::WRITE, LeaseKind::Parent),
    ];
    let held = [(Some(1), &leases[0]), (Some(2), &leases[1]), (Some(2), &leases[2])];
    let by = |call| Decision::Granted { rule: "lease".into(), calls: vec![call] };
    let denied = Decision::Denied(Denial::NoGrant);
    assert_eq!(rules.decide(Path::new("/w/a.txt"), Access::Read, held), by(1));
    assert_eq!(rules.decide(Path::new("/w/a.txt"), Access::Write, held), denied);
    assert_eq!(rules.decide(Path::new("/w/new"), Access::MakeFolder, held), by(2));
    assert_eq!(rules.decide(Path::new("/w/new"), Access::Remove, held), denied);
    assert_eq!(rules.decide(Path::new("/w/new/c.txt"), Access::Write, held), denied);
}

#[test]
fn a_wide_lease_does_not_reach_into_a_private_folder() {
    let rules = home_rules();
    let everything = lease("/", Rights::EDIT, LeaseKind::Named);
    let decide = |path, access| rules.decide(Path::new(path), access, [(Some(1), &everything)]);
    assert_eq!(decide("/h/state/cache/a.js", Access::Write), Decision::Denied(Denial::NoGrant));
    assert_eq!(decide("/usr/lib/libc.so", Access::Read), Decision::Runtime);
    assert_eq!(decide("/srv/a", Access::Write).rule(), "lease");
}

#[test]
fn new_names_beside_a_file_are_named_after_it() {
    let target = Target { path: "/w/a.txt".into(), kind: TargetKind::File, rule: "rule".into() };
    for name in ["/w/a.txt.3f9c.tmp", "/w/.a.txt.tmp", "/w/a.txt~", "/w/a.txt-journal"] {
        let name = Path::new(name);
        assert_eq!(target.entry(name), Some(name));
        assert_eq!(target.entry(&name.join("b/c")), Some(name));
    }
    for name in ["/w/b.txt", "/w/a.txt", "/w/a.txt2", "/w/xa.txt.tmp", "/w/d/a.txt.tmp"] {
        assert_eq!(target.entry(Path::new(name)), None, "{name}");
    }
}

#[test]
fn making_a_name_lifts_no_denial_and_runs_nothing() {
    let target = Target { path: "/t".into(), kind: TargetKind::Shared, rule: "rule".into() };
    let mut rules = file_rules();
    rules.add(Path::new("/t/trusted"), Effect::Quiet, Rights::ALL);
    let opens = |path, access| rules.made_entry(&target, Path::new(path), access).is_some();
    assert!(opens("/t/new", Access::Write) && opens("/t/new/link", Access::Place));
    assert!(!opens("/t", Access::List) && !opens("/t/trusted", Access::MakeFolder));
    assert!(!opens("/t/new", Access::Place) && !opens("/t/new", Access::Exec));
    assert!(!opens("/t/new/.git/config", Access::Write));
}

#[test]
fn audit_mode_keeps_only_the_built_in_denials() {
    let rules = home_rules();
    let blocks = |path| rules.decide(Path::new(path), Access::Read, []).blocks(Mode::Audit);
    assert!(!blocks("/srv/a") && !blocks("/h/p/sub/.env"));
    assert!(blocks("/h/.ssh/id") && blocks("/h/state/logs"));
}
