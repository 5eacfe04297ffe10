//! A lab at a fixed path, port and host name, on a file system image.
//!
//! Signed actions contain paths, the port and the host key. Transfer records, snapshots and sandboxes contain inode
//! numbers and ctimes, which only an image preserves. A test that stores or restores such state therefore executes
//! itself again inside the namespaces of `isolate.sh`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::{Lab, cannot_run, source, stdout_of};

const ISOLATION_VARIABLE: &str = "RUNWARD_TEST_IS_ISOLATED";
const MOUNT_POINT: &str = "/srv";
const SSH_PORT: u16 = 2222;

/// Whether this process was started by [`rerun_isolated`].
pub fn is_isolated() -> bool {
    std::env::var_os(ISOLATION_VARIABLE).is_some()
}

/// Executes the current test again, with the ext4 image `image` at `/srv` and `binary` as runward.
pub fn rerun_isolated(image: &Path, binary: &Path) {
    if !rustix::process::getuid().is_root() || !Path::new("/dev/loop-control").exists() {
        return cannot_run("mounting a file system image needs root and loop devices");
    }
    let output = Command::new(source("tests/src/isolate.sh"))
        .args([image, binary, &std::env::current_exe().unwrap()])
        .args(["--exact", "--include-ignored", std::thread::current().name().unwrap()])
        .env(ISOLATION_VARIABLE, "1")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && stdout.contains(" 1 passed;"),
        "with {}:{stdout}{}",
        image.display(),
        String::from_utf8_lossy(&output.stderr)
    );
}

impl Lab {
    /// A new lab in `/srv/lab`, whose node is `127.0.0.1:2222`. The directory remains when the lab is dropped.
    pub fn create_isolated() -> Self {
        assert!(is_isolated());
        let mut builder = tempfile::Builder::new();
        let directory = builder.prefix("lab").rand_bytes(0).disable_cleanup(true).tempdir_in(MOUNT_POINT);
        let mut lab = Self::in_directory(directory.unwrap(), SSH_PORT, "", Duration::ZERO);
        lab.runward = Path::new(MOUNT_POINT).join("bin/runward");
        lab.variables.insert("PATH".into(), "/usr/bin:/bin".into());
        lab.in_project()
    }

    /// The lab that [`Lab::create_isolated`] left in the image, with its keys and with no process running.
    pub fn restore_isolated() -> Self {
        let lab_directory = Path::new(MOUNT_POINT).join("lab");
        let stored_directory = Path::new(MOUNT_POINT).join("stored");
        fs::rename(&lab_directory, &stored_directory).unwrap();
        let lab = Self::create_isolated();
        // The server's own port, behind the link, differs each time.
        fs::copy(lab.path("node/sshd_config"), stored_directory.join("node/sshd_config")).unwrap();
        fs::remove_dir_all(&lab_directory).unwrap();
        fs::rename(&stored_directory, &lab_directory).unwrap();
        lab.sshd.restart();
        crate::until("sshd listens", || std::net::TcpStream::connect(("127.0.0.1", lab.sshd.port)).is_ok());
        lab
    }

    /// Sets the wall clock of the programs that this lab starts to `time`, with libfaketime. The clock keeps running.
    /// A daemon is affected only if the lab starts it with `daemon run`.
    pub fn set_wall_clock(&mut self, time: jiff::Timestamp) {
        let libraries = stdout_of(Command::new("find").args([
            "/usr/lib",
            "-maxdepth",
            "3",
            "-name",
            "libfaketimeMT.so.1",
        ]));
        let library = libraries.lines().next().unwrap_or_else(|| panic!("no libfaketime; run scripts/setup"));
        let offset_seconds = time.as_second() - jiff::Timestamp::now().as_second();
        self.variables.extend([
            ("LD_PRELOAD".into(), library.into()),
            ("FAKETIME".into(), format!("{offset_seconds:+}")),
            ("FAKETIME_DONT_FAKE_MONOTONIC".into(), "1".into()),
            ("NO_FAKE_STAT".into(), "1".into()),
        ]);
    }
}
