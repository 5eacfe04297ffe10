//! Commands and deployments on a node with uutils coreutils. The contract and transfer tests have their own variants.

use std::time::Duration;

use runward_tests::{Lab, find_uutils, format_uutils_settings, get, until};

use crate::{assert_ended, assert_has, numbers, text};

fn create_lab() -> Lab {
    Lab::with(&format_uutils_settings(), Duration::ZERO).in_project()
}

#[test]
fn run_transfers_long_commands_and_output() {
    let lab = create_lab();
    let outcome = lab.run(&format!(": {}; seq 600000; echo error >&2; exit 3", "x".repeat(50_000)));
    assert_eq!(outcome.code, 3);
    assert_eq!(outcome.stderr, "error\n");
    assert!(outcome.stdout == numbers(600_000), "stdout has {} bytes", outcome.stdout.len());
    lab.configure("[secrets.TOKEN]\ntargets = ['dev']\n");
    lab.set_secret("TOKEN", "secret-value");
    let outcome = lab.cli(&["run", "--on", "dev", "--secret", "TOKEN", "--", "printf %s \"$TOKEN\" | wc -c"]);
    assert_eq!(outcome.stdout, "12\n");
}

#[test]
fn deploy_switches_and_rolls_back_releases() {
    let lab = create_lab();
    let url = lab.with_shop(false);
    // The deployment's scripts use the login's PATH, which starts with this directory.
    lab.shell(&format!("ln -s '{}'/* '{}'/bin", find_uutils().display(), lab.sshd.home().display()));
    for version in ["v1", "v2"] {
        assert_ended(&lab.ship(version, &["staging"]), "succeeded", &url);
        assert_eq!(get(&url).1, version);
    }
    let crashed = lab.ship("crash", &["staging"]);
    assert_ended(&crashed, "failed", "exited with 1");
    assert_has(text(&crashed["stdout"]), "it cannot go on");
    assert_eq!(get(&url).1, "v2");
    assert_ended(&lab.json(&["rollback"]), "succeeded", "Rolled back");
    assert_eq!(get(&url).1, "v1");
    until("the log has the release's output", || {
        lab.cli(&["app", "logs", "staging"]).stdout.contains("v1 starts")
    });
}
