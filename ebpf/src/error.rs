//! Why the probes could not be loaded, or a process not watched.

use std::io;

/// Displays as one line.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] Cause);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(
        "no permission to load eBPF programs: it takes root, CAP_BPF and CAP_PERFMON, or the daemon"
    )]
    Permission,
    #[error("the kernel has no BTF type information: eBPF needs CONFIG_DEBUG_INFO_BTF")]
    NoBtf,
    #[error("the kernel refused the eBPF probes, which need Linux 5.13 and syscall tracing: {0}")]
    Refused(String),
    #[error("the eBPF probes have no map called {0}")]
    NoMap(&'static str),
    #[error("cannot update an eBPF map: {0}")]
    Map(libbpf_rs::Error),
    #[error("cannot map the eBPF probes' memory: {0}")]
    Memory(io::Error),
    #[error("cannot watch process {0}: {1}")]
    Process(u32, io::Error),
    #[error("the process is under the eBPF gate already")]
    Confined,
    #[error("the eBPF probes already watch as many process trees as they can")]
    Full,
    #[error("this kernel or container does not permit fmod_ret programs")]
    GateForbidden,
    #[error("the kernel refused the eBPF gate, which needs Linux 5.17 and function tracing: {0}")]
    GateRefused(String),
    #[error("the kernel's {0} is missing, or not as the eBPF gate expects")]
    Hook(&'static str),
    #[error(
        "the kernel {0}, and a preempted fmod_ret program is skipped for other tasks: \
         the eBPF gate needs preempt=none or preempt=voluntary"
    )]
    Preemption(&'static str),
    #[error("the rules do not fit in the eBPF gate's memory")]
    TooManyRules,
}

impl Error {
    /// Whether more privilege would help.
    pub fn is_permission(&self) -> bool {
        matches!(self.0, Cause::Permission)
    }
}

impl Cause {
    pub(crate) fn from_load(error: libbpf_rs::Error) -> Self {
        // libbpf-rs has one kind for EPERM and for EACCES, which is the verifier's refusal, and
        // shows the number only in its text.
        let text = format!("{error:#}");
        if text.contains(&io::Error::from_raw_os_error(libc::EPERM).to_string()) {
            Self::Permission
        } else if !std::path::Path::new("/sys/kernel/btf/vmlinux").exists() {
            Self::NoBtf
        } else {
            Self::Refused(text)
        }
    }
}
