//! Counts what a transfer does, and writes a line for each file.

use std::fmt::Write;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use runward_core::{AttributeNotSet, OnProgress, Problem, Progress, Skipped, Transferred};
use runward_project::Stamp;
use serde::{Deserialize, Serialize};

use crate::compare::{Pair, Step, has_same_mtime, permissions};
use crate::names::shown;

const PROBLEMS: usize = 20;
const EXAMPLES: usize = 5;
const PACE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Skip {
    Ignored,
    Excluded,
    Secret,
    Git,
    Own,
    Special,
    Gone,
    Kept,
    Withheld,
    Linked,
    Outdated,
}

impl Skip {
    fn reason(self) -> &'static str {
        match self {
            Self::Ignored => "ignored by git",
            Self::Excluded => "excluded",
            Self::Secret => "holding secrets",
            Self::Git => "of git's own",
            Self::Own => "of runward's own",
            Self::Special => "neither file, link nor directory",
            Self::Gone => "gone here and not deleted there",
            Self::Kept => "not deleted since changed on the node",
            Self::Withheld => "withheld by policy",
            Self::Linked => "shared and a link on one side",
            Self::Outdated => "edited since and sent only to the snapshot",
        }
    }
}

#[derive(Default)]
struct Counts {
    report: Transferred,
    lines: String,
    skipped_lines: String,
    progress: Progress,
    told_after: Duration,
}

fn add_example(examples: &mut Vec<String>, path: &str) {
    if examples.len() < EXAMPLES {
        examples.push(runward_core::text::clip(path, 100));
    }
}

pub(crate) struct Tally {
    counts: Mutex<Counts>,
    start: Instant,
    on_progress: Option<OnProgress>,
}

impl Tally {
    pub fn new(on_progress: Option<OnProgress>) -> Self {
        Self { counts: Mutex::default(), start: Instant::now(), on_progress }
    }

    /// Counts the pairs that need no work, and the bytes of those that do.
    pub fn compared(&self, pairs: &[Pair<'_>], name: impl Fn(&Pair<'_>) -> Vec<u8>) {
        for pair in pairs {
            if let Step::Conflict(reason) = pair.step {
                self.problem(&name(pair), true, reason);
            }
        }
        let mut counts = self.counts.lock();
        counts.report.unchanged +=
            pairs.iter().filter(|pair| pair.step == Step::Keep && pair.entry.stamp.is_file()).count() as u64;
        counts.progress.total_bytes += pairs.iter().map(Pair::bytes).sum::<u64>();
    }

    pub fn arrived(&self, bytes: u64, was_there: bool) {
        let mut counts = self.counts.lock();
        *if was_there { &mut counts.report.resumed_bytes } else { &mut counts.report.bytes } += bytes;
        counts.progress.bytes = counts.progress.total_bytes.min(counts.progress.bytes + bytes);
        if self.start.elapsed() > counts.told_after + PACE {
            counts.told_after = self.start.elapsed();
            self.on_progress.iter().for_each(|tell| tell(counts.progress));
        }
    }

    pub fn written(&self, name: &[u8], pair: &Pair<'_>) {
        let (mut counts, is_directory) = (self.counts.lock(), pair.entry.stamp.is_directory());
        counts.report.files += u64::from(!is_directory);
        let verb = if pair.there.is_some() { "changed" } else { "new" };
        _ = writeln!(counts.lines, "{verb} {}{}", shown(name), if is_directory { "/" } else { "" });
    }

    /// Counts the pairs that need work as if it were done.
    pub fn pretend(&self, pairs: &[Pair<'_>], name: impl Fn(&Pair<'_>) -> Vec<u8>) {
        for pair in pairs.iter().filter(|pair| matches!(pair.step, Step::Write | Step::Replace | Step::Dress))
        {
            self.arrived(pair.bytes(), false);
            self.written(&name(pair), pair);
        }
    }

    pub fn deleted(&self, name: &[u8]) {
        let mut counts = self.counts.lock();
        counts.report.deleted += 1;
        _ = writeln!(counts.lines, "deleted {}", shown(name));
    }

    pub fn problem(&self, name: &[u8], conflict: bool, reason: &str) {
        let (mut counts, path) = (self.counts.lock(), shown(name));
        *if conflict { &mut counts.report.conflicts } else { &mut counts.report.failed } += 1;
        _ = writeln!(counts.lines, "{} {path}: {reason}", if conflict { "conflict" } else { "failed" });
        let problems = &mut counts.report.problems;
        if problems.iter().filter(|problem| problem.conflict == conflict).count() < PROBLEMS {
            problems.push(Problem {
                path: runward_core::text::clip(&path, 200),
                conflict,
                reason: reason.into(),
            });
        }
    }

    pub fn skipped(&self, name: &[u8], skip: Skip) {
        let (mut counts, path, reason) = (self.counts.lock(), shown(name), skip.reason());
        _ = writeln!(counts.skipped_lines, "skipped {path}: {reason}");
        let all = &mut counts.report.skipped;
        let position = all.iter().position(|skipped| skipped.reason == reason).unwrap_or_else(|| {
            all.push(Skipped { reason: reason.into(), count: 0, paths: Vec::new() });
            all.len() - 1
        });
        all[position].count += 1;
        add_example(&mut all[position].paths, &path);
    }

    /// Reports each attribute of `source` that the written `destination` lacks. A link has no mode, and the mtime of a
    /// directory changes with every write into it, so neither is compared.
    pub fn check_attributes(&self, name: &[u8], source: Stamp, destination: Stamp) {
        if !source.is_link() && permissions(source) != permissions(destination) {
            self.report_attribute(name, "mode");
        }
        if source.is_plain() && !has_same_mtime(source, destination) {
            self.report_attribute(name, "mtime");
        }
    }

    fn report_attribute(&self, name: &[u8], attribute: &str) {
        let mut counts = self.counts.lock();
        let path = shown(name);
        _ = writeln!(counts.skipped_lines, "warning {path}: the {attribute} was not set");
        let groups = &mut counts.report.attributes_not_set;
        let index = groups.iter().position(|group| group.attribute == attribute).unwrap_or_else(|| {
            groups.push(AttributeNotSet { attribute: attribute.into(), count: 0, paths: Vec::new() });
            groups.len() - 1
        });
        groups[index].count += 1;
        add_example(&mut groups[index].paths, &path);
    }

    pub fn has_attributes_not_set(&self) -> bool {
        !self.counts.lock().report.attributes_not_set.is_empty()
    }

    pub fn report_growing(&self, name: &[u8], size: u64) {
        let mut counts = self.counts.lock();
        counts.report.growing += 1;
        _ = writeln!(
            counts.skipped_lines,
            "warning {}: still growing; pulled the first {size} bytes",
            shown(name)
        );
    }

    pub fn files(&self) -> u64 {
        self.counts.lock().report.files
    }

    /// Counts the files since there were `before` as a run's only by the time at which they changed.
    pub fn attribute_by_time(&self, before: u64) {
        let report = &mut self.counts.lock().report;
        report.by_time += report.files - before;
    }

    pub fn has_failures(&self) -> bool {
        self.counts.lock().report.failed > 0
    }

    pub fn finish(self) -> (Transferred, String) {
        let Counts { report, lines, skipped_lines, .. } = self.counts.into_inner();
        (
            Transferred { milliseconds: self.start.elapsed().as_millis() as u64, ..report },
            lines + &skipped_lines,
        )
    }
}
