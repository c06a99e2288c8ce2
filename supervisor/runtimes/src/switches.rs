//! Tells which variables restrict a server. Withholding one would leave it able to do more.

use super::names::{is_in, words};

const YES: &str = "1 true yes on y t enable enabled";
const NO: &str = "0 false no off n f none disable disabled";

/// On, they restrict.
const GUARDS: &str = "
    readonly ro only dryrun dry safe safety safemode strict restrict restricted sandbox sandboxed
    lockdown locked offline confirm confirmation approval require protect protected immutable
    nondestructive redact mask";
/// On, they turn off what the rest of the name says.
const NEGATIONS: &str = "no not non disable disabled disallow deny block forbid prevent optout out";
/// Off, they restrict.
const POWERS: &str = "
    allow allowed enable enabled permit write writes writable readwrite delete destructive unsafe
    dangerous dangerously insecure telemetry analytics tracking";
/// Turning these off is no restriction.
const DEFENCES: &str = "
    auth authentication authorization ssl tls https verify verification validate validation cert
    check checks security secure";

pub fn is_safety_switch(name: &str, value: &str) -> bool {
    let is_on = is_in(YES, value.trim());
    if !is_on && !is_in(NO, value.trim()) {
        return false;
    }
    let words = words(name);
    let has = |list: &str| words.iter().any(|word| is_in(list, word));
    match (has(NEGATIONS), has(GUARDS)) {
        (true, guards) => !is_on || !(guards || has(DEFENCES)) || has("non"),
        // Either value passes: the server's own default may be the other.
        (false, true) => true,
        (false, false) => {
            has(POWERS) && is_on == has(DEFENCES) && !(is_on && has("allow insecure unsafe"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_booleans_that_restrict_pass() {
        let passes =
            |pair: &str| pair.split_once('=').is_some_and(|it| is_safety_switch(it.0, it.1));
        let switches = "READ_ONLY=true GITHUB_READ_ONLY=1 MDB_MCP_READONLY=True READ_ONLY_MODE=no \
            READ_OPERATIONS_ONLY=yes DRY_RUN=on SAFE_MODE=1 DISABLE_WRITES=true DO_NOT_TRACK=1 \
            ALLOW_ONLY_NON_DESTRUCTIVE_TOOLS=true ALLOW_DELETE_OPERATION=false ENABLE_WRITE=0 \
            REQUIRE_MUTATION_CONSENT=true ENABLE_AUTH=true DISABLE_AUTH=false read_only=true";
        let others = "READ_ONLY_TOKEN=abc READ_ONLY= DEBUG=true ALLOW_WRITE=true NO_SANDBOX=1 \
            DISABLE_AUTH=true ENABLE_SSL_VERIFY=false NO_PROXY=localhost NOTES=1 SHLVL=1 \
            ALLOW_INSECURE_TLS=true DISABLE_READ_ONLY=1";
        switches.split(' ').for_each(|pair| assert!(passes(pair), "{pair}"));
        others.split(' ').for_each(|pair| assert!(!passes(pair), "{pair}"));
    }
}
