//! Resolves the names in a parsed condition.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SourceInfo, operators as op};
use regex::RegexBuilder;

use super::{Binary, Macro, Node, Unary, Value, Variable};
use crate::Problem;

const MAX_PATTERN_BYTES: usize = 1 << 20;

const VARIABLES: [(&str, Variable); 5] = [
    ("tool", Variable::Tool),
    ("args", Variable::Args),
    ("server", Variable::Server),
    ("identity", Variable::Identity),
    ("trust", Variable::Trust),
];
const TYPES: [&str; 7] = ["null_type", "bool", "int", "double", "string", "list", "map"];
/// Each function, with an example of its use.
const FUNCTIONS: [(&str, &str); 16] = [
    ("has", "has(args.force)"),
    ("size", "size(args.paths)"),
    ("contains", "args.path.contains(\"..\")"),
    ("startsWith", "tool.startsWith(\"git_\")"),
    ("endsWith", "args.path.endsWith(\".env\")"),
    ("matches", "args.path.matches(\"^/etc/\")"),
    ("lowerAscii", "args.query.lowerAscii()"),
    ("int", "int(args.count)"),
    ("double", "double(args.amount)"),
    ("string", "string(args.id)"),
    ("type", "type(args.path) == string"),
    ("all", "args.paths.all(p, p != \"/\")"),
    ("exists", "args.paths.exists(p, p == \"/\")"),
    ("exists_one", "args.paths.exists_one(p, p == \"/\")"),
    ("filter", "args.paths.filter(p, p != \"/\")"),
    ("map", "args.files.map(f, f.path)"),
];

type Compiled<T = Node> = Result<T, (usize, Problem)>;

pub(super) fn compile(tree: &IdedExpr, places: &SourceInfo) -> Compiled {
    Compiler { places, locals: Vec::new() }.node(tree)
}

struct Compiler<'a> {
    places: &'a SourceInfo,
    locals: Vec<&'a str>,
}

impl<'a> Compiler<'a> {
    fn offset(&self, at: &IdedExpr) -> usize {
        self.places.offset_for(at.id).map_or(0, |(start, _)| start as usize)
    }

    fn unsupported(&self, at: &IdedExpr) -> (usize, Problem) {
        let help = "use null, booleans, signed numbers, strings, lists and maps";
        (self.offset(at), Problem::new("a rule cannot use this kind of value", help))
    }

