//! Carries plain HTTP through a proxy that refuses CONNECT to port 80, as many do.
//!
//! Such a proxy goes wherever each request says. So a connection carries one request, whose head is
//! written anew with the granted destination, and nothing after its body.

use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{MAX_HEADERS, read_head};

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
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head).ok().filter(httparse::Status::is_complete)?;
    let (method, path, minor) = (request.method?, request.path?, request.version?);
    // Any other kind of target could name a host of its own.
    let is_plain = method.bytes().all(|byte| byte.is_ascii_uppercase())
        && method != "CONNECT"
        && path.starts_with('/')
        && path.bytes().all(|byte| byte.is_ascii_graphic());
    let start = format!("{method} http://{host}{path} HTTP/1.{minor}\r\nHost: {host}\r\n");
    let mut restated = format!("{start}{credentials}Connection: close\r\n").into_bytes();
    let mut length = None;
    for httparse::Header { name, value } in request.headers {
        match &*name.to_ascii_lowercase() {
            "transfer-encoding" => return None,
            "content-length" if length.is_some() => return None,
            "content-length" => length = Some(str::from_utf8(value).ok()?.parse::<u64>().ok()?),
            dropped if DROPPED.contains(&dropped) => {}
            _ => restated.extend([name.as_bytes(), b": ", value, b"\r\n"].concat()),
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
        let (head, _) = restated("GET / HTTP/1.1\r\nA: b\nHost: b.test").unwrap();
        let expected = "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\nA: b";
        assert_eq!(head, format!("{expected}\r\n\r\n").as_bytes());
        for head in [
            "GET http://b.test/ HTTP/1.1",
            "GET @b.test/ HTTP/1.1",
            "CONNECT /b.test:443 HTTP/1.1",
            "GET /\tx HTTP/1.1",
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
