//! Writes the archive for a release:
//!
//! ```sh
//! RUNWARD_FIXTURE_NAME=1.2.0 RUNWARD_FIXTURE_BINARY=/usr/bin/runward scripts/test --ignored write_fixture
//! ```

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use jiff::Timestamp;
use runward_tests::{Lab, MODEL_KEY, built, is_isolated, rerun_isolated, source, stdout_of, until};

use super::{API_TOKEN, FixtureIndex, INDEX_PATH, KEYED_REQUEST, get_archive_directory};
use crate::{await_file, text};

const CONFIG: &str = "
[nodes.dev]
ssh = 'node'
tier = 'dev'
[nodes.prod]
ssh = 'node'
[secrets.API_TOKEN]
targets = ['dev', 'prod']
[credentials.local]
url = 'http://127.0.0.1:1/v1'
secret = 'MODEL_KEY'
[delegate]
model = 'local/none'
[workers.plain]
program = 'sh'
arguments = ['worker.sh']
[apps.shop.staging]
nodes = ['dev']
production = false
listen = '127.0.0.1:8001'
[apps.shop.canary]
nodes = ['dev']
production = false
listen = '127.0.0.1:8002'
[apps.shop.production]
nodes = ['prod']
listen = '127.0.0.1:8003'
";

/// The build and the smoke check each log their start, and block while a file exists in the node's home.
const MANIFEST: &str = "[app]
name = 'shop'
build = 'echo >>~/builds; while test -e ~/block-build; do sleep 0.02; done'
start = 'exec sh serve.sh'
health = '/version'
smoke = ['echo >>~/smoke-checks; while test -e ~/block-smoke; do sleep 0.02; done']
";

const SERVER_SCRIPT: &str = r#"! grep -q crash version || exit 1
mkdir -p "$DATA_DIR/site"
echo "$(cat version) $GREETING $API_TOKEN" >"$DATA_DIR/site/version"
exec busybox httpd -f -p "$HOST:$PORT" -h "$DATA_DIR/site"
"#;

#[test]
#[ignore = "writes a new archive, once for each release"]
fn write_fixture() {
    if is_isolated() {
        return create_unfinished_work();
    }
    let name = std::env::var("RUNWARD_FIXTURE_NAME").unwrap();
    let archive = get_archive_directory().join(format!("{name}.tar.gz"));
    assert!(!archive.exists(), "{} exists, and a released archive is never replaced", archive.display());
    let binary = std::env::var_os("RUNWARD_FIXTURE_BINARY").map_or_else(|| built("runward"), PathBuf::from);
    let directory = tempfile::tempdir().unwrap();
    let image = directory.path().join("state.ext4");
    // The image is sparse, so its size only keeps limits on free space from applying.
    fs::File::create(&image).unwrap().set_len(16 << 30).unwrap();
    let options = "-q -m 0 -N 8192 -O ^has_journal,^resize_inode,sparse_super2 -E num_backup_sb=0";
    stdout_of(Command::new("/sbin/mkfs.ext4").args(options.split(' ')).arg(&image));
    rerun_isolated(&image, &binary);

    let mut tar = Command::new("tar");
    tar.args(["--create", "--sparse", "--gzip", "--numeric-owner", "--file"]).arg(&archive);
    stdout_of(tar.arg("--directory").arg(directory.path()).arg("state.ext4"));
    let contents = stdout_of(Command::new("gzip").arg("-dc").arg(&archive));
    for local_path in [source(""), binary, directory.path().into()] {
        assert!(!contents.contains(local_path.to_str().unwrap()), "the archive has {}", local_path.display());
    }
}

/// Makes a request that must result in `expected_state`, and returns its run id.
#[track_caller]
fn submit_request(lab: &Lab, arguments: &[&str], expected_state: &str) -> String {
    let run = lab.json(arguments);
    let run_id = run["run_id"].as_str().unwrap_or_else(|| panic!("{arguments:?}: {run:#}"));
    lab.await_field(run_id, "state", expected_state);
    run_id.into()
}

