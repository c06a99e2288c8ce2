//! The code's layout is the one that `docs/architecture.md` gives.

use std::collections::BTreeSet;
use std::fs;

use crate::{files_in, repository};

#[test]
fn a_module_uses_only_those_below_it() {
    let page = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let table = page.split_once("| Module | Job |").unwrap().1.split("\n\n").next().unwrap();
    let cells = table.lines().filter_map(|row| row.split('|').nth(1));
    let order: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let (source, mut found) = (repository().join("supervisor/src"), BTreeSet::new());
    for file in files_in(&source).iter().filter(|it| it.extension().is_some_and(|it| it == "rs")) {
        let top = file.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap();
        let module = top.trim_end_matches(".rs");
        if matches!(module, "lib" | "main") {
            continue;
        }
        let place = order.iter().position(|it| *it == module);
        let place = place.unwrap_or_else(|| panic!("the page lacks {module}"));
        let code = fs::read_to_string(file).unwrap();
        for rest in code.split("crate::").skip(1) {
            let used = rest.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
            assert!(order[place..].contains(&used), "{file:?} uses {used:?}");
        }
        let may_be_unsafe = matches!(module, "sandbox" | "engine");
        assert!(may_be_unsafe || !code.contains("unsafe_code"), "{file:?} allows unsafe code");
        found.insert(order[place]);
    }
    assert_eq!(found, order.into_iter().collect());
}
