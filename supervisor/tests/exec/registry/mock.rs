//! A private npm and Python registry and git host. It starts with one server package of each kind.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mcpbox_testkit::lab::{Lab, Mock};
use mcpbox_testkit::{Authority, BEHIND_TLS, Exit, Session, User, Value, World, json};

use super::files_under;
use crate::web_clients::{NODE_SERVER, PYTHON_SERVER};

pub const ADDRESS: &str = "10.0.0.30";
pub const TOKEN: &str = "kettle-7f3a9c";
/// What an install script can learn, it leaves in this file of its package.
pub const SCRIPTS_FILE: &str = "left-by-script.json";
const BINARY: &str = "200 -\r\nContent-Type: application/octet-stream";
const NPM_PACK: &str = "tar czf ../out --transform s,^,package/, *";
const WHEEL_PACK: &str = "python3 -m zipfile -c ../out *";

/// For each path, the start of the response's head, and its body.
type Pages = Arc<Mutex<HashMap<String, (String, Vec<u8>)>>>;
/// Paths and contents.
pub type Files = Vec<(String, String)>;

pub struct Registry {
    pub authority: Authority,
    pub mock: Mock,
    pages: Pages,
    _front: Session,
}

impl Registry {
    /// Serves as `registry.test`, which the caller may give to the name server.
    pub fn start(lab: &Lab) -> Self {
        let (pages, authority) = (Pages::default(), Authority::create());
        let mock = serve(lab, &format!("{ADDRESS}:{BEHIND_TLS}"), pages.clone(), true);
        let _front = authority.front("registry.test", ADDRESS);
        let registry = Self { authority, mock, pages, _front };
        let script = format!("node -p 'JSON.stringify(process.env)' > {SCRIPTS_FILE}");
        let server = json!({
            "name": "lab-server", "scripts": { "postinstall": script },
            "optionalDependencies": { "lab-extra": "1" },
        });
        registry.add_npm("", server, NODE_SERVER);
        registry.add_npm(
            "",
            json!({ "name": "lab-extra", "scripts": { "install": "exit 1" } }),
            "",
        );
        registry.add_wheel("lab_server", "1.0", wheel("lab_server", "1.0", PYTHON_SERVER), ">=3");
        registry.add_wheel("lab_new", "1.0", wheel("lab_new", "1.0", PYTHON_SERVER), ">=3.14");
        registry
    }

    fn add(&self, path: String, head: &str, body: impl Into<Vec<u8>>) {
        self.pages.lock().unwrap().insert(path, (head.into(), body.into()));
    }

