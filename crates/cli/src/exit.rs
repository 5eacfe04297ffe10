//! Exit codes.

use runward_core::{RunBrief, State};

pub const NOT_FOUND: u8 = 1;
pub const NOT_INTACT: u8 = 1;
pub const AWAITING_APPROVAL: u8 = 75;
pub const TIMED_OUT: u8 = 124;
pub const FAILED: u8 = 125;
pub const DENIED: u8 = 126;
pub const INTERRUPTED: u8 = 130;
pub const BROKEN_PIPE: u8 = 141;
const TERMINATED: u8 = 143;

pub fn of(run: &RunBrief) -> u8 {
    let failure = run.exit_code.and_then(|code| u8::try_from(code).ok()).filter(|code| *code != 0);
    match run.state {
        State::Succeeded | State::Queued | State::Running => 0,
        State::AwaitingApproval => AWAITING_APPROVAL,
        State::Failed | State::Lost => failure.unwrap_or(FAILED),
        // A program that exits with 0 when it is told to stop has still not done its work.
        State::Stopped => failure.unwrap_or(TERMINATED),
        State::TimedOut => TIMED_OUT,
        State::Denied | State::Expired => DENIED,
    }
}

/// The exit code after a run's output has been passed on. A reader must not take incomplete output for the whole.
pub fn select_for_output(run: &RunBrief) -> u8 {
    match of(run) {
        0 if run.output_dropped => FAILED,
        code => code,
    }
}
