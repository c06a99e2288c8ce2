//! Asks a SOCKS5 proxy for a connection (RFC 1928, RFC 1929). It reads no byte past the reply, since
//! the peer may be the first to speak.

use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::errno::Errno;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const VERSION: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const PASSWORD_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const SUCCEEDED: u8 = 0;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

pub async fn connect(
    proxy: &mut TcpStream,
    login: Option<[Vec<u8>; 2]>,
    name: Option<&str>,
    to: SocketAddr,
) -> io::Result<()> {
    let methods = if login.is_some() { &[NO_LOGIN, PASSWORD][..] } else { &[NO_LOGIN] };
    match (ask(proxy, &[&[VERSION], &counted(methods)?]).await?, login) {
        ([VERSION, NO_LOGIN], _) => {}
        ([VERSION, PASSWORD], Some([user, password])) => {
            let login = [&[PASSWORD_VERSION][..], &counted(&user)?, &counted(&password)?];
            let [_, SUCCEEDED] = ask(proxy, &login).await? else { return refused() };
        }
        _ => return refused(),
    }
    let (kind, host) = match (name, to.ip()) {
        (Some(name), _) => (NAME, counted(name.as_bytes())?),
        (_, IpAddr::V4(address)) => (IPV4, address.octets().into()),
        (_, IpAddr::V6(address)) => (IPV6, address.octets().into()),
    };
    let request = [&[VERSION, CONNECT, 0, kind][..], &host, &to.port().to_be_bytes()];
    let length = match ask(proxy, &request).await? {
        [VERSION, SUCCEEDED, _, IPV4] => 4,
        [VERSION, SUCCEEDED, _, IPV6] => 16,
        [VERSION, SUCCEEDED, _, NAME] => proxy.read_u8().await?.into(),
        _ => return refused(),
    };
    // The proxy's own address and port.
    proxy.read_exact(&mut vec![0; length + 2]).await.map(drop)
}

async fn ask<const N: usize>(proxy: &mut TcpStream, parts: &[&[u8]]) -> io::Result<[u8; N]> {
    proxy.write_all(&parts.concat()).await?;
    let mut reply = [0; N];
    proxy.read_exact(&mut reply).await.map(|_| reply)
}

/// `bytes` after their length.
fn counted(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let length = u8::try_from(bytes.len()).map_err(|_| Errno::EINVAL)?;
    Ok([&[length], bytes].concat())
}

fn refused() -> io::Result<()> {
    Err(Errno::ECONNREFUSED.into())
}
