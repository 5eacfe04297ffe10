//! `run --sync`, `pull --run`, and what `gc` does with their files.

use runward_tests::{Lab, until};
use serde_json::json;

use crate::{FILES, assert_has, await_file, counts, text};

fn lab() -> Lab {
    let lab = Lab::default().in_project();
    lab.write(&[("src/code", "v1"), (".gitignore", "ckpt/\nout/\n")]);
    lab.cli(&["init", "--shared", "ckpt"]);
    lab
}

fn start(lab: &Lab, node: &str, line: &str) -> String {
    text(&lab.json(&["run", "--on", node, "--sync", "--detach", "--", line])["run_id"]).into()
}

fn finish(lab: &Lab, line: &str) -> String {
    let id = start(lab, "dev", line);
    assert_eq!(lab.cli(&["wait", &id]).code, 0);
    id
}

#[test]
fn a_job_keeps_its_own_files_and_shares_only_the_shared() {
    let lab = lab();
    let first = start(
        &lab,
        "dev",
        &format!("echo kept >ckpt/last; {}; cat src/code; echo scribble >>.gitignore", await_file("go")),
    );
    lab.write(&[("src/code", "v2")]);
    lab.transfer("push", &[]);
    lab.there("printf edited >src/code");
    let second = lab.cli(&[
        "run",
        "--on",
        "dev",
        "--sync",
        "--cwd",
        "src",
        "--",
        "until [ -s ../ckpt/last ]; do sleep 0.02; done; cat code ../ckpt/last",
    ]);
    assert!(
        second.code == 0 && second.stdout == "v2kept\n" && second.stderr.contains("conflict: src/code"),
        "{second}"
    );
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", &first]).stdout, "v1");
    assert_eq!(lab.there("cat src/code .gitignore ckpt/last"), "editedckpt/\nout/\nkept\n");
}

#[test]
fn a_job_that_waits_runs_what_was_submitted() {
    let lab = lab();
    lab.enrol();
    lab.transfer("push", &[]);
    let id = start(&lab, "prod", "cat src/code; ls src");
    lab.write(&[("src/code", "v2"), ("src/later", "")]);
    lab.transfer("push", &[]);
    lab.kill_daemon();
    lab.approve(&id);
    assert_eq!(lab.cli(&["wait", &id]).stdout, "v1code\n");
    assert_eq!(lab.there("cat src/code"), "v2");
}

#[test]
fn a_job_does_not_start_without_all_of_its_files() {
    let lab = lab();
    lab.shell("head -c 100000000 /dev/urandom >large");
    let run = lab
        .link
        .go_silent_after(1 << 20, || lab.spawn(&["run", "--on", "dev", "--sync", "--", "touch ~/ran"]));
    lab.shell("echo more >>large");
    lab.link.restore();
    let outcome = runward_tests::Outcome::from(run.wait_with_output().unwrap());
    assert!(
        outcome.code == 125 && outcome.stderr.contains("Its snapshot lacks 1 file (large: it changed"),
        "{outcome}"
    );
    assert!(!lab.sshd.home().join("ran").exists());
}

#[test]
fn pull_fetches_what_one_run_wrote() {
    let lab = lab();
    lab.transfer("push", &[]);
    lab.there("mkdir ../scratch; ln -s ../scratch ckpt; touch ckpt/before");
    let first = finish(
        &lab,
        "mkdir out __pycache__; echo 1 >out/result; touch __pycache__/x ckpt/one; cp -p src/code out/old",
    );
    let second = finish(&lab, "mkdir out; echo 2 >out/result; touch ckpt/two");
    let plain = lab.json(&["run", "--on", "dev", "--", "touch plain"])["run_id"].take();
    let pulled = lab.transfer("pull", &["--run", &first]);
    assert_eq!(counts(&pulled), "3 files");
    assert_eq!(pulled["by_time"], 1);
    assert_eq!(lab.shell(FILES), ".gitignore ckpt/one out/old out/result runward.toml src/code\n");
    assert_eq!(counts(&lab.transfer("pull", &["--run", &second])), "1 files, 1 conflicts");
    let pulled =
        lab.mcp().call("pull_files", json!({ "run_id": second, "remote": "out/*", "local": "second" }));
    assert_eq!(
        (&pulled["stdout"], lab.shell("cat out/result second/out/result")),
        (&json!("new second/out/result\n"), "1\n2\n".into())
    );
    lab.transfer("pull", &["--run", &second, "out/result", "best"]);
    assert_eq!(lab.read("best"), "2\n");
    assert_eq!(lab.json(&["pull", "--run", text(&plain)])["stdout"], "new plain\n");
    let later = lab.json(&["run", "--on", "dev", "--", "echo later >plain"])["run_id"].take();
    assert_eq!(counts(&lab.transfer("pull", &["--run", text(&later)])), "1 conflicts");
    assert_has(lab.cli(&["pull", "--run", text(&later), "other"]), "nothing that run");
}

