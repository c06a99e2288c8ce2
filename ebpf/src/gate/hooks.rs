//! Loads the gate's programs, on a kernel where they can be trusted to run.
#![allow(unsafe_code)]

use libbpf_rs::btf::types::{Enum, Func, FuncProto};
use libbpf_rs::btf::{Btf, ReferencesType};
use libbpf_rs::{Link, MapType, Object, ObjectBuilder, ProgramInput, libbpf_sys};

use crate::error::Cause;
use crate::probes::Aligned;

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/gate.bpf.o")));

/// Each function that a program attaches to, with the numbers of arguments that it can read.
const HOOKS: &[(&str, &[usize])] = &[
    ("mnt_want_write", &[1]),
    ("mnt_want_write_file", &[1]),
    ("mnt_drop_write", &[1]),
    ("security_d_instantiate", &[2]),
    ("security_task_alloc", &[2]),
    ("security_file_open", &[1]),
    ("security_path_mknod", &[4]),
    ("security_path_mkdir", &[3]),
    ("security_path_symlink", &[3]),
    ("security_path_unlink", &[2]),
    ("security_path_rmdir", &[2]),
    ("security_path_link", &[3]),
    ("security_path_rename", &[5]),
    ("security_path_truncate", &[1]),
    ("security_path_chmod", &[2]),
    ("security_path_chown", &[3]),
    ("security_inode_setattr", &[2, 3]),
    ("security_inode_setxattr", &[6]),
    ("security_inode_removexattr", &[3]),
    ("security_socket_connect", &[3]),
];

/// Before Linux 6.2 these are missing, and ACLs pass the hooks for other attributes.
const ACL_HOOKS: &[(&str, &[usize])] =
    &[("security_inode_set_acl", &[4]), ("security_inode_remove_acl", &[3])];

const PREEMPTION: &str = "preemption";

pub fn attach(trees: u32) -> Result<(Object, Vec<Link>), Cause> {
    libbpf_rs::set_print(None);
    if tracing_is_forbidden() {
        return Err(Cause::GateForbidden);
    }
    let btf = Btf::from_vmlinux().map_err(|_| Cause::NoBtf)?;
    let has_acl_hooks = ACL_HOOKS.iter().any(|(name, _)| arguments(&btf, name).is_some());
    for (name, counts) in HOOKS.iter().chain(ACL_HOOKS.iter().filter(|_| has_acl_hooks)) {
        arguments(&btf, name).filter(|count| counts.contains(count)).ok_or(Cause::Hook(name))?;
    }

    let mut object = ObjectBuilder::default().open_memory(&OBJECT.0).map_err(refused)?;
    for mut program in object.progs_mut() {
        let is_for_acls = program.name().as_encoded_bytes().ends_with(b"_acl");
        program.set_autoload(has_acl_hooks || !is_for_acls);
    }
    for mut map in object.maps_mut().filter(|map| map.map_type() == MapType::ArrayOfMaps) {
        map.set_max_entries(trees).map_err(refused)?;
    }
    let object = object.load().map_err(refused)?;
    check_preemption(&object, &btf)?;
    let hooks = object.progs_mut().filter(|hook| hook.autoload() && hook.name() != PREEMPTION);
    let links = hooks.map(|hook| hook.attach()).collect::<Result<_, _>>().map_err(refused)?;
    Ok((object, links))
}

/// Asks with one syscall, before the cost of reading BTF. The program names no real hook, so a
/// kernel that permits its type answers EINVAL.
fn tracing_is_forbidden() -> bool {
    let exit = [libbpf_sys::bpf_insn { code: 0x95, ..Default::default() }];
    let mut options = libbpf_sys::bpf_prog_load_opts {
        sz: size_of::<libbpf_sys::bpf_prog_load_opts>() as _,
        expected_attach_type: libbpf_sys::BPF_MODIFY_RETURN,
        attach_btf_id: 1,
        ..Default::default()
    };
    let (kind, name) = (libbpf_sys::BPF_PROG_TYPE_TRACING, std::ptr::null());
    // SAFETY: the pointers are to live values of the stated sizes. The verifier refuses a program
    // that sets no result, so no descriptor is made.
    let result = unsafe {
        libbpf_sys::bpf_prog_load(kind, name, c"GPL".as_ptr(), exit.as_ptr(), 1, &mut options)
    };
    result == -libc::EPERM
}

fn arguments(btf: &Btf, function: &str) -> Option<usize> {
    let function: Func = btf.type_by_name(function)?;
    Some(FuncProto::try_from(function.referenced_type()).ok()?.len())
}

/// The kernel skips a tracing program that is already running on the same CPU, and a skipped
/// program allows. That cannot happen unless a task can be preempted inside the program.
fn check_preemption(object: &Object, btf: &Btf) -> Result<(), Cause> {
    let system = rustix::system::uname();
    let version = system.version().to_string_lossy();
    let preempts = Err(Cause::Preemption("preempts its own code"));
    match version.split(' ').find(|word| word.starts_with("PREEMPT")) {
        None => return Ok(()),
        Some("PREEMPT_DYNAMIC") => {}
        Some(_) => return preempts,
    }
    let program = object.progs_mut().find(|program| program.name() == PREEMPTION);
    let output = program.and_then(|program| program.test_run(ProgramInput::default()).ok());
    let mode = output.map(|output| i64::from(output.return_value as i32));
    let name =
        btf.type_by_kind::<Enum>().filter(|modes| modes.name().is_none()).find_map(|modes| {
            let mut named =
                modes.iter().filter(|it| Some(it.value) == mode).filter_map(|it| it.name);
            named.find_map(|name| Some(name.to_str()?.strip_prefix("preempt_dynamic_")?.to_owned()))
        });
    match name.as_deref() {
        Some("none" | "voluntary") => Ok(()),
        None | Some("undefined") => Err(Cause::Preemption("does not show whether it preempts")),
        Some(_) => preempts,
    }
}

fn refused(error: libbpf_rs::Error) -> Cause {
    Cause::GateRefused(format!("{error:#}"))
}
