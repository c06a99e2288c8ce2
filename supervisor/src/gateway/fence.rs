//! Puts a server's text into mcpbox's own prompts and summaries.

use mcpbox_base::text::{cut, printable};

/// One line, with what is invisible spelled out.
pub fn cleaned(text: &str, bytes: usize) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    printable(&cut(&words.join(" "), bytes)).into_owned()
}

/// A code block that nothing in the text can end.
pub fn fenced(text: &str, bytes: usize) -> String {
    let text = cut(text, bytes).replace('\t', "    ");
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let lines: Vec<_> = text.lines().map(printable).collect();
    format!("{fence}text\n{}\n{fence}", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_fence_or_hide() {
        assert_eq!(fenced("a\r\n```\n\u{1b}[2J", 99), "````text\na\n```\n\\u{1b}[2J\n````");
        assert_eq!(cleaned("a\n\n# b\u{202e}c and more", 10), "a # b\\u{202e}c …");
    }
}
