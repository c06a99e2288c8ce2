//! The `when` of a rule, in CEL.
//!
//! The `cel` crate parses it. The tree is evaluated here, because that crate's evaluator has no
//! limit on its work, compiles a pattern at each use, and cannot leave a variable unknown.

mod compile;
mod eval;
mod json;
mod operators;
mod syntax;
mod value;

use std::sync::Arc;

use regex::Regex;

pub(crate) use self::eval::Evaluator;
use self::operators::{Binary, Unary};
pub(crate) use self::value::Fault;
use self::value::Value;
use crate::Problem;

/// A condition that has been checked and compiled.
#[derive(Clone, Debug)]
pub struct Condition {
    text: Arc<str>,
    root: Arc<Node>,
}

impl Condition {
    /// An error comes with its byte offset in `text`.
    pub fn parse(text: &str) -> Result<Self, (usize, Problem)> {
        let (tree, places) = syntax::parse(text)?;
        let root = compile::compile(&tree, &places)?;
        Ok(Self { text: text.into(), root: Arc::new(root) })
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

#[derive(Debug)]
enum Node {
    Constant(Value),
    Variable(Variable),
    /// The variable of an enclosing macro, counted from the outermost.
    Local(usize),
    List(Vec<Node>),
    Map(Vec<[Node; 2]>),
    Unary(Unary, Box<Node>),
    Binary(Binary, Box<[Node; 2]>),
    Matches(Box<Node>, Regex),
    And(Box<[Node; 2]>),
    Or(Box<[Node; 2]>),
    Conditional(Box<[Node; 3]>),
    /// The list or map, and the body.
    Macro(Macro, Box<[Node; 2]>),
}

#[derive(Clone, Copy, Debug)]
enum Variable {
    Tool,
    Args,
    Server,
    Identity,
    Trust,
}

#[derive(Clone, Copy, Debug)]
enum Macro {
    All,
    Exists,
    ExistsOne,
    Filter,
    Map,
}