fn create_unfinished_work() {
    let lab = Lab::create_isolated();
    lab.trust(&lab.sshd.read("host_ed25519.pub"));
    lab.configure(CONFIG);
    lab.sshd.give_gpus(1);
    // The account's real table must not change.
    lab.sshd.install("crontab", "#!/bin/sh\nexit 1\n");
    lab.set_secret("MODEL_KEY", MODEL_KEY);
    lab.set_secret("API_TOKEN", API_TOKEN);
    lab.enrol();
    lab.append("input", "from stdin\n");
    lab.write(&[
        ("runward.toml", MANIFEST),
        ("serve.sh", SERVER_SCRIPT),
        ("version", "v1"),
        ("worker.sh", "echo worked >>worker.log"),
        ("modified.txt", "original\n"),
        ("deleted.txt", "original\n"),
        ("replaced/old.txt", "original\n"),
    ]);

    let [switching_deploy, building_deploy] = start_deploys(&lab);
    lab.transfer("push", &[]);
    let snapshot_run =
        submit_request(&lab, &["run", "--on", "dev", "--sync", "--", "echo trained >model.pt"], "succeeded");
    let changed_session = lab.session(&[]);
    let edits = "echo edited >modified.txt; rm deleted.txt; rm -r replaced; mkdir replaced; echo new >replaced/new.txt";
    assert_eq!(lab.within(&changed_session, edits).code, 0);
    let (delegation, delegation_tmp) = start_delegation(&lab);

    let job_command = "echo $CUDA_VISIBLE_DEVICES | tee -a ~/gpu-starts";
    let running_job = lab.start_with("--on dev --gpus 1", &await_file("finish-job"));
    let queued_job = lab.start_with("--on dev --gpus 1", job_command);
    until("the job is in the node's queue", || lab.events(&queued_job).contains(&"enqueued".into()));

    lab.signed(&["grant", "add", "--on", "prod", "--count", "2", "touch granted*"]);
    submit_request(&lab, &["run", "--on", "prod", "--cwd", "~", "--", "touch granted-1"], "succeeded");
    let submit_pending = |arguments: &[&str]| submit_request(&lab, arguments, "awaiting_approval");
    let pending_command = submit_pending(&KEYED_REQUEST);
    let pending_push = submit_pending(&["push", "--on", "prod", "--to", "~/approved-push", "-d", "replaced"]);
    let pending_deploy = submit_pending(&["deploy", "production", "-d", "-e", "GREETING=production"]);
    let approved_job = submit_pending(&["run", "--on", "prod", "--gpus", "1", "-d", "--", job_command]);
    lab.link.cut();
    lab.approve(&approved_job);
    lab.await_field(&approved_job, "state", "queued");
    lab.cli(&["daemon", "stop"]);

    // An image has no processes, so the commands that are in flight finish here, unseen by the daemon.
    lab.signal("finish-job");
    fs::write(delegation_tmp.join("finish-check"), "").unwrap();
    lab.shell("rm ~/node/home/block-build ~/node/home/block-smoke");
    let find_records = "find ~/node/home/.runward ~/runward/state/sandbox -path '*/runs/*/record'";
    until("all commands have finished", || {
        lab.shell(&format!("{find_records} -exec grep -L ^done {{}} + || true")).is_empty()
    });
    lab.shell(&format!(
        "{find_records} -exec sed -i \"s/$(cat /proc/sys/kernel/random/boot_id)/an-earlier-boot/\" {{}} +"
    ));
    lab.shell("cd ~/node/home/.runward/boots; mv ./* an-earlier-boot");

    let index = FixtureIndex {
        stopped_at: Timestamp::now(),
        pending_command,
        pending_push,
        pending_deploy,
        approved_job,
        running_job,
        queued_job,
        building_deploy,
        switching_deploy,
        delegation,
        changed_session,
        snapshot_run,
    };
    fs::write(INDEX_PATH, serde_json::to_vec_pretty(&index).unwrap()).unwrap();
    // Dropping the lab would close its sessions. Its processes end with the PID namespace.
    std::mem::forget(lab);
}

/// Makes `v1` live in `staging`. Then blocks a deploy of `v1` to `canary` in its smoke check, and a deploy of `v2` to
/// `staging` in its build.
fn start_deploys(lab: &Lab) -> [String; 2] {
    submit_request(
        lab,
        &["deploy", "staging", "-e", "GREETING=staging", "--secret", "API_TOKEN"],
        "succeeded",
    );
    lab.signal("block-smoke");
    let switching_deploy =
        submit_request(lab, &["deploy", "canary", "-d", "-e", "GREETING=canary"], "running");
    until("the smoke check has started", || lab.on_node("smoke-checks").len() == 2);
    lab.signal("block-build");
    lab.write(&[("version", "v2")]);
    let building_deploy = submit_request(lab, &["deploy", "staging", "-d"], "running");
    until("the build has started", || lab.on_node("builds").len() == 3);
    [switching_deploy, building_deploy]
}

/// Blocks a delegation in its first check. Returns its run id, and its sandbox's `/tmp` on the host.
fn start_delegation(lab: &Lab) -> (String, PathBuf) {
    let run = lab.json(&[
        "delegate",
        "Append to worker.log",
        "--detach",
        "--worker",
        "plain",
        "--check",
        "echo >>/tmp/check-starts; until test -e /tmp/finish-check; do sleep 0.02; done",
        "--check",
        "test $(cat worker.log /tmp/check-starts | wc -l) = 2",
    ]);
    let tmp_directory = lab.home.join("state/sandbox/sessions").join(text(&run["session_id"])).join("tmp");
    until("the first check has started", || tmp_directory.join("check-starts").exists());
    (text(&run["run_id"]).into(), tmp_directory)
}
