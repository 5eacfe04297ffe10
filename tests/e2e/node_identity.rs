//! The accepted config binds each node to an account and a host key.

use std::fs;

use runward_core::{Event, Evidence, Store, sha256};
use runward_store::SqliteStore;
use runward_tests::{Lab, PASSPHRASE, Sshd, eventually, free_port};
use serde_json::Value;

use crate::approval::assert_openssh_verifies;
use crate::{assert_has, text};

/// Returns a lab whose node `web` is a second server on the production tier, and that server.
fn create_lab() -> (Lab, Sshd) {
    let lab = Lab::default().in_project();
    let production = Sshd::start(&lab.path("web"), "");
    lab.append("web/authorized_keys", &format!("{}\n", lab.sshd.read("id.pub")));
    lab.add_node("web", &production, production.port, "");
    (lab, production)
}

/// Puts `settings` for the alias of `dev` at the start of ssh_config.
fn override_dev_alias(lab: &Lab, settings: &str) {
    let config = fs::read_to_string(lab.path("ssh_config")).unwrap();
    fs::write(lab.path("ssh_config"), format!("Host node\n{settings}\nHost *\n{config}")).unwrap();
}

fn run_on_dev(lab: &Lab) -> Value {
    lab.json(&["run", "--on", "dev", "--", "touch ran"])
}

fn assert_untouched(production: &Sshd) {
    assert_eq!(fs::read_dir(production.home()).unwrap().count(), 0);
}

#[test]
fn redirected_alias_is_refused_for_commands_transfers_and_deploys() {
    let (lab, production) = create_lab();
    lab.enrol();
    lab.write(&[("index.html", "site")]);
    assert_eq!(lab.run("true").code, 0);
    let original_config = fs::read(lab.path("ssh_config")).unwrap();
    for settings in
        [&format!("Port {}", production.port), "User another", "HostName localhost", "HostKeyAlias web"]
    {
        override_dev_alias(&lab, settings);
        for command in ["run --on dev -- true", "push --on dev", "pull --on dev file", "deploy --on dev"] {
            let arguments: Vec<_> = command.split(' ').collect();
            let error = lab.json(&arguments)["error"].take();
            assert_eq!(error["code"], "config", "{command} with {settings}");
            assert_has(&error["fix"], "runward config accept");
        }
        fs::write(lab.path("ssh_config"), &original_config).unwrap();
    }
    assert_eq!(lab.run("true").code, 0);
    assert_untouched(&production);
}

#[test]
fn proxy_to_another_machine_is_refused_despite_edited_known_hosts() {
    let (lab, production) = create_lab();
    lab.enrol();
    lab.write(&[("file", "content")]);
    override_dev_alias(&lab, &format!("ProxyCommand busybox nc 127.0.0.1 {}", production.port));
    lab.trust(&production.read("host_ed25519.pub"));
    assert_eq!(run_on_dev(&lab)["error"]["code"], "host_key_changed");
    assert_eq!(lab.json(&["push", "--on", "dev"])["error"]["code"], "host_key_changed");
    assert_untouched(&production);
}

#[test]
fn new_route_to_the_same_machine_needs_no_signature() {
    let lab = Lab::default();
    lab.enrol();
    lab.configure_ssh("ProxyCommand busybox nc %h %p");
    assert_eq!(run_on_dev(&lab)["state"], "succeeded");
}

#[test]
fn ssh_config_that_resolves_differently_at_connection_time_is_refused() {
    for setting in ["HostName localhost", "HostKeyAlias other"] {
        let lab = Lab::default();
        let key = lab.sshd.read("host_ed25519.pub");
        lab.append("known_hosts", &format!("other,[localhost]:{} {key}\n", lab.link.port));
        // runward sets SSH_ASKPASS for connections, and not for `ssh -G`.
        lab.configure_ssh(&format!(
            "ProxyCommand busybox nc 127.0.0.1 %p\nMatch exec \"printenv SSH_ASKPASS\"\n{setting}"
        ));
        lab.enrol();
        assert_eq!(run_on_dev(&lab)["error"]["code"], "config", "{setting}");
    }
}

