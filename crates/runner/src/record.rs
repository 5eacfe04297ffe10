//! Decides what a run's record on the node means.

use std::time::Duration;

use runward_core::{End, Ending, Error, ErrorCode, Offsets, text};

use crate::facts::{Facts, Waiting};
use crate::slurm;

/// Whether a process of the run was found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Life {
    Alive,
    Gone,
    /// It was started on another host that shares this home.
    Elsewhere,
}

/// A run's record, with what the node saw when it read it.
#[derive(Debug, PartialEq)]
pub(crate) struct Record {
    pub life: Life,
    /// Hundredths of a second since boot, like the times in `facts`.
    pub now: u64,
    pub output: Offsets,
    /// Its lines, each ended by a semicolon.
    pub facts: String,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Status {
    /// It has not started, and may not have had to wait yet.
    Waiting(Option<Waiting>),
    Running(Duration),
    Ended(Ending),
    Unknown(Error),
}

impl Record {
    pub fn status(&self, facts: &Facts) -> Status {
        if facts.is_newer {
            let message = "the run's directory on the node is from a newer runward";
            return Status::Unknown(Error::new(ErrorCode::Unsupported, message, "Use that version."));
        }
        let since_start = |time: Option<u64>| {
            Some(Duration::from_millis(time?.checked_sub(facts.started?)?.checked_mul(10)?))
        };
        let age = since_start(Some(self.now));
        match self.life {
            _ if facts.left.is_some() || facts.is_absent => {}
            Life::Elsewhere => {
                let host = text::clip(facts.host, 64);
                let message = format!("the run is on the host {host}, and the connection reached another");
                let fix = "Give the node the address of that one host.";
                return Status::Unknown(Error::new(ErrorCode::Unreachable, message, fix));
            }
            Life::Gone if !facts.is_batch => {}
            _ if facts.is_unstarted => return Status::Waiting(facts.waiting.clone()),
            _ => return Status::Running(age.unwrap_or_default()),
        }
        let (end, note) = end(facts);
        let elapsed = since_start(facts.exit.and_then(|(_, time)| time));
        // After a reboot the node's clock says nothing about how long ago the run started.
        let age = age.filter(|age| self.life == Life::Alive && Some(*age) >= elapsed);
        Status::Ended(Ending {
            end,
            age,
            elapsed,
            output: self.output,
            output_dropped: facts.output_dropped,
            left_running: facts.left.clone().unwrap_or_default(),
            notes: note.into_iter().chain(facts.exceeded_output_limit.map(describe_output_limit)).collect(),
        })
    }
}

fn describe_output_limit(limit_bytes: u64) -> String {
    format!(
        "Its output exceeded the limit of {}, so only its start and its last 256 KiB are kept. Redirect bulk output to a file.",
        text::memory(limit_bytes)
    )
}

/// How a run that is over has ended, and a sentence on why.
fn end(facts: &Facts) -> (End, Option<String>) {
    let code = facts.exit.map(|(code, _)| code);
    let refusal = facts.refusal.clone().filter(|_| facts.is_unstarted || !facts.is_batch);
    let end = match (facts.interruption, code, refusal, slurm::ending(facts)) {
        _ if facts.is_absent => End::Absent,
        (Some("stop"), ..) if facts.is_unstarted => End::Withdrawn("It had not started.".into()),
        (_, _, Some(error), _) => End::NotStarted(error),
        (Some("timeout"), ..) => End::TimedOut(code),
        // With no exit record, a stop may have come long after the process vanished.
        (Some(_), Some(_), ..) => End::Stopped(code),
        (.., Some(ending)) => return ending,
        _ if facts.is_unstarted => End::NotStarted(Error::new(
            ErrorCode::Conflict,
            "the process that waited for its turn is gone, as after a reboot",
            "Request it again.",
        )),
        (_, Some(code), ..) => End::Exited(code),
        (_, None, ..) => End::Vanished,
    };
    let starved =
        "It most likely ran out of memory: the node's kernel has killed a process for that meanwhile.";
    let note = (facts.is_starved && matches!(end, End::Exited(_))).then(|| starved.into());
    (end, note)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn end(life: Life, facts: &str) -> Option<End> {
        let facts = format!("claim 1 boot host 1 2:3 100;{facts}");
        let record = Record { life, now: 500, output: Offsets::default(), facts };
        match record.status(&Facts::of(&record.facts)) {
            Status::Ended(ending) => Some(ending.end),
            _ => None,
        }
    }

    #[test]
    fn the_order_of_facts_decides() {
        for (life, facts, expected) in [
            (Life::Alive, "exit 0 200;", None),
            (Life::Alive, "exit 3 200;done ;", Some(End::Exited(3))),
            (Life::Alive, "exit 0 200;stop 4:5;done ;", Some(End::Exited(0))),
            (Life::Alive, "stop 4:5;exit 0 200;done ;", Some(End::Stopped(Some(0)))),
            (Life::Alive, "timeout 4:5;stop 6:7;exit 137 200;done ;", Some(End::TimedOut(Some(137)))),
            (Life::Gone, "wrapper 4:5;", Some(End::Vanished)),
            (Life::Gone, "stop 4:5;", Some(End::Vanished)),
            (Life::Elsewhere, "wrapper 4:5;", None),
        ] {
            assert_eq!(end(life, facts), expected, "{facts}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_an_exit_line_is_success(facts in "((exit|done|stop|claim|absent|\\PC{0,3})( ([0-2]|-1|9{20}|1:2:\\PC)){0,3};){0,5}") {
            for life in [Life::Alive, Life::Gone, Life::Elsewhere] {
                prop_assert!(end(life, &facts) != Some(End::Exited(0)) || facts.contains("exit 0 "));
            }
        }
    }
}
