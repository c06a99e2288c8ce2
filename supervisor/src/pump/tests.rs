//! The pump over real descriptors, with threads as the client and the server.

#[path = "../../mcp/src/tests/support.rs"]
mod support;

use std::fs::File;
use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Read, Seek, Write, pipe};
use std::os::unix::net::UnixStream;
use std::thread;

use mcpbox_base::stderr::Stderr;
use mcpbox_mask::Masker;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use tokio::task::spawn_blocking;

use super::*;
use support::{Log, assert_error, call, cancel, request, result, rpc};

const DEADLINE: Duration = Duration::from_secs(120);

struct Server {
    input: BufReader<PipeReader>,
    output: PipeWriter,
    errors: PipeWriter,
}

struct Client {
    requests: PipeWriter,
    responses: BufReader<PipeReader>,
}

/// Also gives the far end of the pump's stderr.
fn start_on(client: [OwnedFd; 2]) -> (Pump, Server, PipeReader) {
    let [(input, server_in), (server_out, output), (server_err, errors), (log, stderr)] =
        [(); 4].map(|()| pipe().unwrap());
    let masker = Masker::new(Vec::new()).into();
    let stderr = Stderr::new(stderr);
    let its_errors = ServerStderr::follow(server_err.into(), &stderr, masker, |_, _| {}).unwrap();
    let pipes =
        ServerPipes { input: server_in.into(), output: server_out.into(), errors: its_errors };
    let pump = Pump::between(Session::default(), client, pipes).unwrap();
    (pump, Server { input: BufReader::new(input), output, errors }, log)
}

fn start() -> (Pump, Client, Server, PipeReader) {
    let [(stdin, requests), (responses, stdout)] = [(); 2].map(|()| pipe().unwrap());
    let (pump, server, log) = start_on([stdin.into(), stdout.into()]);
    (pump, Client { requests, responses: BufReader::new(responses) }, server, log)
}

fn line(reader: &mut impl BufRead) -> String {
    let mut line = String::new();
    reader.read_line(&mut line).unwrap();
    line.strip_suffix('\n').expect("a whole line").to_owned()
}

fn put(mut writer: impl Write, line: &str) {
    writer.write_all(format!("{line}\n").as_bytes()).unwrap();
}

fn notice(bytes: usize) -> String {
    rpc(&format!(r#""method":"m","params":"{}""#, "x".repeat(bytes)))
}

/// Relays until `work`, which may block, is done.
async fn during<T: Send + 'static>(
    pump: &mut Pump,
    log: &mut Log,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let (sender, mut done) = tokio::sync::oneshot::channel();
    thread::spawn(move || sender.send(work()).is_ok());
    loop {
        tokio::select! {
            value = &mut done => return value.expect("the peer's thread panicked"),
            event = timeout(DEADLINE, pump.next(log)) => assert!(event.is_ok(), "stuck"),
        }
    }
}

/// Relays, cancelling `next` all the while, until `reached` holds.
async fn until(pump: &mut Pump, log: &mut Log, reached: impl Fn(&Pump, &Log) -> bool) {
    let start = Instant::now();
    while !reached(pump, log) {
        assert!(start.elapsed() < DEADLINE);
        assert!(timeout(Duration::from_millis(2), pump.next(log)).await.is_err());
    }
}

async fn next(pump: &mut Pump, log: &mut Log) -> Event {
    timeout(DEADLINE, pump.next(log)).await.unwrap()
}

#[tokio::test]
async fn responses_still_pass_after_the_clients_end() {
    let (mut pump, Client { mut requests, mut responses }, mut server, _stderr) = start();
    let mut log = Log::default();
    requests.write_all(call(1).as_bytes()).unwrap();
    drop(requests);
    assert_eq!(next(&mut pump, &mut log).await, Event::ClientClosed);
    let serving = thread::spawn(move || {
        assert_eq!(io::read_to_string(&mut server.input).unwrap(), call(1));
        put(&server.output, &result(1, "{}"));
    });
    assert_eq!(next(&mut pump, &mut log).await, Event::ServerOutputClosed);
    serving.join().unwrap();
    assert_eq!(line(&mut responses), result(1, "{}"));
    assert_eq!(log.calls, ["+1 t {}", "-1 ok"]);
}

#[tokio::test]
async fn a_shared_socket_carries_large_messages_and_stays_blocking() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let (mut pump, mut server, _stderr) =
        start_on([(); 2].map(|()| ours.try_clone().unwrap().into()));
    during(&mut pump, &mut Log::default(), move || {
        let big = notice(3 << 20);
        put(&theirs, &big);
        put(&server.output, &big);
        assert!(line(&mut server.input) == big && line(&mut BufReader::new(theirs)) == big);
    })
    .await;
    assert_eq!(fcntl(&ours, FcntlArg::F_GETFL).unwrap() & OFlag::O_NONBLOCK.bits(), 0);
}

