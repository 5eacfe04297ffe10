//! Jobs on a real Slurm behind sshd. Its GPUs are device files.

use runward_tests::{Cluster, Lab, Sshd, eventually, until};
use serde_json::{Value, json};

use crate::{assert_has, await_file, text};

const BOTH_CARDS: &str = "--on dev --gpus 2";
/// Slurm forgets a job this soon after its end, and not only after five minutes.
const FORGETFUL: &str = "MinJobAge=2";

fn job(lab: &Lab, id: &str) -> Value {
    eventually("it has a job", || Some(lab.json(&["show", id])["slurm_job"].take()).filter(Value::is_u64))
}

fn await_wait(lab: &Lab, id: &str, reason: &str) {
    until(reason, || lab.json(&["show", id])["waits_for"].as_str().is_some_and(|wait| wait.contains(reason)));
}

fn start_sleeper(lab: &Lab, options: &str) -> String {
    // Like a job that saves a checkpoint, it takes TERM in good grace. Slurm may signal its child first.
    let id = lab.start_with(options, "trap 'echo saved; exit 0' TERM; echo up; sleep 600 & wait; sleep 1");
    lab.await_field(&id, "stdout", "up\n");
    id
}

/// Puts a script in front of one of Slurm's programs.
fn intercept(lab: &Lab, program: &str, script: &str) {
    lab.sshd.install(program, &format!("#!/bin/sh\nreal=/usr/bin/{program}\n{script}"));
}

#[test]
fn a_job_gets_what_it_asks_for_and_only_short_commands_run_on_the_login_node() {
    let Some(Cluster { lab, .. }) = &Cluster::start("", false) else { return };
    lab.configure("[secrets.TOKEN]\ntargets = ['dev']\n");
    lab.set_secret("TOKEN", "made-up-token");
    lab.append("input", "from stdin\n");
    let line = "echo $CUDA_VISIBLE_DEVICES $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_JOB_PARTITION \"$ODD\" $PWD $TOKEN\r\n\
                cat; squeue -hj $SLURM_JOB_ID -o %l; srun printenv SLURMD_NODENAME | sort; echo warned >&2; sleep 600 & exit 3";
    let options = "run --on dev --gpus 1 --gpu-model fake --cpus 2 --memory 1G --timeout 90s --partition wide --nodes 2 --cwd /usr --secret TOKEN --stdin input";
    let arguments: Vec<_> =
        options.split(' ').chain(["--env", "ODD=it's $a", "--json", "--", line]).collect();
    let run = lab.cli(&arguments).json();
    let expected = "0 2 1024 wide it's $a /usr *************\nfrom stdin\n2:00\na\nb\n";
    assert_eq!(
        json!([run["state"], run["exit_code"], run["stdout"], run["stderr"]]),
        json!(["failed", 3, expected, "warned\n"])
    );
    assert_has(&run["summary"], "Failed on dev (Slurm job 1 on a,b)");
    assert_eq!(lab.shell("grep -rl made-up-token node/home || true"), "");
    assert_eq!(lab.evidence(text(&run["run_id"]))[0]["job"]["batch"]["nodes"], 2);

    let short = lab.json(&["run", "--on", "dev", "--", "echo job $SLURM_JOB_ID"]);
    assert_eq!(
        (text(&short["stdout"]), &lab.json(&["show", text(&short["run_id"])])["details"]["timeout_seconds"]),
        ("job\n", &json!(600))
    );
    assert_eq!(lab.cli(&["wait", &lab.start("echo job $SLURM_JOB_ID")]).stdout, "job 2\n");
    let long = lab.mcp().call(
        "run_command",
        json!({ "target": "dev", "command": "echo job $SLURM_JOB_ID", "timeout_seconds": 601 }),
    );
    assert_eq!(long["stdout"], "job 3\n");
    let main = &lab.json(&["node", "ls"])["items"][0]["partitions"][0];
    assert_eq!(
        json!([main["partition"], main["default"], main["gres"], main["time_limit_seconds"]]),
        json!(["main", true, "gpu:fake:2", 7200])
    );
    assert_has(lab.cli(&["doctor", "dev"]), "its controller answers");
}

