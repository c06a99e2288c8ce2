//! What Landlock and seccomp can make of a policy's network rules.

use mcpbox_decide::net::{Endpoint, HostPattern, Permit};
use mcpbox_policy::{Grant, Origin, Policy, Scope, Sourced};
use mcpbox_sandbox::Sockets;
use mcpbox_sandbox::landlock::SocketLimits;

use crate::grants::network::of_entry;
use crate::grants::passed::Passed;
use crate::grants::{Context, Gap, Role};

/// A wider range than this is left open rather than listed port by port.
const MAX_PORTS: usize = 1024;

pub struct Network {
    pub sockets: Sockets,
    pub limits: SocketLimits,
    pub gaps: Vec<Gap>,
    abi: u32,
}

impl Network {
    pub fn new(policy: &Policy, registries: &[(String, u16)], abi: u32) -> Self {
        // Where Landlock can refuse the connection, it is left to, so that the address is recorded.
        let sockets = Sockets { tcp: abi >= 4, udp: false, unix: abi >= 9, listen: false };
        let limits = SocketLimits { connect: Some(Vec::new()), bind: None, unix: false };
        let mut network = Self { sockets, limits, gaps: Vec::new(), abi };
        for (_, port) in registries {
            network.open_ports(*port..=*port);
        }
        for section in &policy.sections {
            for grant in &section.connect {
                let endpoints = match &grant.value {
                    Grant::Plain(endpoint) => std::slice::from_ref(endpoint),
                    Grant::Bound { under, .. } => under,
                };
                for endpoint in endpoints {
                    network.connect(endpoint, &grant.origin, section.scope == Scope::Server);
                }
            }
            for grant in &section.listen {
                network.listen(&grant.value, &grant.origin, section.scope == Scope::Server);
            }
        }
        network
    }

    /// Nothing would see the server become tainted, so it counts as that if it holds anything at all.
    pub fn add_entrys(&mut self, context: Context<'_>, passed: &Passed, is_tainted: bool) {
        for section in context.policy.sections.iter().filter(|_| context.role == Role::Server) {
            for hosts in &section.connect_entry {
                for permit in of_entry(hosts, context, passed) {
                    self.connect(&permit.endpoint, &hosts.origin, false);
                }
            }
            for Sourced { value, origin } in &section.connect_until_tainted {
                let problem = format!(
                    "without a gate, a server with a secret or a granted path does not get {value}"
                );
                match is_tainted {
                    true => self
                        .gaps
                        .push(Gap { origin: Origin { built_in: true, ..origin.clone() }, problem }),
                    false => self.connect(value, origin, true),
                }
            }
        }
    }

    pub fn add_permits(&mut self, permits: &[Sourced<Permit>]) {
        permits.iter().for_each(|it| self.connect(&it.value.endpoint, &it.origin, true));
    }

    fn connect(&mut self, endpoint: &Endpoint, origin: &Origin, for_life: bool) {
        let reach = match endpoint {
            Endpoint::Inet { ports, .. } => {
                self.open_ports(ports.clone());
                match (&self.limits.connect, self.abi) {
                    (Some(_), 4..) => "that port on every address, and all of UDP",
                    _ => "every address, private ones too",
                }
            }
            Endpoint::Unix(_) | Endpoint::Abstract(_) => {
                (self.sockets.unix, self.limits.unix) = (true, true);
                "every Unix socket"
            }
        };
        if !(for_life && is_everything(endpoint)) {
            self.gap(origin, format!("without a gate, connect {endpoint} opens {reach}"));
        }
    }

    fn listen(&mut self, endpoint: &Endpoint, origin: &Origin, for_life: bool) {
        self.sockets.listen = true;
        match endpoint {
            Endpoint::Inet { .. } => self.sockets.tcp = true,
            Endpoint::Unix(_) | Endpoint::Abstract(_) => self.sockets.unix = true,
        }
        if !(for_life && is_everything(endpoint)) {
            self.gap(origin, format!("without a gate, listen {endpoint} allows any address"));
        }
    }

    /// Names are looked up over UDP, so it comes with any host.
    fn open_ports(&mut self, ports: std::ops::RangeInclusive<u16>) {
        (self.sockets.tcp, self.sockets.udp) = (true, true);
        self.limits.connect.take_if(|_| ports.len() > MAX_PORTS);
        if let Some(open) = &mut self.limits.connect {
            open.extend(ports);
        }
    }

    fn gap(&mut self, origin: &Origin, problem: String) {
        self.gaps.push(Gap { origin: origin.clone(), problem });
    }
}

fn is_everything(endpoint: &Endpoint) -> bool {
    match endpoint {
        Endpoint::Inet { host, ports } => *host == HostPattern::Any && *ports == (0..=u16::MAX),
        Endpoint::Unix(path) => path.as_os_str() == "/",
        Endpoint::Abstract(_) => false,
    }
}
