//! Puts a run into words: what happened, and what to do now.

use std::time::Duration;

use jiff::Timestamp;

use crate::ledger::{Contact, Live};
use crate::queueing;
use crate::report::route;
use crate::text::{clip, count, duration, size};
use crate::{
    Caller, Delegated, Error, Id, Interface, Judgement, Kind, Ports, Process, Run, RunBrief, State, Verdict,
    Wait, limits,
};

pub(crate) fn brief(caller: &Caller, live: &Live, now: Timestamp) -> RunBrief {
    let run = &live.run;
    let end = run.outcome.as_ref().map_or(now, |outcome| outcome.ended_at);
    let elapsed =
        run.started_at.map(|start| Duration::try_from(start.duration_until(end)).unwrap_or_default());
    RunBrief {
        run_id: run.id.clone(),
        session_id: run.session_id.clone(),
        kind: run.action.kind,
        target: run.action.target.name.clone(),
        state: run.state,
        reachable: !matches!(live.contact, Contact::Broken(_)),
        exit_code: run.outcome.as_ref().and_then(|outcome| outcome.exit_code),
        name: run.name.as_deref().map(|name| clip(name, 200)),
        command: clip(&run.action.command, 100),
        created_at: run.created_at,
        elapsed_seconds: elapsed.map(|elapsed| elapsed.as_millis() as f64 / 1000.0),
        waits_for: live.waits_for().map(|wait| queueing::waits_for(run, wait)),
        queue_position: if let Some(Wait::Cards(position)) = live.waits_for() {
            Some(*position)
        } else {
            None
        },
        placement: run.placement.clone().unwrap_or_default(),
        progress: live.progress.filter(|_| !run.state.is_final()),
        left_running: run.outcome.iter().flat_map(|outcome| outcome.left_running.clone()).collect(),
        output_dropped: run.outcome.as_ref().is_some_and(|outcome| outcome.output_dropped),
        notes: run.outcome.iter().flat_map(|outcome| outcome.notes.clone()).collect(),
        summary: [headline(live, elapsed.unwrap_or_default())]
            .into_iter()
            .chain(remarks(live))
            .collect::<Vec<_>>()
            .join(" "),
        next: next(caller, live),
    }
}

impl Ports {
    pub(crate) fn notify(&self, run: &Run) {
        let Some(notifier) = self.notifier.as_ref().filter(|_| run.parent.is_none() || !run.state.is_final())
        else {
            return;
        };
        let person = Caller { interface: Interface::Cli, ..Caller::library("") };
        let output = run.outcome.as_ref().map(|outcome| outcome.output).unwrap_or_default();
        notifier.tell(&brief(&person, &Live::new(run.clone(), output), self.clock.now()), &run.caller);
    }
}

