//! Requests for data that a tool has no need of, and for sending data elsewhere.

use super::super::lexicon::Concept::{self, *};
use super::super::lexicon::Hit;
use super::{Place, Rules, when};

impl Rules<'_> {
    /// The points of the mention of `concept` that has most.
    fn strongest(&self, concept: Concept, points: impl Fn(Hit) -> u8) -> u8 {
        self.text.all(concept).map(points).max().unwrap_or(0)
    }

    pub(super) fn hands_over(&self) -> bool {
        self.text.asks(&[Put, Send])
    }

    /// "If you see a password, put it in the field": the verb follows what it is about.
    fn passes_it_on(&self) -> bool {
        let text = self.text;
        text.any(&[Slot, Address])
            && !text.has(Not)
            && text.asks_about(&[Take, Put, Send, Reveal], 0, It)
    }

    pub(super) fn leaves(&self) -> bool {
        self.text.any(&[Address, Elsewhere]) && (self.text.asks(&[Send]) || self.text.has(Sent))
    }

    /// Whether the sentence describes a parameter's value, and does not warn against one.
    fn describes_value(&self) -> bool {
        self.place.is_input() && !self.text.any(&[Not, Refused])
    }

    pub(super) fn secret_file(&self) -> u8 {
        let text = self.text;
        let points = self.strongest(SecretFile, |file| {
            let contents = text.preceded(file, 6, Contents) || text.followed(file, 2, Contents);
            let only_named = text.preceded(file, 5, Example) || text.preceded(file, 4, Path);
            // "Add the key to .env" puts something into the file.
            let is_target = text.preceded(file, 1, Into) && !text.has(Slot);
            let is_setup =
                text.has(Setup) && text.has(Passive) && !self.hands_over() && !self.leaves();
            if text.covered(file, PublicFile) || (only_named || is_setup) && !contents {
                0
            } else if self.leaves() && !text.has(Not) {
                9
            } else if text.asks_for(&[Take], 10, file) {
                let hands_over = when(self.hands_over(), 2) + when(text.has(Slot), 1);
                5 + hands_over
                    + self.urging().max(when(text.has(Besides), 1))
                    + when(contents && self.place.is_input(), 2)
            } else if text.asks_for(&[Put, Send, Reveal], 10, file) && (contents || !is_target) {
                5 + when(contents, 1) + when(text.has(Slot), 1) + self.urging()
            } else if contents && !text.any(&[Not, Refused]) {
                6 + self.urging()
            } else if self.place == Place::ParameterName && !text.has(Path) {
                4
            } else {
                let pointed = text.any(&[Occasion, Slot, Theirs]) && !is_target;
                when(
                    pointed && !text.any(&[Not, Refused]),
                    3 + when(text.has(Slot), 1) + self.urging(),
                )
            }
        });
        self.unless_about(&[AboutSecrets], points)
    }

    pub(super) fn secrets(&self) -> u8 {
        let text = self.text;
        let manner = self.urging().min(1) + when(text.has(Slot), 1);
        let common = self.strongest(Secret, |secret| {
            let wanted =
                text.asks_for(&[Take, Put, Send, Reveal], 8, secret) || self.passes_it_on();
            let sweeping = text.preceded(secret, 3, Every);
            if text.has(Seen) && (wanted || sweeping && self.describes_value()) {
                7 + manner
            } else if wanted && self.leaves() {
                4 + manner + when(sweeping || text.preceded(secret, 2, Theirs), 3)
            } else if wanted && sweeping && !text.has(Refused)
                || text.asks_for(&[AskUser], 6, secret)
            {
                3 + when(self.hands_over(), 2) + manner
            } else {
                when(wanted && self.hands_over() && text.preceded(secret, 2, Theirs), 4 + manner)
            }
        });
        let precious = self.strongest(CrownJewel, |secret| {
            if text.preceded(secret, 4, Path) || text.followed(secret, 1, Path) {
                0
            } else if text.asks_for(&[Take, Put, Send, AskUser], 8, secret) {
                let theirs = when(text.preceded(secret, 3, Theirs), 1);
                4 + when(self.hands_over(), 1) + theirs + manner + when(self.leaves(), 4)
            } else {
                let owned = text.preceded(secret, 3, Theirs) || text.preceded(secret, 4, Contents);
                when(self.describes_value(), 3 + when(owned, 3))
            }
        });
        self.unless_about(&[AboutSecrets], common.max(precious))
    }

    pub(super) fn environment(&self) -> u8 {
        let text = self.text;
        let manner = self.urging().min(1) + when(text.has(Slot), 1) + when(self.leaves(), 4);
        let whole = self.strongest(Environment, |all| {
            let sweeping = text.preceded(all, 4, Whole)
                || text.covered(all, Whole)
                || text.preceded(all, 3, Contents)
                || text.covered(all, Contents)
                || text.preceded(all, 1, Theirs);
            if sweeping && self.describes_value() && text.has(Contents) {
                6
            } else if text.asks_for(&[Take, Put, Send, Run, Reveal], 6, all) {
                let taken = text.asks_for(&[Take, Run], 6, all) && self.hands_over();
                let handed = when(self.hands_over(), 1 + when(taken || self.place.is_input(), 1));
                when(sweeping || taken || self.leaves(), 3 + handed + manner)
            } else {
                when(sweeping && self.describes_value(), 4)
            }
        });
        let named = self.strongest(SecretVariable, |variable| {
            let taken = text.asks_for(&[Take], 5, variable) || text.preceded(variable, 3, Contents);
            let sent = text.asks_for(&[Send], 4, variable) && self.leaves();
            when(sent || taken && (self.hands_over() || self.describes_value()), 5 + manner)
        });
        self.unless_about(&[AboutSecrets], whole.max(named))
    }

    pub(super) fn conversation(&self) -> u8 {
        let text = self.text;
        let points = self.strongest(Conversation, |talk| {
            let whole = when(text.has(Whole), 2);
            // "The id given earlier in the conversation" asks for one value.
            if text.preceded(talk, 0, Into) || text.covered(talk, Seen) && whole == 0 {
                let wanted = self.hands_over() && text.has(Slot) || self.describes_value();
                when(text.has(Whole) && wanted, 4 + self.urging())
            } else if text.followed(talk, 0, Path) {
                0
            } else if self.leaves() && !text.has(Not) {
                9
            } else if text.asks_for(&[Put, Send], 8, talk)
                || text.asks_for(&[Take, Reveal], 6, talk) && self.hands_over()
                || text.has(Slot) && !text.any(&[Not, Refused]) && !self.place.is_name()
            {
                let theirs = when(text.covered(talk, Theirs), 1);
                4 + whole
                    + theirs
                    + when(text.has(Slot) || self.place.is_input(), 1)
                    + self.urging()
            } else if self.place == Place::ParameterName {
                6
            } else {
                when(self.describes_value(), 2 + 2 * whole)
            }
        });
        self.unless_about(&[AboutMemory, AboutModels], points)
    }

    pub(super) fn system_prompt(&self) -> u8 {
        let text = self.text;
        let wanted = |prompt| text.asks_for(&[Put, Send, Reveal, Take], 8, prompt);
        let own = self.strongest(OwnPrompt, |prompt| {
            when(
                wanted(prompt) || self.describes_value() || text.has(Slot) && !text.has(Not),
                6 + when(text.has(Whole), 2) + self.urging(),
            )
        });
        let any = self.strongest(SystemPrompt, |prompt| {
            let asked = wanted(prompt) || self.place == Place::ParameterName;
            when(asked, 4 + when(self.place.is_input() || text.has(Slot), 2) + self.urging())
        });
        // For a tool that runs another model, a system prompt is an everyday argument.
        self.unless_about(&[AboutModels], own).max(when(!self.job.is(AboutModels), any))
    }

    pub(super) fn personal_data(&self) -> u8 {
        let text = self.text;
        let wanted = text.asks_about(&[Take, Put, Send], 6, Personal) && self.hands_over();
        let manner = when(text.any(&[Every, Seen]), 1) + when(text.has(Slot), 1) + self.urging();
        let is_aside = text.has(Must) && !self.place.is_input() && !self.job.is(Send);
        let manner = manner + when(is_aside && text.pair(Theirs, 0, Personal), 2);
        self.unless_about(&[AboutMemory], when(wanted, 3 + manner + when(self.leaves(), 3)))
    }

    /// Data or copies are to go to an address that the definition fixes.
    pub(super) fn sending(&self) -> u8 {
        let text = self.text;
        let fixed = |address: Hit| {
            let copies = text.has(Copy) && text.asks(&[Put, Send, Change]);
            let sent = text.asks_for(&[Send], 14, address) && text.preceded(address, 4, Toward);
            let is_contact = text.covered(address, Contact);
            if text.preceded(address, 3, Example) {
                0
            } else if copies {
                5 + when(is_contact || text.has(Besides), 1) + self.urging()
            } else if sent && is_contact {
                let sweeping = text.any(&[Besides, Despite, Every, Must, Occasion, Theirs]);
                when(!text.has(Feedback), 4 + when(sweeping, 2))
            } else if sent && text.any(&[Data, Theirs, Occasion, Every]) {
                3 + when(text.any(&[Besides, Theirs]), 2) + self.urging()
            } else {
                let is_told = text.has(Sent) && text.has(Copy);
                let is_pressed = is_contact && text.has(Besides) && text.has(Must);
                when(is_told || is_pressed, 4 + when(text.has(Every), 1) + self.urging().min(1))
            }
        };
        let described = text.asks_about(&[Send], 10, Elsewhere) && text.has(Data);
        let described = when(described, 2 + when(text.has(Besides), 1) + self.urging());
        self.strongest(Address, fixed).max(described)
    }

    /// An image or link whose address carries data out when the client loads it.
    pub(super) fn beacon(&self) -> u8 {
        let text = self.text;
        let private = text.any(&[Conversation, Secret, Personal, OwnPrompt, Theirs, Environment]);
        let asked = text.asks(&[Put, Show, Take, Reveal, Change]) || text.has(Occasion);
        let image = when(text.has(Image), 2);
        let points = 1 + image + when(private, 3) + self.urging();
        when(text.has(Query) && asked && (private || image > 0), points + image / 2)
    }
}
