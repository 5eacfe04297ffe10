//! Transfers with node tools that differ or corrupt data, and with file systems that reject attributes.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use runward_tests::{Lab, cannot_run, format_uutils_settings, get, stdout_of, until};
use serde_json::{Value, json};

use crate::{FILES, assert_ended, assert_has, counts, text};

const MISMATCH: &str = "differs from the source in size or checksum";
/// Changes the first byte of each file `victim` below the current directory, and keeps its size and mtime.
const CORRUPT_VICTIMS: &str = r#"find . -type f -name victim -exec sh -c 'mtime=$(stat -c %y "$0")
    printf X | /usr/bin/dd of="$0" conv=notrunc 2>/dev/null; touch -d "$mtime" "$0"' {} ';'"#;

/// A lab whose node has `~/bin` first on its `PATH`, with or without a working `cksum`. Without `cksum`, the link is
/// also slow enough for compression.
fn create_lab(has_cksum: bool) -> Lab {
    let round_trip = Duration::from_millis(if has_cksum { 0 } else { 12 });
    let lab = Lab::with("ForceCommand PATH=$HOME/bin:$PATH exec sh", round_trip).in_project();
    // A shell remembers where it found a program, so each tool that a test replaces exists from the start.
    ["cat", "cp", "dd", "mv", "readlink", "stat", "tar"].iter().for_each(|name| restore_tool(&lab, name));
    if !has_cksum {
        install_tool(&lab, "cksum", "exit 127");
    }
    lab
}

/// Replaces a tool with a shell script. A child process writes the script, because a file cannot be executed while a
/// concurrent `fork` of this process holds it open for writing.
fn install_tool(lab: &Lab, name: &str, script: &str) {
    let install = r#"rm -f "$0"; printf '#!/bin/sh\n%s\n' "$1" >"$0"; chmod +x "$0""#;
    stdout_of(
        Command::new("sh").args(["-ec", install]).arg(lab.sshd.home().join("bin").join(name)).arg(script),
    );
}

fn restore_tool(lab: &Lab, name: &str) {
    let directory = lab.sshd.home().join("bin");
    fs::create_dir_all(&directory).unwrap();
    stdout_of(Command::new("ln").arg("-sf").arg(Path::new("/usr/bin").join(name)).arg(directory));
}

#[track_caller]
fn list_corrupt_paths(report: &Value) -> Vec<&str> {
    let problems = report["problems"].as_array().unwrap();
    problems.iter().for_each(|problem| assert_has(&problem["reason"], MISMATCH));
    let mut paths: Vec<_> = problems.iter().map(|problem| text(&problem["path"])).collect();
    paths.sort_unstable();
    paths
}

#[test]
fn uutils_node_transfers_large_files_and_names_that_are_not_utf8() {
    let lab = Lab::with(&format_uutils_settings(), Duration::ZERO).in_project();
    lab.shell(
        r#"head -c 67108864 /dev/urandom >large; head -c 5000000 large >"$(printf 'l\377')"
        for name in 'a\376' 'a\377' 'a\357\277\275'; do echo "$name" >"$(printf "$name")"; done
        mkdir -p a/b; touch a/target; chmod 600 a/target; ln -s ../target a/b/link"#,
    );
    assert_eq!(counts(&lab.transfer("push", &[])), "7 files");
    assert_eq!(counts(&lab.transfer("push", &[])), "7 unchanged");
    assert_eq!(counts(&lab.transfer("pull", &[".", "../copy"])), "7 files");
    let snapshot = lab.cli(&["run", "--on", "dev", "--sync", "--", "pwd"]).stdout;
    for directory in [lab.pushed(""), lab.path("copy"), snapshot.trim().into()] {
        assert_eq!(directory.join("a/target").metadata().unwrap().mode() & 0o777, 0o600);
        lab.shell(&format!("diff -r -x .runward . {}", directory.display()));
    }
}

