//! A syscall, with conditions on its arguments.

use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

/// Matches when every condition holds. Integers compare by their low 32 bits, which are all that
/// the kernel reads of them.
#[derive(Clone)]
pub struct Rule {
    pub(super) syscall: i64,
    conditions: Vec<(u8, SeccompCmpArgLen, SeccompCmpOp, u64)>,
    /// For a refusal that is recorded: the syscall's name, and what was asked of it.
    pub(super) name: Option<(&'static str, &'static str)>,
}

pub fn call(syscall: i64) -> Rule {
    Rule { syscall, conditions: Vec::new(), name: None }
}

impl Rule {
    pub(super) fn named(self, syscall: &'static str, detail: &'static str) -> Self {
        Self { name: Some((syscall.trim_start_matches("SYS_"), detail)), ..self }
    }

    pub fn is(self, argument: u8, value: i32) -> Self {
        self.integer(argument, SeccompCmpOp::Eq, value)
    }

    pub fn other_than(self, argument: u8, value: i32) -> Self {
        self.integer(argument, SeccompCmpOp::Ne, value)
    }

    pub fn masked(self, argument: u8, mask: i32, value: i32) -> Self {
        self.integer(argument, SeccompCmpOp::MaskedEq((mask as u32).into()), value)
    }

    pub fn has(self, argument: u8, flag: i32) -> Self {
        self.masked(argument, flag, flag)
    }

    pub fn not_null(mut self, argument: u8) -> Self {
        self.conditions.push((argument, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0));
        self
    }

    fn integer(mut self, argument: u8, op: SeccompCmpOp, value: i32) -> Self {
        self.conditions.push((argument, SeccompCmpArgLen::Dword, op, (value as u32).into()));
        self
    }

    /// Says what the compiled rule does.
    pub(super) fn matches(&self, call: &libc::seccomp_data) -> bool {
        let holds = |(argument, size, op, value): &(u8, SeccompCmpArgLen, SeccompCmpOp, u64)| {
            let given = match (call.args[usize::from(*argument)], size) {
                (given, SeccompCmpArgLen::Dword) => (given as u32).into(),
                (given, SeccompCmpArgLen::Qword) => given,
            };
            match op {
                SeccompCmpOp::MaskedEq(mask) => given & mask == *value,
                SeccompCmpOp::Ne => given != *value,
                _ => given == *value,
            }
        };
        self.syscall == i64::from(call.nr) && self.conditions.iter().all(holds)
    }

    /// Arguments that match it, or just miss.
    #[cfg(test)]
    pub(super) fn near(&self, random: &mut fastrand::Rng) -> [u64; 6] {
        let mut args = [0; 6];
        for (at, _, op, value) in &self.conditions {
            let other = if *op == SeccompCmpOp::Ne { random.u64(..64) } else { 0 };
            let flipped = if random.u8(..4) == 0 { 1 << random.u8(..64) } else { 0 };
            args[usize::from(*at)] = value ^ other ^ flipped;
        }
        args
    }

    pub(super) fn unconditional(&self) -> Option<i64> {
        self.conditions.is_empty().then_some(self.syscall)
    }

    pub(super) fn compile(self) -> Result<SeccompRule, seccompiler::BackendError> {
        let conditions = self.conditions.into_iter();
        let conditions =
            conditions.map(|(at, size, op, to)| SeccompCondition::new(at, size, op, to));
        SeccompRule::new(conditions.collect::<Result<_, _>>()?)
    }
}
