//! A private npm and Python registry, with one server package of each kind.

use std::collections::HashMap;
use std::fs;
use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mcpbox_testkit::lab::{Lab, Mock};
use mcpbox_testkit::{Authority, BEHIND_TLS, Exit, Session, User, Value, World, json};

use crate::web_clients::{NODE_SERVER, PYTHON_SERVER};

pub const ADDRESS: &str = "10.0.0.30";
pub const TOKEN: &str = "kettle-7f3a9c";
/// What an install script can learn, it leaves in this file of its package.
pub const SCRIPTS_FILE: &str = "left-by-script.json";

/// Each path's content type and body.
type Files = HashMap<String, (&'static str, Vec<u8>)>;

pub struct Registry {
    pub authority: Authority,
    pub mock: Mock,
    _front: Session,
}

impl Registry {
    /// Serves as `registry.test`, which the caller may give to the name server.
    pub fn start(lab: &Lab) -> Self {
        let (world, mut files) = (World::new(User::current()), Files::new());
        let script = format!("node -p 'JSON.stringify(process.env)' > {SCRIPTS_FILE}");
        let server = json!({
            "name": "lab-server", "bin": { "lab-server": "server.mjs" },
            "scripts": { "postinstall": script }, "optionalDependencies": { "lab-extra": "1" },
        });
        add_npm_package(&world, &mut files, server);
        let extra = json!({ "name": "lab-extra", "scripts": { "install": "exit 1" } });
        add_npm_package(&world, &mut files, extra);
        add_wheel(&world, &mut files, "lab_server", ">=3");
        add_wheel(&world, &mut files, "lab_new", ">=3.14");

        let logins = [TOKEN.to_owned(), STANDARD.encode(format!("user:{TOKEN}"))];
        let mock = lab.stream(&format!("{ADDRESS}:{BEHIND_TLS}"), move |peer| {
            loop {
                let head = peer.read_head()?;
                let file = files.get(head.split(' ').nth(1).unwrap_or_default());
                let (status, kind, body) = match file {
                    _ if !logins.iter().any(|it| head.contains(it)) => (401, "text/plain", &[][..]),
                    Some((kind, body)) => (200, *kind, &body[..]),
                    None => (404, "text/plain", &[][..]),
                };
                let fields = format!("Content-Type: {kind}\r\nContent-Length: {}", body.len());
                let body = if head.starts_with("HEAD") { &[] } else { body };
                let head = format!("HTTP/1.1 {status} -\r\n{fields}\r\n\r\n");
                peer.write_all(&[head.as_bytes(), body].concat())?;
            }
        });
        let authority = Authority::create();
        Self { _front: authority.front("registry.test", ADDRESS), authority, mock }
    }
}

fn add_npm_package(world: &World, files: &mut Files, mut manifest: Value) {
    let name = manifest["name"].as_str().unwrap().to_owned();
    manifest["version"] = "1.0.0".into();
    world.write("project/package/package.json", manifest.to_string());
    world.write("project/package/server.mjs", NODE_SERVER);
    Exit::of(world.command("tar").args(["czf", "package.tgz", "package"])).success();
    let archive = fs::read(world.project.join("package.tgz")).unwrap();
    files.insert(format!("/{name}.tgz"), ("application/octet-stream", archive));
    manifest["dist"] = json!({ "tarball": format!("https://registry.test/{name}.tgz") });
    let listing = json!({ "name": name, "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": manifest } });
    files.insert(format!("/{name}"), ("application/json", listing.to_string().into()));
}

fn add_wheel(world: &World, files: &mut Files, module: &str, python: &str) {
    let (name, info) = (module.replace('_', "-"), format!("{module}-1.0.dist-info"));
    let write = |path: String, text: &str| world.write(world.project.join(path), text);
    let metadata =
        format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nRequires-Python: {python}\n");
    write(format!("{info}/METADATA"), &metadata);
    write(
        format!("{info}/WHEEL"),
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    write(
        format!("{info}/entry_points.txt"),
        &format!("[console_scripts]\n{name} = {module}:main"),
    );
    write(format!("{info}/RECORD"), "");
    write(format!("{module}/__init__.py"), PYTHON_SERVER);
    let wheel = format!("{module}-1.0-py3-none-any.whl");
    Exit::of(world.command("python3").args(["-m", "zipfile", "-c", &wheel, module, &info]))
        .success();
    let archive = fs::read(world.project.join(&wheel)).unwrap();
    let python = python.replace('>', "&gt;");
    let link = format!("<a href=\"/{wheel}\" data-requires-python=\"{python}\">{wheel}</a>");
    files.insert(format!("/simple/{name}/"), ("text/html", link.into()));
    files.insert(format!("/{wheel}"), ("application/octet-stream", archive));
}
