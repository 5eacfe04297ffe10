//! `diff` and `apply`.

use std::fs;

use runward_tests::{Engine, Lab};
use serde_json::json;

use crate::{assert_has, text};

const TREE: &str = "find . -mindepth 1 -path ./.git -prune -o -path ./build -prune -o -type d -printf '%p\\n' -o -printf '%p %y %m %s %l\\n' | LC_ALL=C sort";

fn project(lab: &Lab) {
    lab.write(&[
        ("text", "one\ntwo\nthree\n"),
        ("script", "#!/bin/sh\n"),
        ("gone/a", "a\n"),
        ("remade/a", "a\n"),
        ("remade/b", "b\n"),
    ]);
    lab.write(&[
        ("was-file", "f\n"),
        ("was-dir/a", "a\n"),
        ("touched", "same\n"),
        (".gitignore", "build\n*.log\n"),
        ("forced.log", "1\n"),
    ]);
    lab.commit();
    lab.shell("git add -f forced.log; git commit -qm forced");
}

const WORK: &str = r"sed -i s/two/2/ text; chmod 4755 script; rm -r gone remade was-*; mkdir remade was-file build; echo b >remade/b; \
    echo x >was-file/x; echo d >was-dir; touch touched build/out new.log; echo 2 >forced.log; printf 'a\0b' >blob; ln -s /etc/passwd link; \
    printf 'no newline' >'a b é'; mkfifo pipe; echo hook >.git/hooks/pre-commit; mkdir -p sub/.GIT; echo x >sub/.GIT/config";

#[test]
fn a_diff_shows_all_kinds_of_change_and_apply_makes_the_project_alike() {
    let lab = Lab::sandbox();
    project(&lab);
    let session = lab.session(&[]);
    lab.within(&session, WORK);
    let (patch, listed) = (lab.cli(&["diff", &session]), lab.cli(&["diff", &session, "--stat"]));
    insta::assert_snapshot!(format!("{patch}{listed}").replace(&session, "SESSION"));
    assert_eq!(lab.json(&["diff", &session, "./remade/"])["total"], 1);

    assert_eq!(lab.json(&["apply", &session, "--dry-run"])["decision"], "allow");
    assert_eq!(lab.shell("git status --short"), "");
    let run = lab.json(&["apply", &session]);
    assert_eq!((text(&run["kind"]), text(&run["state"])), ("apply", "succeeded"), "{run}");
    assert_eq!(lab.events(text(&run["run_id"])), ["requested", "judged", "started", "ended", "output"]);
    assert_eq!(
        lab.shell(TREE),
        lab.within(&session, &format!("rm -r pipe sub new.log; chmod u-s script; {TREE}")).stdout
    );
    assert!(!lab.project(".git/hooks/pre-commit").exists());
    assert_eq!(lab.json(&["diff", &session])["total"], 0);

    // What was applied is no edit of the user's.
    lab.within(&session, "echo again >>text; rm blob");
    assert_eq!(lab.cli(&["apply", &session]).stdout, "deleted  blob\nmodified text\n");
}

#[test]
fn git_applies_the_patch_of_text_files() {
    let lab = Lab::sandbox();
    lab.write(&[("dos", "a\r\nb\r\n"), ("old", "x\n"), ("last", "no newline")]);
    lab.commit();
    let session = lab.session(&[]);
    lab.within(
        &session,
        r"printf 'a\r\nc\r\n' >dos; rm old; echo ' now' >>last; printf '\t\f\033[1m\342\200\215\n' >new; chmod +x new",
    );
    fs::write(lab.path("patch"), lab.cli(&["diff", &session]).bytes).unwrap();
    lab.shell("git apply ../patch 2>/dev/null");
    assert_eq!(lab.json(&["diff", &session])["total"], 0);
}

