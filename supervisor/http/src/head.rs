//! What a request asks for, in the terms of an `http` rule, and where a response points.

use graphql_parser::query::{Definition, OperationDefinition, parse_query};
use hyper::header::{self, HeaderMap};
use hyper::http::uri::Authority;
use hyper::http::{request, response};
use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use url::{Url, form_urlencoded};

use crate::messages::{Connection, Flaw};

const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const REROUTES: [&str; 5] =
    ["x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-host", "x-forwarded-prefix"];
/// Rails, Laravel and others take the method from this parameter.
const METHOD_FIELD: &str = "_method";
/// Stands for a method that cannot be known, which only `*` covers.
const ANY_METHOD: &str = "?";
const MAX_LINKS: usize = 8;

pub fn flaw_of(head: &request::Parts, connection: &Connection) -> Option<Flaw> {
    let is_own = |named: &Authority| {
        let host = named.host().trim_matches(['[', ']']).trim_end_matches('.');
        connection.names.iter().any(|name| name.eq_ignore_ascii_case(host))
            && named.port_u16().is_none_or(|port| port == connection.port)
            && !named.as_str().contains('@')
    };
    let host = head.headers.get(header::HOST).map(|it| Authority::try_from(it.as_bytes()));
    let methods = overrides(head, &[], true).into_iter().chain([method_of(head)]);
    if methods.into_iter().any(|it| matches!(&*it, "TRACE" | "TRACK" | "CONNECT")) {
        Some(Flaw::Method)
    } else if host.is_some_and(|host| !host.is_ok_and(|it| is_own(&it)))
        || head.uri.authority().is_some_and(|it| !is_own(it))
    {
        Some(Flaw::OtherHost)
    } else {
        (!head.uri.path().starts_with('/')).then_some(Flaw::Ambiguous)
    }
}

pub fn method_of(head: &request::Parts) -> String {
    head.method.as_str().to_ascii_uppercase()
}

/// Without `.` and `..`, however their dots are written.
pub fn normalised(path: &str) -> String {
    let mut kept = Vec::new();
    let mut ends_in_dots = false;
    for segment in path.split('/').skip(1) {
        let dots = segment.to_ascii_lowercase().replace("%2e", ".");
        ends_in_dots = matches!(&*dots, "." | "..");
        match &*dots {
            "." => {}
            ".." => _ = kept.pop(),
            _ => kept.push(segment),
        }
    }
    kept.extend(ends_in_dots.then_some(""));
    format!("/{}", kept.join("/"))
}

fn named<'a>(headers: &'a HeaderMap, names: &'a [&str]) -> impl Iterator<Item = &'a [u8]> {
    let own = headers.iter().filter(|(name, _)| names.contains(&&*name.as_str().replace('_', "-")));
    own.map(|(_, value)| value.as_bytes())
}

pub fn is_rerouted(head: &request::Parts) -> bool {
    named(&head.headers, &REROUTES).next().is_some()
}

/// Empty if it has none, and `?` if it has several.
pub fn media_type(headers: &HeaderMap) -> String {
    match Vec::from_iter(named(headers, &["content-type"]))[..] {
        [] => String::new(),
        [only] => {
            let only = only.split(|it| b";,".contains(it)).next().unwrap_or_default();
            String::from_utf8_lossy(only.trim_ascii()).to_ascii_lowercase()
        }
        _ => "?".into(),
    }
}

