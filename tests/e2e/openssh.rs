//! Set-ups that take OpenSSH's own client: jumps, proxies, certificates, and a login by a person.

use std::fs;
use std::time::Duration;

use runward_tests::{Lab, Sshd, stdout_of};
use serde_json::Value;

use crate::{assert_has, await_file, counts, text};

fn refusal(lab: &Lab) -> Value {
    lab.json(&["run", "--on", "dev", "--", "touch ran"])["error"].take()
}

/// Puts two jumps before the lab's node. Gives them, and their lines for known_hosts.
fn behind_jumps(lab: &Lab) -> ([Sshd; 2], [String; 2]) {
    let jumps = ["a", "b"].map(|name| Sshd::start(&lab.path(name), ""));
    let host = |name, Sshd { port, directory, .. }: &Sshd| {
        format!("Host {name}\nPort {port}\nIdentityFile {}/id\n", directory.display())
    };
    lab.append("included", "Match final all\nConnectTimeout 20\n");
    let (here, [a, b]) = (lab.path("").display().to_string(), &jumps);
    lab.configure_ssh(&format!(
        "Include {here}included\nHost node\nProxyJump a,b\nIdentityFile {here}node/id\n{}{}",
        host("a", a),
        host("b", b)
    ));
    let lines = [a, b].map(|jump| format!("[127.0.0.1]:{} {}\n", jump.port, jump.read("host_ed25519.pub")));
    (jumps, lines)
}

#[test]
fn a_chain_of_jumps_checks_each_hop_s_key_and_carries_runs_and_files() {
    let lab = Lab::default().in_project();
    let (jumps, lines) = behind_jumps(&lab);
    for line in &lines {
        let error = refusal(&lab);
        assert!(error["code"] == "host_key_unknown" && text(&error["message"]).contains("a jump"), "{error}");
        lab.append("known_hosts", line);
    }
    let id = lab.start(&format!("echo one; {}; echo two", await_file("go")));
    assert!(jumps.iter().all(|jump| jump.read("sshd.log").contains("Accepted publickey")));
    lab.link.cut();
    lab.await_field(&id, "reachable", false);
    lab.signal("go");
    lab.link.restore();
    assert_eq!(lab.cli(&["wait", &id]).stdout, "one\ntwo\n");
    lab.shell("head -c 20000000 /dev/urandom >large");
    assert_eq!(counts(&lab.transfer("push", &[])), "1 files");

    lab.enrol();
    let id = lab.start_on("prod", "touch approved");
    lab.approve(&id);
    assert_eq!(lab.cli(&["wait", &id]).code, 0);
}

#[test]
fn behind_a_proxy_a_key_is_trusted_only_on_a_person_s_word_and_three_refusals_stay_apart() {
    let lab = Lab::default();
    let (key, fingerprint) = (lab.sshd.read("host_ed25519.pub"), lab.sshd.fingerprint());
    let proxy = "ProxyCommand busybox nc %h %p\nStrictHostKeyChecking no";
    lab.configure_ssh(proxy);
    lab.trust(&lab.sshd.read("id.pub"));
    assert_eq!(refusal(&lab)["code"], "host_key_changed");
    fs::write(lab.path("known_hosts"), format!("@revoked * {key}\n")).unwrap();
    assert_eq!(refusal(&lab)["code"], "host_key_revoked");
    fs::write(lab.path("known_hosts"), "").unwrap();
    assert_eq!(refusal(&lab)["code"], "host_key_unknown");
    assert_has(lab.cli(&["node", "add", "dev"]), &fingerprint);
    assert!(!lab.sshd.read("sshd.log").contains("Accepted"));
    assert_eq!(lab.json(&["node", "add", "dev", "--fingerprint", &fingerprint])["reachable"], true);

    lab.kill_daemon();
    lab.configure_ssh(&format!("RevokedHostKeys {}", lab.path("node/host_ed25519.pub").display()));
    assert_eq!(refusal(&lab)["code"], "host_key_revoked");
    lab.configure_ssh("ProxyCommand sh -c 'echo no route >&2'");
    assert_has(&refusal(&lab)["message"], "no route");
}

#[test]
fn certificates_stand_for_the_host_and_for_the_user() {
    let keys = tempfile::tempdir().unwrap();
    let path = |name: &str| keys.path().join(name).display().to_string();
    ["ca", "host", "user"].iter().for_each(|name| Sshd::make_key(path(name).as_ref(), "ed25519", ""));
    let sign = "ssh-keygen -qs ca -I host -h -n 127.0.0.1 host.pub; ssh-keygen -qs ca -I user -n \"$(id -un)\" user.pub";
    stdout_of(std::process::Command::new("sh").args(["-ec", sign]).current_dir(keys.path()));
    let settings = format!(
        "HostKey {}\nHostCertificate {}\nTrustedUserCAKeys {}",
        path("host"),
        path("host-cert.pub"),
        path("ca.pub")
    );
    let lab = Lab::with(&settings, Duration::ZERO);
    lab.configure_ssh(&format!("IdentityFile {}", path("user")));
    fs::write(
        lab.path("known_hosts"),
        format!("@cert-authority * {}", fs::read_to_string(path("ca.pub")).unwrap()),
    )
    .unwrap();
    assert_eq!(lab.json(&["node", "add", "dev"])["reachable"], true);
    lab.enrol();
    let id = lab.start_on("prod", "touch approved");
    lab.approve(&id);
    assert_eq!(lab.cli(&["wait", &id]).code, 0);
}

#[test]
fn a_person_answers_once_and_the_connection_outlasts_the_daemon() {
    let lab = Lab::with("AuthenticationMethods publickey,publickey", Duration::ZERO).in_project();
    Sshd::make_key(&lab.path("second"), "ed25519", "a second factor");
    lab.append("node/authorized_keys", &fs::read_to_string(lab.path("second.pub")).unwrap());
    lab.configure_ssh(&format!(
        "IdentityFile {}\nIdentityFile {}",
        lab.path("node/id").display(),
        lab.path("second").display()
    ));
    assert_has(&refusal(&lab)["fix"], "runward node login dev");
    assert_has(lab.cli(&["node", "login", "dev"]), "needs a person at a terminal");

    let mut terminal = lab.terminal(&["node", "login", "dev"]);
    terminal.answer_in_secret("passphrase", "a second factor");
    assert_has(terminal.finish().1, "Logged in to dev");
    let connections = lab.link.connections();
    assert_eq!(lab.run("echo hi").stdout, "hi\n");
    lab.kill_daemon();
    lab.shell("head -c 20000000 /dev/urandom >large");
    assert_eq!((&*counts(&lab.transfer("push", &[])), lab.link.connections()), ("1 files", connections));
    lab.enrol();
    let id = lab.start_on("prod", "touch approved");
    lab.approve(&id);
    assert_eq!(lab.cli(&["wait", &id]).code, 0);

    assert_has(lab.cli(&["node", "login", "dev", "--end"]), "Ended the login");
    runward_tests::until("it wants a login again", || {
        lab.json(&["node", "ls"])["items"][0]["problem"]["code"] == "login_failed"
    });
}
