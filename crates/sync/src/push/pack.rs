//! Writes the tar that GNU's, BusyBox's and BSD's read alike, for any name.

use runward_project::Stamp;
use tar::{EntryType, Header};

use crate::listing::seconds;

const BLOCK: usize = 512;
const FIELD: usize = 100;

#[derive(Default)]
pub(crate) struct Pack(Vec<u8>);

impl Pack {
    /// `content` is a file's, or a link's target. It gets exactly the permissions of `stamp`.
    pub fn add(&mut self, name: &[u8], stamp: Stamp, content: &[u8]) {
        let name = [b"./", name].concat();
        let (kind, link, content) = match () {
            () if stamp.is_link() => (EntryType::Symlink, content, &[][..]),
            () if stamp.is_directory() => (EntryType::Directory, &[][..], &[][..]),
            () => (EntryType::Regular, &[][..], content),
        };
        let plain = Stamp { modified: 0, ..stamp };
        if stamp.modified % 1_000_000_000 != 0 || stamp.modified < 0 {
            // The record starts with its own length, which has two digits. BusyBox passes over it.
            let time = format!(" mtime={}\n", seconds(stamp.modified));
            self.member(
                EntryType::XHeader,
                [b"pax", b""],
                plain,
                format!("{}{time}", time.len() + 2).as_bytes(),
            );
        }
        for (kind, text) in [(EntryType::GNULongLink, link), (EntryType::GNULongName, &name)] {
            if text.len() >= FIELD {
                self.member(kind, [b"././@LongLink", b""], plain, &[text, b"\0"].concat());
            }
        }
        self.member(kind, [&name, link], stamp, content);
    }

    fn member(&mut self, kind: EntryType, [name, link]: [&[u8]; 2], stamp: Stamp, content: &[u8]) {
        let mut header = Header::new_gnu();
        let fields = header.as_old_mut();
        for (field, text) in [(&mut fields.name, name), (&mut fields.linkname, link)] {
            field.iter_mut().zip(text).for_each(|(place, byte)| *place = *byte);
        }
        header.set_entry_type(kind);
        header.set_mode(stamp.mode & 0o7777);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(stamp.modified.max(0).unsigned_abs() / 1_000_000_000);
        header.set_size(content.len() as u64);
        header.set_cksum();
        self.0.extend(header.as_bytes());
        self.0.extend(content);
        self.0.resize(self.0.len().next_multiple_of(BLOCK), 0);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.extend([0; 2 * BLOCK]);
        self.0
    }
}