#[test]
fn connection_opened_before_acceptance_is_not_reused_for_another_machine() {
    let (lab, production) = create_lab();
    lab.enrol();
    let originals =
        ["ssh_config", "known_hosts"].map(|name| (lab.path(name), fs::read(lab.path(name)).unwrap()));
    override_dev_alias(&lab, &format!("ProxyCommand busybox nc 127.0.0.1 {}", production.port));
    lab.trust(&production.read("host_ed25519.pub"));
    assert_eq!(lab.cli(&["node", "add", "extra", "node", "--tier", "dev"]).code, 75);
    originals.iter().for_each(|(path, content)| fs::write(path, content).unwrap());
    lab.signed(&["config", "accept"]);
    assert_eq!(lab.cli(&["run", "--on", "extra", "--", "touch ran"]).code, 0);
    assert!(lab.sshd.home().join("ran").exists() && !production.home().join("ran").exists());
}

#[test]
fn rotated_host_key_works_after_acceptance() {
    let lab = Lab::default();
    lab.trust(&lab.sshd.read("id.pub"));
    lab.enrol();
    fs::write(lab.path("known_hosts"), "").unwrap();
    let fingerprint = lab.sshd.fingerprint();
    assert_eq!(lab.cli(&["node", "add", "dev", "--fingerprint", &fingerprint]).code, 75);
    assert_eq!(run_on_dev(&lab)["error"]["code"], "host_key_changed");
    assert!(!lab.sshd.read("sshd.log").contains("Accepted"));

    assert_has(lab.signed(&["config", "accept"]), &fingerprint);
    assert_eq!(run_on_dev(&lab)["state"], "succeeded");
    lab.kill_daemon();
    assert_eq!(run_on_dev(&lab)["state"], "succeeded");
}

#[test]
fn acceptance_signs_the_identities_that_were_shown() {
    let lab = Lab::default();
    lab.enrol();
    lab.configure_ssh("User shown");
    let mut terminal = lab.terminal(&["config", "accept"]);
    terminal.expect("+ shown@");
    lab.configure_ssh("User swapped");
    terminal.answer_in_secret("Passphrase", PASSPHRASE);
    assert_eq!(terminal.finish().0, 125);

    lab.signed(&["config", "accept"]);
    let export = lab.cli(&["audit", "ls", "--json"]).json();
    let entries: Vec<_> = export["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["event"] == "config_accepted")
        .collect();
    let identities: runward_core::NodeIdentities =
        serde_json::from_value(entries[0]["nodes"].clone()).unwrap();
    let statement = format!(
        "runward config 2\nafter {}\nconfig sha256:{}\nnodes {}\nexpires {}\n",
        text(&entries[1]["hash"]),
        text(&entries[0]["sha256"]),
        serde_json::to_string(&identities).unwrap(),
        text(&entries[0]["approval"]["expires_at"]),
    );
    assert_openssh_verifies(&lab, &statement, text(&entries[0]["approval"]["signature"]));
}

#[test]
fn unsigned_config_change_keeps_the_identities() {
    let lab = Lab::default();
    lab.enrol();
    lab.kill_daemon();
    lab.configure_ssh("User another");
    lab.configure("# A comment needs no signature.\n");
    assert_eq!(run_on_dev(&lab)["error"]["code"], "config");
}

#[test]
fn config_accepted_without_identities_is_bound_at_the_first_start() {
    let (lab, production) = create_lab();
    lab.enrol();
    lab.kill_daemon();
    let digest = sha256(&fs::read(lab.home.join("config.toml")).unwrap());
    let event = Event::ConfigAccepted { sha256: digest, approval: None, nodes: None };
    let store = eventually("the state lock is released", || SqliteStore::open(lab.home.join("state")).ok());
    store.record(&[Evidence { at: jiff::Timestamp::now(), run_id: None, event }]).unwrap();
    drop(store);

    assert_eq!(lab.run("echo works").to_string(), "works\n[exit 0]\n");
    lab.kill_daemon();
    override_dev_alias(&lab, &format!("Port {}", production.port));
    assert_eq!(run_on_dev(&lab)["error"]["code"], "config");
}

#[test]
fn doctor_reports_one_account_under_two_tiers() {
    let (lab, _production) = create_lab();
    lab.add_node("alias", &lab.sshd, free_port(), "");
    let findings = lab.json(&["doctor", "dev"])["items"].take();
    let findings = findings.as_array().unwrap().iter().filter(|finding| finding["check"] == "tiers");
    let subjects: Vec<_> = findings.map(|finding| text(&finding["subject"])).collect();
    assert_eq!(subjects, ["alias", "prod"]);
}
