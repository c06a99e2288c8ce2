//! Reads the server names in a TLS ClientHello (RFC 8446, RFC 6066). Nothing is decrypted.

/// A hello with every post-quantum key share is a tenth of this.
const MAX_HELLO: usize = 65_536;

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    /// More bytes are needed.
    Incomplete,
    NotTls,
    /// In lower case, without a trailing dot. Empty if the hello names no server.
    Names(Vec<String>),
    /// It starts as TLS does, and a lenient peer might find a name in it that we cannot.
    Malformed,
}

/// Reads the first bytes that a client sends. The hello may be spread over many records.
pub fn opening(bytes: &[u8]) -> Opening {
    if !matches!(bytes, [] | [HANDSHAKE] | [HANDSHAKE, 3, ..]) {
        return Opening::NotTls;
    }
    let (mut records, mut handshake) = (Reader(bytes), Vec::new());
    while let Some((kind, fragment)) = records.record() {
        handshake.extend_from_slice(fragment);
        if kind != HANDSHAKE || handshake.first() != Some(&CLIENT_HELLO) {
            return Opening::Malformed;
        }
        if let Some(hello) = Reader(&handshake[1..]).field(3) {
            return names(hello).map_or(Opening::Malformed, Opening::Names);
        }
    }
    if bytes.len() > MAX_HELLO { Opening::Malformed } else { Opening::Incomplete }
}

fn names(mut hello: Reader<'_>) -> Option<Vec<String>> {
    // The version and random bytes; the session, cipher suites and compression methods.
    hello.take(34)?;
    [1, 2, 1].into_iter().try_for_each(|width| hello.field(width).map(drop))?;
    let mut extensions = if hello.0.is_empty() { Reader(&[]) } else { hello.field(2)? };
    let mut names = Vec::new();
    while !extensions.0.is_empty() {
        let (kind, mut data) = (extensions.take(2)?, extensions.field(2)?);
        let mut list = if kind == [0, 0] { data.field(2)? } else { continue };
        while list.take(1).is_some() {
            let name = String::from_utf8_lossy(list.field(2)?.0).to_ascii_lowercase();
            names.push(name.strip_suffix('.').unwrap_or(&name).to_owned());
        }
    }
    Some(names)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Bytes that follow their length, which is `width` bytes wide.
    fn field(&mut self, width: usize) -> Option<Self> {
        let length =
            self.take(width)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        self.take(length).map(Reader)
    }

    fn record(&mut self) -> Option<(u8, &'a [u8])> {
        Some((self.take(3)?[0], self.field(2)?.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_length(width: usize, bytes: &[u8]) -> Vec<u8> {
        [&bytes.len().to_be_bytes()[8 - width..], bytes].concat()
    }

    /// A hello for `name`, cut into records of `size` bytes.
    fn hello(name: &str, size: usize) -> Vec<u8> {
        let list = with_length(2, &[&[0][..], &with_length(2, name.as_bytes())].concat());
        let extensions = [&[0, 43, 0, 1, 9, 0, 0][..], &with_length(2, &list)].concat();
        let body = [&[3; 34][..], &[0, 0, 2, 0x13, 1, 1, 0], &with_length(2, &extensions)].concat();
        let handshake = [&[CLIENT_HELLO][..], &with_length(3, &body)].concat();
        let record = |part| [&[HANDSHAKE, 3, 1][..], &with_length(2, part)].concat();
        handshake.chunks(size).flat_map(record).collect()
    }

    #[test]
    fn finds_the_name_however_the_hello_is_cut() {
        for size in [1, 7, 1000] {
            let bytes = hello("Docs.Test.", size);
            assert_eq!(opening(&bytes), Opening::Names(vec!["docs.test".into()]));
            assert!((0..bytes.len()).all(|end| opening(&bytes[..end]) == Opening::Incomplete));
        }
        assert_eq!(opening(b"GET / HTTP/1.1\r\n"), Opening::NotTls);
    }

    #[test]
    fn damage_never_passes_a_hello_off_as_something_else() {
        let mut random = fastrand::Rng::with_seed(443);
        for _ in 0..20_000 {
            let mut bytes = hello("docs.test", random.usize(1..100));
            let at = random.usize(2..bytes.len());
            bytes[at] = random.u8(..);
            assert_ne!(opening(&bytes), Opening::NotTls);
        }
    }
}
