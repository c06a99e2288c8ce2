//! Reads the server name in a TLS ClientHello. Nothing is decrypted.

use rustls::server::Acceptor;

/// A hello with every post-quantum key share is a tenth of this.
const MAX_HELLO: usize = 65_536;
const HANDSHAKE: u8 = 22;

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    /// More bytes are needed.
    Incomplete,
    NotTls,
    /// The name in lower case, without a trailing dot, if the hello has one.
    Hello(Option<String>),
    /// It starts as TLS does, and a lenient peer might find a name in it that we cannot.
    Malformed,
}

/// Reads the first bytes that a client sends. The hello may be spread over many records.
pub fn opening(bytes: &[u8]) -> Opening {
    if !matches!(bytes, [] | [HANDSHAKE] | [HANDSHAKE, 3, ..]) {
        return Opening::NotTls;
    }
    let (mut acceptor, mut rest) = (Acceptor::default(), bytes);
    while !rest.is_empty() {
        let read = acceptor.read_tls(&mut rest);
        match acceptor.accept() {
            Ok(Some(accepted)) => {
                let hello = accepted.client_hello();
                let name = hello.server_name().map(|name| name.trim_end_matches('.'));
                return Opening::Hello(name.map(str::to_ascii_lowercase));
            }
            Ok(None) if matches!(read, Ok(1..)) => {}
            _ => return Opening::Malformed,
        }
    }
    if bytes.len() > MAX_HELLO { Opening::Malformed } else { Opening::Incomplete }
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
        let extensions = [&[0, 13, 0, 4, 0, 2, 8, 4, 0, 0][..], &with_length(2, &list)].concat();
        let body = [&[3; 34][..], &[0, 0, 2, 0x13, 1, 1, 0], &with_length(2, &extensions)].concat();
        let handshake = [&[1][..], &with_length(3, &body)].concat();
        let record = |part| [&[HANDSHAKE, 3, 1][..], &with_length(2, part)].concat();
        handshake.chunks(size).flat_map(record).collect()
    }

    #[test]
    fn finds_the_name_however_the_hello_is_cut() {
        for size in [1, 7, 1000] {
            let bytes = hello("Docs.Test.", size);
            assert_eq!(opening(&bytes), Opening::Hello(Some("docs.test".into())));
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
