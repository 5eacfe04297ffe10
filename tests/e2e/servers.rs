//! Nodes that are not the usual OpenSSH on a home of its own.

use std::net::TcpStream;
use std::time::Duration;

use runward_tests::{Lab, Link, Sshd, cannot_run, free_port, stdout_of, until};
use serde_json::json;

use crate::{assert_has, await_file, counts};

/// Makes another server the lab's node. `line` starts it on `$PORT`, with mounts and a host name of its own, in the
/// directory of the lab's sshd, with which it ends.
fn serve(lab: &mut Lab, line: &str) -> Option<()> {
    if !rustix::process::getuid().is_root() {
        cannot_run("this server needs root");
        return None;
    }
    let port = free_port();
    let config =
        lab.sshd.read("sshd_config").replace(&format!(":{}\n", lab.sshd.port), &format!(":{port}\n"));
    lab.append("node/other_config", &format!("PidFile {}\n{config}\n", lab.path("node/other.pid").display()));
    let mut server = lab.program("setsid");
    server.args(["-f", "unshare", "--mount", "--uts", "sh", "-ec", &format!("exec >other.log 2>&1; {line}")]);
    stdout_of(
        server
            .env("PORT", port.to_string())
            .env("LAB_NODE", &lab.sshd.directory)
            .current_dir(&lab.sshd.directory),
    );
    until("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    lab.link = Link::to(port, Duration::ZERO);
    lab.trust(&lab.sshd.read("host_ed25519.pub"));
    lab.configure_ssh("");
    Some(())
}

const SSHD: &str = "exec /usr/sbin/sshd -Def $PWD/other_config";

#[test]
fn dropbear_with_nothing_but_busybox_does_it_all() {
    let mut lab = Lab::with_gpus(1).in_project();
    let line = "busybox --install -s home/bin; echo 'PATH=$HOME/bin' >home/.profile; mkdir -m 700 home/.ssh; cp id.pub home/.ssh/authorized_keys
        echo root:x:0:0::$PWD/home:/bin/sh >passwd; mount --bind passwd /etc/passwd
        dropbearconvert openssh dropbear host_ed25519 key
        exec /usr/sbin/dropbear -FEse -r key -P $PWD/other.pid -p 127.0.0.1:$PORT -c 'PATH=$HOME/bin exec $HOME/bin/sh'";
    let Some(()) = serve(&mut lab, line) else { return };
    assert_eq!(
        lab.run("command -v bash; seq 300000 | tail -n 1; echo e >&2; exit 3").to_string(),
        "300000\nstderr| e\n[exit 3]\n"
    );
    lab.shell("head -c 20000000 /dev/urandom >large");
    assert_eq!(counts(&lab.transfer("push", &[])), "1 files");

    let first = lab.start_with("--on dev --gpus 1", "sleep 600");
    let second = lab.start_with("--on dev --gpus 1", "echo card $CUDA_VISIBLE_DEVICES");
    let third = lab.start_with(&format!("--on dev --after {second}"), "echo third");
    let node = lab.json(&["node", "ls"])["items"][0].take();
    assert_eq!(
        json!([node["gpus"][0]["run_id"], node["queue"], node["disk_free_bytes"].is_u64()]),
        json!([first, [second], true])
    );
    until("it is sampled", || lab.json(&["show", &first])["details"]["gpu_use"][0]["used_mib"][0] == 4);
    lab.link.cut();
    lab.link.restore();
    until("it is stopped", || lab.json(&["stop", &first])["gone"] == true);
    assert_eq!(lab.cli(&["wait", &second, &third]).stdout, "card 0\nthird\n");
}

#[test]
fn a_second_factor_through_pam_is_answered_once_and_not_hammered() {
    let mut lab = Lab::default();
    lab.append("node/check", "#!/bin/sh\n[ \"$(tr -d '\\0')\" = 314159 ]");
    let line = format!(
        "chmod +x check; mkdir pam.d; mount --bind pam.d /etc/pam.d
        printf '%s\\n' \"auth required pam_exec.so expose_authtok $PWD/check\" 'auth required pam_permit.so' 'account required pam_permit.so' 'session required pam_permit.so' >pam.d/sshd
        {SSHD} -oUsePAM=yes -oKbdInteractiveAuthentication=yes -oPermitRootLogin=yes -oAuthenticationMethods=publickey,keyboard-interactive"
    );
    let Some(()) = serve(&mut lab, &line) else { return };
    let error = lab.json(&["run", "--on", "dev", "--", "true"])["error"].take();
    assert_has(&error["message"], "it asks for keyboard-interactive");
    assert_has(&error["fix"], "runward node login dev");

    let mut terminal = lab.terminal(&["node", "login", "dev"]);
    terminal.answer_in_secret("Password", "314159");
    assert_has(terminal.finish().1, "Logged in to dev");
    let ids = [(); 15].map(|()| lab.start(&await_file("go")));
    assert_eq!(lab.link.connections(), 2);
    lab.link.cut();
    lab.link.restore();
    until("it wants a login again", || {
        lab.json(&["ls"])["items"][0]["next"].to_string().contains("node login")
    });
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(lab.link.connections(), 3, "one attempt serves all runs, and is not repeated");
    assert!(ids.iter().all(|id| !lab.on_node(&format!(".runward/runs/{id}/record")).contains("exit")));
}

#[test]
fn a_noexec_home_that_two_machines_share_keeps_their_runs_and_cards_apart() {
    let mut lab = Lab::with_gpus(1).in_project();
    let line = format!(
        "mv home/bin tools; echo PATH=$PWD/tools:\\$PATH >home/.bash_profile; mount --bind -o noexec home home
        hostname second; echo another-boot >boot; mount --bind boot /proc/sys/kernel/random/boot_id; {SSHD}"
    );
    let Some(()) = serve(&mut lab, &line) else { return };
    lab.add_node("first", &lab.sshd, lab.sshd.port, "tier = 'dev'");
    lab.write(&[("job.sh", "echo $(hostname) $CUDA_VISIBLE_DEVICES")]);
    let elsewhere = lab.start_with("--on first --gpus 1", "sleep 600");
    assert_eq!(
        lab.cli(&["run", "--on", "dev", "--gpus", "1", "--sync", "--", "sh job.sh"]).stdout,
        "second 0\n"
    );
    assert_has(lab.run("cp /bin/true . && ./true"), "Permission denied");
    assert_eq!(lab.json(&["node", "ls"])["items"][1]["gpus"][0]["run_id"], elsewhere);
}

#[test]
fn what_libssh2_cannot_do_is_left_to_openssh() {
    let lab = Lab::with("KexAlgorithms sntrup761x25519-sha512@openssh.com", Duration::ZERO);
    assert_eq!(lab.json(&["node", "add", "dev"])["reachable"], true);

    let lab = Lab::with("Ciphers chacha20-poly1305@openssh.com\nAcceptEnv WISH", Duration::ZERO);
    lab.configure_ssh("Ciphers aes256-gcm@openssh.com");
    assert_has(lab.run("true"), "no matching cipher");
    lab.configure_ssh("SetEnv WISH=granted");
    assert_eq!(lab.run("echo $WISH").stdout, "granted\n");
}

#[test]
fn a_certificate_that_only_the_agent_has_logs_in() {
    let keys = tempfile::tempdir().unwrap();
    ["ca", "user"].iter().for_each(|name| Sshd::make_key(&keys.path().join(name), "ed25519", ""));
    let lab = Lab::with(
        &format!("TrustedUserCAKeys {}/ca.pub\nAuthorizedKeysFile none", keys.path().display()),
        Duration::ZERO,
    );
    let line = "ssh-keygen -qs ca -I user -n $(id -un) user.pub; ssh-add -q user; rm user*; \"$0\" run --on dev -- echo hi";
    let mut agent = lab.program("ssh-agent");
    assert_eq!(
        stdout_of(
            agent.args(["sh", "-ec", line]).arg(runward_tests::built("runward")).current_dir(keys.path())
        ),
        "hi\n"
    );
}