fn headline(live: &Live, elapsed: Duration) -> String {
    let run = &*live.run;
    let (target, time) = (queueing::place(run), duration(elapsed));
    let exit_code = run.outcome.as_ref().and_then(|outcome| outcome.exit_code);
    if let Some(transfer) = run.action.transfer.as_ref().filter(|_| run.action.kind.is_transfer()) {
        let what = format!(
            "The {} {}",
            run.action.kind.name(),
            route(&run.action, &transfer.local, &transfer.remote)
        );
        match (run.state, &run.transferred) {
            (State::Succeeded | State::Failed, Some(report)) => return report.describe(&run.action),
            (State::Failed, None) => return format!("{what} failed."),
            (State::Running, _) => return format!("{what} has been under way for {time}."),
            (State::AwaitingApproval, _) => {
                return format!("{what} waits for a person's approval. {}", by_rule(&run.verdict));
            }
            _ => {}
        }
    }
    if let Some(what) = run.action.deployment.as_ref().map(|deployment| deployment.describe()) {
        match (run.state, &run.deployed) {
            (_, Some(deployed)) => return deployed.summary.clone(),
            (State::AwaitingApproval, _) => {
                return format!("Waiting for a person's approval to {what}. {}", by_rule(&run.verdict));
            }
            (State::Running, _) if run.stop_grace_seconds.is_none() => {
                return format!("At work for {time} to {what}.");
            }
            (State::Failed, _) => return format!("Could not {what}."),
            _ => {}
        }
    }
    match (run.state, &run.action.delegation, &run.delegated) {
        (State::Stopped, _, Some(report)) => {
            return format!(
                "Stopped after {time}, with {} changed.",
                count(report.changes.total_files, "file")
            );
        }
        (.., Some(report)) => return report.describe(),
        (State::Running, Some(delegation), _) if run.stop_grace_seconds.is_none() => {
            return format!("Delegated to {}, which has had it for {time}.", delegation.worker.name);
        }
        (State::Failed, Some(_), _) => return "The delegation could not go on.".into(),
        _ => {}
    }
    match (run.state, exit_code) {
        (State::AwaitingApproval, _) => {
            format!("Waiting for a person's approval to run on {target}. {}", by_rule(&run.verdict))
        }
        (State::Queued | State::Running, _) if run.stop_grace_seconds.is_some() => {
            format!("Being stopped on {target}.")
        }
        (State::Queued, _) => match live.waits_for() {
            Some(wait) => format!("Queued on {target}, waiting for {}.", queueing::waits_for(run, wait)),
            None if run.enqueued => format!("Queued on {target}."),
            None => format!("Starting on {target}."),
        },
        (State::Running, _) => {
            let limit = run.action.timeout_seconds.map(Duration::from_secs);
            let limit = limit.map(|limit| format!(", of at most {}", duration(limit)));
            format!("Running on {target} for {time}{}.", limit.unwrap_or_default())
        }
        (State::Succeeded, _) if run.action.apply.is_some() => "Applied the changes.".into(),
        (State::Succeeded, _) => format!("Succeeded on {target} in {time}."),
        (State::Failed, Some(code @ 129..=192)) => {
            format!("Failed on {target} after {time}, by signal {} (exit code {code}).", signal(code - 128))
        }
        (State::Failed, Some(code)) => format!("Failed on {target} after {time} with exit code {code}."),
        (State::Failed, None) if run.action.job.is_some() || !run.action.after.is_empty() => {
            format!("Did not start on {target}.")
        }
        (State::Failed, None) => format!("Could not start on {target} in {}.", clip(&run.action.cwd, 200)),
        (State::Stopped, _) if run.started_at.is_none() => "Stopped.".into(),
        (State::Stopped, _) => format!("Stopped on {target} after {time}."),
        (State::TimedOut, _) => match run.action.timeout_seconds.map(Duration::from_secs) {
            Some(limit) if run.action.batch().is_none() => {
                format!("Ended on {target} at its time limit of {}.", duration(limit))
            }
            _ => format!("Ended on {target} at its time limit, after {time}."),
        },
        (State::Denied, _) => format!("Denied, so it did not run on {target}."),
        (State::Expired, _) => format!("Expired without running on {target}."),
        (State::Lost, _) => format!("Lost on {target}."),
    }
}

fn signal(number: i32) -> String {
    let names = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM";
    (1..)
        .zip(names.split(' '))
        .find(|(known, _)| *known == number)
        .map_or(number.to_string(), |(_, name)| name.into())
}

fn is_job(run: &Run) -> bool {
    run.detached || run.action.job.is_some()
}

