//! What a push sends, and what it leaves alone.

use std::fs;
use std::time::Duration;

use runward_tests::{Lab, until};
use serde_json::json;

use crate::{FILES, assert_has, counts, text};

fn lab(files: &[(&str, &str)]) -> Lab {
    let lab = Lab::default().in_project();
    lab.write(files);
    lab
}

#[test]
fn only_what_has_changed_travels_and_runs_start_where_it_went() {
    let lab = lab(&[("a.py", "one"), ("src/b.py", "two")]);
    assert_eq!(lab.run("pwd").stdout.trim(), lab.sshd.home().to_str().unwrap());
    let first = lab.transfer("push", &[]);
    assert_eq!(
        (&*counts(&first), &first["bytes"], &first["project"]),
        ("2 files", &json!(6), &json!(lab.path("project")))
    );
    assert_eq!(counts(&lab.transfer("push", &[])), "2 unchanged");
    assert_eq!(lab.run("cat src/b.py; ls").stdout, "twoa.py\nsrc\n");

    lab.shell("cp -p a.py ../time; printf 1ne >a.py; touch -r ../time a.py; echo >c");
    let plan = lab.json(&["push", "--on", "dev", "--dry-run"]);
    assert_eq!((&plan["decision"], &plan["changes"]), (&json!("allow"), &json!(["changed a.py", "new c"])));
    assert_eq!(lab.there("cat a.py"), "one");
    assert_has(lab.cli(&["push", "--on", "dev"]), "Pushed 2 files (4 B) from ");
    assert_eq!(lab.there("cat a.py"), "1ne");

    lab.transfer("push", &["--to", "elsewhere/app"]);
    lab.transfer("push", &["src", "--to", "part"]);
    assert_eq!(
        (
            lab.shell(&format!(
                "cd src; {} run --on dev -- 'echo ${{PWD#$HOME}}'",
                runward_tests::built("runward").display()
            )),
            lab.on_node("part/b.py")
        ),
        ("/elsewhere/app\n".into(), "two".into())
    );
}

#[test]
fn git_s_rules_and_the_project_s_patterns_decide_and_the_rest_is_reported() {
    let key = format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{}", "A".repeat(200));
    let lab = lab(&[
        (".gitignore", "*.json\n!config.json\nbuild/\ndata/\n"),
        (
            "runward.toml",
            "\u{feff}[sync]\r\nexclude = ['*.ipynb', './docs']\r\ninclude = ['data/small/', 'conf/*']\r\n",
        ),
        ("conf/.env", ""),
        ("conf/deploy", &key),
        ("conf/x.json", ""),
        ("src/.gitignore", "!kept.json"),
    ]);
    lab.shell("mkdir -p build data/small docs; touch a.json config.json src/kept.json build/forced build/out data/big data/small/s data/small/n.ipynb docs/d .env .env.example id_rsa local; mkfifo pipe");
    lab.shell("ssh-keygen -qt ed25519 -N '' -f src/gpu1.example.com; rm src/*.pub");
    lab.shell("git init -q; git add -f build/forced; echo local >.git/info/exclude");
    let report = lab.transfer("push", &[]);
    let sent = ".env.example .gitignore build/forced conf/x.json config.json data/small/s runward.toml src/.gitignore src/kept.json\n";
    assert_eq!(lab.there(FILES), sent);
    let skipped = report["skipped"]
        .as_array()
        .unwrap()
        .iter()
        .map(|skipped| format!("{}: {}", text(&skipped["reason"]), skipped["paths"]));
    assert_eq!(
        skipped.collect::<Vec<_>>(),
        [
            r#"holding secrets: [".env","conf/.env","conf/deploy","id_rsa","src/gpu1.example.com"]"#,
            r#"of git's own: [".git/"]"#,
            r#"ignored by git: ["a.json","build/out","data/big","local"]"#,
            r#"excluded: ["data/small/n.ipynb","docs/"]"#,
            r#"neither file, link nor directory: ["pipe"]"#,
        ]
    );
    for named in [&[".env"][..], &["build"], &["--include", "conf/deploy", "--include", ".git"]] {
        lab.transfer("push", named);
    }
    lab.there("ls .env build/out conf/deploy .git/HEAD; [ ! -e id_rsa ] && [ ! -e conf/.env ]");
}

