//! All that passes between a supervisor and its interceptor.

use serde::{Deserialize, Serialize};

use crate::Authority;

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub authority: Authority,
    /// The certificates, in DER, that an API's may come from.
    pub roots: Vec<Vec<u8>>,
    /// Messages name a key by its index here.
    pub keys: Vec<Key>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Key {
    /// Longest first.
    pub secrets: Vec<Secret>,
    /// Its places in a request.
    pub headers: Vec<String>,
    pub query: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    pub real: String,
    pub placeholder: String,
    /// What stands for it in a response.
    pub mask: Option<String>,
}

/// The first message on a connection's line.
#[derive(Serialize, Deserialize)]
pub struct Connection {
    /// The granted name or address first, and then any other that stands for it.
    pub names: Vec<String>,
    pub port: u16,
    /// Those that belong to this host.
    pub keys: Vec<usize>,
}

/// The interceptor waits for a [`Verdict`] on each, so that no byte outruns its record.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The handshakes are over, or there were none.
    Ready,
    Failed(Failure),
    Request(Request),
    /// The server sends more of the last request's body, or on its WebSocket.
    More,
    /// What it sent after the request's head was not passed on.
    Flaw(Flaw),
    Response(Response),
    /// A response held this key.
    Scrubbed(usize),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Verdict {
    Go {
        /// The path is to be sent as it was judged.
        is_ruled: bool,
    },
    Refuse(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    /// The server did not take the interceptor's certificate, or speaks no HTTP/1.1.
    Server(String),
    /// The API's certificate is not trusted, or it wants one of the client.
    Api(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// In capitals.
    pub method: String,
    /// Other methods that the API may take it to have.
    pub overrides: Vec<String>,
    /// Still encoded, without its dot segments and its query.
    pub path: String,
    /// A header asks the API to use another path or host.
    pub is_rerouted: bool,
    /// Its body is GraphQL, with queries alone.
    pub is_query: bool,
    pub is_tls: bool,
    /// The keys that it would carry.
    pub keys: Vec<usize>,
    pub flaw: Option<Flaw>,
}

/// Why a request is refused whatever the policy says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flaw {
    /// Two parsers could read it differently.
    Ambiguous,
    /// It names another host than the one that was granted.
    OtherHost,
    /// TRACE would send the key back, and CONNECT would open a way round every rule.
    Method,
    /// It holds a mask, which would be stored in place of the key.
    Mask,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Response {
    /// Absent if the connection ended first.
    pub status: Option<u16>,
    /// The paths on this host that it names for further pages, or as the resource's new place.
    pub links: Vec<String>,
    /// A key whose placeholder the request had outside its place, and where.
    pub misplaced: Option<(usize, String)>,
}
