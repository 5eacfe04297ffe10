//! Reads the lines of a run's record.

use runward_core::{Error, ErrorCode, Id, Placement, Process, limits, text};

/// What keeps a run that its node has taken from starting.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Waiting {
    /// Cards, with this number in line.
    Ticket(u64),
    Driver,
    Run(Id),
    Slurm,
}

#[derive(Default)]
pub(crate) struct Facts<'a> {
    pub is_newer: bool,
    pub is_absent: bool,
    pub is_batch: bool,
    /// Whether it was claimed to start later, and has not.
    pub is_unstarted: bool,
    pub host: &'a str,
    pub started: Option<u64>,
    pub waiting: Option<Waiting>,
    pub placement: Placement,
    pub refusal: Option<Error>,
    /// `stop` or `timeout`, if one came before the exit.
    pub interruption: Option<&'a str>,
    /// The code and the time.
    pub exit: Option<(i32, Option<u64>)>,
    pub is_starved: bool,
    /// Whether a stop was under way when Slurm ended its job.
    pub is_withdrawn: bool,
    pub output_dropped: bool,
    /// The limit in bytes that a stream has exceeded.
    pub exceeded_output_limit: Option<u64>,
    /// Set once the record is closed.
    pub left: Option<Vec<Process>>,
    /// How a job ended: by `squeue` with its reason, by `sacct`, and by Slurm's last lines in the job's log.
    pub slurm: [&'a str; 3],
    /// The job's cluster, unless it is the default.
    pub slurm_cluster: Option<&'a str>,
    /// The job's pending reason directly after its submission.
    pub slurm_submit_reason: &'a str,
}

/// Reads `PID:START:NAME`.
pub(crate) fn process(text: &str) -> Option<Process> {
    let [pid, _, name] = text.splitn(3, ':').collect::<Vec<_>>()[..] else { return None };
    Some(Process { pid: pid.parse().ok()?, name: text::clip(name, 32) })
}

impl<'a> Facts<'a> {
    /// `lines` are each ended by a semicolon.
    pub fn of(lines: &'a str) -> Self {
        let mut facts = Self::default();
        lines.split(';').for_each(|line| facts.add(line.trim()));
        facts
    }

    fn add(&mut self, line: &'a str) {
        let (key, rest) = line.split_once(' ').unwrap_or((line, ""));
        match (key, &rest.split_whitespace().collect::<Vec<_>>()[..]) {
            ("claim", ["1", _, host, _, _, time, mode @ ..]) => {
                (self.host, self.is_unstarted, self.is_batch) = (host, !mode.is_empty(), mode == ["batch"]);
                self.started = time.parse().ok().filter(|_| mode.is_empty());
            }
            ("claim", [version, ..]) => self.is_newer |= *version != "1",
            ("absent", []) => self.is_absent = true,
            ("waits", ["cards", ticket]) => self.waiting = ticket.parse().ok().map(Waiting::Ticket),
            ("waits", ["driver"]) => self.waiting = Some(Waiting::Driver),
            ("waits", ["run", id]) => self.waiting = id.parse().ok().map(Waiting::Run),
            ("cards", [numbers, _]) => {
                self.placement.gpus =
                    numbers.split(',').flat_map(str::parse).take(limits::GPUS as usize).collect();
            }
            ("job", [job]) | ("host", [_, _, _, _, job, ..]) => {
                (self.placement.slurm_job, self.waiting) = (job.parse().ok(), Some(Waiting::Slurm));
                if let Some(nodes) = rest.split_whitespace().nth(5) {
                    self.placement.slurm_nodes = Some(text::clip(nodes, 200));
                }
            }
            ("start", [time]) => (self.started, self.is_unstarted) = (time.parse().ok(), false),
            ("dropped", []) => self.output_dropped = true,
            ("limited", [bytes]) => self.exceeded_output_limit = bytes.parse().ok(),
            ("withdrawn", []) => self.is_withdrawn = true,
            ("starved", []) => self.is_starved = true,
            ("stop" | "timeout", [_]) if self.exit.is_none() => {
                self.interruption = self.interruption.or(Some(key))
            }
            ("exit", [code, time]) => {
                self.exit =
                    self.exit.or(code.parse::<u8>().ok().map(|code| (i32::from(code), time.parse().ok())));
            }
            ("done", processes) if self.left.is_none() => {
                self.left = Some(
                    processes
                        .iter()
                        .filter_map(|text| process(text))
                        .take(limits::LISTED_PROCESSES)
                        .collect(),
                );
            }
            ("cluster", [cluster]) => self.slurm_cluster = Some(cluster),
            ("pending", _) => self.slurm_submit_reason = rest,
            ("slurm", _) => self.slurm[0] = rest,
            ("account", _) => self.slurm[1] = rest,
            ("said", _) => self.slurm[2] = rest,
            _ => self.refusal = self.refusal.take().or_else(|| refusal(key, rest)),
        }
    }
}

pub(crate) fn orphaned(run: &str) -> Error {
    let message = format!("it was to start after a success, and {run} did not succeed");
    Error::new(ErrorCode::Conflict, message, "Look at that run first.")
}

pub(crate) fn describe_failed_login(cause: &str) -> Error {
    Error::new(
        ErrorCode::Unsupported,
        format!("the node's login environment cannot be read: {}", text::clip(cause, 300)),
        "Make the shell's startup files complete without a terminal, or raise the node's `login_timeout`. The next command tries again.",
    )
}

fn refusal(key: &str, rest: &str) -> Option<Error> {
    let (cause, fix) = match key {
        "nowhere" => ("its directory cannot be entered".into(), "Name one that exists there."),
        "pipeless" => (
            "the node could not open its output".into(),
            "Look at the account's limits there, and at /dev/shm.",
        ),
        "unscripted" => ("the node cannot give it a terminal".into(), "Install util-linux's `script` there."),
        "engineless" => (
            "the node has no Docker or Podman that this account can use".into(),
            "Check with `docker info` or `podman info` there.",
        ),
        "directives" => (
            "its script has #SBATCH lines, which Slurm would not see".into(),
            "Ask for its GPUs, cores, memory and partition with runward's own options.",
        ),
        "unfit" => ("the node no longer has the GPUs that it asks for".into(), "Look at the node's GPUs."),
        "crowded" => {
            (format!("{} runs wait for the node's GPUs already", limits::QUEUE), "Ask again when fewer do.")
        }
        "queueless" => (
            "no queue can be kept in the node's state directory".into(),
            "That needs room, and a file system with named pipes and hard links.",
        ),
        "refused" => (
            format!("Slurm refused it: {}", text::clip(&rest.replace("sbatch: error: ", ""), 400)),
            "Compare its GPUs, cores, memory, machines and time with the node's partitions.",
        ),
        "unready" => return Some(crate::stock::broken_setup(rest)),
        "login_failed" => return Some(describe_failed_login(rest)),
        "orphaned" => return Some(orphaned(&format!("run {}", text::clip(rest, 12)))),
        _ => return None,
    };
    Some(Error::invalid(cause, fix))
}
