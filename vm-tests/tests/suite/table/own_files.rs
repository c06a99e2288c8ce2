//! What a server makes outside its grants, and its private home, over two runs.

use std::fs;
use std::path::{Path, PathBuf};

use mcpbox_testkit::{World, assert_contains, json};

use crate::action::Action::*;
use crate::run::{Run, make};
use crate::setup::Setup;

const POLICY: &str = r#"
version = 1

[server]
read = ["~/.kube/config"]
write = ["data/notes.json", "data/app.db", "~/work", "~/.settings"]

[tools.write_file]
write = [{ arg = "path", under = "project" }]

[tools.nothing]
"#;

const FILES: &str = "
    data/notes.json data/notes.json-private data/notes.json-journal data/app.db data/app.db-wal
    data/app.db.old project/page home/.kube/config home/.kube/other home/work/ home/.settings
    home/Documents/tax home/.config/tool/login home/.cache/tool/entry home/.netrc";

/// Names in the real shared folders, which the world's own name keeps apart from other tests'.
struct Shared([String; 2]);

pub fn own_files(setup: Setup, world: &World) {
    make(setup, world, FILES);
    let name = world.path("").file_name().unwrap().display().to_string();
    let shared = Shared(["/tmp", "/dev/shm"].map(|folder| format!("{folder}/{name}.")));

    let mut run = Run::start(setup, world, POLICY);
    makes_files_beside_its_own(&mut run);
    shared.0.iter().for_each(|prefix| makes_new_names(&mut run, prefix));
    let home = sees_the_real_home(&mut run);
    run.finish();

    fs::remove_file(world.path("data/notes.json.1")).unwrap();
    make(setup, world, "data/notes.json.1 home/.new/state home/.new/login");
    let mut run = Run::start(setup, world, POLICY);
    run.calling("nothing", "")
        .allows(Write("data/notes.json.bak"))
        .allows(Create("data/notes.json.d/later"))
        .blocks(Read("data/notes.json.1"))
        .blocks(Read("data/notes.json-private"))
        .blocks(Read("project/page.orig"))
        .calling("write_file", "project/page")
        .allows(Read("project/page.orig"));
    for prefix in &shared.0 {
        run.allows(Read(&format!("{prefix}folder/file"))).blocks(Read(&format!("{prefix}theirs")));
    }
    if setup != Setup::EbpfUser {
        keeps_its_own_data(&mut run, &home);
    }
    run.finish();
}

fn makes_files_beside_its_own(run: &mut Run) {
    let idle =
        run.outside_calls("ping", &[Create("data/notes.json.bak"), Write("data/app.db-wal")]);
    run.check(idle == ["ok"; 2], idle)
        .calling("nothing", "")
        .allows(Rename("data/notes.json", "data/notes.json.1"))
        .allows(Write("data/notes.json.bak"))
        .allows(Create("data/notes.json"))
        .allows(Exchange("data/notes.json.bak", "data/notes.json"))
        .allows(Write("data/notes.json.bak"))
        .allows(Mkdir("data/notes.json.d"))
        .allows(Create("data/app.db-shm"))
        .blocks(Read("data/notes.json-private"))
        .blocks(Read("data/notes.json-journal"))
        .blocks(Read("data/app.db.old"))
        .blocks(Rename("data/notes.json.bak", "data/notes.json-private"))
        .calling("write_file", "project/page")
        .allows(Create("project/page.orig"))
        .calling("nothing", "")
        .blocks(Read("project/page.orig"));
}

fn makes_new_names(run: &mut Run, prefix: &str) {
    let [file, linked, folder, inner, theirs, link] =
        ["file", "linked", "folder", "folder/file", "theirs", "link"]
            .map(|it| [prefix, it].concat());
    let add_theirs = |run: &Run, path: &str| {
        fs::write(path, "theirs").unwrap();
        let user = run.setup.server_user();
        std::os::unix::fs::chown(path, Some(user.uid()), Some(user.gid())).unwrap();
    };
    add_theirs(run, &theirs);
    let parent = Path::new(prefix).parent().unwrap().to_str().unwrap();
    let own = run.in_one_call(&[
        Create(&file),
        Link(&file, &linked),
        Delete(&file),
        Chmod(&linked),
        Mkdir(&folder),
        Rename(&linked, &inner),
        Write(&inner),
        CreateNameless(parent),
    ]);
    run.check(own == ["ok"; 8] && Path::new(&inner).is_file(), own);
    // The server once had this name.
    add_theirs(run, &file);
    for path in [&theirs, &file] {
        run.blocks(Read(path)).blocks(Delete(path)).blocks(Rename(path, &linked));
    }
    let others =
        run.in_one_call(&[Rename(&inner, &theirs), Symlink(&link, "outside"), List(parent)]);
    run.check(others == ["EACCES"; 3], others);
}

/// Returns the private home.
fn sees_the_real_home(run: &mut Run) -> PathBuf {
    let home = PathBuf::from(run.session.call("env", json!({})).value()["HOME"].as_str().unwrap());
    let at = |name: &str| home.join(name).display().to_string();
    run.allows(Spelled(&at(".kube/config"), &Read("home/.kube/config")))
        .allows(Spelled(&at("work/report"), &Create("home/work/report")))
        .allows(Spelled(&at(".settings"), &Write("home/.settings")));
    let new =
        run.in_one_call(&[Mkdir(&at(".new")), Write(&at(".new/state")), Create(&at("draft"))]);
    run.check(new == ["ok"; 3] && !run.world.path("home/.new").exists(), new)
        .blocks_by("home-link", Rename(&at("draft"), &at(".settings")))
        .blocks_by("home-link", Delete(&at(".settings")));
    // Under `--user` the home is another user's, and only what is granted is linked.
    if run.setup == Setup::EbpfUser {
        return home;
    }
    run.make("home/Later/")
        .blocks_by("secrets", Spelled(&at(".kube/other"), &Read("home/.kube/other")))
        .blocks(Spelled(&at(".config/tool/login"), &Read("home/.config/tool/login")))
        .blocks(Spelled(&at("Documents/report"), &Create("home/Documents/report")))
        .blocks(Spelled(&at("Later/report"), &Create("home/Later/report")));
    let fresh = run.in_one_call(&[Read(&at(".cache/tool/entry")), Mkdir(&at(".config/other"))]);
    run.check(fresh == ["ENOENT", "ok"] && !run.world.path("home/.config/other").exists(), fresh);
    let id = run.begin(&run.requests(&[Read(&at(".netrc"))]));
    let probe = run.session.reply(id);
    run.check(probe.value()[0]["errno"] == "EACCES" && probe.blocked().is_none(), probe);
    home
}

fn keeps_its_own_data(run: &mut Run, home: &Path) {
    let at = |name: &str| home.join(name).display().to_string();
    let state = run.session.call("read", json!({ "path": at(".new/state") }));
    assert_eq!(state.value(), "written by the server");
    run.blocks(Spelled(&at(".new/login"), &Read("home/.new/login")));
    let said = run.world.log().start()["warnings"].to_string();
    assert_contains(&said, &format!("the server has its own {}, and uses that", at(".new")));
}

impl Drop for Shared {
    fn drop(&mut self) {
        for prefix in &self.0 {
            let _ = fs::remove_dir_all([prefix, "folder"].concat());
            for name in ["file", "linked", "theirs"] {
                let _ = fs::remove_file([prefix, name].concat());
            }
        }
    }
}
