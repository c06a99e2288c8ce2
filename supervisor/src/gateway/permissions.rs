//! Claude Code's rules for `mcpbox call`, from what each server's `exec` lets through.

use anyhow::Result;
use futures_util::future::join_all;
use mcpbox_base::dirs::Dirs;

use super::call_command;
use super::config::Config;
use super::hub::Hub;
use super::upstream::Server;
use crate::run::Behind;

#[derive(Default)]
pub struct Rules {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// The servers whose tools are not known, each with the reason.
    pub problems: Vec<String>,
}

pub async fn rules(only: Option<&str>) -> Result<Rules> {
    let (config, hub) = (Config::load(&Dirs::from_env()?)?, Hub::new(Some(Behind::Call), &[]));
    let mut rules = Rules::default();
    let entries = match only {
        Some(name) => vec![config.find(name)?],
        None => {
            rules.problems.extend(config.problems.values().cloned());
            config.servers.iter().map(|(id, entry)| (id.clone(), entry)).collect()
        }
    };
    let lists = entries.into_iter().map(async |(id, entry)| {
        let server = Server::new(id.clone(), entry.clone(), hub.clone());
        let tools = server.tools().await;
        server.remove("its tools are listed");
        (id, tools)
    });
    for (id, tools) in join_all(lists).await {
        let rule = |tool: &str| {
            // A rule has no way to escape these, and a server's `*` would allow its other tools.
            let is_literal = !tool.contains(['*', '(', ')', '\\', '\'']);
            is_literal.then(|| format!("Bash({}:*)", call_command(&id, tool)))
        };
        match tools {
            // `call` has nobody to ask, so it refuses a tool that needs approval.
            Ok(tools) => {
                let is_asked = |tool: &&str| tools.asked.iter().any(|asked| asked == tool);
                rules.allow.extend(tools.keys().filter(|tool| !is_asked(tool)).filter_map(rule));
                rules
                    .deny
                    .extend(tools.hidden.iter().chain(&tools.asked).filter_map(|tool| rule(tool)));
            }
            Err(why) => rules.problems.push(format!("{id}: {why}")),
        }
    }
    hub.all_reaped().await;
    Ok(rules)
}
