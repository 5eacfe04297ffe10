//! Compression for links that are slower than it is.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

/// A node has gzip, and most have zstd, which takes a quarter of the time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Packer {
    Gzip,
    Zstd,
}

/// The packer to use, if any.
pub(crate) type Squeeze = Option<Packer>;

impl Packer {
    /// The node's filters that pack and that unpack.
    pub fn filters(self) -> [&'static str; 2] {
        match self {
            Self::Gzip => ["| gzip -1", "| gzip -dc"],
            Self::Zstd => ["| zstd -1qc", "| zstd -dqc"],
        }
    }

    pub fn pack(self, data: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(data).and_then(|()| encoder.finish())
            }
            Self::Zstd => zstd::bulk::compress(data, 1),
        }
    }

    /// `None` unless it unpacks to less than `most`.
    pub fn unpack(self, packed: &[u8], most: usize) -> Option<Vec<u8>> {
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
        };
        let mut data = Vec::new();
        (decoder.take(most as u64).read_to_end(&mut data).ok()? < most).then_some(data)
    }
}

/// Judged by a sample from its middle.
pub(crate) fn is_worth_it(data: &[u8]) -> bool {
    let rest = &data[data.len() / 2..];
    let sample = &rest[..rest.len().min(16 << 10)];
    data.len() > 16 << 10
        && Packer::Zstd.pack(sample).is_ok_and(|packed| packed.len() * 10 < sample.len() * 7)
}
