//! Asks Slurm about a link's jobs, and decides what its word on one means. A job that starts and exits in peace says so itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use runward_core::quote::word;
use runward_core::{End, Error, ErrorCode, Id, Result, text};
use tokio::time::{Instant, sleep, sleep_until};

use crate::facts::{Facts, orphaned};
use crate::link::Link;
use crate::slurm_limits::{ReasonKind, find_permanent_reasons};

/// The pause between two polls doubles from the one to the other, and starts over at news of a job.
const SOONEST: Duration = Duration::from_secs(2);
const LATEST: Duration = Duration::from_secs(30);
const ANSWER: Duration = Duration::from_secs(120);
const BATCH_TIMEOUT: Duration = Duration::from_secs(3600);
/// How often the limits of a job are read again while its pending reason is unchanged.
const LIMIT_CHECK_INTERVAL: Duration = Duration::from_secs(600);
const OVER: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];
/// Stands for the state of a job that Slurm no longer lists.
const FORGOTTEN: &str = "FORGOTTEN";

struct Listed {
    state: String,
    reason: String,
}

/// By number, and by name for those whose number is not known.
type Jobs = HashMap<String, Arc<Listed>>;

/// When the limits of each run were last checked, for each pending reason.
type LimitCheckTimes = HashMap<(Id, String), Instant>;

/// A run that Slurm should know as a job.
#[derive(Clone)]
pub(crate) struct WatchedJob {
    run_id: Id,
    /// `None` if the answer of `sbatch` was lost.
    number: Option<u64>,
    /// `-` for the default cluster.
    cluster: String,
    /// Whether its pending reason at submission usually means that it can never start.
    pub may_be_rejected: bool,
}

impl WatchedJob {
    pub fn new(run_id: &Id, facts: &Facts) -> Self {
        Self {
            run_id: run_id.clone(),
            number: facts.placement.slurm_job,
            cluster: facts.slurm_cluster.unwrap_or("-").into(),
            may_be_rejected: ReasonKind::from_reason(facts.slurm_submit_reason).is_usually_permanent(),
        }
    }

    fn key(&self) -> String {
        self.number.map_or_else(|| format!("runward-{}", self.run_id), |number| number.to_string())
    }
}

/// Never returns.
pub(crate) async fn keep_polling(link: &Link) {
    let (mut pause, mut last) = (SOONEST, Instant::now());
    let mut check_times = LimitCheckTimes::new();
    loop {
        let has_jobs = !link.watches.jobs().is_empty();
        tokio::select! {
            () = link.watches.job_news.notified() => pause = SOONEST,
            () = sleep(pause), if has_jobs => pause = LATEST.min(pause * 2),
        }
        sleep_until(last + SOONEST).await;
        check_times.retain(|_, time| time.elapsed() < LIMIT_CHECK_INTERVAL);
        let mut jobs = link.watches.jobs();
        jobs.sort_by(|left, right| left.cluster.cmp(&right.cluster));
        for cluster_jobs in jobs.chunk_by(|left, right| left.cluster == right.cluster) {
            if let Err(error) = poll_cluster(link, cluster_jobs, pause / 2, &mut check_times).await {
                cluster_jobs.iter().for_each(|job| link.watches.tell_reason(&job.run_id, &error.message));
            }
        }
        last = Instant::now();
    }
}

