//! `call`, `serve` and remote servers.

mod call;
mod compact;
mod conformance;
mod http;
mod lane;
mod oauth;
mod real_servers;
mod registry;
mod remote;
mod routing;
mod stage;
mod web;
