//! Passes a server's stderr on to mcpbox's, with its secrets masked.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use mcpbox_base::stderr::{PIECE_BYTES, Passing, Stderr};
use mcpbox_mask::{Masker, Piece, Stream};
use nix::poll::{PollFd, PollFlags, poll};

/// How long an unfinished line waits for its end before it is masked as it stands.
const LINE_WAIT_MS: u8 = 50;

pub struct ServerStderr {
    stderr: Stderr,
    masker: Arc<Masker>,
    passing: Passing,
}

impl ServerStderr {
    /// `on_masked` gets the kinds and the count for each piece that had secrets, on another thread.
    pub fn follow(
        pipe: OwnedFd,
        stderr: &Stderr,
        masker: Arc<Masker>,
        mut on_masked: impl FnMut(Vec<String>, usize) + Send + 'static,
    ) -> io::Result<Self> {
        let (mut pipe, mut stream) = (File::from(pipe), Stream::new(masker.clone()));
        let passing = stderr.pass_on(move |output| {
            let mut pass = |piece: Piece| {
                if piece.count > 0 {
                    on_masked(piece.kinds, piece.count);
                }
                output(&piece.bytes);
            };
            let mut buffer = vec![0; PIECE_BYTES];
            loop {
                match pipe.read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Ok(0) | Err(_) => return pass(stream.end()),
                    Ok(count) => pass(stream.push(&buffer[..count])),
                }
                let mut readable = [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)];
                if stream.is_holding() && poll(&mut readable, LINE_WAIT_MS) == Ok(0) {
                    pass(stream.pause());
                }
            }
        })?;
        Ok(Self { stderr: stderr.clone(), masker, passing })
    }

    /// Shows an escaped line of the server's stdout that was no message.
    pub fn quote(&self, line: &str) {
        self.stderr.quote(self.masker.text(line).as_deref().unwrap_or(line));
    }

    /// Blocks, for two seconds at most, until the output has ended and is written.
    pub fn finish(self) {
        self.passing.wait();
        self.stderr.flush();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_split_secret_is_masked_and_a_prompt_gets_through() {
        let ((mut shown, output), (pipe, mut server)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let (report, reports) = mpsc::channel();
        let on_masked = move |kinds, count| report.send((kinds, count)).unwrap();
        let masker = Arc::new(Masker::new(vec![("KEY".into(), "open sesame".into())]));
        ServerStderr::follow(pipe.into(), &Stderr::new(output), masker, on_masked).unwrap();
        for (written, expected) in [("go? open se", "go? "), ("same", "[masked]")] {
            server.write_all(written.as_bytes()).unwrap();
            let mut read = vec![0; expected.len()];
            shown.read_exact(&mut read).unwrap();
            assert_eq!(read, expected.as_bytes());
        }
        assert_eq!(reports.recv().unwrap(), (vec!["KEY".into()], 1));
    }
}
