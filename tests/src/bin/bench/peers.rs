//! The peers, set up for a lab's node. `scripts/bench` installs them.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use runward_tests::{Lab, source, stdout_of, until};

/// OpenSSH's client with a ControlMaster.
pub struct Ssh<'a> {
    lab: &'a Lab,
    master: Child,
}

impl<'a> Ssh<'a> {
    pub fn connect(lab: &'a Lab) -> Self {
        let master =
            lab.program("ssh").args(["-F", "ssh_config", "-S", "control", "-MN", "node"]).spawn().unwrap();
        until("the ControlMaster listens", || lab.path("control").exists());
        Self { lab, master }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut ssh = self.lab.program("ssh");
        ssh.args(["-F", "ssh_config", "-S", "control", "node", line]);
        ssh
    }

    /// The floor: each call sends a line through `cat` on the node, over a channel that is open already.
    pub fn round_trip(&self) -> impl FnMut() + use<> {
        #[expect(clippy::zombie_processes, reason = "it ends when its stdin is dropped")]
        let mut cat = self.command("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) = (cat.stdin.take().unwrap(), BufReader::new(cat.stdout.take().unwrap()));
        move || {
            assert_eq!(input.write_all(b"\n").and_then(|()| output.read_line(&mut String::new())).unwrap(), 1)
        }
    }

    /// PyPI's `awaitless-runner`, which calls `ssh` and so gets this ControlMaster.
    pub fn awaitless(&self) -> Command {
        let (lab, ssh) = (self.lab, stdout_of(Command::new("sh").args(["-c", "command -v ssh"])));
        let here = lab.path("").display().to_string();
        let wrapper = format!("#!/bin/sh\nexec {} -F {here}ssh_config -S {here}control \"$@\"\n", ssh.trim());
        write(lab, "awaitless/ssh", &wrapper, 0o700);
        write(lab, "awaitless/config.toml", "[hosts.node]\nhostname = 'node'\n", 0o600);
        let mut server = lab.program(source(".tools/peers/python/bin/awaitless-mcp"));
        server
            .env("PATH", format!("{here}awaitless:{}", std::env::var("PATH").unwrap()))
            .stderr(Stdio::null());
        server.env("AWAITLESS_CONFIG", lab.path("awaitless/config.toml"));
        server.env("AWAITLESS_DATA_DIR", lab.path("awaitless/data"));
        server
    }
}

impl Drop for Ssh<'_> {
    fn drop(&mut self) {
        drop(self.master.kill().and_then(|()| self.master.wait()));
    }
}

/// npm's `ssh-mcp`.
pub fn ssh_mcp(lab: &Lab) -> Command {
    let (user, port, key) = (lab.over_ssh("id -un"), lab.link.port, lab.path("node/id"));
    let config = format!(
        "[defaults]\ndefaultProfile = 'node'\n[[profiles]]\nname = 'node'\nhost = '127.0.0.1'\nport = {port}\n\
         user = '{}'\nauth = 'key'\nkeyRef = {key:?}\nrole = 'admin'\napprovalPolicy = 'auto'\n",
        user.trim()
    );
    write(lab, "ssh-mcp/config.toml", &config, 0o600);
    let mut server = lab.program("node");
    server.arg(source(".tools/peers/node_modules/ssh-mcp/build/index.js")).stderr(Stdio::null());
    server.arg(format!("--config={}", lab.path("ssh-mcp/config.toml").display()));
    server
}

fn write(lab: &Lab, name: &str, text: &str, mode: u32) {
    let path = lab.path(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::set_permissions(path.parent().unwrap(), Permissions::from_mode(0o700)).unwrap();
    fs::write(&path, text).and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode))).unwrap();
}
