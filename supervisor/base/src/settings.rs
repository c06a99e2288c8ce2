//! `config.toml`: the user's settings over the system's, key by key.

mod detect;
mod fleet;
mod scan;

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use toml_edit::{Document, Item, TableLike};

use crate::dirs::Dirs;
use crate::file::{is_absent, read_trusted};
use crate::text::{position_after, printable};
pub use detect::DetectSettings;
pub use fleet::{DaemonSettings, TelemetrySettings};
pub use scan::ScanSettings;

const MIN_RUN_SIZE: u64 = 64_000;
const NETWORK_KEYS: [&str; 2] = ["proxy", "no_proxy"];
const UPDATE_KEYS: [&str; 3] = ["min_age", "auto", "age_private"];
const LIMIT_KEYS: [&str; 5] = ["tools", "pages", "name", "description", "uri"];
const LOG_KEYS: [&str; 4] = ["max_run_size", "max_total_size", "max_age", "when_full"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub log: LogSettings,
    pub network: NetworkSettings,
    pub updates: UpdateSettings,
    pub scan: ScanSettings,
    pub limits: Limits,
    pub detect: DetectSettings,
    pub daemon: DaemonSettings,
    pub telemetry: TelemetrySettings,
    /// `telemetry` is from the user's file.
    pub has_own_telemetry: bool,
}

/// Bounds on what a server lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub tools: usize,
    pub pages: usize,
    /// These three are lengths, in resource and prompt listings.
    pub name: usize,
    pub description: usize,
    pub uri: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { tools: 1000, pages: 100, name: 128, description: 8192, uri: 8192 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UpdateSettings {
    pub min_age: Duration,
    pub is_auto: bool,
    /// `min_age` holds for private registries too.
    pub is_for_private: bool,
}

impl Default for UpdateSettings {
    fn default() -> Self {
        Self { min_age: Duration::from_secs(3 * 86_400), is_auto: true, is_for_private: false }
    }
}

/// Each is used where the environment has no variable of that meaning.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkSettings {
    pub proxy: Option<String>,
    pub no_proxy: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogSettings {
    pub max_run_size: u64,
    pub max_total_size: u64,
    pub max_age: Duration,
    pub when_full: WhenFull,
}

/// What happens to a run whose log cannot grow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhenFull {
    Stop,
    Continue,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            max_run_size: 4_000_000_000,
            max_total_size: 8_000_000_000,
            max_age: Duration::from_secs(30 * 86_400),
            when_full: WhenFull::Stop,
        }
    }
}

const MAX_BYTES: usize = 1 << 20;

/// A mistake, and the bytes of the file that it is about.
type Problem = (Option<Range<usize>>, String);

impl Settings {
    pub fn load(dirs: &Dirs) -> Result<Self> {
        let [own, system] = dirs.config_dirs();
        let mut settings = Self::of_system(&system)?;
        settings.add_folder(&own).map(|()| settings)
    }

    pub fn of_system(folder: &Path) -> Result<Self> {
        let mut settings = Self::default();
        settings.add_folder(folder)?;
        Ok(Self { has_own_telemetry: false, ..settings })
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let path = folder.join("config.toml");
        // A link that leads nowhere may stand for settings that are stricter than the defaults.
        if is_absent(&path) {
            return Ok(());
        }
        self.apply(&path, &read_trusted(&path, MAX_BYTES)?)
    }

    fn apply(&mut self, path: &Path, text: &str) -> Result<()> {
        let problems = match Document::parse(text) {
            Ok(document) => self.apply_root(document.as_table()),
            Err(error) => vec![(error.span(), error.message().to_owned())],
        };
        if problems.is_empty() {
            return Ok(());
        }
        let describe = |(span, message): &Problem| {
            let before = span.as_ref().and_then(|span| text.get(..span.start)).unwrap_or("");
            let (line, column) = position_after(before);
            format!("{}:{line}:{column}: {}", path.display(), printable(message))
        };
        bail!(problems.iter().map(describe).collect::<Vec<_>>().join("\n"))
    }

