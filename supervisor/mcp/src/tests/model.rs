//! The calls in flight against a plain list, under seeded random traffic.

use fastrand::Rng;

use super::*;

struct Open {
    id: &'static str,
    /// `None` for a request that is no call.
    n: Option<u64>,
    grace_ends: Option<u64>,
}

#[test]
fn calls_open_and_close_as_in_the_model() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new();
        let (mut open, mut count, mut clock) = (Vec::<Open>::new(), 0, 0);
        for _ in 0..100 {
            let id = rng.choice(["0", "1", "-2", r#""a""#, r#""b""#, r#""""#]).unwrap();
            let found = open.iter().position(|request| request.id == id);
            let mut expected = Vec::new();
            match (rng.u8(..8), found) {
                (0..=2, Some(_)) => {
                    let (onward, back) = rig.send(Client, &call(id));
                    assert_eq!(onward, "", "seed {seed}");
                    assert_error(&back, id, -32600, "still open");
                }
                (0, None) => {
                    rig.pass(Client, &request(id, "ping", "{}"));
                    open.push(Open { id, n: None, grace_ends: None });
                }
                (1 | 2, None) => {
                    rig.pass(
                        Client,
                        &if rng.bool() { call(id) } else { format!("[{}]", call(id)) },
                    );
                    count += 1;
                    open.push(Open { id, n: Some(count), grace_ends: None });
                    expected.push(format!("+{count} t {{}}"));
                }
                (3 | 4, Some(at)) => {
                    rig.pass(Server, &result(id, "{}"));
                    expected.extend(open.remove(at).n.map(|n| format!("-{n} ok")));
                }
                (3 | 4, None) => drop(rig.send(Server, &result(id, "{}"))),
                (5, _) => {
                    rig.pass(Client, &cancel(id));
                    match found {
                        Some(at) if open[at].n.is_none() => _ = open.remove(at),
                        Some(at) => {
                            open[at].grace_ends = open[at].grace_ends.or(Some(clock + 2000))
                        }
                        None => {}
                    }
                }
                (6, _) => {
                    rig.pass(Server, &request(id, "ping", "{}"));
                    rig.pass(Client, &result(id, "{}"));
                }
                _ => {
                    let step = rng.u64(..1500);
                    rig.wait(step);
                    clock += step;
                    open.sort_by_key(|request| (request.grace_ends, request.n));
                    let due = open.extract_if(.., |request| {
                        request.grace_ends.is_some_and(|end| end <= clock)
                    });
                    expected
                        .extend(due.map(|request| format!("-{} cancelled", request.n.unwrap())));
                }
            }
            assert_eq!(rig.calls(), expected.join(", "), "seed {seed}");
            let has_timer = open.iter().any(|request| request.grace_ends.is_some());
            assert_eq!(rig.session.deadline().is_some(), has_timer, "seed {seed}");
        }
        rig.session.end("gone", &mut rig.log);
        assert_eq!(empty(&mut rig.session.to_client).lines().count(), open.len(), "seed {seed}");
        assert_eq!(rig.log.calls.len(), open.iter().filter_map(|request| request.n).count());
    }
}
