//! Host keys, logins and login shells.

use std::fs;
use std::process::{Child, Stdio};
use std::time::Duration;

use runward_tests::{Lab, Outcome, Sshd, stdout_of, until};
use serde_json::{Value, json};

use crate::{assert_has, text};

fn refusal(lab: &Lab) -> Value {
    lab.json(&["run", "--on", "dev", "--", "touch ran"])["error"].take()
}

#[test]
fn a_new_host_key_is_trusted_only_on_a_person_s_word() {
    let lab = Lab::bare("", Duration::ZERO);
    let unasked = lab.json(&["node", "add", "a", "node"]);
    assert_eq!(unasked["error"]["code"], "host_key_unknown");
    assert_has(&unasked["error"]["message"], &lab.sshd.fingerprint());
    let mut terminal = lab.terminal(&["node", "add", "a", "node"]);
    terminal.expect("Trust this key?");
    terminal.type_in("\n");
    assert_eq!(terminal.finish().0, 125);
    assert_eq!(lab.cli(&["node", "add", "a", "node", "--fingerprint", "SHA256:other"]).code, 125);
    let add = ["node", "add", "a", "node", "--fingerprint", &lab.sshd.fingerprint()];
    assert_eq!(lab.json(&[&add[..], &["--dry-run"]].concat())["decision"], "allow");
    assert!(!lab.path("known_hosts").exists() && !lab.sshd.read("sshd.log").contains("Accepted"));

    assert_eq!(lab.json(&add)["tier"], "production");
    assert_eq!(lab.over_ssh("echo OpenSSH agrees"), "OpenSSH agrees\n");
}

#[test]
fn unknown_changed_and_revoked_keys_are_three_refusals() {
    let lab = Lab::default();
    let key = lab.sshd.read("host_ed25519.pub");
    fs::write(lab.path("known_hosts"), "").unwrap();
    assert_eq!(refusal(&lab)["code"], "host_key_unknown");
    lab.trust(&lab.sshd.read("id.pub"));
    assert_eq!(refusal(&lab)["code"], "host_key_changed");
    let add = lab.json(&["node", "add", "dev", "--fingerprint", &lab.sshd.fingerprint()]);
    assert_eq!(add["error"]["code"], "host_key_changed");
    lab.trust(&key);
    lab.append("known_hosts", &format!("@revoked * {key}\n"));
    assert_eq!(refusal(&lab)["code"], "host_key_revoked");
    assert!(!lab.sshd.read("sshd.log").contains("Accepted"));
}

#[test]
fn a_hashed_entry_for_either_of_the_server_s_keys_is_enough() {
    for key in ["host_ed25519.pub", "host_ecdsa.pub"] {
        let lab = Lab::default();
        lab.trust(&lab.sshd.read(key));
        stdout_of(lab.program("ssh-keygen").args(["-Hf", "known_hosts"]));
        assert_eq!(lab.run("echo hi").stdout, "hi\n");
    }
}

#[test]
fn a_destination_may_be_user_host_and_port() {
    let lab = Lab::default();
    let destination = format!("{}@127.0.0.1:{}", lab.over_ssh("id -un").trim(), lab.link.port);
    lab.configure_ssh("Port 1");
    assert_eq!(lab.json(&["node", "add", "direct", &destination])["reachable"], true);
}

#[test]
fn key_files_of_each_kind_log_in() {
    for algorithm in ["rsa", "ecdsa"] {
        let lab = Lab::default();
        Sshd::make_key(&lab.path("my key"), algorithm, "");
        fs::copy(lab.path("my key.pub"), lab.path("node/authorized_keys")).unwrap();
        lab.configure_ssh(&format!("IdentityFile {:?}", lab.path("my key")));
        assert_eq!(lab.run("echo hi").stdout, "hi\n");
    }
}

struct Agent(Child);