/// `jobs` is not empty, and all of them are on one cluster.
async fn poll_cluster(
    link: &Link,
    jobs: &[WatchedJob],
    max_age: Duration,
    check_times: &mut LimitCheckTimes,
) -> Result<()> {
    let cluster = word(&jobs[0].cluster);
    let mut listing = list_jobs(link, &cluster, max_age).await?;
    if jobs.iter().any(|job| !listing.contains_key(&job.key())) {
        // The cached listing may be older than the job.
        listing = list_jobs(link, &cluster, Duration::ZERO).await?;
    }
    let unchecked_jobs: Vec<_> = jobs
        .iter()
        .filter(|job| {
            listing.get(&job.key()).is_some_and(|listed| {
                listed.state == "PENDING"
                    && ReasonKind::from_reason(&listed.reason) != ReasonKind::Transient
                    && !check_times.contains_key(&(job.run_id.clone(), listed.reason.clone()))
            })
        })
        .collect();
    let checked_numbers = reject_blocked_jobs(link, &cluster, &unchecked_jobs).await?;
    let mut has_rejected_jobs = false;
    for job in unchecked_jobs {
        match job.number.and_then(|number| checked_numbers.get(&number)) {
            Some(Some(_)) => has_rejected_jobs = true,
            Some(None) => {
                check_times.insert((job.run_id.clone(), listing[&job.key()].reason.clone()), Instant::now());
            }
            None => {}
        }
    }
    if has_rejected_jobs {
        listing = list_jobs(link, &cluster, Duration::ZERO).await?;
    }
    let mut ended_jobs = String::new();
    for job in jobs {
        let (state, reason) =
            listing.get(&job.key()).map_or((FORGOTTEN, ""), |job| (&job.state, &job.reason));
        if state == FORGOTTEN || OVER.contains(&state) {
            let reason: String = reason.chars().take_while(char::is_ascii_alphanumeric).collect();
            ended_jobs += &format!(" {}:{state}:{reason}", job.run_id);
        } else if state == "PENDING" {
            link.watches.tell_reason(&job.run_id, reason);
        } else {
            link.watches.tell_suspended(&job.run_id, ["SUSPENDED", "STOPPED"].contains(&state));
        }
    }
    if !ended_jobs.is_empty() {
        call_in_background(link, &format!("finalize_jobs{ended_jobs}")).await?;
    }
    Ok(())
}

/// Cancels those of `jobs` that can never start. Returns [`find_permanent_reasons`] for the jobs that were still pending.
async fn reject_blocked_jobs(
    link: &Link,
    quoted_cluster: &str,
    jobs: &[&WatchedJob],
) -> Result<HashMap<u64, Option<String>>> {
    let numbers: Vec<_> = jobs.iter().filter_map(|job| Some(job.number?.to_string())).collect();
    if numbers.is_empty() {
        return Ok(HashMap::new());
    }
    let lines =
        call_in_background(link, &format!("list_job_limits {quoted_cluster} {}", numbers.join(","))).await?;
    let reasons = find_permanent_reasons(&lines);
    let arguments: String = jobs
        .iter()
        .filter_map(|job| Some(format!(" {} {}", job.run_id, word(reasons.get(&job.number?)?.as_ref()?))))
        .collect();
    if !arguments.is_empty() {
        call_in_background(link, &format!("reject_jobs{arguments}")).await?;
    }
    Ok(reasons)
}

/// Runs `command` on the node without blocking other requests, and returns the lines of its stdout.
async fn call_in_background(link: &Link, command: &str) -> Result<Vec<String>> {
    link.call(BATCH_TIMEOUT, |call| format!("{command} </dev/null | reply {call} & :")).await
}

async fn list_jobs(link: &Link, quoted_cluster: &str, max_age: Duration) -> Result<Jobs> {
    let lines = link
        .call_with_login(ANSWER, |call| format!("poll {call} {} {quoted_cluster}", max_age.as_millis() / 10))
        .await?;
    if !lines.iter().any(|line| line == "all") {
        let cause = lines.iter().find_map(|line| line.strip_prefix("trouble ")).unwrap_or("no answer");
        return Err(Error::new(ErrorCode::Unreachable, text::clip(cause, 200), ""));
    }
    let job = |line: &String| {
        let (job, reason) = line.strip_prefix("job ")?.rsplit_once('|')?;
        let [number, state, name] = job.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
        let listed = Arc::new(Listed { state: state.into(), reason: text::clip(reason, 200) });
        let keys = [Some(number), Some(name).filter(|name| name.starts_with("runward-"))];
        Some(keys.into_iter().flatten().map(|key| (key.into(), listed.clone())).collect::<Vec<_>>())
    };
    Ok(lines.iter().filter_map(job).flatten().collect())
}

