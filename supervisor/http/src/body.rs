//! Bodies on their way, a piece at a time: a request's is checked, and a response's scrubbed.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use flate2::Compression;
use flate2::write::{GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder};
use futures_util::stream::try_unfold;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::header::{self, HeaderMap};

use crate::Error;
use crate::exchange::Exchange;

pub type Body = UnsyncBoxBody<Bytes, Error>;

/// A request is read this far before it is judged.
const MAX_START: usize = 1 << 20;
/// Compressed bytes are taken this many at a time, since each may stand for a thousand.
const STEP: usize = 256;
const ENOUGH: usize = 64 << 10;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Error::from).boxed_unsync()
}

/// A request's body, of which the start has been read.
pub struct Upload {
    pub start: Vec<u8>,
    trailers: Option<HeaderMap>,
    rest: Option<Incoming>,
}

impl Upload {
    /// A stream of unknown length is not waited for, unless a rule may depend on what it says.
    pub async fn begin(mut body: Incoming, is_document: bool) -> Result<Self, Error> {
        let is_short = body.size_hint().exact().map_or(is_document, |it| it <= MAX_START as u64);
        let (mut start, mut trailers) = (Vec::new(), None);
        while is_short && start.len() <= MAX_START {
            let Some(frame) = body.frame().await else {
                return Ok(Self { start, trailers, rest: None });
            };
            match frame?.into_data() {
                Ok(bytes) => start.extend(bytes),
                Err(frame) => trailers = frame.into_trailers().ok(),
            }
        }
        Ok(Self { start, trailers, rest: Some(body) })
    }

    pub fn is_whole(&self) -> bool {
        self.rest.is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.is_whole() && self.start.is_empty()
    }

    /// A client that is still sending would not read its refusal.
    pub fn discard(self) {
        let Some(mut rest) = self.rest else { return };
        tokio::spawn(async move { while let Some(Ok(_)) = rest.frame().await {} });
    }

    /// What had not come when the request was judged leaves only while the request still may.
    pub fn checked(self, exchange: Arc<Exchange>) -> Body {
        if self.is_whole() && self.trailers.is_none() {
            return whole(self.start);
        }
        let frames = try_unfold((self, exchange), |(mut upload, exchange)| async move {
            let frame = upload.next(&exchange).await;
            if frame.is_err() {
                upload.discard();
                return frame.map(|_| None);
            }
            Ok(frame?.map(|frame| (frame, (upload, exchange))))
        });
        StreamBody::new(frames).boxed_unsync()
    }

    async fn next(&mut self, exchange: &Exchange) -> Result<Option<Frame<Bytes>>, Error> {
        while let Some(rest) = &mut self.rest {
            match rest.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(bytes)) => self.start.extend(bytes),
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None => self.rest = None,
            }
            let is_last = self.rest.is_none();
            let bytes = exchange.outward(&mut self.start, is_last).await?;
            if !bytes.is_empty() {
                return Ok(Some(Frame::data(bytes.into())));
            }
        }
        Ok(match std::mem::take(&mut self.start) {
            start if start.is_empty() => self.trailers.take().map(Frame::trailers),
            start => Some(Frame::data(start.into())),
        })
    }
}

/// A compressor or a decompressor that writes to a buffer.
trait Coder: Write + Send {
    fn output(&mut self) -> &mut Vec<u8>;
    fn end(&mut self) -> io::Result<()>;

    fn convert(&mut self, bytes: &[u8], is_last: bool) -> io::Result<Vec<u8>> {
        self.write_all(bytes)?;
        if is_last {
            self.end()?
        } else {
            self.flush()?
        }
        Ok(std::mem::take(self.output()))
    }
}

macro_rules! coders {
    ($($kind:ident),*) => {$(
        impl Coder for $kind<Vec<u8>> {
            fn output(&mut self) -> &mut Vec<u8> {
                self.get_mut()
            }

            fn end(&mut self) -> io::Result<()> {
                self.try_finish()
            }
        }
    )*};
}
coders!(MultiGzDecoder, GzEncoder, ZlibDecoder, ZlibEncoder);

/// A response's body, with each key replaced by its mask.
pub struct Download {
    body: Option<Incoming>,
    /// The decompressor, and the compressor that gives the body its encoding back.
    coders: Option<[Box<dyn Coder>; 2]>,
    unread: Bytes,
    held: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl Download {
    /// `None` for an encoding that it cannot see through.
    pub fn scrubbed(
        headers: &mut HeaderMap,
        body: Incoming,
        exchange: Arc<Exchange>,
    ) -> Option<Body> {
        let names = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING];
        let codings = names.iter().flat_map(|name| headers.get_all(name));
        let codings = codings.flat_map(|it| it.as_bytes().split(|byte| *byte == b','));
        let mut codings = Vec::from_iter(codings.map(|it| it.trim_ascii().to_ascii_lowercase()));
        // Some services put a character set there.
        codings
            .retain(|it| !matches!(&it[..], b"" | b"identity" | b"chunked" | b"none" | b"utf-8"));
        // Only a pipe to the server lies ahead, so nothing is gained by compressing again.
        let (level, buffer) = (Compression::none(), Vec::new);
        let coders: Option<[Box<dyn Coder>; 2]> =
            match Vec::from_iter(codings.iter().map(|it| &it[..]))[..] {
                [] => None,
                [b"gzip" | b"x-gzip"] => Some([
                    Box::new(MultiGzDecoder::new(buffer())),
                    Box::new(GzEncoder::new(buffer(), level)),
                ]),
                [b"deflate"] => Some([
                    Box::new(ZlibDecoder::new(buffer())),
                    Box::new(ZlibEncoder::new(buffer(), level)),
                ]),
                _ => return None,
            };
        if coders.is_some() {
            headers.remove(header::CONTENT_LENGTH);
        }
        let (unread, held, trailers) = Default::default();
        let download = Self { body: Some(body), coders, unread, held, trailers };
        let frames = try_unfold((download, exchange), |(mut download, exchange)| async move {
            Ok(download.next(&exchange).await?.map(|frame| (frame, (download, exchange))))
        });
        Some(StreamBody::new(frames).boxed_unsync())
    }

    async fn next(&mut self, exchange: &Exchange) -> Result<Option<Frame<Bytes>>, Error> {
        while let Some(body) = &mut self.body {
            if self.unread.is_empty() {
                match body.frame().await.transpose()?.map(Frame::into_data) {
                    Some(Ok(bytes)) => self.unread = bytes,
                    Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                    None => self.body = None,
                }
            }
            let is_last = self.body.is_none();
            let bytes = match &mut self.coders {
                None => {
                    self.held.extend_from_slice(&std::mem::take(&mut self.unread));
                    exchange.inward(&mut self.held, is_last).await
                }
                Some([decoder, encoder]) => {
                    while !self.unread.is_empty() && decoder.output().len() < ENOUGH {
                        let step = self.unread.len().min(STEP);
                        decoder.write_all(&self.unread[..step])?;
                        self.unread.advance(step);
                    }
                    self.held.extend(decoder.convert(&[], is_last)?);
                    encoder.convert(&exchange.inward(&mut self.held, is_last).await, is_last)?
                }
            };
            if !bytes.is_empty() {
                return Ok(Some(Frame::data(bytes.into())));
            }
        }
        let Some(mut trailers) = self.trailers.take() else { return Ok(None) };
        exchange.report_scrubbed(exchange.keys().scrub_headers(&mut trailers)).await;
        Ok(Some(Frame::trailers(trailers)))
    }
}
