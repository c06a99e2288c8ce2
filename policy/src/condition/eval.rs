//! Evaluates conditions for one call.

use std::borrow::Cow;

use super::value::{Budget, Fault, Value};
use super::{Condition, Macro, Node, Variable, json};
use crate::ToolCall;

/// Shared by the rules of one decision, so that the arguments are read at most once.
pub(crate) struct Evaluator<'a> {
    tool: &'a str,
    call: Option<&'a ToolCall<'a>>,
    /// By [`Variable`], each made when it is first needed.
    variables: [Option<Result<Value, Fault>>; 5],
    locals: Vec<Value>,
    budget: Budget,
}

impl<'a> Evaluator<'a> {
    /// Without a `call`, every variable but `tool` is [`Fault::Unknown`].
    pub fn new(tool: &'a str, call: Option<&'a ToolCall<'a>>) -> Self {
        Self {
            tool,
            call,
            variables: Default::default(),
            locals: Vec::new(),
            budget: Budget::new(),
        }
    }

    pub fn holds(&mut self, condition: &Condition) -> Result<bool, Fault> {
        self.truth(&condition.root)
    }

    fn truth(&mut self, node: &Node) -> Result<bool, Fault> {
        match self.value(node)? {
            Value::Bool(truth) => Ok(truth),
            other => Err(Fault::NotBoolean(other.type_name())),
        }
    }

    fn value(&mut self, node: &Node) -> Result<Value, Fault> {
        self.budget.spend(1)?;
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Variable(variable) => self.variable(*variable),
            Node::Local(index) => Ok(self.locals[*index].clone()),
            Node::List(elements) => {
                let values = elements.iter().map(|element| self.value(element));
                values.collect::<Result<_, _>>().map(Value::List)
            }
            Node::Map(entries) => self.map(entries),
            Node::Unary(operator, operand) => {
                operator.apply(self.value(operand)?, &mut self.budget)
            }
            Node::Binary(operator, operands) => {
                let (left, right) = (self.value(&operands[0])?, self.operand(&operands[1])?);
                operator.apply(&left, &right, &mut self.budget)
            }
            Node::Matches(text, pattern) => match self.value(text)? {
                Value::String(text) => {
                    self.budget.process(text.len())?;
                    Ok(Value::Bool(pattern.is_match(&text)))
                }
                other => Err(Fault::Types("matches", other.type_name(), None)),
            },
            Node::And(sides) => self.first(false, &sides[..], Self::truth),
            Node::Or(sides) => self.first(true, &sides[..], Self::truth),
            Node::Conditional(parts) => {
                let [test, yes, no] = &**parts;
                let branch = if self.truth(test)? { yes } else { no };
                self.value(branch)
            }
            Node::Macro(kind, parts) => self.iterate(*kind, &parts[0], &parts[1]),
        }
    }

    /// Most right operands are constants, which need no copy.
    fn operand<'n>(&mut self, node: &'n Node) -> Result<Cow<'n, Value>, Fault> {
        match node {
            Node::Constant(value) => Ok(Cow::Borrowed(value)),
            _ => self.value(node).map(Cow::Owned),
        }
    }

    fn variable(&mut self, variable: Variable) -> Result<Value, Fault> {
        let make = || match (variable, self.call) {
            (Variable::Tool, _) => Ok(self.tool.into()),
            (_, None) => Err(Fault::Unknown),
            (Variable::Args, Some(call)) => json::arguments(call.args),
            (Variable::Server, Some(call)) => Ok(call.server.into()),
            (Variable::Identity, Some(call)) => Ok(call.identity.unwrap_or_default().into()),
            (Variable::Trust, Some(call)) => Ok(Value::Int(call.trust.into())),
        };
        self.variables[variable as usize].get_or_insert_with(make).clone()
    }

    fn map(&mut self, entries: &[[Node; 2]]) -> Result<Value, Fault> {
        let entries = entries.iter().map(|[key, value]| match self.value(key)? {
            Value::String(key) => {
                self.budget.process(key.len())?;
                Ok((key, self.value(value)?))
            }
            _ => Err(Fault::Invalid("a key of its map is not a string")),
        });
        let entries = entries.collect::<Result<_, _>>()?;
        Value::map(entries).ok_or(Fault::Invalid("its map repeats a key"))
    }

    /// CEL's logic: one `decisive` result settles the whole, whatever faults the others have.
    fn first<T>(
        &mut self,
        decisive: bool,
        items: &[T],
        test: impl Fn(&mut Self, &T) -> Result<bool, Fault>,
    ) -> Result<Value, Fault> {
        let mut whole = Ok(Value::Bool(!decisive));
        for item in items {
            self.budget.spend(1)?;
            match test(self, item) {
                Ok(truth) if truth == decisive => return Ok(Value::Bool(decisive)),
                Ok(_) => {}
                Err(fault) => whole = Err(whole.err().unwrap_or(Fault::Absent).or(fault)),
            }
        }
        whole
    }

    fn iterate(&mut self, kind: Macro, range: &Node, body: &Node) -> Result<Value, Fault> {
        let items = match self.value(range)? {
            Value::List(list) => list,
            Value::Map(map) => {
                self.budget.spend(map.len())?;
                map.iter().map(|(key, _)| Value::String(key.clone())).collect()
            }
            other => return Err(Fault::Types(name_of(kind), other.type_name(), None)),
        };
        let test = |this: &mut Self, item: &Value| this.with(item, |this| this.truth(body));
        match kind {
            Macro::All => self.first(false, &items, test),
            Macro::Exists => self.first(true, &items, test),
            Macro::Map => {
                let values = items.iter().map(|item| self.with(item, |this| this.value(body)));
                values.collect::<Result<_, _>>().map(Value::List)
            }
            Macro::Filter | Macro::ExistsOne => {
                let mut kept = Vec::new();
                for item in items.iter() {
                    if test(self, item)? {
                        kept.push(item.clone());
                    }
                }
                Ok(match kind {
                    Macro::Filter => Value::List(kept.into()),
                    _ => Value::Bool(kept.len() == 1),
                })
            }
        }
    }

    fn with<T>(&mut self, local: &Value, run: impl FnOnce(&mut Self) -> T) -> T {
        self.locals.push(local.clone());
        let result = run(self);
        self.locals.pop();
        result
    }
}

fn name_of(kind: Macro) -> &'static str {
    match kind {
        Macro::All => "all",
        Macro::Exists => "exists",
        Macro::ExistsOne => "exists_one",
        Macro::Filter => "filter",
        Macro::Map => "map",
    }
}
