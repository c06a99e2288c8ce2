//! The lab's name server, over UDP and TCP (RFC 1035).

use std::io::{Read, Write};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use super::{Lab, NAME_SERVER};

const HEADER: usize = 12;
const UDP_LIMIT: usize = 512;

#[derive(Clone, Default)]
pub struct Zone(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    /// Each name, type and data.
    records: Vec<(String, u8, Vec<u8>)>,
    asked: Vec<String>,
}

impl Zone {
    pub fn add_address(&self, name: &str, address: IpAddr) {
        match address {
            IpAddr::V4(v4) => self.add(name, 1, v4.octets().into()),
            IpAddr::V6(v6) => self.add(name, 28, v6.octets().into()),
        }
    }

    pub fn add_text(&self, name: &str, text: &str) {
        let length = u8::try_from(text.len()).expect("the text is short");
        self.add(name, 16, [&[length], text.as_bytes()].concat());
    }

    fn add(&self, name: &str, kind: u8, data: Vec<u8>) {
        self.0.lock().unwrap().records.push((name.into(), kind, data));
    }

    pub fn asked(&self) -> Vec<String> {
        self.0.lock().unwrap().asked.clone()
    }

    pub fn serve(&self, lab: &Lab) {
        let zone = self.clone();
        lab.datagrams(NAME_SERVER, move |query| zone.answer(query, UDP_LIMIT));
        let zone = self.clone();
        lab.stream(NAME_SERVER, move |peer| {
            loop {
                let mut length = [0; 2];
                peer.read_exact(&mut length)?;
                let mut query = vec![0; u16::from_be_bytes(length).into()];
                peer.read_exact(&mut query)?;
                let reply = zone.answer(&query, u16::MAX.into());
                peer.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat())?;
            }
        });
    }

    fn answer(&self, query: &[u8], limit: usize) -> Vec<u8> {
        let mut zone = self.0.lock().unwrap();
        let Some((name, end)) = question(query) else {
            zone.asked.push(format!("(not a query) {}", query.escape_ascii()));
            return Vec::new();
        };
        zone.asked.push(name.clone());
        let known: Vec<_> =
            zone.records.iter().filter(|(known, ..)| known.eq_ignore_ascii_case(&name)).collect();
        let code = if known.is_empty() { 3 } else { 0 };
        let head = [&query[..2], &[0x85, 0x80 | code, 0, 1, 0, 0, 0, 0, 0, 0], &query[HEADER..end]];
        let mut reply = head.concat();
        for (_, kind, data) in known.iter().filter(|(_, kind, _)| *kind == query[end - 3]) {
            reply[7] += 1;
            // The question's name, the type, the Internet class and no time to live.
            reply.extend([0xc0, HEADER as u8, 0, *kind, 0, 1, 0, 0, 0, 0]);
            reply.extend((data.len() as u16).to_be_bytes().iter().chain(data));
        }
        if reply.len() > limit {
            reply.truncate(end);
            (reply[2], reply[7]) = (0x87, 0);
        }
        reply
    }
}

/// The name, and where the question ends.
fn question(query: &[u8]) -> Option<(String, usize)> {
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(String::from_utf8_lossy(query.get(at + 1..=at + length)?));
        at += length + 1;
    }
    (at + 5 <= query.len()).then(|| (labels.join("."), at + 5))
}