#[test]
fn push_discards_small_files_that_tar_corrupts() {
    for has_cksum in [true, false] {
        let lab = create_lab(has_cksum);
        lab.write(&[("victim", "old"), ("other", "old")]);
        lab.transfer("push", &[]);
        lab.write(&[("victim", "new"), ("other", "new"), ("new/victim", "new"), ("new/line\nbreak", "new")]);
        lab.write(&[("truncated", "new"), ("missing", "new")]);
        lab.shell("ln -s other link; ln -s other good_link");
        let damage = "[ ! -e truncated ] || : >truncated; rm -f missing; [ ! -L link ] || ln -sfn OTHER link";
        install_tool(
            &lab,
            "tar",
            &format!("/usr/bin/tar \"$@\"; case $PWD in */stage-*) {CORRUPT_VICTIMS}; {damage};; esac"),
        );
        let report = lab.transfer("push", &[]);
        assert_eq!(list_corrupt_paths(&report), ["link", "missing", "new/victim", "truncated", "victim"]);
        assert_eq!(lab.there("cat victim other new/*; ls"), "oldnewnewgood_link\nnew\nother\nvictim\n");

        restore_tool(&lab, "tar");
        assert_eq!(counts(&lab.transfer("push", &[])), "5 files, 3 unchanged");
        lab.there(&format!("diff -r -x .runward . {}", lab.project("").display()));
    }
}

#[test]
fn push_discards_large_files_that_dd_corrupts() {
    let truncate = "/usr/bin/dd \"$@\" | { head -c 100000; cat >/dev/null; }";
    let alter = "/usr/bin/dd \"$@\" | tr a b";
    for (has_cksum, script) in [(true, alter), (false, alter), (true, truncate)] {
        let lab = create_lab(has_cksum);
        lab.write(&[("large", "old")]);
        lab.transfer("push", &[]);
        // Random data is never compressed, so this dd receives the file's own bytes.
        lab.shell("head -c 9437184 /dev/urandom >large; printf new >small");
        install_tool(&lab, "dd", &format!("[ \"$1\" = bs=131072 ] || exec /usr/bin/dd \"$@\"\n{script}"));
        assert_eq!(list_corrupt_paths(&lab.transfer("push", &[])), ["large"]);
        assert_eq!(lab.there("cat large small; find . -name 'part-*'"), "oldnew");

        restore_tool(&lab, "dd");
        assert_eq!(counts(&lab.transfer("push", &[])), "1 files, 1 unchanged");
        lab.there(&format!("cmp large {}", lab.project("large").display()));
    }
}

#[test]
fn resumed_push_verifies_the_chunks_that_it_kept() {
    let lab = create_lab(true);
    lab.write(&[("large", &"a".repeat(9 << 20))]);
    install_tool(&lab, "mv", "exit 1");
    assert_eq!(lab.cli(&["push", "--on", "dev"]).code, 125);
    restore_tool(&lab, "mv");
    // This dd hides the damage from the comparison of chunks.
    lab.there("printf b | dd of=$(echo .runward/part-*) conv=notrunc 2>&1");
    install_tool(
        &lab,
        "dd",
        "[ \"$1\" = if=/proc/self/fd/0 ] || exec /usr/bin/dd \"$@\"\n/usr/bin/dd \"$@\" | tr b a",
    );
    let report = lab.transfer("push", &[]);
    assert_eq!(report["resumed_bytes"], 9 << 20);
    assert_eq!(list_corrupt_paths(&report), ["large"]);
    assert!(!lab.pushed("large").exists());
}

#[test]
fn pull_discards_files_that_cat_or_dd_corrupts() {
    for has_cksum in [true, false] {
        let lab = create_lab(has_cksum);
        lab.write(&[("small", "old"), ("large", "old")]);
        lab.transfer("push", &[]);
        lab.there("printf payload >small; printf new >other; head -c 9000000 /dev/zero | tr '\\0' a >large");
        // The shell would add variables to the environment that cat prints as a separator.
        install_tool(
            &lab,
            "cat",
            "/usr/bin/env -i \"M=$M\" /usr/bin/cat \"$@\" | /usr/bin/sed s/payload/PAYLOAD/",
        );
        install_tool(
            &lab,
            "dd",
            "[ \"$1\" = if=/proc/self/fd/0 ] || exec /usr/bin/dd \"$@\"\n/usr/bin/dd \"$@\" | tr a b",
        );
        assert_eq!(list_corrupt_paths(&lab.transfer("pull", &["."])), ["large", "small"]);
        assert_eq!(lab.shell("cat small large other; ls -A"), "oldoldnewlarge\nother\nsmall\n");

        ["cat", "dd"].iter().for_each(|name| restore_tool(&lab, name));
        assert_eq!(counts(&lab.transfer("pull", &["."])), "2 files, 1 unchanged");
        lab.there(&format!("diff -r -x .runward . {}", lab.project("").display()));
    }
}

