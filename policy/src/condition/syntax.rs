//! Runs the CEL parser on text that is small enough for it.

use cel::common::ast::SourceInfo;
use cel::{Env, IdedExpr, ParseError};

use crate::Problem;
use crate::diagnostic::quoted;

const MAX_BYTES: usize = 4096;
/// The parser recurses on each bracket and each `?`, with large frames.
const MAX_NESTING: usize = 12;
/// Of the tree, in which each operator of `a.b.c + d` is a level.
const MAX_DEPTH: u16 = 32;

pub(super) fn parse(text: &str) -> Result<(IdedExpr, SourceInfo), (usize, Problem)> {
    if text.len() > MAX_BYTES {
        let message = format!("the condition is longer than {MAX_BYTES} bytes");
        return Err((0, Problem::new(message, "split it into several rules")));
    }
    check_nesting(text.as_bytes())?;
    // An empty environment has no macros, so they stay in the tree as the calls that were written.
    let parser = Env::default()
        .parser()
        .enable_optional_syntax(false)
        .max_recursion_depth(MAX_DEPTH)
        .error_recovery_limit(0);
    parser.parse_with_source_info(text).map_err(|failure| explain(text, failure.errors.first()))
}

fn too_deep() -> Problem {
    Problem::new("the condition is nested too deeply", "split it into several rules")
}

fn check_nesting(text: &[u8]) -> Result<(), (usize, Problem)> {
    // The depth outside each open bracket.
    let mut outer = Vec::new();
    let (mut depth, mut signs, mut at) = (0, 0, 0);
    while let Some(&byte) = text.get(at) {
        match byte {
            b'(' | b'[' | b'{' => {
                outer.push(depth);
                depth += 1;
            }
            b')' | b']' | b'}' => depth = outer.pop().unwrap_or(depth),
            b'?' => depth += 1,
            b'"' | b'\'' => {
                let unclosed = || (at, Problem::new("the string is not closed", "add its quote"));
                at = closing_quote(text, at).ok_or_else(unclosed)?;
            }
            b'/' if text.get(at + 1) == Some(&b'/') => {
                at += text[at..].iter().take_while(|&&byte| byte != b'\n').count();
            }
            _ => {}
        }
        match byte {
            b'-' | b'!' => signs += 1,
            b'/' | ..=b' ' => {}
            _ => signs = 0,
        }
        if depth.max(signs) > MAX_NESTING {
            return Err((at, too_deep()));
        }
        at += 1;
    }
    Ok(())
}

/// The offset of the last byte of the string that opens at `start`.
fn closing_quote(text: &[u8], start: usize) -> Option<usize> {
    let is_raw = matches!(text[..start], [.., b'r' | b'R']);
    let triple = [text[start]; 3];
    let quote = if text[start..].starts_with(&triple) { &triple[..] } else { &triple[..1] };
    let mut at = start + quote.len();
    while !text.get(at..)?.starts_with(quote) {
        at += match text.get(at)? {
            b'\n' | b'\r' if quote.len() == 1 => return None,
            b'\\' if !is_raw => 2,
            _ => 1,
        };
    }
    Some(at + quote.len() - 1)
}

fn explain(text: &str, error: Option<&ParseError>) -> (usize, Problem) {
    let ((line, column), message) = error.map_or(((0, 0), ""), |error| (error.pos, &error.msg));
    if message.contains("Recursion limit") {
        return (0, too_deep());
    }
    let from_zero = |number: isize| usize::try_from(number - 1).unwrap_or(0);
    let start: usize = text.split_inclusive('\n').take(from_zero(line)).map(str::len).sum();
    let place = text[start..].char_indices().nth(from_zero(column));
    let offset = place.map_or(text.len(), |(offset, _)| start + offset);
    let rest = &text[offset..];
    let Some(word) = rest.split_whitespace().next() else {
        let help = "add the missing value or closing bracket";
        return (text.trim_end().len(), Problem::new("the condition ends too soon", help));
    };
    let help = match word.to_lowercase().as_str() {
        "and" | "&" => "write `&&`",
        "or" | "|" => "write `||`",
        "not" => "write `!(…)`",
        word if word.starts_with('=') => "compare with `==`",
        word if word.starts_with(['"', '\'']) && rest.contains('\\') => {
            "double each backslash, or write a raw string: r\"…\""
        }
        _ => "write CEL, as in `tool == \"push\" && args.force == true`",
    };
    (offset, Problem::new(format!("the condition has a syntax error at {}", quoted(word)), help))
}