    fn node(&mut self, at: &'a IdedExpr) -> Compiled {
        match &at.expr {
            Expr::Literal(literal) => Ok(Node::Constant(match literal {
                LiteralValue::Null => Value::Null,
                LiteralValue::Boolean(value) => Value::Bool(*value.inner()),
                LiteralValue::Int(value) => Value::Int(*value.inner()),
                LiteralValue::Double(value) => Value::Double(*value.inner()),
                LiteralValue::String(value) => value.inner().into(),
                LiteralValue::Bytes(_) | LiteralValue::UInt(_) => return Err(self.unsupported(at)),
            })),
            Expr::Ident(name) => self.name(name).map_err(|problem| (self.offset(at), problem)),
            Expr::Select(select) => self.field(Binary::Argument, &select.operand, &select.field),
            Expr::List(list) => {
                let elements = list.elements.iter().map(|element| self.node(element));
                Ok(list_of(elements.collect::<Compiled<_>>()?))
            }
            Expr::Map(map) => {
                let entries = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => self.pair(&entry.key, &entry.value).map(|p| *p),
                    EntryExpr::StructField(_) => Err(self.unsupported(at)),
                });
                entries.collect::<Compiled<_>>().map(Node::Map)
            }
            Expr::Call(call) => self.call(at, call),
            _ => Err(self.unsupported(at)),
        }
    }

    fn name(&self, name: &str) -> Result<Node, Problem> {
        if let Some(index) = self.locals.iter().rposition(|&local| local == name) {
            return Ok(Node::Local(index));
        }
        if let Some(&(_, variable)) = VARIABLES.iter().find(|(known, _)| *known == name) {
            return Ok(Node::Variable(variable));
        }
        if let Some(name) = TYPES.into_iter().find(|&known| known == name) {
            return Ok(Node::Constant(Value::Type(name)));
        }
        let mut known = VARIABLES.map(|(name, _)| name).to_vec();
        known.extend(&self.locals);
        let mut problem = Problem::unknown("variable", name, &known);
        problem.help.push_str(" (text needs quotes, and an argument is `args.NAME`)");
        Err(problem)
    }

    fn pair(&mut self, left: &'a IdedExpr, right: &'a IdedExpr) -> Compiled<Box<[Node; 2]>> {
        Ok(Box::new([self.node(left)?, self.node(right)?]))
    }

    fn field(&mut self, operator: Binary, of: &'a IdedExpr, name: &str) -> Compiled {
        Ok(binary(operator, Box::new([self.node(of)?, Node::Constant(name.into())])))
    }

    fn call(&mut self, at: &IdedExpr, call: &'a CallExpr) -> Compiled {
        let name = call.func_name.as_str();
        let operands: Vec<_> = call.target.as_deref().into_iter().chain(&call.args).collect();
        let is_method = call.target.is_some();
        match (name, &operands[..]) {
            (op::LOGICAL_AND, [left, right]) => self.pair(left, right).map(Node::And),
            (op::LOGICAL_OR, [left, right]) => self.pair(left, right).map(Node::Or),
            (op::CONDITIONAL, [test, yes, no]) => {
                Ok(Node::Conditional(Box::new([self.node(test)?, self.node(yes)?, self.node(no)?])))
            }
            ("has", [IdedExpr { expr: Expr::Select(select), .. }]) if !is_method => {
                self.field(Binary::Has, &select.operand, &select.field)
            }
            ("matches", [text, pattern]) => self.matches(text, pattern),
            (_, [operand]) if let Some(operator) = Unary::named(name, is_method) => {
                Ok(Node::Unary(operator, Box::new(self.node(operand)?)))
            }
            (_, [left, right]) if let Some(operator) = Binary::named(name, is_method) => {
                Ok(binary(operator, self.pair(left, right)?))
            }
            (_, [range, IdedExpr { expr: Expr::Ident(local), .. }, body])
                if is_method && let Some(kind) = macro_named(name) =>
            {
                let range = self.node(range)?;
                self.iterate(kind, range, local, body)
            }
            ("map", [range, IdedExpr { expr: Expr::Ident(local), .. }, test, body])
                if is_method =>
            {
                let range = self.node(range)?;
                let kept = self.iterate(Macro::Filter, range, local, test)?;
                self.iterate(Macro::Map, kept, local, body)
            }
            _ => {
                // The parser places a call at its bracket.
                let bracket = self.offset(at);
                let before = self.places.source.get(..bracket).unwrap_or_default();
                let offset = before.trim_end().strip_suffix(name).map_or(bracket, str::len);
                Err((offset, bad_call(name)))
            }
        }
    }

    fn iterate(
        &mut self,
        kind: Macro,
        range: Node,
        local: &'a str,
        body: &'a IdedExpr,
    ) -> Compiled {
        self.locals.push(local);
        let body = self.node(body)?;
        self.locals.pop();
        Ok(Node::Macro(kind, Box::new([range, body])))
    }

    fn matches(&mut self, text: &'a IdedExpr, pattern: &IdedExpr) -> Compiled {
        let text = self.node(text)?;
        let invalid = |message, help: &str| (self.offset(pattern), Problem::new(message, help));
        let Expr::Literal(LiteralValue::String(written)) = &pattern.expr else {
            return Err(invalid("the pattern is not a string in quotes", "write it out in full"));
        };
        match RegexBuilder::new(written.inner()).size_limit(MAX_PATTERN_BYTES).build() {
            Ok(regex) => Ok(Node::Matches(Box::new(text), regex)),
            Err(regex::Error::Syntax(report)) => {
                let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Err(invalid("the pattern is not a regular expression", cause))
            }
            Err(_) => Err(invalid(
                "the pattern is too large",
                "repeat less, or use ASCII classes such as `[a-z0-9_]` for `\\w`",
            )),
        }
    }
}

fn macro_named(name: &str) -> Option<Macro> {
    Some(match name {
        "all" => Macro::All,
        "exists" => Macro::Exists,
        "exists_one" | "existsOne" => Macro::ExistsOne,
        "filter" => Macro::Filter,
        "map" => Macro::Map,
        _ => return None,
    })
}

fn binary(operator: Binary, operands: Box<[Node; 2]>) -> Node {
    match operator {
        Binary::Argument if is_own_map(&operands[0]) => Node::Binary(Binary::Entry, operands),
        _ => Node::Binary(operator, operands),
    }
}

/// Whether `node` is, or is part of, a map written in the rule, whose keys are not arguments.
fn is_own_map(node: &Node) -> bool {
    matches!(node, Node::Map(_) | Node::Binary(Binary::Entry, _))
}

/// A list of constants is built once.
fn list_of(elements: Vec<Node>) -> Node {
    let constants = elements.iter().map(|element| match element {
        Node::Constant(value) => Some(value.clone()),
        _ => None,
    });
    match constants.collect() {
        Some(values) => Node::Constant(Value::List(values)),
        None => Node::List(elements),
    }
}

fn bad_call(name: &str) -> Problem {
    match FUNCTIONS.iter().find(|(known, _)| *known == name) {
        Some((_, example)) => Problem::new(
            format!("`{name}` is not called this way"),
            format!("write it like `{example}`"),
        ),
        None => Problem::unknown("function", name, &FUNCTIONS.map(|(name, _)| name)),
    }
}
