//! `mcpbox policy check` and `mcpbox policy show`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use nix::sys::stat::Mode;

const VALID: &str = "version = 1\n";

/// A home folder that is also the working directory.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        path
    }

    /// Checks the status and returns stdout after a success, stderr after a failure.
    #[track_caller]
    fn policy(&self, args: &[&str], status: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcpbox"));
        command.arg("policy").args(args).env("HOME", self.0.path()).current_dir(self.0.path());
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        String::from_utf8(if status == 0 { output.stdout } else { output.stderr }).unwrap()
    }
}

#[track_caller]
fn assert_has(output: &str, expected: &str) {
    assert!(output.contains(expected), "{expected:?} is not in:\n{output}");
}

#[test]
fn check_passes_a_windows_file_with_hints() {
    let home = Home::new();
    home.write("my é/here", "");
    home.write(
        "my é/p.toml",
        "\u{feff}version = 1\r\n[server]\r\nread = ['here', 'gone']\r\nconnect = ['*.a.test:1']\r\n",
    );
    let output = home.policy(&["check", "~/my é/p.toml"], 0);
    assert_has(&output, "my é/gone does not exist");
    assert_has(&output, "p.toml:4: `*.a.test` does not cover `a.test`");
    assert_has(&output, "p.toml is valid");
    assert_eq!(output.lines().count(), 3);
}

#[test]
fn check_shows_every_error_under_its_line() {
    let home = Home::new();
    home.write("p", "version = 1\n[server]\nraed = []\ndeny = ['é', '*.env']\n");
    let output = home.policy(&["check", "p"], 1);
    assert_has(&output, "2 errors");
    assert_has(&output, "p:3:1: unknown key `raed`\n  | raed = []\n  | ^\n  help: did you mean");
    assert_has(&output, "p:4:14: ");
    assert_has(&output, "  | deny = ['é', '*.env']\n  |              ^\n");
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let home = Home::new();
    home.write("\x1b.toml", "version = 1\n\"\\u001b[2J\" = 1\nx = '\x1b[2J'\n");
    for output in [
        home.policy(&["check", "\x1b.toml"], 1),
        home.policy(&["show", "\x1b.toml"], 0),
        home.policy(&["show", "\x1b"], 2),
        home.policy(&["check", "gone/\x1b"], 2),
    ] {
        assert!(!output.contains('\x1b'), "{output:?}");
        assert_has(&output, "\\u{1b}");
    }
}

#[test]
fn check_refuses_what_is_not_a_file_without_waiting() {
    let home = Home::new();
    nix::unistd::mkfifo(&home.0.path().join("fifo.toml"), Mode::S_IRWXU).unwrap();
    symlink("gone", home.0.path().join("link.toml")).unwrap();
    assert_has(&home.policy(&["check", "fifo.toml"], 2), "not a regular file");
    assert_has(&home.policy(&["check", "link.toml"], 2), "leads nowhere");
    assert_has(&home.policy(&["check", "./"], 2), "is a folder");
    assert_has(&home.policy(&["check", "gone.toml"], 2), "No such file");
}

#[test]
fn a_file_that_others_control_is_refused_also_as_a_base() {
    let home = Home::new();
    let base = home.write("base.toml", VALID);
    home.write("p.toml", "version = 1\nextends = 'base.toml'\n");
    home.policy(&["check", "p.toml"], 0);
    fs::set_permissions(&base, Permissions::from_mode(0o646)).unwrap();
    assert_has(&home.policy(&["check", "base.toml"], 2), "every user can change it");
    assert_has(&home.policy(&["check", "p.toml"], 1), "p.toml:2:11: cannot extend");

    fs::set_permissions(&base, Permissions::from_mode(0o644)).unwrap();
    match std::os::unix::fs::chown(&base, Some(54321), None) {
        Ok(()) => assert_has(&home.policy(&["check", "base.toml"], 2), "belongs to user 54321"),
        Err(error) => eprintln!("NOT TESTED: a foreign owner, since chown failed: {error}"),
    }
}

#[test]
fn a_cycle_is_found_through_a_link() {
    let home = Home::new();
    let file = home.write("p.toml", "version = 1\nextends = 'alias.toml'\n");
    symlink(file, home.0.path().join("alias.toml")).unwrap();
    assert_has(&home.policy(&["check", "p.toml"], 1), "p.toml:2:11: `extends` forms a cycle");
}

#[test]
fn every_listed_policy_can_be_saved_and_checked() {
    let home = Home::new();
    home.write(".config/mcpbox/policies/mine.toml", VALID);
    let names = home.policy(&["show"], 0);
    for name in ["mine", "strict", "moderate", "permissive", "server-memory"] {
        assert!(names.lines().any(|listed| listed == name), "{names}");
        home.write("copy.toml", &home.policy(&["show", name], 0));
        home.policy(&["check", "copy.toml"], 0);
    }
}

#[test]
fn a_name_is_installed_or_built_in_but_never_local() {
    let home = Home::new();
    home.write("strict", VALID);
    home.write("strict.toml", VALID);
    assert_eq!(
        home.policy(&["show", "strict"], 0),
        include_str!("../../policy/builtin/strict.toml")
    );
    home.write(".config/mcpbox/policies/strict.toml", "# mine\n");
    assert_eq!(home.policy(&["show", "strict"], 0), "# mine\n");
    assert_has(&home.policy(&["show", "moderat"], 2), "did you mean `moderate`?");
}
