//! `${NAME}` and `${NAME:-default}` in the user's settings for a server.

use anyhow::{Result, bail};

use crate::text::printable;

/// Fills in from the environment. What a variable holds is not looked at again.
pub fn expand(text: &str) -> Result<String> {
    expand_with(text, |name| std::env::var(name).ok())
}

/// Replaces each `${…}` by what `value_of` makes of its inside.
pub fn substitute<'a, E>(
    text: &'a str,
    mut value_of: impl FnMut(&'a str) -> Result<String, E>,
) -> Result<String, E> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, inside, after)) = next_reference(rest) {
        expanded.extend([before, &value_of(inside)?]);
        rest = after;
    }
    Ok(expanded + rest)
}

/// The inside of each `${…}`.
pub fn references(text: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(next_reference(text), |(.., after)| next_reference(after))
        .map(|(_, inside, _)| inside)
}

fn next_reference(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${")?;
    rest.split_once('}').map(|(inside, after)| (before, inside, after))
}

fn expand_with(text: &str, look_up: impl Fn(&str) -> Option<String>) -> Result<String> {
    substitute(text, |inside| {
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
        Ok(value.to_owned())
    })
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