impl Drop for Agent {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[test]
fn an_encrypted_key_is_explained_and_an_agent_s_third_key_logs_in() {
    let lab = Lab::default();
    Sshd::make_key(&lab.path("locked"), "ed25519", "its passphrase");
    let identity = format!("IdentityFile {}", lab.path("locked").display());
    lab.configure_ssh(&identity);
    let error = refusal(&lab);
    assert_eq!((text(&error["code"]), &error["retryable"]), ("login_failed", &json!(false)));
    assert_has(&error["message"], "locked (");
    assert_has(&error["fix"], "ssh-add");

    let socket = lab.path("agent");
    let _agent =
        Agent(lab.program("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap());
    until("the agent listens", || socket.exists());
    let keys = ["node/host_ecdsa", "node/host_ed25519", "node/id"];
    stdout_of(lab.program("ssh-add").env("SSH_AUTH_SOCK", &socket).args(keys));
    let mut command = lab.command(&["run", "--on", "dev", "--", "echo hi"]);
    assert_eq!(Outcome::from(command.env("SSH_AUTH_SOCK", &socket).output().unwrap()).stdout, "hi\n");

    lab.kill_daemon();
    lab.configure_ssh(&format!("{identity}\nIdentityAgent {}", socket.display()));
    assert_eq!(lab.run("echo hi").stdout, "hi\n");
}

#[test]
fn a_client_that_is_started_with_no_environment_logs_in() {
    let lab = Lab::default();
    let mut command = lab.command(&["run", "--on", "dev", "--", "echo hi"]);
    let outcome = Outcome::from(command.env_clear().env("RUNWARD_HOME", &lab.home).output().unwrap());
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("hi\n", ""));
}

#[test]
fn any_login_shell_runs_a_command_as_written() {
    for shell in ["fish", "tcsh", "zsh", "dash"] {
        let noise = "echo Welcome; printf 'no newline' >&2";
        let lab = Lab::with(
            &format!("ForceCommand {noise}; exec {shell} -c \"$SSH_ORIGINAL_COMMAND\""),
            Duration::ZERO,
        );
        let outcome = lab.run("echo \"it's!\" 'a\nb'\necho $((6 * 7))");
        assert_eq!((&*outcome.stdout, &*outcome.stderr), ("it's! a\nb\n42\n", ""), "{shell}");
    }
}

#[test]
fn a_node_with_only_busybox_does_it_all() {
    let lab = Lab::with("ForceCommand PATH=$HOME/bin exec $HOME/bin/sh", Duration::ZERO);
    let bin = lab.sshd.home().join("bin");
    fs::create_dir(&bin).unwrap();
    stdout_of(lab.program("busybox").args(["--install", "-s"]).arg(bin));
    lab.append("node/home/.profile", "PATH=$HOME/bin");
    let outcome = lab.run("seq 100000 | tail -n 1; echo e >&2; exit 3");
    assert_eq!((outcome.code, &*outcome.stdout, &*outcome.stderr), (3, "100000\n", "e\n"));
    assert_eq!(lab.cli(&["run", "--on", "dev", "--timeout", "1s", "--", "sleep 600"]).code, 124);
    assert_has(lab.cli(&["run", "--on", "dev", "--tty", "--", "true"]), "util-linux");
    let id = lab.start("echo up; setsid sleep 600 & sleep 600");
    lab.await_field(&id, "stdout", "up\n");
    assert_eq!(lab.json(&["stop", &id])["gone"], true);
}

#[test]
fn node_ls_tells_each_node_s_own_truth() {
    let (lab, other) = (Lab::default(), Lab::default());
    other.link.cut();
    lab.configure(&format!("[nodes.down]\nssh = 'me@127.0.0.1:{}'\n", other.link.port));
    let nodes = lab.json(&["node", "ls"])["items"].take();
    let row =
        |index: usize| ["target", "tier", "reachable"].map(|field| nodes[index][field].to_string()).join(" ");
    assert_eq!(
        [row(0), row(1), row(2)],
        [r#""dev" "dev" true"#, r#""down" "production" false"#, r#""prod" "production" true"#]
    );
    assert_eq!((text(&nodes[1]["user"]), text(&nodes[1]["problem"]["code"])), ("me", "unreachable"));
    assert_eq!(nodes[0]["host"], format!("127.0.0.1:{}", lab.link.port));
}

#[test]
fn a_node_with_unfinished_runs_is_removed_only_by_force() {
    let lab = Lab::default();
    lab.configure("# my note\n");
    let id = lab.start("sleep 600");
    assert_eq!(lab.json(&["node", "rm", "dev"])["error"]["code"], "conflict");
    lab.configure("[apps.shop.staging]\nnodes = ['dev']\n");
    assert_has(lab.cli(&["node", "rm", "dev", "--force"]), "the config still names dev");
    assert_eq!(lab.json(&["show", &id])["state"], "running");
    lab.reconfigure("nodes = ['dev']", "nodes = ['prod']");
    assert_eq!(lab.cli(&["node", "rm", "dev", "--force"]).code, 0);
    assert_eq!(lab.json(&["show", &id])["state"], "lost");
    let config = fs::read_to_string(lab.home.join("config.toml")).unwrap();
    assert!(config.contains("# my note") && config.contains("nodes.prod") && !config.contains("nodes.dev"));
}
