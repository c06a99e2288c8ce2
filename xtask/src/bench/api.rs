//! Times requests with a hidden key, to an HTTPS API of the benchmark's own.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use mcpbox_testkit::lab::{self, Peer};
use mcpbox_testkit::{Authority, BEHIND_TLS, Session, User, Value, World, json};

use super::Bench;
use super::samples::{Samples, take_turns, timed};

const SERVER: &str = include_str!("../../../vm-tests/testkit/clients/web/server.mjs");
const ADDRESS: &str = "192.0.2.10";
const KEY: &str = "ghp_Zr8kP2wQ5nXv7Lb3Jd9Hs4Fy6Tc1Mg0AeUo2";
const BULK: usize = 64 << 20;
const POLICY: &str = "version = 1
[credentials.TOKEN]
hosts = ['api.test:443']
[server]
exec = ['curl']
[tools.get]
http = ['GET /{page}']";

/// Each with its flags, unless it is bare.
const CONTENDERS: [(&str, Option<&[&str]>); 4] = [
    ("bare", None),
    ("bare again", None),
    ("`--pass-keys`", Some(&["--pass-keys"])),
    ("a hidden key", Some(&[])),
];

pub fn measure(bench: &Bench) -> Result<()> {
    let (rounds, mut outcome) = (bench.rounds(20), Ok(()));
    println!("\nAn HTTPS API on loopback, from Node.js and curl: {rounds} rounds\n");
    let worlds = CONTENDERS.map(|_| bench.world(User::Ordinary));
    lab::run(|lab| {
        lab.name("api.test", &[ADDRESS]);
        lab.stream(&format!("{ADDRESS}:{BEHIND_TLS}"), serve);
        let authority = Authority::create();
        let _front = authority.front("api.test", ADDRESS);
        outcome = compare(&worlds, &authority, rounds);
    });
    outcome
}

fn compare(worlds: &[World], authority: &Authority, rounds: usize) -> Result<()> {
    let start = |(world, (_, flags)): (&World, (_, Option<&[&str]>))| {
        let words = ["node".into(), world.write("web/server.mjs", SERVER)];
        let mut command = match flags {
            Some(flags) => flags
                .iter()
                .fold(world.exec().policy(POLICY), |it, flag| it.switch(flag))
                .command(&words),
            None => world.command("node"),
        };
        command.args(flags.is_none().then_some(&words[1])).env("TOKEN", KEY);
        command.envs(["NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE"].map(|it| (it, &authority.pem)));
        let mut session = Session::spawn(command);
        session.initialize();
        session
    };
    let mut sessions = Vec::from_iter(worlds.iter().zip(CONTENDERS).map(start));
    let fetch = |page: &str| json!({ "page": page, "url": format!("https://api.test/{page}") });
    let curl = |page: &str| {
        let words = "curl -sSf -o /dev/null -w ok -H".split(' ').map(String::from);
        let argv = words
            .chain(["Authorization: Bearer $TOKEN".into(), format!("https://api.test/{page}")]);
        json!({ "page": page, "argv": Vec::from_iter(argv) })
    };
    let shapes: [(Value, usize); 4] =
        [(fetch("now"), 30), (fetch("slow"), 5), (curl("now"), 3), (curl("bulk"), 1)];
    let mut medians = Vec::new();
    for (arguments, calls) in &shapes {
        let time = |session: &mut Session| {
            let call = |_| {
                let (time, reply) = timed(|| session.call("get", arguments.clone()));
                ensure!(reply.text() == "ok", "wrong answer: {reply:?}");
                Ok(time)
            };
            (0..*calls).map(call).collect()
        };
        take_turns(&mut sessions, 1, time)?;
        medians.push(Vec::from_iter(
            take_turns(&mut sessions, rounds, time)?.iter().map(Samples::median),
        ));
    }
    sessions.into_iter().for_each(|session| _ = session.finish());
    let (log, made) = (worlds[3].log(), (rounds + 1) * shapes.iter().map(|it| it.1).sum::<usize>());
    log.assert_nothing_blocked_or_lost();
    ensure!(log.with("type", "http").len() == made, "not all {made} requests have a record");

    println!(
        "| Contender | A request, ms | × bare | With 20 ms of latency | × bare | A new curl | × bare | 64 MB | × bare |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    for (row, (name, _)) in CONTENDERS.iter().enumerate() {
        let cell = |times: &Vec<f64>| {
            format!(" {:.2} | {:.2} |", times[row] / 1000.0, times[row] / times[0])
        };
        println!("| {name} |{}", String::from_iter(medians.iter().map(cell)));
    }
    Ok(())
}

fn serve(peer: &mut Peer) -> io::Result<()> {
    loop {
        let head = peer.read_head()?;
        let status = if head.contains(KEY) { 200 } else { 401 };
        if head.starts_with("GET /bulk") {
            write!(peer, "HTTP/1.1 {status} -\r\nContent-Length: {BULK}\r\n\r\n")?;
            let chunk = Vec::from_iter(SERVER.bytes().cycle().take(1 << 16));
            (0..BULK >> 16).try_for_each(|_| peer.write_all(&chunk))?;
            continue;
        } else if head.starts_with("GET /slow") {
            thread::sleep(Duration::from_millis(20));
        }
        let text = if status == 200 { "ok" } else { "no" };
        peer.write_all(
            format!("HTTP/1.1 {status} -\r\nContent-Length: 2\r\n\r\n{text}").as_bytes(),
        )?;
    }
}
