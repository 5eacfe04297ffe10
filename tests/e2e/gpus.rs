//! A node's cards: the inventory, leases and the queue. `nvidia-smi` and `rocm-smi` are scripted.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use runward_tests::{Lab, is_alive, kill, until};
use serde_json::{Value, json};

use crate::{assert_has, await_file, text};

const ONE: &str = "--on dev --gpus 1";

fn inventory(lab: &Lab) -> Value {
    lab.json(&["node", "ls"])["items"][0].take()
}

/// Notes that `name` has started on its cards, and holds them until the file `name` is there.
fn hold(name: &str) -> String {
    format!("echo {name} $CUDA_VISIBLE_DEVICES >>~/started; {}", await_file(name))
}

fn await_started(lab: &Lab, expected: &str) {
    until(expected, || lab.on_node("started").lines().count() >= expected.lines().count());
    assert_eq!(lab.on_node("started"), expected);
}

#[test]
fn the_inventory_shows_each_card_s_holder_and_leaves_unknown_what_is() {
    let lab = Lab::with_gpus(0);
    lab.sshd.script_gpus(
        "cards",
        "0, GPU-0, 81920, 30000, 97, NVIDIA A100-SXM4-80GB\n1, GPU-1, 81920, 1500, 50, NVIDIA A100-SXM4-80GB\n\
         2, GPU-2, 81920, 4, 0, NVIDIA A100-SXM4-80GB\n3, GPU-3, [Insufficient Permissions], [N/A], [N/A], NVIDIA GB10\n",
    );
    let stranger = std::process::id();
    lab.sshd.script_gpus("apps", &format!("GPU-0, {stranger}, /opt/bin/python3 --secret\n"));
    let id = lab.start_with(ONE, &hold("a"));
    await_started(&lab, "a 2\n");

    let node = inventory(&lab);
    let holders: Vec<_> =
        (0..4).map(|card| ["free", "run_id", "strangers"].map(|key| &node["gpus"][card][key])).collect();
    let user = lab.over_ssh("id -un");
    let expected = json!([
        [false, null, [format!("python3 of {} (pid {stranger})", user.trim())]],
        [false, null, ["someone whose process cannot be seen"]],
        [false, id, null],
        [true, null, null]
    ]);
    assert_eq!(json!(holders), expected);
    let figures = |card: usize| {
        json!(["memory_bytes", "used_bytes", "use_percent"].map(|key| &node["gpus"][card][key]))
    };
    assert_eq!(
        (figures(0), figures(3)),
        (json!([80u64 << 30, 30000u64 << 20, 97]), json!([null, null, null]))
    );
    assert!(
        node["load"].is_f64()
            && node["cpus"].as_u64() > Some(0)
            && node["disk_free_bytes"].as_u64() > Some(0)
    );
    assert_eq!(lab.mcp().call("list_targets", json!({}))["items"][0]["gpus"], node["gpus"]);
    let table = lab.cli(&["node", "ls"]).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        &table,
        &format!("dev 2 NVIDIA A100-SXM4-80GB 4M/80G 0% run {id} dev 3 NVIDIA GB10 ?/? ? free"),
    );
}

#[test]
fn amd_cards_are_listed_and_leased() {
    let lab = Lab::default();
    let printed = "device,Unique ID,GPU use (%),VRAM Total Memory (B),VRAM Total Used Memory (B),Card Series,Card Model\n\
                   card0,N/A,0,536870912,1000000,Raphael,0x164e\ncard1,0x77,90,206141652992,99000000000,AMD Instinct MI300X,0x74a1\n\
                   card2,0x9f3c0a1b2c3d4e5,0,206141652992,298119168,AMD Instinct MI300X,0x74a1\n";
    lab.sshd.install("rocm-smi", &format!("#!/bin/sh\necho 'WARNING: low power' >&2; printf %s '{printed}'"));
    let gpus = inventory(&lab)["gpus"].take();
    assert_eq!(
        json!([gpus[1]["model"], gpus[1]["use_percent"], gpus[1]["free"]]),
        json!(["AMD Instinct MI300X", 90, false])
    );
    let outcome = lab.cli(&["run", "--on", "dev", "--gpus", "1", "--", "echo $ROCR_VISIBLE_DEVICES"]);
    assert_eq!(outcome.stdout, "GPU-09f3c0a1b2c3d4e5\n");
}

