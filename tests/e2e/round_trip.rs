//! Random trees and edits go to a node and back, and must come out as they went in. PROPTEST_CASES makes it longer.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use runward_core::sha256;
use runward_tests::{Lab, built, find_uutils, stdout_of};

use crate::counts;

const NAMES: [&[u8]; 14] = [
    b"a",
    b"b",
    b"a b",
    b"line\nbreak",
    b"end\n",
    b"-rf",
    b"--",
    b"\xff\x81\x88",
    b"it's \"$(x)\" `y`",
    br"back\tslash",
    b"*",
    b".hidden ",
    "é%s".as_bytes(),
    &[b'l'; 200],
];

#[derive(Clone, Debug)]
enum Edit {
    File { size: usize, fill: u8, mode: u32, time: u64 },
    Link(PathBuf),
    Directory(u32),
    Mode(u32),
    Remove,
}

fn path() -> impl Strategy<Value = PathBuf> {
    let name = prop_oneof![prop::sample::select(&NAMES[..2]), prop::sample::select(&NAMES[..])];
    prop::collection::vec(name, 1..4).prop_map(|names| names.into_iter().map(OsStr::from_bytes).collect())
}

fn edit() -> impl Strategy<Value = Edit> {
    let size = prop_oneof![30 => 0..3usize, 8 => 500..70_000usize, 1 => (4usize << 20)..=(4 << 20) + 1];
    let mode = || prop::sample::select(&[0o644, 0o755, 0o600, 0o444][..]);
    let time = prop_oneof![Just(0), 1..2_000_000_000_000_000_000u64];
    prop_oneof![
        8 => (size, any::<u8>(), mode(), time).prop_map(|(size, fill, mode, time)| Edit::File { size, fill, mode, time }),
        2 => (path(), prop::sample::select(&["", "../", "/nowhere//"][..])).prop_map(|(path, start)| Edit::Link(Path::new(start).join(path))),
        2 => prop::sample::select(&[0o755, 0o700, 0o555][..]).prop_map(Edit::Directory),
        2 => mode().prop_map(Edit::Mode),
        3 => Just(Edit::Remove),
    ]
}

fn remove(path: &Path) {
    if path.is_dir() && !path.is_symlink() {
        stdout_of(std::process::Command::new("chmod").args(["-R", "u+w"]).arg(path));
    }
    drop(fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)));
}

fn apply(root: &Path, name: &Path, edit: &Edit) -> std::io::Result<()> {
    let path = root.join(name);
    let set_mode = |mode| fs::set_permissions(&path, Permissions::from_mode(mode));
    for directory in
        name.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().map(|directory| root.join(directory))
    {
        if !directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            remove(&directory);
            fs::create_dir(directory)?;
        }
    }
    let is_plain = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    if !(is_plain && matches!(edit, Edit::File { .. }) || matches!(edit, Edit::Mode(_))) {
        remove(&path);
    }
    match edit {
        Edit::File { size, fill, mode, time } => {
            fs::write(&path, vec![*fill; *size])?;
            if *time > 0 {
                File::open(&path)?.set_modified(UNIX_EPOCH + Duration::from_nanos(*time))?;
            }
            set_mode(*mode)
        }
        Edit::Link(target) => symlink(target, path),
        Edit::Directory(mode) => fs::create_dir(&path).and_then(|()| set_mode(*mode)),
        Edit::Mode(mode) if is_plain => set_mode(*mode),
        Edit::Mode(_) | Edit::Remove => Ok(()),
    }
}

/// Each path with its mode, content and mtime in units of `tick` nanoseconds. Only files have their time once they are `edited`.
fn tree(root: &Path, tick: i64, is_edited: bool) -> BTreeMap<PathBuf, String> {
    let (mut tree, mut waiting) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(directory) = waiting.pop() {
        for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let time = (metadata.mtime() * 1_000_000_000 + metadata.mtime_nsec()) / tick;
            let rest = match () {
                () if metadata.is_symlink() => format!("{:?}", path.read_link().unwrap()),
                () if metadata.is_file() => format!("{time} {}", sha256(&fs::read(&path).unwrap())),
                () => {
                    waiting.push(path.clone());
                    if is_edited { String::new() } else { time.to_string() }
                }
            };
            tree.insert(path.strip_prefix(root).unwrap().into(), format!("{:o} {rest}", metadata.mode()));
        }
    }
    tree
}