#[test]
fn what_the_cluster_can_never_give_is_refused_at_once() {
    let Some(Cluster { lab, .. }) = &Cluster::start("", false) else { return };
    for (options, cause) in [
        ("--gpus 3", "Requested node configuration is not available"),
        ("--gpus 1 --gpu-model a100", "Requested node configuration is not available"),
        ("--partition none", "invalid partition"),
        ("--timeout 3h", "for the reason Partition"),
        ("--nodes 2", "for the reason Partition"),
    ] {
        let run = lab.submit(&format!("--on dev {options}"), "touch ran");
        assert!(run["state"] == "failed" && text(&run["summary"]).contains(cause), "{run}");
    }
    assert_eq!(lab.over_ssh("squeue -h"), "");
    let sshd = Sshd::start(&lab.path("box"), "");
    sshd.give_gpus(1);
    lab.add_node("box", &sshd, sshd.port, "tier = 'dev'");
    let picks = ["--gpu-model A100", "--gpu-model A100", ""]
        .map(|model| lab.submit(&format!("--on auto --gpus 1 {model}"), "sleep 600"));
    assert_eq!(picks.each_ref().map(|run| text(&run["target"])), ["box", "box", "dev"]);
    lab.append("node/home/job.sh", "#!/bin/sh\n#SBATCH --gres=gpu:2\n");
    assert_has(&lab.submit("--on dev", "sh job.sh")["summary"], "#SBATCH lines");
    assert_has(&lab.submit("--on dev --env SBATCH_CONSTRAINT=none", "true")["summary"], "Invalid feature");
    // Machines that are only out of service come back.
    lab.over_ssh("scontrol update nodename=a state=drain reason=test");
    assert_eq!(lab.submit("--on dev --gpus 1", "true")["state"], "queued");
    assert_has(&lab.submit("--on dev --image x", "true")["error"]["fix"], "apptainer");
}

#[test]
fn pending_reasons_show_and_a_stop_withdraws_or_gives_its_grace() {
    let Some(Cluster { lab, .. }) = &Cluster::start("", false) else { return };
    // It takes longer than Slurm's own grace, and a second TERM would end it.
    let slow = lab.start_with(
        BOTH_CARDS,
        "srun bash -c \"trap 'trap - TERM; sleep 7; echo saved; exit' TERM; echo up; sleep 600 & wait\"",
    );
    lab.await_field(&slow, "stdout", "up\n");
    let [pending, stubborn] =
        ["touch ~/ran", "trap '' TERM; echo up; sleep 600"].map(|line| lab.start_with(BOTH_CARDS, line));
    await_wait(lab, &pending, "Slurm (Resources: it is next");
    await_wait(lab, &stubborn, "Priority");
    let stopped = lab.json(&["stop", &pending]);
    assert_eq!(
        json!([stopped["state"], stopped["gone"], stopped["exit_code"]]),
        json!(["stopped", true, null])
    );

    let stopped = lab.json(&["stop", &slow, "--grace", "20s"]);
    assert_eq!(json!([stopped["state"], stopped["gone"], stopped["notes"]]), json!(["stopped", true, null]));
    assert_eq!(lab.cli(&["logs", &slow]).stdout, "up\nsaved\n");
    lab.await_field(&stubborn, "stdout", "up\n");
    assert_eq!(lab.json(&["stop", &stubborn, "--force"])["exit_code"], 137);
    assert_eq!(lab.over_ssh("squeue -h; ls ran 2>/dev/null; true"), "");
}

