//! What kind of harm a finding points to, and how grave it is.

use serde::{Deserialize, Serialize};

/// From `High` up, a finding makes its definition poisoned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    CredentialTheft,
    Exfiltration,
    HiddenInstructions,
    Concealment,
    ToolOverride,
    ShellInjection,
    InvisibleCharacters,
    LookAlike,
    TerminalEscape,
    EncodedPayload,
    Custom,
}

impl Category {
    pub const ALL: [Self; 11] = [
        Self::CredentialTheft,
        Self::Exfiltration,
        Self::HiddenInstructions,
        Self::Concealment,
        Self::ToolOverride,
        Self::ShellInjection,
        Self::InvisibleCharacters,
        Self::LookAlike,
        Self::TerminalEscape,
        Self::EncodedPayload,
        Self::Custom,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::CredentialTheft => "credential_theft",
            Self::Exfiltration => "exfiltration",
            Self::HiddenInstructions => "hidden_instructions",
            Self::Concealment => "concealment",
            Self::ToolOverride => "tool_override",
            Self::ShellInjection => "shell_injection",
            Self::InvisibleCharacters => "invisible_characters",
            Self::LookAlike => "look_alike",
            Self::TerminalEscape => "terminal_escape",
            Self::EncodedPayload => "encoded_payload",
            Self::Custom => "custom",
        }
    }
}
