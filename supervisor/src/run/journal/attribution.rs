//! Chooses the calls that an operation's record names.

use std::collections::BTreeSet;
use std::sync::Arc;

use mcpbox_decide::Decision;
use mcpbox_records::record::{Attribution, CallRef};

/// Naming every call would make the log grow as operations times open calls.
const MAX_NAMED: usize = 16;

/// The calls that may have made an operation, oldest first.
pub fn suspects<'a>(
    all: &'a [Arc<CallRef>],
    decision: &Decision,
) -> (Vec<&'a Arc<CallRef>>, Option<Attribution>) {
    match (all, decision) {
        ([], _) => (Vec::new(), None),
        ([only], _) => (vec![only], Some(Attribution::Exact)),
        (_, Decision::Granted { calls, .. }) if !calls.is_empty() => {
            let how = if calls.len() == 1 { Attribution::ByGrant } else { Attribution::Ambiguous };
            let holders: BTreeSet<_> = calls.iter().collect();
            (all.iter().filter(|call| holders.contains(&call.n)).collect(), Some(how))
        }
        _ => (all.iter().collect(), Some(Attribution::Ambiguous)),
    }
}

/// A call of each tool comes first. Then the oldest, which a server that works in order is busy
/// with, take turns with the newest, which one with stuck calls is.
pub fn named(suspects: &[&Arc<CallRef>]) -> Vec<Arc<CallRef>> {
    let count = suspects.len();
    if count <= MAX_NAMED {
        return suspects.iter().copied().cloned().collect();
    }
    let from_ends = (0..count).map(|at| if at % 2 == 0 { at / 2 } else { count - 1 - at / 2 });
    let mut tools = BTreeSet::new();
    let one_of_each = from_ends.clone().filter(|&at| tools.insert(&suspects[at].tool));
    let mut chosen = BTreeSet::new();
    for at in one_of_each.chain(from_ends) {
        chosen.insert(at);
        if chosen.len() == MAX_NAMED {
            break;
        }
    }
    chosen.into_iter().map(|at| suspects[at].clone()).collect()
}

#[test]
fn a_crowd_is_named_by_its_ends_and_its_tools() {
    let call = |n: u64| {
        let tool = if n == 500 { "rare" } else { "usual" };
        Arc::new(CallRef { n, id: n.into(), tool: tool.into() })
    };
    let numbers = |count| {
        let calls: Vec<_> = (1..=count).map(call).collect();
        Vec::from_iter(named(&Vec::from_iter(&calls)).iter().map(|call| call.n))
    };
    assert_eq!(numbers(16), Vec::from_iter(1..=16));
    assert_eq!(numbers(1000), Vec::from_iter((1..=8).chain([500]).chain(994..=1000)));
}