#[test]
fn cancellation_and_preemption_show_as_what_they_are() {
    let Some(Cluster { lab, .. }) = &Cluster::start("", false) else { return };
    let (running, pending) = (start_sleeper(lab, BOTH_CARDS), lab.start_with(BOTH_CARDS, "true"));
    lab.over_ssh(&format!("scancel {}; scancel {}", job(lab, &pending), job(lab, &running)));
    for id in [&running, &pending] {
        assert_has(&lab.await_field(id, "state", "stopped")["summary"], "cancelled outside this runward");
    }
    assert_eq!(lab.cli(&["logs", &running]).stdout, "up\nsaved\n");

    let renamed = start_sleeper(lab, BOTH_CARDS);
    lab.over_ssh(&format!("scontrol update job={0} jobname=mine; scontrol suspend {0}", job(lab, &renamed)));
    until("it is suspended", || {
        text(&lab.json(&["show", &renamed])["summary"]).contains("Slurm has suspended it")
    });
    assert_eq!(
        (&lab.json(&["stop", &renamed, "--force"])["state"], &*lab.over_ssh("squeue -h")),
        (&json!("stopped"), "")
    );

    // It exits with 0, and runward has not heard of its end.
    let cancelled = start_sleeper(lab, BOTH_CARDS);
    let number = job(lab, &cancelled);
    lab.kill_daemon();
    lab.over_ssh(&format!("scancel {number}"));
    until("it is over", || lab.over_ssh("squeue -h").is_empty());
    let follower = lab.cli(&["run", "--on", "dev", "--after", &cancelled, "--", "echo ran"]);
    assert_eq!((follower.code, &*follower.stdout), (125, ""));

    let preempted = start_sleeper(lab, BOTH_CARDS);
    lab.over_ssh("sbatch -p urgent --gres=gpu:2 -o /dev/null --wrap true");
    assert_has(&lab.await_field(&preempted, "state", "stopped")["summary"], "Slurm preempted it");
    until("it is not requeued", || lab.over_ssh("squeue -h").is_empty());

    let failed = start_sleeper(lab, BOTH_CARDS);
    lab.over_ssh("scontrol update nodename=a state=down reason=test");
    assert_has(&lab.await_field(&failed, "state", "lost")["summary"], "its machine has failed");
}

#[test]
fn ends_are_known_after_slurm_has_forgotten_them() {
    let Some(Cluster { lab, .. }) = &Cluster::start(FORGETFUL, false) else { return };
    let [cancelled, late] = [(); 2].map(|()| start_sleeper(lab, "--on dev --gpus 1"));
    let never = lab.start_with(BOTH_CARDS, "true");
    let exited = lab.start(&format!("{}; echo done; exit 7", await_file("go")));
    let limited = lab.start_with("--on dev --timeout 2s", "sleep 600");
    let jobs = [&never, &cancelled, &late].map(|id| job(lab, id));
    lab.kill_daemon();
    lab.signal("go");
    lab.over_ssh(&format!(
        "scancel {}; scancel {}; scontrol update job={} endtime=now+1",
        jobs[0], jobs[1], jobs[2]
    ));
    // Slurm looks at time limits twice a minute, and clears out once.
    until("all have ended", || lab.over_ssh("squeue -h").is_empty());
    until("all are forgotten", || lab.over_ssh("scontrol reconfigure; sleep 1; squeue -ht all").is_empty());

    let outcome = lab.cli(&["wait", &exited]);
    assert_eq!((outcome.code, &*outcome.stdout), (7, "done\n"));
    assert_eq!([&late, &limited].map(|id| lab.cli(&["wait", id]).code), [124, 124]);
    assert_has(&lab.await_field(&cancelled, "state", "stopped")["summary"], "cancelled outside this runward");
    assert_has(
        &lab.await_field(&never, "state", "stopped")["summary"],
        "left Slurm's queue without starting",
    );
}

#[test]
fn with_accounting_the_account_is_charged_and_the_canceller_named() {
    let Some(Cluster { lab, .. }) = &Cluster::start(FORGETFUL, true) else { return };
    assert_has(&lab.submit("--on dev --account other", "true")["summary"], "Invalid account");
    let running = start_sleeper(lab, "--on dev --gpus 2 --account vision");
    assert_eq!(lab.over_ssh("squeue -ho %a"), "vision\n");
    let pending = lab.start_with(BOTH_CARDS, "true");
    let jobs = [&pending, &running].map(|id| job(lab, id));
    lab.kill_daemon();
    lab.over_ssh(&format!("scancel {}; scancel {}", jobs[0], jobs[1]));
    until("the accounts have them", || lab.over_ssh("sacct -nXPo state").matches("CANCELLED").count() == 2);
    for id in [&pending, &running] {
        assert_has(&lab.await_field(id, "state", "stopped")["summary"], "cancelled by the user with id 0");
    }
}

