//! All that a session tells of a conversation.

use std::sync::Arc;

use mcpbox_base::call::{CallRef, Ruling};

use crate::guard::Guard;
use crate::wire::OwnError;
use crate::{Outcome, Params, Side};

/// Each comes before the bytes that it is about can be written.
pub enum Event<'a> {
    /// The server's first response has come.
    ServerReady,
    /// A side has said what it is, in this raw object.
    Named {
        side: Side,
        info: &'a str,
    },
    /// These are now the client's roots. It comes before a call that carries them opens.
    Roots {
        uris: &'a [String],
        /// Otherwise only mcpbox has asked for them.
        server_asked: bool,
    },
    CallOpened {
        call: &'a Arc<CallRef>,
        params: &'a Params<'a>,
        ruling: Option<&'a Ruling>,
    },
    /// The guard refused it, so it never opens.
    CallRefused {
        call: &'a Arc<CallRef>,
        params: &'a Params<'a>,
        ruling: &'a Ruling,
    },
    CallClosed {
        call: &'a Arc<CallRef>,
        outcome: Outcome,
    },
    /// The call has closed, and the person could be asked about it before the client gets its response.
    CanAsk {
        call: &'a Arc<CallRef>,
    },
    /// The person has answered that, or has not in time.
    Asked {
        call: &'a Arc<CallRef>,
        extent: Option<Extent>,
    },
    /// A message was not forwarded. `detail` is short and printable.
    Dropped {
        from: Side,
        detail: &'a str,
    },
    /// mcpbox answers the client's request with this raw id, in the server's place.
    Answered {
        id: &'a str,
        error: &'a OwnError,
    },
}

/// How long the person allows something for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Run,
    Always,
}

pub trait Observer {
    /// A returned text is the question for `CanAsk`, and a note on the response for `CallClosed` and `Asked`.
    fn apply(&mut self, event: Event<'_>) -> Option<String>;
    /// Without a guard, every well-formed message passes.
    fn guard(&mut self) -> Option<&mut dyn Guard>;
}
