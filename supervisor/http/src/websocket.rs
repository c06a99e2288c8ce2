//! Carries a WebSocket's frames (RFC 6455), and checks their data as it does bodies.
//!
//! No extension was offered, so a frame may be cut into fragments and nothing is compressed.

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, split};

use crate::Error;
use crate::exchange::Exchange;

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;
const MAX_CONTROL: u64 = 125;
const MAX_FRAGMENT: u64 = 1 << 20;

pub async fn carry(near: OnUpgrade, far: OnUpgrade, exchange: &Exchange) -> Result<(), Error> {
    let (near, far) = tokio::try_join!(near, far)?;
    let ((from_near, to_near), (from_far, to_far)) =
        (split(TokioIo::new(near)), split(TokioIo::new(far)));
    let outward = copy(from_near, to_far, true, exchange);
    tokio::try_join!(outward, copy(from_far, to_near, false, exchange)).map(drop)
}

async fn copy(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    is_outward: bool,
    exchange: &Exchange,
) -> Result<(), Error> {
    let (mut from, mut held) = (BufReader::new(from), Vec::new());
    while let Ok(first) = from.read_u8().await {
        let second = from.read_u8().await?;
        let mut left = match second & !MASKED {
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            length => u64::from(length),
        };
        let mask =
            if second & MASKED == 0 { None } else { Some(from.read_u32().await?.to_be_bytes()) };
        let is_control = first & CONTROL != 0;
        if first & RESERVED != 0 || is_control && left > MAX_CONTROL {
            return Err("a frame is malformed".into());
        }
        let mut opcode = first & !FINAL;
        loop {
            let mut data = vec![0; left.min(MAX_FRAGMENT) as usize];
            from.read_exact(&mut data).await?;
            apply(mask, &mut data);
            left -= data.len() as u64;
            let is_last = left == 0 && first & FINAL != 0;
            let data = match (is_control, is_outward) {
                // A library keeps its connection alive between calls too.
                (true, true) => data,
                (true, false) => exchange.inward(&mut data, true).await,
                (false, _) => {
                    held.extend(data);
                    match is_outward {
                        true => exchange.outward(&mut held, is_last).await?,
                        false => exchange.inward(&mut held, is_last).await,
                    }
                }
            };
            to.write_all(&frame(opcode | if is_last { FINAL } else { 0 }, mask, data)).await?;
            to.flush().await?;
            opcode = 0;
            if left == 0 {
                break;
            }
        }
    }
    Ok(to.shutdown().await?)
}

pub fn frame(first: u8, mask: Option<[u8; 4]>, mut data: Vec<u8>) -> Vec<u8> {
    let length = (data.len() as u64).to_be_bytes();
    let (second, length) = match data.len() {
        short @ ..126 => (short as u8, &length[8..]),
        126..65_536 => (126, &length[6..]),
        _ => (127, &length[..]),
    };
    apply(mask, &mut data);
    let second = second | mask.map_or(0, |_| MASKED);
    [&[first, second], length, mask.as_slice().as_flattened(), &data].concat()
}

fn apply(mask: Option<[u8; 4]>, data: &mut [u8]) {
    data.iter_mut().zip(mask.iter().flatten().cycle()).for_each(|(byte, mask)| *byte ^= mask);
}
