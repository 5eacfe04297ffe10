//! A directory on a node belongs to one project.

use std::fs;

use runward_tests::{Lab, Outcome};
use serde_json::json;

use crate::{assert_has, counts, text};

const DEFAULT_DIRECTORY: &str = "~/runward/app";

/// Creates the project `PARENT/app` if it is missing, and makes it the lab's current directory.
fn enter_project(lab: &mut Lab, parent: &str) {
    lab.current = lab.path(parent).join("app");
    if !lab.current.exists() {
        fs::create_dir_all(&lab.current).unwrap();
        lab.shell(&format!(
            "printf {parent} >name; printf '[sync]\\nshared = [\"checkpoints\"]\\n' >runward.toml"
        ));
    }
}

/// A client with its own state and daemon, which uses the node and the current directory of `lab`.
fn create_second_client(lab: &Lab) -> Lab {
    let mut client = Lab::default();
    fs::copy(lab.path("ssh_config"), client.path("ssh_config")).unwrap();
    client.current = lab.current.clone();
    client
}

#[track_caller]
fn push(lab: &Lab, arguments: &[&str]) -> String {
    let report = lab.transfer("push", arguments);
    assert_eq!(report["problems"], json!([]));
    text(&report["remote"]).into()
}

#[track_caller]
fn assert_refused(lab: &Lab, arguments: &[&str]) {
    let outcome = lab.cli(arguments);
    assert_eq!(outcome.code, 125, "{outcome}");
    assert_has(outcome, "belongs to another project");
}

#[track_caller]
fn save_checkpoint(lab: &Lab, content: &str) {
    let outcome =
        lab.cli(&["run", "--on", "dev", "--sync", "--", &format!("printf {content} >checkpoints/last.pt")]);
    assert_eq!(outcome.code, 0, "{outcome}");
}

#[track_caller]
fn pull_checkpoint(lab: &Lab) -> String {
    lab.transfer("pull", &["checkpoints/last.pt", "--overwrite"]);
    lab.shell("cat checkpoints/last.pt; rm -r checkpoints")
}

/// Leaves the state as version 1ca64c4 wrote it: format 1 without the tables of owners, and no owners on the node.
fn downgrade_state(lab: &Lab, further_statements: &str) {
    lab.kill_daemon();
    let database = rusqlite::Connection::open(lab.home.join("state/transfers/records.db")).unwrap();
    database
        .execute_batch(&format!(
            "DROP TABLE project_identities; DROP TABLE directories; {further_statements}"
        ))
        .unwrap();
    lab.shell(&format!("find {} -path '*/.runward/owners' -delete", lab.sshd.home().display()));
}

#[test]
fn projects_with_one_name_get_separate_directories() {
    let mut lab = Lab::default();
    for parent in ["first", "second"] {
        enter_project(&mut lab, parent);
        save_checkpoint(&lab, parent);
    }
    assert!(push(&lab, &[]).starts_with("~/runward/app-"));
    for parent in ["first", "second"] {
        enter_project(&mut lab, parent);
        assert_eq!(pull_checkpoint(&lab), parent);
        assert_eq!(lab.run("cat name").stdout, parent);
    }
    assert_eq!(lab.on_node("runward/app/name"), "first");
}

#[test]
fn clients_with_one_local_path_get_separate_directories() {
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    let second_client = create_second_client(&lab);
    save_checkpoint(&lab, "first");
    let plan = second_client.json(&["push", "--on", "dev", "--dry-run"]);
    save_checkpoint(&second_client, "second");
    assert_eq!(plan["transfer"]["remote"], push(&second_client, &[]));
    assert_eq!(pull_checkpoint(&lab), "first");
    assert_eq!(pull_checkpoint(&second_client), "second");

    // The directory is chosen before the approval, so the approver sees it.
    let third_client = create_second_client(&lab);
    third_client.enrol();
    let run_id = third_client.json(&["push", "--on", "prod"])["run_id"].take();
    assert_has(third_client.approve(text(&run_id)), "~/runward/app-");
    assert_eq!(third_client.cli(&["wait", text(&run_id)]).code, 0);
}

#[test]
fn concurrent_first_pushes_of_one_client_all_succeed() {
    let mut lab = Lab::default();
    let spawn_run = |parent| {
        enter_project(&mut lab, parent);
        (parent, lab.spawn(&["run", "--on", "dev", "--sync", "--", "cat ../../../name"]))
    };
    for (parent, run) in ["first", "second", "third", "first", "second"].map(spawn_run) {
        let outcome = Outcome::from(run.wait_with_output().unwrap());
        assert_eq!((&*outcome.stdout, outcome.code), (parent, 0), "{outcome}");
    }
    assert_eq!(fs::read_dir(lab.sshd.home().join("runward")).unwrap().count(), 3);
}