#[test]
fn a_submodule_and_a_linked_worktree_arrive_as_the_user_sees_them() {
    let mut lab =
        lab(&[(".gitignore", "*.tmp\n"), ("../library/.gitignore", "*.o"), ("../library/its.tmp", "")]);
    lab.commit();
    lab.shell("cd ../library; git init -q; git add -A; git -c user.name=T -c user.email=t@localhost commit -qm state");
    lab.shell("git worktree add -q ../linked; echo private >>.git/info/exclude; cd ../linked");
    lab.current = lab.path("linked");
    lab.shell("git -c protocol.file.allow=always submodule -q add \"$HOME/library\" lib; touch uncommitted private a.tmp lib/a.o lib/new.tmp");
    lab.transfer("push", &["--to", "runward/project"]);
    assert_eq!(
        lab.there(FILES),
        ".gitignore .gitmodules lib/.gitignore lib/its.tmp lib/new.tmp uncommitted\n"
    );
}

#[test]
fn delete_takes_only_what_a_push_put_there_and_nobody_changed() {
    let lab = lab(&[
        ("old/deep/a", "a"),
        ("ckpt/readme", "r"),
        ("edited", "e"),
        ("touched", "t"),
        ("alike", "same"),
        ("ignored", "i"),
    ]);
    lab.there("mkdir ckpt; echo weights >ckpt/last.pt; printf same >alike");
    lab.transfer("push", &["--adopt"]);
    lab.there("printf E >edited; touch touched");
    lab.shell("rm -r old ckpt edited touched alike; echo '*' >.gitignore");
    assert_has(&lab.transfer("push", &[])["skipped"], "gone here and not deleted there");
    assert_has(&lab.json(&["push", "--on", "dev", "--delete", "--dry-run"])["changes"], "deleted old/deep/a");
    assert_eq!(lab.there(FILES), "alike ckpt/last.pt ckpt/readme edited ignored old/deep/a touched\n");
    assert_eq!(counts(&lab.transfer("push", &["--delete", "--overwrite"])), "3 deleted");
    assert_eq!(
        lab.there(&format!("{FILES}; ls")),
        "alike ckpt/last.pt edited ignored\nalike\nckpt\nedited\nignored\n"
    );

    lab.shell("mkdir ../empty");
    assert_eq!(counts(&lab.transfer("push", &["../empty", "--to", "runward/project", "--delete"])), "");
    assert_eq!(lab.there(FILES), "alike ckpt/last.pt edited ignored\n");
}

#[test]
fn a_file_that_is_not_as_runward_left_it_is_a_conflict() {
    let lab = lab(&[("edited", "one"), ("foreign", "mine"), ("folder", "file"), ("plain", "one")]);
    lab.there("printf ours >foreign; mkdir folder; touch folder/precious");
    assert_eq!(counts(&lab.transfer("push", &["--adopt"])), "2 files, 2 conflicts");
    lab.there("cp -p edited ../time; printf two >edited; touch -r ../time edited");
    lab.write(&[("edited", "three"), ("plain", "three")]);
    let push = lab.cli(&["push", "--on", "dev"]);
    assert_has(&push, "conflict: edited: the destination has changed since the last transfer");
    assert_has(
        &push,
        "conflict: foreign: the destination differs, and no transfer of these two paths wrote it",
    );
    assert_eq!((push.code, &*lab.there("cat edited foreign plain")), (1, "twooursthree"));
    assert_eq!(counts(&lab.transfer("push", &["--overwrite"])), "2 files, 1 unchanged, 1 conflicts");
    assert_eq!(lab.there("cat edited foreign folder/precious"), "threemine");
}

#[test]
fn a_file_that_is_written_on_the_node_during_the_push_is_left_alone() {
    let lab = lab(&[("one/old", "old")]);
    lab.transfer("push", &[]);
    lab.shell("echo new >one/old; echo new >new; head -c 30000000 /dev/urandom >one/large");
    let push = lab.link.go_silent_after(5 << 20, || lab.spawn(&["push", "--on", "dev", "--json"]));
    lab.there("printf job >one/old; printf job >new");
    lab.link.restore();
    assert_eq!(
        counts(&runward_tests::Outcome::from(push.wait_with_output().unwrap()).json()["transfer"]),
        "1 files, 2 conflicts"
    );
    assert_eq!(lab.there("cat one/old new"), "jobjob");
}

