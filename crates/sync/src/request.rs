//! A script for a lane, with its data. Names are any bytes, and stay text in it.

use crate::squeeze::{Squeeze, is_worth_it};

/// The longest reply, unless a request says otherwise.
const REPLY: usize = 64 << 20;

pub(crate) struct Request {
    pub script: Vec<u8>,
    pub data: Vec<Vec<u8>>,
    /// The longest reply.
    pub most: usize,
    /// What the reply comes through.
    pub squeezed: Squeeze,
}

impl Request {
    pub fn new(code: &str) -> Self {
        Self { script: code.into(), data: Vec::new(), most: REPLY, squeezed: None }
    }

    pub fn code(mut self, code: impl AsRef<str>) -> Self {
        self.script.push(b' ');
        self.script.extend(code.as_ref().bytes());
        self
    }

    pub fn word(mut self, word: &[u8]) -> Self {
        self.script.push(b' ');
        self.script.extend(quoted(word));
        self
    }

    /// Names below the current directory, which no program takes for options.
    pub fn names<'a>(self, names: impl IntoIterator<Item = &'a [u8]>) -> Self {
        names.into_iter().fold(self, |request, name| request.word(&[b"./", name].concat()))
    }

    /// A path on the node. A request starts in the home.
    pub fn path(self, path: &[u8]) -> Self {
        self.word(&path.strip_prefix(b"~").map_or(path.into(), |rest| [b".", rest].concat()))
    }

    /// A command that prints `data`, which is not empty.
    pub fn feed(self, data: Vec<u8>, squeeze: Squeeze) -> Self {
        self.feed_by("take", data, squeeze)
    }

    pub fn feed_by(mut self, reader: &str, data: Vec<u8>, squeeze: Squeeze) -> Self {
        let packed = squeeze
            .filter(|_| is_worth_it(&data))
            .and_then(|packer| Some((packer.pack(&data).ok()?, packer.filters()[1])));
        let (data, filter) = packed.unwrap_or((data, ""));
        let code = format!("{reader} {} {filter}", data.len());
        self.data.push(data);
        self.code(code)
    }

    /// A command that prints the names, of which there is one or more, for `xargs -0`.
    pub fn list<'a>(self, names: impl IntoIterator<Item = &'a [u8]>, squeeze: Squeeze) -> Self {
        let mut list = Vec::new();
        names
            .into_iter()
            .for_each(|name| [b"./", name, b"\0"].iter().for_each(|piece| list.extend_from_slice(piece)));
        self.feed(list, squeeze)
    }

    /// Ends the pipeline that prints the whole reply.
    pub fn squeeze(self, squeezed: Squeeze) -> Self {
        Self { squeezed, ..self.code(squeezed.map_or("", |packer| packer.filters()[0])) }
    }
}

pub(crate) fn quoted(word: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = word.split(|byte| *byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}
