//! A package with dated releases in a public registry, and one user's entry for it.

use mcpbox_testkit::{Exit, Launch, Session, Value, World, json, wait_until};

use super::files_under;
use super::mock::{Registry, npm_package, wheel};
use crate::launchers::path_with_uv;

pub const YOUNG: Option<i64> = Some(2);
pub const OLD: Option<i64> = Some(200);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ecosystem {
    Npm,
    Python,
}

#[derive(Clone, Copy)]
pub struct Notes<'a> {
    pub world: &'a World,
    pub registry: &'a Registry,
    pub ecosystem: Ecosystem,
    pub name: &'a str,
}

impl<'a> Notes<'a> {
    /// `release` is the server's `release.json`. It may also name what it `needs`, and a `script`.
    pub fn publish(&self, version: &str, hours_ago: Option<i64>, mut release: Value) {
        release["version"] = version.into();
        let needs = release["needs"].as_str();
        if self.ecosystem == Ecosystem::Npm {
            let mut manifest = json!({ "name": self.name, "version": version });
            needs.inspect(|name| manifest["dependencies"] = json!({ *name: "*" }));
            release.get("script").inspect(|it| manifest["scripts"] = json!({ "postinstall": it }));
            let program = include_str!("../../../../vm-tests/testkit/clients/released.mjs");
            let mut files = npm_package(&mut manifest, program);
            files.push(("release.json".into(), release.to_string()));
            return self.registry.release_npm(manifest, files, hours_ago);
        }
        let module = self.name.replace('-', "_");
        let program = include_str!("../../../../vm-tests/testkit/clients/released.py");
        let mut files = wheel(&module, version, program);
        files[0].1.extend(needs.map(|name| format!("Requires-Dist: {name}\n")));
        files.push((format!("{module}/release.json"), release.to_string()));
        self.registry.release_wheel(&module, version, files, hours_ago);
    }

    pub fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("PATH", path_with_uv(self.world)),
            ("UV_DEFAULT_INDEX", "https://registry.test/open/simple".into()),
            ("SSL_CERT_FILE", self.registry.authority.pem.display().to_string()),
        ]
    }

    pub fn launch(&self) -> Launch<'a> {
        let authority = self.registry.authority.pem.display();
        let settings = format!("registry=https://registry.test/open/\ncafile={authority}");
        self.world.write("home/.npmrc", settings);
        if self.ecosystem == Ecosystem::Npm {
            let policy = "version = 1\nextends = 'default'\n[server]\nwrite = ['${package}']";
            self.world.write(format!("home/.config/mcpbox/policies/{}.toml", self.name), policy);
        }
        let launch = self.world.exec();
        self.variables().into_iter().fold(launch, |it, (name, value)| it.env(name, value))
    }

    pub fn command(&self, version: &str) -> Vec<String> {
        let launcher = if self.ecosystem == Ecosystem::Npm { "npx -y" } else { "uvx" };
        format!("{launcher} {}{version}", self.name).split(' ').map(Into::into).collect()
    }

    pub fn start(&self) -> Session {
        listed(self.launch().server(&self.command("")))
    }

    /// Adds a note in a run of its own. Gives `VERSION:NOTES`.
    pub fn add(&self, text: &str) -> String {
        let mut session = self.start();
        let notes = note(&mut session, text);
        session.finish();
        notes
    }

    pub fn update(&self, flags: &[&str]) -> Exit {
        self.world.run(&[&["update", self.name], flags].concat())
    }

    /// Has a day pass, and starts the server. Gives what it said, once the look for an update is over.
    pub fn next_day(&self) -> String {
        let ended = || self.records(&["--type", "run_end"]).len();
        let before = ended();
        pass_a_day(self.world);
        let notes = self.add("");
        wait_until("the look for an update ends", || ended() == before + 2);
        notes
    }

    pub fn records(&self, filter: &[&str]) -> Vec<Value> {
        let log = self.world.run(&[&["log", "--json"], filter].concat()).stdout;
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// What the latest run of the server depended on.
    pub fn dependencies(&self) -> String {
        let mut all = self.records(&["--type", "package"]);
        all.retain(|record| record["installer"] != true);
        all.last().unwrap()["dependencies"].to_string()
    }
}

pub fn listed(mut session: Session) -> Session {
    session.request("tools/list", json!({})).ok();
    session
}

#[track_caller]
pub fn note(session: &mut Session, text: &str) -> String {
    let reply = session.call("note", json!({ "text": text }));
    reply.ok()["content"][0]["text"].as_str().unwrap().to_owned()
}

pub fn pass_a_day(world: &World) {
    let states = files_under(&world.state.join("homes")).into_iter();
    for file in states.filter(|file| file.parent().is_some_and(|it| it.ends_with("launcher"))) {
        let state = serde_json::from_slice::<Value>(&std::fs::read(&file).unwrap());
        if let Some(mut state) = state.ok().filter(|state| state["checked"].is_u64()) {
            state["checked"] = 0.into();
            world.write(file, state.to_string());
        }
    }
}
