//! An entry of `http`: which requests it is about.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::diagnostic::quoted;
use crate::values::argument_path;
use crate::{Problem, Service};

/// In a rule, it stands for a POST of GraphQL queries.
pub const GRAPHQL: &str = "GRAPHQL";

const MAX_RULE_BYTES: usize = 4096;
/// What has a meaning in a rule's path.
const SPECIAL: &AsciiSet = &CONTROLS.add(b' ').add(b'*').add(b'{').add(b'}').add(b'$').add(b'?');

#[derive(Clone, Debug, PartialEq)]
pub struct HttpRule {
    /// Empty for `*`.
    methods: Vec<String>,
    /// Absent for the hosts of the policy's credentials.
    pub service: Option<Service>,
    path: Vec<Segment>,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    Text(Vec<u8>),
    /// `*`
    Any,
    /// `{*}`, which may also hold encoded slashes.
    AnyName,
    /// `**`
    Rest,
    /// `{NAME}`, perhaps with text on either side.
    Argument {
        before: Vec<u8>,
        keys: Vec<String>,
        after: Vec<u8>,
    },
    /// `{NAME**}`
    Spanning(Vec<String>),
}

/// Gives a call's values at a dotted path.
pub type Arguments<'a> = &'a dyn Fn(&[String]) -> Vec<String>;

/// A request's path, split and decoded.
#[derive(Clone, Debug, PartialEq)]
pub struct HttpPath(Vec<Vec<u8>>);

impl HttpPath {
    /// `None` if an API could take it to lead elsewhere than it seems to.
    pub fn parse(raw: &str) -> Option<Self> {
        let raw = raw.strip_prefix('/')?;
        let raw = raw.strip_suffix('/').unwrap_or(raw);
        let segments = Vec::from_iter(raw.split('/').filter(|_| !raw.is_empty()).map(decoded));
        let is_plain = |segment: &Vec<u8>| {
            let segment = fully_decoded(segment);
            let mut parts = segment.split(|byte| b"/\\;?#".contains(byte));
            !segment.iter().any(u8::is_ascii_control) && parts.all(|it| it.trim_ascii() != b"..")
        };
        segments.iter().all(is_plain).then_some(Self(segments))
    }

    /// A raw path as a rule names it, and nothing else.
    pub fn spelled(raw: &str) -> String {
        utf8_percent_encode(raw, SPECIAL).to_string()
    }
}

fn decoded(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

/// Each proxy in front of an API may undo one layer.
fn fully_decoded(segment: &[u8]) -> Vec<u8> {
    (0..3).fold(segment.into(), |bytes, _| percent_encoding::percent_decode(&bytes).collect())
}

impl HttpRule {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = |what: &str, help| Problem::new(format!("{} {what}", quoted(text)), help);
        let form = "write a method, a host and a path, as in `GET api.example.com/items/{id}`";
        let words = Vec::from_iter(text.split_whitespace());
        let (&[methods, target], true) = (&words[..], text.len() <= MAX_RULE_BYTES) else {
            return Err(invalid("is not a request", form));
        };
        let methods = Vec::from_iter(methods.split(',').filter(|_| methods != "*"));
        if !methods.iter().all(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphabetic()))
        {
            return Err(invalid(
                "has no method",
                "start with `GET`, `PUT,DELETE`, `GRAPHQL` or `*`",
            ));
        }
        let after_scheme = target.find("://").filter(|at| !target[..*at].contains('/'));
        let from = after_scheme.map_or(0, |at| at + 3);
        let Some(at) = target[from..].find('/') else {
            return Err(invalid("has no path", "add `/**` for every path of that host"));
        };
        let (host, path) = target.split_at(from + at);
        if path.contains(['?', '#']) {
            return Err(invalid("has a query", "remove it: a rule covers its path with any query"));
        }
        let path = path[1..].strip_suffix('/').unwrap_or(&path[1..]);
        let path = path.split('/').filter(|_| !path.is_empty()).map(Segment::parse);
        let path = path.collect::<Result<Vec<_>, _>>()?;
        if path.iter().rev().skip(1).any(|segment| *segment == Segment::Rest) {
            return Err(invalid("goes on after `**`", "write `*` for one segment"));
        }
        Ok(Self {
            methods: methods.iter().map(|it| it.to_ascii_uppercase()).collect(),
            service: (!host.is_empty()).then(|| Service::parse(host)).transpose()?,
            path,
            text: words.join(" "),
        })
    }

    pub fn has_arguments(&self) -> bool {
        self.path.iter().any(|it| matches!(it, Segment::Argument { .. } | Segment::Spanning(_)))
    }

    /// `method` is in capitals. `is_query` says that the request is a POST of GraphQL queries alone.
    pub fn has_method(&self, method: &str, is_query: bool) -> bool {
        let covers = |own: &String| match &**own {
            GRAPHQL => is_query && method == "POST",
            "GET" => matches!(method, "GET" | "HEAD"),
            own => own == method,
        };
        self.methods.is_empty() || self.methods.iter().any(covers)
    }

    /// `base` is the path of the service's URL. The rule's own begins beneath it, or within it
    /// where both have the same segment, as with `/gitlab/api/v4` and `/api/graphql`.
    pub fn has_path(&self, path: &HttpPath, base: &[String], arguments: Arguments<'_>) -> bool {
        let is_own =
            |it: &Vec<u8>| matches!(self.path.first(), Some(Segment::Text(own)) if own == it);
        let above = Vec::from_iter(base.iter().map(|it| decoded(it)).take_while(|it| !is_own(it)));
        path.0.strip_prefix(&above[..]).is_some_and(|rest| matches(&self.path, rest, arguments))
    }
}

