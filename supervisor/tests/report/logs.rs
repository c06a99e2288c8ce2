//! Which job is reported, and what is said of logs that are not whole.

use std::fs;
use std::process::Stdio;

use mcpbox_testkit::{Signal, json, wait_until};

use crate::{assert_has, in_job, logs, record_job, report, world};

#[test]
fn without_a_job_it_says_how_to_record_one() {
    let world = world();
    world.exec().fixture().finish();
    for args in [&["report"][..], &["report", "--format", "html", "--job", "../none"]] {
        let exit = world.run(args);
        assert_eq!((exit.code, &*exit.stdout), (Some(2), ""));
        assert_has(&exit.stderr, &["no job", "mcpbox guard --", "MCPBOX_JOB"]);
    }
}

#[test]
fn the_latest_job_is_reported_unless_one_is_named() {
    let world = world();
    in_job(&world, "first", "one").fixture().finish();
    in_job(&world, "second", "two").fixture().finish();
    world.exec().fixture().finish();
    assert_has(&report(&world, "markdown"), &["1 server,", "Job `second`", "| `two` |"]);
    let named = world.run(&["report", "--job", "first"]).success().stdout;
    assert_has(&named, &["1 server,", "Job `first`", "| `one` |"]);
}

#[test]
fn a_server_or_a_period_is_reported_with_no_job() {
    let world = world();
    let run = |name| {
        let mut session = world.exec().flag("--name", name).fixture();
        session.call("read", json!({ "path": world.write(format!("outside/of-{name}"), "") }));
        session.finish();
    };
    run("early");
    let between = jiff::Timestamp::now().to_string();
    run("late");
    for (flags, wanted, other) in [
        (["--server", "early"], "of-early", "of-late"),
        (["--until", &between], "of-early", "of-late"),
        (["--since", &between], "of-late", "of-early"),
    ] {
        let text = world.run(&[&["report"], &flags[..]].concat()).success().stdout;
        assert!(text.contains(wanted) && !text.contains(other), "{text}");
    }
    assert_eq!(world.run(&["report", "--server", "none"]).code, Some(2));
}

#[test]
fn a_guarded_job_that_started_no_server_is_a_job() {
    let world = world();
    in_job(&world, "by hand", "one").fixture().finish();
    let earlier = &logs(&world)[0];
    fs::write(earlier, "damaged\n").unwrap();
    assert_eq!(world.run(&["guard", "--", "sh", "-c", "exit 7"]).code, Some(7));
    assert_has(
        &report(&world, "markdown"),
        &["0 servers, 0 calls, no findings", "exited with 7", "No MCP server"],
    );
    in_job(&world, "later", "one").fixture().finish();
    assert_has(&report(&world, "markdown"), &["Job `later`"]);
}

#[test]
fn a_log_that_is_not_whole_is_said_in_every_format() {
    let world = world();
    record_job(&world);
    let log = &logs(&world)[0];
    let whole = fs::read_to_string(log).unwrap();
    let with_line = |n: usize, line: &str| -> String {
        whole
            .split_inclusive('\n')
            .enumerate()
            .map(|(at, it)| if at + 1 == n { line } else { it })
            .collect()
    };
    assert!(!report(&world, "markdown").contains("lost"));
    for (text, said) in [
        (with_line(2, "not json\n"), "1 damaged line that could not be read, from line 2"),
        (with_line(2, "{\"v\":2}\n"), "needs a newer mcpbox"),
        (with_line(2, ""), "was tampered with"),
        (with_line(1, "{\"v\":2}\n"), "may be this job's, and has version 2"),
        (with_line(1, "\u{0}\n"), "may be this job's, and has a damaged first line"),
        (whole[..whole.len() - 9].into(), "has a torn last line"),
        (String::new(), "has no whole record"),
    ] {
        fs::write(log, text).unwrap();
        assert_has(&report(&world, "markdown"), &[said, "4 blocked", " lost"]);
        for format in ["sarif", "html"] {
            assert_has(&report(&world, format), &[said]);
        }
    }
    fs::remove_file(log).unwrap();
    assert_has(&report(&world, "markdown"), &["is missing"]);
}

#[test]
fn an_unfinished_run_is_said() {
    let world = world();
    let mut session = in_job(&world, "j", "files").fixture();
    session.call("echo", json!({})).value();
    wait_until("the call is logged", || world.run(&["report"]).stdout.contains("1 call"));
    assert_has(&report(&world, "markdown"), &["1 warned", "is still running"]);
    session.signal(Signal::SIGKILL);
    session.wait();
    wait_until("the log is let go", || {
        report(&world, "markdown").contains("crashed or was killed")
    });
}

#[test]
fn a_closed_pipe_is_no_error() {
    let world = world();
    in_job(&world, "j", "files").fixture().finish();
    for format in ["markdown", "sarif", "html"] {
        let mut command = world.command(&world.mcpbox);
        command.args(["report", "--format", format]).stderr(Stdio::piped());
        let output = command.stdout(std::io::pipe().unwrap().1).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
