//! Mock web servers and a company's proxy.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;

use super::{Lab, Mock, Peer};

impl Lab {
    /// Answers every request with this page, and keeps connections open.
    pub fn http(&self, address: &str, page: &str) -> Mock {
        self.respond(address, response("200 OK", "Content-Type: text/plain\r\n", page))
    }

    /// Answers every request with a redirect to `url`.
    pub fn redirect(&self, address: &str, url: &str) -> Mock {
        self.respond(address, response("302 Found", &format!("Location: {url}\r\n"), ""))
    }

    fn respond(&self, address: &str, response: String) -> Mock {
        self.stream(address, move |peer| {
            loop {
                peer.read_head()?;
                peer.write_all(response.as_bytes())?;
            }
        })
    }

    /// A CONNECT proxy. `routes` takes each `HOST:PORT` that it accepts to an `IP:PORT`; it answers
    /// any other with 403. Each visit's text starts with the request.
    pub fn proxy(&self, address: &str, routes: &[(&str, &str)]) -> Mock {
        let route = |(from, to): &(&str, &str)| {
            (format!("CONNECT {from} "), to.parse().expect("it is IP:PORT"))
        };
        let routes: Vec<(String, SocketAddr)> = routes.iter().map(route).collect();
        self.stream(address, move |peer| {
            let head = peer.read_head()?;
            let Some((_, to)) = routes.iter().find(|(start, _)| head.starts_with(start)) else {
                return peer.write_all(response("403 Forbidden", "", "").as_bytes());
            };
            let far = TcpStream::connect(to)?;
            peer.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
            peer.carry_to(&far)
        })
    }
}

impl Peer {
    /// Reads an HTTP request up to its empty line, and no further.
    pub fn read_head(&mut self) -> io::Result<String> {
        let (mut head, mut byte) = (Vec::new(), [0]);
        while !head.ends_with(b"\r\n\r\n") {
            self.read_exact(&mut byte)?;
            head.extend(byte);
        }
        Ok(String::from_utf8_lossy(&head).into_owned())
    }

    fn carry_to(&mut self, far: &TcpStream) -> io::Result<()> {
        let near = self.socket.try_clone()?;
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = io::copy(&mut &*far, &mut &near);
                near.shutdown(Shutdown::Write)
            });
            let carried = io::copy(self, &mut &*far);
            far.shutdown(Shutdown::Write).and(carried.map(drop))
        })
    }
}

fn response(status: &str, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}