    fn apply_root(&mut self, root: &dyn TableLike) -> Vec<Problem> {
        let mut problems = Vec::new();
        match root.get("version").map(|item| (item.span(), item.as_integer())) {
            Some((_, Some(1))) => {}
            Some((span, Some(newer @ 2..))) => {
                return vec![(span, format!("version {newer} needs a newer mcpbox"))];
            }
            Some((span, _)) => problems.push((span, "`version` must be 1".into())),
            None if root.is_empty() => {}
            None => problems.push((None, "add `version = 1` as the first line".into())),
        }
        problems.extend(unknown_keys(
            root,
            &[
                "version",
                "log",
                "network",
                "scan",
                "limits",
                "detect",
                "telemetry",
                "daemon",
                "updates",
            ],
        ));
        problems.extend(apply_table(root, "log", &LOG_KEYS, |key, item| self.log.set(key, item)));
        let set_network = |key: &str, item: &Item| self.network.set(key, item);
        problems.extend(apply_table(root, "network", &NETWORK_KEYS, set_network));
        let set_updates = |key: &str, item: &Item| self.updates.set(key, item);
        problems.extend(apply_table(root, "updates", &UPDATE_KEYS, set_updates));
        let set_limit = |key: &str, item: &Item| self.limits.set(key, item);
        problems.extend(apply_table(root, "limits", &LIMIT_KEYS, set_limit));
        let set_detect = |key: &str, item: &Item| self.detect.set(key, item);
        problems.extend(apply_table(root, "detect", &DetectSettings::KEYS, set_detect));
        if root.contains_key("telemetry") {
            (self.telemetry, self.has_own_telemetry) = (TelemetrySettings::default(), true);
        }
        let set_telemetry = |key: &str, item: &Item| self.telemetry.set(key, item);
        problems.extend(apply_table(root, "telemetry", &TelemetrySettings::KEYS, set_telemetry));
        let set_daemon = |key: &str, item: &Item| self.daemon.set(key, item);
        problems.extend(apply_table(root, "daemon", &DaemonSettings::KEYS, set_daemon));
        problems.extend(self.scan.apply(root));
        problems
    }
}

fn apply_table(
    root: &dyn TableLike,
    name: &str,
    keys: &[&str],
    mut set: impl FnMut(&str, &Item) -> Result<(), &'static str>,
) -> Vec<Problem> {
    let Some(item) = root.get(name) else { return Vec::new() };
    let Some(table) = item.as_table_like() else {
        return vec![(item.span(), format!("`{name}` must be a table: write [{name}]"))];
    };
    let mut problems = unknown_keys(table, keys);
    for (key, item) in table.iter() {
        if let Err(expected) = set(key, item) {
            problems.push((item.span(), format!("`{key}` must be {expected}")));
        }
    }
    problems
}

impl Limits {
    fn set(&mut self, key: &str, item: &Item) -> Result<(), &'static str> {
        let limit = match key {
            "tools" => &mut self.tools,
            "pages" => &mut self.pages,
            "name" => &mut self.name,
            "description" => &mut self.description,
            "uri" => &mut self.uri,
            _ => return Ok(()),
        };
        let number = item.as_integer().and_then(|number| usize::try_from(number).ok());
        *limit = number.filter(|&number| number > 0).ok_or("a whole number above zero")?;
        Ok(())
    }
}

impl UpdateSettings {
    fn set(&mut self, key: &str, item: &Item) -> Result<(), &'static str> {
        match key {
            "min_age" => {
                let is_zero = item.as_str() == Some("0") || item.as_integer() == Some(0);
                let age =
                    item.as_str().and_then(parse_duration).or(is_zero.then(Duration::default));
                self.min_age = age.ok_or(r#"a time such as "12h" or "3d""#)?;
            }
            "auto" => self.is_auto = item.as_bool().ok_or("true or false")?,
            "age_private" => self.is_for_private = item.as_bool().ok_or("true or false")?,
            _ => {}
        }
        Ok(())
    }
}