#[test]
fn gc_keeps_outputs_until_they_are_pulled_or_given_up() {
    let lab = lab();
    let ids = ["true", "touch ckpt/last", "echo 1 >pulled", "echo 2 >unpulled", "echo 3 >rewritten"]
        .map(|line| finish(&lab, line));
    let snapshots = || lab.there(&format!("cd .runward/snapshots; {FILES}"));
    until("only the newest have the project's files", || snapshots().matches("src/code").count() == 3);
    for id in [&ids[2], &ids[4]] {
        lab.transfer("pull", &["--run", id]);
    }
    lab.there("echo again >>$(echo .runward/snapshots/*/rewritten)");
    assert_has(
        lab.cli(&["run", "--on", "dev", "--after", &ids[0], "--", "cat src/code"]),
        "has only its outputs left",
    );
    let (before, unpulled) =
        (snapshots(), format!("2 runs with outputs that were never pulled: {}, {}.", ids[4], ids[3]));
    assert_has(lab.cli(&["gc", "--older-than", "0s", "--dry-run"]), &format!("Would keep {unpulled}"));
    assert_has(
        lab.cli(&["gc", "--older-than", "0s", "--outputs", "--dry-run"]),
        &format!("Among them, {unpulled}"),
    );
    assert_eq!(snapshots(), before);
    let collected = lab.json(&["gc", "--older-than", "0s"]);
    assert_eq!(collected["unpulled"], json!([ids[4], ids[3]]));
    assert_has(&collected["summary"], "runward gc --outputs");
    assert_eq!(lab.there("ls -d .runward/snapshots/*/ | wc -l; cat .runward/snapshots/*/unpulled"), "2\n2\n");
    lab.cli(&["gc", "--older-than", "0s", "--outputs"]);
    assert_eq!(snapshots() + &lab.there("ls ckpt"), "\nlast\n");
}

#[test]
fn many_runs_sync_at_once() {
    let lab = lab();
    let runs: Vec<_> = (0..12)
        .map(|_| lab.spawn(&["run", "--on", "dev", "--sync", "--", "echo x >>src/code; cat src/code"]))
        .collect();
    for run in runs {
        assert_eq!(
            runward_tests::Outcome::from(run.wait_with_output().unwrap()).to_string(),
            "v1x\n[exit 0]\n"
        );
    }
}

#[test]
fn what_a_job_moves_into_its_snapshot_is_an_output() {
    let lab = lab();
    finish(&lab, "mkdir ckpt/first; echo weights >ckpt/first/last.pt");
    let id = finish(&lab, "mv ckpt/first best");
    (0..4).for_each(|_| drop(finish(&lab, "true")));
    assert_eq!(lab.json(&["gc", "--older-than", "0s"])["unpulled"], json!([id]));
    lab.transfer("pull", &["--run", &id]);
    assert_eq!(lab.read("best/last.pt"), "weights\n");
}

#[test]
fn a_link_at_a_shared_path_stays_home_and_one_on_the_node_makes_nothing_outside() {
    let lab = lab();
    lab.shell("mkdir ../store; ln -s ../store data");
    lab.cli(&["init", "--shared", "data", "--shared", "scratch/runs"]);
    finish(&lab, "touch data/a");
    lab.there("ls data/a; mkdir ../outside; rm -r scratch; ln -s ../outside scratch");
    assert_has(
        lab.cli(&["run", "--on", "dev", "--sync", "--", "true"]),
        "scratch/runs is missing behind the link",
    );
    assert_eq!(lab.there("ls ../outside; mkdir ../outside/runs"), "");
    finish(&lab, "touch scratch/runs/a");
}

#[test]
fn a_request_that_is_turned_away_leaves_no_list_of_files() {
    let lab = lab();
    assert_eq!(lab.cli(&["run", "--on", "dev", "--sync", "--gpus", "9", "--", "true"]).code, 125);
    let kept = std::fs::read_dir(lab.home.join("state/transfers")).unwrap().flatten();
    let kept: Vec<_> = kept
        .map(|file| file.file_name())
        .filter(|name| !name.to_string_lossy().starts_with("records.db"))
        .collect();
    assert!(kept.is_empty(), "{kept:?}");
}