#[test]
fn client_that_loses_a_race_writes_nothing_and_then_gets_its_own_directory() {
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    lab.shell("touch only_first");
    lab.enrol();
    let run_id = lab.json(&["push", "--on", "prod", "--overwrite"])["run_id"].take();
    let mut second_client = create_second_client(&lab);
    enter_project(&mut second_client, "second");
    assert_eq!(push(&second_client, &[]), DEFAULT_DIRECTORY);
    lab.try_approve(text(&run_id));
    assert_refused(&lab, &["wait", text(&run_id)]);
    assert_eq!(second_client.run("cat name; ls").stdout, "secondname\nrunward.toml\n");
    assert_ne!(push(&lab, &[]), DEFAULT_DIRECTORY);
}

#[test]
fn directory_of_a_released_version_stays_with_its_project() {
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    push(&lab, &[]);
    downgrade_state(&lab, "");
    let second_client = create_second_client(&lab);
    assert_ne!(push(&second_client, &[]), DEFAULT_DIRECTORY);
    enter_project(&mut lab, "second");
    assert_ne!(push(&lab, &[]), DEFAULT_DIRECTORY);
    enter_project(&mut lab, "first");
    lab.shell("printf edited >name");
    assert_eq!(push(&lab, &[]), DEFAULT_DIRECTORY);
    assert_eq!(lab.on_node("runward/app/name"), "edited");

    // The same storage, first reached under another address.
    downgrade_state(&lab, "UPDATE projects SET node = 'other'; UPDATE files SET node = 'other';");
    assert_eq!(push(&lab, &[]), DEFAULT_DIRECTORY);
}

#[test]
fn directory_that_a_released_version_gave_to_two_projects_stays_with_the_first() {
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    push(&lab, &[]);
    enter_project(&mut lab, "second");
    push(&lab, &["--adopt", "--overwrite"]);
    downgrade_state(&lab, "");
    assert_ne!(push(&lab, &[]), DEFAULT_DIRECTORY);
    enter_project(&mut lab, "first");
    assert_eq!(push(&lab, &["--overwrite"]), DEFAULT_DIRECTORY);
}

/// Pushes the projects `first` and then `second` to one directory, as version 1ca64c4 did, and stays in `second`.
fn create_lab_with_shared_directory() -> Lab {
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    save_checkpoint(&lab, "first");
    enter_project(&mut lab, "second");
    push(&lab, &["--adopt", "--overwrite"]);
    downgrade_state(&lab, "");
    lab
}

#[test]
fn pulls_and_runs_avoid_a_released_directory_of_another_project() {
    let mut lab = create_lab_with_shared_directory();
    // The first writer claims the directory at the end of the first iteration.
    for _ in 0..2 {
        enter_project(&mut lab, "second");
        assert_refused(&lab, &["pull", "--on", "dev", "checkpoints"]);
        assert_eq!(lab.run("pwd").stdout.trim(), lab.sshd.home().display().to_string());
        enter_project(&mut lab, "first");
        assert_eq!(pull_checkpoint(&lab), "first");
        assert_eq!(lab.run("cat checkpoints/last.pt").stdout, "first");
        push(&lab, &["--overwrite"]);
    }
    enter_project(&mut lab, "second");
    assert_eq!(counts(&lab.transfer("pull", &["~/runward/app/checkpoints"])), "1 files");
}

#[test]
fn released_directory_stays_in_use_after_its_first_writer_is_deleted() {
    let lab = create_lab_with_shared_directory();
    fs::remove_dir_all(lab.path("first")).unwrap();
    assert_eq!(lab.run("cat name").stdout, "second");
    assert_eq!(push(&lab, &[]), DEFAULT_DIRECTORY);
}

#[test]
fn pull_detects_that_another_client_claimed_a_released_directory() {
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    save_checkpoint(&lab, "first");
    downgrade_state(&lab, "");
    let second_client = create_second_client(&lab);
    push(&second_client, &["--adopt"]);
    assert_refused(&lab, &["pull", "--on", "dev", "checkpoints"]);
    assert_eq!(lab.run("pwd").stdout.trim(), lab.sshd.home().display().to_string());
    assert_eq!(push(&lab, &["--adopt"]), DEFAULT_DIRECTORY);
    assert_eq!(pull_checkpoint(&lab), "first");
}