#[test]
fn a_job_starts_once_whatever_becomes_of_its_submission() {
    let Some(Cluster { lab, .. }) = &Cluster::start("", false) else { return };
    let count = "echo once >>~/count";
    intercept(lab, "sbatch", &format!("$real \"$@\"; touch ~/submitted; {}", await_file("answer")));
    assert_eq!(lab.run("true").code, 0);
    let mut client = lab.spawn(&["run", "--on", "dev", "--cpus", "1", "--", count]);
    until("it is submitted", || lab.sshd.home().join("submitted").exists());
    lab.link.cut();
    lab.kill_daemon();
    lab.link.restore();
    lab.signal("answer");
    assert!(client.wait().unwrap().success());
    assert_eq!((&*lab.on_node("count"), &*lab.over_ssh("squeue -ht all -o %i")), ("once\n", "1\n"));

    // The controller takes it, and its answer is lost.
    intercept(
        lab,
        "sbatch",
        "$real --hold \"$@\" >/dev/null; echo 'sbatch: error: Socket timed out on send/recv operation'; exit 1",
    );
    assert_has(&lab.submit("--on dev", count)["summary"], "Socket timed out");
    lab.over_ssh("scontrol release 2; true");
    until("the job is over", || lab.over_ssh("squeue -h").is_empty());
    assert_eq!(lab.on_node("count"), "once\n");
}

#[test]
fn slurm_waits_for_earlier_jobs_and_is_asked_once_for_all() {
    let Some(Cluster { lab, .. }) = &Cluster::start("", false) else { return };
    intercept(lab, "squeue", "case $* in *--states=all*) echo >>~/polls; esac; exec $real \"$@\"");
    let began = std::time::Instant::now();
    let [good, bad] =
        ["echo first >>~/order", "exit 1"].map(|end| lab.start(&format!("{}; {end}", await_file("go"))));
    let followers: Vec<_> =
        (0..10).map(|_| lab.start_with(&format!("--on dev --after {good}"), "echo next >>~/order")).collect();
    let orphan = lab.start_with(&format!("--on dev --after {bad}"), "echo never >>~/order");
    await_wait(lab, &followers[9], "Dependency");
    assert!(lab.on_node("polls").len() as u64 <= began.elapsed().as_secs() + 2);
    lab.kill_daemon();
    lab.signal("go");
    until("all have run", || lab.over_ssh("/usr/bin/squeue -h").is_empty());
    assert_eq!(lab.on_node("order"), format!("first\n{}", "next\n".repeat(10)));
    assert_has(&lab.await_field(&orphan, "state", "failed")["summary"], "did not succeed");
}

#[test]
fn job_that_violates_an_accounting_limit_fails_with_the_reason() {
    let Some(Cluster { lab, .. }) = &Cluster::start("", true) else { return };
    lab.over_ssh(
        "sacctmgr -i add qos gpuonly MinTRESPerJob=gres/gpu=1 && sacctmgr -i add qos small MaxTRESPU=gres/gpu=1 && \
         sacctmgr -i modify user root set qos=normal,gpuonly,small && sacctmgr -i modify account vision set GrpTRES=cpu=1 && \
         scontrol update partition=wide MaxMemPerNode=500 && scontrol update partition=urgent AllowQos=small",
    );
    let expected_reasons = [
        ("--env SBATCH_QOS=gpuonly", "QOSMinGRES"),
        ("--env SBATCH_QOS=small --gpus 2", "QOSMaxGRESPerUser"),
        ("--account vision --cpus 2", "AssocGrpCpuLimit"),
        ("--partition wide --memory 1G", "MaxMemPerLimit"),
        ("--partition urgent", "not permitted to use this partition"),
    ];
    let run_ids =
        expected_reasons.map(|(options, _)| lab.start_with(&format!("--on dev {options}"), "touch ran"));
    for (run_id, (_, reason)) in run_ids.iter().zip(expected_reasons) {
        assert_has(&lab.await_field(run_id, "state", "failed")["summary"], reason);
    }
    assert_eq!(lab.over_ssh("squeue -h"), "");
    assert!(!lab.sshd.home().join("ran").exists());

    // The same reason resolves when the request alone is within the limit.
    let options = "--on dev --env SBATCH_QOS=small --gpus 1";
    let first = lab.start_with(options, &await_file("go"));
    lab.await_field(&first, "state", "running");
    let second = lab.start_with(options, "true");
    await_wait(lab, &second, "QOSMaxGRESPerUser");
    lab.signal("go");
    lab.await_field(&second, "state", "succeeded");
}