#[test]
fn a_link_on_the_node_leads_no_write_outside() {
    let lab = lab(&[("data/a", "a"), ("file", "new")]);
    lab.there("mkdir ../outside; echo old >../outside/file; ln -s ../outside data; ln -s ../outside/file file; ln -s project ../alias");
    assert_eq!(counts(&lab.transfer("push", &["--to", "runward/alias", "--adopt"])), "2 conflicts");
    assert_eq!(counts(&lab.transfer("push", &["--overwrite"])), "2 files");
    assert_eq!(lab.there("cat ../outside/* data/a file; ls ../outside"), "old\nanewfile\n");

    lab.there("mv data ../outside/; ln -s ../outside/data data");
    lab.shell("rm -r data");
    lab.transfer("push", &["--delete"]);
    assert_eq!(lab.there("cat ../outside/data/a"), "a");
}

#[test]
fn a_new_mode_arrives_without_a_large_file_travelling_again() {
    let lab = lab(&[("run.sh", "#!/bin/sh")]);
    lab.shell("head -c 9000000 /dev/urandom >large");
    lab.transfer("push", &[]);
    lab.shell("chmod 755 run.sh; chmod 600 large; touch -d @1000000000 large");
    let report = lab.transfer("push", &[]);
    assert_eq!((&*counts(&report), &report["bytes"]), ("2 files", &json!(9)));
    assert_eq!(lab.there("stat -c %a run.sh; stat -c '%a %Y' large"), "755\n600 1000000000\n");
}

#[test]
fn a_cut_push_resumes_after_a_restart_and_trusts_only_what_hashes_right() {
    let lab = lab(&[]);
    lab.shell("head -c 100000000 /dev/urandom >large");
    let id = lab
        .link
        .go_silent_after(70 << 20, || lab.json(&["push", "--on", "dev", "--detach"])["run_id"].take());
    lab.link.cut();
    lab.await_field(text(&id), "reachable", false);
    lab.kill_daemon();
    until("the node is at rest", || lab.sshd.processes().is_empty());
    lab.there("[ ! -e large ]; printf damage | dd of=$(echo .runward/part-*) conv=notrunc 2>&1");
    lab.link.restore();
    let report = lab.json(&["wait", text(&id)])["transfer"].take();
    assert!(report["resumed_bytes"].as_u64() > Some(30_000_000), "{report}");
    assert_eq!(
        lab.there(&format!("cmp large {}; ls . .runward", lab.project("large").display())),
        ".:\nlarge\n\n.runward:\nowners\n"
    );
}

#[test]
fn a_file_that_changes_while_it_is_read_is_reported_and_does_not_appear() {
    let lab = lab(&[]);
    lab.shell("head -c 100000000 /dev/urandom >large");
    let id =
        lab.link.go_silent_after(1 << 20, || lab.json(&["push", "--on", "dev", "--detach"])["run_id"].take());
    lab.shell("echo more >>large");
    lab.link.restore();
    assert_has(lab.cli(&["wait", text(&id)]), "failed large: it changed while it was being read");
    assert!(!lab.pushed("large").exists());
}

#[test]
fn a_terminal_shows_progress_and_ctrl_c_stops_the_push() {
    let lab = Lab::with("", Duration::from_millis(200)).in_project();
    lab.shell("head -c 200000000 /dev/urandom >large");
    let mut terminal = lab.terminal(&["push", "--on", "dev"]);
    terminal.expect(" of 200.00 MB");
    assert_eq!(lab.run("echo meanwhile").stdout, "meanwhile\n");
    terminal.type_in("\x03");
    assert_eq!(terminal.finish().0, 130);
    assert_eq!(lab.json(&["ls", "--kind", "push"])["items"][0]["state"], "stopped");
    assert!(!lab.pushed("large").exists());
}

#[test]
fn a_full_disk_or_another_file_system_on_the_node_leaves_only_whole_files() {
    let Some(disk) = crate::faults::small_disk("1m") else { return };
    // Each login gets a disk of its own, so there is one for commands and only one for files at a time.
    let two_logins = "exec 8>~/one 9>~/two; flock -n 8 || flock -w 5 9 || exit";
    let lab = Lab::with(
        &format!("ForceCommand {two_logins}; exec {disk} \"$HOME/runward/project/small\" sh"),
        Duration::ZERO,
    )
    .in_project();
    fs::create_dir_all(lab.pushed("small")).unwrap();
    lab.write(&[("small/new/a", "a"), ("small/b", "b")]);
    assert_eq!(counts(&lab.transfer("push", &["--adopt"])), "2 files");
    lab.shell("head -c 2000000 /dev/zero >small/big");
    assert_has(lab.cli(&["push", "--on", "dev"]), "No space left");
    assert_has(lab.cli(&["push", "--on", "dev", "small", "--to", "runward/project/small"]), "disk is full");
    lab.shell("head -c 9000000 /dev/zero >small/big");
    assert_has(lab.cli(&["push", "--on", "dev", "small", "--to", "runward/project/small"]), "disk is full");
}

