//! Carries plain HTTP through a proxy that refuses CONNECT to port 80, as many do.
//!
//! Such a proxy goes wherever each request says. So a connection carries one request, whose head is
//! written anew with the granted destination, and nothing after its body.

use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::proxy::read_head;

const REFUSAL: &str = "HTTP/1.1 501 mcpbox cannot pass this request to the proxy\r\n\
    Connection: close\r\nContent-Length: 0\r\n\r\n";

/// Headers that are about the way to the destination, which is ours to choose.
const DROPPED: [&str; 6] =
    ["host", "connection", "keep-alive", "upgrade", "proxy-connection", "proxy-authorization"];

/// A stream that behaves as one to `host` does. `credentials` is a header line, or empty.
pub async fn open(proxy: TcpStream, host: &str, credentials: String) -> io::Result<TcpStream> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let stream = TcpStream::connect(listener.local_addr()?).await?;
    loop {
        // Any local program could have found the port.
        let (client, from) = listener.accept().await?;
        if from == stream.local_addr()? {
            tokio::spawn(carry(client, proxy, host.to_owned(), credentials));
            return Ok(stream);
        }
    }
}

async fn carry(
    mut client: TcpStream,
    mut proxy: TcpStream,
    host: String,
    credentials: String,
) -> io::Result<()> {
    let Some((head, length)) = restate(&read_head(&mut client).await?, &host, &credentials) else {
        return client.write_all(REFUSAL.as_bytes()).await;
    };
    let ((mut request, mut to_client), (mut response, mut to_proxy)) =
        (client.split(), proxy.split());
    let outward = async {
        to_proxy.write_all(&head).await?;
        tokio::io::copy(&mut (&mut request).take(length), &mut to_proxy).await?;
        tokio::io::copy(&mut request, &mut tokio::io::sink()).await?;
        to_proxy.shutdown().await
    };
    let inward = async {
        tokio::io::copy(&mut response, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(outward, inward).map(drop)
}

/// The head for the proxy, and the body's length. `None` if a proxy could read it in another way.
fn restate(head: &[u8], host: &str, credentials: &str) -> Option<(Vec<u8>, u64)> {
    let mut lines = head.strip_suffix(b"\r\n")?.split_inclusive(|&byte| byte == b'\n');
    let words: Vec<_> = str::from_utf8(lines.next()?).ok()?.split(' ').collect();
    let [method, path, version @ ("HTTP/1.0\r\n" | "HTTP/1.1\r\n")] = words[..] else {
        return None;
    };
    let is_plain = method.bytes().all(|byte| byte.is_ascii_uppercase())
        && !matches!(method, "" | "CONNECT")
        && path.starts_with('/')
        && path.bytes().all(|byte| byte.is_ascii_graphic());
    let start = format!("{method} http://{host}{path} {version}Host: {host}\r\n");
    let mut restated = format!("{start}{credentials}Connection: close\r\n").into_bytes();
    let mut length = None;
    for line in lines {
        let text = String::from_utf8_lossy(line.strip_suffix(b"\r\n")?).to_ascii_lowercase();
        let (name, value) = text.split_once(':')?;
        let is_token =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        match name {
            _ if !is_token || value.contains(['\r', '\0']) => return None,
            "" | "transfer-encoding" => return None,
            "content-length" if length.is_some() => return None,
            "content-length" => length = Some(value.trim().parse::<u64>().ok()?),
            _ if DROPPED.contains(&name) => {}
            _ => restated.extend(line),
        }
    }
    restated.extend(length.iter().flat_map(|n| format!("Content-Length: {n}\r\n").into_bytes()));
    restated.extend(b"\r\n");
    // A proxy that expects no body could take one for the next request.
    let length = length.unwrap_or(0);
    let may_have_body = matches!(method, "POST" | "PUT" | "PATCH");
    (is_plain && (length == 0 || may_have_body)).then_some((restated, length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_requests_with_one_reading_are_restated() {
        let restated = |head: &str| restate(format!("{head}\r\n\r\n").as_bytes(), "a.test", "");
        assert_eq!(restated("PUT /x HTTP/1.1\r\ncontent-length: 3").map(|it| it.1), Some(3));
        for head in [
            "GET http://b.test/ HTTP/1.1",
            "GET @b.test/ HTTP/1.1",
            "CONNECT /b.test:443 HTTP/1.1",
            "GET /\tx HTTP/1.1",
            "GET / HTTP/1.1\r\nA: b\nHost: b.test",
            "GET / HTTP/1.1\r\nA: b\rHost: b.test",
            "GET / HTTP/1.1\r\nHost : b.test",
            "GET / HTTP/1.1\r\nA: b\r\n Host: b.test",
            "GET / HTTP/1.1\r\nContent-Length: 9",
            "PUT / HTTP/1.1\r\nContent-Length: 0\r\nContent-Length: 9",
            "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked",
        ] {
            assert_eq!(restated(head), None, "{head:?}");
        }
    }
}
