//! Finds the argument of a call that named each thing that the call used.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::path::{Component, Path, PathBuf};

use mcpbox_decide::files::is_named_after;
use mcpbox_mask::secrets::MASK;
use mcpbox_policy::{Target, TargetHost};
use mcpbox_records::record::Op;
use mcpbox_sandbox::paths;
use serde_json::Value;

use super::machine::{CUT, Machine, is_garbled};
use super::need::{Key, Need, Outcome};
use super::work::{Call, Work};
use crate::grants::arguments;

#[derive(Clone, Debug)]
pub struct Binding {
    pub arg: String,
    pub under: Under,
    /// False if asking the policy today would mislead: the file was missing then, or the log has
    /// only a part of the argument.
    pub is_checkable: bool,
}

#[derive(Clone, Debug)]
pub enum Under {
    Path(PathBuf),
    /// The server reads relative paths from here, so no other folder will do.
    Base(PathBuf),
    /// As the log would write it.
    Endpoint(String),
}

/// One string among the arguments.
struct Text<'a> {
    arg: String,
    value: &'a str,
    in_list: bool,
}

/// A path that an argument may mean.
struct Name<'a> {
    text: &'a Text<'a>,
    path: PathBuf,
    base: Option<PathBuf>,
    was_missing: bool,
    /// The files named after it that the call created.
    siblings: Vec<PathBuf>,
    /// The most that the call is already known to need here.
    used: Option<Key>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    Within,
    Sibling,
    Parent,
}

/// One entry for each of the work's needs.
pub fn bind(call: &Call, work: &Work, machine: &Machine) -> Vec<Option<Binding>> {
    let mut texts = Vec::new();
    collect(&call.args, "", false, &mut texts);
    let mut names = names(&texts, work, machine);
    let needs: Vec<_> = work.needs.iter().collect();
    let candidates = |need: &Need, names: &[Name]| -> Vec<_> {
        let related = |(index, name): (usize, &Name)| Some((name.relation(need)?, index));
        names.iter().enumerate().filter_map(related).collect()
    };
    // What only one argument explains goes first, so that the rest can follow it.
    let mut order: Vec<_> = (0..needs.len()).filter(|&at| needs[at].is_done()).collect();
    order.sort_by_cached_key(|&at| (Reverse(needs[at].key()), candidates(needs[at], &names).len()));

    let mut bindings = vec![None; needs.len()];
    for &at in &order {
        let need = needs[at];
        let best = candidates(need, &names).into_iter().min_by_key(|&(relation, index)| {
            let Name { text, path, base, used, .. } = &names[index];
            let depth = Reverse(path.as_os_str().len());
            (relation, *used < Some(need.key()), depth, base.is_some(), text.in_list, &text.arg)
        });
        if let Some((relation, index)) = best {
            let name = &mut names[index];
            name.used = name.used.max(Some(need.key()));
            bindings[at] = Some(name.binding(need, relation, machine));
        }
    }
    for at in order {
        bindings[at] = bindings[at].take().or_else(|| match needs[at].key() {
            Key::Connect => texts.iter().find_map(|text| endpoint(text, needs[at])),
            Key::Read | Key::Write => hidden(&texts, &names, needs[at], machine),
            Key::Exec | Key::Listen => None,
        });
    }
    bindings
}

/// Leaves out the members whose keys `arg` cannot spell.
fn collect<'a>(value: &'a Value, arg: &str, in_list: bool, texts: &mut Vec<Text<'a>>) {
    match value {
        Value::String(value) if !arg.is_empty() => {
            texts.push(Text { arg: arg.into(), value, in_list });
        }
        Value::Array(items) => {
            let items = items.iter().filter(|item| !item.is_array());
            items.for_each(|item| collect(item, arg, true, texts));
        }
        Value::Object(members) => {
            for (key, value) in members {
                if !key.is_empty() && !key.contains(['.', '*', '[']) && !is_garbled(key) {
                    let dot = if arg.is_empty() { "" } else { "." };
                    collect(value, &format!("{arg}{dot}{key}"), in_list, texts);
                }
            }
        }
        _ => {}
    }
}

fn names<'a>(texts: &'a [Text], work: &Work, machine: &Machine) -> Vec<Name<'a>> {
    let files = || work.needs.iter().filter(|need| need.key() <= Key::Write);
    let spelled = |text: &'a Text| Some((text, arguments::path(text.value, &machine.dirs.home)?));
    let spelled: Vec<_> = texts.iter().filter_map(spelled).collect();
    let meanings = |text: &'a Text, path: &Path, base: Option<&Path>| -> Vec<Name<'a>> {
        let from = base.unwrap_or(&work.run.cwd);
        let mut found =
            [true, false].map(|follow| paths::resolve_from(from, path, follow)).to_vec();
        found.dedup();
        let found =
            found.into_iter().flatten().filter(|path| path.starts_with(base.unwrap_or(path)));
        // A stray "/" or "~" must not claim all that the call did.
        let is_meant =
            |path: &PathBuf| !machine.holds_a_home(path) || files().any(|need| need.path() == path);
        let name = |path: PathBuf| {
            let was_missing = was_missing(&path, text, work);
            let siblings = work.made().filter(|made| is_named_after(made, &path));
            let siblings = siblings.map(Into::into).collect();
            Name { text, path, base: base.map(Into::into), was_missing, siblings, used: None }
        };
        found.filter(is_meant).map(name).collect()
    };
    let mut names = Vec::new();
    for (text, path) in &spelled {
        names.extend(meanings(text, path, None));
        for served in work.run.path_args.iter().filter(|it| path.is_relative() && it.is_dir()) {
            names.extend(meanings(text, path, Some(served)));
        }
    }
    // Or the server has a folder of its own, such as one of the client's roots.
    for need in files() {
        if names.iter().all(|name| name.relation(need) != Some(Relation::Within)) {
            for (text, path) in &spelled {
                if let Some(base) = base_of(need.path(), path) {
                    names.extend(meanings(text, path, Some(base)));
                }
            }
        }
    }
    names
}

