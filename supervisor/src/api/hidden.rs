//! Gives a server placeholders for its keys, and takes the keys off mcpbox's own command line.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use mcpbox_base::stderr::say;
use mcpbox_base::text::shown_path;
use mcpbox_decide::net::HostPattern;
use mcpbox_http::Authority;
use mcpbox_http::messages::{self, Secret, Settings};
use mcpbox_mask::placeholder::{Swap, swaps};
use mcpbox_mask::wire::Search;
use mcpbox_policy::Site;
use mcpbox_runtimes::private::PrivateFolders;
use mcpbox_sandbox::procfs::Stat;
use nix::unistd::Pid;
use tempfile::TempPath;

use super::{Api, Key, trust};

/// Beside the private home, and out of the server's reach.
const SEED_FILE: &str = "placeholders-v1";
const SEED_BYTES: usize = 32;
pub const LOCAL_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// What the interceptor needs for one instance. Absent if nothing is intercepted.
#[derive(Default)]
pub struct Hidden(pub Option<Settings>);

impl Hidden {
    /// Changes the variables and the words that the server is to start with. `certificates` is a
    /// folder for those, as mcpbox and as the server name it. Also gives the files made there.
    pub fn new(
        api: &Api,
        folders: &PrivateFolders,
        certificates: (&Path, &Path),
        env: &mut BTreeMap<OsString, OsString>,
        argv: &mut [OsString],
    ) -> Result<(Self, Vec<TempPath>)> {
        let mut keys = Vec::new();
        for key @ Key { credential, values, .. } in &api.keys {
            let seed =
                [&seed(&folders.paths.home.with_file_name(SEED_FILE))?, credential.name.as_bytes()]
                    .concat();
            let own =
                |(at, value): (usize, &String)| swaps(value, &[&seed[..], &[at as u8]].concat());
            let swaps = Vec::from_iter(values.iter().enumerate().flat_map(own));
            conceal(key, &swaps, env, argv);
            let secret = |Swap { real, placeholder, mask }| Secret { real, placeholder, mask };
            let (headers, query) = (credential.headers.clone(), credential.query.clone());
            keys.push(messages::Key {
                secrets: swaps.into_iter().map(secret).collect(),
                headers,
                query,
            });
        }
        if api.sites.is_empty() {
            return Ok((Self(None), Vec::new()));
        }
        let authority =
            Authority::new(&Vec::from_iter(api.sites.iter().flat_map(|it| names(&it.value))))?;
        let mut files = Vec::new();
        let roots = trust::add(&authority.certificate, certificates, env, &mut files)
            .context("cannot write the certificates that the server is to trust")?;
        Ok((Self(Some(Settings { authority, roots, keys })), files))
    }
}

fn conceal(
    key: &Key,
    swaps: &[Swap],
    env: &mut BTreeMap<OsString, OsString>,
    argv: &mut [OsString],
) {
    let is_own = |text: &[u8]| {
        let is_value = |value: &String| {
            text.strip_suffix(value.as_bytes())
                .is_some_and(|it| it.is_empty() || it.ends_with(b"="))
        };
        key.values.iter().any(is_value)
    };
    let variables = env.iter_mut().map(|(name, value)| (**name == *key.credential.name, value));
    let words = argv.iter_mut().skip(1).map(|word| (is_own(word.as_bytes()), word));
    for (is_own, text) in variables.chain(words) {
        let bytes = std::mem::take(text).into_vec();
        *text = OsString::from_vec(swaps.iter().fold(bytes, |it, swap| swap.conceal(&it, is_own)));
    }
}

/// For the authority's constraints.
fn names(site: &Site) -> Vec<String> {
    match &site.host {
        _ if site.is_local() => LOCAL_NAMES.map(Into::into).into(),
        HostPattern::Name(name) | HostPattern::Subdomains(name) => vec![name.clone()],
        HostPattern::Addresses(one) => vec![one.addr().to_string()],
        HostPattern::Any | HostPattern::Public => Vec::new(),
    }
}

/// A server may have saved a placeholder, so the first run's seed stays.
fn seed(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let mut file =
            mcpbox_base::store::private().read(true).append(true).create(true).open(path)?;
        file.lock()?;
        let mut seed = Vec::new();
        file.read_to_end(&mut seed)?;
        if seed.len() < SEED_BYTES {
            let mut random = [0; SEED_BYTES];
            getrandom::fill(&mut random).map_err(std::io::Error::other)?;
            file.write_all(&random)?;
            seed.extend(random);
        }
        std::io::Result::Ok(seed)
    };
    read().with_context(|| format!("cannot use {}", shown_path(path)))
}

/// Any user can read a command line. Each key becomes stars there, so that it keeps its length.
pub fn hide_on_command_line(api: &Api) {
    let values = || api.keys.iter().flat_map(|key| &key.values);
    let hide = || -> Option<()> {
        let line = fs::read("/proc/self/cmdline").ok()?;
        let mut hidden = line.clone();
        let swaps = Vec::from_iter(values().flat_map(|value| swaps(value, &[])));
        let stars = Vec::from_iter(swaps.iter().map(|swap| "*".repeat(swap.real.len())));
        let entries = swaps.iter().zip(&stars).map(|(swap, stars)| (0, &*swap.real, &**stars));
        Search::new(entries).ok()?.replace(&mut hidden);
        if hidden != line {
            let start = Stat::read(Pid::this())?.arguments_at;
            File::options()
                .write(true)
                .open("/proc/self/mem")
                .ok()?
                .write_all_at(&hidden, start)
                .ok()?;
        }
        Some(())
    };
    if values().next().is_some() && hide().is_none() {
        say("other users can see a key on mcpbox's command line: give it in a variable");
    }
}
