//! One user's runward with a node behind a link. It knows the node as `dev` and, on the production tier, as `prod`.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use runward_core::Tier;
use runward_ssh_exec::{Node, SshExecutor};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Link, Mcp, Sshd, Terminal, built, eventually, is_alive, kill, source, stdout_of, until};

pub const PASSPHRASE: &str = "a throwaway passphrase";

pub struct Lab {
    pub link: Link,
    pub sshd: Sshd,
    /// What `RUNWARD_HOME` is set to.
    pub home: PathBuf,
    /// Where its programs run, and their further variables.
    pub current: PathBuf,
    pub variables: BTreeMap<String, String>,
    pub(crate) runward: PathBuf,
    /// Whether root runs its programs as an ordinary account.
    pub(crate) is_user: bool,
    directory: TempDir,
}

/// What a command printed, and its exit code.
pub struct Outcome {
    pub code: i32,
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: status.code().unwrap_or(-1),
            stdout: text(&stdout),
            stderr: text(&stderr),
            bytes: stdout,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.stdout)?;
        self.stderr.lines().try_for_each(|line| writeln!(formatter, "stderr| {line}"))?;
        writeln!(formatter, "[exit {}]", self.code)
    }
}

impl Outcome {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl Default for Lab {
    fn default() -> Self {
        Self::with("", Duration::ZERO)
    }
}

impl Lab {
    pub fn with(sshd_settings: &str, round_trip: Duration) -> Self {
        let lab = Self::bare(sshd_settings, round_trip);
        lab.trust(&lab.sshd.read("host_ed25519.pub"));
        lab.append(
            "runward/config.toml",
            "[nodes.dev]\nssh = 'node'\ntier = 'dev'\n[nodes.prod]\nssh = 'node'\n",
        );
        lab
    }

    /// The server runs and ssh_config has the alias `node`, but runward has no node and known_hosts no key.
    pub fn bare(sshd_settings: &str, round_trip: Duration) -> Self {
        let directory = tempfile::Builder::new().prefix("runward-lab.").tempdir().unwrap();
        Self::in_directory(directory, 0, sshd_settings, round_trip)
    }

    /// Like [`Lab::bare`], with the link on `ssh_port`, or on any free port if `ssh_port` is 0.
    pub(crate) fn in_directory(
        directory: TempDir,
        ssh_port: u16,
        sshd_settings: &str,
        round_trip: Duration,
    ) -> Self {
        let sshd = Sshd::start(&directory.path().join("node"), sshd_settings);
        let link = Link::from_port(ssh_port, sshd.port, round_trip);
        let lab = Self {
            link,
            sshd,
            home: directory.path().join("runward"),
            current: directory.path().into(),
            variables: [
                ("PATH".into(), std::env::var("PATH").unwrap()),
                ("HOME".into(), directory.path().display().to_string()),
            ]
            .into(),
            runward: built("runward"),
            is_user: false,
            directory,
        };
        fs::create_dir(&lab.home).unwrap();
        lab.append("runward/config.toml", &format!("ssh_config = {:?}\n", lab.path("ssh_config")));
        lab.configure_ssh("");
        lab
    }

    /// Writes ssh_config, with `settings` before, and so replacing, the usual ones.
    pub fn configure_ssh(&self, settings: &str) {
        let (here, port) = (self.directory.path().display(), self.link.port);
        let identity = if settings.contains("IdentityFile") {
            String::new()
        } else {
            format!("IdentityFile {here}/node/id")
        };
        let usual = format!(
            "HostName 127.0.0.1\nPort {port}\n{identity}\nUserKnownHostsFile {here}/known_hosts\nGlobalKnownHostsFile none"
        );
        fs::write(self.path("ssh_config"), format!("{settings}\nHost *\n{usual}\n")).unwrap();
    }

    /// Makes `key` the only one in known_hosts.
    pub fn trust(&self, key: &str) {
        fs::write(self.path("known_hosts"), format!("[127.0.0.1]:{} {key}\n", self.link.port)).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn append(&self, name: &str, text: &str) {
        fs::File::options()
            .create(true)
            .append(true)
            .open(self.path(name))
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
    }

    /// A file in the node's home, or nothing if it is not there.
    pub fn on_node(&self, name: &str) -> String {
        fs::read_to_string(self.sshd.home().join(name)).unwrap_or_default()
    }

    /// Makes an empty file in the node's home, for a command that waits for one.
    pub fn signal(&self, name: &str) {
        fs::write(self.sshd.home().join(name), "").unwrap();
    }

    /// Any program, in this lab's environment.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(if self.is_user { "unshare".as_ref() } else { program.as_ref() });
        if self.is_user {
            command.arg("--mount").arg(source("tests/src/as-user.sh")).arg(self.path("account")).arg(program);
        }
        command.env_clear().envs(&self.variables).env("RUNWARD_HOME", &self.home).env("USER", "tester");
        command.current_dir(&self.current).stdin(Stdio::null());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&self.runward);
        command.args(arguments);
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Outcome {
        self.command(arguments).output().unwrap().into()
    }

