//! Reads what a node sends. All of it is untrusted: every length is bounded, and anything odd ends the link.

use std::io;
use std::time::Duration;

use runward_core::{Id, Offsets, Stream};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::record::{Life, Record};
use crate::stock::place_in_line;

/// The most output in one frame.
pub(crate) const CHUNK: usize = 2 << 20;
const LINE: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(crate) enum Frame {
    Beat,
    Synced(u64),
    Missing(Id),
    /// The numbers of all runs that wait for cards.
    Queue(Vec<u64>),
    Record(Id, Record),
    /// `is_short` if the file shrank while it was read.
    Data {
        run: Id,
        stream: Stream,
        offset: u64,
        bytes: Vec<u8>,
        is_short: bool,
    },
}

pub(crate) struct Reader<R> {
    source: R,
    buffer: Vec<u8>,
    /// The part of `buffer` that was handed out.
    taken: usize,
    patience: Option<Duration>,
    /// The rest of the output that is being read, and its length.
    unfinished: Option<(Frame, usize)>,
}

pub(crate) fn garbled() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its reply makes no sense")
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R, patience: Option<Duration>) -> Self {
        Self { source, buffer: Vec::new(), taken: 0, patience, unfinished: None }
    }

    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// The bytes before the next `end`, and true; or more than `enough` bytes that come before it, and false.
    async fn piece(&mut self, end: &[u8], enough: usize) -> io::Result<(Vec<u8>, bool)> {
        let mut searched = 0;
        loop {
            let waiting = &self.buffer[self.taken..];
            if let Some(index) = memchr::memmem::find(&waiting[searched..], end) {
                self.taken += searched + index + end.len();
                return Ok((waiting[..searched + index].to_vec(), true));
            }
            searched = waiting.len().saturating_sub(end.len());
            if searched > enough {
                self.taken += searched;
                return Ok((waiting[..searched].to_vec(), false));
            }
            self.fill().await?;
        }
    }

    /// The bytes before the next `end`, which must come within `most` bytes.
    pub async fn until(&mut self, end: &[u8], most: usize) -> io::Result<Vec<u8>> {
        match self.piece(end, most).await? {
            (bytes, true) if bytes.len() <= most => Ok(bytes),
            _ => Err(garbled()),
        }
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        self.buffer.reserve(LINE);
        let read = self.source.read_buf(&mut self.buffer);
        let length = match self.patience {
            None => read.await?,
            Some(patience) => tokio::time::timeout(patience, read).await.map_err(|_| {
                io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("it was silent for {} seconds", patience.as_secs()),
                )
            })??,
        };
        if length == 0 {
            Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed"))
        } else {
            Ok(())
        }
    }

    /// The bytes that have been read and not yet returned.
    pub fn get_unread_text(&self) -> String {
        String::from_utf8_lossy(&self.buffer[self.taken..]).into_owned()
    }

    pub async fn line(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.until(b"\n", LINE).await?).into_owned())
    }

    /// The next frame. Output ends with `trailer`, which the run that printed it cannot know. Much output is handed
    /// on in several frames, so that little of it is held.
    pub async fn frame(&mut self, trailer: &[u8]) -> io::Result<Frame> {
        let (frame, length) = match self.unfinished.take() {
            Some(unfinished) => unfinished,
            None => header(&self.line().await?).ok_or_else(garbled)?,
        };
        let Frame::Data { run, stream, offset, .. } = frame else { return Ok(frame) };
        let (bytes, is_last) = self.piece(trailer, LINE).await?;
        let rest = length.checked_sub(bytes.len()).ok_or_else(garbled)?;
        if !is_last {
            let (run, offset) = (run.clone(), offset + bytes.len() as u64);
            self.unfinished =
                Some((Frame::Data { run, stream, offset, bytes: Vec::new(), is_short: false }, rest));
        }
        Ok(Frame::Data { run, stream, offset, bytes, is_short: is_last && rest > 0 })
    }
}

