//! Puts mcpbox in front of an entry's command or takes it away, and proves that nothing else moved.

use std::collections::{BTreeMap, HashSet};
use std::ptr;

use super::backup::{Args, Former};
use super::splice::Splicer;
use crate::clients::config::entry::{self, Launch};
use crate::clients::config::tree::{self, Document, Member, Node, Syntax, Value};

/// A `wrapper` is every word of `mcpbox exec OPTIONS --`, and `length` counts the present one's.
#[derive(Clone)]
pub enum Change {
    Wrap { wrapper: Vec<String>, former: Former },
    Rewrap { length: usize, wrapper: Vec<String> },
    Unwrap { length: usize, former: Option<Former> },
}

/// By the entry's position in the file.
pub type Changes = BTreeMap<usize, Change>;

/// Makes the changes that are safe, and removes the others from `changes`.
pub fn apply(document: &Document, changes: &mut Changes) -> Option<Document> {
    let all = Vec::from_iter(std::mem::take(changes));
    let (mut edited, mut groups) = (None, vec![&all[..]]);
    // Nearly always, one attempt takes them all. Halving finds the few that fail.
    while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
        let mut more = changes.clone();
        more.extend(group.iter().cloned());
        if let Some(further) = attempt(document, &more) {
            (edited, *changes) = (Some(further), more);
        } else if group.len() > 1 {
            let (first, second) = group.split_at(group.len() / 2);
            groups.extend([second, first]);
        }
    }
    edited
}

/// The edited document, if it means what was intended and unwraps to the same bytes.
fn attempt(document: &Document, changes: &Changes) -> Option<Document> {
    let edited = checked(document, changes)?;
    let (mut undoing, mut others) = (Changes::new(), changes.clone());
    for (&index, change) in changes {
        if let Change::Wrap { wrapper, former } = change {
            let (length, former) = (wrapper.len(), Some(former.clone()));
            undoing.insert(index, Change::Unwrap { length, former });
            others.remove(&index);
        }
    }
    (spliced(&edited, &undoing)? == spliced(document, &others)?).then_some(edited)
}

fn checked(document: &Document, changes: &Changes) -> Option<Document> {
    let text = spliced(document, changes)?;
    let extension = if document.syntax == Syntax::Yaml { "yaml" } else { "json" };
    let (syntax, root) = tree::parse(&text, extension).ok()?;
    let edited = Document { text, syntax, root };
    let (before, after) = (entry::all(document), entry::all(&edited));
    let mut tables = HashSet::new();
    for (&index, change) in changes {
        let (old, new) = (before.get(index)?.launch.as_ref()?, after.get(index)?.launch.as_ref()?);
        if new.flaw().is_some() || new.words != change.intended(old)? {
            return None;
        }
        tables.insert(ptr::from_ref(old.table));
    }
    (syntax == document.syntax && is_same(&document.root, &edited.root, &tables)).then_some(edited)
}

/// Whether two trees are equal, but for the command and `args` of the old one's `tables`.
fn is_same(old: &Node, new: &Node, tables: &HashSet<*const Node>) -> bool {
    match (&old.value, &new.value) {
        (Value::Null, Value::Null) => true,
        (Value::Scalar(old), Value::Scalar(new)) => old == new,
        (Value::List(old), Value::List(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(a, b)| is_same(a, b, tables))
        }
        (Value::Map(before), Value::Map(after)) => {
            let is_edited = tables.contains(&ptr::from_ref(old));
            let is_kept = |member: &&Member| {
                !is_edited || !matches!(&*member.key, "command" | "cmd" | "path" | "args")
            };
            let (before, after) = (before.iter().filter(is_kept), after.iter().filter(is_kept));
            before.clone().count() == after.clone().count()
                && before
                    .zip(after)
                    .all(|(a, b)| a.key == b.key && is_same(&a.node, &b.node, tables))
        }
        _ => false,
    }
}

fn spliced(document: &Document, changes: &Changes) -> Option<String> {
    let (entries, mut splicer) = (entry::all(document), Splicer::new(document));
    for (&index, change) in changes {
        let launch = entries.get(index)?.launch.as_ref().filter(|it| it.flaw().is_none())?;
        match change {
            Change::Wrap { wrapper, former } => wrap(&mut splicer, launch, wrapper, former),
            Change::Rewrap { length, wrapper } => rewrap(&mut splicer, launch, *length, wrapper),
            Change::Unwrap { length, former } => {
                unwrap(&mut splicer, launch, *length, former.as_ref())
            }
        }?;
    }
    splicer.finish()
}