fn remarks(live: &Live) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(progress) = live.progress.filter(|_| !live.run.state.is_final()) {
        remarks.push(format!("{} of {} have arrived.", size(progress.bytes), size(progress.total_bytes)));
    }
    if let Some(report) = live
        .run
        .transferred
        .as_ref()
        .filter(|report| report.conflicts > 0 && live.run.action.kind == Kind::Command)
    {
        let (files, remote) =
            (count(report.conflicts as usize, "conflicting file"), clip(&report.remote, 200));
        remarks.push(format!("It got the project's version of {files}; {remote} keeps its own."));
    }
    let run = &live.run;
    // The headline of a finished push already has this warning.
    if let Some(transfer) = &run.action.transfer
        && (run.action.kind == Kind::Command || run.transferred.is_none())
    {
        remarks.extend(transfer.format_directory_warning(&run.action.target.name));
    }
    // A quick command that has succeeded may well have printed some other run's log.
    if is_job(run) || run.state != State::Succeeded {
        remarks.extend(run.findings.sentences());
    }
    let idle = live.activity.map(|activity| activity.idle_for(live.stored.stdout + live.stored.stderr));
    if let Some(idle) = idle.filter(|idle| *idle >= limits::IDLE && run.state == State::Running) {
        remarks.push(format!("Its GPUs have been idle and its log silent for {}.", duration(idle)));
    }
    if live.is_suspended && run.state == State::Running {
        remarks.push("Slurm has suspended it for now.".into());
    }
    if run.is_held_back() && live.wait.is_some() {
        remarks.push("Its target cannot see that run, so this machine must be awake to start it.".into());
    }
    if let Some(outcome) = &live.run.outcome {
        remarks.extend(outcome.cause.clone());
        remarks.extend(outcome.notes.first().cloned());
        if outcome.notes.len() > 1 {
            remarks.push(format!("It has {}.", count(outcome.notes.len() - 1, "further note")));
        }
        if !outcome.left_running.is_empty() {
            remarks.push(format!("It left running: {}.", processes(&outcome.left_running)));
        }
        if outcome.output_dropped {
            remarks.push(
                "Some of its output is lost: it exceeded the limit, the node's disk was full, its log there was removed, or the node went down just as it ended.".into(),
            );
        }
        if !live.is_complete() {
            remarks.push("Some of its output has not arrived yet.".into());
        }
    } else if let Some(fragile) = &live.fragile {
        remarks.push(explain(fragile));
    }
    remarks.extend(
        live.trouble()
            .or(live.unsaved.as_ref().map(|(error, _)| error))
            .map(|error| sentence(&error.message)),
    );
    remarks
}

fn next(caller: &Caller, live: &Live) -> String {
    let id = &live.run.id;
    let say = |cli: String, other: String| if caller.interface == Interface::Cli { cli } else { other };
    if let Some(error) = live.trouble().filter(|error| !error.retryable) {
        return error.fix.clone();
    }
    if let Some(deployed) = &live.run.deployed {
        return deployed.next.clone();
    }
    if let Some(report) = &live.run.delegated {
        return after_delegation(caller, &live.run.session_id, report);
    }
    match live.run.state {
        State::AwaitingApproval => say(
            format!(
                "A person approves it with `runward approve {id}`; `runward wait {id}` gives its result."
            ),
            format!(
                "Ask a person to run `runward approve {id}` in their terminal, then follow this run. Do not request it again."
            ),
        ),
        State::Denied => live
            .run
            .verdict
            .instead
            .clone()
            .unwrap_or("Do not retry it in other words; ask a person if it is needed.".into()),
        State::Expired => "Request it again if it is still needed.".into(),
        State::Lost => "Check its output and its effects before you run it again.".into(),
        _ if !live.is_complete() => say(
            format!("Follow it with `runward logs {id} -f`, or end it with `runward stop {id}`."),
            "Follow this run with its cursor. Do not start it again.".into(),
        ),
        _ if live.run.has_leftovers() => say(
            format!("`runward stop {id}` ends what it left running."),
            "Stop this run to end what it left running. To follow long work, run it without `&` or nohup."
                .into(),
        ),
        State::Failed
            if live.run.action.kind.is_transfer()
                && live.run.transferred.as_ref().is_some_and(|report| report.conflicts > 0) =>
        {
            say(
                "To keep both versions, move one or name another destination; --overwrite replaces them."
                    .into(),
                "To keep both versions, name another destination. Ask the user before you set overwrite."
                    .into(),
            )
        }
        State::Failed if live.run.action.kind.is_transfer() => {
            "Mend the cause and ask again; what has arrived is not sent twice.".into()
        }
        State::Succeeded if live.run.findings.nan.is_some() && is_job(&live.run) => {
            "Check its results before you use them.".into()
        }
        State::Succeeded | State::Stopped if live.run.has_snapshot() && live.run.started_at.is_some() => say(
            format!("`runward pull --run {id}` fetches what it wrote."),
            "Any files that it wrote are in its snapshot: pull them with its run_id.".into(),
        ),
        State::Failed if live.run.outcome.as_ref().is_some_and(|outcome| outcome.exit_code.is_some()) => {
            say(format!("`runward logs {id}` has its output."), "Read its output for the cause.".into())
        }
        State::Failed => "Mend the cause and run it again, with a new idempotency key if it had one.".into(),
        State::TimedOut => "Run it again with a longer time limit if it needs one.".into(),
        _ if live.run.outcome.as_ref().is_some_and(|outcome| !outcome.notes.is_empty()) => {
            "Check whether that has kept it from its work.".into()
        }
        State::Succeeded
            if caller.interface == Interface::Mcp
                && live.run.action.kind == Kind::Command
                && live.run.action.sandbox.is_some() =>
        {
            "Any edits are only in its sandbox, until apply_changes.".into()
        }
        _ => "Nothing more to do.".into(),
    }
}

