//! `doctor`.

use runward_tests::{Lab, free_port};
use serde_json::Value;

use crate::{assert_has, text};

/// Each finding that is not ok, as `subject check status`. All of them have a fix.
fn troubles(findings: &Value) -> Vec<String> {
    let troubles = findings["items"].as_array().unwrap().iter().filter(|finding| finding["status"] != "ok");
    let tell = |finding: &Value| {
        assert!(!text(&finding["fix"]).is_empty());
        ["subject", "check", "status"].map(|key| text(&finding[key])).join(" ")
    };
    // This machine has Slurm's programs if its tests need them.
    troubles.filter(|finding| finding["check"] != "slurm").map(tell).collect()
}

#[test]
fn a_sound_set_up_has_no_finding_and_leaves_nothing_behind() {
    let lab = Lab::with_gpus(2);
    lab.reconfigure("[nodes.prod]", "[nodes.prod]\ntier = 'dev'");
    lab.enrol();
    let outcome = lab.cli(&["--json", "doctor"]);
    assert_eq!((troubles(&outcome.json()), outcome.code), (vec![], 0));
    let shown = lab.cli(&["doctor", "dev"]).stdout;
    assert!(
        shown.contains("2 GPUs, 2 free")
            && shown.contains("not one with your shell")
            && !shown.contains("prod"),
        "{shown}"
    );
    assert_eq!(lab.shell("ls runward/state/sandbox/*/ | wc -l").trim(), "0");
}

#[test]
fn each_trouble_comes_with_its_fix() {
    let lab = Lab::with_gpus(0);
    lab.sshd.script_gpus("instead", "echo 'Failed to initialize NVML: Driver/library version mismatch'");
    lab.sshd.install("stat", "#!/bin/sh\n[ $1 = -f ] && echo disk 1000 4096 || exec /usr/bin/stat \"$@\"");
    lab.sshd.install("date", "#!/bin/sh\nexec /usr/bin/date -d '-2 hours' \"$@\"");
    lab.configure_ssh("ForwardAgent yes");
    lab.add_node("down", &lab.sshd, free_port(), "");
    let outcome = lab.cli(&["--json", "doctor", "dev", "down"]);
    let expected = [
        "runward approvers warning",
        "dev ssh_config warning",
        "dev clock warning",
        "dev disk warning",
        "dev driver problem",
        "down login problem",
        "down tiers warning",
        "prod tiers warning",
    ];
    assert_eq!((troubles(&outcome.json()), outcome.code), (expected.map(Into::into).into(), 1));
    ["without ForwardAgent", "behind this machine's", "only 4.1 MB", "version mismatch"]
        .iter()
        .for_each(|part| assert_has(&outcome, part));

    lab.kill_daemon();
    lab.append("node/home/.bash_profile", "kill -s KILL $$");
    assert!(troubles(&lab.json(&["doctor", "dev"])).contains(&"dev environment problem".into()));
    lab.kill_daemon();
    lab.configure("teir = 'dev'\n");
    assert_has(lab.cli(&["doctor"]), "Did you mean `tier`?");
}
