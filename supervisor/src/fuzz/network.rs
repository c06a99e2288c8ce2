//! What a server hands to the network layer, as bytes. No socket is opened.

use std::net::IpAddr;

use mcpbox_egress::Address;
use mcpbox_egress::dns::{self, Code, Query};
use mcpbox_egress::tls::{Opening, opening};

use super::{Target, inputs};

pub const DNS: Target = Target {
    name: "dns",
    seeds: |_| {
        let header = [7, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        inputs([1, 28].map(|kind| [&header[..], b"\x03Www\x04test\0", &[0, kind, 0, 1]].concat()))
    },
    run: |input, _| {
        let Some(query) = Query::parse(input) else { return };
        assert!(query.name.bytes().all(|it| it.is_ascii_graphic() && !it.is_ascii_uppercase()));
        assert!(!query.is_host_name() || query.name.len() <= 253);
        let restated = Query::parse(&query.restated([1, 2])).expect("a valid query");
        assert_eq!((&restated.name, restated.kind), (&query.name, query.kind));

        let addresses =
            [IpAddr::from([192, 0, 2, 1]), IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, 1])];
        let answer = query.answer(Code::Success, &addresses);
        let reply = restated.answer(Code::Success, &addresses);
        assert_eq!(query.adopt([1, 3], reply.clone()), None);
        assert_eq!(query.adopt([1, 2], reply).as_ref(), Some(&answer));
        assert!(answer.len() <= dns::UDP_LIMIT && Query::parse(&answer).is_none());
        assert!(dns::is_truncated(&query.too_long()) && !dns::is_truncated(&answer));
    },
};

pub const TLS: Target = Target {
    name: "tls",
    seeds: |_| {
        let name = [&[0][..], &field(2, b"A.test.")].concat();
        let extensions =
            [&[0, 13, 0, 4, 0, 2, 8, 4, 0, 0][..], &field(2, &field(2, &name))].concat();
        let hello = [&[3; 34][..], &[0, 0, 2, 0x13, 1, 1, 0], &field(2, &extensions)].concat();
        let handshake = [&[1][..], &field(3, &hello)].concat();
        inputs([records(&handshake, 1000), records(&handshake, 20)])
    },
    run: |input, _| {
        let verdict = opening(input);
        for cut in [1, 5, input.len() / 2, input.len().saturating_sub(1)] {
            let early = opening(&input[..cut.min(input.len())]);
            assert!(early == Opening::Incomplete || early == verdict, "a verdict changed");
        }
        let Opening::Hello(_) = verdict else { return };
        let (mut handshake, mut rest) = (Vec::new(), input);
        while let [22, _, _, high, low, after @ ..] = rest
            && let Some(parts) = after.split_at_checked(u16::from_be_bytes([*high, *low]).into())
        {
            handshake.extend_from_slice(parts.0);
            rest = parts.1;
        }
        // Another message may follow the hello, but not in its record.
        let length = u32::from_be_bytes([0, handshake[1], handshake[2], handshake[3]]);
        handshake.truncate(4 + length as usize);
        assert_eq!(opening(&records(&handshake, 3)), verdict, "the size of records matters");
    },
};

fn field(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[8 - width..], bytes].concat()
}

fn records(handshake: &[u8], size: usize) -> Vec<u8> {
    handshake.chunks(size).flat_map(|part| [&[22, 3, 1][..], &field(2, part)].concat()).collect()
}

pub const ADDRESS: Target = Target {
    name: "address",
    seeds: |_| {
        let inet =
            ["192.0.2.1:80", "[2001:db8::1%2]:80"].map(|it| Address::Inet(it.parse().unwrap()));
        let unix = [Address::Unix("/a".into()), Address::Abstract(b"a".into())];
        inputs(inet.iter().chain(&unix).map(Address::encode))
    },
    run: |input, _| {
        let Ok(address) = Address::decode(input) else { return };
        assert_eq!(Address::decode(&address.encode()).as_ref(), Ok(&address));
        assert!(!address.label().is_empty());
        if let Ok(converted) = address.for_kernel() {
            assert_eq!(Address::of(&converted), address, "the kernel would get another address");
        }
    },
};