impl Change {
    fn intended(&self, launch: &Launch) -> Option<Vec<String>> {
        let words = &launch.words;
        Some(match self {
            Self::Wrap { wrapper, former } => [wrapper, &former.words, &words[1..]].concat(),
            Self::Rewrap { length, wrapper } => [wrapper, words.get(*length..)?].concat(),
            Self::Unwrap { length, former } => {
                let own = words.get(*length..)?;
                match unchanged(former.as_ref(), launch, own) {
                    Some(it) => {
                        [std::slice::from_ref(&it.command), &own[it.words.len()..]].concat()
                    }
                    None => own.into(),
                }
            }
        })
    }
}

/// `former`, if the server's command still starts as it did then.
fn unchanged<'a>(
    former: Option<&'a Former>,
    launch: &Launch,
    own: &[String],
) -> Option<&'a Former> {
    former.filter(|former| !launch.command.node.is_list() && own.starts_with(&former.words))
}

fn spelled(splicer: &Splicer, words: &[String], in_brackets: bool) -> Vec<String> {
    words.iter().map(|word| splicer.spell(word, in_brackets)).collect()
}

fn wrap(splicer: &mut Splicer, launch: &Launch, wrapper: &[String], former: &Former) -> Option<()> {
    let Launch { table, command, args, .. } = *launch;
    if command.node.is_list() {
        let words = spelled(splicer, wrapper, command.node.is_bracketed);
        return splicer.insert(&command.node, 0, &words);
    }
    let in_brackets = args.is_none_or(|args| args.node.is_bracketed || args.node.is_null());
    let mut words = spelled(splicer, &wrapper[1..], in_brackets);
    match &former.words[..] {
        [word] if *word == former.command => {
            words.push(splicer.respell(&command.node, in_brackets)?)
        }
        split => words.extend(spelled(splicer, split, in_brackets)),
    }
    splicer.replace(command.node.span.clone(), splicer.spell(&wrapper[0], table.is_bracketed));
    let list = format!("[{}]", words.join(", "));
    match args {
        None => splicer.add_args(table, command, &list)?,
        Some(args) if args.node.is_null() => splicer.replace(args.after_key(), format!(": {list}")),
        Some(args) => splicer.insert(&args.node, 0, &words)?,
    }
    Some(())
}

fn rewrap(splicer: &mut Splicer, launch: &Launch, length: usize, wrapper: &[String]) -> Option<()> {
    let command = &launch.command.node;
    let (program, container, list, first_option) = match command.items().first() {
        Some(program) => (program, command, command, 2),
        None => (command, launch.table, &launch.args?.node, 1),
    };
    splicer.replace(program.span.clone(), splicer.spell(&wrapper[0], container.is_bracketed));
    let dashes = first_option + length - 3;
    splicer.remove(list, first_option..dashes)?;
    let options = spelled(splicer, &wrapper[2..wrapper.len() - 1], list.is_bracketed);
    splicer.insert(list, dashes, &options)
}

fn unwrap(
    splicer: &mut Splicer,
    launch: &Launch,
    length: usize,
    former: Option<&Former>,
) -> Option<()> {
    let Launch { table, command, args, .. } = *launch;
    if command.node.is_list() {
        return splicer.remove(&command.node, 0..length);
    }
    let args = args?;
    let (spelling, taken) = match unchanged(former, launch, launch.words.get(length..)?) {
        Some(former) => (former.spelling.clone(), former.words.len()),
        None => (splicer.respell(args.node.items().get(length - 1)?, table.is_bracketed)?, 1),
    };
    splicer.replace(command.node.span.clone(), spelling);
    let removed = length - 1 + taken;
    if removed < args.node.items().len() {
        return splicer.remove(&args.node, 0..removed);
    }
    match former.map(|former| &former.args) {
        Some(Args::Null(spelling)) => splicer.replace(args.after_key(), spelling),
        Some(Args::Absent) => {
            splicer.remove_args(table, command, args).or_else(|| splicer.empty(args))?
        }
        Some(Args::Listed) | None => splicer.empty(args)?,
    }
    Some(())
}