/// The folder from which `relative` leads to `target`.
fn base_of<'a>(target: &'a Path, relative: &Path) -> Option<&'a Path> {
    let relative = relative.strip_prefix(".").unwrap_or(relative);
    let depth = relative.components().count();
    let is_plain = relative.components().all(|step| matches!(step, Component::Normal(_)));
    (depth > 0 && is_plain && target.ends_with(relative)).then(|| target.ancestors().nth(depth))?
}

/// Whether `path` was absent when the call began, as far as the log and the disk still show.
fn was_missing(path: &Path, text: &Text, work: &Work) -> bool {
    let mut own = work.needs.iter().filter(|need| need.path() == path).peekable();
    if own.peek().is_none() {
        // Overlapping calls are cut into several batches, so the file may be made in another.
        return text.value.contains('/') && (work.has_overlap() || !path.exists());
    }
    let is_replaced = work.needs.iter().any(|need| is_named_after(need.path(), path));
    let makes_parent = |need: &Need| {
        need.op == Op::Create
            && need.is_done()
            && need.path() != path
            && path.starts_with(need.path())
    };
    work.needs.iter().any(makes_parent)
        || own.any(|need| {
            need.outcome == Outcome::Missing
                || (need.makes_name() && need.is_done() && !is_replaced)
        })
}

impl Name<'_> {
    fn relation(&self, need: &Need) -> Option<Relation> {
        let target = need.path();
        if need.key() > Key::Write {
            None
        } else if target.starts_with(&self.path) {
            Some(Relation::Within)
        } else if self.path.starts_with(target) {
            let is_inside = self.base.as_ref().is_none_or(|base| target.starts_with(base));
            (self.was_missing && is_inside && matches!(need.op, Op::Read | Op::Create))
                .then_some(Relation::Parent)
        } else {
            // Overlapping calls are cut into several batches, so it may be made in another.
            let is_own = self.siblings.iter().any(|made| made == target)
                || (is_named_after(target, &self.path) && !target.exists());
            (is_own && need.key() == Key::Write).then_some(Relation::Sibling)
        }
    }

    fn binding(&self, need: &Need, relation: Relation, machine: &Machine) -> Binding {
        let under = match (&self.base, relation) {
            (Some(base), _) => Under::Base(base.clone()),
            (None, Relation::Parent) if need.op == Op::Read => Under::Path(need.path().into()),
            (None, Relation::Parent) => Under::Path(machine.widen(need.path(), Key::Write).into()),
            (None, Relation::Within) if need.path() != self.path => Under::Path(self.path.clone()),
            (None, _) => Under::Path(folder_for(&self.path, need, machine)),
        };
        // Nothing is granted piece by piece in place of a whole home.
        let is_checkable = relation != Relation::Parent && !machine.holds_a_home(&self.path);
        Binding { arg: self.text.arg.clone(), under, is_checkable }
    }
}

/// A folder that was used stands for itself. A file, or a name that came or went, has neighbours.
fn folder_for(path: &Path, need: &Need, machine: &Machine) -> PathBuf {
    let is_used_folder = path.is_dir() && !need.makes_name() && need.op != Op::Delete;
    let is_barred =
        || machine.objection(path, need.key()).is_some() && machine.spell(path).is_some();
    if is_used_folder || is_barred() { path } else { machine.widen(path, need.key()) }.into()
}

fn endpoint(text: &Text, need: &Need) -> Option<Binding> {
    let under = if let Some(socket) = need.target.strip_prefix("unix:") {
        let named = text.value.strip_prefix("unix:").unwrap_or(text.value);
        (named.starts_with('/') && paths::resolve(named.as_ref())? == Path::new(socket))
            .then(|| need.target.clone())?
    } else {
        let (named, used) = (Target::parse(text.value)?, Target::parse(&need.target)?);
        let port = used.port.or(named.port).unwrap_or(443);
        match named.host {
            _ if named.port.is_some_and(|named| named != port) => return None,
            TargetHost::Address(address) if need.addr == Some(address) => {
                SocketAddr::new(address, port).to_string()
            }
            host if host != used.host => return None,
            _ if need.op == Op::Resolve => format!("{}:{port}", need.target),
            _ => need.target.clone(),
        }
    };
    Some(Binding { arg: text.arg.clone(), under: Under::Endpoint(under), is_checkable: true })
}

/// The argument that named the need's file in a part that the log has masked or cut.
fn hidden(texts: &[Text], names: &[Name], need: &Need, machine: &Machine) -> Option<Binding> {
    let continues_list = |text: &Text| {
        let items = text.value.strip_prefix(CUT).and_then(|rest| rest.strip_suffix(" items]"));
        let is_alike = |name: &Name| {
            name.text.arg == text.arg && name.base.is_none() && name.used == Some(need.key())
        };
        items
            .and_then(|items| items.parse().ok())
            .is_some_and(|n: usize| n <= arguments::MAX_VALUES)
            && names.iter().any(is_alike)
    };
    let starts_alike = |text: &Text| {
        let end = [MASK, CUT].iter().filter_map(|mark| text.value.find(mark)).min();
        end.is_some_and(|end| end > 1 && need.target.starts_with(&text.value[..end]))
    };
    let text = texts.iter().find(|text| continues_list(text) || starts_alike(text))?;
    let under = Under::Path(folder_for(need.path(), need, machine));
    Some(Binding { arg: text.arg.clone(), under, is_checkable: false })
}