/// A frame without its output, and the length of that.
fn header(line: &str) -> Option<(Frame, usize)> {
    let id = |text: &str| text.parse::<Id>().ok();
    let frame = match line.splitn(7, ' ').collect::<Vec<_>>()[..] {
        ["beat"] => Frame::Beat,
        ["synced", request] => Frame::Synced(request.parse().ok()?),
        ["queue", ..] => {
            Frame::Queue(line.split(' ').filter_map(place_in_line).map(|(ticket, _)| ticket).collect())
        }
        ["missing", run] => Frame::Missing(id(run)?),
        ["record", run, life, now, stdout, stderr, facts] => {
            let life = [("alive", Life::Alive), ("gone", Life::Gone), ("elsewhere", Life::Elsewhere)]
                .into_iter()
                .find(|known| known.0 == life)?
                .1;
            let output = Offsets { stdout: stdout.parse().ok()?, stderr: stderr.parse().ok()? };
            Frame::Record(id(run)?, Record { life, now: now.parse().ok()?, output, facts: facts.into() })
        }
        ["data", run, stream, offset, length] => {
            let stream = Stream::BOTH.into_iter().find(|known| known.name() == stream)?;
            let offset = offset.parse().ok().filter(|offset| *offset < 1 << 62)?;
            let frame = Frame::Data { run: id(run)?, stream, offset, bytes: Vec::new(), is_short: false };
            return Some((frame, length.parse().ok().filter(|length| *length <= CHUNK)?));
        }
        _ => return None,
    };
    Some((frame, 0))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// The frames in `sent` when it arrives `piece` bytes at a time, and the error that ended them.
    fn frames(sent: Vec<u8>, piece: usize) -> (Vec<Frame>, io::ErrorKind) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let (mut near, far) = tokio::io::duplex(piece);
            tokio::spawn(async move { near.write_all(&sent).await });
            let (mut reader, mut frames) = (Reader::new(far, None), Vec::new());
            loop {
                match reader.frame(b"NONCE\n").await {
                    Ok(frame) => frames.push(frame),
                    Err(error) => return (frames, error.kind()),
                }
            }
        })
    }

    #[test]
    fn lengths_are_not_believed() {
        for sent in [
            "data aaaaaaaaaaaa stdout 0 99999999999\n",
            "data aaaaaaaaaaaa stdout 0 1\nabNONCE\n",
            "data ../x stdout 0 1\n",
            &"x".repeat(2 * LINE),
        ] {
            assert_eq!(frames(sent.into(), 4096), (vec![], io::ErrorKind::InvalidData));
        }
        let (short, _) = frames(b"data aaaaaaaaaaaa stdout 0 5\nabNONCE\nbeat\n".into(), 4096);
        assert!(matches!(short[..], [Frame::Data { is_short: true, .. }, Frame::Beat]));
    }

    #[test]
    fn much_output_comes_in_pieces_that_add_up() {
        let output: String = (0..100_000).map(|number| format!("{number}NONCE")).collect();
        let sent = format!("data aaaaaaaaaaaa stdout 0 {}\n{output}NONCE\n", output.len());
        let mut joined = Vec::new();
        for frame in frames(sent.into(), 5000).0 {
            let Frame::Data { offset, bytes, is_short: false, .. } = frame else { panic!("{frame:?}") };
            assert!(offset == joined.len() as u64 && bytes.len() < 2 * LINE);
            joined.extend(bytes);
        }
        assert!(joined == output.as_bytes());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn output_that_looks_like_frames_stays_output(output in "(beat\n|NONC|missing aaaaaaaaaaaa\n|\\PC){0,20}", piece in 1..40usize) {
            let sent = format!("data aaaaaaaaaaaa stderr 7 {}\n{output}NONCE\nbeat\n", output.len());
            let run = "aaaaaaaaaaaa".parse().unwrap();
            let data = Frame::Data { run, stream: Stream::Stderr, offset: 7, bytes: output.into(), is_short: false };
            prop_assert_eq!(frames(sent.into(), piece).0, vec![data, Frame::Beat]);
        }
    }
}
