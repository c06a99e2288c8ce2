//! The log's reader and verifier, on a signed run whose log or head the input replaces.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use mcpbox_base::settings::Settings;
use mcpbox_mask::Masker;
use mcpbox_records::reader::{Line, Position, Reader};
use mcpbox_records::record::{CallRef, Event, RunEnd};
use mcpbox_records::store::Store;
use mcpbox_records::verify::{Finding, Verifier};
use mcpbox_records::{Log, LogOptions};

use super::Target;

/// An input that starts with this replaces the head.
const HEAD: &[u8] = b"H";

pub const LOG: Target = Target {
    name: "log",
    seeds: |state| {
        let Signed { log, head, .. } = signed(state);
        vec![log.1.clone(), [HEAD, &head.1].concat()]
    },
    run,
};

struct Signed {
    run: String,
    log: (PathBuf, Vec<u8>),
    head: (PathBuf, Vec<u8>),
}

fn signed(state_dir: &Path) -> &'static Signed {
    static SIGNED: OnceLock<Signed> = OnceLock::new();
    SIGNED.get_or_init(|| {
        let (settings, masker) = (&Settings::default(), Arc::new(Masker::new(Vec::new())));
        let options = LogOptions {
            state_dir,
            server: "s",
            settings,
            events_socket: None,
            taps: Vec::new(),
            masker,
        };
        let log = Log::create(options).unwrap();
        let call = Arc::new(CallRef { n: 1, id: 1.into(), tool: "t".into() });
        log.call(SystemTime::now(), call, "tools/call", r#"{"a":1}"#, None);
        let runtime = Default::default();
        let end =
            RunEnd { status: 0, signal: None, error: None, total_calls: 1, blocked: 0, runtime };
        log.record(SystemTime::now(), Event::RunEnd(end));
        let run = log.run_id().to_owned();
        log.finish().unwrap();
        let store = Store::new(state_dir);
        let [log, head] = [store.log(&run), store.head(&run)].map(|path| {
            let bytes = fs::read(&path).unwrap();
            (path, bytes)
        });
        Signed { run, log, head }
    })
}

fn run(input: &[u8], state: &Path) {
    let Signed { run, log, head } = signed(state);
    let (log_bytes, head_bytes) = match input.strip_prefix(HEAD) {
        Some(head) => (&log.1[..], head),
        None => (input, &head.1[..]),
    };
    fs::write(&log.0, log_bytes).unwrap();
    fs::write(&head.0, head_bytes).unwrap();

    let mut reader = Reader::open(&log.0, Position::default()).unwrap();
    for stored in log_bytes.split_inclusive(|byte| *byte == b'\n') {
        match reader.next_line().unwrap().expect("a line") {
            Line::Record(_, bytes) => assert_eq!(stored.strip_suffix(b"\n"), Some(bytes)),
            line => assert_eq!(matches!(line, Line::Torn), !stored.ends_with(b"\n")),
        }
    }
    assert!(reader.next_line().unwrap().is_none());

    let store = Store::new(state);
    let finding = Verifier::new(&store).unwrap().check(run, &log.0);
    if head_bytes == head.1 {
        assert_eq!(matches!(finding, Finding::Intact(_)), log_bytes == log.1, "{finding:?}");
    }
}
