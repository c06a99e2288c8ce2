//! Finds the services that an entry names, for `${endpoints}`.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use mcpbox_decide::net::{Endpoint, HostPattern, is_link_local};
use mcpbox_policy::{Target, TargetHost};
use mcpbox_sandbox::paths;

/// By a URL's scheme, or by the first word of a variable's name.
#[rustfmt::skip]
const PORTS: &[(&str, u16)] = &[
    ("postgres", 5432), ("postgresql", 5432), ("pg", 5432), ("pghost", 5432), ("mysql", 3306),
    ("mariadb", 3306), ("redis", 6379), ("rediss", 6379), ("valkey", 6379), ("mongodb", 27017),
    ("mongo", 27017), ("mssql", 1433), ("sqlserver", 1433), ("oracle", 1521), ("bolt", 7687),
    ("neo4j", 7687), ("amqp", 5672), ("amqps", 5671), ("mqtt", 1883), ("mqtts", 8883),
    ("nats", 4222), ("ldap", 389), ("ldaps", 636), ("imaps", 993), ("smtps", 465), ("ssh", 22),
    ("sftp", 22),
];

/// A value under a name with one of these words is not where the server is to connect.
#[rustfmt::skip]
const NOT_A_PEER: &[&str] = &[
    "EXCLU", "IGNOR", "DENY", "DENIED", "BLOCK", "BLACKLIST", "SKIP", "DISALLOW", "DISABLE", "FORBID",
    "EXCEPT", "BYPASS", "PROXY", "LISTEN", "BIND", "CORS", "REDIRECT", "CALLBACK", "DISPLAY",
    "DOCKER", "CONTAINER", "DBUS", "AUTH_SOCK", "AGENT",
];

/// The peer behind such a socket acts for its caller, outside any sandbox.
#[rustfmt::skip]
const POWERFUL: &[&str] = &[
    "docker", "podman", "containerd", "crio", "buildkit", "lxd", "incus", "libvirt", "snapd", "agent",
    "ssh", "gnupg", "keyring", "1password", "bus", "systemd", "x11", "wayland", "pipewire", "pulse",
    "tmux", "screen",
];
const ENGINE_PORTS: [u16; 2] = [2375, 2376];

pub fn named(values: &[(String, String)]) -> Vec<Endpoint> {
    let is_peer =
        |name: &str| !name.starts_with("NO_") && !NOT_A_PEER.iter().any(|it| name.contains(it));
    let mut found = Vec::new();
    for (name, value) in values {
        let name = name.to_ascii_uppercase();
        if is_peer(&name) {
            for endpoint in in_value(&name, value, values) {
                found.extend((!found.contains(&endpoint)).then_some(endpoint));
            }
        }
    }
    found
}

/// In lines such as `server: URL` and `dsn = "URL"`.
pub fn in_file(text: &str) -> Vec<Endpoint> {
    let bare = |text: &str| text.trim_matches([' ', '\t', '-', '"', '\'', ',']).to_owned();
    let pairs = text.lines().filter_map(|line| line.split_once([':', '=']));
    let pairs = pairs.filter(|(name, value)| !name.contains('#') && value.contains("://"));
    named(&Vec::from_iter(pairs.map(|(name, value)| (bare(name), bare(value)))))
}