/// `tools` fills `bin`, which comes first on the node's PATH. Root does without its right to pass over permissions,
/// except with BusyBox, whose `test` takes that right for granted.
fn round_trips(tools: &str, tick: i64, round_trip: Duration) {
    let humble = if rustix::process::getuid().is_root() && !tools.contains("busybox") {
        "/usr/bin/setpriv --bounding-set=-dac_override,-dac_read_search,-fowner"
    } else {
        ""
    };
    let rest = if tools.contains("busybox") { "" } else { ":$PATH" };
    let lab =
        Lab::with(&format!("ForceCommand PATH=$HOME/bin{rest} exec {humble} sh"), round_trip).in_project();
    lab.there(&format!("cd ../..; mkdir bin; UUTILS='{}'; {tools}", find_uutils().display()));
    lab.shell(&format!("{humble} {} status", built("runward").display()));
    let cases = std::env::var("PROPTEST_CASES").map_or(6, |cases| cases.parse().unwrap());
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(tools.len() as u64),
        max_shrink_iters: 30,
        failure_persistence: None,
        ..Default::default()
    };
    let (rounds, number) =
        (prop::collection::vec(prop::collection::vec((path(), edit()), 1..25), 3), AtomicUsize::new(0));
    let result = TestRunner::new(config).run(&rounds, |rounds| {
        let name = number.fetch_add(1, SeqCst).to_string();
        let (here, there, back) = (lab.project(&name), lab.sshd.home().join(&name), format!("{name}.back"));
        fs::create_dir(&here).unwrap();
        for (round, edits) in rounds.iter().enumerate() {
            // An ordinary account cannot make every edit.
            edits.iter().for_each(|(path, edit)| drop(apply(&here, path, edit)));
            let report = lab.transfer("push", &[&name, "--to", &name, "--delete"]);
            prop_assert_eq!(&report["problems"], &serde_json::json!([]));
            prop_assert_eq!(tree(&there, tick, round > 0), tree(&here, tick, round > 0));
            prop_assert_eq!(&lab.transfer("push", &[&name, "--to", &name, "--delete"])["files"], 0);

            // A pull deletes nothing, so what is gone or of another kind is taken out of its way.
            let sent = tree(&there, tick, true);
            let before = if round > 0 { tree(&lab.project(&back), tick, true) } else { BTreeMap::new() };
            for (path, _) in before.iter().rev().filter(|(path, facts)| {
                sent.get(*path).is_none_or(|now| now.starts_with('4') != facts.starts_with('4'))
            }) {
                let path = lab.project(&back).join(path);
                let (directory, mode) =
                    (path.parent().unwrap(), path.parent().unwrap().metadata().unwrap().permissions());
                fs::set_permissions(directory, Permissions::from_mode(0o700)).unwrap();
                remove(&path);
                fs::set_permissions(directory, mode).unwrap();
            }
            let report = lab.transfer("pull", &[&format!("~/{name}"), &back]);
            prop_assert_eq!(&report["problems"], &serde_json::json!([]), "{}", counts(&report));
            prop_assert_eq!(tree(&lab.project(&back), tick, round > 0), tree(&here, tick, round > 0));
        }
        let mut run = lab.command(&["run", "--on", "dev", "--sync", "--", "pwd"]);
        let snapshot = stdout_of(run.current_dir(&here));
        let files = |root: &Path| {
            tree(root, 1_000_000_000, true)
                .into_iter()
                .filter(|(_, facts)| !facts.starts_with('4'))
                .collect::<Vec<_>>()
        };
        prop_assert_eq!(files(snapshot.trim().as_ref()), files(&here));
        Ok(())
    });
    [lab.project(""), lab.sshd.home()].iter().for_each(|path| remove(path));
    fs::create_dir(lab.project("")).unwrap();
    result.unwrap_or_else(|error| panic!("{error}"));
}

#[test]
fn with_gnu_s_tools() {
    round_trips("", 1, Duration::ZERO);
}

#[test]
fn with_bsd_s_tar_and_bash_over_a_link_that_is_worth_compressing() {
    round_trips(
        "ln -s \"$(command -v bsdtar)\" bin/tar; ln -s \"$(command -v bash)\" bin/sh",
        1,
        Duration::from_millis(12),
    );
}

#[test]
fn with_only_busybox_and_so_with_gzip() {
    round_trips("busybox --install -s bin", 1_000_000_000, Duration::from_millis(12));
}

#[test]
fn random_trees_round_trip_with_uutils() {
    // The length of the command is the seed, so the command must not contain the path of the checkout.
    round_trips("ln -s \"$UUTILS\"/* bin", 1, Duration::ZERO);
}
