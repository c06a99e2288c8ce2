//! Runs the compiled programs as the kernel would, and holds them to the tables of rules.

use libc::{BPF_ALU, BPF_AND, BPF_JA, BPF_JGE, SECCOMP_RET_ACTION_FULL, seccomp_data};

use super::*;
use crate::broker::{Duties, FileDuty};

const AUDIT_ARCH_I386: u32 = 0x4000_0003;
const X32: u32 = 0x4000_0000;

fn run(program: &BpfProgram, call: &seccomp_data) -> u32 {
    let halves = call.args.iter().flat_map(|&it| [it as u32, (it >> 32) as u32]);
    let words: Vec<u32> = [call.nr as u32, call.arch, 0, 0].into_iter().chain(halves).collect();
    let (mut at, mut value) = (0, 0);
    loop {
        let sock_filter { code, jt, jf, k } = program[at];
        let branch = |holds| usize::from(if holds { jt } else { jf });
        at += 1;
        match u32::from(code) {
            code if code == BPF_LD | BPF_W | BPF_ABS => value = words[k as usize / 4],
            code if code == BPF_ALU | BPF_AND => value &= k,
            code if code == BPF_JMP | BPF_JA => at += k as usize,
            code if code == BPF_JMP | BPF_JEQ => at += branch(value == k),
            code if code == BPF_JMP | BPF_JGT => at += branch(value > k),
            code if code == BPF_JMP | BPF_JGE => at += branch(value >= k),
            BPF_RET => return k,
            code => panic!("unknown instruction {code:#x}"),
        }
    }
}

/// The lowest action wins, and of equals the one that was installed last.
fn answer(filter: &Filter, call: &seccomp_data) -> u32 {
    let newest_first = filter.refusing.iter().rev().chain([&filter.trapping]);
    let answers = newest_first.map(|program| run(program, call));
    answers.min_by_key(|answer| (answer & SECCOMP_RET_ACTION_FULL) as i32).unwrap()
}

/// Every number with no arguments, and around each value that a rule names.
fn calls(rules: &[&Rule]) -> Vec<seccomp_data> {
    let call = |nr, arch, args| seccomp_data { nr: nr as i32, arch, instruction_pointer: 0, args };
    let mut calls = Vec::new();
    for number in (0..1024).chain(X32..X32 + 1024).chain([u32::MAX]) {
        for args in [[0; 6], [u64::MAX; 6]] {
            calls.extend([AUDIT_ARCH, AUDIT_ARCH_I386].map(|arch| call(number, arch, args)));
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    for rule in rules {
        for _ in 0..64 {
            calls.push(call(rule.syscall as u32, AUDIT_ARCH, rule.near(&mut random)));
        }
    }
    calls
}

#[test]
fn the_programs_answer_every_syscall_as_the_tables_say() {
    let closed = Sockets { tcp: false, udp: false, unix: false, listen: false };
    let gates =
        [(None, closed), (Some(FileDuty::All), Sockets::ALL), (Some(FileDuty::None), Sockets::ALL)];
    for (abi, (files, sockets)) in [1, 3, 6].into_iter().flat_map(|abi| gates.map(|it| (abi, it))) {
        let namespaces = files == Some(FileDuty::All) && abi < 6;
        let duties = files.map(|files| Duties {
            limits: Default::default(),
            files,
            signals: abi < 6,
            namespaces,
        });
        let trapped = duties.map(Duties::trapped).unwrap_or_default();
        let filter = Filter::new(abi, sockets, namespaces, trapped.clone()).unwrap();
        let table = refused::all(abi, sockets, namespaces, duties.is_some());
        let rules = table.iter().flat_map(|(_, rules)| rules).chain(&trapped);
        let rules = Vec::from_iter(rules.filter(|rule| rule.syscall >= 0));
        let (calls, mut unmatched) = (calls(&rules), rules.clone());
        for call in &calls {
            let is_foreign = call.arch != AUDIT_ARCH || call.nr as u32 > NEWEST_REVIEWED;
            let refusal = table.iter().find(|(_, rules)| rules.iter().any(|it| it.matches(call)));
            let errno = if is_foreign { Some(libc::ENOSYS) } else { refusal.map(|it| it.0) };
            let expected = match errno {
                Some(errno) => SECCOMP_RET_ERRNO | errno as u32,
                None if trapped.iter().any(|rule| rule.matches(call)) => SECCOMP_RET_USER_NOTIF,
                None => SECCOMP_RET_ALLOW,
            };
            // The broker gives a recorded refusal its errno.
            let given = match (answer(&filter, call), filter.refusals.find(call)) {
                (SECCOMP_RET_USER_NOTIF, Some((_, errno))) => SECCOMP_RET_ERRNO | errno as u32,
                (given, _) => given,
            };
            assert_eq!(given, expected, "ABI {abi}, {files:?}: {} {:x?}", call.nr, call.args);
            unmatched.retain(|rule| !rule.matches(call));
        }
        assert!(unmatched.is_empty(), "no call tried syscall {}'s rule", unmatched[0].syscall);
    }
}
