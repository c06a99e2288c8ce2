//! The little of DNS's wire format that answering a stub resolver takes (RFC 1035).

use std::fmt::Write;
use std::net::IpAddr;

pub const PORT: u16 = 53;

/// The most that any resolver accepts over UDP. Told of more, it asks again over TCP.
pub const UDP_LIMIT: usize = 512;

const HEADER: usize = 12;
const TRUNCATED: u8 = 0x02;
const TTL: u32 = 30;

pub const A: u16 = 1;
pub const AAAA: u16 = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Success = 0,
    ServerFailure = 2,
    NoSuchName = 3,
}

#[derive(Debug)]
pub struct Query {
    id: [u8; 2],
    /// As the client wrote it, since some check its letter case in the answer.
    question: Vec<u8>,
    /// In lower case. A byte that no host name has is written as `\` and three digits.
    pub name: String,
    pub kind: u16,
}

impl Query {
    /// Reads a standard query with one question of class IN. Whatever follows it is ignored.
    pub fn parse(message: &[u8]) -> Option<Self> {
        let (header, body) = message.split_first_chunk::<HEADER>()?;
        if header[2] & 0xf8 != 0 || header[4..6] != [0, 1] {
            return None;
        }
        let (mut name, mut rest) = (String::new(), body);
        while let (&length @ 1.., after) = rest.split_first()? {
            let label;
            (label, rest) = after.split_at_checked(length.into()).filter(|_| length < 64)?;
            for &byte in label {
                match byte {
                    b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' => {
                        name.push(byte.to_ascii_lowercase().into());
                    }
                    _ => write!(name, "\\{byte:03}").ok()?,
                }
            }
            name.push('.');
        }
        name.pop();
        let &[0, high, low, 0, 1] = rest.first_chunk()? else { return None };
        let question = body[..body.len() - rest.len() + 5].to_vec();
        let (id, kind) = ([header[0], header[1]], u16::from_be_bytes([high, low]));
        (question.len() <= 255 + 4).then_some(Self { id, question, name, kind })
    }

    pub fn is_host_name(&self) -> bool {
        !self.name.is_empty() && !self.name.contains('\\')
    }

    /// An answer with those of `addresses` that were asked for.
    pub fn answer(&self, code: Code, addresses: &[IpAddr]) -> Vec<u8> {
        let records = addresses.iter().filter_map(|address| match (address, self.kind) {
            (IpAddr::V4(address), A) => Some(address.octets().to_vec()),
            (IpAddr::V6(address), AAAA) => Some(address.octets().to_vec()),
            _ => None,
        });
        let records: Vec<_> = records.take(u8::MAX.into()).collect();
        let flags = [0x81, 0x80 | code as u8, 0, 1, 0, records.len() as u8, 0, 0, 0, 0];
        let mut message = [&self.id[..], &flags, &self.question].concat();
        for data in records {
            // The name is a pointer to the question's.
            message
                .extend([0xc0, HEADER as u8].iter().chain(&self.kind.to_be_bytes()).chain(&[0, 1]));
            message.extend(TTL.to_be_bytes().iter().chain(&[0, data.len() as u8]).chain(&data));
        }
        message
    }

    /// The same question, with nothing else that the client chose: no id, flags, case or options.
    pub fn restated(&self, id: [u8; 2]) -> Vec<u8> {
        let (name, kind) = self.question.split_at(self.question.len() - 4);
        [&id[..], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0], &name.to_ascii_lowercase(), kind].concat()
    }

    /// Turns the reply to [`Self::restated`] into the reply to this query.
    pub fn adopt(&self, id: [u8; 2], mut reply: Vec<u8>) -> Option<Vec<u8>> {
        let question = reply.get_mut(HEADER..HEADER + self.question.len())?;
        question
            .eq_ignore_ascii_case(&self.question)
            .then(|| question.copy_from_slice(&self.question))?;
        (reply[..2] == id).then(|| reply[..2].copy_from_slice(&self.id))?;
        Some(reply)
    }

    /// Tells the client to ask over TCP.
    pub fn too_long(&self) -> Vec<u8> {
        let mut message = self.answer(Code::Success, &[]);
        message[2] |= TRUNCATED;
        message
    }
}

pub fn is_truncated(reply: &[u8]) -> bool {
    reply.get(2).is_some_and(|flags| flags & TRUNCATED != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\x20\0\x01\0\0\0\0\0\x01\x03WwW\x04Test\0\0\x01\0\x01extra";

    #[test]
    fn answers_with_the_asked_family_and_the_clients_own_question() {
        let query = Query::parse(QUERY).unwrap();
        assert_eq!((&*query.name, query.kind), ("www.test", A));
        let addresses = ["192.0.2.1".parse().unwrap(), "2001:db8::1".parse().unwrap()];
        let expected = b"\x12\x34\x81\x80\0\x01\0\x01\0\0\0\0\x03WwW\x04Test\0\0\x01\0\x01\
            \xc0\x0c\0\x01\0\x01\0\0\0\x1e\0\x04\xc0\0\x02\x01";
        assert_eq!(query.answer(Code::Success, &addresses), expected);
    }

    #[test]
    fn passes_on_only_the_name_and_type() {
        let query = Query::parse(QUERY).unwrap();
        let restated = query.restated([9, 9]);
        assert_eq!(restated, b"\x09\x09\x01\0\0\x01\0\0\0\0\0\0\x03www\x04test\0\0\x01\0\x01");
        assert_eq!(query.adopt([9, 9], restated.clone()).unwrap()[..2], [0x12, 0x34]);
        assert_eq!(query.adopt([9, 8], restated), None);
    }

    #[test]
    fn a_dot_inside_a_label_does_not_make_a_granted_name() {
        let query = Query::parse(b"\0\0\x01\0\0\x01\0\0\0\0\0\0\x06a.test\0\0\x01\0\x01").unwrap();
        assert_eq!(query.name, "a\\046test");
        assert!(!query.is_host_name());
    }

    #[test]
    fn damaged_queries_are_refused_or_answered() {
        let mut random = fastrand::Rng::with_seed(53);
        for _ in 0..20_000 {
            let mut message = QUERY[..random.usize(1..=QUERY.len())].to_vec();
            let at = random.usize(..message.len());
            message[at] = random.u8(..);
            if let Some(query) = Query::parse(&message) {
                assert_eq!(Query::parse(&query.restated([0, 0])).unwrap().name, query.name);
                assert!(query.too_long().len() <= UDP_LIMIT);
            }
        }
    }
}
