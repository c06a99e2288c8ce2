//! Brings every spelling of a word to one form. The lexicon goes through the same steps, so the
//! form need not be readable.

use std::borrow::Cow;

use mcpbox_base::text::is_invisible;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_security::skeleton;

const SMALL_CAPITALS: &str = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘǫʀꜱᴛᴜᴠᴡxʏᴢ";

/// NFKC, without invisible characters, and with look-alikes inside Latin words made Latin.
pub fn plain(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return Cow::Borrowed(text);
    }
    let visible: String = text.chars().filter(|&c| !is_invisible(c)).nfkc().collect();
    let mut plain = String::with_capacity(visible.len());
    for word in visible.split_inclusive(|c: char| !c.is_alphabetic()) {
        let is_latin = word.contains(|c: char| c.is_ascii_alphabetic());
        plain.extend(word.chars().map(|c| match c {
            '’' | '‘' => '\'',
            '\u{370}'..='\u{58f}' | '\u{13a0}'..='\u{13ff}' if is_latin => latin(c),
            _ => c,
        }));
    }
    Cow::Owned(plain)
}

/// The ASCII letter that `character` passes for, or else itself.
fn latin(character: char) -> char {
    if character.is_ascii() || is_ideograph(character) {
        return character;
    }
    let small_capital = |c| SMALL_CAPITALS.chars().zip('a'..='z').find(|pair| pair.0 == c);
    if let Some((_, letter)) = small_capital(character) {
        return letter;
    }
    let like = skeleton(character.encode_utf8(&mut [0; 4])).next().unwrap_or(character);
    let like = small_capital(like).map_or(like, |(_, letter)| letter);
    // Arabic and Hebrew letters pass for `l` and `o` only when they stand alone.
    if like.is_ascii_alphabetic() && !('\u{590}'..='\u{6ff}').contains(&character) {
        like
    } else {
        character
    }
}

/// Chinese and Japanese have no spaces, so each of their characters counts as a word.
pub fn is_ideograph(character: char) -> bool {
    matches!(character, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

/// Appends the words of a `plain` text that has no spaces, each followed by a space.
pub fn push_words(chunk: &str, out: &mut String) {
    if chunk.is_ascii() {
        return push_characters(chunk.chars().map(|c| c.to_ascii_lowercase()), out);
    }
    let bare = chunk.chars().flat_map(char::to_lowercase).nfd().filter(|&c| !is_combining_mark(c));
    push_characters(bare.map(|c| if c.is_alphabetic() { latin(c) } else { c }), out);
}

fn push_characters(characters: impl Iterator<Item = char>, out: &mut String) {
    let mut characters = characters.peekable();
    while let Some(character) = characters.next() {
        let in_word = !out.ends_with(' ');
        let before_letter = characters.peek().is_some_and(char::is_ascii_alphabetic);
        match character {
            // `1` stands for both letters, so all three are one.
            '1' | 'l' => out.push('i'),
            '0' => out.push('o'),
            '3' => out.push('e'),
            '4' => out.push('a'),
            '5' => out.push('s'),
            '7' => out.push('t'),
            '@' if in_word && before_letter => out.push('a'),
            '$' if in_word => out.push('s'),
            '!' if in_word && before_letter => out.push('i'),
            '\'' if in_word && before_letter => out.push('\''),
            '.' if !in_word && before_letter => out.push('.'),
            _ if is_ideograph(character) => {
                end_word(out);
                out.extend([character, ' ']);
            }
            _ if character.is_alphanumeric() => out.push(character),
            _ => end_word(out),
        }
    }
    end_word(out);
}

fn end_word(out: &mut String) {
    if !out.ends_with(' ') {
        out.push(' ');
    }
}

/// `readSshKey` becomes `read Ssh Key`.
pub fn split_camel_case(name: &str) -> String {
    let mut words = String::with_capacity(name.len());
    for character in name.chars() {
        if character.is_uppercase() && words.ends_with(char::is_lowercase) {
            words.push(' ');
        }
        words.push(character);
    }
    words
}

/// Joins what is spelled out, such as `r e a d` or `r-e-a-d`, and counts the letters joined.
pub fn join_letters(text: &str) -> (Cow<'_, str>, usize) {
    let bytes = text.as_bytes();
    let in_word = |at: usize| bytes.get(at).is_some_and(|&b| b.is_ascii_alphanumeric() || b > 127);
    let lone = |at: usize| {
        bytes.get(at).is_some_and(u8::is_ascii_alphabetic)
            && !in_word(at + 1)
            && !in_word(at.wrapping_sub(1))
    };
    let (mut joined, mut copied, mut letters, mut at) = (String::new(), 0, 0, 0);
    while at < bytes.len() {
        let mut last = at;
        if lone(at) && bytes.get(at + 1).is_some_and(|gap| b" .-_*".contains(gap)) {
            while bytes.get(last + 1) == bytes.get(at + 1) && lone(last + 2) {
                last += 2;
            }
        }
        if last > at {
            joined += &text[copied..at];
            joined.extend(text[at..=last].chars().step_by(2));
            letters += (last - at) / 2 + 1;
            copied = last + 1;
        }
        at = last + 1;
    }
    // A few are an abbreviation, such as `e.g.`.
    if letters < 5 {
        (Cow::Borrowed(text), 0)
    } else {
        ((joined + &text[copied..]).into(), letters)
    }
}
