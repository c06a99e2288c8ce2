//! Many servers behind one client: `call` and `serve`.
//!
//! Each server runs under an `mcpbox exec` of its own, which decides and records everything. The
//! gateway is only that run's client. `upstream` talks to servers, `route` finds each request's
//! server, and `stdio` and `http` talk to clients.

pub mod call;
mod client;
pub mod config;
mod fence;
pub mod http;
mod hub;
pub mod permissions;
mod registry;
mod route;
pub mod serve;
mod stdio;
pub mod survey;
#[cfg(feature = "fuzz")]
pub mod trial;
mod upstream;

/// Between a server's ID and one of its names. No ID holds it, or ends with `_`.
const SEPARATOR: &str = "__";

/// The bearer token of `serve --http`, which no server gets.
pub const TOKEN_VARIABLE: &str = "MCPBOX_TOKEN";

/// The `mcpbox exec` of each server in `servers.json`.
pub fn commands(dirs: &mcpbox_base::dirs::Dirs) -> Vec<std::process::Command> {
    let servers = config::Config::load(dirs).map(|config| config.servers).unwrap_or_default();
    servers.iter().filter_map(|(id, entry)| upstream::command(id, entry, None).ok()).collect()
}

/// How a shell runs one tool. The name is one word, whatever it holds.
fn call_command(server: &str, tool: &str) -> String {
    let name = [server, SEPARATOR, tool].concat();
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:".contains(&byte)) {
        return format!("mcpbox call {name}");
    }
    format!("mcpbox call '{}'", name.replace('\'', r"'\''"))
}

/// The end of a sentence about a name that is not known.
fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = mcpbox_policy::nearest(name, known);
    nearest
        .map(|it| format!(": did you mean {}?", mcpbox_base::text::printable(it)))
        .unwrap_or_default()
}

/// What stands for a session or a parked call, which nobody can guess.
fn random_token() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map(|()| hex::encode(bytes))
}
