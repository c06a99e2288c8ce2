//! Reads the pages of the manual, and every command's help.

use std::fs;
use std::path::PathBuf;

use mcpbox_testkit::World;

use crate::{files_in, repository};

pub fn pages() -> Vec<(PathBuf, String)> {
    let top = ["README.md", "SECURITY.md", "CONTRIBUTING.md", "CHANGELOG.md", "vm-tests/README.md"];
    let top = top.map(|name| repository().join(name));
    let mut pages = files_in(&repository().join("docs"));
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    top.into_iter()
        .chain(pages)
        .map(|page| (page.clone(), fs::read_to_string(page).unwrap()))
        .collect()
}

/// The code blocks in this language.
pub fn blocks(language: &str) -> Vec<String> {
    let fence = format!("```{language}\n");
    let of_page = |(_, text): (_, String)| {
        Vec::from_iter(
            text.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap().into()),
        )
    };
    pages().into_iter().flat_map(of_page).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Toml {
    Policy,
    Settings,
    Baseline,
}

/// Each as a whole file.
pub fn toml_examples() -> Vec<(Toml, String)> {
    let whole = |block: String| {
        let is_settings = ["[log]", "[detect]", "[network]", "[telemetry]", "[updates]", "[[scan."];
        let kind = match is_settings.iter().any(|section| block.contains(section)) {
            true => Toml::Settings,
            false if block.contains("[deny]") => Toml::Baseline,
            false => Toml::Policy,
        };
        (kind, if block.contains("version = 1") { block } else { format!("version = 1\n{block}") })
    };
    blocks("toml").into_iter().map(whole).collect()
}

/// Each command's words and its `--help`, from `mcpbox` itself down.
pub fn helps(world: &World) -> Vec<(String, String)> {
    let (mut helps, mut pending) = (Vec::new(), vec!["mcpbox".to_owned()]);
    while let Some(command) = pending.pop() {
        let help = crate::shell(world, &format!("{command} --help")).success().stdout;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next());
        pending
            .extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        helps.push((command, help));
    }
    helps
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|it: char| !it.is_alphanumeric() && it != '-' && it != '_', "")
    };
    for (page, text) in pages() {
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            let is_sound = target.exists() && (heading.is_empty() || has_heading());
            assert!(is_sound || link.starts_with("https://"), "{page:?} links to {link}");
        }
    }
}