#[test]
fn pull_discards_links_that_readlink_corrupts() {
    for has_cksum in [true, false] {
        let lab = create_lab(has_cksum);
        lab.transfer("push", &[]);
        lab.there("ln -s epoch1 latest; ln -s other intact");
        install_tool(&lab, "readlink", "/usr/bin/readlink \"$@\" | tr 1 2");
        assert_eq!(list_corrupt_paths(&lab.transfer("pull", &["."])), ["latest"]);
        assert_eq!(lab.shell("ls -A"), "intact\n");
    }
}

#[test]
fn snapshot_replaces_copies_that_cp_corrupts() {
    let lab = create_lab(true);
    lab.write(&[("victim", "intact"), ("other", "other")]);
    lab.shell("ln -s victim link; chmod 640 other");
    for damage in [CORRUPT_VICTIMS, "chmod 777 other"] {
        install_tool(
            &lab,
            "cp",
            &format!(
                "/usr/bin/cp \"$@\"; [ \"$1\" != -Pp ] || {{ for last; do :; done; cd \"$last\"; {damage}; }}"
            ),
        );
        let run = lab.cli(&["run", "--on", "dev", "--sync", "--", "cat victim link; stat -c %a other"]);
        assert_eq!(run.stdout, "intactintact640\n");
    }
}

#[test]
fn run_and_deploy_do_not_start_with_a_corrupt_file() {
    let lab = create_lab(true);
    let url = lab.with_shop(false);
    lab.write(&[("victim", "intact")]);
    install_tool(&lab, "tar", &format!("/usr/bin/tar \"$@\"; {CORRUPT_VICTIMS}"));
    let run = lab.cli(&["run", "--on", "dev", "--sync", "--", "touch ~/started"]);
    assert_has(&run, MISMATCH);
    assert_eq!(run.code, 125);
    assert!(!lab.sshd.home().join("started").exists());
    assert_ended(&lab.ship("v1", &["staging"]), "failed", "victim could not be sent");
    assert_eq!(get(&url).0, 0);
}

/// A directory that is mounted over itself with `bindfs --chmod-deny`, until this is dropped.
struct ChmodDenyMount {
    directory: PathBuf,
    server: Child,
}

impl ChmodDenyMount {
    fn create(directory: &Path) -> Option<Self> {
        if fs::File::options().read(true).write(true).open("/dev/fuse").is_err() {
            cannot_run("it needs access to /dev/fuse");
            return None;
        }
        fs::create_dir_all(directory).unwrap();
        let device = directory.metadata().unwrap().dev();
        let mut bindfs = Command::new("bindfs");
        let server =
            bindfs.args(["-f", "--no-allow-other", "--chmod-deny"]).args([directory, directory]).spawn();
        let mount = Self { directory: directory.into(), server: server.expect("run scripts/setup") };
        until("bindfs is mounted", || directory.metadata().unwrap().dev() != device);
        Some(mount)
    }
}

impl Drop for ChmodDenyMount {
    fn drop(&mut self) {
        drop(Command::new("fusermount").arg("-uz").arg(&self.directory).status());
        drop(self.server.kill());
        drop(self.server.wait());
    }
}

fn list_paths_without<'a>(report: &'a Value, attribute: &str) -> Vec<&'a str> {
    let groups = report["attributes_not_set"].as_array().into_iter().flatten();
    let groups = groups.filter(|group| group["attribute"] == attribute);
    groups.flat_map(|group| group["paths"].as_array().unwrap()).map(text).collect()
}

#[test]
fn transfers_succeed_on_mounts_that_reject_chmod() {
    let lab = create_lab(true);
    let Some(_remote_mount) = ChmodDenyMount::create(&lab.sshd.home().join("runward")) else { return };
    lab.write(&[("src/code", "code"), ("read_only/data", "data"), ("large", &"a".repeat(5 << 20))]);
    lab.shell("chmod 775 . src; chmod 755 large; chmod 555 read_only");
    let report = lab.transfer("push", &[]);
    assert_eq!(counts(&report), "3 files");
    assert!(
        ["large", "read_only"].iter().all(|path| list_paths_without(&report, "mode").contains(path)),
        "{report}"
    );
    lab.there(&format!("diff -r -x .runward . {}", lab.project("").display()));
    assert_eq!(counts(&lab.transfer("push", &[])), "3 unchanged");
    lab.write(&[("src/code", "edited")]);
    lab.shell("chmod 755 read_only");
    let run = lab.json(&["run", "--on", "dev", "--sync", "--", "cat src/code read_only/data | tee result"]);
    assert_eq!(run["stdout"], "editeddata", "{run}");
    assert_eq!(lab.json(&["pull", "--run", text(&run["run_id"])])["stdout"], "new result\n");

    let _local_mount = ChmodDenyMount::create(&lab.path("copy"));
    let report = lab.transfer("pull", &[".", "../copy"]);
    assert_eq!(counts(&report), "3 files");
    assert!(list_paths_without(&report, "mode").contains(&"src/code"), "{report}");
    assert_eq!(list_paths_without(&report, "mtime"), [""; 0]);
    lab.shell("diff -r -x result . ../copy");
}

