//! Every limit and default of a run.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Bytes of a command line, and of one environment variable. Linux allows 128 KiB for each.
pub const COMMAND_BYTES: usize = 100_000;
/// Bytes of all environment variables of a run.
pub const ENV_BYTES: usize = 500_000;
/// Bytes of a run's standard input.
pub const STDIN_BYTES: usize = 8 << 20;
/// Bytes of a run's name or idempotency key.
pub const LABEL_BYTES: usize = 200;
/// Bytes of a directory, a reason, a denial's message or a pattern.
pub const TEXT_BYTES: usize = 4096;
/// The longest time limit: a year.
pub const TIMEOUT_SECONDS: u64 = 366 * 24 * 3600;
/// The longest that one call waits. MCP clients give up at 60 seconds.
pub const WAIT_SECONDS: u64 = 45;
/// How long a call waits unless told.
pub const DEFAULT_WAIT_SECONDS: u64 = 30;
/// The longest time between TERM and KILL.
pub const GRACE_SECONDS: u64 = 600;
/// The time between TERM and KILL unless told, also at a time limit.
pub const DEFAULT_GRACE_SECONDS: u64 = 10;
/// Runs in one stop.
pub const MAX_STOPPED_RUNS: usize = 10_000;
/// The default limit on the stored bytes of a run's stdout, and of its stderr.
pub const DEFAULT_STREAM_BYTES: u64 = 10 << 30;
/// The default limit on the duration of a node's login and `setup`.
pub const DEFAULT_LOGIN_TIMEOUT: Duration = Duration::from_secs(120);
/// Runs in one follow call.
pub const FOLLOWED_RUNS: usize = 1000;
/// Bytes of text output in one answer.
pub const OUTPUT_BYTES: usize = 1 << 20;
/// Bytes of text output in one answer unless told.
pub const DEFAULT_OUTPUT_BYTES: usize = 6000;
/// Bytes of text output in a whole run's result.
pub const RESULT_BYTES: usize = 64 << 10;
/// Cores of a sandbox, or of a job on each of its machines.
pub const CPUS: u32 = 1024;
/// Processes and threads of a sandbox.
pub const PROCESSES: RangeInclusive<u32> = 16..=1_000_000;
/// GPUs of a sandbox, or of a job on each of its machines.
pub const GPUS: u32 = 64;
/// Machines of a Slurm job.
pub const NODES: u32 = 4096;
/// Runs that one run waits for.
pub const AFTER: usize = 200;
/// Runs that wait for the GPUs of one node.
pub const QUEUE: usize = 1000;
/// An inventory of this age still says which cards a node has.
pub const RECENT_INVENTORY: Duration = Duration::from_secs(300);
/// The longest command on a cluster's login node.
pub const LOGIN_NODE_SECONDS: u64 = 600;
/// How long a run's GPUs are idle and its log silent before its summary says so.
pub const IDLE: Duration = Duration::from_secs(600);
/// Credentials of a run.
pub const CREDENTIALS: usize = 16;
/// Processes in one list.
pub const LISTED_PROCESSES: usize = 40;
/// Items in one page of a list, and lines in a snapshot.
pub const PAGE_ITEMS: usize = 1000;
/// How long a request waits for a person.
pub const APPROVAL_WAIT: Duration = Duration::from_secs(24 * 3600);
/// How long after it was allowed or approved a run may still be started.
pub const START_WINDOW: Duration = Duration::from_secs(3600);
/// Secrets of a run.
pub const SECRETS: usize = 32;
/// The longest grant: 30 days.
pub const GRANT_SECONDS: u64 = 30 * 24 * 3600;
/// How long a grant lasts unless told.
pub const DEFAULT_GRANT_SECONDS: u64 = 3600;
/// The highest count of a grant.
pub const GRANT_COUNT: u32 = 1000;
/// Patterns of a grant.
pub const GRANT_PATTERNS: usize = 20;
/// Changes that a dry run of a transfer lists for an agent.
pub const LISTED_FILES: usize = 100;
/// How long after its start a transfer that lost its connection is still taken up again.
pub const RESUME_WINDOW: Duration = Duration::from_secs(24 * 3600);
/// Bytes of a delegated task.
pub const TASK_BYTES: usize = 50_000;
/// Checks of a delegation.
pub const CHECKS: usize = 10;
/// Tries of its worker.
pub const TRIES: u32 = 10;
/// Its requests to the model.
pub const STEPS: u32 = 10_000;
/// Its bound on cost.
pub const DOLLARS: RangeInclusive<f64> = 0.0001..=100_000.0;
/// Last lines of an app's log.
pub const APP_LOG_LINES: usize = 100_000;
/// The time between TERM and KILL for a step that has passed a bound.
pub const STEP_GRACE_SECONDS: u64 = 2;
/// If several runs have one name, it identifies the only one among this many newest runs.
pub const NAMED_RUNS: usize = 500;