/// How a job has ended and why, if Slurm had a hand in it.
pub(crate) fn ending(facts: &Facts) -> Option<(End, Option<String>)> {
    let [listed, account, log] = facts.slurm;
    let (listed, reason) = listed.split_once(' ').unwrap_or((listed, ""));
    let logged = [
        ("DUE TO TIME LIMIT", "TIMEOUT"),
        ("DUE TO PREEMPTION", "PREEMPTED"),
        ("DUE TO NODE FAILURE", "NODE_FAIL"),
        ("CANCELLED AT", "CANCELLED"),
        ("oom-kill", "OUT_OF_MEMORY"),
        ("oom_kill", "OUT_OF_MEMORY"),
    ];
    let logged = logged.into_iter().find(|(words, _)| log.contains(words)).map(|(_, state)| state);
    let state = [Some(listed), account.split(' ').next(), logged]
        .into_iter()
        .flatten()
        .find(|state| OVER.contains(state));
    let code = facts.exit.map(|(code, _)| code);
    let by = account
        .strip_prefix("CANCELLED by ")
        .map(|user| format!(" by the user with id {}", text::clip(user, 20)));
    let cancelled = format!("Its Slurm job was cancelled{} outside this runward.", by.unwrap_or_default());
    let (end, why) = match state {
        _ if listed.is_empty() => return None,
        Some("CANCELLED") if facts.is_withdrawn && facts.is_unstarted => {
            return Some((End::Withdrawn("It had not started.".into()), None));
        }
        _ if facts.is_unstarted => return Some((unstarted(state, reason, log, cancelled), None)),
        Some("TIMEOUT" | "DEADLINE") => {
            (End::TimedOut(code), "Slurm ended it; ask for more time with a time limit.".into())
        }
        Some("PREEMPTED") => {
            (End::Stopped(code), "Slurm preempted it for another job, and it is not started again.".into())
        }
        Some("CANCELLED") if facts.is_withdrawn => return Some((End::Stopped(code), None)),
        Some("CANCELLED") => (End::Stopped(code), cancelled),
        Some("NODE_FAIL") => (End::Vanished, "Slurm says that its machine has failed.".into()),
        Some("OUT_OF_MEMORY") => (
            End::Exited(code.unwrap_or(137)),
            "Slurm killed a process of it for using more memory than it had asked for.".into(),
        ),
        _ => return None,
    };
    Some((end, Some(why)))
}

fn unstarted(state: Option<&str>, reason: &str, log: &str, cancelled: String) -> End {
    match state {
        _ if reason.starts_with("Dependency") && reason != "Dependency" => {
            End::NotStarted(orphaned("a run before it"))
        }
        Some("CANCELLED") => End::Withdrawn(cancelled),
        None => End::Withdrawn(
            "It left Slurm's queue without starting, most likely cancelled; Slurm no longer knows.".into(),
        ),
        Some(state) => End::NotStarted(Error::new(
            ErrorCode::Unsupported,
            format!("Slurm ended its job as {state} before its command started {}", text::clip(log, 300))
                .trim_end(),
            "Check that the cluster's machines have the same home directory as its login node.",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_still_knows_says_how_a_job_ended() {
        let log = "said slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2027-01-02T10:00:00";
        for (lines, expected) in [
            ("exit 0 9;slurm TIMEOUT TimeLimit".into(), Some(End::TimedOut(Some(0)))),
            ("slurm FORGOTTEN;account PREEMPTED".into(), Some(End::Stopped(None))),
            (
                format!("exit 143 9;slurm FORGOTTEN;{log} DUE TO TIME LIMIT ***"),
                Some(End::TimedOut(Some(143))),
            ),
            (format!("exit 0 9;slurm FORGOTTEN;{log} ***"), Some(End::Stopped(Some(0)))),
            ("slurm NODE_FAIL NodeDown".into(), Some(End::Vanished)),
            ("slurm OUT_OF_MEMORY".into(), Some(End::Exited(137))),
            // Its own exit line counts, and without one it is lost.
            ("exit 137 9;slurm FAILED NonZeroExitCode".into(), None),
            ("slurm COMPLETED None".into(), None),
        ] {
            let record = format!("claim 1 boot host 1 2:3 1 batch;job 7;start 5;{lines};done ;");
            assert_eq!(ending(&Facts::of(&record)).map(|(end, _)| end), expected, "{lines}");
        }
    }
}