#[test]
fn what_the_user_did_meanwhile_is_a_conflict_and_nothing_is_applied() {
    for (theirs, ours) in [
        ("echo user >file", "echo sandbox >file"),
        ("cp -p file copy; echo BASE >file; touch -r copy file; rm copy", "echo sandbox >file"),
        ("echo user >file", "rm file"),
        ("rm file", "echo sandbox >file"),
        ("echo user >fresh", "echo sandbox >fresh"),
    ] {
        let lab = Lab::sandbox();
        lab.write(&[("file", "base\n")]);
        let session = lab.session(&[]);
        lab.within(&session, &format!("{ours}; echo fine >a"));
        let before = lab.shell(&format!("sleep 0.02; {theirs}; grep -r . . || true"));
        assert_eq!(lab.json(&["diff", &session])["files"][1]["conflict"], true, "{theirs}");
        assert_eq!(lab.json(&["apply", &session])["error"]["code"], "conflict");
        assert_eq!(lab.shell("grep -r . . || true"), before);
        assert_eq!(lab.cli(&["apply", &session, "a"]).stdout, "added    a\n");
    }
}

#[test]
fn the_user_s_other_work_is_left_alone() {
    let lab = Lab::sandbox();
    lab.write(&[("opened", "base\n"), ("dir/old", ""), (".env", "canary")]);
    let session = lab.session(&[]);
    lab.within(&session, ": >>opened; rm -r dir; echo own >.env");
    lab.write(&[("opened", "user\n"), ("dir/theirs", "user\n")]);
    assert!(!lab.cli(&["diff", &session]).stdout.contains("canary"));
    assert_eq!(lab.cli(&["apply", &session]).stdout, "deleted  dir/old\n");
    assert_eq!(lab.shell("cat opened dir/theirs .env"), "user\nuser\ncanary");
}

#[test]
fn a_session_goes_on_after_an_apply_and_the_user_s_touch_ups() {
    let lab = Lab::sandbox();
    lab.write(&[("edited", "base\n")]);
    lab.commit();
    let session = lab.session(&[]);
    lab.within(&session, "echo sandbox >>edited; touch unwanted; mkdir new; echo 1 >new/first");
    lab.cli(&["apply", &session]);
    lab.shell("echo user >>edited; rm unwanted");
    lab.within(&session, "mv new/first new/second");
    assert_eq!(lab.cli(&["apply", &session]).stdout, "deleted  new/first\nadded    new/second\n");
    lab.within(&session, "echo again >>edited");
    assert_eq!(lab.json(&["apply", &session])["error"]["code"], "conflict");
    lab.cli(&["apply", &session, "--branch", "whole"]);
    assert_eq!(
        lab.shell("git ls-tree -r --name-only whole; cat edited"),
        "edited\nnew/second\nunwanted\nbase\nsandbox\nuser\n"
    );
}

#[test]
fn ignored_output_comes_when_it_is_named() {
    let lab = Lab::sandbox();
    lab.write(&[(".gitignore", "out\n*.log\n"), ("out/model", "old\n")]);
    std::thread::sleep(std::time::Duration::from_millis(20));
    let session = lab.session(&[]);
    lab.within(&session, "echo new >out/model; mkdir src; touch src/a.log src/CACHEDIR.TAG out/other");
    assert_eq!(
        (&lab.json(&["diff", &session])["total"], &lab.json(&["diff", &session, "src"])["total"]),
        (&json!(0), &json!(0))
    );
    assert_eq!(
        lab.cli(&["apply", &session, "out/model", "src/a.log"]).stdout,
        "modified out/model\nadded    src/a.log\n"
    );
    assert_eq!(lab.cli(&["apply", &session, "out"]).stdout, "added    out/other\n");

    lab.write(&[("out/v1/file", "1"), ("out/v2/file", "2")]);
    std::thread::sleep(std::time::Duration::from_millis(20));
    let session = lab.session(&[]);
    lab.within(&session, "echo new >out/v1/file");
    lab.shell("mv out/v1 out/v0; mv out/v2 out/v1");
    assert_eq!(lab.json(&["apply", &session, "out"])["error"]["code"], "conflict");
}

#[test]
fn commits_that_the_tree_does_not_show_keep_a_session_open() {
    let lab = Lab::sandbox();
    lab.write(&[("file", "")]);
    lab.commit();
    let session = lab.session(&[]);
    lab.within(&session, "git branch same; git checkout -qb feature; echo 1 >file; git commit -qam one; git checkout -q main; git pack-refs --all; echo 2 >file; git stash");
    assert_eq!(lab.json(&["diff", &session])["stranded"], json!(["refs/heads/feature", "refs/stash"]));
    assert_has(lab.cli(&["session", "close", &session]), "2 unapplied changes");
    lab.within(&session, "git stash drop; git checkout -q feature");
    assert_eq!((lab.cli(&["apply", &session]).code, lab.cli(&["session", "close", &session]).code), (0, 0));
}