    /// Publishes in the registry at `base`, which is empty or starts with a slash.
    pub fn add_npm(&self, base: &str, mut manifest: Value, program: &str) {
        let name = manifest["name"].as_str().unwrap().to_owned();
        let archive = packed(npm_package(&mut manifest, program), NPM_PACK);
        self.add(format!("{base}/{name}.tgz"), BINARY, archive);
        manifest["dist"] = json!({ "tarball": format!("https://registry.test{base}/{name}.tgz") });
        let listing = json!({ "name": name, "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": manifest } });
        let path = format!("{base}/{}", name.replace('/', "%2f"));
        self.add(path, "200 -\r\nContent-Type: application/json", listing.to_string());
    }

    /// Adds a version to the registry at `/open`, which needs no login.
    pub fn release_npm(&self, mut manifest: Value, files: Files, hours_ago: Option<i64>) {
        let [name, version] =
            ["name", "version"].map(|key| manifest[key].as_str().unwrap().to_owned());
        let archive = format!("/open/{name}-{version}.tgz");
        self.add(archive.clone(), BINARY, packed(files, NPM_PACK));
        manifest["dist"] = json!({ "tarball": format!("https://registry.test{archive}") });
        self.amend(format!("/open/{name}"), "application/json", |listing| {
            listing["name"] = json!(name);
            listing["versions"][&version] = manifest;
            let latest = listing["dist-tags"]["latest"].as_str().max(Some(&version));
            listing["dist-tags"]["latest"] = json!(latest);
            hours_ago.inspect(|hours| listing["time"][&version] = ago(*hours));
        });
    }

    pub fn release_wheel(&self, module: &str, version: &str, files: Files, hours_ago: Option<i64>) {
        let (name, file) =
            (module.replace('_', "-"), format!("{module}-{version}-py3-none-any.whl"));
        self.add(format!("/open/{file}"), BINARY, packed(files, WHEEL_PACK));
        let mut entry = json!({ "filename": file, "url": format!("/open/{file}"), "hashes": {} });
        hours_ago.inspect(|hours| entry["upload-time"] = ago(*hours));
        let kind = "application/vnd.pypi.simple.v1+json";
        self.amend(format!("/open/simple/{name}/"), kind, |listing| {
            let earlier = listing["files"].as_array().into_iter().flatten().cloned();
            *listing = json!({ "name": name, "files": Value::from_iter(earlier.chain([entry])) });
        });
    }

    fn amend(&self, path: String, kind: &str, change: impl FnOnce(&mut Value)) {
        let page = self.pages.lock().unwrap().remove(&path).unwrap_or_default();
        let mut listing = serde_json::from_slice(&page.1).unwrap_or_default();
        change(&mut listing);
        self.add(path, &format!("200 -\r\nContent-Type: {kind}"), listing.to_string());
    }

    pub fn add_wheel(&self, module: &str, version: &str, files: Files, python: &str) {
        let archive = packed(files, WHEEL_PACK);
        self.list(module, &format!("{module}-{version}-py3-none-any.whl"), archive, python);
    }

    pub fn add_sdist(&self, module: &str, version: &str, files: Files) {
        let archive =
            packed(files, &format!("tar czf ../out --transform s,^,{module}-{version}/, *"));
        self.list(module, &format!("{module}-{version}.tar.gz"), archive, ">=3");
    }

    fn list(&self, module: &str, file: &str, archive: Vec<u8>, python: &str) {
        self.add(format!("/{file}"), BINARY, archive);
        let python = python.replace('>', "&gt;");
        let link = format!("<a href=\"/{file}\" data-requires-python=\"{python}\">{file}</a>");
        let mut pages = self.pages.lock().unwrap();
        let page = pages.entry(format!("/simple/{}/", module.replace('_', "-")));
        page.or_insert(("200 -\r\nContent-Type: text/html".into(), Vec::new()))
            .1
            .extend(link.bytes());
    }

    /// Serves a repository at `/NAME.git`, by git's protocol for plain files.
    pub fn add_repository(&self, name: &str, files: Files) {
        let commit = "git -c user.name=a -c user.email=a@lab.test commit -qm first";
        let world =
            run_in(files, &format!("git init -q; git add .; {commit}; git update-server-info"));
        let folder = world.project.join(".git");
        for file in files_under(&folder) {
            let path = format!("/{name}.git/{}", file.strip_prefix(&folder).unwrap().display());
            self.add(path, BINARY, fs::read(file).unwrap());
        }
    }

    /// Redirects `path` to a host that needs no login.
    pub fn move_away(&self, lab: &Lab, path: &str, host: &str, address: &str) -> Mock {
        let page = self.pages.lock().unwrap()[path].clone();
        self.add(path.into(), &format!("302 -\r\nLocation: http://{host}{path}"), "");
        lab.name(host, &[address]);
        serve(
            lab,
            &format!("{address}:80"),
            Arc::new(Mutex::new([(path.into(), page)].into())),
            false,
        )
    }
}

fn serve(lab: &Lab, address: &str, pages: Pages, needs_login: bool) -> Mock {
    let logins = [TOKEN.to_owned(), STANDARD.encode(format!("user:{TOKEN}"))];
    lab.stream(address, move |peer| {
        loop {
            let request = peer.read_head()?;
            let path = request.split([' ', '?']).nth(1).unwrap_or_default();
            let is_let_in = !needs_login
                || path.starts_with("/open")
                || logins.iter().any(|it| request.contains(it));
            let (head, body) = match pages.lock().unwrap().get(path) {
                _ if !is_let_in => {
                    ("401 -\r\nWWW-Authenticate: Basic realm=lab".into(), Vec::new())
                }
                Some(page) => page.clone(),
                None => ("404 -".into(), Vec::new()),
            };
            let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len());
            let body = if request.starts_with("HEAD") { &[][..] } else { &body };
            peer.write_all(&[head.as_bytes(), body].concat())?;
        }
    })
}

fn ago(hours: i64) -> Value {
    format!("{:.3}", jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours)).into()
}

fn run_in(files: Files, line: &str) -> World {
    let world = World::new(User::current());
    files.iter().for_each(|(path, text)| drop(world.write(world.project.join(path), text)));
    Exit::of(world.command("sh").args(["-ec", line])).success();
    world
}

fn packed(files: Files, line: &str) -> Vec<u8> {
    fs::read(run_in(files, line).path("out")).unwrap()
}

/// Completes the manifest. The program is named after the package.
pub fn npm_package(manifest: &mut Value, program: &str) -> Files {
    let name = manifest["name"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    manifest["version"] = manifest["version"].as_str().unwrap_or("1.0.0").into();
    manifest["bin"] = json!({ name: "server.mjs" });
    vec![("package.json".into(), manifest.to_string()), ("server.mjs".into(), program.into())]
}

/// The program is named after the package, and calls the code's `main`.
pub fn wheel(module: &str, version: &str, code: &str) -> Files {
    let (name, info) = (module.replace('_', "-"), format!("{module}-{version}.dist-info"));
    let files = [
        ("METADATA", format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into()),
        ("entry_points.txt", format!("[console_scripts]\n{name} = {module}:main")),
        ("RECORD", String::new()),
    ];
    let files = files.map(|(file, text)| (format!("{info}/{file}"), text));
    files.into_iter().chain([(format!("{module}/__init__.py"), code.into())]).collect()
}
