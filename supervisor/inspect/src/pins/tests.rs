use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use mcpbox_testkit::wait_until;
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::tempdir;

use super::*;

const FILE: &str = "pins/notes-01.json";

fn owner(state: &Path) -> Owner<'_> {
    Owner { state, key: "notes-01", id: "notes", source: "notes.js" }
}

fn open(state: &Path) -> Pins {
    Pins::open(owner(state)).unwrap()
}

fn tool(text: &str) -> Value {
    json!({ "name": "a", "inputSchema": { "anyOf": [{ "x.y": { "description": text } }] } })
}

fn see(pins: &mut Pins, name: &str, text: &str) -> Sight {
    pins.observe(&[(name, &tool(text))]).unwrap().remove(0)
}

#[test]
fn the_hash_follows_the_value_and_not_its_spelling() {
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let spelled = parse(r#"{ "b": [150.0, -0.0, 0.250, true, null], "a": "\u00e9\/\u000a" }"#);
    let form = r#"{"a":"é/\n","b":[1.5e2,0e0,2.5e-1,true,null]}"#;
    assert_eq!(canonical::hash(&spelled), hex::encode(Sha256::digest(form)));
    for (old, new, same) in [
        ("[100,0]", "[1E+2,-0]", true),
        (r#"{"a":{"x":1,"y":2}}"#, r#"{"a":{"y":2.0,"x":1}}"#, true),
        ("9007199254740993", "9007199254740992", false),
        ("[1,2]", "[2,1]", false),
        ("[[1]]", "[[1],[]]", false),
        ("1", r#""1""#, false),
        ("{}", r#"{"a":null}"#, false),
        (r#"["a,b"]"#, r#"["a","b"]"#, false),
    ] {
        let (old, new) = (parse(old), parse(new));
        assert_eq!(canonical::hash(&old) == canonical::hash(&new), same, "{old} {new}");
        let mut differs = false;
        diff::compare(&old, &new, &mut |_| differs = true);
        assert_eq!(differs, !same, "{old} {new}");
    }
}

#[test]
fn a_change_is_pending_until_it_is_approved_or_undone() {
    let state = tempdir().unwrap();
    let (state, file) = (state.path(), state.path().join(FILE));
    let mut pins = open(state);
    assert!(pins.is_empty());
    let first = see(&mut pins, "a", "one");
    assert_eq!(first.status, Status::New);
    let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
    assert_eq!((mode(&file), mode(&state.join("pins"))), (0o600, 0o700));

    let held = fs::File::open(&file).unwrap();
    let mut pins = open(state);
    assert_eq!(see(&mut pins, "a", "one").status, Status::Unchanged);
    assert_eq!(held.metadata().unwrap().nlink(), 1, "the file was rewritten");
    assert!(!pins.is_unapproved("a", None));

    let second = see(&mut pins, "a", "two");
    let fields = vec![r#"inputSchema.anyOf[0]["x.y"].description"#.into()];
    assert_eq!(second.status, Status::Changed { pinned: first.hash.clone(), fields });
    assert!(pins.is_unapproved("a", Some(&second.hash)) && open(state).is_unapproved("a", None));
    assert!(!pins.is_unapproved("a", Some(&first.hash)));
    see(&mut pins, "a", "one");
    assert!(!open(state).is_unapproved("a", None));

    see(&mut pins, "a", "two");
    assert!(approve(owner(state), |name| name == "b").unwrap().is_empty());
    assert!(pins.is_unapproved("a", None));
    assert_eq!(approve(owner(state), |name| name == "a").unwrap().len(), 1);
    assert!(!pins.is_unapproved("a", Some(&second.hash)));

    // A run of the older release goes on working, and leaves a newer change pending.
    let third = see(&mut pins, "a", "three");
    assert_eq!(see(&mut open(state), "a", "one").status, Status::Unchanged);
    assert!(!pins.is_unapproved("a", Some(&first.hash)));
    assert_eq!(open(state).known.tools["a"].pending.as_ref().unwrap().hash, third.hash);
}

#[test]
fn a_change_that_another_run_cleared_stays_refused_and_can_be_approved() {
    let state = tempdir().unwrap();
    let (mut old, mut new) = (open(state.path()), open(state.path()));
    see(&mut old, "a", "one");
    see(&mut new, "a", "two");
    see(&mut old, "a", "one");
    assert!(new.is_unapproved("a", None) && !old.is_unapproved("a", None));
    assert_eq!(approve(owner(state.path()), |_| true).unwrap().len(), 1);
    assert!(!new.is_unapproved("a", None));
}

#[test]
fn the_deepest_and_widest_definitions_can_be_stored_and_compared() {
    let state = tempdir().unwrap();
    let nest = |leaf: u8| {
        let wide: Value = (0..100).map(|n| (n.to_string(), leaf)).collect();
        (0..126).fold(wide, |inner, _| json!({ "é".repeat(200): inner }))
    };
    open(state.path()).observe(&[("a", &nest(1))]).unwrap();
    let sight = open(state.path()).observe(&[("a", &nest(2))]).unwrap().remove(0);
    let Status::Changed { fields, .. } = sight.status else { panic!("{sight:?}") };
    assert!(fields.len() == MAX_FIELDS && fields[0].len() <= MAX_FIELD + "…".len());
}

#[test]
fn names_without_end_fail_closed() {
    let state = tempdir().unwrap();
    let mut pins = open(state.path());
    let names: Vec<_> = (0..MAX_TOOLS).map(|n| n.to_string()).collect();
    pins.observe(&names.iter().map(|name| (&**name, &Value::Null)).collect::<Vec<_>>()).unwrap();
    let before = fs::read(state.path().join(FILE)).unwrap();
    let error = pins.observe(&[("more", &Value::Null)]).unwrap_err();
    assert!(error.to_string().contains("limit of 20000 tools"), "{error}");
    assert!(pins.is_unapproved("more", None) && !pins.is_unapproved("7", None));
    assert!(fs::read(state.path().join(FILE)).unwrap() == before);
}

#[test]
fn a_file_that_cannot_be_trusted_is_named_and_left_alone() {
    let state = tempdir().unwrap();
    let (state, file) = (state.path(), state.path().join(FILE));
    let mut running = open(state);
    see(&mut running, "a", "one");
    let sound = fs::read_to_string(&file).unwrap();
    for (text, advice) in
        [("", "tools forget notes-01"), (&sound[..90], "damaged"), (r#"{"v":2}"#, "Upgrade")]
    {
        fs::write(&file, text).unwrap();
        let error = Pins::open(owner(state)).err().unwrap().to_string();
        assert!(error.contains(advice) && error.contains(FILE), "{error}");
        assert!(running.observe(&[("b", &tool("one"))]).is_err());
        assert!(running.is_unapproved("b", None));
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
    fs::write(&file, format!("\u{feff}{}", sound.replace('\n', "\r\n"))).unwrap();
    assert_eq!(see(&mut open(state), "a", "one").status, Status::Unchanged);
    fs::rename(&file, state.join("elsewhere")).unwrap();
    symlink(state.join("elsewhere"), &file).unwrap();
    assert!(Pins::open(owner(state)).is_err());
}

#[test]
fn runs_at_once_lose_no_pin_and_agree_on_the_first() {
    let state = tempdir().unwrap();
    let state = state.path();
    let run = |run: u8| {
        let mut pins = open(state);
        let first = see(&mut pins, "shared", &run.to_string()).status == Status::New;
        (0..10).for_each(|n| drop(see(&mut pins, &format!("{run}-{n}"), "one")));
        usize::from(first)
    };
    let firsts: usize = std::thread::scope(|scope| {
        let runs = [0, 1, 2, 3].map(|n| scope.spawn(move || run(n)));
        runs.into_iter().map(|run| run.join().unwrap()).sum()
    });
    assert_eq!((firsts, open(state).known.tools.len()), (1, 41));
}

#[test]
fn killed_writers_leave_a_sound_file() {
    const STATE: &str = "MCPBOX_TEST_PIN_WRITER";
    if let Some(state) = std::env::var_os(STATE) {
        let mut pins = open(state.as_ref());
        for n in 0..2000 {
            see(&mut pins, &format!("{}-{n}", std::process::id()), &"text ".repeat(400));
        }
        return;
    }
    let state = tempdir().unwrap();
    let count = || open(state.path()).known.tools.len();
    let this_test = std::thread::current().name().unwrap().to_owned();
    for _ in 0..6 {
        let goal = count() + 5;
        let mut writer = Command::new(std::env::current_exe().unwrap());
        writer.args(["--exact", &this_test]).env(STATE, state.path()).stdout(Stdio::null());
        let writers = [(); 2].map(|()| writer.spawn().unwrap());
        wait_until("the writers add pins", || count() >= goal);
        for mut writer in writers {
            writer.kill().and_then(|()| writer.wait()).unwrap();
        }
        assert!(count() >= goal);
    }
    fs::write(state.path().join("pins/notes-01.new"), "{\"v\":").unwrap();
    assert_eq!(see(&mut open(state.path()), "after", "one").status, Status::New);
}
