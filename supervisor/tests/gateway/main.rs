//! `call`, `serve` and remote servers.

mod back_pressure;
mod call;
mod compact;
mod conformance;
mod http;
mod local_user;
mod names;
mod oauth;
mod open_calls;
mod real_servers;
mod registry;
mod remote;
mod remote_url;
mod routing;
mod stage;
mod stop;
mod web;
