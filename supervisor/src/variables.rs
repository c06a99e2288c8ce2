//! `${NAME}` and `${NAME:-default}` in the user's settings for a server.

use anyhow::{Result, bail};

use crate::text::printable;

/// Fills in from the environment. What a variable holds is not looked at again.
pub fn expand(text: &str) -> Result<String> {
    expand_with(text, |name| std::env::var(name).ok())
}

fn expand_with(text: &str, look_up: impl Fn(&str) -> Option<String>) -> Result<String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        let Some((inside, after)) = after.split_once('}') else { break };
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, rest)| (name, Some(rest)));
        // Cursor's and VS Code's spelling.
        let name = name.strip_prefix("env:").unwrap_or(name);
        let is_name =
            !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        if !is_name {
            bail!("${{{}}} does not name an environment variable", printable(inside));
        }
        let value = look_up(name).filter(|value| default.is_none() || !value.is_empty());
        let Some(value) = value.as_deref().or(default) else {
            bail!("the environment variable {name} is not set");
        };
        expanded.extend([before, value]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_filled_in_once() {
        let expand = |text| {
            let look_up = |name: &str| (name == "A").then(|| "${B}".to_owned());
            expand_with(text, look_up).map_err(|error| error.to_string())
        };
        assert_eq!(expand("$A ${A} ${env:A} ${B:-b} ${").unwrap(), "$A ${B} ${B} b ${");
        assert_eq!(expand("${B}").unwrap_err(), "the environment variable B is not set");
        assert!(expand("${input:key}").unwrap_err().contains("does not name"));
    }
}
