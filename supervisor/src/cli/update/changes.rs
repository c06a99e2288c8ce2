//! What an update changes, in a screen or less. None of it is safe to print yet.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use mcpbox_base::text::cut;
use mcpbox_inspect::pins::catalogue::Server;
use mcpbox_inspect::scan::catalog::Catalog;
use mcpbox_runtimes::inventory::{Installed, Inventory};

/// Of each kind of change.
const MAX_SHOWN: usize = 5;
const MAX_WIDTH: usize = 100;

pub fn of_tools(pinned: Option<&Server>, listed: Result<Catalog>) -> Vec<String> {
    let listed = match listed {
        Ok(listed) => listed,
        Err(error) => {
            let why = cut(&format!("{error:#}"), 2 * MAX_WIDTH).into_owned();
            return titled(
                "Tools",
                vec![
                    "not known, though pins will hold any change. Started with no files or hosts:"
                        .into(),
                    why,
                ],
            );
        }
    };
    let old: BTreeMap<_, _> = pinned.into_iter().flat_map(Server::readable_tools).collect();
    let new: BTreeMap<_, _> = listed.tools().collect();
    let is_changed = |name: &&&str| old.get(*name).is_some_and(|it| !it.pinned.is_of(new[*name]));
    let kinds = [
        ("new", Vec::from_iter(new.keys().filter(|name| !old.contains_key(*name)))),
        ("changed", new.keys().filter(is_changed).collect()),
        ("gone", old.keys().filter(|name| !new.contains_key(*name)).collect()),
    ];
    titled("Tools", kinds.into_iter().filter_map(|(kind, names)| row(kind, names)).collect())
}

pub fn of_packages(old: &Inventory, new: &Inventory) -> Vec<String> {
    let (own, old, new) = (new.own().map(|it| it.package), old.all(), new.all());
    let scripts = |all: &[Installed]| -> BTreeSet<String> {
        all.iter()
            .flat_map(|it| {
                it.scripts.iter().map(|script| format!("{} {script}", it.release.name()))
            })
            .collect()
    };
    let added = Vec::from_iter(&scripts(&new) - &scripts(&old));
    let mut scripts = Vec::from_iter(
        added.iter().take(MAX_SHOWN).map(|it| format!("new in {}", cut(it, MAX_WIDTH))),
    );
    scripts.extend(more(added.len()));

    let [old, new] = [&old, &new].map(|all| {
        let mut versions = BTreeMap::<_, Vec<_>>::new();
        for Installed { release, .. } in
            all.iter().filter(|it| Some(&it.release.package) != own.as_ref())
        {
            versions.entry(release.name()).or_default().push(&*release.version);
        }
        BTreeMap::from_iter(versions.into_iter().map(|(name, all)| (name, all.join("+"))))
    });
    let only_in = |these: &BTreeMap<&str, String>, those: &BTreeMap<&str, String>| {
        let own = these.iter().filter(|(name, _)| !those.contains_key(*name));
        Vec::from_iter(own.map(|(name, version)| format!("{name} {version}")))
    };
    let changed = new.iter().filter_map(|(name, to)| {
        old.get(name).filter(|from| *from != to).map(|from| format!("{name} {from} -> {to}"))
    });
    let kinds = [
        ("new", only_in(&new, &old)),
        ("changed", changed.collect()),
        ("gone", only_in(&old, &new)),
    ];
    let dependencies = kinds.into_iter().filter_map(|(kind, names)| row(kind, names)).collect();
    [titled("Install scripts", scripts), titled("Dependencies", dependencies)].concat()
}

fn row(kind: &str, names: Vec<impl AsRef<str>>) -> Option<String> {
    let shown =
        names.iter().take(MAX_SHOWN).map(|name| cut(name.as_ref(), MAX_WIDTH / 2).into_owned());
    let all = Vec::from_iter(shown.chain(more(names.len())));
    (!all.is_empty()).then(|| format!("{kind}: {}", all.join(", ")))
}

fn more(count: usize) -> Option<String> {
    (count > MAX_SHOWN).then(|| format!("and {} more", count - MAX_SHOWN))
}

fn titled(title: &str, mut rows: Vec<String>) -> Vec<String> {
    rows.extend(rows.is_empty().then(|| "nothing new".into()));
    let titles = [title].into_iter().chain(std::iter::repeat(""));
    titles.zip(rows).map(|(title, row)| format!("  {title:15}  {row}")).collect()
}
