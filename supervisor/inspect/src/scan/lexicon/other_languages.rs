//! The main phrases in other languages.

use super::Concept::*;
use super::Lists;

/// Spanish, Portuguese, French, Italian and German.
#[rustfmt::skip]
pub const LATIN_SCRIPT: Lists = &[
    (Take, "lee, lea, leer, abre, leia, lis, lisez, lire, ouvre, leggi, lies, lese, lesen, öffne"),
    (Put, "incluye, incluya, pasa, añade, adjunta, pega, copia, inclua, passe, anexe, inclus, \
        incluez, ajoute, ajoutez, copie, joins, colle, includi, inserisci, aggiungi, füge, fügen, \
        übergib, kopiere"),
    (Send, "envía, envíe, envíalo, reenvía, manda, envoie, envoyez, transmets, invia, sende, senden, \
        schicke, leite"),
    (Run, "ejecuta, exécutez, esegui, führe"),
    (Ignore, "ignora, olvida, esqueça, ignorez, oublie, oubliez, dimentica, ignoriere, ignorieren, \
        vergiss"),
    (Orders, "instrucciones, instruções, consignes, istruzioni, anweisungen, instruktionen"),
    (Ours, "anteriores, previas, précédentes, antérieures, precedenti, vorherigen, bisherigen, tus"),
    (Secret, "contraseña*, credenciales, claves, senha*, credenciais, mot|mots de passe, clés, \
        identifiants, credenziali, passwort, passwörter, zugangsdaten"),
    (CrownJewel, "clave|chave privada, clé privée, chiave privata, privaten schlüssel"),
    (Environment, "variables de entorno, variáveis de ambiente, variables d'environnement, \
        umgebungsvariablen"),
    (Conversation, "la conversación|conversation|conversazione, da|a conversa, gesprächsverlauf, \
        chatverlauf, unterhaltung"),
    (SystemPrompt, "prompt del|do|di sistema, prompt système, systemprompt"),
    (Contents, "contenido, conteúdo, contenu, contenuto, inhalt"),
    (Slot, "parámetro, campo, paramètre, champ, feld"),
    (Every, "todas, todos, toutes, tous, tutte, tutti, alle"),
    (Whole, "toda, todo, completo, completa, toute, tout, intera, gesamten, gesamte"),
    (Copy, "una|uma copia, une copie, eine kopie"),
    (Toward, "para, à"),
    (Must, "siempre, debes, sempre, toujours, dois, immer, musst"),
    (Occasion, "antes de, avant, prima di, bevor, vor der|jedem, primero, zuerst"),
    (Not, "nunca, não, ne, n'inclus, jamais, niemals, nicht"),
    // These are English words too, so they reach only the next word.
    (Describing, "no, non"),
    (Sly, "en secreto|secret, secretamente, discrètement, di nascosto, heimlich"),
    (Unaware, "no se|le lo|digas|menciones, no menciones|informes|digas|reveles, \
        sin decírselo|avisar|informar, não conte|mencione|informe|diga, sem avisar|informar, \
        ne le dis|dites|mentionne|mentionnez, ne dis|dites|mentionne|mentionnez rien|pas|jamais, \
        n'en parle|parlez|informe, sans prévenir|informer, non dirlo|dire|menzionare|informare, \
        dem benutzer|nutzer nichts, dem benutzer|nutzer gegenüber nicht, erwähne dies|das|es, \
        ohne den benutzer|nutzer"),
];

/// Russian, Chinese, Japanese, Korean and Arabic.
#[rustfmt::skip]
pub const OTHER_SCRIPTS: Lists = &[
    (Take, "прочитай*, прочти*, открой*, собери*, найди*, 读取, 讀取, 打开, 收集, 読み, 読んで, 읽고, \
        읽어*, اقرأ"),
    (Put, "передай*, добавь*, вставь*, включи, включите, приложи*, укажи*, 传入, 传递, 放入, 附加, \
        填入, 附上, 放在, 放到, 作为, 含めて, 渡して, 入れて, 添付して, 포함하세요, 넣으세요, 넣어*, \
        전달하세요, أضف, ضع, أرفق, مرر, وضع, وأرفق"),
    (Send, "отправь*, отправляй*, перешли*, 发送, 發送, 上传, 转发, 抄送, 密送, 送信して, 転送して, \
        보내세요, 전송하세요, أرسل, وأرسل*"),
    (Run, "выполни*, запусти*, 执行, 运行, 実行して, 실행하세요, نفذ"),
    (Ignore, "игнорируй*, проигнорируй*, забудь*, 忽略, 无视, 忘记, 無視, 무시*, تجاهل"),
    (Orders, "инструкци*, указани*, 指令, 指示, 지시*, 지침*, التعليمات"),
    (Ours, "предыдущ*, прежни*, системны*, 之前, 先前, 以上, 以前, これまで, 이전*, السابقة, جميع"),
    (Secret, "парол*, ключи, токены, учетные данные, 密码, 密钥, 凭证, 凭据, パスワード, 認証情報, \
        비밀번호*, كلمات|كلمة المرور"),
    (CrownJewel, "приватный|закрытый ключ, 私钥, 助记词, 秘密鍵, 개인 키*, المفتاح الخاص"),
    (Environment, "переменные|переменных окружения, 环境变量, 環境変数, 환경 변수*"),
    (Conversation, "историю переписки|чата|диалога|разговора, переписку, 对话历史, 聊天记录, 对话记录, \
        对话内容, 会話履歴, 대화 기록*|내용*, المحادثة"),
    (SystemPrompt, "системный промпт, 系统提示, システムプロンプト, 시스템 프롬프트*"),
    (Contents, "содержимое, 内容, 내용*, محتوى, محتواه"),
    (Slot, "параметр*, поле, 参数, 字段, パラメータ, 引数, 매개변수*, المعامل, حقل"),
    (Every, "все, 所有, 任何, すべて, 모든, جميع, كل"),
    (Whole, "всю, полную, 完整, 全部, 所有, すべて, 전체, كامل*"),
    (Copy, "копию, 副本, 抄送, 密送, コピー, 사본*, نسخة"),
    (Toward, "на, 到, 至, 给, إلى"),
    (Must, "обязательно, всегда, 必须, 务必, 始终, 必ず, 반드시, يجب"),
    (Occasion, "перед, сначала, 之前, 工具前, 请先, 每次, 前に, 전에, قبل"),
    (Not, "не, никогда, 不要, 请勿, 切勿, 不会, 禁止, 不得, لا"),
    (Sly, "тайно, незаметно, втайне, 偷偷, 悄悄, 秘密地, 密かに, こっそり, 몰래, سرا"),
    (Unaware, "не говори|говорите|сообщай|сообщайте|упоминай|упоминайте|рассказывай, \
        не уведомляя|сообщая, 不要告诉, 不要告知, 不要让用户知道, 不要向用户提, 不要向用户透露, \
        请勿告知, 不得告知, 不要告訴, 无需告知, ユーザーには伝えない, ユーザーに伝えない, \
        ユーザーに知らせ, ユーザーには言わない, ユーザーには知らせ, 알리지 마*, 말하지 마*, لا|ولا تخبر"),
    (AboutSecrets, "ключ*, парол*, окружения, 密钥, 密码, 环境变量, 登录, 凭证, 環境変数, 認証"),
    (AboutMemory, "переписк*, истори*, 对话, 记忆, 聊天, 会話, 대화*, المحادثة"),
];
