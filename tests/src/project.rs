//! A lab's project, and the sandboxes of it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::lchown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use runward_core::Engine;
use runward_sandbox::{SandboxExecutor, Settings};

use crate::{IMAGE, Lab, Outcome, built, stdout_of};

/// The account of `as-user.sh`.
const USER: u32 = 54321;

impl Lab {
    pub fn project(&self, path: &str) -> PathBuf {
        self.path("project").join(path)
    }

    /// Goes into a new, empty project, whose directory on nodes is `~/runward/project`.
    pub fn in_project(mut self) -> Self {
        self.current = self.project("");
        fs::create_dir(&self.current).unwrap();
        self
    }

    /// A path in the pushed directory.
    pub fn pushed(&self, path: &str) -> PathBuf {
        self.sshd.home().join("runward/project").join(path)
    }

    /// What a shell line prints in the pushed directory, without runward.
    pub fn there(&self, line: &str) -> String {
        fs::create_dir_all(self.pushed("")).unwrap();
        stdout_of(self.program("sh").args(["-ec", line]).current_dir(self.pushed("")))
    }

    /// The report of a push or pull on `dev`, whose exit code must fit it.
    #[track_caller]
    pub fn transfer(&self, verb: &str, arguments: &[&str]) -> serde_json::Value {
        let outcome = self.cli(&[&[verb, "--json", "--on", "dev"], arguments].concat());
        let report = outcome.json()["transfer"].take();
        assert_eq!(outcome.code, i32::from(report["conflicts"] != 0 || report["failed"] != 0), "{outcome}");
        assert!(report.is_object(), "{outcome}");
        report
    }

    /// Writes files of the project, as the lab's user.
    pub fn write(&self, files: &[(&str, &str)]) {
        for (path, text) in files.iter().map(|(path, text)| (self.project(path), text)) {
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, text)).unwrap();
            for path in path.ancestors().take_while(|path| self.is_user && path.starts_with(self.path(""))) {
                lchown(path, Some(USER), Some(USER)).unwrap();
            }
        }
    }

    /// A file of the project, or nothing if it is not there.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project(path)).unwrap_or_default()
    }

    /// What a shell line prints in the project itself.
    pub fn shell(&self, line: &str) -> String {
        stdout_of(self.program("sh").args(["-ec", line]))
    }

    /// Makes the project a git repository, with all that it has committed.
    pub fn commit(&self) {
        self.shell("git init -qb main; git config user.name Tester; git config user.email tester@localhost; git add -A; git commit -qm state");
    }

    pub fn session(&self, options: &[&str]) -> String {
        let made = self.cli(&[&["session", "new"], options].concat());
        assert_eq!(made.code, 0, "{made}");
        made.stdout.trim().into()
    }

    /// Runs a shell line in a session to its end.
    pub fn within(&self, session: &str, line: &str) -> Outcome {
        self.cli(&["run", "--session", session, "--", line])
    }

    /// From here on, root's lab belongs to an ordinary account, and runs its programs as that.
    pub fn become_user(&mut self) {
        fs::create_dir(self.path("account")).unwrap();
        let (home, read) = (self.path(""), |name| fs::read_to_string(format!("/etc/{name}")).unwrap());
        self.append(
            "account/passwd",
            &format!("{}tester:x:{USER}:{USER}::{}:/bin/sh\n", read("passwd"), home.display()),
        );
        self.append("account/group", &format!("{}tester:x:{USER}:\n", read("group")));
        ["subuid", "subgid"]
            .iter()
            .for_each(|name| self.append(&format!("account/{name}"), "tester:3000000:65536\n"));
        // Root's own build and toolchains may be out of that account's reach.
        stdout_of(Command::new("cp").arg(built("runward")).arg(self.path("account")));
        stdout_of(Command::new("chown").args(["-R", &format!("{USER}:{USER}")]).arg(home));
        self.variables.insert("PATH".into(), "/usr/local/bin:/usr/bin:/bin:/usr/sbin".into());
        (self.runward, self.is_user) = (self.path("account/runward"), true);
    }

    /// For embedding: an executor whose sandboxes soon end by themselves.
    pub fn sandbox_executor(&self, engine: Engine) -> SandboxExecutor {
        let executor = SandboxExecutor::new(self.path("sandboxes"), built("runward"), Vec::new());
        let image = (engine != Engine::Bubblewrap).then(|| IMAGE.into());
        executor.configure(Settings {
            engine: Some(engine),
            image,
            idle_seconds: Some(5),
            ..Settings::default()
        });
        executor
    }

    /// Ends every sandbox, which would otherwise wait a while for another run.
    pub(crate) fn close_sandboxes(&self) {
        let list =
            |name| fs::read_dir(self.home.join("state/sandbox").join(name)).into_iter().flatten().flatten();
        let sessions = list("sessions").chain(list("ahead"));
        for session in sessions {
            drop(self.command(&["session", "close", "--force"]).arg(session.file_name()).output());
            // A preview's is no session. This byte ends its process 1.
            drop(
                UnixStream::connect(session.path().join("socket"))
                    .and_then(|mut socket| socket.write_all(b"q")),
            );
        }
    }
}
