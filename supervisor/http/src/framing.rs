//! Follows a server's bytes beside hyper, and finds the requests that have more than one reading.
//!
//! hyper settles such a request as RFC 9112 says, and shows no trace of it. A client that means well
//! sends none, so they are refused.

const MAX_HEAD: usize = 64 << 10;

#[derive(Default)]
pub struct Framing {
    state: State,
    line: Vec<u8>,
    /// How many heads have been read whole, and were sound.
    sound_heads: u64,
}

#[derive(Default)]
enum State {
    #[default]
    RequestLine,
    Headers(Head),
    Body(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    /// Another protocol has begun.
    Upgraded,
    Flawed,
}

#[derive(Default)]
struct Head {
    bytes: usize,
    is_old: bool,
    has_host: bool,
    length: Option<u64>,
    is_chunked: bool,
}

impl Framing {
    pub fn watch(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match &mut self.state {
                State::Upgraded | State::Flawed => return,
                State::Body(left) | State::Chunk(left) => {
                    let taken = (*left).min(bytes.len() as u64);
                    (*left, bytes) = (*left - taken, &bytes[taken as usize..]);
                    match self.state {
                        State::Body(0) => self.state = State::RequestLine,
                        State::Chunk(0) => self.state = State::ChunkEnd,
                        _ => {}
                    }
                }
                _ => {
                    let end = memchr::memchr(b'\n', bytes);
                    let (piece, rest) = bytes.split_at(end.map_or(bytes.len(), |at| at + 1));
                    self.line.extend(piece);
                    bytes = rest;
                    if self.line.len() > MAX_HEAD {
                        self.state = State::Flawed;
                    } else if end.is_some() {
                        let line = std::mem::take(&mut self.line);
                        self.state = self.after_line(&line).unwrap_or(State::Flawed);
                    }
                }
            }
        }
    }

    /// Whether the request with this number, from 1, has one reading as far as it has come.
    pub fn is_sound(&self, request: u64) -> bool {
        let has_next = self.sound_heads > request;
        has_next || self.sound_heads == request && !matches!(self.state, State::Flawed)
    }

    pub fn upgrade(&mut self) {
        self.state = State::Upgraded;
    }

    fn after_line(&mut self, line: &[u8]) -> Option<State> {
        let line =
            line.strip_suffix(b"\r\n").filter(|it| memchr::memchr2(b'\r', 0, it).is_none())?;
        Some(match (std::mem::take(&mut self.state), line) {
            (State::RequestLine | State::Trailers, []) => State::RequestLine,
            (State::RequestLine, _) => match Vec::from_iter(line.split(|it| *it == b' '))[..] {
                [_, target, version] if !target.contains(&b'#') => {
                    State::Headers(Head { is_old: version != b"HTTP/1.1", ..Head::default() })
                }
                _ => return None,
            },
            (State::Headers(head), []) => {
                let next = match (head.is_chunked, head.length) {
                    (true, None) if !head.is_old => State::ChunkSize,
                    (true, _) => return None,
                    (false, None | Some(0)) => State::RequestLine,
                    (false, Some(length)) => State::Body(length),
                };
                self.sound_heads += 1;
                next
            }
            (State::Headers(head), _) => State::Headers(head.with_header(line)?),
            (State::ChunkSize, _) => match number(line.split(|it| *it == b';').next()?, 16)? {
                0 => State::Trailers,
                size => State::Chunk(size),
            },
            (State::ChunkEnd, []) => State::ChunkSize,
            (State::Trailers, _) => State::Trailers,
            _ => return None,
        })
    }
}

impl Head {
    fn with_header(mut self, line: &[u8]) -> Option<Self> {
        self.bytes += line.len();
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        let (name, value) = (name.to_ascii_lowercase(), value[1..].trim_ascii());
        let is_flawed = match &name[..] {
            b"host" => std::mem::replace(&mut self.has_host, true),
            b"content-length" => self.length.replace(number(value, 10)?).is_some(),
            b"transfer-encoding" => {
                std::mem::replace(&mut self.is_chunked, true)
                    || !value.eq_ignore_ascii_case(b"chunked")
            }
            // CGI and its heirs take these for the ones above.
            b"content_length" | b"transfer_encoding" => true,
            _ => name.is_empty() || !name.iter().all(u8::is_ascii_graphic),
        };
        (!is_flawed && self.bytes <= MAX_HEAD).then_some(self)
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let digits = str::from_utf8(digits).ok().filter(|it| !it.starts_with('+'))?;
    u64::from_str_radix(digits, radix).ok()
}
