//! The denials of one run that the user could allow, on their way to the server's file.

use std::cell::RefCell;
use std::collections::HashMap;

use mcpbox_base::stderr::say;
use mcpbox_base::store::Owner;
use mcpbox_decide::Denial;
use mcpbox_mcp::Params;
use sha2::{Digest, Sha256};

use crate::approvals::offer::caution_about;
use crate::approvals::pending::{Pending, Remedy, ServerFile, id_of};
use crate::approvals::{Approval, as_toml};

/// A server can be denied any number of things. Past these, they get no line on stderr, and no ID.
const MAX_SAID: usize = 10;
const MAX_KNOWN: usize = 1000;

pub struct Denials<'a> {
    owner: Owner<'a>,
    known: RefCell<HashMap<String, Pending>>,
    unsaved: RefCell<Vec<Pending>>,
}

impl<'a> Denials<'a> {
    pub fn new(owner: Owner<'a>) -> Self {
        Self { owner, known: RefCell::default(), unsaved: RefCell::default() }
    }

    /// Gives its ID. `what` is safe to print.
    pub fn note(
        &self,
        what: impl FnOnce() -> String,
        denial: &Denial,
        approvals: &[Approval],
    ) -> Option<String> {
        let (id, mut known) = (id_of(self.owner.key, &as_toml(approvals)), self.known.borrow_mut());
        if !known.contains_key(&id) {
            if known.len() == MAX_KNOWN {
                return None;
            }
            let socket = approvals.iter().find(|it| it.value.starts_with("unix:"));
            let caution = match denial.lift() {
                Some(_) => Some(denial.reason().into()),
                None => socket.map(|it| caution_about(&it.value).into()),
            };
            let remedy = Remedy::Grants { approvals: approvals.into(), caution };
            let pending = Pending { id: id.clone(), what: what(), remedy, penalties: 0 };
            if known.len() < MAX_SAID {
                say(format!("denied: {}. To allow it: mcpbox allow {id}", pending.what));
            }
            self.unsaved.borrow_mut().push(pending.clone());
            known.insert(id.clone(), pending);
        }
        Some(id)
    }

    pub fn get(&self, id: &str) -> Option<Pending> {
        self.known.borrow().get(id).cloned()
    }

    /// A call has cost trust for this denial.
    pub fn charge(&self, id: &str) {
        self.unsaved
            .borrow_mut()
            .extend(self.get(id).map(|known| Pending { penalties: 1, ..known }));
    }

    /// What was allowed may be revoked, and is then news again.
    pub fn forget(&self) {
        self.known.borrow_mut().clear();
    }

    /// Must come before anyone is given an ID.
    pub fn save(&self) {
        let unsaved = self.unsaved.take();
        if !unsaved.is_empty()
            && let Err(error) = ServerFile::change(self.owner, |file| {
                unsaved.into_iter().for_each(|it| file.add(it))
            })
        {
            say(format!("`mcpbox allow` will not know of these denials: {error:#}"));
        }
    }

    /// For a call that needs approval. One is good for one call, with those very arguments.
    pub fn ask(&self, call: &Params<'_>, question: &str) -> Result<(), String> {
        let hash =
            Sha256::new().chain_update(mcpbox_mcp::json::quote(&call.tool)).chain_update(call.args);
        let hash = hex::encode(hash.finalize());
        let id = id_of(self.owner.key, &hash);
        let approved = Remedy::Call { hash: hash.clone(), is_approved: true };
        let take = |file: &mut ServerFile| {
            let is_approved = file.pending.extract_if(.., |it| it.remedy == approved).count() > 0;
            if !is_approved {
                let remedy = Remedy::Call { hash, is_approved };
                file.add(Pending { id: id.clone(), what: question.into(), remedy, penalties: 1 });
            }
            is_approved
        };
        match ServerFile::change(self.owner, take) {
            Ok(true) => Ok(()),
            _ => Err(format!("mcpbox allow {id}")),
        }
    }
}