#[test]
fn sync_starts_in_the_subdirectory_of_the_caller() {
    let mut lab = lab();
    lab.write(&[("name", "root"), ("exp/deep/name", "deep"), ("~/name", "tilde"), ("src/name", "src")]);
    for (directory, expected) in [("", "root"), ("~", "tilde"), ("exp/deep", "deep")] {
        lab.current = lab.project(directory);
        assert_eq!(lab.cli(&["run", "--on", "dev", "--sync", "--", "cat name"]).stdout, expected);
    }
    assert_eq!(lab.cli(&["run", "--on", "dev", "--sync", "--cwd", "src", "--", "cat name"]).stdout, "src");
    let run_id = finish(&lab, "cp name result");
    lab.transfer("pull", &["--run", &run_id]);
    assert_eq!(lab.read("exp/deep/result"), "deep");
}

#[test]
fn sync_refuses_a_cwd_that_is_not_a_directory_below_the_root() {
    let mut lab = lab();
    lab.write(&[("exp/sub/name", "sub")]);
    lab.shell("ln -s exp link");
    lab.current = lab.project("exp");
    let run = |cwd| lab.cli(&["run", "--on", "dev", "--sync", "--cwd", cwd, "--", "cat name"]);
    let root = lab.project("").display().to_string();
    for cwd in ["sub", "src/code"] {
        assert_has(run(cwd), &format!("below the project's root {}", root.trim_end_matches('/')));
    }
    assert_eq!(lab.json(&["ls"])["items"], json!([]));
    assert_eq!([run("exp/sub").stdout, run("link/sub").stdout], ["sub"; 2]);
}

#[test]
fn sync_from_an_ignored_subdirectory_is_refused_with_its_cause() {
    let mut lab = lab();
    lab.write(&[("out/deep/name", "deep"), ("ckpt/name", "")]);
    let run = |lab: &Lab, options: &[&str], command| {
        lab.cli(&[&["run", "--on", "dev", "--sync"], options, &["--", command]].concat())
    };
    assert_has(run(&lab, &["--cwd", "./out/"], "true"), "git-ignored or excluded");
    lab.current = lab.project("ckpt");
    assert_eq!(run(&lab, &[], "true").code, 0);
    lab.current = lab.project("out/deep");
    assert_has(run(&lab, &[], "true"), "`runward init --include /out/deep/`");
    assert_eq!(lab.json(&["ls"])["items"].as_array().unwrap().len(), 1);
    assert_eq!(run(&lab, &["--cwd", "."], "cat src/code").stdout, "v1");
    lab.cli(&["init", "--include", "/out/deep/"]);
    assert_eq!(run(&lab, &[], "cat name").stdout, "deep");
}

#[test]
fn pull_replaces_an_input_that_only_the_run_has_edited() {
    let lab = lab();
    lab.write(&[("src/kept", "v1"), ("src/edited", "v1"), ("src/conflicting", "v1")]);
    lab.transfer("push", &[]);
    lab.there("printf node >src/conflicting");
    lab.write(&[("src/code", "v2")]);
    let first = finish(&lab, "for file in src/*; do printf first >$file; done");
    let second = finish(&lab, "printf second >src/code");
    // The edit keeps the size and the mtime.
    lab.shell(
        "touch -r src/edited ../time; printf v3 >src/edited; touch -r ../time src/edited; touch src/kept",
    );
    assert_eq!(counts(&lab.transfer("pull", &["--run", &first])), "3 files, 1 conflicts");
    assert_eq!(counts(&lab.transfer("pull", &["--run", &second])), "1 conflicts");
    assert_eq!(lab.shell("cd src; cat code conflicting kept edited"), "firstfirstfirstv3");
}

#[test]
fn pull_keeps_an_input_that_is_the_result_of_another_run() {
    let lab = lab();
    let first = finish(&lab, "printf first >result");
    lab.transfer("pull", &["--run", &first]);
    let second = finish(&lab, "printf second >result");
    assert_eq!(counts(&lab.transfer("pull", &["--run", &second])), "1 conflicts");
    assert_eq!(lab.json(&["gc", "--older-than", "0s"])["unpulled"], json!([second]));
    assert_eq!(counts(&lab.transfer("pull", &["--run", &second])), "1 conflicts");
    assert_eq!(lab.read("result"), "first");
}
