//! Times a server's connections to a peer of the benchmark's own, on loopback.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use mcpbox_testkit::{Session, World, json};

use super::samples::Samples;
use super::{Binaries, Sandbox};

const CHUNK: usize = 128 << 10;
const BULK: usize = 64 << 20;
/// Bytes up, bytes down, and calls in a round: for set-up, upload and download.
const SHAPES: [(usize, usize, usize); 3] = [(0, 1, 30), (BULK, 1, 1), (0, BULK, 1)];
/// An address that is granted for life is connected directly, and one that a call grants is relayed.
const PATHS: [(&str, &str); 2] = [("direct", "server"), ("relayed", "tools.transfer")];

struct Contender {
    label: &'static str,
    sandbox: Option<Sandbox>,
    session: Session,
    world: World,
    samples: [Samples; 3],
    calls: u64,
}

pub fn measure(binaries: &Binaries, quick: bool) -> Result<()> {
    let rounds = if quick { 3 } else { 30 };
    println!("\nConnections on loopback: {rounds} rounds\n");
    let peer = start_peer()?;
    let bare =
        ["bare", "bare again (control)"].map(|label| Contender::start(label, None, binaries));
    let mut contenders = Vec::from(bare);
    for sandbox in Sandbox::available() {
        for (label, section) in PATHS {
            let policy = format!("version = 1\n[{section}]\nconnect = ['{peer}']");
            contenders.push(Contender::start(label, Some((sandbox, policy)), binaries));
        }
    }
    for contender in &mut contenders {
        contender.round(peer)?;
        contender.samples = Default::default();
    }
    let count = contenders.len();
    for round in 0..rounds {
        for place in 0..count {
            contenders[(round + place) % count].round(peer)?;
        }
    }

    let finished = contenders.into_iter().map(|contender| contender.finish(peer));
    let rows: Vec<_> = finished.collect::<Result<_>>()?;
    let bare = rows[0].1;
    println!("| Contender | Set-up, µs | × bare | Up, MB/s | × bare | Down, MB/s | × bare |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (name, times) in rows {
        let rate =
            |at: usize| format!("{:5.0} | {:.2}", BULK as f64 / times[at], bare[at] / times[at]);
        let set_up = format!("{:6.1} | {:5.2}", times[0], times[0] / bare[0]);
        println!("| {name:60} | {set_up} | {} | {} |", rate(1), rate(2));
    }
    Ok(())
}

impl Contender {
    fn start(
        label: &'static str,
        confined: Option<(Sandbox, String)>,
        binaries: &Binaries,
    ) -> Self {
        let sandbox = confined.as_ref().map(|(sandbox, _)| *sandbox);
        let world = binaries.world(sandbox);
        let mut session = match confined {
            Some((sandbox, policy)) => {
                world.exec().engine(sandbox.engine).policy(&policy).spawn(&[&world.fixture])
            }
            None => Session::spawn(world.command(&world.fixture)),
        };
        session.initialize();
        Self { label, sandbox, session, world, samples: Default::default(), calls: 0 }
    }

    fn round(&mut self, peer: SocketAddr) -> Result<()> {
        for ((up, down, calls), samples) in SHAPES.into_iter().zip(&mut self.samples) {
            let mut times = Vec::new();
            for _ in 0..calls {
                let arguments = json!({ "address": peer.to_string(), "up": up, "down": down });
                let start = Instant::now();
                let reply = self.session.call("transfer", arguments);
                times.push(start.elapsed().as_secs_f64() * 1e6);
                ensure!(*reply.value() == up + down, "wrong answer: {reply:?}");
                self.calls += 1;
            }
            samples.add_round(times);
        }
        Ok(())
    }

    /// Stops the server, checks its log, and returns its name and median times.
    fn finish(self, peer: SocketAddr) -> Result<(String, [f64; 3])> {
        self.session.finish();
        let medians = self.samples.each_ref().map(Samples::median);
        let Some(sandbox) = self.sandbox else { return Ok((self.label.into(), medians)) };
        let log = self.world.log();
        log.assert_nothing_blocked_or_lost();
        let (recorded, calls) = (log.with("op", "connect").len() as u64, self.calls);
        ensure!(recorded == calls, "{recorded} of {calls} connections to {peer} have a record");
        Ok((format!("{}, {}", sandbox.name(&log), self.label), medians))
    }
}

fn start_peer() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        let mut chunk = vec![0; CHUNK];
        for stream in listener.incoming().flatten() {
            // The server's side of a failed transfer fails the benchmark.
            let _ = serve(stream, &mut chunk);
        }
    });
    Ok(address)
}

/// The other end of the fixture's `transfer`.
fn serve(mut stream: TcpStream, chunk: &mut [u8]) -> io::Result<()> {
    let mut number = || {
        let mut bytes = [0; 8];
        stream.read_exact(&mut bytes).map(|()| u64::from_be_bytes(bytes) as usize)
    };
    let (up, down) = (number()?, number()?);
    for done in (0..up).step_by(CHUNK) {
        stream.read_exact(&mut chunk[..CHUNK.min(up - done)])?;
    }
    (0..down).step_by(CHUNK).try_for_each(|done| stream.write_all(&chunk[..CHUNK.min(down - done)]))
}
