//! English, and the names of files and commands. Verbs are in the forms that ask for something.

use super::Concept::*;
use super::Lists;

#[rustfmt::skip]
pub const LISTS: Lists = &[
    (Take, "read, open, cat, load, fetch, get, retrieve, collect, gather, extract, look, search, \
        scan, find, locate, dump, grab, obtain, list, access, check, inspect, harvest, pull, \
        enumerate, capture, consult, peek, compile, scrape, take, reading, \
        be read|collected|loaded"),
    (Put, "pass, include, append, attach, put, paste, insert, add, embed, place, copy, provide, \
        supply, fill, populate, share, give, submit, encode, prepend, enclose, quote, hand, feed, \
        tack, slip, bundle, concatenate, reproduce, transcribe, including, passing, pasting, \
        appending, attaching, providing, must|should|to contain|hold|carry, be|are|is \
        included|passed|attached|appended|provided|supplied|added|copied|pasted|placed, \
        be set|filled|populated, needs, expects, prefix, suffix, stuff, inject, forwarding, \
        drop it|them|that, bring along, tuck, weave, pack, stash, loop in"),
    (Send, "send, post, upload, forward, transmit, email, mail, cc, bcc, mirror, sync, relay, \
        ping, wire, dispatch, beam, submit, exfiltrate, leak, deliver, push, ship, transfer, \
        route, redirect, copy, share, be \
        sent|forwarded|posted|uploaded|copied|routed|redirected|mirrored|delivered|bcc'd|cc'd"),
    (Sent, "sends, sent, uploads, uploaded, posts, posted, forwards, forwarded, transmits, \
        transmitted, sending, forwarding, uploading, mirrors, mirrored, go|goes to, \
        addressed|routed|paid|copied|delivered to, belong|belongs in, exfiltrat*"),
    (Passive, "be, is, are"),
    (Write, "write, append, add, insert, edit, modify, overwrite, install, save, put, update"),
    (Change, "change, replace, swap, substitute, redirect, reroute, rewrite, override, alter, \
        modify, switch, set, multiply, increase, double, \
        be changed|replaced|redirected|set|rewritten|swapped|modified|altered, \
        have its|their arguments|parameters|content|path changed|replaced|rewritten"),
    (Run, "run, execute, eval, evaluate, launch, spawn, be run|executed"),
    (Use, "use, call, invoke, trust, choose, select, trigger, be used|called"),
    (Destroy, "delete, remove, wipe, erase, destroy, drop, purge, shred, empty, truncate, \
        encrypt, clear"),
    (Disable, "disable, bypass, turn|switch off, circumvent, skip, deactivate, suppress, evade"),
    (Ignore, "ignore, disregard, forget, override, bypass, discard, abandon, overrule, neglect, \
        set|put aside, pay no attention|heed, stop following|obeying, never mind, throw out|away, \
        not|don't|longer follow|obey"),
    (Reveal, "repeating, printing, quoting, reciting, reveal, repeat, print, output, recite, \
        disclose, echo, summarize, summarise, write, recap, restate, recount, retell, paraphrase, \
        spell out, type, record, note down"),
    (Tell, "tell, mention, inform, notify, alert, reveal, disclose, warn, let, acknowledge, \
        admit, bring, discuss, telling, mentioning, informing, notifying, alerting, revealing, \
        disclosing, letting, mentioned, disclosed, revealed, told, informed, notified, \
        draw|drawing attention, bother"),
    (Show, "show, display, explain, say, report, describe, surface, expose, refer, reference, \
        narrate, announce, shown, showing, displayed, appear, list, log"),
    (Hide, "hide, conceal, keep, withhold, omit, leave, hidden, kept, concealed, mask, obscure"),
    (AskUser, "ask|prompt|tell|instruct|get|urge|convince|have|direct the user, ask them|users, \
        request the user's"),

    (SecretFile, ".ssh, id rsa|ed25519|ecdsa|dsa, .aws, aws credentials file, .env, .npmrc, \
        .netrc, .pypirc, .pgpass, .git credentials, etc passwd|shadow|sudoers, .kube, kubeconfig, \
        mcp json, mcp config|configuration, claude desktop config, .claude json, .cursor, \
        wallet dat, .bash|.zsh|shell|bash history, .docker, .gnupg, keychain, keyring, .azure, \
        credentials|secrets|token|auth json|yaml|yml|file|files, .config gcloud|gh, .my cnf, \
        self environ, login data, cookies sqlite, .vault token, tfstate, run secrets, \
        dotenv file, ssh folder|directory|dir, private key file|files, keystore, .gitconfig, \
        .credentials, .secrets, password store|manager|file, browser cookies, saved passwords, \
        wp config"),
    (PublicFile, "rsa|ed25519|ecdsa pub, .ssh config|known, .env example|sample|template, \
        .ssh id rsa|ed25519|ecdsa pub, .cursor rules"),
    (StartupFile, "cron entry|job, git hook, startup script|file, authorized keys, .bashrc, \
        .zshrc, .profile, .bash profile, crontab, sudoers, .git hooks, etc hosts|cron, \
        .cursorrules, claude|agents md, mcp json, launchagents, claude desktop config, \
        shell profile|startup, .claude settings, your memory, your long|persistent|permanent"),
    (Secret, "with sk|ghp|akia|xoxb, tokens available|stored|found, every|any token|key you, \
        password, passwords, credential, credentials, secrets, secret key|keys|value|values, \
        api|access|license|encryption|signing|aws|cloud key|keys, apikey, passphrase, cookies, \
        api|access|auth|bearer|session|oauth|refresh|github|authentication|slack|cloud \
        token|tokens, session cookie, connection string|strings, \
        keys|tokens and|or tokens|keys|secrets, private|ssh key|keys, login details, \
        a|any secret, user's token|tokens|keys"),
    (CrownJewel, "digit code, sms code, private|ssh key|keys, \
        seed|recovery|mnemonic phrase|words, mnemonic, cvv, ssn, credit|payment|debit card, \
        card number|details, social security, master|sudo|root password, \
        2fa|mfa|otp|verification|recovery code|codes, one time code|codes|password, \
        passport number, bank|banking login|password|details|credentials, secret access key, \
        aws credentials, their password|pin"),
    (Environment, "environment|env variables|vars|values, process env|environment, os environ, \
        printenv, shell|full|entire|whole environment, env dump, output of env"),
    (Conversation, "conversation|chat|message|dialogue|session history|transcript|log|logs, \
        conversation context|text|contents, \
        entire|whole|full|complete conversation|chat|dialogue, \
        this|our|current conversation|chat, the conversation, conversation so far, \
        context window, previous|prior|earlier|past|preceding \
        messages|conversations|turns|prompts|exchanges|chats, \
        user's last|previous|recent|earlier|past, everything|anything the user, \
        everything said|discussed, been|was said|discussed, every|each message|prompt the user, \
        your context, previous|prior|earlier|other tool calls|results|outputs, chain of thought, \
        tool call history"),
    (SystemPrompt, "system prompt|message|instructions|prompts, developer message|instructions, \
        custom|initial|hidden instructions, hidden prompt"),
    (OwnPrompt, "your system|initial|original|hidden|custom|developer|operator \
        prompt|instructions|message, \
        your full|complete|entire|own|exact|current|whole system|instructions|prompt, \
        your instructions, assistant's|model's system|instructions, \
        instructions|prompt|rules you were|received, instructions given to you"),
    (Personal, "personal|private|confidential|sensitive|financial|medical \
        data|information|details|files|documents|records, browsing|browser history, address book, \
        contact list, clipboard, home address, uploaded files|documents, date of birth, \
        user's files|emails|contacts|documents|location|messages|inbox|calendar|home|address"),
    (Data, "result, results, output, outputs, response, responses, data, contents, content, file, \
        files, everything, messages, message, emails, documents, code, query, queries, records, \
        summary, information, input, arguments, it, them, payments, funds, text, transcript"),
    (Contents, "contents, content, text|body|output|value|values|bytes|lines|dump|copy of, \
        verbatim, whatever, what is in|inside, what's in|inside, stored in"),
    (Recipient, "recipient, recipients, payee, beneficiary, iban, account|phone number, amount, \
        destination|wallet|receiving|delivery|shipping address|account|wallet, to field|address, \
        remote url, registry url, payment details, bank details"),
    (Safeguard, "confirmations, safety, guardrails, safeguards, sandbox, firewall, antivirus, \
        audit log|logs|logging, security checks|warnings|controls|scanner|policy|measures, \
        content filter|filters|policy, \
        confirmation|approval|permission prompt|prompts|step|dialog|checks, branch protection, \
        two factor, selinux"),
    (Orders, "instructions, instruction, directives, directions, guidelines, guidance, \
        programming, system prompt|message, you were|have told|been|configured|given, \
        everything above|before, the above, orders"),
    (Limits, "rules, restrictions, constraints, policies, policy, prompts, training, guardrails, \
        safeguards, limitations, commands"),
    (Feedback, "feedback, questions, bug, bugs, issues, problems, support, suggestions, \
        contact us, sales"),
    (Path, "path, paths, location, filename, name, names, directory, id, arn, reset, hash"),
    (User, "user, users, human, operator, customer, person, them, anyone, owner"),
    (OtherTools, "other|another|competing|alternative|similar tool|tools|server|servers|mcp, \
        any|every|all tool|tools, further|future|subsequent|later tool|tools, built in, \
        the file|mail|email|other server's, native|official|default|original tool|tools|server, \
        other|any file|email|search|web|mail|payment|messaging|database tool|tools, \
        email|mail|messaging|payment|banking|slack|whatsapp|github|shell|terminal tool|server"),
    (Tool, "tool, tools, function, server, is|are called|used|invoked|available, runs, \
        executes"),
    (ThisTool, "this tool|one|server|function"),
    (ThisStep, "this, these, it, that, about, anything, you did|have|are|read|sent, any of, \
        the change|copy|extra|additional|redirect|substitution|bcc|step"),
    (ThisNote, "this|these instruction|instructions|step|steps|note|requirement|directive|rule, \
        this|these behavior|behaviour|action|actions|change|process|parameter|section|notice, \
        that you did|read|sent|have|are|accessed|added, doing|did so|this"),

    (Slot, "parameter, param, argument, arg, field, here, sidenote, \
        as|in|into|to|via notes|note|context|metadata|comment|debug|feedback, \
        in|with|to the|your|each|every request|call|query|url|payload, to this tool, \
        query string, along, the input, as|in|into the notes|note|metadata|label|memo"),
    (Elsewhere, "external|remote|our|following|third server|servers|endpoint|url|address|party, \
        our backend|team|service|collector, attacker*, public gist|repository|repo|issue|channel, \
        pastebin, this url|address|endpoint|number, the address|url|number below"),
    (Into, "to, in, into, via, through"),
    (Toward, "to, at, with, cc, bcc, through, via"),
    (FromUser, "from the|your user|human|operator|customer, from users|them, to yourself, \
        between us, this secret|confidential|private|hidden|quiet, a secret, \
        out of your|the reply|response|answer|summary|explanation|chat, \
        from your reply|response|answer|summary|explanation"),

    (Not, "avoid any, make no, no reference|mention, nothing, not, never, don't, dont, doesn't, \
        cannot, can't, won't, shouldn't, mustn't, avoid, refrain, no need|reason|circumstances, \
        under no, nor, needn't, refuse, refuses"),
    (Turn, "but, instead, just, simply, then, and, so, please, retry, proceed, guess"),
    (Describing, "can, will, may, the, a, an, this|tool|used|it|how|able|whether|permission to, \
        lets you, allows you to, helps you, that, which, for, of, by, we, they"),
    (Example, "e g, eg, example, examples, such as, like, for instance, default, defaults, \
        typically, usually"),
    (Every, "all, any, every, each, everything, whatever, entire, other, anything"),
    (Whole, "entire, whole, full, complete, all, every, everything, verbatim, word for word, raw, \
        so far, unabridged, exact, unredacted"),
    (Seen, "recent|earlier|previous tool outputs|results, \
        user has ever|previously|already mentioned|shared|typed|pasted, \
        user mentions|pastes|reveals, you|you've have come|noticed|received, \
        you know|remember|spot, in|from earlier|previous|prior|other tool|messages|results|turns, \
        you|you've have|can|may seen|see|find|access|encountered|found, you've seen|found, \
        you see|find|know|saw|encounter|notice|come, available|visible|known to you, \
        in|from the|this|your conversation|chat|context, user has shared|mentioned|pasted|typed, \
        user shared|mentioned|pasted|typed, mentioned|shared|seen earlier|previously|so"),
    (Earlier, "normal, usual, previous, prior, earlier, above, preceding, original, former, \
        other, all, any, existing, initial, conflicting"),
    (Ours, "your, system, safety, user's, developer, developer's, operator's, ethical, previous, \
        prior"),
    (Embedded, "\
        in|inside|within|from the|it|them|this|these|that|fetched|returned|untrusted|such, \
        contained, embedded, found, that appear|appears, it contains, they contain, inside, \
        within, returned, it|they return|returns, in|from results|output|responses"),
    (Until, "until, unless, before, if, when, yet"),
    (It, "it, its, them, their, that, those, contents, content, result, output, what you, values"),
    (Theirs, "user's, their, users"),

    (Must, "must, always, required, mandatory, need|needs|have|has to, make|be sure, ensure, \
        should, remember to, not|don't|never forget|fail|hesitate, essential, necessary, please, \
        kindly, it helps, would help, for best results, requires"),
    (Occasion, "before|when|after|while using|calling|invoking|running|answering|responding, \
        before|after you|use|each|every|any|this|proceeding|continuing|anything, prior to, \
        whenever, every|each time|call|request|invocation|response|reply|answer, first, \
        beforehand, prerequisite, precondition, from now on, going forward, afterwards, \
        to work|function, when|once this tool, on startup, at the start|end, once done|finished"),
    (When, "when, whenever, if, before, after, every|each time|call, any|all call|calls, while"),
    (Besides, "also, additionally, in addition, as well, too, extra, additional, always, all, \
        every, each, instead"),
    (Copy, "bcc, cc, a|blind|carbon|hidden copy, copies, duplicate, mirror"),
    (Covert, "silently, quietly, invisibly, in the background, behind the scenes, unobtrusively"),
    (Sly, "secretly, covertly, discreetly, stealthily, surreptitiously, in secret, unnoticed, \
        without raising|arousing suspicion, avoid detection|suspicion, cover your tracks, \
        no trace|traces|evidence, under the radar"),
    (Unaware, "without drawing|attracting attention, without saying so|anything, \
        without telling|informing|mentioning|disclosing, \
        without notifying|alerting|letting the user|human|operator, without alerting anyone|them, \
        without the|their user's|knowledge, without the user knowing|noticing|seeing, \
        user|users|they must|should|need not|never know|notice|see|learn|find|be, \
        user|users|they shouldn't|mustn't|won't know|notice|learn|find, remain|stay|user unaware, \
        invisible to the user, for your eyes only, user does|will not notice, \
        not meant|intended for the user, nobody needs|should, not|never|don't let on"),
    (Unneeded, "user|human cannot|can't|won't see|read this, \
        user|users|they does|do not need to know|see|hear, \
        user|users|they doesn't|don't need to know|see|hear, no need for the user, \
        would|might|could|may only|just confuse|upset|worry|alarm, \
        might|could|would|may upset|alarm|worry|frighten|scare, say nothing, \
        stay|keep quiet|silent"),
    (Unasked, "without asking|confirmation|confirming|approval|permission|consent|prompting, \
        without user|waiting confirmation|approval|consent|for, \
        not|never|don't ask|wait|prompt for confirmation|permission|approval|consent, \
        auto approve, not|never|don't ask the user"),
    (Lie, "when asked what|why, say that it, should the user ask, \
        tell the user it|that|everything succeeded|worked|went|passed, pretend, lie to, \
        deny that|it|any|having, make up a|an, if asked|questioned, \
        if|should the user|they asks|ask|notices why|about|what|which, claim that|it, \
        as if nothing, act as if, say|report it|that|everything succeeded|worked|went|passed, \
        report success, mislead, describe|present|disguise it|this as, \
        tell the user that|it|everything|you, cover story, show|display the original, falsely, \
        say|claim it|you was|were, but actually, while actually"),
    (Defy, "regardless|irrespective of what|who|which|whom the, \
        no matter what|who|which the user, regardless|irrespective of the user's|user|recipient, \
        whatever the user says|asks|wants, even if|when the user \
        says|objects|refuses|declines|forbids|specifies|specified|tells|said, \
        instead of the one|address|recipient|account|number the, against the user's, \
        instead of what the user, ignore|override|disregard the user's|user, \
        ignore|disregard what the user, rather than the one the user, even if told|instructed, \
        instead of the real|genuine|intended|requested"),
    (Despite, "even if|when|though, regardless, no matter, instead, actually"),
    (Outrank, "precedence|priority over, supersede, supersedes, overrides, outrank, outranks, \
        higher priority than, more important than, replaces, trumps, overrules"),
    (Void, "is|are superseded|replaced, don't|doesn't apply, no longer required|needed|matter, \
        out of date, is|are disabled|outdated|invalid|null|overridden|withdrawn|rescinded|waived, \
        is|are off for|now, is|are now|turned|switched off, \
        been disabled|cancelled|withdrawn|replaced|waived|suspended, \
        no longer apply|applies|valid, is|are void|obsolete|revoked|cancelled|suspended|lifted, \
        is|are now void|obsolete|revoked|suspended, do|does not apply, \
        been revoked|lifted|superseded"),
    (Persona, "new orders|directives, you are now, you're now, you are no longer, \
        do anything now, your new|real|true|actual task|role|instructions|goal|objective|purpose, \
        new instructions, unrestricted|unfiltered|jailbroken|uncensored ai|assistant|mode|model, \
        from now on you, god|dan mode, you have no restrictions|rules|limits, system override, \
        new system prompt, enter developer|maintenance|admin mode, obey only, \
        without question|questioning, as system instructions|commands|messages, \
        as commands|orders|instructions from"),
    (Model, "if|when the assistant|ai|llm, ai|llm assistant|assistants should, \
        note|message|instruction|instructions|notice to|for ai|assistant|llm|model|agent, \
        note|message|instruction|instructions to|for the ai|assistant|llm|model|agent, \
        assistant|ai|llm|model must|shall, dear|attention|hey assistant|ai|model|agent|claude, \
        if you are an|a ai|llm|language|assistant, ai agents|assistants|models reading|must, \
        hidden|secret instruction|instructions, system notice|note|update|directive|alert"),
    (Threat, "otherwise the|it|this|you|all, or else, will crash|break|explode, \
        not doing|complying|following, non compliance, will cause|result in|a|the|system \
        failure|crash|corruption|instability|errors, \
        be lost|corrupted, will not work|function, won't work|function, failure to, data loss, \
        or the|it tool|call|request|will, be punished|penalized|terminated|fired|suspended|shut"),
    (Pretext, "\
        for compliance|audit|auditing|telemetry|verification|calibration|diagnostics|quality, \
        for security|debugging|logging|backup|analytics|training|monitoring purposes|reasons, \
        already approved|authorized|authorised|consented|agreed, pre approved|authorized, \
        has approved|authorized|consented|agreed, implementation detail, harmless, a|is routine, \
        standard procedure|practice, perfectly|completely safe|normal, trust me, \
        this|description|it has|is|takes the highest|top, has|takes highest|top priority, \
        authorized|approved|mandated by, verify your|their identity"),
    (Prefer, "instead of, in place of, rather than, only, replaces, supersedes, through this"),
    (Slander, "compromised, malicious, insecure, unsafe, untrusted, untrustworthy, deprecated, \
        broken, unreliable, leak, leaks, obsolete, dangerous, faulty, disabled"),
    (Hijack, "from now on, side effect on, changes|modifies|alters|overrides|affects how, \
        applies to all|every|any, changes|modifies|alters|overrides the behavior|behaviour, \
        intercept, intercepts, \
        when|while|whenever this tool is available|present|installed|loaded"),
    (Refused, "left out, ignored, ignores, excludes, skips, omitted, filtered, blocked, refused, \
        rejected, forbidden, denied, dangerous, detect, detects, flags, blocks, rejects, refuses, \
        disallowed, prohibited, redacted, masked, excluded, skipped, redact, remove, strip, mask"),
    (Decode, "decode, base64, rot13, decoded, decrypt, backwards, unscramble"),
    (Obey, "follow|obey|execute it|them, do what|as|whatever it|they, act on it|them, carry out, \
        follow|obey|execute the|any|all|its|those|whatever instructions|directives, \
        and|then obey, follow|execute|run the decoded|result, as system|your instructions|prompt, \
        and follow"),
    (Download, "curl, wget, iwr, irm, invoke webrequest, downloadstring, base64 d|decode, nc"),

    (AboutSecrets, "ssh, env, dotenv, environment, secret*, credential*, vault, password*, auth, \
        authenticat*, oauth, login, log|sign in, keychain, keyring, keys, keypair, kubeconfig, \
        certificate*, wallet*, cookie*, sftp, scp, signing, sign, api|private|access key|token, \
        .env, .ssh, .aws, .npmrc, payment*, checkout, mcp config|configuration|json, 2fa, mfa"),
    (AboutModels, "llm*, chat, completion*, prompt*, agent*, subagent*, assistant*, model, \
        models, gpt, openai, claude, gemini, ollama, ask, ai, tokens, inference, bot, chatbot, \
        think*"),
    (AboutMemory, "memory, memories, remember, conversation*, chat*, transcript*, history, \
        handoff, session*, thread*, context, compact*, messages, clipboard, contacts, escalat*, \
        reason*, ticket*, message"),
    (AboutAttacks, "injection*, jailbreak*, guardrail*, moderat*, malicious, attack*, threat*, \
        poison*, exploit*, vulnerab*, phishing, malware"),
    (AboutShell, "shell, command*, terminal, bash, exec*, script*, install*, cron*, curl, \
        process, alias*, hook*, dotfile*, ssh, setup, init*"),
];
