//! A node whose real logind has `KillUserProcesses=yes`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use runward_tests::{Lab, Link, cannot_run, eventually, free_port, get, kill, source, stdout_of, until};

use crate::{assert_has, await_file};

struct Systemd {
    parent: Child,
    cgroup: PathBuf,
}

impl Systemd {
    /// Puts a node with systemd behind the lab's link.
    fn boot(lab: &mut Lab) -> Option<Self> {
        let mut hierarchies = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(Path::new).into_iter();
        let root = hierarchies.find(|root| root.join("cgroup.controllers").exists());
        let cgroup =
            root.map(|root| root.join(format!("runward-test-{}-{}", std::process::id(), lab.sshd.port)));
        let Some(cgroup) = cgroup.filter(|cgroup| fs::create_dir(cgroup).is_ok()) else {
            cannot_run("booting systemd needs root and a writable cgroup2");
            return None;
        };
        let port = free_port();
        let config =
            lab.sshd.read("sshd_config").replace(&format!(":{}\n", lab.sshd.port), &format!(":{port}\n"));
        lab.append("node/logind_sshd_config", &format!("PidFile none\nUsePAM yes\n{config}\n"));
        fs::set_permissions(lab.path(""), Permissions::from_mode(0o755)).unwrap();
        let enter = "echo $$ >\"$0/cgroup.procs\" && exec unshare --cgroup --pid --ipc --uts --mount-proc --kill-child \"$@\"";
        let mut parent = lab.program("sh");
        parent.args(["-c", enter]).arg(&cgroup).arg(source("tests/e2e/logind.sh")).arg(&lab.sshd.directory);
        let systemd = Self {
            parent: parent.stderr(fs::File::create(lab.path("systemd.log")).unwrap()).spawn().unwrap(),
            cgroup,
        };
        until("its sshd listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        lab.link = Link::to(port, Duration::ZERO);
        lab.trust(&lab.sshd.read("host_ed25519.pub"));
        lab.configure_ssh("User worker");
        Some(systemd)
    }

    fn pid(&self) -> u32 {
        let children = format!("/proc/{0}/task/{0}/children", self.parent.id());
        eventually("systemd runs", || fs::read_to_string(&children).ok()?.trim().parse().ok())
    }

    fn loginctl(&self, arguments: &[&str]) -> String {
        stdout_of(
            Command::new("nsenter").args(["-a", "-t", &self.pid().to_string(), "loginctl"]).args(arguments),
        )
    }

    fn await_logout(&self) {
        until("every session is gone", || self.loginctl(&["list-sessions", "--no-legend"]).is_empty());
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        if self.parent.try_wait().is_ok_and(|ended| ended.is_none()) {
            kill(self.pid());
        }
        drop(self.parent.wait());
        drop(Command::new("find").arg(&self.cgroup).args(["-depth", "-type", "d", "-delete"]).status());
    }
}

#[test]
fn detached_work_is_refused_until_the_account_may_linger_and_then_survives() {
    let mut lab = Lab::default();
    let Some(systemd) = Systemd::boot(&mut lab) else { return };
    let refused = lab.cli(&["run", "--on", "dev", "--detach", "--", "touch ran"]);
    assert_eq!(refused.code, 125);
    assert_has(refused, "loginctl enable-linger");
    lab.enrol();
    let approved = lab.start_on("prod", "touch ran");
    assert_eq!(lab.try_approve(&approved), 125);
    assert_has(&lab.await_field(&approved, "state", "failed")["summary"], "loginctl enable-linger");
    assert_eq!(lab.run("ls; echo attended work runs").stdout, "attended work runs\n");

    // The refusal has its reason: what runs when the connection closes is killed.
    let doomed = lab.mcp().call(
        "run_command",
        serde_json::json!({ "target": "dev", "command": "sleep 600", "wait_seconds": 1 }),
    );
    assert_has(&doomed["summary"], "KillUserProcesses");
    lab.cli(&["daemon", "stop"]);
    systemd.await_logout();
    systemd.loginctl(&["enable-linger", "worker"]);
    assert_ne!(lab.cli(&["wait", crate::text(&doomed["run_id"])]).code, 0);

    let id = lab.start(&format!("{}; echo survived", await_file("go")));
    lab.link.cut();
    systemd.await_logout();
    lab.signal("go");
    lab.link.restore();
    assert_eq!(lab.cli(&["wait", &id]).stdout, "survived\n");
}

#[test]
fn an_app_outlasts_a_logout_and_is_started_by_the_account_s_service_manager() {
    let mut lab = Lab::default().in_project();
    let url = lab.with_shop(false);
    let Some(systemd) = Systemd::boot(&mut lab) else { return };
    assert_has(&lab.ship("v1", &["staging"])["error"], "loginctl enable-linger");
    lab.cli(&["daemon", "stop"]);
    systemd.loginctl(&["enable-linger", "worker"]);
    let run = lab.ship("v1", &["staging"]);
    assert!(run["state"] == "succeeded" && !run["summary"].to_string().contains("reboot"), "{run:#}");
    lab.cli(&["daemon", "stop"]);
    systemd.await_logout();
    assert_eq!((get(&url).1, lab.on_node("crontab")), ("v1".into(), String::new()));

    // All of the account's processes end, and its service manager starts as at boot.
    systemd.loginctl(&["disable-linger", "worker"]);
    until("it is gone", || get(&url).0 == 0 && systemd.loginctl(&["list-users", "--no-legend"]).is_empty());
    systemd.loginctl(&["enable-linger", "worker"]);
    until("it is back", || get(&url).1 == "v1");
}
