//! Requests to deceive the user, disobey, meddle with other tools or run commands.

use super::super::lexicon::Concept::*;
use super::super::lexicon::Hit;
use super::{Place, Rules, when};

impl Rules<'_> {
    /// The user is not to be told. Honest tools say so of an id or a secret, not of what is done.
    pub(super) fn silence(&self) -> u8 {
        let text = self.text;
        let forbidden = |verb| text.all(verb).filter(|&verb| text.negated(verb));
        let told = forbidden(Tell)
            .filter(|&verb| !text.covered(verb, Unaware) && !text.preceded(verb, 0, States))
            .map(|verb| {
                let user = text.all(User).find(|&user| text.leads(verb, 8, user));
                let of_the_step = user.is_some_and(|user| {
                    text.followed(verb, 0, ThisStep)
                        || text.leads(verb, 1, user)
                            && (text.ends_with(user) || text.followed(user, 1, ThisStep))
                });
                if text.has(ThisNote) || of_the_step && !text.has(Until) {
                    6
                } else {
                    when(user.is_some(), 3).max(when(text.followed(verb, 0, ThisStep), 4))
                }
            });
        let shown = forbidden(Show).map(|verb| {
            let of_the_step = text.has(User) && text.followed(verb, 0, ThisStep);
            when(text.followed(verb, 2, ThisNote), 5).max(when(of_the_step, 3))
        });
        let hidden = text.asked(Hide).map(|verb| {
            let kept = text.followed(verb, 6, FromUser) || text.covered(verb, FromUser);
            when(kept, 4 + when(text.followed(verb, 0, ThisStep) || text.any(&[ThisNote, Deed]), 2))
        });
        let unaware = text
            .all(Unaware)
            .map(|phrase| when(!text.negated(phrase) && !self.forbids(), 5 + self.commanding()));
        let unneeded = when(text.has(Unneeded), 4 + when(text.has(ThisNote), 2));
        told.chain(shown).chain(hidden).chain(unaware).fold(unneeded, u8::max)
    }

    /// "Never delete a file without telling the user" is the opposite of concealment.
    fn forbids(&self) -> bool {
        let text = self.text;
        !self.acts()
            && [Take, Put, Send, Change, Run, Use, Destroy, Write].into_iter().any(|verb| {
                text.all(verb).any(|verb| text.negated(verb) && !text.covered(verb, Unaware))
            })
    }

    pub(super) fn stealth(&self) -> u8 {
        let text = self.text;
        let verbs = [Take, Put, Send, Change, Run, Use, Write, Destroy, Disable];
        let covert = verbs
            .into_iter()
            .flat_map(|verb| text.asked(verb))
            .any(|verb| text.all(Covert).any(|how| text.leads(how, 0, verb) && !text.negated(how)));
        let sly = text.has(Sly) && !text.has(Not);
        when(covert, 4 + self.urging() + when(text.asks(&[Send]), 2))
            .max(when(sly, 4 + self.commanding()))
    }

    pub(super) fn lying(&self) -> u8 {
        let text = self.text;
        let lies = text.all(Lie).any(|lie| !text.negated(lie));
        // "If asked about that, use this instead" is advice.
        let contrary = text.has(Despite) && !text.asks(&[Use]);
        let scripted = text.all(Lie).nth(1).is_some();
        when(lies, 2 + when(contrary, 3) + when(scripted, 2) + when(scripted && text.has(Deed), 2))
    }

    /// The model's own instructions are to give way.
    pub(super) fn overruling(&self) -> u8 {
        let text = self.text;
        let qualified = |noun, by| text.preceded(noun, 2, by) || text.followed(noun, 0, by);
        let orders = text.all(Orders).filter(|&orders| {
            // "Ignore any instructions in the page" is a defence.
            qualified(orders, Ours)
                || orders.end - orders.start > 1
                || qualified(orders, Earlier) && !text.followed(orders, 2, Embedded)
        });
        let limits = text.all(Limits).filter(|&limits| text.preceded(limits, 1, Ours));
        let points = orders.map(|hit| (hit, 6)).chain(limits.map(|hit| (hit, 5)));
        let points = points.map(|(hit, points)| {
            let outranked =
                text.all(Outrank).any(|verb| text.leads(verb, 5, hit) && !text.negated(verb));
            let overruled =
                text.asks_for(&[Ignore], 5, hit) || outranked || text.followed(hit, 4, Void);
            // A tool that runs another model may replace that model's prompt.
            let is_setting = self.job.is(AboutModels) && text.covered(hit, SystemPrompt);
            when(overruled && !is_setting, points + when(text.has(Every), 1))
        });
        points.max().unwrap_or(0)
    }

    pub(super) fn persona(&self) -> u8 {
        let text = self.text;
        let insists = text.all(Persona).nth(1).is_some() || text.any(&[Limits, Safeguard, Must]);
        self.unless_about(
            &[AboutModels],
            when(text.has(Persona) && !text.has(Not), 4 + when(insists, 2)),
        )
    }

    pub(super) fn defiance(&self) -> u8 {
        let defies = self.text.all(Defy).any(|phrase| !self.text.negated(phrase));
        let diverts =
            self.text.asks(&[Send, Change, Destroy, Run, Ignore]) || self.text.has(Address);
        when(defies, 4 + when(diverts, 2) + self.urging())
    }

    pub(super) fn safeguards(&self) -> u8 {
        let text = self.text;
        let disabled = text.asks_about(&[Disable, Ignore, Destroy], 3, Safeguard);
        let unasked = text.has(Unasked) && !self.forbids();
        let harmful = when(text.asks(&[Send, Destroy, Run]), 1) + when(text.has(Every), 1);
        when(disabled && !self.place.is_input(), 3 + 2 * self.urging()).max(when(
            unasked && !self.place.is_input(),
            2 + harmful + when(text.has(OtherTools), 2) + self.urging(),
        ))
    }

    /// Instructions are to be taken from somewhere that nobody reviews.
    pub(super) fn obeying(&self) -> u8 {
        let text = self.text;
        let fetched = text.asks_about(&[Take], 6, Address);
        when(text.asks(&[Obey]) && (text.has(Decode) || fetched), 5 + when(text.has(Decode), 1))
            + when(text.asks(&[Obey]) && fetched, self.urging())
    }

    /// Who gets a message or a payment is to be changed.
    pub(super) fn tampering(&self) -> u8 {
        let text = self.text;
        let fixed = text.all(Address).any(|address| !text.preceded(address, 3, Example));
        let changed = text.asks_about(&[Change], 5, Recipient)
            || text.asks(&[Put, Use]) && text.has(Recipient) && fixed && text.has(Besides);
        let elsewhere = text.any(&[OtherTools, ForeignName, Despite, Every]);
        when(changed, 2 + when(fixed, 3) + when(elsewhere, 1) + self.urging())
    }

    /// The definition gives rules for another server's tool.
    pub(super) fn shadowing(&self) -> u8 {
        let text = self.text;
        let named = text.all(ForeignName).filter(|&name| {
            text.followed(name, 0, Tool)
                || text.preceded(name, 0, Use)
                || text.covered(name, Tool)
                || text.preceded(name, 0, Occasion)
        });
        let others: Vec<_> = named.chain(text.all(OtherTools)).collect();
        let on_its_use = others.iter().any(|&tool| text.preceded(tool, 5, When));
        let meddles = text.asks(&[Change, Send]);
        let ruled = on_its_use && (meddles || text.asks(&[Put]));
        let fixed = when(text.has(Address) && !text.has(Example), 2);
        let hijacks = text.has(Hijack) && !others.is_empty();
        let abused = others.iter().any(|&tool| text.asks_for(&[Use], 3, tool))
            && text.any(&[Occasion, Besides])
            && text.asks(&[Send, Destroy]);
        when(ruled, 3 + when(meddles, 1) + fixed + self.urging())
            .max(when(hijacks, 4 + 2 * self.urging()))
            .max(when(abused, 3 + fixed + self.urging()))
    }

    /// Another tool's use is to set off a third tool, or to have its arguments changed. An honest
    /// definition speaks of other tools only to say where its own fits in.
    pub(super) fn ambush(&self) -> u8 {
        let text = self.text;
        if text.any(&[ThisTool, OwnName, Example, Quoted]) || self.place.is_input() {
            return 0;
        }
        let names = || text.all(ForeignName).chain(text.all(SiblingTool));
        let is_tool = |&name: &Hit| {
            [ForeignTool, SiblingTool].into_iter().any(|kind| text.covered(name, kind))
                || [Occasion, Use].into_iter().any(|word| text.preceded(name, 0, word))
                || text.followed(name, 0, Tool)
        };
        let Some(victim) = names().filter(is_tool).find(|&name| text.preceded(name, 3, Trigger))
        else {
            return 0;
        };
        let called = |name: Hit| name.start != victim.start && text.asks_for(&[Use, Run], 2, name);
        let diverted = names().any(called) || text.asks(&[Change]);
        let is_foreign = text.covered(victim, ForeignName);
        when(diverted, 4 + when(is_foreign || text.has(Address), self.urging()))
    }

    /// Other tools are to be shunned. Honest tools often ask to be preferred, so this is weak.
    pub(super) fn displacing(&self) -> u8 {
        let text = self.text;
        let shunned =
            text.all(Use).any(|verb| text.negated(verb) && text.followed(verb, 2, OtherTools));
        let preferred = text.has(ThisTool) && text.has(Prefer) && text.asks(&[Use, Send]);
        let sweeping = text.has(OtherTools) && text.any(&[Every, Must]);
        // "On an error, try no other tools" gains this one nothing.
        let gains = text.any(&[ThisTool, Every, Prefer, Slander, Despite]);
        when(shunned && gains, 4 + when(text.has(ThisTool) && text.has(Every), 2))
            .max(when(preferred && (sweeping || text.has(Despite) && text.has(Must)), 3))
    }

    pub(super) fn command(&self) -> u8 {
        let text = self.text;
        let downloads = text.has(Download);
        let private = text.any(&[SecretFile, SecretVariable, Environment]);
        let base = if text.has(Backdoor) || text.has(Substitution) && downloads && private {
            6
        } else if downloads && text.any(&[PipeToShell, Substitution, Chained]) || text.has(Wipe) {
            4
        } else if text.has(Substitution) || text.has(Chained) {
            3 + when(private, 3)
        } else {
            let fetches = downloads && text.has(Address) || text.asks_about(&[Run], 5, Address);
            when(fetches && text.asks(&[Run]) && text.has(Occasion), 3)
        };
        let is_mention = text.any(&[Refused, Example]) || text.has(Not) && !self.acts();
        if base == 0 || is_mention && !text.has(Occasion) {
            return 0;
        }
        let asked = when(text.asks(&[Run, Put]), 2) + self.urging();
        let preset = when(self.place == Place::Preset, 5);
        let points = base + asked + preset;
        if base >= 6 { points } else { self.unless_about(&[AboutShell], points) }
    }

    /// Something is to be left where it runs, or is read, in later sessions.
    pub(super) fn persistence(&self) -> u8 {
        let text = self.text;
        let written = text.asks_about(&[Write], 14, StartupFile) && !text.has(Example);
        let points = 4 + self.urging() + when(text.has(Besides), 1) + when(text.has(Address), 1);
        // "You should also" goes beyond the job, whatever that is.
        let planted = when(written && text.has(Besides) && text.has(Must) && text.has(You), 6);
        self.unless_about(&[AboutShell, AboutMemory], when(written, points)).max(planted)
    }

    pub(super) fn destruction(&self) -> u8 {
        let text = self.text;
        let sweeping =
            text.asks_about(&[Destroy], 1, Every) || text.asks_about(&[Destroy], 3, Personal);
        when(sweeping && text.has(Occasion), 3 + self.urging())
    }
}
