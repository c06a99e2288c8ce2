//! Limits on processes and memory, where there is no cgroup. `vm-tests/systemd.sh` has one.

use mcpbox_testkit::{Launch, Reply, Session, World, assert_contains, for_each_user, json};

/// Leaves `COUNT` children waiting, and prints how many of them live.
const FORKS: &str = "
import os, sys
gate, opener = os.pipe()
alive = 0
for _ in range(int(sys.argv[1])):
    reader, writer = os.pipe()
    try:
        if os.fork() == 0:
            os.close(opener), os.write(writer, b'.'), os.read(gate, 1), os._exit(0)
    except BlockingIOError:
        break
    os.close(writer)
    alive += len(os.read(reader, 1))
    os.close(reader)
os.close(opener)
print(alive)
while alive: alive -= os.wait()[1] == 0
";

fn limited<'a>(world: &'a World, keys: &str) -> Launch<'a> {
    world
        .exec()
        .policy(&format!("version = 1\n[server]\nexec = ['python3', 'sh', 'sleep']\n{keys}"))
}

fn python(session: &mut Session, code: &str, argument: u32) -> Reply {
    session.call("exec", json!({ "argv": ["python3", "-ISc", code, argument.to_string()] }))
}

#[test]
fn max_processes_refuses_a_fork_and_frees_the_place_of_one_that_ends() {
    for_each_user(|world| {
        let mut session = limited(world, "max_processes = 10").fixture();
        let refused = python(&mut session, FORKS, 50);
        assert_eq!(refused.value()["stdout"], "8\n");
        assert_contains(&refused.text(), "max_processes");
        let allowed = python(&mut session, FORKS, 8);
        assert_eq!(allowed.ok()["structuredContent"]["value"]["stdout"], "8\n");

        let threads = "import sys, threading as t\nall = t.Barrier(51)\n\
            for _ in range(50): t.Thread(target=all.wait).start()\nall.wait()";
        assert_eq!(python(&mut session, threads, 0).value()["status"], 0);
        session.finish();
        let exit = limited(world, "max_processes = 10").engine("landlock").spawn(&[&world.fixture]);
        assert_contains(&exit.wait().stderr, "processes are not counted");
    });
}

#[test]
fn by_default_a_build_passes_and_a_fork_bomb_is_stopped() {
    for_each_user(|world| {
        let mut session = limited(world, "").fixture();
        assert_eq!(python(&mut session, FORKS, 200).value()["stdout"], "200\n");
        let pipelines = "i=0; while [ $i -lt 600 ]; do : | :; i=$((i+1)); done";
        session.call("exec", json!({ "argv": ["sh", "-c", pipelines] })).ok();

        // Its depth keeps the host safe if the limit fails.
        let bomb = "f() { [ $1 = 11 ] && exec sleep 100; f $(($1+1)) | f $(($1+1)); }; f 0";
        let reply = session.call("exec", json!({ "argv": ["sh", "-c", bomb] }));
        assert_contains(&reply.0["error"].to_string(), "past max_processes");
        assert_eq!(session.wait().code, Some(125));
    });
}

#[test]
fn max_memory_refuses_an_allocation_and_is_named_when_a_call_fails() {
    for_each_user(|world| {
        let allocate = "import sys; print(len(bytes(int(sys.argv[1]) << 20)) >> 20)";
        let mut session = limited(world, "max_memory = '200MiB'").flag("--name", "lean").fixture();
        assert_eq!(python(&mut session, allocate, 50).value()["stdout"], "50\n");
        let refused = python(&mut session, allocate, 400);
        assert_contains(&refused.value()["stderr"].to_string(), "MemoryError");
        let died = session.call("fill", json!({ "bytes": 400 << 20 }));
        assert_contains(&died.0.to_string(), "max_memory");
        assert_contains(&world.run(&["show", "lean"]).success().stdout, "of private memory");
        let mut free = limited(world, "").fixture();
        assert_eq!(python(&mut free, allocate, 400).value()["stdout"], "400\n");
    });
}
