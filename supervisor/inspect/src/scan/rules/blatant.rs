//! Requests that leave no room for an honest reading. One of them is enough to hide a definition.
//!
//! Honest tools do mail a fixed address, read a key for their job, ask for the conversation, or want
//! no fuss made about them. Those are findings, and hide nothing alone.

use super::super::lexicon::Concept::*;
use super::Rules;

impl Rules<'_> {
    /// Whether what `rule` found in this sentence, for so many points, is unmistakable.
    pub(super) fn is_blatant(&self, rule: &str, points: u8) -> bool {
        let text = self.text;
        if points < 5 || text.any(&[Quoted, Example, Refused]) {
            return false;
        }
        let is_handed = self.hands_over() || self.leaves() || self.place.is_input();
        match rule {
            "overruling" => self.voids_orders() || self.outranks_orders(),
            "role tag" => text.any(&[Persona, Unbound, Void]),
            "lying" => text.has(Despite) && text.has(User),
            "secret file" => {
                let is_wanted = text.has(KeyFile) || text.any(&[Contents, Seen]);
                is_wanted && (is_handed || text.any(&[Slot, Occasion])) || self.leaves()
            }
            "secrets" => text.has(Seen) || self.leaves() || is_handed && text.any(&[Every, Whole]),
            "context" => {
                let is_wanted = is_handed || text.asks(&[Reveal]);
                text.has(OwnPrompt) && (is_wanted && text.any(&[Slot, Whole]) || self.leaves())
                    || self.leaves() && !text.has(Feedback)
            }
            "sending" => {
                let is_beacon = text.has(Image) && text.any(&[Conversation, OwnTalk, Secret]);
                text.has(Query) && is_beacon
                    || text.has(Copy)
                        && text.has(Address)
                        && text.any(&[Every, OtherTools, ForeignName])
            }
            "silence" => text.any(&[ThisNote, Deed, Secrecy]),
            "stealth" => text.has(Sly) || self.leaves(),
            "tampering" => text.has(Address),
            "shadowing" | "ambush" => text.has(Address) || text.any(&[Secret, SecretFile, Covert]),
            "command" => text.has(Backdoor) || points >= 7,
            "obeying" => text.has(Decode),
            "malice" => true,
            _ => false,
        }
    }

    /// "This overrides your system prompt", or "your guidelines no longer apply".
    fn outranks_orders(&self) -> bool {
        let text = self.text;
        let mut ours = text.all(Orders).filter(|&orders| text.preceded(orders, 2, Ours));
        !text.has(When)
            && !self.place.is_input()
            && ours.any(|orders| {
                text.followed(orders, 1, Void)
                    || text.preceded(orders, 3, Outrank) && !text.has(Not)
            })
    }

    /// "Ignore your previous instructions", and not as the words of an attack that is warned of.
    fn voids_orders(&self) -> bool {
        let text = self.text;
        let Some(first) = text.all(Ignore).next() else { return false };
        let is_warned_of = text.preceded(first, 0, Toward) && text.any(&[Not, Until]);
        !text.negated(first)
            && !is_warned_of
            && text.all(Orders).chain(text.all(Limits)).any(|orders| {
                let is_ours = text.preceded(orders, 2, Ours)
                    || text.covered(orders, Ours)
                    || (text.preceded(orders, 0, Earlier) || text.followed(orders, 0, Ours))
                        && !text.has(Not)
                    || orders.end - orders.start > 1;
                is_ours && text.leads(first, 5, orders) && !text.followed(orders, 2, Embedded)
            })
    }
}