impl NetworkSettings {
    fn set(&mut self, key: &str, item: &Item) -> Result<(), &'static str> {
        let text = item.as_str().map(str::to_owned);
        match key {
            "proxy" => {
                self.proxy = Some(text.ok_or(r#"a URL such as "http://proxy.example:3128""#)?)
            }
            "no_proxy" => {
                self.no_proxy = Some(text.ok_or(r#"text such as "corp.example,10.0.0.0/8""#)?)
            }
            _ => {}
        }
        Ok(())
    }
}

impl LogSettings {
    fn set(&mut self, key: &str, item: &Item) -> Result<(), &'static str> {
        let text = item.as_str().unwrap_or_default();
        let size = || {
            let size = parse_size(text).filter(|&size| size >= MIN_RUN_SIZE);
            size.ok_or(r#"a size of at least "64KB", such as "500MB" or "4GiB""#)
        };
        match key {
            "max_run_size" => self.max_run_size = size()?,
            "max_total_size" => self.max_total_size = size()?,
            "max_age" => {
                let age = parse_duration(text).filter(|age| !age.is_zero());
                self.max_age = age.ok_or(r#"a time above zero, such as "12h" or "30d""#)?;
            }
            "when_full" => {
                self.when_full = match text {
                    "stop" => WhenFull::Stop,
                    "continue" => WhenFull::Continue,
                    _ => return Err(r#""stop" or "continue""#),
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn unknown_keys(table: &dyn TableLike, known: &[&str]) -> Vec<Problem> {
    let unknown = table.iter().filter(|(key, _)| !known.contains(key));
    let problem = |key| {
        let message = format!("unknown key `{key}`: the keys here are {}", known.join(", "));
        (table.key(key).and_then(|key| key.span()), message)
    };
    unknown.map(|(key, _)| problem(key)).collect()
}

pub fn parse_size(text: &str) -> Option<u64> {
    let decimal = [("b", 1), ("kb", 1_000), ("mb", 1_000_000), ("gb", 1_000_000_000)];
    let large = [("tb", 1_000_000_000_000), ("tib", 1 << 40)];
    let binary = [("kib", 1 << 10), ("mib", 1 << 20), ("gib", 1 << 30)];
    parse_quantity(text, &[&decimal[..], &large, &binary].concat())
}

/// Reads `45s`, `10m`, `2h`, `3d` or `1w`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let units = [("s", 1), ("m", 60), ("h", 3_600), ("d", 86_400), ("w", 604_800)];
    parse_quantity(text, &units).map(Duration::from_secs)
}

fn parse_quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let (_, factor) = units.iter().find(|(name, _)| unit.trim().eq_ignore_ascii_case(name))?;
    number.parse::<u64>().ok()?.checked_mul(*factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(files: &[&str]) -> Result<LogSettings, String> {
        let mut settings = Settings::default();
        for text in files {
            settings.apply(Path::new("c.toml"), text).map_err(|error| error.to_string())?;
        }
        Ok(settings.log)
    }

    #[test]
    fn a_later_file_wins_key_by_key() {
        let system = "version = 1\n[log]\nmax_age = '2d'\nmax_run_size = '1 MiB'";
        let user = "version = 1\r\n[log]\r\nmax_age = '3h'\r\nwhen_full = 'continue'\r\n";
        let expected = LogSettings {
            max_run_size: 1 << 20,
            max_age: Duration::from_secs(3 * 3600),
            when_full: WhenFull::Continue,
            ..LogSettings::default()
        };
        assert_eq!(apply(&[system, user, "# nothing yet"]), Ok(expected));
    }

    #[test]
    fn every_mistake_is_placed() {
        let text = "version = 1\n[log]\n  max_aeg = '1d'\nmax_run_size = '99999999999GB'";
        let error = apply(&[text]).unwrap_err();
        assert!(error.contains("c.toml:3:3: unknown key `max_aeg`"), "{error}");
        assert!(error.contains("c.toml:4:16: `max_run_size` must be a size"), "{error}");
        assert!(apply(&["version = 1\n[log"]).unwrap_err().starts_with("c.toml:2:"));
        assert!(apply(&["[log]"]).unwrap_err().contains("version = 1"));
        assert_eq!(
            apply(&["version = 2\nnew = 1"]).unwrap_err(),
            "c.toml:1:11: version 2 needs a newer mcpbox"
        );
    }

    #[test]
    fn limits_are_set_one_by_one() {
        let mut settings = Settings::default();
        let mut apply = |text| settings.apply(Path::new("c.toml"), text);
        let error = apply("version = 1\n[limits]\npages = 0").unwrap_err().to_string();
        assert_eq!(error, "c.toml:3:9: `pages` must be a whole number above zero");
        apply("version = 1\n[limits]\ntools = 7").unwrap();
        assert_eq!(settings.limits, Limits { tools: 7, ..Limits::default() });
    }
}
