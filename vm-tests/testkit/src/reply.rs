//! The response to a request.

use serde_json::Value;

/// The whole JSON-RPC message.
#[derive(Debug)]
pub struct Reply(pub Value);

impl Reply {
    /// The result of a request that must have worked, with nothing blocked.
    #[track_caller]
    pub fn ok(&self) -> &Value {
        let result = &self.0["result"];
        let worked = result.is_object() && result["isError"] != true;
        assert!(worked && self.blocked().is_none(), "the request did not just work: {}", self.0);
        result
    }

    /// What a fixture operation that must have worked returned.
    #[track_caller]
    pub fn value(&self) -> &Value {
        let value = self.0["result"]["structuredContent"].get("value");
        value.unwrap_or_else(|| panic!("the operation failed: {}", self.0))
    }

    /// Why a fixture operation failed, such as `EACCES`.
    pub fn errno(&self) -> Option<&str> {
        self.0["result"]["structuredContent"]["errno"].as_str()
    }

    /// The result's text blocks, one a line.
    pub fn text(&self) -> String {
        self.texts().collect::<Vec<_>>().join("\n")
    }

    /// The text block in which mcpbox says what it blocked.
    pub fn blocked(&self) -> Option<&str> {
        self.texts().find(|text| text.starts_with("mcpbox blocked"))
    }

    /// The ID in the first `mcpbox allow` that the result names.
    #[track_caller]
    pub fn denial(&self) -> String {
        let text = self.text();
        let (_, rest) = text.split_once("mcpbox allow ").unwrap_or_else(|| panic!("{}", self.0));
        rest.chars().take_while(char::is_ascii_alphanumeric).collect()
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        let blocks = self.0["result"]["content"].as_array().into_iter().flatten();
        blocks.filter_map(|block| block["text"].as_str())
    }
}
