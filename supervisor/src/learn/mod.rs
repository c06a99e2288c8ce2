//! Writes a policy from a server's recorded runs.
//!
//! The logs are read several times and never held. Each reading asks the policy so far about every
//! operation, with the code that decides for the gates, and adds only what is still denied.

mod draft;
mod folders;
mod history;
mod infer;
mod judge;
mod machine;
mod naming;
mod need;
mod render;
mod requests;
mod review;
mod work;

use anyhow::Result;
use mcpbox_base::dirs::Dirs;
use mcpbox_records::filter::Filter;

use draft::Draft;
use history::History;
use infer::Inference;
use machine::Machine;
use review::Review;

/// The text of a policy for the runs that `filter` admits.
pub fn policy(dirs: Dirs, server: &str, filter: &Filter) -> Result<String> {
    let history = History::find(&dirs.state, server, filter)?;
    let mut machine = Machine::new(dirs, server, &history)?;
    let mut draft = Draft::new(&history, &machine)?;
    let mut review = Review::default();

    let mut inference = Inference::new(&machine, &mut draft)?;
    let tally = work::read(&history, &machine, |work| {
        review.note_refusals(work);
        inference.what_is_certain(work);
    })?;
    if tally.has_shared_work {
        let mut inference = Inference::new(&machine, &mut draft)?;
        work::read(&history, &machine, |work| inference.what_is_shared(work, &tally))?;
    }
    let mut inference = Inference::new(&machine, &mut draft)?;
    work::read(&history, &machine, |work| {
        review.note_uses(work);
        inference.what_is_left(work);
    })?;

    let mut judge = draft.settle(&machine)?;
    work::read(&history, &machine, |work| review.check(work, &mut judge, &mut draft, &machine))?;
    machine.write_projects_as_placeholder(&history);
    let text = [
        render::heading(server, &history, &tally),
        render::grants(&draft, &machine, &tally),
        render::declined(&review, &tally),
    ]
    .concat();
    machine.parse(&text)?;
    Ok(text)
}
