//! Remote servers.
//!
//! `exec --url` runs the bridge as its server: a process that turns stdio into HTTP. So a remote
//! server's messages pass the same rules, scan, pins, redaction and log as a local one's.

mod body;
mod bridge;
mod callback;
mod http;
pub mod login;
mod renewal;
mod sse;
mod streamable;
mod tokens;

use std::cmp::Reverse;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use mcpbox_base::dirs::{Dirs, own_program};
use mcpbox_base::settings::Settings;
use mcpbox_base::variables::expand;
use mcpbox_egress::proxy::settings::ProxySettings;
use mcpbox_runtimes::Invocation;
use percent_encoding::percent_decode_str;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value};
use url::Url;

/// Either may hold a secret, so neither is passed on a command line.
const URL_VARIABLE: &str = "MCPBOX_URL";
const HEADERS_VARIABLE: &str = "MCPBOX_HEADERS";
/// A shorter secret could be any word of a text.
const SHORTEST_MASKED: usize = 8;
const OWN_HEADERS: [&str; 8] = [
    "host",
    "accept",
    "content-type",
    "content-length",
    "transfer-encoding",
    "last-event-id",
    mcpbox_mcp::headers::SESSION,
    mcpbox_mcp::headers::VERSION,
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Transport {
    /// Streamable HTTP, and HTTP+SSE if the server turns that away
    Auto,
    /// Streamable HTTP
    Http,
    /// The older HTTP+SSE
    Sse,
}

#[derive(Clone, PartialEq)]
pub struct Remote {
    url: Url,
    transport: Transport,
    headers: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct BridgeArgs {
    transport: Transport,
    /// For the log
    address: String,
    /// What to give `mcpbox login`
    name: String,
    state: PathBuf,
}

impl Remote {
    pub fn new(url: &str, transport: Transport, headers: Vec<(String, String)>) -> Result<Self> {
        let url = Url::parse(url).map_err(|error| anyhow!("the URL is not valid: {error}"))?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the URL must start with https:// or http://"
        );
        let this = Self { url, transport, headers };
        this.header_map().map(|_| this)
    }

    pub fn from_flags(url: &str, transport: Transport, headers: &[String]) -> Result<Self> {
        let whole = |text: &str| match text.strip_prefix('@') {
            Some(name) => std::env::var(name).with_context(|| format!("{name} is not set")),
            None => Ok(text.to_owned()),
        };
        let url = &whole(url)?;
        let headers = headers.iter().map(|header| {
            let header = whole(header)?;
            let (name, value) = header.split_once(':').context("--header takes 'NAME: VALUE'")?;
            Ok((name.trim().to_owned(), expand(value).context("in --header")?))
        });
        Self::new(&expand(url).context("in --url")?, transport, headers.collect::<Result<_>>()?)
    }

    /// The URL without its user, password and query. Pins and tokens belong to it. Its path may
    /// be a secret, so it is never shown.
    pub fn address(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    /// The address with its query, which may choose the tenant and so the authorization server.
    fn resource(&self) -> String {
        self.address() + &self.url.query().map(|query| format!("?{query}")).unwrap_or_default()
    }

    /// The address with `*` for each part of its path that could be a secret.
    pub fn shown(&self) -> String {
        let path = self.url.path().split('/').map(|it| if is_usual(it) { it } else { "*" });
        format!("{}{}", self.url.origin().ascii_serialization(), Vec::from_iter(path).join("/"))
    }

    /// For an error's text, in which a server or a library may repeat the URL.
    pub fn mask_path(&self, text: &str) -> String {
        let parts = self.url.path().split('/').filter(|part| !is_usual(part));
        let decoded = |part| percent_decode_str(part).decode_utf8_lossy();
        let mut forms: Vec<_> = parts.flat_map(|part| [part.into(), decoded(part)]).collect();
        forms.extend(self.url.query().filter(|it| it.len() >= SHORTEST_MASKED).map(Into::into));
        forms.sort_by_key(|form| Reverse(form.len()));
        forms.iter().fold(text.to_owned(), |text, form| match form.len() < SHORTEST_MASKED {
            true => text.replace(&format!("/{form}/"), "/*/"),
            false => text.replace(&**form, "*"),
        })
    }

    fn header_map(&self) -> Result<HeaderMap> {
        let map = crate::web::header_map(&self.headers)?;
        match OWN_HEADERS.iter().find(|name| map.contains_key(**name)) {
            Some(name) => Err(anyhow!("mcpbox sets the header {name} itself")),
            None => Ok(map),
        }
    }

    fn transport_name(&self) -> String {
        self.transport.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
    }

    /// Adds the flags and variables that make an `exec` reach this server.
    pub fn add_to_exec(&self, exec: &mut Command) {
        exec.env(URL_VARIABLE, self.url.as_str()).arg(format!("--url=${{{URL_VARIABLE}}}"));
        exec.args(["--transport", &self.transport_name()]);
        for (number, (name, value)) in self.headers.iter().enumerate() {
            let variable = format!("MCPBOX_HEADER_{number}");
            exec.arg(format!("--header={name}: ${{{variable}}}")).env(variable, value);
        }
    }

    /// Makes the bridge the command that `exec` runs.
    pub fn put_bridge_in(
        &self,
        invocation: &mut Invocation,
        name: Option<&str>,
        state: &std::path::Path,
    ) {
        let (address, transport) = (self.shown(), self.transport_name());
        let words = ["bridge", "--", &transport, &address, name.unwrap_or(&address)];
        invocation.command = vec![own_program().into()];
        invocation.command.extend(words.into_iter().map(Into::into).chain([state.into()]));
        let headers = self.headers.iter().map(|(name, value)| (name.clone(), value.trim().into()));
        let headers = Value::Object(headers.collect()).to_string();
        invocation.env.insert(URL_VARIABLE.into(), self.url.as_str().into());
        invocation.env.insert(HEADERS_VARIABLE.into(), headers.into());
    }
}

/// Whether a part of a path is one that many servers have.
fn is_usual(part: &str) -> bool {
    let is_version = matches!(part.as_bytes(), [b'v', digit] if digit.is_ascii_digit());
    is_version || ["", "api", "http", "mcp", "sse", "stream"].contains(&part)
}

/// Starts this command again with the proxy of `config.toml` in its variables, if they lack it.
/// The OAuth library reads nothing else.
pub fn adopt_proxy_settings() -> Result<()> {
    let network = Settings::load(&Dirs::from_env()?)?.network;
    let own = ProxySettings::of_this_process();
    let wanted = own.clone().or(network.proxy.as_deref(), network.no_proxy.as_deref());
    if wanted == own {
        return Ok(());
    }
    let mut again = Command::new(own_program());
    Err(again.args(std::env::args_os().skip(1)).envs(wanted.variables()).exec())
        .context("cannot start again with the proxy's variables")
}

pub fn bridge(args: BridgeArgs) -> Result<()> {
    let variable =
        |name| std::env::var(name).context("the bridge is started by `mcpbox exec --url`");
    let headers: Map<_, _> = serde_json::from_str(&variable(HEADERS_VARIABLE)?)?;
    let headers = headers.into_iter().filter_map(|(name, it)| Some((name, it.as_str()?.into())));
    let remote = Remote::new(&variable(URL_VARIABLE)?, args.transport, headers.collect())?;
    crate::tasks::run(bridge::run(&remote, &args.name, &args.state))
}
