//! YAML, as a tree. An alias or a merge becomes a copy, whose spans lie at the anchor.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Span, StrInput};

use super::tree::{Fault, Member, Node, Value};

const MAX_DEPTH: usize = 64;
/// The memory that copies may take, since aliases of aliases grow exponentially.
const MAX_COPIED: usize = 16 << 20;

pub fn parse(text: &str) -> Result<Node, Fault> {
    let parser = Parser::new_from_str(text);
    let offsets = text.char_indices().map(|(at, _)| at).collect();
    let mut reader = Reader { text, parser, offsets, anchors: HashMap::new(), copied: 0 };
    let mut root = Node::new(0..0, Value::Null);
    loop {
        let (event, span) = reader.next()?;
        match event {
            Event::StreamEnd => return Ok(root),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => continue,
            _ => {}
        }
        let node = reader.node(event, span, 0)?;
        match node.value {
            Value::Null => {}
            Value::Scalar(_) => return Err(reader.fault(span, "this is no JSON, TOML or YAML")),
            _ if root.is_null() => root = node,
            _ => return Err(reader.fault(span, "a config holds one YAML document, not two")),
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// Each character's first byte: the parser counts characters.
    offsets: Vec<usize>,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

impl<'a> Reader<'a> {
    fn offset(&self, marker: &Marker) -> usize {
        self.offsets.get(marker.index()).copied().unwrap_or(self.text.len())
    }

    fn source(&self, span: Range<usize>) -> &'a str {
        self.text.get(span.start..span.end).unwrap_or_default()
    }

    fn fault(&self, span: Span, message: &str) -> Fault {
        Fault { offset: self.offset(&span.start), message: message.into() }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Fault> {
        let next = self.parser.next_event().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        next.map_err(|error| Fault {
            offset: self.offset(error.marker()),
            message: format!("invalid YAML: {}", error.info()),
        })
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, Fault> {
        if depth > MAX_DEPTH {
            return Err(self.fault(span, "this is nested deeper than the limit of 64"));
        }
        let start = self.offset(&span.start);
        let bytes = start..self.offset(&span.end).max(start);
        let (anchor, node) = match event {
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                let node = node.ok_or_else(|| self.fault(span, "this alias holds itself"))?;
                self.count_copy(&node, span, depth)?;
                return Ok(Node { span: bytes, ..node });
            }
            Event::Scalar(text, style, anchor, _) => {
                let is_null = style == ScalarStyle::Plain
                    && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let length = if is_null && text.is_empty() { 0 } else { self.length(bytes, style) };
                let value = if is_null { Value::Null } else { Value::Scalar(text.into_owned()) };
                (anchor, Node::new(start..start + length, value))
            }
            Event::SequenceStart(anchor, _) => (anchor, self.collection(start, false, depth)?),
            Event::MappingStart(anchor, _) => (anchor, self.collection(start, true, depth)?),
            _ => return Err(self.fault(span, "invalid YAML: a value is missing")),
        };
        if anchor != 0 {
            self.count_copy(&node, span, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    /// The parser's span of a quoted scalar runs on over blanks and a comment.
    fn length(&self, span: Range<usize>, style: ScalarStyle) -> usize {
        let source = self.source(span);
        let (quote, escape) = match style {
            ScalarStyle::SingleQuoted => ('\'', '\''),
            ScalarStyle::DoubleQuoted => ('"', '\\'),
            _ => return source.trim_end().len(),
        };
        let mut inside = source.char_indices().skip_while(|&(_, c)| c != quote).skip(1).peekable();
        while let Some((at, character)) = inside.next() {
            let is_escape = character == escape
                && inside.next_if(|&(_, next)| escape != quote || next == quote).is_some();
            if character == quote && !is_escape {
                return at + 1;
            }
        }
        source.len()
    }

    fn collection(&mut self, start: usize, is_map: bool, depth: usize) -> Result<Node, Fault> {
        let mut nodes = Vec::new();
        let closer = loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, span) => break span,
                (event, span) => nodes.push(self.node(event, span, depth + 1)?),
            }
        };
        let closer = self.offset(&closer.start)..self.offset(&closer.end);
        let is_bracketed = self.source(closer.clone()).starts_with([']', '}']);
        let last = nodes.last().map_or(start, |last| last.span.end);
        let end = if is_bracketed { closer.start + 1 } else { last };
        let value = if is_map { Value::Map(self.members(nodes)) } else { Value::List(nodes) };
        Ok(Node { span: start..end.max(start), value, is_bracketed })
    }

    fn members(&self, nodes: Vec<Node>) -> Vec<Member> {
        let (mut members, mut merged) = (Vec::new(), Vec::new());
        let mut nodes = nodes.into_iter();
        while let (Some(key), Some(mut node)) = (nodes.next(), nodes.next()) {
            if node.is_null() && node.span.is_empty() {
                // The parser puts a missing value at whatever follows.
                let rest = self.source(key.span.end..self.text.len());
                let after_colon = rest.trim_start().strip_prefix(':').unwrap_or(rest);
                let at = key.span.end + rest.len() - after_colon.len();
                node.span = at..at;
            }
            match key.text().unwrap_or_default() {
                "<<" => {
                    let maps = node.items().iter().chain([&node]);
                    merged.extend(maps.flat_map(Node::members).cloned());
                }
                name => members.push(Member { key: name.into(), key_span: key.span.clone(), node }),
            }
        }
        let mut keys: HashSet<_> = members.iter().map(|member| member.key.clone()).collect();
        members.extend(merged.into_iter().filter(|member| keys.insert(member.key.clone())));
        members
    }

    fn count_copy(&mut self, node: &Node, span: Span, depth: usize) -> Result<(), Fault> {
        self.copied += size_of::<Member>() + node.text().map_or(0, str::len);
        self.copied += node.members().iter().map(|member| member.key.len()).sum::<usize>();
        if self.copied > MAX_COPIED || depth > MAX_DEPTH {
            return Err(self.fault(span, "the aliases pass the limit of 16 MiB or 64 levels"));
        }
        let mut parts = node.items().iter().chain(node.members().iter().map(|it| &it.node));
        parts.try_for_each(|part| self.count_copy(part, span, depth + 1))
    }
}