fn matches(pattern: &[Segment], path: &[Vec<u8>], arguments: Arguments<'_>) -> bool {
    // Servers differ in whether they take an argument to be encoded already.
    let values = |keys: &[String]| {
        arguments(keys).into_iter().flat_map(|value| [decoded(&value), value.into_bytes()])
    };
    let Some((first, pattern)) = pattern.split_first() else { return path.is_empty() };
    let fits = match (first, path.first()) {
        (Segment::Rest, _) => return true,
        (Segment::Spanning(keys), _) => {
            let mut rests = Vec::from_iter(values(keys).filter_map(|it| after_value(path, &it)));
            rests.sort_by_key(|rest| rest.len());
            rests.dedup();
            return rests.into_iter().any(|rest| matches(pattern, rest, arguments));
        }
        (_, None) => false,
        (Segment::Text(text), Some(segment)) => text == segment,
        (_, Some(segment)) if segment.is_empty() => false,
        (Segment::AnyName, _) => true,
        (Segment::Any, Some(segment)) => {
            !fully_decoded(segment).iter().any(|byte| b"/\\?#".contains(byte))
        }
        (Segment::Argument { before, keys, after }, Some(segment)) => {
            let own = segment.strip_prefix(&before[..]).and_then(|it| it.strip_suffix(&after[..]));
            values(keys).any(|value| own == Some(&value))
        }
    };
    fits && matches(pattern, &path[1..], arguments)
}

/// The rest of `path`, if it starts with the parts of `value`.
fn after_value<'a>(mut path: &'a [Vec<u8>], value: &[u8]) -> Option<&'a [Vec<u8>]> {
    fn parts(text: &[u8]) -> Vec<&[u8]> {
        text.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect()
    }
    let all = parts(value);
    let mut wanted = &all[..];
    while let Some((segment, rest)) = path.split_first() {
        let own = parts(segment);
        if wanted.is_empty() && !own.is_empty() {
            break;
        }
        (wanted, path) = (wanted.strip_prefix(&own[..])?, rest);
    }
    wanted.is_empty().then_some(path)
}

impl Segment {
    fn parse(text: &str) -> Result<Self, Problem> {
        let literal = |part: &str| match part.contains(['*', '{', '}', '$']) {
            true => Err(Problem::new(
                format!("{} is not a segment of a path", quoted(text)),
                "write text, `*`, `**`, `{NAME}` or `{NAME**}`, and `%2A` or `%24` for a star or a dollar",
            )),
            false => Ok(decoded(part)),
        };
        let named = text.split_once('{').and_then(|(start, it)| Some((start, it.split_once('}')?)));
        Ok(match (text, named) {
            ("*", _) => Self::Any,
            ("**", _) => Self::Rest,
            ("{*}", _) => Self::AnyName,
            (_, Some(("", (name, "")))) if name.ends_with("**") => {
                Self::Spanning(argument_path(&name[..name.len() - 2])?)
            }
            (_, Some((before, (name, after)))) => Self::Argument {
                before: literal(before)?,
                keys: argument_path(name)?,
                after: literal(after)?,
            },
            (_, None) => Self::Text(literal(text)?),
        })
    }
}