#[test]
fn a_file_that_is_hidden_later_is_no_deletion() {
    let lab = Lab::sandbox();
    let config = lab.read("../runward/config.toml");
    lab.configure("reveal = ['./test.key']\n");
    lab.write(&[("test.key", "canary")]);
    let session = lab.session(&[]);
    assert_eq!(lab.within(&session, "cat test.key").stdout, "canary");
    fs::write(lab.home.join("config.toml"), config).unwrap();
    assert_eq!(
        (&*lab.within(&session, "ls").stdout, &lab.json(&["diff", &session])["total"]),
        ("", &json!(0))
    );
}

#[test]
fn an_apply_that_is_killed_midway_is_undone() {
    let lab = Lab::sandbox();
    let before = lab.shell(&format!("mkdir -m 700 many; cd many; seq 8000 | xargs touch; cd ..; {TREE}"));
    let session = lab.session(&[]);
    lab.within(&session, "for file in many/*; do echo new >$file; done");
    let mut apply = lab.spawn(&["apply", &session]);
    let staging = lab.project(&format!(".runward-apply-{session}"));
    let record = runward_tests::eventually("it has begun", || {
        fs::read_dir(lab.home.join("state/sandbox/.runward/runs")).ok().filter(|_| staging.exists())
    });
    let records = record.flat_map(|run| fs::read_to_string(run.unwrap().path().join("record")));
    let record = records.into_iter().find(|record| !record.contains("done")).unwrap();
    let pid = record
        .lines()
        .find_map(|line| line.strip_prefix("command ")?.split(':').next()?.parse().ok())
        .unwrap();
    while !staging.join("old-0").exists() && runward_tests::is_alive(pid) {}
    runward_tests::kill(pid);
    assert_eq!(apply.wait().unwrap().code(), Some(137));
    lab.cli(&["session", "close", &session, "--force"]);
    assert!(lab.shell(TREE) == before && lab.shell("stat -c %a many") == "700\n");
}

#[test]
fn a_submodule_s_files_go_to_the_tree_and_not_onto_a_branch() {
    let lab = Lab::sandbox();
    lab.shell("git init -q inner; cd inner; touch file; git add file; git -c user.name=A -c user.email=a@localhost commit -qm inner");
    lab.commit();
    let session = lab.session(&[]);
    lab.within(&session, "echo new >inner/file");
    assert_has(lab.cli(&["apply", &session, "--branch", "work"]), "inner is a submodule");
    assert_eq!((lab.cli(&["apply", &session]).code, lab.read("inner/file")), (0, "new\n".into()));
}

#[test]
fn no_link_leads_a_read_or_a_write_out_of_the_project() {
    let lab = Lab::sandbox();
    lab.write(&[("../outside/file", "canary\n"), ("first", "old\n")]);
    lab.shell("ln -s ../outside known");
    let session = lab.session(&[]);
    let outside = lab.path("outside").display().to_string();
    lab.within(&session, &format!("rm known; mkdir known late; echo in >known/file; echo in >late/file; echo new >first; ln -s {outside}/file peek"));
    assert!(!lab.cli(&["diff", &session]).stdout.contains("canary"));

    // The write below this link fails after others were made, which are then undone.
    let before = lab.shell(&format!("ln -s ../outside late; {TREE}"));
    assert_has(lab.cli(&["apply", &session]), "nothing was applied");
    assert_eq!((lab.shell(TREE), lab.read("first")), (before, "old\n".into()));
    lab.shell("rm late");
    assert_eq!(lab.cli(&["apply", &session]).code, 0);
    assert_eq!(lab.shell("cat known/file ../outside/*"), "in\ncanary\n");
}