    /// Starts runward with its output piped.
    pub fn spawn(&self, arguments: &[&str]) -> Child {
        self.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// What OpenSSH's own client prints for a shell line on the node.
    pub fn over_ssh(&self, line: &str) -> String {
        stdout_of(
            self.program("ssh")
                .args(["-F", "ssh_config", "-oBatchMode=yes", "node", line])
                .current_dir(self.path("")),
        )
    }

    /// A run's evidence, oldest first. For one that has run, it waits for the digest of its output.
    pub fn evidence(&self, id: &str) -> Vec<Value> {
        eventually("the output is in the evidence", || {
            let entries: Vec<_> =
                self.json(&["audit", "ls", id])["items"].as_array()?.iter().rev().cloned().collect();
            let has = |event| entries.iter().any(|entry| entry["event"] == event);
            (!has("started") || !has("ended") || has("output")).then_some(entries)
        })
    }

    /// The names of its events.
    pub fn events(&self, id: &str) -> Vec<String> {
        self.evidence(id).iter().map(|entry| entry["event"].as_str().unwrap().into()).collect()
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        self.cli(&[&["--json"], arguments].concat()).json()
    }

    /// Runs a shell line on `dev` to its end.
    pub fn run(&self, line: &str) -> Outcome {
        self.cli(&["run", "--on", "dev", "--", line])
    }

    /// Starts a shell line detached, and gives its id.
    pub fn start_on(&self, node: &str, line: &str) -> String {
        self.start_with(&format!("--on {node}"), line)
    }

    pub fn start(&self, line: &str) -> String {
        self.start_on("dev", line)
    }

    /// The run's snapshot, once `field` has `value`.
    pub fn await_field(&self, id: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(&format!("{field} of {id} is {value}"), || {
            Some(self.json(&["show", id])).filter(|run| run[field] == value)
        })
    }

    pub fn terminal(&self, arguments: &[&str]) -> Terminal {
        // Tests that run in a shell's background inherit an ignored Ctrl-C, which no person's terminal has.
        let start = ["--ctty", "--wait", "env", "--default-signal=INT"];
        Terminal::open(self.program("setsid").args(start).arg(&self.runward).args(arguments))
    }

    /// For embedding: an executor with the node `dev`.
    pub fn ssh_executor(&self) -> SshExecutor {
        let (executor, node) =
            (SshExecutor::default(), Node { ssh: "node".into(), tier: Tier::Dev, ..Node::default() });
        executor.configure(Some(self.path("ssh_config")), [("dev".into(), node)].into());
        executor
    }

    pub fn mcp(&self) -> Mcp {
        Mcp::connect(&mut self.command(&["mcp"]))
    }

    /// Enrols the approver `operator` at a terminal.
    pub fn enrol(&self) {
        let mut terminal = self.terminal(&["approver", "add", "operator"]);
        terminal.answer_in_secret("New passphrase", PASSPHRASE);
        terminal.answer_in_secret("again", PASSPHRASE);
        assert_eq!(terminal.finish().0, 0);
    }

    /// Runs a command that asks for the passphrase once, and gives what the terminal showed.
    pub fn signed(&self, arguments: &[&str]) -> String {
        let mut terminal = self.terminal(arguments);
        terminal.answer_in_secret("Passphrase", PASSPHRASE);
        let (code, screen) = terminal.finish();
        // A transfer or a deploy may fail before `approve` returns.
        let has_failed = code == 125 && screen.contains("Approved ") && screen.contains("failed");
        assert!(
            has_failed || code == if screen.contains("Denied, so") { 126 } else { 0 },
            "{code}: {screen}"
        );
        screen
    }

    pub fn approve(&self, id: &str) -> String {
        self.signed(&["approve", id])
    }

    /// Approves a run that may fail to start, and returns the exit code of `approve`.
    pub fn try_approve(&self, run_id: &str) -> i32 {
        let mut terminal = self.terminal(&["approve", run_id]);
        terminal.answer_in_secret("Passphrase", PASSPHRASE);
        terminal.finish().0
    }

    /// Adds text to the config.
    pub fn configure(&self, text: &str) {
        self.append("runward/config.toml", text);
    }

    /// Replaces text in the config.
    pub fn reconfigure(&self, old: &str, new: &str) {
        let config = fs::read_to_string(self.home.join("config.toml")).unwrap();
        assert!(config.contains(old), "no {old:?} in {config}");
        fs::write(self.home.join("edited"), config.replacen(old, new, 1)).unwrap();
        fs::rename(self.home.join("edited"), self.home.join("config.toml")).unwrap();
    }

    /// Kills the daemon, and runs a statement that changes at least one row of its database.
    pub fn edit_database(&self, statement: &str) {
        self.kill_daemon();
        let database = rusqlite::Connection::open(self.home.join("state/runward.db")).unwrap();
        assert!(database.execute(statement, []).unwrap() > 0);
    }

    /// What policy decides on a shell line.
    pub fn decision(&self, node: &str, line: &str) -> Value {
        self.json(&["run", "--on", node, "--dry-run", "--", line])["decision"].take()
    }

    pub fn set_secret(&self, name: &str, value: &str) {
        let mut set = self
            .command(&["secret", "set", name])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        set.stdin.take().unwrap().write_all(value.as_bytes()).unwrap();
        assert!(set.wait().unwrap().success());
    }

    pub fn daemon(&self) -> Option<u32> {
        self.json(&["daemon", "status"])["pid"].as_u64().map(|pid| pid as u32)
    }

    /// SIGKILL.
    pub fn kill_daemon(&self) {
        if let Some(pid) = self.daemon() {
            kill(pid);
            until("the daemon is dead", || !is_alive(pid));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.close_sandboxes();
        drop(self.command(&["daemon", "stop"]).output());
        self.leave_podman();
    }
}
