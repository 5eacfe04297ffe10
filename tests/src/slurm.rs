//! A real Slurm cluster, whose login node is a lab's node.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::{Lab, cannot_run, kill, processes_with, source, until};

pub struct Cluster {
    /// It knows the login node as `dev`.
    pub lab: Lab,
    keeper: Child,
    directory: TempDir,
}

impl Cluster {
    /// `settings` are further lines of slurm.conf.
    pub fn start(settings: &str, keeps_accounts: bool) -> Option<Self> {
        if !rustix::process::getuid().is_root() {
            cannot_run("starting Slurm needs root");
            return None;
        }
        let directory = tempfile::Builder::new().prefix("runward-slurm.").tempdir().unwrap();
        let here = directory.path().display();
        fs::write(directory.path().join("slurm.conf"), format!("{settings}\n")).unwrap();
        let mut keeper = Command::new("unshare");
        keeper.args(["--net", "--uts"]).arg(source("tests/src/slurm.sh")).arg(directory.path());
        keeper.args(keeps_accounts.then_some("accounts")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut keeper = keeper.spawn().unwrap();
        let mut greeting = String::new();
        BufReader::new(keeper.stdout.take().unwrap()).read_line(&mut greeting).unwrap();
        let enter = format!("SLURM_CONF={here}/slurm.conf exec nsenter --net --uts -t {}", keeper.id());
        let lab = Lab::with(&format!("ForceCommand {enter} sh -c \"$SSH_ORIGINAL_COMMAND\""), Duration::ZERO);
        lab.reconfigure("tier = 'dev'", "tier = 'dev'\nscheduler = 'slurm'");
        let cluster = Self { lab, keeper, directory };
        assert_eq!(
            greeting,
            "ready\n",
            "{}",
            cluster.lab.shell(&format!("tail {}/*.log", cluster.directory.path().display()))
        );
        Some(cluster)
    }

    /// Starts the cluster `other`, with the one node `a`. It needs accounting, through which clients find it.
    pub fn start_second_cluster(&self) {
        let directory = self.directory.path().display();
        self.lab.over_ssh(&format!(
            "sacctmgr -i add cluster other; export SLURM_CONF={directory}/other.conf PATH=$PATH:/usr/sbin; slurmctld; slurmd -N a"
        ));
        until("the second cluster has an idle node", || {
            self.lab.over_ssh("sinfo -h -M other -p main -o %F || true").contains("0/1/0/1")
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for file_name in ["slurm.conf", "other.conf"] {
            let mark = format!("SLURM_CONF={}/{file_name}", self.directory.path().display());
            while let pids @ [_, ..] = &processes_with(&mark)[..] {
                pids.iter().copied().for_each(kill);
            }
        }
        drop(self.keeper.kill().and_then(|()| self.keeper.wait()));
    }
}
