//! Puts real keys into a request's head, each in its own place, and takes them out of a response's.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::ext::ReasonPhrase;
use hyper::header::{HeaderMap, HeaderValue};
use hyper::http::{request, response};
use mcpbox_mask::wire::Search;
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::Error;
use crate::messages::Key;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Keys {
    all: Vec<Key>,
    /// It replaces each with its mask.
    pub real: Search,
    pub masks: Search,
    pub placeholders: Search,
}

impl Keys {
    pub fn new(all: Vec<Key>) -> anyhow::Result<Self> {
        let secrets = all.iter().enumerate().flat_map(|(at, key)| {
            let secrets = key.secrets.iter();
            secrets
                .filter_map(move |it| Some((at, &*it.real, &*it.placeholder, it.mask.as_deref()?)))
        });
        let real = Search::new(secrets.clone().map(|(at, real, _, mask)| (at, real, mask)))?;
        let masks = Search::new(secrets.clone().map(|(at, _, _, mask)| (at, mask, mask)))?;
        let placeholders = Search::new(secrets.map(|(at, _, own, _)| (at, own, own)))?;
        Ok(Self { all, real, masks, placeholders })
    }

    /// Tries the keys with these indices, and gives those that the request now carries.
    pub fn inject(&self, head: &mut request::Parts, own: &[usize]) -> Result<Vec<usize>, Error> {
        let mut carried = Vec::new();
        for (at, key) in own.iter().filter_map(|at| Some((*at, self.all.get(*at)?))) {
            let mut is_carried = false;
            for name in &key.headers {
                let Some(value) = head.headers.get_mut(name) else { continue };
                let real =
                    with_real(key, value.as_bytes()).or_else(|| in_basic(key, value.as_bytes()));
                if let Some(real) = real {
                    (*value, is_carried) = (HeaderValue::from_bytes(&real)?, true);
                }
            }
            if let Some(query) = head.uri.query().and_then(|query| in_query(key, query)) {
                (head.uri, is_carried) = (format!("{}?{query}", head.uri.path()).parse()?, true);
            }
            carried.extend(is_carried.then_some(at));
        }
        Ok(carried)
    }

    /// Gives the keys that it held.
    pub fn scrub(&self, head: &mut response::Parts) -> Vec<usize> {
        let reason = head.extensions.get::<ReasonPhrase>();
        let in_reason = reason.and_then(|it| self.real.find(it.as_bytes()));
        in_reason.inspect(|_| _ = head.extensions.remove::<ReasonPhrase>());
        in_reason.into_iter().chain(self.scrub_headers(&mut head.headers)).collect()
    }

    pub fn scrub_headers(&self, headers: &mut HeaderMap) -> Vec<usize> {
        let mut found = Vec::new();
        for (at, key) in self.all.iter().enumerate() {
            for secret in key.secrets.iter().filter(|it| it.mask.is_some()) {
                let real = secret.real.to_ascii_lowercase();
                while let Some(name) =
                    headers.keys().find(|it| it.as_str().contains(&real)).cloned()
                {
                    headers.remove(name);
                    found.push(at);
                }
            }
        }
        for value in headers.values_mut().filter(|it| self.real.find(it.as_bytes()).is_some()) {
            let mut bytes = value.as_bytes().to_vec();
            found.extend(self.real.replace(&mut bytes));
            *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static(""));
        }
        found
    }
}

/// The first value of `search` in a request's head, and where it is.
pub fn find_in(search: &Search, head: &request::Parts) -> Option<(usize, String)> {
    let in_url = [("path", head.uri.path()), ("query", head.uri.query().unwrap_or_default())];
    let in_url = in_url.into_iter().find_map(|(place, text)| {
        Some((search.find(&Vec::from_iter(percent_decode_str(text)))?, place.into()))
    });
    in_url.or_else(|| {
        let mut headers = head.headers.iter();
        headers.find_map(|(name, value)| {
            Some((search.find(value.as_bytes())?, format!("header {name}")))
        })
    })
}

/// A link that an API gave with the key in it has the mask there, so that counts too.
fn with_real(key: &Key, text: &[u8]) -> Option<Vec<u8>> {
    key.secrets.iter().find_map(|secret| {
        let mut stand_ins = [&secret.placeholder].into_iter().chain(&secret.mask);
        let (at, length) =
            stand_ins.find_map(|it| Some((memmem::find(text, it.as_bytes())?, it.len())))?;
        Some([&text[..at], secret.real.as_bytes(), &text[at + length..]].concat())
    })
}

fn in_basic(key: &Key, value: &[u8]) -> Option<Vec<u8>> {
    let (scheme, login) =
        value.split_at_checked(6).filter(|it| it.0.eq_ignore_ascii_case(b"basic "))?;
    let login = with_real(key, &STANDARD.decode(login.trim_ascii()).ok()?)?;
    Some([scheme, STANDARD.encode(login).as_bytes()].concat())
}

fn in_query(key: &Key, query: &str) -> Option<String> {
    let mut pairs = Vec::from_iter(query.split('&').map(String::from));
    let (at, pair) = pairs.iter().enumerate().find_map(|(at, pair)| {
        let (name, value) = pair.split_once('=')?;
        let is_own = key.query.iter().any(|own| percent_decode_str(name).eq(own.bytes()));
        let real = with_real(key, &Vec::from_iter(percent_decode_str(value))).filter(|_| is_own)?;
        Some((at, format!("{name}={}", percent_encode(&real, RESERVED))))
    })?;
    pairs[at] = pair;
    Some(pairs.join("&"))
}
