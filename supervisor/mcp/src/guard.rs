//! What the session asks before it lets a call in, or a server's message out.

use std::sync::Arc;

use mcpbox_base::call::{CallRef, Ruling};

use super::Params;

pub trait Guard {
    /// While this is false, a tool call waits and the session lists the tools itself.
    fn knows_tools(&self) -> bool;
    /// That listing failed. The calls that waited are ruled on next.
    fn tools_unavailable(&mut self, why: &str);
    fn admit(&mut self, call: &Params<'_>, approval: Approval) -> Admission;
    /// Whether the server may ask this of the client. Gives the reason if not.
    fn refuses_request(&mut self, method: &str, params: Option<&str>) -> Option<String>;
    /// `body` is the raw JSON of a result, an error, or a request's params.
    fn screen(&mut self, topic: &Topic, body: &str) -> Screened;
    /// A last note for each tool result.
    fn footer(&self) -> Option<String>;
    /// What must be said of the message that was just screened, such as that it is masked.
    fn take_remark(&mut self) -> Option<String> {
        None
    }
    /// What must be said of the server, once. It waits for a tool's result.
    fn take_news(&mut self) -> Option<String> {
        None
    }
    fn has_news(&self) -> bool {
        false
    }
    /// While this is true, the session polls [`Self::has_new_list`].
    fn awaits_approval(&self) -> bool {
        false
    }
    /// Whether an approval has changed the list of tools since this was last asked.
    fn has_new_list(&mut self) -> bool {
        false
    }
}

/// What the person has said of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approval {
    NotAsked,
    /// The client has no way to ask.
    Impossible,
    Given,
    Withheld,
    /// The client accepted the form and left it empty, as some do when nobody is there.
    Blank,
}

pub enum Admission {
    /// With the ruling of the rule that applied, if one did.
    Send(Option<Ruling>),
    /// Put this question to the person, and come back with the answer.
    Ask(String),
    Refuse {
        ruling: Ruling,
        text: String,
        /// The same, for programs.
        facts: serde_json::Value,
        as_error: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Topic {
    /// The outcome of this call.
    Call(Arc<CallRef>),
    /// The result of `initialize` or `server/discover`.
    Greeting,
    Page(Page),
    /// The params of a request or notification with this method.
    Notice(String),
    Other,
}

/// One page of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    pub of: Listed,
    /// The cursor that asked for it.
    pub cursor: Option<String>,
    /// mcpbox asked, and the client will not see it.
    pub own: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Listed {
    Tools,
    Prompts,
    Resources,
    ResourceTemplates,
}

impl Listed {
    pub const ALL: [Self; 4] =
        [Self::Tools, Self::Prompts, Self::Resources, Self::ResourceTemplates];
    /// Those that have a change notice of their own.
    pub const ANNOUNCED: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    pub fn by(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|list| list.method() == method)
    }

    pub fn change_notice(self) -> String {
        format!("notifications/{}/list_changed", self.capability())
    }

    pub fn method(self) -> &'static str {
        match self {
            Self::Tools => "tools/list",
            Self::Prompts => "prompts/list",
            Self::Resources => "resources/list",
            Self::ResourceTemplates => "resources/templates/list",
        }
    }

    /// The capability that announces the list, which also names its change notice.
    pub fn capability(self) -> &'static str {
        if self == Self::ResourceTemplates { "resources" } else { self.key() }
    }

    /// The member of an item that tells it from the others.
    pub fn item_key(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::Resources => "uri",
            Self::ResourceTemplates => "uriTemplate",
        }
    }

    /// The member of the result that holds the list.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::ResourceTemplates => "resourceTemplates",
        }
    }
}

pub enum Screened {
    Same,
    /// Valid JSON, to take the body's place.
    Replaced(String),
    Refused(String),
}
