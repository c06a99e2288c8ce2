//! The gateway as a client of its servers.
//!
//! A `Server` keeps a `Connection` going. That is a `Link`, the conversation with one `Process`,
//! which has been greeted and whose lists are cached.

mod child;
mod connection;
mod greeting;
mod link;
mod lists;
mod news;
mod output;
mod process;
mod question;
mod server;
mod slot;
mod subscription;

use std::rc::Rc;

pub use child::command;
pub use connection::Connection;
pub use greeting::{Hello, start_and_greet};
pub use link::{Event, Exchange, Link};
pub use lists::{Item, List};
pub use process::Process;
pub use question::Question;
pub use server::Server;
pub use subscription::Subscription;

/// Why a server cannot be used, as a clause that is safe to print.
pub type Failure = Rc<str>;
