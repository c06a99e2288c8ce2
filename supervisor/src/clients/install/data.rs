//! Gives an unwrapped server the files that it wrote beside its code while it was confined.

use anyhow::Result;
use mcpbox_base::dirs::Dirs;
use mcpbox_runtimes::launcher::PackageData;
use mcpbox_runtimes::{Invocation, Private, identify};

use super::needs::declared;
use crate::clients::config::entry::Entry;
use crate::clients::config::placeholders::Placeholders;
use crate::clients::config::wrapper::Wrapper;

/// `entry` is still wrapped. Returns what the user should hear.
pub fn hand_back(entry: &Entry, placeholders: &Placeholders, dirs: &Dirs) -> Vec<String> {
    carry(entry, placeholders, dirs).unwrap_or_else(|error| vec![format!("{error:#}")])
}

fn carry(entry: &Entry, placeholders: &Placeholders, dirs: &Dirs) -> Result<Vec<String>> {
    let words = entry.launch.as_ref().map_or(&[][..], |launch| &launch.words);
    let Some(wrapper) = Wrapper::of(words) else { return Ok(Vec::new()) };
    let invocation = invocation(entry, &words[wrapper.length..], placeholders, dirs);
    // A command that has no identity has never run.
    let Ok(mut identity) = identify(&invocation, name_in(wrapper.options)) else {
        return Ok(Vec::new());
    };
    identity.inherit(&invocation, &dirs.state, |_| false)?;
    let private = Private::of(&dirs.state, &identity.key, dirs.state.join("tmp"));
    PackageData::open(&invocation, &private)?.map_or(Ok(Vec::new()), |data| data.hand_back())
}

/// How the client starts `words` for this entry.
pub fn invocation(
    entry: &Entry,
    words: &[String],
    placeholders: &Placeholders,
    dirs: &Dirs,
) -> Invocation {
    let fill = |text: &str| placeholders.for_starting(text, false).ok();
    let own = declared(entry, placeholders, &mut Vec::new()).into_iter();
    let own = own.filter_map(|(name, value)| Some((name.into(), fill(&value?)?.into())));
    Invocation {
        command: words
            .iter()
            .map(|word| fill(word).unwrap_or_else(|| word.clone()).into())
            .collect(),
        cwd: Some(&placeholders.cwd).filter(|cwd| cwd.is_dir()).unwrap_or(&dirs.home).clone(),
        env: std::env::vars_os().chain(own).collect(),
        home: placeholders.home.clone(),
    }
}

/// The value of `--name` among a wrapper's options.
pub fn name_in(options: &[String]) -> Option<&str> {
    let apart = options.windows(2).find(|pair| pair[0] == "--name").map(|pair| &*pair[1]);
    apart.or_else(|| options.iter().find_map(|option| option.strip_prefix("--name=")))
}
