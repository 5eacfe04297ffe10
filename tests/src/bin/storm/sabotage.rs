//! Breaks each promise on purpose, to show that the audit notices.

use std::fs;

use runward_core::{Kind, State};

use crate::Storm;
use crate::audit::{audit, runs};

pub fn unnoticed(storm: &Storm) -> Vec<String> {
    let lab = &storm.lab;
    let mut done = runs(storm, &[State::Succeeded]);
    done.retain(|run| run.kind == Kind::Command && run.name.is_some() && !run.output_dropped);
    let denied = runs(storm, &[State::Denied]).remove(0);
    let [twice, forgotten, untrue, cut] = [0, 1, 2, 3].map(|index| &done[index].run_id);

    lab.over_ssh(&format!(
        "bash ~/.runward/runs/{twice}/command; echo start {} >>~/witness",
        denied.name.unwrap()
    ));
    lab.over_ssh("setsid sleep 600 </dev/null >/dev/null 2>&1 &");
    let holder = lab.start_with("--on dev --gpus 1", "sleep 600");
    lab.await_field(&holder, "state", "running");
    lab.edit_database(&format!("DELETE FROM runs WHERE id IN ('{forgotten}', '{holder}')"));
    lab.edit_database(&format!(
        "UPDATE runs SET record = json_set(record, '$.outcome.exit_code', 7) WHERE id = '{untrue}'"
    ));
    lab.edit_database(
        "UPDATE evidence SET body = replace(body, 'storm', 'other') WHERE instr(body, 'storm')",
    );
    let log = lab.home.join(format!("state/logs/{cut}.stdout"));
    fs::write(&log, fs::read_to_string(&log).unwrap().replacen("2\n", "1\n", 1)).unwrap();

    let findings = audit(storm, false);
    let promises = [
        "none starts twice",
        "none starts without authority",
        "none is forgotten",
        "every exit code is true",
        "every log byte once",
        "no lease leaks",
        "no process leaks",
        "the evidence verifies",
    ];
    let (noticed, missed): (Vec<_>, Vec<_>) =
        promises.into_iter().partition(|promise| findings.iter().any(|finding| finding.starts_with(promise)));
    println!("noticed {} of {} acts of sabotage", noticed.len(), promises.len());
    missed.into_iter().map(|promise| format!("the audit has missed a breach of: {promise}")).collect()
}
