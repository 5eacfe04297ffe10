//! What a pull fetches, and what it leaves alone.

use std::fs;
use std::time::Duration;

use runward_tests::Lab;
use serde_json::json;

use crate::{FILES, assert_has, counts, text};

#[test]
fn files_directories_and_globs_land_where_they_are_expected() {
    let lab = Lab::default().in_project();
    lab.there("mkdir -p out/a/b .git; touch out/1.pt out/2.pt out/log out/a/b/3.pt 'out/run[1]' .git/config; echo two >out/2.pt; ln -s 2.pt out/latest");
    let pull = |arguments: &[&str]| {
        lab.shell("find . -mindepth 1 -delete");
        lab.transfer("pull", arguments);
        lab.shell(FILES).trim().to_owned()
    };
    assert_eq!(pull(&["runward/project/out/a"]), "a/b/3.pt");
    assert_eq!(pull(&["~/runward/*/out/?.pt"]), "project/out/1.pt project/out/2.pt");
    lab.shell("find . -mindepth 1 -delete");
    lab.transfer("push", &["--adopt"]);
    for (arguments, expected) in [
        (&["out/log"][..], "out/log"),
        (&["out/log", "new/name"], "new/name"),
        (&["out/log", "new/"], "new/log"),
        (&["out/a", "copy"], "copy/b/3.pt"),
        (&["out/*.pt"], "out/1.pt out/2.pt"),
        (&["**/[23].pt", "all"], "all/out/2.pt all/out/a/b/3.pt"),
        (&["out/{a,log}", "."], "a/b/3.pt log"),
        (&["out/run[1]"], "out/run[1]"),
        (&["."], "out/1.pt out/2.pt out/a/b/3.pt out/latest out/log out/run[1]"),
    ] {
        assert_eq!(pull(arguments), expected, "{arguments:?}");
    }
    assert!(lab.project("out/latest").is_symlink());
    assert_eq!(
        (&*pull(&["out/latest"]), lab.project("out/latest").is_symlink(), &*lab.read("out/latest")),
        ("out/latest", false, "two\n")
    );
}

#[test]
fn pull_keeps_local_files_that_changed_since_the_last_transfer() {
    let lab = Lab::default().in_project();
    lab.write(&[("source", "mine")]);
    lab.transfer("push", &[]);
    lab.there("printf one >result; printf one >edited; printf job >source; printf theirs >foreign");
    lab.write(&[("foreign", "ours"), ("source", "mine too")]);
    assert_eq!(counts(&lab.transfer("pull", &["."])), "2 files, 2 conflicts");
    lab.there("cp -p result ../time; printf two >result; touch -r ../time result; printf two >edited");
    lab.write(&[("edited", "own")]);
    assert_eq!(lab.json(&["pull", "--on", "dev", "r*", "--dry-run"])["changes"], json!(["changed result"]));
    assert_eq!(counts(&lab.transfer("pull", &["."])), "1 files, 3 conflicts");
    assert_eq!(lab.shell("cat result edited source foreign"), "twoownmine tooours");
    assert_eq!(counts(&lab.transfer("pull", &[".", "--overwrite"])), "3 files, 1 unchanged");

    // A push never deletes a file that was only pulled.
    lab.shell("rm edited");
    assert_eq!(counts(&lab.transfer("push", &["--delete"])), "3 unchanged");
    assert_eq!(lab.there("cat result edited"), "twotwo");
}

#[test]
fn a_cut_pull_leaves_no_half_file_and_resumes_what_hashes_right() {
    let lab = Lab::default().in_project();
    lab.there("head -c 100000000 /dev/urandom >last.pt");
    let id = lab.link.go_silent_after(70 << 20, || {
        lab.json(&["pull", "--on", "dev", "--detach", "runward/project/last.pt"])["run_id"].take()
    });
    lab.link.cut();
    assert_eq!(lab.await_field(text(&id), "reachable", false)["state"], "running");
    lab.shell("[ ! -e last.pt ]; printf damage | dd of=$(echo .runward-*) conv=notrunc 2>&1");
    lab.link.restore();
    let report = lab.json(&["wait", text(&id)])["transfer"].take();
    assert!(report["resumed_bytes"].as_u64() > Some(30_000_000), "{report}");
    assert_eq!(lab.shell(&format!("cmp last.pt {}; ls -A", lab.pushed("last.pt").display())), "last.pt\n");
}

#[test]
fn a_checkpoint_that_is_being_written_is_reported_and_replaces_nothing() {
    let lab = Lab::default().in_project();
    lab.there("echo good >last.pt");
    lab.transfer("pull", &["runward/project/last.pt"]);
    lab.there("head -c 60000000 /dev/urandom >last.pt");
    let id = lab.link.go_silent_after(1 << 20, || {
        lab.json(&["pull", "--on", "dev", "--detach", "runward/project/last.pt"])["run_id"].take()
    });
    lab.there("printf next | dd of=last.pt conv=notrunc 2>&1");
    lab.link.restore();
    assert_has(lab.cli(&["wait", text(&id)]), "failed last.pt: it changed while it was being read");
    assert_eq!(lab.shell("cat last.pt; ls -A"), "good\nlast.pt\n");
}

#[test]
fn nothing_that_a_node_sends_is_written_outside_the_destination() {
    let lab = Lab::with("ForceCommand PATH=$HOME/bin:$PATH exec sh", Duration::ZERO).in_project();
    lab.there("mkdir ~/bin ../outside .GIT; echo planted | tee ../outside/x link_x .GIT/hook >up; ln -s ../outside link; chmod 4755 up".replace("~", "../..").as_str());
    lab.shell("mkdir outside");
    let lie = |edit: &str| {
        lab.there(&format!("printf '#!/bin/sh\\n/usr/bin/stat \"$@\" | sed %s' \"'{edit}'\" >../../bin/stat; chmod +x ../../bin/stat"));
        lab.cli(&["pull", "--on", "dev", "--overwrite", "runward/project", "into"])
    };
    for edit in ["s,./up$,./../outside/x,", "s,./up$,/tmp/x,", "s,./up$,./a/../../outside/x,"] {
        assert_has(lie(edit), "makes no sense");
    }
    assert_eq!(lie("s,true,true,").code, 0);
    assert_has(lie("s,./link_x$,./link/x,"), "link/x: link is a file or link here");
    lab.there("rm ../../bin/stat link; mkdir link; touch link/x");
    lab.cli(&["pull", "--on", "dev", "runward/project", "into"]);
    assert_eq!(lab.shell("ls -A outside; ls -A into; stat -c %a into/up"), "link\nlink_x\nup\n755\n");
    assert!(fs::symlink_metadata(lab.project("into/link")).unwrap().is_symlink());
}

#[test]
fn a_stopped_pull_goes_on_when_it_is_asked_for_again() {
    let lab = Lab::default().in_project();
    lab.there("head -c 100000000 /dev/urandom >last.pt");
    let arguments = ["runward/project/last.pt", "new/"];
    let id = lab.link.go_silent_after(70 << 20, || {
        lab.json(&[&["pull", "--on", "dev", "-d"][..], &arguments].concat())["run_id"].take()
    });
    assert_eq!(lab.json(&["stop", text(&id)])["state"], "stopped");
    lab.link.restore();
    assert!(lab.transfer("pull", &arguments)["resumed_bytes"].as_u64() > Some(0));
    assert_eq!(lab.shell("ls -A new"), "last.pt\n");
}
