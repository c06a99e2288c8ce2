//! `[credentials.NAME]`, and `pass_keys`.

use toml_edit::TableLike;

use super::keys;
use super::reader::{Entry, Reader, entries};
use super::section::strings;
use crate::credential::header_name;
use crate::diagnostic::quoted;
use crate::values::variable_name;
use crate::{Credential, PassKeys, Policy, Problem, Service, Sourced};

const MAX_CREDENTIALS: usize = 64;

pub(super) fn credentials(reader: &mut Reader<'_>, entry: Entry<'_>, policy: &mut Policy) {
    let Some(table) = reader.table(entry, "[credentials.NAME]") else { return };
    if table.len() > MAX_CREDENTIALS {
        let message = format!("more than {MAX_CREDENTIALS} credentials");
        return reader.report(entry.key_offset, Problem::new(message, "keep those that it uses"));
    }
    for entry in entries(table) {
        let Some(credential) = reader.check(entry.key_offset, Credential::named(entry.key)) else {
            continue;
        };
        let Some(table) = reader.table(entry, "[credentials.NAME]") else { continue };
        let credential = with_keys(reader, table, credential);
        let has_hosts = !credential.hosts.is_empty() || !credential.default_hosts.is_empty();
        if !has_hosts && credential.held.is_none() && reader.errors.is_empty() {
            let help = "say where the key may go, as in `hosts = [\"api.example.com:443\"]`";
            reader.report(entry.key_offset, Problem::new("`hosts` is missing or empty", help));
        }
        let Sourced { value, origin } = reader.sourced(entry.key_offset, credential);
        policy.add_credential(value, origin);
    }
}

fn with_keys(reader: &mut Reader<'_>, table: &dyn TableLike, mut own: Credential) -> Credential {
    let text = |text: &str| Ok(text.to_owned());
    for entry in entries(table) {
        match entry.key {
            "hosts" => own.hosts = one_or_more(reader, entry, Service::parse_exact),
            "default_hosts" => own.default_hosts = one_or_more(reader, entry, Service::parse_exact),
            "header" => own.headers = one_or_more(reader, entry, header_name),
            "query" => own.query = one_or_more(reader, entry, text),
            "option" => own.options = one_or_more(reader, entry, option),
            "when" => {
                let choice = reader.choice(entry, &[("call", false), ("always", true)]);
                own.is_always = choice.is_some_and(|it| it.value);
            }
            "grant" => own.grants = reader.boolean(entry).is_none_or(|it| it.value),
            "held" => own.held = reader.scalar(entry, text).map(|it| it.value),
            key => reader.report(entry.key_offset, Problem::unknown("key", key, keys::CREDENTIAL)),
        }
    }
    own
}

fn option(text: &str) -> Result<String, Problem> {
    let is_option = text.starts_with('-') && variable_name(text).is_ok();
    is_option.then(|| text.to_owned()).ok_or_else(|| {
        Problem::new(format!("{} is not an option", quoted(text)), "write it like `--api-key`")
    })
}

fn one_or_more<T>(
    reader: &mut Reader<'_>,
    entry: Entry<'_>,
    parse: impl Fn(&str) -> Result<T, Problem>,
) -> Vec<T> {
    let all = match entry.item.is_array() {
        true => strings(reader, entry, parse),
        false => Vec::from_iter(reader.scalar(entry, parse)),
    };
    all.into_iter().map(|it| it.value).collect()
}

pub(super) fn pass_keys(reader: &mut Reader<'_>, entry: Entry<'_>) -> Option<Sourced<PassKeys>> {
    let setting =
        |text: &str| variable_name(text.split('=').next().unwrap_or(text)).map(|_| text.to_owned());
    let value = match entry.item.is_array() {
        true => PassKeys::With(one_or_more(reader, entry, setting)),
        false if reader.boolean(entry)?.value => PassKeys::Always,
        false => PassKeys::Never,
    };
    Some(reader.sourced(entry.value_offset(), value))
}