/// `others` may have the port that goes with a host.
pub fn in_value(name: &str, value: &str, others: &[(String, String)]) -> Vec<Endpoint> {
    let value = value.trim().trim_start_matches("jdbc:");
    if let Some((scheme, rest)) =
        value.split_once("://").filter(|it| !it.0.contains([' ', '=', ';', '"']))
    {
        // A list of URLs, or one URL with a list of hosts.
        let urls: Vec<_> =
            value.split([',', ' ']).filter_map(|url| url.split_once("://")).collect();
        let urls = if urls.len() > 1 { urls } else { vec![(scheme, rest)] };
        return urls.into_iter().flat_map(|(scheme, rest)| in_url(scheme, rest)).collect();
    }
    if value.contains('=') {
        return Vec::from_iter(in_settings(value.split([' ', ';']), None));
    }
    let other = |wanted: &str| others.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
    let stem =
        name.strip_suffix("HOST").or(name.strip_suffix("HOSTNAME")).or((name == "H").then_some(""));
    let ports = stem.iter().flat_map(|stem| [format!("{stem}PORT"), format!("{stem}P")]);
    let port = ports.filter_map(|name| other(&name)?.1.parse().ok()).next();
    let usual = || stem.and_then(|_| usual_port(name.split('_').next()?));
    if let Some(path) = value.strip_prefix("unix:").or(value.starts_with('/').then_some(value)) {
        return Vec::from_iter(socket(path, stem.and(port.or_else(usual))));
    }
    let says_so = ["HOST", "ADDR", "SERVER", "ENDPOINT", "URL", "URI", "BROKER"]
        .iter()
        .any(|it| name.contains(it));
    let each = value.split(',').filter_map(|item| {
        let (host, written) =
            item.rsplit_once(':').map_or((item, None), |(host, port)| (host, Some(port)));
        // Not `image:12`, nor `file.py:10`.
        let is_host = host == "localhost" || host.contains(['.', '[']) && !Path::new(host).exists();
        let port = match written {
            Some(port) => port.parse().ok().filter(|_| says_so || is_host),
            None => port.or_else(usual).or((stem.is_some() && host.contains('.')).then_some(443)),
        };
        inet(host, port?).filter(|_| !host.contains(['/', '@']))
    });
    each.collect()
}

fn in_url(scheme: &str, rest: &str) -> Vec<Endpoint> {
    let scheme = scheme.split('+').next().unwrap_or_default().to_ascii_lowercase();
    let (before, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_web = matches!(&*scheme, "http" | "https" | "ws" | "wss");
    // People leave `/` and `@` unescaped in a database's password.
    let end = if is_web { before.find(['/', '#']).unwrap_or(before.len()) } else { before.len() };
    let after_login = before[..end].rsplit('@').next().unwrap_or_default();
    let hosts = after_login.split(['/', ';']).next().unwrap_or_default();
    let usual = usual_port(&scheme);
    match (&*scheme, hosts) {
        ("file" | "sqlite", _) => Vec::new(),
        ("postgres" | "postgresql", "") => Vec::from_iter(
            in_settings(query.split('&'), usual).or_else(|| socket("/run/postgresql", usual)),
        ),
        (_, "") => Vec::from_iter(socket(after_login, None)),
        _ => {
            let endpoint = |host: &str| {
                let Target { port, .. } = Target::parse(&format!("{scheme}://{host}"))?;
                inet(host, port.or(usual)?)
            };
            hosts.split(',').filter_map(endpoint).collect()
        }
    }
}

/// As in `host=db port=5432` and `Server=db,1433;Database=x`.
fn in_settings<'a>(pairs: impl Iterator<Item = &'a str>, usual: Option<u16>) -> Option<Endpoint> {
    let pairs: Vec<_> = pairs.filter_map(|pair| pair.split_once('=')).collect();
    let get = |wanted: &str| {
        pairs.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(wanted)).map(|it| it.1)
    };
    let host = get("host").or(get("server"))?.trim_start_matches("tcp:");
    let (host, port) =
        host.split_once(',').map_or((host, get("port")), |(host, port)| (host, Some(port)));
    let usual = usual.or(get("dbname").and(usual_port("postgres")));
    let port = port.and_then(|port| port.parse().ok()).or(usual);
    if host.starts_with('/') { socket(host, port) } else { inet(host, port?) }
}

fn usual_port(word: &str) -> Option<u16> {
    PORTS.iter().find(|(known, _)| word.eq_ignore_ascii_case(known)).map(|(_, port)| *port)
}

