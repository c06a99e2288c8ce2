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
    /// These are now the client's roots. It comes before a call that carries them opens.
    Roots(&'a [String]),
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

pub trait Observer {
    /// For [`Event::CallClosed`], a returned text is added to the call's response.
    fn apply(&mut self, event: Event<'_>) -> Option<String>;
    /// Without a guard, every well-formed message passes.
    fn guard(&mut self) -> Option<&mut dyn Guard>;
}
