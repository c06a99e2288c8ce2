//! What a static build has to do differently.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

pub fn is_static() -> bool {
    // SAFETY: it only reads the process's auxiliary vector. There is no loader if this is 0.
    unsafe { libc::getauxval(libc::AT_BASE) == 0 }
}

/// A static glibc would load the host's or an image's NSS modules, which are built for another
/// glibc. It must come before any look-up.
pub fn keep_to_built_in_name_services() {
    let files = [c"passwd", c"group", c"initgroups", c"services"].map(|it| (it, c"files"));
    for (database, services) in files.into_iter().chain([(c"hosts", c"files dns")]) {
        // SAFETY: both strings end in NUL, and glibc copies what it keeps.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// The modules in this host's settings that a static build does without.
pub fn missed_name_services() -> Vec<String> {
    let text = std::fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split('#').next()?.split_once(':'));
    let used = lines.filter(|(name, _)| is_static() && ["hosts", "passwd", "group"].contains(name));
    let missed = used.flat_map(|(database, services)| {
        let is_module =
            |it: &&str| !it.contains(['[', ']', '=']) && !["files", "dns", "compat"].contains(it);
        services.split_whitespace().filter(is_module).map(move |it| format!("{it} for {database}"))
    });
    missed.collect()
}
