//! Reads endpoints from text.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use mcpbox_decide::net::{ALL_PORTS, Endpoint, HostPattern, IpNet};

use crate::diagnostic::quoted;
use crate::values::literal;
use crate::{Anchors, Problem};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// An entry of `connect`.
pub fn parse_connect(text: &str, anchors: Anchors<'_>) -> Result<Endpoint, Problem> {
    match parse_endpoint(text, anchors)? {
        Endpoint::Inet { ports, .. } if *ports.start() == 0 && ports != ALL_PORTS => {
            Err(Problem::new("nothing connects to port 0", "write `*` for any port"))
        }
        endpoint => Ok(endpoint),
    }
}

/// An entry of `listen`, where a bare port stands for both loopback addresses.
pub fn parse_listen(text: &str, anchors: Anchors<'_>) -> Result<Vec<Endpoint>, Problem> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
        return Ok(vec![parse_endpoint(text, anchors)?]);
    }
    let ports = parse_ports(text)?;
    let on = |address: IpAddr| Endpoint::Inet {
        host: HostPattern::Addresses(address.into()),
        ports: ports.clone(),
    };
    Ok(vec![on(Ipv4Addr::LOCALHOST.into()), on(Ipv6Addr::LOCALHOST.into())])
}

fn parse_endpoint(text: &str, anchors: Anchors<'_>) -> Result<Endpoint, Problem> {
    if let Some(socket) = text.strip_prefix("unix:") {
        return match socket.strip_prefix('@') {
            Some("") => Err(Problem::new("the socket has no name", "write `unix:@NAME`")),
            Some(name) => literal(name).map(Endpoint::Abstract),
            None => anchors.resolve(socket).map(Endpoint::Unix),
        };
    }
    if let Some((scheme, rest)) = text.split_once("://") {
        return Err(url_problem(scheme, rest));
    }
    if text.starts_with(['/', '~']) {
        let help = format!("for a Unix socket, write {}", quoted(&format!("unix:{text}")));
        return Err(Problem::new("a path is not a host", help));
    }
    let (host, ports) = match text {
        "*" | "public" => (text, "*"),
        _ => split_port(text)?,
    };
    Ok(Endpoint::Inet { host: parse_host(host)?, ports: parse_ports(ports)? })
}

/// The URL is not repeated, since it may hold a password.
fn url_problem(scheme: &str, rest: &str) -> Problem {
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    let port = match scheme.to_ascii_lowercase().as_str() {
        _ if host.contains(':') && !host.ends_with(']') => "",
        "http" | "ws" => ":80",
        "https" | "wss" => ":443",
        _ => ":PORT",
    };
    let help = format!("write {}", quoted(&format!("{host}{port}")));
    Problem::new("a grant names a host and port, not a URL", help)
}

fn split_port(text: &str) -> Result<(&str, &str), Problem> {
    let no_port = |host: &str| {
        let (https, any) = (quoted(&format!("{host}:443")), quoted(&format!("{host}:*")));
        let help = format!("write {https} for HTTPS, or {any} for any port");
        Problem::new(format!("{} has no port", quoted(text)), help)
    };
    match text.rsplit_once(':') {
        None if text.bytes().all(|byte| byte.is_ascii_digit()) => Err(no_host()),
        None => Err(no_port(text)),
        Some(_) if text.ends_with(']') => Err(no_port(text)),
        Some((host, _)) if host.contains(':') && !host.starts_with('[') => Err(Problem::new(
            format!("{} has more than one `:`", quoted(text)),
            "give one host and port an entry, and put IPv6 in brackets, as in `[::1]:443`",
        )),
        Some((host, "")) => Err(no_port(host)),
        Some(parts) => Ok(parts),
    }
}

fn no_host() -> Problem {
    Problem::new("the host is missing", "write `host:port`, as in `example.com:443`")
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, Problem> {
    if text == "*" {
        return Ok(ALL_PORTS);
    }
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    match (low.parse(), high.parse()) {
        (Ok(low), Ok(high)) if low <= high => Ok(low..=high),
        (Ok(low), Ok(high)) => {
            Err(Problem::new("the port range runs backwards", format!("write `{high}-{low}`")))
        }
        _ => Err(Problem::new(
            format!("{} is not a port", quoted(text)),
            "write a number up to 65535, a range such as `8000-8099`, or `*`",
        )),
    }
}

pub(crate) fn parse_host(text: &str) -> Result<HostPattern, Problem> {
    if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return parse_addresses(inner).map(HostPattern::Addresses);
    }
    match text {
        "" => Err(no_host()),
        "*" => Ok(HostPattern::Any),
        "public" => Ok(HostPattern::Public),
        _ if text.chars().all(|c| c.is_ascii_digit() || "./".contains(c)) => {
            parse_addresses(text).map(HostPattern::Addresses)
        }
        _ => match text.strip_prefix("*.") {
            Some(parent) => parse_name(parent).map(HostPattern::Subdomains),
            None => match parse_name(text)? {
                // Printed, it would read as a socket.
                name if name == "unix" => Err(Problem::new(
                    format!("{} is not a host name", quoted(text)),
                    "for a Unix socket, write `unix:` in lower case",
                )),
                name => Ok(HostPattern::Name(name)),
            },
        },
    }
}

/// One address, or a range in CIDR form.
pub(crate) fn parse_addresses(text: &str) -> Result<IpNet, Problem> {
    let invalid = || {
        Problem::new(
            format!("{} is not an address or a range", quoted(text)),
            "write it like `192.0.2.1`, `10.0.0.0/8` or `fd00::/8`",
        )
    };
    // The standard library refuses leading zeros, which other programs read as octal.
    let address = |text: &str| text.parse::<IpAddr>().map_err(|_| invalid());
    let Some((start, length)) = text.split_once('/') else {
        return Ok(address(text)?.to_canonical().into());
    };
    let length = length.parse().map_err(|_| invalid())?;
    let range = IpNet::new(address(start)?, length).map_err(|_| invalid())?;
    if range != range.trunc() {
        return Err(Problem::new(
            format!("`{range}` does not start at the beginning of its range"),
            format!("write `{}` for the range, or `{start}` for the address", range.trunc()),
        ));
    }
    Ok(range)
}

fn parse_name(text: &str) -> Result<String, Problem> {
    let invalid = |help| Problem::new(format!("{} is not a host name", quoted(text)), help);
    if text.contains('*') {
        return Err(invalid("`*` stands only for the leading labels, as in `*.example.com`"));
    }
    let form = "use letters, digits and `-` between dots, at most 63 a label and 253 in all";
    // No character takes more than four bytes, and encoding a long name is slow.
    if text.len() > 4 * MAX_NAME {
        return Err(invalid(form));
    }
    let ascii = idna::domain_to_ascii(text).map_err(|_| invalid(form))?;
    let name = ascii.strip_suffix('.').unwrap_or(&ascii);
    let is_label = |label: &str| {
        (1..=MAX_LABEL).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    if name.len() > MAX_NAME || !name.split('.').all(is_label) {
        return Err(invalid(form));
    }
    if name == "public" {
        return Err(invalid("write `public`, in lower case, for every public host"));
    }
    // Clients read a name that ends in a number, such as `0x7f.1`, as an address.
    if !matches!(url::Host::parse(name), Ok(url::Host::Domain(_))) {
        return Err(invalid("write an address as four decimal numbers, as in `192.0.2.1`"));
    }
    Ok(name.to_owned())
}
