//! Everything that a sandbox is made from. It is plain data, so it can be reviewed by itself.

use std::path::PathBuf;
use std::sync::Arc;

use mcpbox_decide::{Held, Rules};
use mcpbox_egress::{Interceptor, Proxies};

use crate::landlock::SocketLimits;
use crate::{Program, Sockets, TaintFile};

pub struct Spec<'a> {
    pub program: Program<'a>,
    pub rules: Rules,
    /// Held until `Holder::Startup` is revoked.
    pub startup: Held,
    /// The folder that remembers which files the sandbox made. It must not be able to write there.
    pub markers: PathBuf,
    pub taint: Arc<TaintFile>,
    /// `None` confines nothing.
    pub layers: Option<Layers>,
    pub proxies: Proxies,
    pub interceptor: Option<Arc<dyn Interceptor>>,
}

#[derive(Clone, Debug)]
pub struct Layers {
    /// The kernel's Landlock ABI.
    pub abi: u32,
    pub gate: Gate,
}

/// What enforces the part of the rules that Landlock cannot.
#[derive(Clone, Debug)]
pub enum Gate {
    /// Nothing does, so every grant is held for life, and sockets go only by their kind and port.
    None {
        sockets: Sockets,
        limits: SocketLimits,
    },
    Broker,
    /// eBPF programs have the files, and the broker the network.
    Ebpf,
}
