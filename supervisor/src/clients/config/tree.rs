//! One tree for JSON, TOML and YAML, in which each value knows its bytes.

use std::ops::Range;

use super::{json, toml, yaml};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Json,
    Toml,
    Yaml,
}

pub struct Document {
    pub text: String,
    pub syntax: Syntax,
    pub root: Node,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Range<usize>,
    pub value: Value,
    /// A list or map in brackets, whose parts commas divide. Otherwise lines do.
    pub is_bracketed: bool,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// A string, or the spelling of a number, boolean or date.
    Scalar(String),
    List(Vec<Node>),
    /// In the file's order, with any repeated keys.
    Map(Vec<Member>),
}

#[derive(Clone, Debug)]
pub struct Member {
    pub key: String,
    pub key_span: Range<usize>,
    pub node: Node,
}

pub struct Fault {
    pub offset: usize,
    pub message: String,
}

impl Member {
    /// From the end of its key to the end of its value.
    pub fn after_key(&self) -> Range<usize> {
        self.key_span.end..self.node.span.end
    }
}

impl Node {
    pub fn new(span: Range<usize>, value: Value) -> Self {
        Self { span, value, is_bracketed: false }
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Scalar(text) = &self.value { Some(text) } else { None }
    }

    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn members(&self) -> &[Member] {
        if let Value::Map(members) = &self.value { members } else { &[] }
    }

    /// The last of that key, which is the one that clients use.
    pub fn member(&self, key: &str) -> Option<&Member> {
        self.members().iter().rfind(|member| member.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.member(key).map(|member| &member.node)
    }

    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }
}

/// The contents decide the syntax. The extension only settles what could be JSON or YAML.
pub fn parse(text: &str, extension: &str) -> Result<(Syntax, Node), Fault> {
    let mut lines = text.lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
    let is_assignment = first.split_once('=').is_some_and(|(key, _)| !key.contains(':'));
    let as_json = || json::parse(text).map(|root| (Syntax::Json, root));
    let as_yaml = || yaml::parse(text).map(|root| (Syntax::Yaml, root));
    if first.starts_with(['{', '/']) || (first.starts_with('"') && extension.starts_with("json")) {
        let may_be_yaml = matches!(extension, "yaml" | "yml");
        as_json().or_else(|fault| if may_be_yaml { as_yaml() } else { Err(fault) })
    } else if first.starts_with('[') || is_assignment {
        let as_toml = toml::parse(text).map(|root| (Syntax::Toml, root));
        as_toml.or_else(|fault| as_json().map_err(|_| fault))
    } else {
        as_yaml()
    }
}
