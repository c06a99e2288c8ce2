//! Times a server's connections to a peer of the benchmark's own, on loopback.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use anyhow::{Result, ensure};
use mcpbox_testkit::{Session, json};

use super::Bench;
use super::samples::{Samples, take_turns, timed};
use super::wrapper::{Sandbox, Stage, Wrapper};

const CHUNK: usize = 128 << 10;
const BULK: usize = 64 << 20;
/// Bytes up, bytes down, and calls in a round.
type Shape = (usize, usize, usize);
/// For set-up, upload and download.
const SHAPES: [Shape; 3] = [(0, 1, 30), (BULK, 1, 1), (0, BULK, 1)];

struct Contender {
    session: Session,
    stage: Stage,
    calls: usize,
}

pub fn measure(bench: &Bench) -> Result<()> {
    let rounds = bench.rounds(20);
    println!("\nConnections on loopback: {rounds} rounds\n");
    let peer = start_peer()?;
    let confined = Sandbox::ALL.into_iter().filter(|it| *it != Sandbox::Daemon);
    let wrappers = [Wrapper::None, Wrapper::Control].into_iter().chain(confined.map(Wrapper::Exec));
    let start = |wrapper| Contender::start(Stage::new(wrapper, bench), peer);
    let mut contenders: Vec<_> = wrappers.map(start).collect();
    let mut medians = Vec::new();
    for shape in SHAPES {
        take_turns(&mut contenders, 1, |it| it.time(peer, shape))?;
        let samples = take_turns(&mut contenders, rounds, |it| it.time(peer, shape))?;
        medians.push(Vec::from_iter(samples.iter().map(Samples::median)));
    }

    println!("| Contender | Set-up, µs | × bare | Up, MB/s | × bare | Down, MB/s | × bare |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (row, contender) in contenders.into_iter().enumerate() {
        let rate = |times: &[f64]| {
            format!("{:.0} | {:.2}", BULK as f64 / times[row], times[0] / times[row])
        };
        let set_up = format!("{:.0} | {:.2}", medians[0][row], medians[0][row] / medians[0][0]);
        let (name, up, down) = (contender.finish()?, rate(&medians[1]), rate(&medians[2]));
        println!("| {name} | {set_up} | {up} | {down} |");
    }
    Ok(())
}

impl Contender {
    fn start(stage: Stage, peer: SocketAddr) -> Self {
        let (world, policy) =
            (&stage.world, format!("version = 1\n[tools.transfer]\nconnect = ['{peer}']"));
        let mut session = match stage.sandbox() {
            Some(it) => world.exec().engine(it.engine()).policy(&policy).spawn(&[&world.fixture]),
            None => Session::spawn(world.command(&world.fixture)),
        };
        session.initialize();
        Self { session, stage, calls: 0 }
    }

    fn time(&mut self, peer: SocketAddr, (up, down, calls): Shape) -> Result<Vec<f64>> {
        self.calls += calls;
        let call = |_| {
            let arguments = json!({ "address": peer.to_string(), "up": up, "down": down });
            let (time, reply) = timed(|| self.session.call("transfer", arguments));
            ensure!(*reply.value() == up + down, "wrong answer: {reply:?}");
            Ok(time)
        };
        (0..calls).map(call).collect()
    }

    /// Stops the server, checks its log, and returns its name.
    fn finish(self) -> Result<String> {
        self.session.finish();
        if self.stage.sandbox().is_none() {
            return Ok(self.stage.name());
        }
        let log = self.stage.world.log();
        log.assert_nothing_blocked_or_lost();
        let (recorded, calls) = (log.with("op", "connect").len(), self.calls);
        ensure!(recorded == calls, "{recorded} of {calls} connections have a record");
        Ok(self.stage.name())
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