fn after_delegation(caller: &Caller, session: &Id, report: &Delegated) -> String {
    let (go_on, review) = match caller.interface {
        Interface::Cli => (
            format!("`runward delegate --session {session} TASK`"),
            format!(
                "See `runward diff {session}`; `runward apply {session}` brings the changes to the project."
            ),
        ),
        _ => (
            "this session_id".into(),
            "Look at the session's changes, and apply them with their digest.".into(),
        ),
    };
    match report.outcome {
        Judgement::Fixed if report.changes.conflicts > 0 => {
            "Apply the changes to a new branch, and merge that.".into()
        }
        Judgement::Fixed => review,
        Judgement::Unchanged if report.changes.total_files > 0 => review,
        Judgement::Answered => format!("To ask more, use {go_on}; with the mode fix it may change files."),
        _ if report.question.is_some() => format!("Decide its question, and give the answer with {go_on}."),
        _ => {
            format!("The project is untouched. To go on with the same files, checks and bounds, use {go_on}.")
        }
    }
}

pub(crate) fn processes(processes: &[Process]) -> String {
    let mut named: Vec<_> =
        processes.iter().take(5).map(|process| format!("{} (pid {})", process.name, process.pid)).collect();
    if processes.len() > named.len() {
        named.push(format!("and {}", count(processes.len() - named.len(), "other")));
    }
    named.join(", ")
}

/// Why a command must not start in its snapshot, if that is not what was submitted.
pub(crate) fn missing_from_snapshot(run: &Run) -> Option<String> {
    let report = run.transferred.as_ref().filter(|report| report.failed > 0 && run.has_snapshot())?;
    let first = report.problems.iter().find(|problem| !problem.conflict);
    let first = first.map(|problem| format!(" ({}: {})", problem.path, problem.reason)).unwrap_or_default();
    Some(format!("Its snapshot lacks {}{first}.", count(report.failed as usize, "file")))
}

pub(crate) fn by_rule(verdict: &Verdict) -> String {
    format!("Rule {}: {}", verdict.rule, sentence(&verdict.reason))
}

pub(crate) fn explain(error: &Error) -> String {
    format!("Cause: {} {}", sentence(&error.message), error.fix)
}

pub(crate) fn sentence(text: &str) -> String {
    if text.ends_with(['.', '!', '?']) { text.into() } else { format!("{text}.") }
}
