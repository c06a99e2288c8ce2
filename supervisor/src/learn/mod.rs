//! Writes a policy from a server's recorded runs.
//!
//! The logs are read several times and never held. Each reading asks the policy so far about every
//! operation, with the code that decides for the gates, and adds only what is still denied.

mod draft;
mod folders;
mod ground;
mod history;
mod judge;
mod naming;
mod need;
mod render;
mod review;
mod teach;
mod work;

use anyhow::Result;

use crate::audit::filter::Filter;
use crate::dirs::Dirs;
use draft::Draft;
use ground::Ground;
use history::History;
use review::Review;
use teach::Teacher;

/// The text of a policy for the runs that `filter` admits.
pub fn policy(dirs: Dirs, server: &str, filter: &Filter) -> Result<String> {
    let history = History::find(&dirs.state, server, filter)?;
    let ground = Ground::new(dirs, server, &history)?;
    let mut draft = Draft::new(&history, &ground)?;
    let mut review = Review::default();

    let mut teacher = Teacher::new(&ground, &mut draft)?;
    let tally = work::read(&history, &ground, |work| {
        review.note_refusals(work);
        teacher.what_is_certain(work);
    })?;
    if tally.has_shared_work {
        let mut teacher = Teacher::new(&ground, &mut draft)?;
        work::read(&history, &ground, |work| teacher.what_is_shared(work, &tally))?;
    }
    let mut teacher = Teacher::new(&ground, &mut draft)?;
    work::read(&history, &ground, |work| {
        review.note_uses(work);
        teacher.what_is_left(work);
    })?;

    let mut judge = draft.settle(&ground)?;
    work::read(&history, &ground, |work| review.check(work, &mut judge, &mut draft, &ground))?;
    let text = [
        render::heading(server, &history, &tally),
        render::grants(&draft, &ground, &tally),
        render::declined(&review, &tally),
    ]
    .concat();
    ground.parse(&text)?;
    Ok(text)
}