#[test]
fn first_use_of_a_suffixed_directory_reports_the_adopt_command() {
    const ADOPT_COMMAND: &str = "`runward push --on dev --to runward/app --adopt`";
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    save_checkpoint(&lab, "saved");
    for arguments in [
        &["push", "--on", "dev"][..],
        &["run", "--on", "dev", "--sync", "--", "true"],
        &["run", "--on", "dev", "--sync", "--detach", "--", "true"],
    ] {
        let new_client = create_second_client(&lab);
        let count_warnings = || new_client.cli(arguments).to_string().matches(ADOPT_COMMAND).count();
        assert_eq!(count_warnings(), 1, "{arguments:?}");
        push(&new_client, &[]);
        assert_eq!(count_warnings(), 0, "{arguments:?}");
        push(&new_client, &["--to", "runward/app", "--adopt"]);
        assert_eq!(pull_checkpoint(&new_client), "saved");
    }

    let new_client = create_second_client(&lab);
    let (_, screen) =
        new_client.terminal(&["run", "--on", "dev", "--sync", "--", "echo job output"]).finish();
    assert_eq!(screen.matches(ADOPT_COMMAND).count(), 1, "{screen}");
    assert!(screen.find(ADOPT_COMMAND) < screen.find("job output"), "{screen}");
}

#[test]
fn named_directory_of_another_project_requires_adopt() {
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    push(&lab, &["--to", "work/app"]);
    let second_client = create_second_client(&lab);
    let absolute_path = lab.sshd.home().join("work/app").display().to_string();
    enter_project(&mut lab, "second");
    lab.cli(&["init", "--remote", "work/app"]);
    assert_refused(&lab, &["run", "--on", "dev", "--sync", "--", "true"]);
    assert_refused(&lab, &["push", "--on", "dev", "--to", &absolute_path, "--overwrite"]);
    assert_refused(&second_client, &["push", "--on", "dev", "--to", "work/app", "--dry-run"]);
    assert_eq!(lab.on_node("work/app/name"), "first");

    let adopted = second_client
        .mcp()
        .call("push_files", json!({ "target": "dev", "remote": "work/app", "adopt": true }));
    assert_eq!(counts(&adopted["transfer"]), "2 unchanged");
    enter_project(&mut lab, "first");
    assert_eq!([push(&lab, &[]), push(&second_client, &[])], ["~/work/app"; 2]);
}

#[test]
fn clones_share_a_named_directory_but_not_the_default() {
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    lab.commit();
    lab.shell("git remote add origin git@example.com:team/app.git");
    push(&lab, &[]);
    push(&lab, &["--to", "work/app"]);
    lab.shell(
        "git clone -q . ~/clone/app; git -C ~/clone/app remote set-url origin https://example.com/team/app",
    );
    lab.current = lab.path("clone/app");
    assert_ne!(push(&lab, &[]), DEFAULT_DIRECTORY);
    assert_eq!(push(&lab, &["--to", "work/app"]), "~/work/app");
}

#[test]
fn moved_or_recreated_project_keeps_its_directory() {
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    save_checkpoint(&lab, "saved");
    fs::rename(lab.path("first"), lab.path("moved")).unwrap();
    enter_project(&mut lab, "moved");
    lab.shell("printf edited >name");
    assert_eq!(push(&lab, &[]), DEFAULT_DIRECTORY);
    assert_eq!(lab.on_node("runward/app/name"), "edited");

    lab.shell("cp -r ~/moved ~/copy; rm -r ~/moved; mv ~/copy ~/moved");
    assert_eq!(push(&lab, &[]), DEFAULT_DIRECTORY);
    assert_eq!(pull_checkpoint(&lab), "saved");
    enter_project(&mut lab, "first");
    assert_ne!(push(&lab, &[]), DEFAULT_DIRECTORY);
}

/// Runs `command` on `dev` with `options`, and returns the run's id.
#[track_caller]
fn finish_run(lab: &Lab, options: &[&str], command: &str) -> String {
    let run = lab.json(&[&["run", "--on", "dev"], options, &["--", command]].concat());
    assert_eq!(run["exit_code"], 0, "{run}");
    text(&run["run_id"]).into()
}