#[test]
fn runs_queue_in_order_and_start_with_no_client() {
    let lab = Lab::with_gpus(2);
    let first = lab.submit(ONE, &hold("a"));
    assert_eq!(json!([first["state"], first["gpus"]]), json!(["running", [0]]));
    let both = lab.submit("--on dev --gpus 2", &hold("b"));
    assert_has(&both["summary"], "Queued on dev, waiting for 2 GPUs, at position 1.");
    // A card is free, and those who came first are served first.
    let ids = ["c", "d", "e"].map(|name| lab.start_with(ONE, &hold(name)));
    lab.await_field(&ids[2], "queue_position", 4);
    assert_has(lab.cli(&["ls"]), "queued #3");
    assert_has(&lab.json(&["stop", &ids[1]])["summary"], "It had not started.");
    lab.await_field(&ids[2], "queue_position", 3);
    assert_eq!(inventory(&lab)["queue"], json!([both["run_id"], ids[0], ids[2]]));

    lab.kill_daemon();
    lab.link.cut();
    lab.signal("a");
    await_started(&lab, "a 0\nb 0,1\n");
    lab.signal("b");
    until("both have started", || lab.on_node("started").lines().count() == 4);
    assert_eq!(lab.on_node("started").lines().skip(2).collect::<BTreeSet<_>>(), ["c 0", "e 1"].into());
    lab.link.restore();
    assert_eq!(lab.cli(&["wait", text(&both["run_id"])]).code, 0);
    let events = ["requested", "judged", "enqueued", "placed", "started", "ended", "output"];
    assert_eq!(lab.events(text(&both["run_id"])), events);
}

#[test]
fn cards_come_back_however_a_run_ends() {
    let lab = Lab::with_gpus(1);
    let pid_of = |id: &str, role: &str| {
        let record = lab.on_node(&format!(".runward/runs/{id}/record"));
        let line = record.lines().rfind(|line| line.starts_with(role)).unwrap();
        line.split([' ', ':']).nth(1).unwrap().parse().unwrap()
    };
    let [killed, waiter] = [(); 2].map(|()| lab.start_with(ONE, "exec sleep 600"));
    let failing = lab.start_with(ONE, "sleep 600 & exit 3");
    // Its time counts from its start, however long it has waited.
    let limited = lab.start_with("--on dev --gpus 1 --timeout 2s", "sleep 1; echo in time; sleep 600");
    let stopped = lab.start_with(ONE, "sleep 600");
    let last = lab.start_with(ONE, "echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES");
    [pid_of(&waiter, "outer"), pid_of(&waiter, "command"), pid_of(&killed, "wrapper")]
        .into_iter()
        .for_each(kill);
    assert_has(&lab.await_field(&waiter, "state", "failed")["summary"], "waited for its turn is gone");
    // The command lives on without its wrapper, and so keeps its card.
    assert_eq!(inventory(&lab)["gpus"][0]["run_id"], killed);
    kill(pid_of(&killed, "command"));
    assert_eq!(lab.cli(&["wait", &failing]).code, 3);
    let outcome = lab.cli(&["wait", &limited]);
    assert_eq!((outcome.code, &*outcome.stdout), (124, "in time\n"));
    lab.await_field(&stopped, "state", "running");
    lab.cli(&["stop", &stopped]);
    assert_eq!(lab.cli(&["wait", &last]).stdout, "PCI_BUS_ID 0\n");
}