fn inet(host: &str, port: u16) -> Option<Endpoint> {
    let host = match Target::parse(host)?.host {
        TargetHost::Address(address) if is_link_local(address) || address.is_unspecified() => {
            return None;
        }
        TargetHost::Address(address) => HostPattern::Addresses(address.into()),
        TargetHost::Name(name) if name.contains('*') => return None,
        TargetHost::Name(name) => HostPattern::Name(name),
    };
    (port != 0 && !ENGINE_PORTS.contains(&port))
        .then_some(Endpoint::Inet { host, ports: port..=port })
}

/// With a port, `path` may be the folder of PostgreSQL's socket.
fn socket(path: &str, port: Option<u16>) -> Option<Endpoint> {
    let mut path = PathBuf::from(path);
    if let Some(port) = port.filter(|_| path.is_dir()) {
        path.push(format!(".s.PGSQL.{port}"));
    }
    let is_missing_one =
        || !path.exists() && (port.is_some() || path.extension().is_some_and(|it| it == "sock"));
    let is_socket = path.metadata().is_ok_and(|it| it.file_type().is_socket()) || is_missing_one();
    let real = paths::resolve(&path).filter(|_| path.is_absolute() && is_socket)?;
    let is_powerful = |path: &Path| {
        let text = path.to_string_lossy().to_ascii_lowercase();
        let mut words = text.split(|it: char| !it.is_ascii_alphanumeric());
        words.any(|word| POWERFUL.contains(&word) || word == "dbus" || word == "dockerd")
    };
    let agent = std::env::var_os("SSH_AUTH_SOCK").and_then(|path| paths::resolve(path.as_ref()));
    (!is_powerful(&path) && !is_powerful(&real) && agent.as_ref() != Some(&real))
        .then_some(Endpoint::Unix(real))
}

#[cfg(test)]
mod tests {
    fn named(values: &[(&str, &str)]) -> String {
        let values: Vec<_> =
            values.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Vec::from_iter(super::named(&values).iter().map(ToString::to_string)).join(" ")
    }

    #[test]
    fn each_usual_way_to_name_a_service_gives_its_host_and_port() {
        for (values, expected) in [
            (&[("", "postgresql://app:p/w@d@localhost/app")][..], "localhost:5432"),
            (&[("URL", "redis://10.0.0.7:6380/0")], "10.0.0.7:6380"),
            (&[("JIRA_URL", "https://jira.corp.test/a@b.test")], "jira.corp.test:443"),
            (
                &[("URI", "mongodb://u:p@a.test,b.test:27018/x?tls=true")],
                "a.test:27017 b.test:27018",
            ),
            (&[("DSN", "jdbc:mysql://[::1]/x")], "[::1]:3306"),
            (&[("OBSIDIAN_HOST", "127.0.0.1"), ("OBSIDIAN_PORT", "27124")], "127.0.0.1:27124"),
            (&[("HOST", "db"), ("PORT", "9000")], "db:9000"),
            (&[("REDIS_HOST", "cache")], "cache:6379"),
            (&[("DB", "host=db.test dbname=x")], "db.test:5432"),
            (&[("BROKERS", "a:9092,b:9093")], "a:9092 b:9093"),
            (&[("URL", "unix:///srv/app.sock")], "unix:/srv/app.sock"),
        ] {
            assert_eq!(named(values), expected);
        }
    }

    #[test]
    fn exclusions_metadata_and_powerful_sockets_give_nothing() {
        for value in [
            ("BLOCKED_ORIGINS", "https://a.test"),
            ("NO_PROXY", "a.test:443"),
            ("HTTPS_PROXY", "http://proxy.test:3128"),
            ("URL", "http://169.254.169.254/"),
            ("URL", "http://[::ffff:169.254.169.254]/"),
            ("SOCKET", "/var/run/docker.sock"),
            ("URL", "unix:///run/user/1000/bus"),
            ("URL", "tcp://localhost:2375"),
            ("HOST", "0.0.0.0:8080"),
            ("", "image:12"),
            ("PORT", "3000"),
        ] {
            assert_eq!(named(&[value]), "", "{value:?}");
        }
    }
}
