//! How files are written, and what is kept of them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::PathBuf;

use mcpbox_testkit::{World, as_root, assert_contains, for_each_user};

use crate::{CONFIG, run, sides, world};

const MARKED: &str = r#"{"mcpServers": {"a": {
  "command": [«"BOX", "exec", "--env", "API_KEY", "--", »"uvx", "a-mcp"],
  "env": {"API_KEY": "plum-and-quince-77"}
}}}
"#;

fn backup_folder(world: &World) -> PathBuf {
    fs::read_dir(world.state.join("backups")).unwrap().next().unwrap().unwrap().path()
}

#[test]
fn links_and_the_mode_stay_and_the_backup_is_private() {
    for_each_user(|world| {
        let (before, after) = sides(world, MARKED);
        let real = world.write("outside/dotfiles/mcp.json", &before);
        fs::set_permissions(&real, Permissions::from_mode(0o440)).unwrap();
        let links = [world.mkdir("home/.cursor").join("mcp.json"), world.path("project/.mcp.json")];
        links.iter().for_each(|link| symlink(&real, link).unwrap());

        assert_contains(&world.run(&["install"]).success().stdout, "\n1 confined.\n");
        assert_eq!(world.read(&real), after);
        assert!(links.iter().all(|link| link.is_symlink()));
        assert_eq!(real.metadata().unwrap().mode() & 0o7777, 0o440);
        assert_eq!(fs::read_dir(real.parent().unwrap()).unwrap().count(), 1);

        let folder = backup_folder(world);
        let kept: Vec<_> = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path()).collect();
        assert!(kept.iter().any(|file| world.read(file) == before));
        assert!(kept.iter().chain([&folder]).all(|it| it.metadata().unwrap().mode() & 0o077 == 0));
    });
}

#[test]
fn root_keeps_the_owner() {
    as_root(|world| {
        let file = world.write(CONFIG, sides(world, MARKED).0);
        chown(&file, Some(1234), Some(5678)).unwrap();
        run(world, "install");
        assert_eq!(world.read(CONFIG), sides(world, MARKED).1);
        let metadata = file.metadata().unwrap();
        assert_eq!((metadata.uid(), metadata.gid()), (1234, 5678));
    });
}

#[test]
fn a_hard_link_stays_one() {
    let world = &world();
    let (before, after) = sides(world, MARKED);
    fs::hard_link(world.write(CONFIG, &before), world.path("outside/twin")).unwrap();
    run(world, "install");
    assert_eq!(world.read("outside/twin"), after);
    run(world, "uninstall");
    assert_eq!(world.read("outside/twin"), before);
}

#[test]
fn a_dry_run_shows_a_diff_without_secrets_and_writes_nothing() {
    let world = &world();
    let (before, after) = sides(world, MARKED);
    world.write(CONFIG, &before);
    let said = world.run(&["install", "--dry-run", "--config", "config"]).success().stdout;
    let changed = |text: &str| text.lines().nth(1).unwrap().to_owned();
    assert_contains(&said, &format!("\n-{}\n+{}\n", changed(&before), changed(&after)));
    assert!(said.contains("\"env\"") && !said.contains("quince"), "{said}");
    assert_eq!(world.read(CONFIG), before);
    assert!(!world.state.exists());
}

#[test]
fn nothing_is_written_without_a_backup_or_over_a_newer_one() {
    let world = &world();
    let (before, after) = sides(world, MARKED);
    world.write(CONFIG, &before);
    let obstacle = world.write(world.state.join("backups"), "");
    assert_eq!(world.run(&["install", "--config", "config"]).code, Some(2));
    assert_eq!(world.read(CONFIG), before);

    fs::remove_file(obstacle).unwrap();
    run(world, "install");
    let record = world.write(backup_folder(world).join("record.json"), r#"{"v": 2}"#);
    let exit = world.run(&["uninstall", "--config", "config"]);
    assert_eq!(exit.code, Some(2));
    assert_contains(&exit.stderr, "has version 2");
    assert_eq!((world.read(CONFIG), world.read(record)), (after, r#"{"v": 2}"#.into()));
}

#[test]
fn a_file_that_cannot_be_read_or_written_is_named() {
    let world = &world();
    let before = sides(world, MARKED).0;
    let file = world.write("outside/store/config", &before);
    for path in [&file, &world.path("outside/store")] {
        fs::set_permissions(path, Permissions::from_mode(0o555)).unwrap();
    }
    for (path, cause) in [
        ("../outside/store/config", "cannot write"),
        ("../outside/store", "not a regular file"),
        ("missing", "No such file"),
    ] {
        let exit = world.run(&["install", "--config", path]);
        assert_eq!((exit.code, &*exit.stdout), (Some(2), ""));
        assert_contains(&exit.stderr, cause);
        assert_contains(&exit.stderr, path);
    }
    assert_eq!(world.read(file), before);
    fs::set_permissions(world.path("outside/store"), Permissions::from_mode(0o755)).unwrap();
}