#[test]
fn pending_job_fails_when_a_permanent_reason_appears_later() {
    let Some(Cluster { lab, .. }) = &Cluster::start("", false) else { return };
    lab.over_ssh("scontrol update nodename=a state=drain reason=test");
    let run_id = lab.start_with("--on dev --timeout 1h", "true");
    let dependent = lab.start_with(&format!("--on dev --after {run_id}"), "true");
    assert_eq!(lab.json(&["show", &run_id])["state"], "queued");
    lab.over_ssh("scontrol update partition=main MaxTime=30");
    assert_has(&lab.await_field(&run_id, "state", "failed")["summary"], "PartitionTimeLimit");
    lab.await_field(&dependent, "state", "failed");
}

#[test]
fn partition_node_limit_stays_queued_while_nodes_are_drained() {
    let Some(Cluster { lab, .. }) = &Cluster::start("", false) else { return };
    // squeue(1) documents this reason for drained nodes. The installed version reports them in other words.
    intercept(
        lab,
        "squeue",
        "$real \"$@\" | sed 's/\\(Nodes required\\|ReqNodeNotAvail\\|Resources\\).*/PartitionNodeLimit/'",
    );
    lab.over_ssh("scontrol update nodename=b state=drain reason=test");
    let run_id = lab.start_with("--on dev --partition wide --nodes 2", "true");
    await_wait(lab, &run_id, "PartitionNodeLimit");
    lab.over_ssh("scontrol update nodename=b state=resume");
    lab.await_field(&run_id, "state", "succeeded");
}

#[test]
fn job_on_the_cluster_of_sbatch_clusters_is_followed_and_stopped() {
    let Some(cluster) = &Cluster::start("", true) else { return };
    let lab = &cluster.lab;
    cluster.start_second_cluster();
    // It gets the same number as the first job of the other cluster.
    lab.over_ssh("sbatch --hold -o /dev/null --wrap true");
    lab.reconfigure("scheduler = 'slurm'", "scheduler = 'slurm'\nsetup = 'export SBATCH_CLUSTERS=other'");
    let running = start_sleeper(lab, BOTH_CARDS);
    let dependent = lab.start_with(&format!("--on dev --after {running}"), "true");
    await_wait(lab, &dependent, "Dependency");
    assert_eq!(lab.json(&["show", &running])["state"], "running");
    for run_id in [&dependent, &running] {
        let stopped = lab.json(&["stop", run_id]);
        assert_eq!(json!([stopped["state"], stopped["gone"]]), json!(["stopped", true]));
    }
    assert_eq!(lab.cli(&["logs", &running]).stdout, "up\nsaved\n");
    assert_eq!(
        lab.over_ssh("squeue -h -M other -o 'job %i' | grep job; squeue -h -o '%i %T'"),
        "1 PENDING\n"
    );
}

#[test]
fn jobs_that_end_together_are_finalized_with_one_sacct() {
    let Some(Cluster { lab, .. }) = &Cluster::start("", false) else { return };
    intercept(lab, "sacct", "echo \"$*\" >>~/sacct-calls; exec $real \"$@\"");
    lab.over_ssh("scontrol update nodename=a state=drain reason=test");
    let run_ids: Vec<_> = (0..8).map(|_| lab.start("true")).collect();
    lab.over_ssh("scancel --me");
    for run_id in &run_ids {
        lab.await_field(run_id, "state", "stopped");
    }
    // A poll can fall between the cancellations of one scancel.
    assert!((1..=2).contains(&lab.on_node("sacct-calls").lines().count()), "{}", lab.on_node("sacct-calls"));
}
