//! The words in the name of an option, a variable or a file.

/// In lower case, from `--db-path`, `--db_path` or `--dbPath`.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for character in name.chars() {
        spaced.extend((after_lower && character.is_uppercase()).then_some(' '));
        spaced.push(if character.is_alphanumeric() { character } else { ' ' });
        after_lower = character.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// Whether a list with spaces between its words has this one, in any case.
pub fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known.eq_ignore_ascii_case(word))
}
