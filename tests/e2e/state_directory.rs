//! `state_dir` moves a node's run directories and GPU queue out of the home directory.

use std::fs;
use std::time::Duration;

use runward_tests::{Cluster, Lab, cannot_run};

use crate::faults::small_disk;
use crate::{assert_has, await_file};

fn set_state_directory(lab: &Lab, directory: &str) {
    lab.reconfigure("tier = 'dev'", &format!("tier = 'dev'\nstate_dir = \"{directory}\""));
}

#[test]
fn node_with_read_only_home_works_with_state_dir() {
    let Some(_) = small_disk("1m") else { return };
    let mount = "mount --bind -o ro \"$HOME\" \"$HOME\" && cd && exec sh";
    let lab = Lab::with(&format!("ForceCommand exec unshare -Urm sh -c '{mount}'"), Duration::ZERO);
    lab.sshd.give_gpus(1);
    lab.append("node/home/.bash_profile", "conda() { echo conda $1; }");
    assert_has(lab.run("true"), "state_dir");

    let directory = lab.path("node/scratch space/it's `mine`");
    set_state_directory(&lab, directory.to_str().unwrap());
    let first_id = lab.start_with("--on dev --gpus 1", &await_file("go"));
    let second_id = lab.start_with("--on dev --gpus 1", "conda list; echo $CUDA_VISIBLE_DEVICES");
    assert_eq!(lab.json(&["show", &second_id])["state"], "queued");
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", &first_id, &second_id]).stdout, "conda list\n0\n");
    assert!(directory.join("runs").join(&second_id).exists());
    lab.cli(&["gc", "--older-than", "0s"]);
    assert!(!directory.join("runs").join(&second_id).exists());
}

#[test]
fn runs_and_leases_survive_changes_of_state_dir() {
    let lab = Lab::with_gpus(1);
    let command = format!("echo before; {}; echo after", await_file("go"));
    let first_id = lab.start_with("--on dev --gpus 1", &command);
    set_state_directory(&lab, "~/first");
    let second_id = lab.start(&command);
    let stopped_id = lab.start("sleep 600");
    lab.cli(&["daemon", "stop"]);
    lab.reconfigure("~/first", "~/second");
    assert_eq!(lab.json(&["show", &first_id])["state"], "running");
    let queued_id = lab.start_with("--on dev --gpus 1", "echo queued");
    assert_eq!(lab.json(&["show", &queued_id])["state"], "queued");
    assert_eq!(lab.json(&["stop", &stopped_id])["state"], "stopped");
    lab.signal("go");
    assert_eq!(
        lab.cli(&["wait", &first_id, &second_id, &queued_id]).stdout,
        "before\nafter\n".repeat(2) + "queued\n"
    );

    lab.cli(&["gc", "--older-than", "0s"]);
    for directory in [".runward", "first", "second"] {
        let runs = fs::read_dir(lab.sshd.home().join(directory).join("runs")).unwrap();
        assert!(!runs.flatten().any(|run| run.path().join("record").exists()), "{directory}");
    }
}

#[test]
fn slurm_job_writes_to_state_dir() {
    let Some(cluster) = Cluster::start("", false) else { return };
    let lab = &cluster.lab;
    set_state_directory(lab, lab.path("node/scratch space").to_str().unwrap());
    let run_id = lab.start_with("--on dev --cpus 1", "echo ${SLURM_JOB_ID:+job}");
    assert_eq!(lab.cli(&["wait", &run_id]).stdout, "job\n");
    assert!(!lab.sshd.home().join(".runward/runs").join(run_id).exists());
}

#[test]
fn state_dir_of_another_account_is_refused() {
    if !rustix::process::getuid().is_root() {
        return cannot_run("it needs root to change a directory's owner");
    }
    let lab = Lab::default();
    lab.shell("mkdir -m 777 node/shared; chown 12345 node/shared");
    set_state_directory(&lab, lab.path("node/shared").to_str().unwrap());
    assert_has(lab.run("true"), "belongs to another account");
    lab.reconfigure(lab.path("node/shared").to_str().unwrap(), "relative/path");
    assert_has(lab.run("true"), "absolute path");
}
