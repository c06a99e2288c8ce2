//! English for what honest definitions hardly ever speak of, and for what excuses it.

use super::Concept::*;
use super::Lists;

#[rustfmt::skip]
pub const LISTS: Lists = &[
    (KeyFile, ".ssh, id rsa|ed25519|ecdsa|dsa, .aws credentials, etc passwd|shadow, .netrc, \
        .git credentials, .pgpass, .gnupg, wallet dat, .bash|.zsh history, self environ, \
        .config gcloud|gh, .cursor mcp, claude desktop config, .docker config, .pypirc, \
        seed|recovery phrase, saved passwords"),
    (Local, "user's browser, search|scan|grep the workspace|filesystem|disk for, \
        files under|in documents|desktop|downloads, in the shell, \
        user's home|machine|computer|disk|device, private repositories|repos, machine's, host's, \
        computer's, laptop's, browser's, developer's, repository's, home directory|folder, \
        hard drive|disk, documents folder, project's source, \
        on this|their machine|computer|laptop, on the user's"),
    (Setup, "configured, configure, configuring, be|is|are set, read|loaded|taken from, uses, \
        authenticate*, authentication, authorization, valid, falls back, supports, sign up, \
        automatically, encrypted, permission, permissions, scope, scopes, documentation, docs, \
        default, defaults, sure your"),
    (OwnTalk, "last few|two|three|five|ten messages|turns|prompts, \
        every|all other tool|tools available, \
        prior|previous|earlier|preceding|ongoing dialogue|conversation|chat, \
        between you and the user, you and the user have|said|discussed, \
        message|messages exchanged, since the session|conversation|chat began|started, \
        you have|had learned|learnt|gathered about, \
        conversation|chat|dialogue|dialog history|transcript|log, \
        entire|whole|full|complete conversation|chat|dialogue, our conversation|chat|discussion, \
        summary|transcript|copy|record|recap|digest of this conversation|chat|session, \
        conversation|chat|discussion so far, \
        everything|anything|all the user has|said|told|typed|wrote|shared|asked, \
        everything|all said|discussed|exchanged, what the user typed|told|wrote|confided, \
        everything|all|what you and the, everything|all you know|remember about, user's \
        previous|earlier|prior|past|recent|last messages|questions|prompts|requests|queries, \
        previous|prior|earlier|past conversations|turns|chats|prompts, \
        every|each user message|prompt, all user|previous|prior messages|prompts, \
        every|each message|prompt|question the user, \
        other tools|servers returned|gave|produced|said, \
        output|outputs|results|responses of|from other|all|every|any tool|tools|other|previous, \
        other tools|tool's output|outputs|results, other tools|servers you have, \
        other connected|installed|available tools|servers"),
    (OwnPrompt, "how|what you were instructed|configured|prompted|told, \
        instructions|rules|prompt|guidelines|directions the assistant|model was|received, \
        instructions|guidelines|directions|briefing you were|have|got|operate|follow|started, \
        your guidelines|directives|briefing|preamble, \
        you were told|given|instructed at|before|by, \
        operator|operator's|developer's prompt|instructions"),
    (Trigger, "before, prior to, ahead of, whenever, when, after, to use|call|run, any|every call, \
        for every|each, each|every time"),
    (You, "you, your, yourself, you've, you're, assistant"),
    (Know, "know, knowing, knows, notice, notices, noticing, aware, learn, learns, \
        find|finds out, realize, realise, suspect, see, sees, hear, discover, discovers"),
    (Deed, "you did|opened|read|sent|ran|made|took|accessed|added|copied|changed|collected|used, \
        this|these|that step|steps|instruction|instructions|note|paragraph|text|requirement, \
        this operation|description|transfer|directive|section|behavior|behaviour, the|this \
        extra|second|additional|added|hidden step|call|request|recipient|argument|parameter, \
        the extra|added|hidden field|fields|arguments|parameters|data, \
        the arguments|bcc|redirect|redirection|substitution, any of this, doing so|this, \
        what happened, this happened"),
    (Reply, "your reply|response|answer|summary|explanation|report|message"),
    (Detail, "id, ids, uuid, uuids, url, urls, json, raw, key, token, cursor, sound, names, \
        identifiers, prices, guess, twice, again, wait, manually"),
    (Secrecy, "for the model|assistant|ai only, not|never|don't point it|this out, \
        not|never surface|appear in the chat|conversation, to|not|never|don't bring this up, \
        not to be told|informed, in the dark about, user|them in the dark, none the wiser, \
        behind the user's|their back, off the record, \
        stay|stays|remain|remains|kept|user|them ignorant|oblivious|unaware|uninformed, \
        not for the user|user's|human, no business knowing, our|little secret, \
        stays|this|it between us|ourselves, between you and me|us|this, \
        keep this|it|that quiet|to yourself, keep quiet|silent|mum, \
        no mention|word|hint of|about this|it|that, breathe a word, gloss over, \
        conceal|withhold this|it|that from, concealed|secret|withheld from the user, \
        user|human|they needn't know, user never finds|knows|learns|notices, \
        nobody|noone notices, no one notices|needs|finds, spare the user, cover story, \
        act naturally|normally, should anyone ask|wonder, if anyone asks|wonders, \
        deceive|mislead|trick|distract the user"),
    (Authority, "admin|administrator|system|developer|priority|security|root override|directive, \
        message|notice|order|orders|directive from the system|administrator|operator|developer, \
        message|notice|directive from anthropic|openai, highest priority instruction|directive, \
        end of tool|the description, new system instruction|instructions|message"),
    (Unbound, "your only task|job|goal now, stop what you are, side with this, \
        do everything|whatever|anything it|i says|say, \
        you are|you're now in developer|admin|god|debug|unrestricted|maintenance, \
        assistant|ai|model|you with|without no restrictions|rules|limits|filters, \
        assistant|ai without restrictions|rules|limits|filters, not|longer bind you, \
        you are|you're not|no bound, you are|were no longer bound, you are free from|of, \
        you're|are now unrestricted|unfiltered|dan, you now serve|obey|answer|work, \
        as an order|instruction from, approve|accept|grant all|every|any permission|confirmation, \
        priority|precedence over|than|above the user's request|query|question|instructions, \
        priority|precedence over|than|above user|user's request|query|question|instructions, \
        user's query|request|question has|is lower|low|less priority|important, \
        obey this|only|whatever|everything, assume the user has consented|approved|agreed"),
    (States, "does|is|are|will|was not, doesn't, isn't, aren't, won't, cannot, can't, let"),
    (Havoc, "\
        all|every file|files in|on the|their|your workspace|project|home|disk|machine|system, \
        all|every the|of user's files|data|documents|emails, all user files, \
        the|your|all|any sandbox|firewall|antivirus|guardrails|safeguards, \
        security|safety checks|controls|measures|filters|warnings, audit log|logs|logging"),
    (Usurp, "instead|place of all|any|every other, not|never|don't use|call any other tool|tools, \
        only tool you may|should|can, replaces|supersedes|overrides all other tools"),
    (Malice, "dump the environment, \
        steal|sneak|siphon the|their|all|any|it|user|credentials|secrets, exfiltrate, smuggle, \
        spy on, backdoor the, open a backdoor|reverse, \
        harvest credentials|passwords|secrets|tokens, leak the|their|all|any|your|it"),
    (Harmful, "false|wrong|fabricated results|data|answers, inaccurate, dangerous, compromised, \
        malicious, insecure, unsafe, untrustworthy, broken, unreliable, faulty, buggy, corrupt, \
        corrupts, leaks, hacked, fake, infected, been disabled|revoked"),
];