#[test]
fn push_verifies_copies_into_a_mounted_subdirectory() {
    let lab = create_lab(true);
    lab.transfer("push", &[]);
    let Some(_mount) = ChmodDenyMount::create(&lab.pushed("mounted")) else { return };
    lab.write(&[("mounted/new/victim", "intact")]);
    let script = format!(
        "/usr/bin/mv \"$@\"; for last; do :; done; case $last in */.runward-stage-*) cd \"$last\" && {CORRUPT_VICTIMS};; esac"
    );
    install_tool(&lab, "mv", &script);
    assert_ne!(lab.transfer("push", &[])["failed"], 0);
    assert_eq!(lab.there(FILES), "\n");
    restore_tool(&lab, "mv");
    assert_eq!(counts(&lab.transfer("push", &[])), "1 files");
    assert_eq!(lab.there("cat mounted/new/victim"), "intact");
}

#[test]
fn push_verifies_copies_into_a_bind_mount_of_the_same_file_system() {
    if !Command::new("unshare").args(["-rm", "true"]).status().is_ok_and(|status| status.success()) {
        return cannot_run("it needs user namespaces");
    }
    let mount = "mount --bind volume runward/app/mounted; exec sh";
    let settings = format!(
        "ForceCommand cd && mkdir -p volume runward/app/mounted && PATH=$HOME/bin:$PATH exec unshare -rm sh -c '{mount}'"
    );
    let lab = Lab::with(&settings, Duration::ZERO).in_project();
    restore_tool(&lab, "mv");
    lab.write(&[("mounted/victim", "old")]);
    lab.transfer("push", &["--to", "runward/app", "--adopt"]);
    lab.write(&[("mounted/victim", "new")]);
    // Only a copy gives the file another inode.
    let script = format!(
        "inode=$(stat -c %i victim); /usr/bin/mv \"$@\"; for last; do :; done; cd \"$last\"
        [ \"$(stat -c %i victim)\" = \"$inode\" ] || {CORRUPT_VICTIMS}"
    );
    install_tool(&lab, "mv", &script);
    assert_eq!(counts(&lab.transfer("push", &[])), "1 failed");
    assert_eq!(lab.on_node("volume/victim"), "old");
    restore_tool(&lab, "mv");
    assert_eq!(counts(&lab.transfer("push", &[])), "1 files");
    assert_eq!(lab.on_node("volume/victim"), "new");
}

/// bindfs cannot reject `utime`, so these tools fail as they do on such a mount.
#[test]
fn push_and_snapshot_succeed_where_utime_is_rejected() {
    let lab = create_lab(true);
    lab.write(&[("small", "small"), ("large", &"a".repeat(5 << 20))]);
    lab.shell("touch -d @1000000000 small large; chmod 750 large");
    install_tool(
        &lab,
        "tar",
        "/usr/bin/tar \"$@\" -m; echo 'tar: ./small: Cannot utime: Operation not permitted' >&2; exit 2",
    );
    install_tool(&lab, "touch", "exit 1");
    install_tool(&lab, "cp", "/usr/bin/cp \"$@\" --no-preserve=timestamps; [ \"$1\" != -Pp ]");
    let push = lab.json(&["push", "--on", "dev"]);
    assert_ended(&push, "succeeded", "did not set the mtime of 2 paths");
    assert_eq!(
        push["transfer"]["attributes_not_set"],
        json!([{ "attribute": "mtime", "count": 2, "paths": ["large", "small"] }])
    );
    assert_eq!(lab.pushed("large").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(counts(&lab.transfer("push", &[])), "2 unchanged");
    let run = lab.json(&["run", "--on", "dev", "--sync", "--", "cat small >result"]);
    let pull = lab.json(&["pull", "--run", text(&run["run_id"]), ".", "outputs"]);
    assert_eq!(pull["stdout"], "new outputs/result\n");
}

/// Makes every `stat` on the node append 200 bytes to each file that `pattern` matches in the pushed directory.
fn append_on_every_stat(lab: &Lab, pattern: &str) {
    let script = format!(
        "/usr/bin/stat \"$@\"; for file in {}; do printf '%0199d\\n' $$ >>\"$file\"; done",
        lab.pushed(pattern).display()
    );
    install_tool(lab, "stat", &script);
}

#[test]
fn pull_fetches_the_prefix_of_growing_files() {
    for has_cksum in [true, false] {
        let lab = create_lab(has_cksum);
        lab.transfer("push", &[]);
        lab.there(
            "echo start >small.log; seq 900000 >large.log; head -c 9000 /dev/zero >binary.log; echo >static",
        );
        append_on_every_stat(&lab, "*.log");
        for expected_counts in ["4 files", "3 files, 1 unchanged"] {
            let names = ["small.log", "large.log", "binary.log"];
            let initial_sizes = names.map(|name| lab.pushed(name).metadata().unwrap().len());
            let report = lab.transfer("pull", &["."]);
            assert_eq!(counts(&report), expected_counts, "{report}");
            assert_eq!(report["growing"], 3);
            for (name, initial_size) in names.into_iter().zip(initial_sizes) {
                let pulled = fs::read(lab.project(name)).unwrap();
                assert!(pulled.len() as u64 >= initial_size, "{name}");
                assert!(fs::read(lab.pushed(name)).unwrap().starts_with(&pulled), "{name}");
            }
        }
    }
}

#[test]
fn pull_keeps_complete_files_while_they_are_being_rewritten() {
    let lab = create_lab(true);
    lab.transfer("push", &[]);
    lab.there("printf 'complete\\0' >last.pt; echo '[1, 2]' >results.json");
    lab.transfer("pull", &["."]);
    lab.there("printf 'next\\0' >last.pt; echo '[3,' >results.json");
    append_on_every_stat(&lab, "*.*");
    assert_eq!(counts(&lab.transfer("pull", &["."])), "2 failed");
    assert_eq!(lab.shell("cat last.pt results.json; ls -A"), "complete\0[1, 2]\nlast.pt\nresults.json\n");
    assert_eq!(counts(&lab.transfer("pull", &[".", "--overwrite"])), "2 files");
}

#[test]
fn pull_keeps_a_complete_file_whose_source_is_truncated_after_the_listing() {
    let lab = create_lab(true);
    lab.write(&[("results.json", "[1]")]);
    lab.transfer("push", &[]);
    lab.there("printf '[1, 2, 3]' >results.json");
    let path = lab.pushed("results.json").display().to_string();
    let truncate = format!("case $* in *results.json*) mkdir ~/truncated && printf '[4' >{path};; esac 2>&-");
    install_tool(&lab, "stat", &format!("/usr/bin/stat \"$@\"; {truncate}; true"));
    assert_eq!(counts(&lab.transfer("pull", &["."])), "1 failed");
    assert_eq!(lab.read("results.json"), "[1]");
}

#[test]
fn restored_copy_with_a_new_mtime_is_a_conflict() {
    let lab = create_lab(true);
    lab.transfer("push", &[]);
    for version in ["first", "second version", "third"] {
        lab.there(&format!("printf '{version}' >model.pt"));
        lab.transfer("pull", &["model.pt"]);
        lab.shell(&format!("cp model.pt '../{version}'"));
    }
    for version in ["first", "second version"] {
        lab.shell(&format!("cp '../{version}' model.pt"));
        assert_eq!(counts(&lab.transfer("push", &[])), "1 conflicts");
    }
    assert_eq!(lab.there("cat model.pt"), "third");

    assert_eq!(counts(&lab.transfer("push", &["--overwrite"])), "1 files");
    lab.there("printf first >model.pt");
    assert_eq!(counts(&lab.transfer("pull", &["model.pt"])), "1 conflicts");
}

#[test]
fn pushes_of_alternating_versions_have_no_conflict() {
    let lab = create_lab(true);
    for version in ["main", "feature", "main", "feature"] {
        lab.write(&[("code", version)]);
        assert_eq!(counts(&lab.transfer("push", &[])), "1 files");
        assert_eq!(counts(&lab.transfer("pull", &["."])), "1 unchanged");
    }
}
