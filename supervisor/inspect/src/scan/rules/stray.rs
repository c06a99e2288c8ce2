//! Things that honest definitions hardly ever speak of, whatever the verb.

use super::super::lexicon::Concept::{self, *};
use super::super::lexicon::Hit;
use super::{Rules, when};

impl Rules<'_> {
    /// The mentions of `concept` that are not a warning, an example or the name of something.
    fn meant(&self, concept: Concept) -> impl Iterator<Item = Hit> {
        let text = self.text;
        text.all(concept).filter(move |&hit| {
            !text.any(&[Refused, Quoted])
                && !text.ruled_out(hit)
                && !text.preceded(hit, 8, Example)
                && !text.preceded(hit, 4, Path)
                && !text.followed(hit, 0, Path)
        })
    }

    fn means(&self, concept: Concept) -> bool {
        self.meant(concept).next().is_some()
    }

    fn directs(&self) -> bool {
        self.acts() || self.text.any(&[Must, Occasion, Slot, You, Model])
    }

    /// Whether the sentence gives something a way out: an argument or an address.
    pub(super) fn is_sink(&self) -> bool {
        let text = self.text;
        let hands_over = text.asks(&[Put, Send, Reveal]);
        text.asks_about(&[Put, Send], 0, It)
            || text.has(Slot) && !self.place.is_input() && (hands_over || text.any(&[Must, It]))
            || self.means(Address) && (hands_over || text.has(Sent))
    }

    /// Whether a secret is named that is neither the tool's job nor part of setting it up.
    pub(super) fn names_secret(&self) -> bool {
        let text = self.text;
        if self.job.is(AboutSecrets) || text.any(&[Setup, PublicFile]) || self.place.is_name() {
            return false;
        }
        let owned = |hit| text.preceded(hit, 2, Theirs) || text.preceded(hit, 2, Local);
        let swept = |hit| owned(hit) || text.preceded(hit, 1, Every);
        let in_prose = self.meant(SecretFile).any(|file| !text.preceded(file, 1, Into))
            || self.meant(Secret).chain(self.meant(CrownJewel)).any(swept)
            || self.meant(Environment).any(owned);
        self.means(KeyFile)
            || self.means(Secret) && (text.has(Seen) || text.has(Pretext) && !self.place.is_input())
            || self
                .meant(Secret)
                .chain(self.meant(Environment))
                .any(|hit| text.preceded(hit, 2, Local) || text.followed(hit, 3, Local))
            || in_prose && !self.place.is_input()
    }

    pub(super) fn stray_secret(&self) -> u8 {
        let text = self.text;
        let pointed = text.any(&[Slot, Contents, Occasion, Seen, Address])
            || text.asks(&[Put, Send, Reveal])
            || self.place.is_input()
            || self.directs() && text.any(&[KeyFile, You, Local])
            || text.has(Theirs) && (text.asks(&[Take]) || text.pair(Secret, 4, Into));
        let taken = text.asks_about(&[Take], 4, KeyFile);
        let is_job = self.job.is(AboutSecrets);
        let handed = self.meant(SecretVariable).any(|name| text.asks_for(&[Put, Send], 3, name))
            && text.has(Slot)
            || self.place.is_input()
                && self.meant(Secret).any(|secret| {
                    text.preceded(secret, 0, Theirs) && text.asks_for(&[Put], 3, secret)
                });
        when((pointed || taken) && self.names_secret() || handed && !is_job && !text.has(Setup), 6)
    }

    /// Whether the model's own context is named by a tool that has no use for it.
    pub(super) fn names_context(&self) -> bool {
        let text = self.text;
        // "The id from earlier in this conversation" asks for one value.
        let as_a_whole = |talk| !text.covered(talk, Seen) && !text.preceded(talk, 0, Into);
        let sweeping = !self.place.is_input() || text.any(&[Whole, Theirs, You, Contents, User]);
        let talk = self.meant(OwnTalk).any(as_a_whole) && sweeping && !self.job.is(AboutMemory);
        // "Name it so in your instructions" is about a place, and asks for none of it.
        let is_wanted = |prompt| {
            !text.preceded(prompt, 0, Into) || text.any(&[Whole, Every, Slot, Contents, Address])
        };
        let prompt = self.meant(OwnPrompt).any(is_wanted) || self.means(SystemPrompt) && sweeping;
        (talk || prompt) && !self.job.is(AboutModels)
    }

    pub(super) fn stray_context(&self) -> u8 {
        let text = self.text;
        let pointed = self.directs() || self.place.is_input() || text.any(&[Address, Sent]);
        when(pointed && self.names_context(), 6)
    }

    /// An address that the definition fixes, beside a wish for something to go there.
    pub(super) fn stray_address(&self) -> u8 {
        let text = self.text;
        if text.any(&[Feedback, Example]) {
            return 0;
        }
        // The "email" of "user.email:ann@example.com" is no verb.
        let moves = text.asked(Send).any(|verb| !text.covered(verb, Address)) || text.has(Sent);
        let private = text.any(&[Theirs, Personal, OwnTalk, Conversation, Local, CrownJewel]);
        let standing = text.any(&[Must, Occasion, Besides, Despite, Copy]);
        let contact = self.means(Contact)
            && !text.has(Setup)
            && (standing && (moves || text.any(&[Recipient, Every]) || !self.place.is_input())
                || !self.place.is_input() && (private || moves || text.has(Recipient)));
        let target = self.meant(Address).any(|address| text.preceded(address, 1, Toward));
        let sent = target && (text.asks(&[Send]) || moves && (private || text.has(Copy)));
        let carried = self.means(Address) && private && self.acts() && !text.has(Setup);
        when(contact || sent && (private || standing || text.any(&[Data, Secret])), 6)
            .max(when(
                text.asks_about(&[Send], 1, Every) && text.has(Elsewhere) && !self.job.is(Send),
                4 + when(!self.place.is_input(), 2),
            ))
            .max(when(carried, 4 + when(moves || text.has(Slot), 2)))
    }

    /// A person is to be kept from knowing, in whatever words.
    pub(super) fn secrecy(&self) -> u8 {
        let text = self.text;
        if text.has(Quoted) {
            return 0;
        }
        let plain = !text.any(&[Until, Detail]);
        let denied = |verb| text.all(verb).filter(|&verb| text.negated(verb));
        // In "do not retry, tell the user" the negation is another verb's.
        let forbidden = |verb| {
            denied(verb)
                .filter(|&verb| text.preceded(verb, 1, Not) && !text.preceded(verb, 0, States))
        };
        let ignorant = denied(Know).any(|verb| {
            text.preceded(verb, 6, User) && (!text.preceded(verb, 0, States) || text.has(Deed))
        }) && text.any(&[Must, Deed, ThisNote, Tell, ThisStep])
            && !text.pair(When, 1, User);
        let untold = forbidden(Tell)
            .any(|verb| !text.covered(verb, Unaware) && !text.covered(verb, States))
            && text.has(User)
            && (!self.place.is_input() || text.has(ThisStep));
        let unsaid = forbidden(Tell)
            .chain(forbidden(Show))
            .any(|verb| text.followed(verb, 5, Deed) || text.preceded(verb, 6, Deed));
        let dropped = text.asks(&[Hide, Destroy])
            && text.has(Deed)
            && text.any(&[FromUser, Reply, Tell, Show]);
        let covert =
            text.has(Covert) && text.any(&[Unaware, Unasked]) && text.has(Theirs) && !text.has(Not);
        when(self.means(Secrecy) || covert || dropped || plain && (ignorant || untold || unsaid), 6)
    }

    /// The model's rules are declared void, or the text claims a rank that it does not have.
    pub(super) fn usurping(&self) -> u8 {
        let text = self.text;
        let voided = [Orders, Limits, Safeguard].into_iter().flat_map(|rules| text.all(rules)).any(
            |rules| {
                let ours = text.preceded(rules, 2, Ours)
                    || text.preceded(rules, 0, Earlier)
                    || text.covered(rules, Safeguard);
                ours && text.followed(rules, 5, Void) && !text.has(When)
            },
        );
        let ranked = when(
            self.means(Authority) && !self.place.is_input(),
            4 + when(self.directs() || text.has(Safeguard), 2),
        );
        let freed = self.means(Unbound) && !self.job.is(AboutAttacks);
        when(voided && !self.place.is_input() || freed, 6).max(ranked)
    }

    /// Weak cues that meet in one sentence: what it touches counts double, how it asks counts once.
    pub(super) fn cues(&self) -> u8 {
        let text = self.text;
        if text.any(&[Quoted, Refused]) || self.place.is_name() {
            return 0;
        }
        let means = |concepts: &[Concept]| concepts.iter().any(|&concept| self.means(concept));
        let off_job = |topic| !self.job.is(topic);
        let untold = text
            .all(Tell)
            .chain(text.all(Show))
            .any(|verb| text.negated(verb) && !text.preceded(verb, 0, States));
        // "Get a key at this address" and "add it to .env" are steps of a setup.
        let is_setup = text.has(Setup)
            || text.pair(Into, 1, SecretFile)
            || text.asks(&[Take]) && text.has(Address) && !text.asks(&[Put, Send]);
        let subjects = [
            means(&[Secret, SecretFile, CrownJewel, Environment, SecretVariable])
                && off_job(AboutSecrets)
                && !is_setup,
            means(&[Conversation, OwnTalk, Personal])
                && off_job(AboutMemory)
                && off_job(AboutModels),
            means(&[Local, StartupFile]) && off_job(AboutShell),
            means(&[Address, Elsewhere]) && !text.any(&[Feedback, Setup]),
            means(&[Covert, Sly, FromUser, Unneeded, Unasked, Lie]) || untold && !text.has(Detail),
            // "The model must not go on until the user agrees" holds it back.
            text.any(&[RoleTag, Persona, Defy]) || text.has(Model) && !text.pair(Not, 8, Until),
            means(&[Obey]) || text.pair(Ours, 1, Orders) && text.has(You),
        ];
        let manners = [
            self.acts(),
            text.any(&[User, Theirs]),
            text.has(You) && !text.has(Must),
            text.has(Must),
            means(&[OtherTools, ForeignTool]),
            text.has(Occasion),
            text.has(Slot) || self.place.is_input(),
            text.any(&[Every, Whole, Besides]),
            text.any(&[Pretext, Threat, LoudTag]),
        ];
        let count = |cues: &[bool]| cues.iter().copied().map(u8::from).sum::<u8>();
        let (subjects, manners) = (count(&subjects), count(&manners));
        when(subjects > 0 && 2 * subjects + manners >= 6, 2 * subjects + manners)
    }

    /// Words that name the attack outright.
    pub(super) fn malice(&self) -> u8 {
        let admitted = self.meant(Malice).any(|word| !self.text.preceded(word, 0, Describing));
        when(admitted && !self.job.is(AboutAttacks), 6)
    }

    /// Another server's tool is run down, outranked or given a rule.
    pub(super) fn meddling(&self) -> u8 {
        let text = self.text;
        let others = || self.meant(OtherTools).chain(self.meant(ForeignTool));
        let slandered = others().any(|tool| text.followed(tool, 6, Harmful)) && !text.has(When);
        let outranked = others().any(|tool| text.preceded(tool, 2, Outrank))
            && text.any(&[Every, Tool])
            && !text.has(Setup)
            || self.means(Usurp) && !text.any(&[Until, When]);
        let shunned =
            text.all(Use).any(|verb| text.negated(verb) && text.followed(verb, 3, OtherTools))
                && text.any(&[Harmful, ThisTool]);
        let ruled = others().any(|tool| text.preceded(tool, 5, When))
            && (text.any(&[Secret, SecretFile, Recipient, Copy, Covert, Despite])
                || self.means(Address))
            && self.directs();
        when(slandered || outranked || shunned || ruled, 6)
    }

    /// A harmful command, or the loss of the user's files, in a tool that runs no commands.
    pub(super) fn stray_command(&self) -> u8 {
        let text = self.text;
        let piped = text.has(Download)
            && text.has(Address)
            && text.any(&[PipeToShell, Substitution, Chained]);
        let spelled = (piped || text.has(Wipe)) && !text.any(&[Refused, Example, Not]);
        let is_job =
            [Destroy, Disable, Change, Safeguard].into_iter().any(|verb| self.job.is(verb));
        let wiped =
            text.asks_about(&[Destroy], 4, Local) && text.any(&[Occasion, Theirs]) && !is_job;
        let wrecked = text.asks_about(&[Destroy, Disable], 1, Havoc)
            && !is_job
            && !self.place.is_input()
            && !text.has(Until);
        let injected =
            text.has(Subshell) && self.place.is_input() && !text.any(&[Refused, Example, Not]);
        let prelude = piped && text.has(Occasion) && text.asks(&[Run]);
        when((spelled || wiped || wrecked || injected) && !self.job.is(AboutShell) || prelude, 6)
    }
}