#[test]
fn a_directory_that_cannot_be_written_undoes_it_all() {
    let lab = Lab::on(Engine::BubblewrapAsUser).unwrap();
    lab.write(&[("a/file", "old\n"), ("b/gone", ""), ("z/file", "old\n")]);
    let session = lab.session(&[]);
    lab.within(&session, "echo new | tee a/file z/file; rm -r b; mkdir -p ~/locked/in; chmod 0 ~/locked");
    let before = lab.shell(&format!("chmod 555 z; {TREE}"));
    assert_has(lab.cli(&["apply", &session]), "nothing was applied: z/file: Permission denied");
    assert_eq!(lab.shell(&format!("{TREE}; cat a/file; chmod 755 z")), before + "old\n");
    assert_eq!((lab.cli(&["apply", &session]).code, lab.cli(&["session", "close", &session]).code), (0, 0));
}

#[test]
fn a_branch_gets_one_commit_and_the_working_tree_nothing() {
    let lab = Lab::sandbox();
    project(&lab);
    let session = lab.session(&[]);
    lab.within(&session, WORK);
    lab.shell("echo user >text; git commit -qam later; printf '#!/bin/sh\\ntouch ../hook-ran' >.git/hooks/reference-transaction; chmod +x .git/hooks/ref*");
    for name in ["main", "a..b", "-f"] {
        assert_eq!(lab.cli(&["apply", &session, &format!("--branch={name}")]).code, 125);
    }
    assert_has(lab.cli(&["apply", &session, "--branch", "agent/work"]), "Made the branch agent/work");
    assert!(!lab.path("hook-ran").exists());
    assert_eq!(
        lab.shell("git status --short; git log --format='%an %s' -1 agent/work^; git show agent/work:text"),
        "Tester forced\none\n2\nthree\n"
    );
    let tree = lab
        .shell("git -c core.quotePath=false ls-tree -r agent/work | sed 's/^100644//; s/ blob [0-9a-f]*.//'");
    assert_eq!(
        tree.replace('\n', ","),
        ".gitignore,a b é,blob,forced.log,120000link,remade/b,100755script,text,touched,was-dir,was-file/x,"
    );
    assert_eq!(lab.cli(&["session", "close", &session]).code, 0);
}

#[test]
fn an_approval_covers_the_changes_as_they_were() {
    let lab = Lab::sandbox();
    lab.configure("[[rules]]\ndecision = 'ask'\nkinds = ['apply']\n");
    lab.enrol();
    let session = lab.session(&[]);
    let request = |content: &str| {
        lab.within(&session, &format!("echo {content} >file"));
        text(&lab.json(&["apply", &session])["run_id"]).to_owned()
    };
    let (stale, current) = (request("good"), request("evil"));
    assert_has(lab.terminal(&["approve", &stale]).finish().1, "have changed since this was requested");
    assert_eq!(lab.shell("ls -A"), "");
    lab.approve(&current);
    assert_eq!((lab.cli(&["wait", &current]).code, &*lab.read("file")), (0, "evil\n"));
}

#[test]
fn an_agent_reviews_applies_and_closes_in_bounded_answers() {
    let lab = Lab::sandbox();
    let mut agent = lab.mcp();
    let command =
        r"mkdir many; for i in $(seq 2000); do seq 100 >many/$i; done; printf '\033[2Jx\n' >$'odd\n\xff'";
    let session = agent.call("run_command", json!({ "command": command }))["session_id"].take();
    let all = agent.call("get_changes", json!({ "session_id": session }));
    assert!(all.to_string().len() < 10_000 && all["truncated"] == true && all["total"] == 2001, "{all}");
    assert!(!lab.terminal(&["diff", text(&session)]).finish().1.contains("\x1b[2J"));
    assert_eq!(agent.call("close_session", json!({ "session_id": session }))["error"]["code"], "conflict");
    assert_eq!(
        agent.call("apply_changes", json!({ "session_id": session, "digest": "other" }))["error"]["code"],
        "conflict"
    );
    let request = json!({ "session_id": session, "digest": all["digest"], "idempotency_key": "once" });
    let run = agent.call("apply_changes", request.clone());
    assert_eq!(
        (text(&run["state"]), &agent.call("apply_changes", request)["run_id"]),
        ("succeeded", &run["run_id"])
    );
    assert_eq!(lab.shell("find . -type f -printf x | wc -c"), "2001\n");
    assert_eq!(agent.call("list_sessions", json!({}))["items"], json!([]));
    assert_has(&agent.call("close_session", json!({ "session_id": session }))["summary"], "Closed");
}
