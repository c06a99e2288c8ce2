//! Ranks tools for a query: rare words count for more, and so do words in a name.

use mcpbox_mcp::json;

const MAX_TERMS: usize = 32;
const TEXT_BYTES: usize = 4096;
const NAME_WEIGHT: f64 = 4.0;
const TITLE_WEIGHT: f64 = 2.0;
const DESCRIPTION_WEIGHT: f64 = 1.0;
const ARGUMENT_WEIGHT: f64 = 0.5;

/// The positions of the `(name, definition)` pairs that match, best first. No words match all.
pub fn rank(query: &str, tools: &[(&str, &str)]) -> Vec<usize> {
    let mut terms = words(query);
    terms.truncate(MAX_TERMS);
    let fields: Vec<_> = tools.iter().map(|(name, definition)| fields(name, definition)).collect();
    let mut scores = vec![0.0; tools.len()];
    for term in &terms {
        let matches: Vec<f64> = fields.iter().map(|fields| strength(term, fields)).collect();
        let holders = matches.iter().filter(|strength| **strength > 0.0).count();
        let rarity = (1.0 + tools.len() as f64 / holders.max(1) as f64).ln();
        scores.iter_mut().zip(matches).for_each(|(score, strength)| *score += strength * rarity);
    }
    for (score, fields) in scores.iter_mut().zip(&fields) {
        // Of two names that hold the query, the one with less else in it is meant.
        let name = &fields[0].1;
        let covered = name.iter().filter(|word| terms.contains(word)).count();
        *score *= 1.0 + covered as f64 / name.len().max(1) as f64;
    }
    let mut order: Vec<_> =
        (0..tools.len()).filter(|at| terms.is_empty() || scores[*at] > 0.0).collect();
    order.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    order
}

fn fields(name: &str, definition: &str) -> [(f64, Vec<String>); 4] {
    let text = |key| words(&json::text_member(definition, key).unwrap_or_default());
    let properties =
        json::member(definition, "inputSchema").and_then(|it| json::member(it, "properties"));
    let arguments = json::members(properties.unwrap_or_default()).take(64);
    [
        (NAME_WEIGHT, words(name)),
        (TITLE_WEIGHT, text("title")),
        (DESCRIPTION_WEIGHT, text("description")),
        (ARGUMENT_WEIGHT, arguments.flat_map(|(key, _)| words(&key)).collect()),
    ]
}

/// Saying a word again adds nothing, so a server cannot stuff its way to the top.
fn strength(term: &str, fields: &[(f64, Vec<String>)]) -> f64 {
    let likeness = |word: &String, forgives_typos: bool| match () {
        () if word == term => 1.0,
        () if word.len().min(term.len()) < 3 => 0.0,
        () if word.starts_with(term) || term.starts_with(word) => 0.6,
        () if forgives_typos && term.len() > 4 && strsim::osa_distance(word, term) == 1 => 0.5,
        () => 0.0,
    };
    let best = |(weight, words): &(f64, Vec<String>)| {
        weight * words.iter().map(|word| likeness(word, *weight == NAME_WEIGHT)).fold(0.0, f64::max)
    };
    fields.iter().map(best).sum()
}

/// In lower case, split at camelCase too.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut was_lower = false;
    for character in text[..text.floor_char_boundary(TEXT_BYTES)].chars() {
        if was_lower && character.is_uppercase() {
            spaced.push(' ');
        }
        was_lower = character.is_lowercase();
        spaced.extend(character.to_lowercase());
    }
    spaced
        .split(|it: char| !it.is_alphanumeric())
        .filter(|it| !it.is_empty())
        .map(Into::into)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_beat_descriptions_and_repeats_add_nothing() {
        let tools = [
            ("spam__tool", r#"{"description":"read file read file read file read file"}"#),
            ("fs__read_media_file", r#"{"description":"Reads an image."}"#),
            ("fs__readFile", r#"{"description":"Reads text."}"#),
            ("git__commit", r#"{"description":"Records changes."}"#),
        ];
        assert_eq!(rank("read file", &tools), [2, 1, 0]);
        assert_eq!(rank("comit", &tools), [3]);
        assert_eq!(rank("", &tools), [0, 1, 2, 3]);
        assert!(rank("weather", &tools).is_empty());
    }
}