/// `body` is its start, unless it `is_whole`.
pub fn overrides(head: &request::Parts, body: &[u8], is_whole: bool) -> Vec<String> {
    let in_form = |form: &[u8]| {
        let fields = form.split(|byte| *byte == b';').flat_map(form_urlencoded::parse);
        let fields = fields.filter(|(name, _)| name.trim_matches([' ', '[', ']']) == METHOD_FIELD);
        Vec::from_iter(fields.map(|(_, value)| value.into_owned()))
    };
    let mut found = in_form(head.uri.query().unwrap_or_default().as_bytes());
    found.extend(named(&head.headers, &OVERRIDES).map(|it| String::from_utf8_lossy(it).into()));
    match (&*method_of(head), &*media_type(&head.headers)) {
        ("POST", "" | "?" | "application/x-www-form-urlencoded") => {
            found.extend(in_form(body).into_iter().chain((!is_whole).then(|| ANY_METHOD.into())));
        }
        ("POST", kind) if kind.starts_with("multipart/") => {
            let is_field =
                |at: usize| body[..at].ends_with(b"name=") || body[..at].ends_with(b"name=\"");
            let has_field = memchr::memmem::find_iter(body, METHOD_FIELD).any(is_field);
            found.extend(has_field.then(|| ANY_METHOD.into()));
        }
        _ => {}
    }
    let is_word = |it: &String| it.len() <= 16 && it.bytes().all(|it| it.is_ascii_alphabetic());
    let method =
        |it: String| if is_word(&it) { it.to_ascii_uppercase() } else { ANY_METHOD.into() };
    let mut found = Vec::from_iter(found.into_iter().map(method));
    found.sort_unstable();
    found.dedup();
    if found.len() > 4 { vec![ANY_METHOD.into()] } else { found }
}

/// Any other member, such as a stored query's ID, could stand for a mutation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Operation {
    query: String,
    #[serde(default, rename = "variables")]
    _variables: IgnoredAny,
    #[serde(default, rename = "operationName")]
    _name: IgnoredAny,
}

/// Whether this whole body is GraphQL that changes nothing.
pub fn is_query(head: &request::Parts, body: &[u8]) -> bool {
    // Some frameworks let the URL's parameters replace the body's.
    let is_plain = head.method == Method::POST
        && head.uri.query().is_none()
        && media_type(&head.headers) == "application/json"
        && !head.headers.contains_key(header::CONTENT_ENCODING);
    let operations = match body.trim_ascii_start().first() {
        Some(b'{') if is_plain => serde_json::from_slice(body).map(|one| vec![one]),
        Some(b'[') if is_plain => serde_json::from_slice(body),
        _ => return false,
    };
    let reads = |definition: &Definition<'_, &str>| {
        use OperationDefinition::{Mutation, Subscription};
        !matches!(definition, Definition::Operation(Mutation(_) | Subscription(_)))
    };
    operations.is_ok_and(|all: Vec<Operation>| {
        all.iter().all(|it| parse_query(&it.query).is_ok_and(|it| it.definitions.iter().all(reads)))
    })
}

/// The paths on this host of further pages, and of the place that a resource has moved to.
pub fn links(head: &response::Parts, asked: &Url, connection: &Connection) -> Vec<String> {
    let texts = |name| head.headers.get_all(name).iter().filter_map(|it| it.to_str().ok());
    let has_moved = matches!(
        head.status,
        StatusCode::MOVED_PERMANENTLY
            | StatusCode::TEMPORARY_REDIRECT
            | StatusCode::PERMANENT_REDIRECT
    );
    let pages =
        texts(header::LINK).flat_map(|it| it.split('<').filter_map(|it| it.split_once('>')));
    let is_page = |(_, details): &(&str, &str)| {
        let relation = details.split_once("rel=").map_or("", |it| it.1).trim_start_matches('"');
        ["next", "prev", "first", "last"].iter().any(|it| relation.starts_with(it))
    };
    let pages = pages.filter(is_page).map(|(url, _)| url).filter(|_| head.status.is_success());
    let all = pages.chain(texts(header::LOCATION).filter(|_| has_moved));
    let is_own = |url: &Url| {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        connection.names.iter().any(|name| name == host)
            && url.port_or_known_default() == Some(connection.port)
    };
    let own = all.filter_map(|it| asked.join(it).ok()).filter(is_own);
    own.map(|url| url.path().into()).take(MAX_LINKS).collect()
}