#[test]
fn bad_requests_name_their_cause() {
    let mut lab = lab(&[("a", "")]);
    fs::write(lab.sshd.home().join("file"), "").unwrap();
    lab.shell("mkdir ../store; ln -s ../store data; touch runward.toml");
    for (arguments, cause) in [
        (&["push"][..], "Name one of: dev, prod"),
        (&["run", "--sync", "--", "true"], "a sandbox has the project already"),
        (&["push", "--on", "dev", "data"], "is a link out of the project"),
        (&["push", "--on", "dev", "nothing"], "there is no "),
        (&["push", "--on", "dev", "--to", "a/../b"], "it holds .."),
        (&["push", "--on", "dev", "--to", "file/below"], "Not a directory"),
        (&["push", "--on", "dev", "../runward/state"], "runward's own files"),
        (&["pull", "--on", "dev", "nothing"], "dev has no ~/nothing"),
        (&["pull", "--on", "dev", "*.pt"], "has nothing that matches"),
        (&["pull", "--on", "dev", "file", ".git/hooks/"], "does not write into git's"),
        (&["run", "--on", "dev", "--sync", "--cwd", "/tmp", "--", "true"], "outside the snapshot"),
    ] {
        let outcome = lab.cli(arguments);
        assert!(outcome.code == 125 && outcome.stderr.contains(cause), "{arguments:?}: {outcome}");
    }
    lab.current = lab.path("");
    assert_has(lab.cli(&["push", "--on", "dev"]), "is no project");
    until("no list is left behind", || {
        fs::read_dir(lab.home.join("state/transfers"))
            .unwrap()
            .all(|file| file.unwrap().file_name().len() != 12)
    });
}

#[test]
fn new_mode_does_not_make_a_file_deletable() {
    let lab = lab(&[("alike", "same")]);
    lab.there("printf same >alike; chmod 600 alike; printf weights >last.pt");
    lab.transfer("push", &["--adopt"]);
    lab.transfer("pull", &["last.pt"]);
    lab.shell("chmod 600 last.pt");
    assert_eq!(counts(&lab.transfer("push", &[])), "1 files, 1 unchanged");
    lab.shell("rm last.pt alike");
    assert_eq!(counts(&lab.transfer("push", &["--delete"])), "");
    assert_eq!(lab.there("cat alike last.pt"), "sameweights");
}

#[test]
fn pushes_and_pulls_share_one_base() {
    let lab = lab(&[("config", "pushed")]);
    lab.transfer("push", &[]);
    for round in 0..2 {
        lab.there(&format!("printf remote{round} >config"));
        assert_eq!(counts(&lab.transfer("pull", &["config"])), "1 files");
        assert_eq!(lab.read("config"), format!("remote{round}"));
        lab.write(&[("config", &format!("local{round}"))]);
        assert_eq!(counts(&lab.transfer("push", &[])), "1 files");
        assert_eq!(lab.there("cat config"), format!("local{round}"));
    }
    lab.there("printf remote >config");
    lab.write(&[("config", "both changed")]);
    assert_eq!(counts(&lab.transfer("push", &[])), "1 conflicts");
    assert_eq!(counts(&lab.transfer("pull", &["config"])), "1 conflicts");
}

#[test]
fn stale_local_checkpoint_does_not_replace_a_newer_one() {
    let lab = lab(&[]);
    lab.transfer("push", &[]);
    lab.there("printf epoch1 >last.pt; touch -d '2 minutes ago' last.pt");
    lab.transfer("pull", &["last.pt"]);
    lab.shell("cp -p last.pt ../backup.pt");
    lab.there("printf epoch2 >last.pt; touch -d '1 minute ago' last.pt");
    assert_eq!(counts(&lab.transfer("push", &[])), "1 conflicts");

    lab.transfer("pull", &["last.pt"]);
    lab.shell("cp -p ../backup.pt last.pt");
    assert_eq!(counts(&lab.transfer("push", &[])), "1 conflicts");
    assert_eq!(lab.there("cat last.pt"), "epoch2");

    // A local edit is not stale because the node's clock is ahead.
    lab.there("printf epoch3 >last.pt; touch -d '10 minutes' last.pt");
    lab.transfer("pull", &["last.pt", "--overwrite"]);
    lab.write(&[("last.pt", "edited")]);
    assert_eq!(counts(&lab.transfer("push", &[])), "1 files");
}
