//! Requests that find or terminate the processes of many runs at once. See `node/process_scan.sh` and `node/stop.sh`.

use std::collections::{HashMap, HashSet};

use runward_core::{Error, Id, Process, Result, StopReport, sha256, text};

use crate::facts;

/// The soft and the hard `RLIMIT_LOCKS` that mark the processes of `run_id`.
pub fn compute_marker_limits(run_id: &Id) -> [u64; 2] {
    [1, 2].map(|prefix| prefix * MARKER_MODULUS + compute_marker(run_id))
}

/// A marker has 18 decimal digits, so that it fits in 63 bits behind a further digit.
const MARKER_MODULUS: u64 = 10_u64.pow(18);

fn compute_marker(run_id: &Id) -> u64 {
    let digest = sha256(run_id.as_str().as_bytes());
    u64::from_str_radix(&digest[..16], 16).unwrap_or_default() % MARKER_MODULUS
}

pub(crate) fn format_marker(run_id: &Id) -> String {
    format!("{:018}", compute_marker(run_id))
}

/// The `ID:MARKER` arguments of a request.
pub(crate) fn format_run_arguments(run_ids: &[Id]) -> String {
    let arguments: Vec<_> = run_ids.iter().map(|id| format!("{id}:{}", format_marker(id))).collect();
    arguments.join(" ")
}

/// The reply to `stop_runs` or `list_run_processes`.
#[derive(Default)]
pub(crate) struct ProcessReply<'a> {
    target: &'a str,
    reports: HashMap<&'a str, StopReport>,
    failures: HashMap<&'a str, &'a str>,
    gone_runs: HashSet<&'a str>,
}

impl<'a> ProcessReply<'a> {
    pub fn parse(target: &'a str, items: &'a [String]) -> Self {
        let mut reply = Self { target, ..Self::default() };
        for (label, value) in items.iter().filter_map(|item| item.split_once(' ')) {
            match label {
                "gone" => drop(reply.gone_runs.insert(value)),
                "failed" => reply.failures.extend(value.split_once(' ')),
                _ => reply.add_process(label, value),
            }
        }
        reply
    }

    /// `value` is `PID:START:NAME:RUN:SIGNAL`.
    fn add_process(&mut self, label: &str, value: &'a str) {
        let [_, run_id, process] = value.rsplitn(3, ':').collect::<Vec<_>>()[..] else { return };
        let report = self.reports.entry(run_id).or_default();
        let processes = match label {
            "survivor" => &mut report.survivors,
            "found" => &mut report.found,
            "killed" => &mut report.killed,
            _ => return,
        };
        processes.extend(facts::process(process));
    }

    fn get_report(&self, run_id: &Id) -> Result<StopReport> {
        if let Some(cause) = self.failures.get(run_id.as_str()) {
            return Err(Error::unreachable(self.target, text::clip(cause, 300)));
        }
        let mut report = self.reports.get(run_id.as_str()).cloned().unwrap_or_default();
        for processes in [&mut report.found, &mut report.killed, &mut report.survivors] {
            processes.sort_by_key(|process| process.pid);
        }
        Ok(report)
    }

    pub fn get_processes(&self, run_id: &Id) -> Result<Vec<Process>> {
        self.get_report(run_id).map(|report| report.found)
    }

    /// A report without survivors needs the node's confirmation that no process is left.
    pub fn get_stop_report(&self, run_id: &Id) -> Result<StopReport> {
        let report = self.get_report(run_id)?;
        if report.survivors.is_empty() && !self.gone_runs.contains(run_id.as_str()) {
            return Err(Error::unreachable(self.target, "no scan of its processes was complete"));
        }
        Ok(report)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn stop_report_without_survivors_requires_confirmation(
            items in prop::collection::vec(
                "(gone|failed|found|killed|survivor) ([ab]{12}|a{12}|a{12} x|[19x]:2:\\PC{0,2}:a{12}:(TERM|KILL))", 0..5),
        ) {
            let run_id = "a".repeat(12).parse().unwrap();
            let report = ProcessReply::parse("node", &items).get_stop_report(&run_id);
            let is_gone = report.is_ok_and(|report| report.survivors.is_empty());
            let is_confirmed = items.contains(&format!("gone {run_id}"));
            prop_assert!(!is_gone || is_confirmed);
        }

        #[test]
        fn marker_limits_are_the_marker_behind_one_digit(run_id in "[a-h0-9]{12}") {
            let run_id = run_id.parse().unwrap();
            let expected = ["1", "2"].map(|prefix| format!("{prefix}{}", format_marker(&run_id)));
            prop_assert_eq!(compute_marker_limits(&run_id).map(|limit| limit.to_string()), expected);
        }
    }
}
