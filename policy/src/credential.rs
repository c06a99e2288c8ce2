//! A key that the server gets only a placeholder for.

use crate::diagnostic::quoted;
use crate::values::variable_name;
use crate::{Origin, Policy, Problem, Section, Service, Sourced};

#[derive(Clone, Debug, PartialEq)]
pub struct Credential {
    /// The variable's.
    pub name: String,
    /// Options of the server's that give the same key, such as `--api-key`.
    pub options: Vec<String>,
    pub hosts: Vec<Service>,
    /// For when `hosts` comes to none.
    pub default_hosts: Vec<Service>,
    /// Its places in a request. Headers are in lower case.
    pub headers: Vec<String>,
    pub query: Vec<String>,
    /// It works between calls too.
    pub is_always: bool,
    /// It also passes the variable on, and opens the hosts.
    pub grants: bool,
    /// Why the server has to have the key itself.
    pub held: Option<String>,
}

/// When no TLS is ended, so that the server holds its keys.
#[derive(Clone, Debug, PartialEq)]
pub enum PassKeys {
    Never,
    Always,
    /// If it is given one of these, each `NAME` or `NAME=value`.
    With(Vec<String>),
}

impl Credential {
    pub(crate) fn named(name: &str) -> Result<Self, Problem> {
        let (options, hosts, default_hosts, headers, query, is_always, held) = Default::default();
        let name = variable_name(name)?;
        Ok(Self {
            name,
            options,
            hosts,
            default_hosts,
            headers,
            query,
            is_always,
            grants: true,
            held,
        })
    }

    /// `NAME=HOST:PORT`, and after commas more hosts, `header=NAME`, `query=NAME` or `when=always`.
    pub fn parse_flag(text: &str) -> Result<Self, Problem> {
        let help = "write the variable's name and its host, as in `API_TOKEN=api.example.com:443`";
        // What follows `=` may be the key itself, so no error repeats it.
        let invalid = || Problem::new("that is not `NAME=HOST:PORT`", help);
        let (name, rest) = text.split_once('=').ok_or_else(invalid)?;
        let mut credential = Self::named(name).map_err(|_| invalid())?;
        for part in rest.split(',') {
            match part.split_once('=') {
                Some(("header", name)) => credential.headers.push(header_name(name)?),
                Some(("query", name)) => credential.query.push(name.into()),
                Some(("when", "always")) => credential.is_always = true,
                None if part.contains(':') => {
                    credential.hosts.push(Service::parse_exact(part).map_err(|_| invalid())?);
                }
                _ => return Err(invalid()),
            }
        }
        if credential.hosts.is_empty() { Err(invalid()) } else { Ok(credential) }
    }
}

pub(crate) fn header_name(text: &str) -> Result<String, Problem> {
    let name = text.to_ascii_lowercase();
    let is_token = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    if name.is_empty() || !is_token || name == "host" {
        let help = "write the name alone, as in `X-Api-Key`";
        return Err(Problem::new(format!("{} is no header for a key", quoted(text)), help));
    }
    Ok(name)
}

impl Policy {
    /// It takes the place of any other of its name.
    pub fn add_credential(&mut self, mut credential: Credential, origin: Origin) {
        if credential.headers.is_empty() && credential.query.is_empty() {
            credential.headers.push("authorization".into());
        }
        if credential.grants {
            let env = vec![Sourced { value: credential.name.clone(), origin: origin.clone() }];
            self.sections.push(Section { env, is_addition: true, ..Section::default() });
        }
        self.credentials.retain(|other| other.value.name != credential.name);
        self.credentials.push(Sourced { value: credential, origin });
    }
}