#[test]
fn clients_of_one_account_never_share_a_card() {
    let (lab, other) = (Lab::with_gpus(3), Lab::bare("", Duration::ZERO));
    other.add_node("dev", &lab.sshd, lab.sshd.port, "tier = 'dev'");
    let line =
        "cards=$(echo $CUDA_VISIBLE_DEVICES | tr , ' '); cd; mkdir $cards && sleep 0.05 && rmdir $cards";
    let runs: Vec<_> = (0..30)
        .map(|number| {
            [&lab, &other][number % 2].spawn(&[
                "run",
                "--on",
                "dev",
                "--gpus",
                ["1", "1", "2"][number % 3],
                "--",
                line,
            ])
        })
        .collect();
    for run in runs {
        let output = run.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn a_stranger_s_card_is_waited_for_and_a_model_and_memory_narrow_the_choice() {
    let lab = Lab::with_gpus(0);
    let cards = "0, GPU-0, 23028, 0, 0, NVIDIA A10\n1, GPU-1, 40960, 4, 0, NVIDIA A100-PCIE-40GB\n2, GPU-2, 81920, 4, 0, NVIDIA A100-SXM4-80GB\n";
    lab.sshd.script_gpus("cards", cards);
    let mut agent = lab.mcp();
    let mut given = |mut needs: Value| {
        (needs["target"], needs["gpus"], needs["command"]) =
            (json!("dev"), json!(1), json!("echo $CUDA_VISIBLE_DEVICES"));
        agent.call("run_command", needs)["stdout"].take()
    };
    assert_eq!(given(json!({ "gpu_model": " a100" })), "1\n");
    assert_eq!(given(json!({ "gpu_memory": "80G" })), "2\n");

    lab.sshd.script_gpus("apps", &format!("GPU-0, {}, python\n", std::process::id()));
    let id = lab.start_with("--on dev --gpus 1 --gpu-model A10", "echo $CUDA_VISIBLE_DEVICES");
    assert_eq!(lab.json(&["show", &id])["waits_for"], "1 A10 GPU, at position 1");
    lab.sshd.script_gpus("apps", "");
    assert_eq!(lab.cli(&["wait", &id]).stdout, "0\n");
}

#[test]
fn what_can_never_fit_is_refused_at_once() {
    let lab = Lab::with_gpus(3);
    lab.append("node/home/.bash_profile", "export CUDA_VISIBLE_DEVICES=1,2");
    for (options, line, cause) in [
        (
            "--on dev --gpus 3",
            "true",
            "dev can never give 3 GPUs: it has 1 GPU (NVIDIA A100-SXM4-80GB of 80G) outside",
        ),
        ("--on prod --gpus 9", "true", "can never give 9 GPUs"),
        ("--on dev --gpus 1 --gpu-model H100 --dry-run", "true", "can never give 1 H100 GPU"),
        ("--on dev --gpus 1 --gpu-memory 81G", "true", "1 GPU with 81G free"),
        ("--on dev --gpus 1 --gpu-memory 40", "true", "is not a size"),
        ("--on dev --gpu-model A100", "true", "and no GPU"),
        ("--on dev --gpus 1 --env CUDA_VISIBLE_DEVICES=0", "true", "sets CUDA_VISIBLE_DEVICES itself"),
        ("--on dev --gpus 1", "CUDA_VISIBLE_DEVICES=0 python x.py", "sets CUDA_VISIBLE_DEVICES itself"),
        ("--on dev --partition gpu", "true", "is for Slurm, and dev has none"),
        ("--on dev --cpus 4", "true", "cannot be reserved or limited"),
        ("--gpus 1 --gpu-model A100", "true", "is for a node"),
    ] {
        assert_has(&lab.submit(options, line)["error"]["message"], cause);
    }
    assert_eq!(lab.json(&["ls"])["items"], json!([]));
    assert_eq!(lab.submit("--on dev --gpus 2", "sleep 600")["gpus"], json!([1, 2]));
    // Holding cards is more than inspection, and counts against a quota.
    assert_eq!(lab.submit("--on prod --gpus 1 --dry-run", "nvidia-smi")["decision"], "ask");
    lab.configure("[[quotas]]\ngpu_hours_per_day = 48.5\n");
    assert_eq!(lab.submit("--on dev --gpus 1 --timeout 1h", "true")["state"], "denied");
}

#[test]
fn a_driver_that_hangs_is_abandoned_and_the_node_stays_usable() {
    let lab = Lab::with_gpus(1);
    lab.start_with(ONE, &hold("a"));
    let queued = lab.start_with(ONE, "echo at last");
    lab.sshd.script_gpus("instead", "trap '' TERM; echo $$ >>~/probes; sleep 600");
    lab.signal("a");
    let listings = [(); 5].map(|()| lab.spawn(&["--json", "node", "ls"]));
    assert_eq!(lab.run("echo hi").stdout, "hi\n");
    for listing in listings {
        let node =
            serde_json::from_slice::<Value>(&listing.wait_with_output().unwrap().stdout).unwrap()["items"][0]
                .take();
        assert!(
            node["reachable"] == true && text(&node["problem"]["message"]).contains("takes commands"),
            "{node}"
        );
    }
    lab.await_field(&queued, "waits_for", "the node's GPU driver, which does not show the cards");
    let probes: Vec<u32> = lab.on_node("probes").lines().take(3).map(|pid| pid.parse().unwrap()).collect();
    assert!(
        lab.on_node("probes").lines().count() <= 6,
        "the queue, the samples and each of two names of the node ask once"
    );
    fs::remove_file(lab.sshd.home().join("gpus/instead")).unwrap();
    until("the probes are dead", || !probes.iter().any(|pid| is_alive(*pid)));
    assert_eq!(lab.cli(&["wait", &queued]).stdout, "at last\n");

    lab.sshd
        .script_gpus("instead", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18");
    assert_has(&lab.submit(ONE, "true")["error"]["message"], "nvidia-smi says: Failed to initialize NVML");
}

#[test]
fn a_queued_job_runs_the_code_that_was_submitted() {
    let lab = Lab::with_gpus(1).in_project();
    lab.start_with(ONE, &hold("a"));
    lab.shell("echo echo submitted >train.sh");
    let id = lab.start_with("--on dev --gpus 1 --sync", "sh train.sh");
    lab.await_field(&id, "queue_position", 1);
    lab.shell("echo echo edited since >train.sh");
    lab.transfer("push", &[]);
    lab.signal("a");
    assert_eq!(lab.cli(&["wait", &id]).stdout, "submitted\n");
}

#[test]
fn a_reboot_starts_no_queued_run_and_keeps_no_lease() {
    let lab = Lab::with_gpus(1);
    let [running, queued] = ["a", "b"].map(|name| lab.start_with(ONE, &hold(name)));
    await_started(&lab, "a 0\n");
    lab.sshd.kill_everything();
    lab.await_field(&running, "state", "lost");
    assert_has(&lab.await_field(&queued, "state", "failed")["summary"], "Did not start on dev");
    lab.start_with(ONE, &hold("c"));
    await_started(&lab, "a 0\nc 0\n");
}

#[test]
fn a_faltering_driver_fails_no_run_but_one_whose_card_is_gone() {
    let lab = Lab::with_gpus(2);
    lab.start_with(ONE, &hold("a"));
    let [both, one] = ["2", "1"]
        .map(|gpus| lab.start_with(&format!("--on dev --gpus {gpus}"), "echo $CUDA_VISIBLE_DEVICES"));
    lab.sshd.script_gpus("instead", "exit 139");
    lab.signal("a");
    lab.await_field(&both, "waits_for", "the node's GPU driver, which does not show the cards");
    lab.sshd.script_gpus(
        "cards",
        "Unable to determine the device handle for GPU0: Unknown Error\n1, GPU-1, 81920, 4, 0, A100\n",
    );
    fs::remove_file(lab.sshd.home().join("gpus/instead")).unwrap();
    assert_has(lab.cli(&["wait", &both]), "no longer has the GPUs");
    // With one off the bus, CUDA may number the others in another way.
    assert_eq!(lab.cli(&["wait", &one]).stdout, "GPU-1\n");
}
