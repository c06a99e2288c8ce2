//! The calls and results that need nothing of the gateway but a server's name and another id.

use std::borrow::Cow;

use super::{check_envelope, is_complete, resources, split_name};
use crate::protocol::wire::{Era, Incoming};
use crate::protocol::{Message, around, json};

pub const METHOD: &str = "tools/call";

pub struct Call<'a> {
    pub id: &'a str,
    pub params: &'a str,
    pub era: Era,
    pub server: &'a str,
    /// The params, with the tool's own name, in pieces.
    pub for_server: [&'a str; 3],
}

pub fn call<'a>(message: &Message<'a>, only: Option<&'a str>) -> Option<Call<'a>> {
    let Ok(Incoming::Request { id, method, params }) = Incoming::of(message) else { return None };
    let era = Era::by_meta(message.meta);
    (method == METHOD && (era == Era::Legacy || check_envelope(params).is_ok())).then_some(())?;
    let Cow::Borrowed(name) = json::text(message.name?)? else { return None };
    let (server, tool) = split_name(only, name)?;
    let (before, after) = around(params, name);
    Some(Call { id, params, era, server, for_server: [before, tool, after] })
}

/// With its raw id.
pub fn result<'a>(message: &Message<'a>, era: Era) -> Option<(&'a str, &'a str)> {
    let Message {
        jsonrpc: Some(r#""2.0""#),
        id: Some(id),
        result: Some(result),
        method: None,
        error: None,
        ..
    } = *message
    else {
        return None;
    };
    (is_complete(result, era) && !resources::may_link(result)).then_some((id, result))
}
