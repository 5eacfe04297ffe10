//! OpenSSH's server on a free loopback port, with its own keys and a home of its own for whoever logs in.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Mutex;

use crate::{eventually, free_port, kill, processes_with, stdout_of};

pub struct Sshd {
    pub directory: PathBuf,
    pub port: u16,
    server: Mutex<Child>,
}

fn launch(directory: &Path) -> Child {
    let log = fs::File::create(directory.join("sshd.log")).unwrap();
    let server =
        Command::new("/usr/sbin/sshd").arg("-Def").arg(directory.join("sshd_config")).stderr(log).spawn();
    server.unwrap_or_else(|error| panic!("cannot run sshd: {error}; run scripts/setup"))
}

impl Sshd {
    /// `settings` are lines of sshd_config that come before, and so replace, the usual ones.
    pub fn start(directory: &Path, settings: &str) -> Self {
        fs::create_dir_all(directory.join("home")).unwrap();
        for (name, algorithm) in [("host_ed25519", "ed25519"), ("host_ecdsa", "ecdsa"), ("id", "ed25519")] {
            Self::make_key(&directory.join(name), algorithm, "");
        }
        fs::copy(directory.join("id.pub"), directory.join("authorized_keys")).unwrap();
        if rustix::process::getuid().is_root() {
            fs::create_dir_all("/run/sshd").unwrap();
        }
        // Without PAM, sshd refuses a root whose password is locked.
        let is_locked = fs::read_to_string("/etc/shadow").is_ok_and(|shadow| shadow.starts_with("root:!"));
        let (here, pam) = (directory.display(), if is_locked { "yes" } else { "no" });
        for _ in 0..5 {
            let port = free_port();
            let config = format!(
                "{settings}\nListenAddress 127.0.0.1:{port}\nHostKey {here}/host_ed25519\nHostKey {here}/host_ecdsa\n\
                 AuthorizedKeysFile {here}/authorized_keys\nSetEnv HOME={here}/home LAB_NODE={here}\nPidFile {here}/pid\n\
                 StrictModes no\nUsePAM {pam}\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n"
            );
            fs::write(directory.join("sshd_config"), config).unwrap();
            let mut server = launch(directory);
            let is_up = || directory.join("pid").exists() && TcpStream::connect(("127.0.0.1", port)).is_ok();
            if eventually("sshd listens", || {
                server.try_wait().unwrap().map(|_| false).or(is_up().then_some(true))
            }) {
                return Self { directory: directory.into(), port, server: server.into() };
            }
            server.wait().unwrap();
        }
        panic!("sshd does not start: {}", fs::read_to_string(directory.join("sshd.log")).unwrap())
    }

    fn end(&self) {
        let mut server = self.server.lock().unwrap();
        drop(server.kill());
        drop(server.wait());
    }

    /// Kills the server and its connections, and starts it again on the same port.
    pub fn restart(&self) {
        let pid = self.server.lock().unwrap().id();
        let connections = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        self.end();
        connections.split_whitespace().for_each(|pid| kill(pid.parse().unwrap()));
        *self.server.lock().unwrap() = launch(&self.directory);
    }

    pub fn make_key(path: &Path, algorithm: &str, passphrase: &str) {
        stdout_of(
            Command::new("ssh-keygen")
                .args(["-q", "-C", "", "-t", algorithm, "-N", passphrase, "-f"])
                .arg(path),
        );
    }

    pub fn home(&self) -> PathBuf {
        self.directory.join("home")
    }

    /// A file of this server, such as `host_ed25519.pub` or `sshd.log`.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.join(name)).unwrap().trim().into()
    }

    pub fn fingerprint(&self) -> String {
        let printed =
            stdout_of(Command::new("ssh-keygen").arg("-lf").arg(self.directory.join("host_ed25519.pub")));
        printed.split(' ').nth(1).unwrap().into()
    }

    /// All that was started through this server.
    pub fn processes(&self) -> Vec<u32> {
        processes_with(&format!("LAB_NODE={}", self.directory.display()))
    }

    /// Ends those at a stroke, as a power cut does: none gets to write a last word.
    pub fn kill_everything(&self) {
        use rustix::process::{Pid, Signal, kill_process};
        while let pids @ [_, ..] = &self.processes()[..] {
            pids.iter()
                .filter_map(|pid| Pid::from_raw(*pid as i32))
                .for_each(|pid| _ = kill_process(pid, Signal::STOP));
            self.processes().into_iter().for_each(kill);
        }
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.end();
        // A second server of the same node. sshd overwrites its environment, so only this file tells of it.
        let other = fs::read_to_string(self.directory.join("other.pid"));
        other.ok().and_then(|pid| pid.trim().parse().ok()).into_iter().for_each(kill);
        self.kill_everything();
    }
}