#[tokio::test]
async fn files_and_the_null_device_work_as_stdio() {
    let [mut input, mut output] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    put(&input, &call(1));
    input.rewind().unwrap();
    let (mut pump, server, _stderr) = start_on([input.into(), output.try_clone().unwrap().into()]);
    let mut log = Log::default();
    assert_eq!(next(&mut pump, &mut log).await, Event::ClientClosed);
    assert_eq!(io::read_to_string(server.input).unwrap(), call(1) + "\n");
    put(server.output, &result(1, "{}"));
    drop(server.errors);
    pump.server_ended(&mut log);
    pump.fail_open(&mut log, "gone", false);
    pump.finish(&mut log, "gone").await;
    output.rewind().unwrap();
    assert_eq!(io::read_to_string(output).unwrap(), result(1, "{}") + "\n");

    let null = || File::options().read(true).write(true).open("/dev/null").unwrap().into();
    let (mut pump, _server, _stderr) = start_on([null(), null()]);
    assert_eq!(next(&mut pump, &mut log).await, Event::ClientClosed);
}

#[tokio::test]
async fn either_end_of_a_terminal_works_as_stdio() {
    for on_master in [false, true] {
        let pty = nix::pty::openpty(None, None).unwrap();
        let mut settings = nix::sys::termios::tcgetattr(&pty.slave).unwrap();
        nix::sys::termios::cfmakeraw(&mut settings);
        nix::sys::termios::tcsetattr(&pty.slave, nix::sys::termios::SetArg::TCSANOW, &settings)
            .unwrap();
        let (ours, theirs) =
            if on_master { (pty.master, pty.slave) } else { (pty.slave, pty.master) };
        let (mut pump, mut server, _stderr) = start_on([(); 2].map(|()| ours.try_clone().unwrap()));
        let mut terminal = BufReader::new(File::from(theirs));
        during(&mut pump, &mut Log::default(), move || {
            put(terminal.get_ref(), &call(1));
            assert_eq!(line(&mut server.input), call(1));
            put(&server.output, &result(1, "{}"));
            assert_eq!(line(&mut terminal), result(1, "{}"));
        })
        .await;
    }
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_up_only_the_servers_output() {
    let (mut pump, mut client, Server { mut input, output, errors: _errors }, _stderr) = start();
    let mut log = Log::default();
    let flood = thread::spawn(move || {
        (0..2000).for_each(|_| put(&output, &notice(1000)));
        output
    });
    until(&mut pump, &mut log, |pump, _| !pump.session.has_room(Side::Server)).await;
    during(&mut pump, &mut log, move || {
        put(&client.requests, &call(1));
        assert_eq!(line(&mut input), call(1));
        assert!(!flood.is_finished());
        (0..2000).for_each(|_| assert_eq!(line(&mut client.responses), notice(1000)));
    })
    .await;
}

#[tokio::test]
async fn a_hang_up_is_seen_while_the_server_does_not_read() {
    let (mut pump, client, mut server, _stderr) = start();
    let mut log = Log::default();
    let requests = client.requests;
    let writing = thread::spawn(move || {
        put(&requests, &notice(4 << 20));
        requests
    });
    until(&mut pump, &mut log, |pump, _| !pump.session.has_room(Side::Client)).await;
    put(writing.join().unwrap(), &call(1));
    assert_eq!(next(&mut pump, &mut log).await, Event::ClientClosed);
    assert!(log.calls.is_empty());
    let received =
        during(&mut pump, &mut log, move || io::read_to_string(&mut server.input).unwrap()).await;
    assert!(received == format!("{}\n{}\n", notice(4 << 20), call(1)));
}

#[tokio::test]
async fn a_broken_stdout_closes_the_client_and_the_servers_stdin() {
    let (mut pump, client, server, _stderr) = start();
    drop(client.responses);
    // Another test's child may hold the pipe for an instant, between its fork and its exec.
    let output = server.output;
    thread::spawn(move || while writeln!(&output, "{}", notice(1)).is_ok() {});
    assert_eq!(next(&mut pump, &mut Log::default()).await, Event::ClientClosed);
    assert_eq!(io::read_to_string(server.input).unwrap(), "");
}

#[tokio::test]
async fn a_message_past_the_limit_gets_an_error_and_the_run_goes_on() {
    let (mut pump, mut client, mut server, _stderr) = start();
    during(&mut pump, &mut Log::default(), move || {
        put(&client.requests, &request(1, "m", &format!(r#""{}""#, "x".repeat(64 << 20))));
        assert_error(&line(&mut client.responses), "1", -32600, "64 MiB");
        put(&client.requests, &call(2));
        assert_eq!(line(&mut server.input), call(2));
    })
    .await;
}

#[tokio::test]
async fn the_grace_runs_out_without_traffic_and_then_nothing_wakes() {
    let (mut pump, client, _server, _stderr) = start();
    let mut log = Log::default();
    put(&client.requests, &format!("{}\n{}", call(1), cancel(1)));
    let mut polls = 0;
    let closed = poll_fn(|context| {
        polls += 1;
        assert!(pump.poll(context, &mut log).is_pending());
        if log.calls.len() == 2 { Poll::Ready(()) } else { Poll::Pending }
    });
    timeout(DEADLINE, closed).await.unwrap();
    assert_eq!(log.calls, ["+1 t {}", "-1 cancelled"]);
    assert!(polls < 10 && pump.timer.is_none(), "{polls} polls");
}

#[tokio::test]
async fn finish_forwards_what_is_left_and_answers_the_rest() {
    let (mut pump, mut client, server, stderr) = start();
    let mut log = Log::default();
    put(&client.requests, &format!("{}\n{}", call(1), call(2)));
    until(&mut pump, &mut log, |_, log| log.calls.len() == 2).await;
    put(&server.output, &format!("banner\x07\n{}", result(1, "{}")));
    put(&server.errors, "last words");
    put(&client.requests, &call(3));
    drop(server);
    pump.server_ended(&mut log);
    pump.fail_open(&mut log, "status 3", false);
    pump.finish(&mut log, "status 3").await;
    assert_eq!(line(&mut client.responses), result(1, "{}"));
    assert_error(&line(&mut client.responses), "2", -32603, "status 3");
    assert_error(&line(&mut client.responses), "3", -32603, "status 3");
    let mut stderr = BufReader::new(stderr);
    let mut lines = [line(&mut stderr), line(&mut stderr)];
    lines.sort();
    assert_eq!(lines, [r"banner\u{7}", "last words"]);
}

#[tokio::test]
async fn finish_gives_up_on_a_client_that_does_not_read() {
    let (mut pump, _client, server, _stderr) = start();
    let mut log = Log::default();
    during(&mut pump, &mut log, move || put(&server.output, &notice(4 << 20))).await;
    pump.server_ended(&mut log);
    pump.fail_open(&mut log, "gone", false);
    assert!(timeout(DEADLINE, pump.finish(&mut log, "gone")).await.is_ok());
}

#[tokio::test]
async fn a_stalled_stderr_stalls_nothing_and_every_byte_is_accounted_for() {
    const FLOOD: usize = 8 << 20;
    let (mut pump, mut client, mut server, stderr) = start();
    during(&mut pump, &mut Log::default(), move || {
        server.errors.write_all(&vec![b'#'; FLOOD]).unwrap();
        put(&server.output, &notice(1));
        assert_eq!(line(&mut client.responses), notice(1));
    })
    .await;
    let reading = spawn_blocking(move || {
        let (mut shown, mut dropped, mut text) = (0, 0, String::new());
        while shown + dropped < FLOOD {
            assert_eq!(
                poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLIN)], 60_000_u16),
                Ok(1)
            );
            let mut buffer = vec![0; 1 << 20];
            let count = (&stderr).read(&mut buffer).unwrap();
            text += str::from_utf8(&buffer[..count]).unwrap();
            shown += buffer[..count].iter().filter(|byte| **byte == b'#').count();
            let counts =
                text.split("mcpbox: dropped ").skip(1).filter_map(|rest| rest.split_once(' '));
            dropped = counts.map(|(count, _)| count.parse::<usize>().unwrap()).sum();
        }
        assert!(dropped > 0 && shown + dropped == FLOOD);
    });
    reading.await.unwrap();
}

#[test]
fn output_is_escaped_for_a_terminal() {
    let pty = nix::pty::openpty(None, None).unwrap();
    let (reader, mut writer) = pipe().unwrap();
    let (stderr, masker) = (Stderr::new(pty.slave), Masker::new(Vec::new()).into());
    ServerStderr::follow(reader.into(), &stderr, masker, |_, _| {}).unwrap();
    for byte in "\x1b[2J\té\n".bytes() {
        writer.write_all(&[byte]).unwrap();
    }
    assert_eq!(line(&mut BufReader::new(File::from(pty.master))), "\\u{1b}[2J\té\r");
}

#[tokio::test]
async fn waiting_calls_are_sent_after_the_clients_end_until_the_server_dies() {
    let (mut pump, Client { requests, mut responses }, mut server, _stderr) = start();
    pump.session = Session::serial();
    let mut log = Log::default();
    (1..=3).for_each(|id| put(&requests, &call(id)));
    drop(requests);
    assert_eq!(next(&mut pump, &mut log).await, Event::ClientClosed);
    assert_eq!(line(&mut server.input), call(1));
    put(&server.output, &result(1, "{}"));
    assert_eq!(next(&mut pump, &mut log).await, Event::LateCall);
    assert_eq!(line(&mut server.input), call(2));
    put(&server.output, &result(2, "{}"));
    drop(server);
    pump.server_ended(&mut log);
    pump.fail_open(&mut log, "it died", false);
    pump.finish(&mut log, "it died").await;
    assert_eq!([line(&mut responses), line(&mut responses)], [result(1, "{}"), result(2, "{}")]);
    assert_error(&line(&mut responses), "3", -32603, "not sent to the server: it died");
    assert_eq!(log.calls, ["+1 t {}", "-1 ok", "+2 t {}", "-2 ok"]);
}