#[test]
fn renamed_project_is_recognised_before_its_next_push() {
    for is_released_state in [false, true] {
        let mut lab = Lab::default();
        enter_project(&mut lab, "first");
        let run_id = finish_run(&lab, &["--sync"], "printf output >result");
        if is_released_state {
            downgrade_state(&lab, "");
            lab.run("true");
        }
        lab.shell("mv ~/first/app ~/first/renamed");
        lab.current = lab.path("first/renamed");
        assert_eq!(lab.run("cat name; printf saved >log").stdout, "first");
        lab.transfer("pull", &["log"]);
        assert_eq!(lab.shell("cat log"), "saved");
        if !is_released_state {
            lab.transfer("pull", &["--run", &run_id]);
            assert_eq!(lab.shell("cat result"), "output");
        }
    }
}

#[test]
fn different_project_at_a_reused_path_gets_neither_the_directory_nor_the_outputs() {
    for has_git in [true, false] {
        let mut lab = Lab::default();
        enter_project(&mut lab, "first");
        if has_git {
            lab.commit();
        }
        let run_ids = [
            finish_run(&lab, &["--sync"], "printf 1 >from_snapshot"),
            finish_run(&lab, &[], "printf 2 >from_directory"),
        ];
        lab.shell("mv ~/first/app ~/first/old; mkdir ~/first/app; printf other >~/first/app/name");
        if has_git {
            lab.commit();
        }
        let assert_pulls_are_refused = |lab: &Lab| {
            for run_id in &run_ids {
                assert_has(lab.cli(&["pull", "--run", run_id]), "was moved or deleted");
            }
        };
        assert_pulls_are_refused(&lab);
        assert!(!lab.run("pwd").stdout.contains("runward/app"));
        assert!(push(&lab, &["--delete"]).starts_with("~/runward/app-"));
        assert_pulls_are_refused(&lab);
        assert_eq!(lab.on_node("runward/app/name"), "first");

        lab.current = lab.path("first/old");
        for run_id in &run_ids {
            lab.transfer("pull", &["--run", run_id]);
        }
        assert_eq!(lab.shell("cat from_snapshot from_directory; ls ../app"), "12name\n");
        lab.shell("printf edited >name");
        assert_eq!(push(&lab, &[]), DEFAULT_DIRECTORY);
    }
}

#[test]
fn new_clone_at_the_same_path_keeps_the_directory_and_the_outputs() {
    for has_origin in [true, false] {
        let mut lab = Lab::default();
        enter_project(&mut lab, "first");
        lab.commit();
        if has_origin {
            lab.shell("git remote add origin file://$HOME/origin.git");
        }
        let run_id = finish_run(&lab, &["--sync"], "printf output >result");
        let clone_options = if has_origin { "--depth 1" } else { "" };
        lab.shell(&format!(
            "printf edited >name; git commit -qam edit; git clone -q --bare . ~/origin.git
             cd ..; rm -rf app; git clone -q {clone_options} file://$HOME/origin.git app"
        ));
        lab.transfer("pull", &["--run", &run_id]);
        assert_eq!(lab.shell("cat result"), "output");
        assert_eq!(push(&lab, &[]), DEFAULT_DIRECTORY);
        assert_eq!(lab.on_node("runward/app/name"), "edited");
    }
}

#[test]
fn clones_share_a_named_directory_if_the_origin_was_added_after_the_first_push() {
    let mut lab = Lab::default();
    enter_project(&mut lab, "first");
    lab.commit();
    push(&lab, &["--to", "work/one"]);
    push(&lab, &["--to", "work/two"]);
    lab.shell("git remote add origin git@example.com:team/app.git; mkdir ~/clone; cp -r . ~/clone/app");
    lab.current = lab.path("clone/app");
    assert_eq!(push(&lab, &["--to", "work/two"]), "~/work/two");

    let second_client = create_second_client(&lab);
    enter_project(&mut lab, "first");
    for _ in 0..2 {
        push(&lab, &["--to", "work/one"]);
    }
    assert_eq!(lab.on_node("work/one/.runward/owners").lines().count(), 2);
    assert_eq!(push(&second_client, &["--to", "work/one"]), "~/work/one");
}

#[test]
fn different_project_at_a_reused_path_inside_one_repository_gets_a_separate_directory() {
    let mut lab = Lab::default();
    lab.shell("git init -q ~/first; git -C ~/first remote add origin git@example.com:team/all.git");
    enter_project(&mut lab, "first");
    push(&lab, &[]);
    lab.shell("cd ..; mv app old; mkdir app; cp old/runward.toml app; printf other >app/name");
    assert_ne!(push(&lab, &[]), DEFAULT_DIRECTORY);
    lab.current = lab.path("first/old");
    assert_eq!(push(&lab, &[]), DEFAULT_DIRECTORY);
}
