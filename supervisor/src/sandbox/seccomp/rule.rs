//! A syscall, with conditions on its arguments.

use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

/// Matches when every condition holds. Integers compare by their low 32 bits, which are all that
/// the kernel reads of them.
#[derive(Clone)]
pub struct Rule {
    pub(super) syscall: i64,
    conditions: Vec<(u8, SeccompCmpArgLen, SeccompCmpOp, u64)>,
}

pub fn call(syscall: i64) -> Rule {
    Rule { syscall, conditions: Vec::new() }
}

impl Rule {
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
