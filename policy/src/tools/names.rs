//! Judges by its name whether a tool changes anything.

/// Words that change something.
const VERBS: &str = "add alter append apply approve assign cancel chmod chown clear click \
    clone close copy cp create del delete destroy disable drag drop edit \
    enable erase eval evaluate exec execute fill flush grant init insert \
    install invite kill mark mkdir modify move mv overwrite pay press prune \
    publish purge push put rebase reboot remove rename replace reply reset \
    restart restore revert revoke rm rmdir rollback save send set shutdown \
    start stop submit terminate toggle touch truncate uninstall unlink unset \
    update upgrade upload upsert wipe write";
/// Words that change something, unless they name what is read, as in `search_commit`.
const VERBS_OR_NOUNS: &str = "archive bash checkout commit deploy fork import merge migrate patch post \
    refund run shell stash store sync transfer";
/// After these, any word names what is read: `get_update`, `show_create_table`.
const GETTERS: &str = "describe get show";
/// After these, a noun does. A verb still counts: `search_replace`, `list_append`.
const READERS: &str = "check count fetch find inspect list lookup query read search view";
/// Before these, a noun does: `commit_list`.
const READING_ENDINGS: &str = "get history info list show";
/// Each starts a new clause: `get_or_create`.
const CONJUNCTIONS: &str = "and or then";
/// These count with another word run into them: `writefile`.
const STEMS: &str = "create delete remove update write";
const INFLECTIONS: &str = "able d r rs s";

/// The word of `name` which says that the tool writes or deletes.
pub(super) fn writing_word(name: &str) -> Option<&'static str> {
    words(name).split(|word| find(CONJUNCTIONS, word).is_some()).find_map(|clause| {
        let mut reads = clause.last().is_some_and(|word| find(READING_ENDINGS, word).is_some());
        clause.iter().take_while(|word| find(GETTERS, word).is_none()).find_map(|word| {
            reads |= find(READERS, word).is_some();
            let noun = || find(VERBS_OR_NOUNS, word).filter(|_| !reads);
            find(VERBS, word).or_else(noun).or_else(|| stem(word))
        })
    })
}

fn find(list: &'static str, word: &str) -> Option<&'static str> {
    list.split_ascii_whitespace().find(|known| known.eq_ignore_ascii_case(word))
}

fn stem(word: &str) -> Option<&'static str> {
    STEMS.split(' ').find(|stem| {
        word.split_at_checked(stem.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(stem) && find(INFLECTIONS, rest).is_none()
        })
    })
}

/// Splits at all but letters, and where the case changes: `HTTPDelete_v2` has `HTTP`, `Delete`, `v`.
fn words(name: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for run in name.split(|c: char| !c.is_ascii_alphabetic()).filter(|run| !run.is_empty()) {
        let is_lower = |at: usize| run.as_bytes().get(at).is_some_and(u8::is_ascii_lowercase);
        let mut start = 0;
        for at in 1..run.len() {
            if !is_lower(at) && (is_lower(at - 1) || is_lower(at + 1)) {
                words.push(&run[start..at]);
                start = at;
            }
        }
        words.push(&run[start..]);
    }
    words
}
