//! One try of the worker: its events become lines, and it is ended when it passes a bound or its provider fails.

use std::time::Duration;

use runward_core::text::{clean, clip, dollars, duration};
use runward_core::{
    Bytes, Delegation, Meter, Mode, Result, Run, RunRequest, Spent, Stage, State, Step, StepRun, Stream,
};

use crate::checks::last_words;
use crate::conduct::{Clock, End, pass_on_notes, tell_of_approval};
use crate::workers::{self, Happening, Worker};

/// The longest event that is read, and the longest final message.
const EVENT: usize = 16 << 20;
const MESSAGE: usize = 100_000;
const PIECE: u64 = 256 << 10;
/// Failures in a row of a kind that may pass, after which a provider is given up.
const FAILURES: usize = 3;
/// How long a worker may wait before it tries again after one.
const RETRY: Duration = Duration::from_secs(30);
/// Lines of progress for one try. The rest is in the worker's own run.
const LINES: u32 = 20_000;
const CONVERSATION: &str = "conversation";

pub(crate) struct Turn<'a> {
    pub delegation: &'a Delegation,
    pub attempt: u32,
    pub told: &'a str,
    pub conversation: Option<&'a str>,
    /// By earlier tries.
    pub spent: &'a Spent,
}

#[derive(Default)]
pub(crate) struct Worked {
    pub message: String,
    pub conversation: Option<String>,
    pub spent: Spent,
    /// Why it has not finished.
    pub end: Option<End>,
}

pub(crate) fn conversation_of(run: &Run) -> Result<Option<String>> {
    run.read_journal(CONVERSATION)
}

struct Reader<'a> {
    stage: &'a Stage,
    worker: &'static dyn Worker,
    at: u64,
    line: Vec<u8>,
    steps: u32,
    lines: u32,
    message: String,
    conversation: Option<String>,
    error: Option<String>,
    is_finished: bool,
}

impl Reader<'_> {
    async fn catch_up(&mut self, step: &StepRun, is_last: bool) -> Result<()> {
        let end = step.printed().stdout;
        while self.at < end {
            let piece = step.read(Stream::Stdout, self.at, PIECE)?;
            self.at += piece.len() as u64;
            step.pause().await;
            for part in piece.split_inclusive(|byte| *byte == b'\n') {
                if self.line.len() < EVENT {
                    self.line.extend(part);
                }
                if part.ends_with(b"\n") {
                    self.take_line().await?;
                }
            }
        }
        if is_last && !self.line.is_empty() { self.take_line().await } else { Ok(()) }
    }

    async fn take_line(&mut self) -> Result<()> {
        let line = std::mem::take(&mut self.line);
        for happening in self.worker.read(&line) {
            let line = match happening {
                // It goes into a command line, and comes from inside the sandbox.
                Happening::Conversation(id) if self.conversation.is_none() && is_name(&id) => {
                    self.conversation = Some(self.stage.remember(CONVERSATION, async { Ok(id) }).await?);
                    continue;
                }
                Happening::Conversation(_) => continue,
                Happening::Step => {
                    (self.steps, self.is_finished) = (self.steps + 1, false);
                    format!("step {}", self.steps)
                }
                Happening::Tool(name, subject) => {
                    // What it said before is no final message.
                    self.message.clear();
                    format!("  {}: {}", clip(&name, 30), clip(subject.trim(), 160))
                }
                Happening::Says(text) => {
                    self.message = text[..text.floor_char_boundary(MESSAGE)].trim().into();
                    format!("  says: {}", clip(self.message.lines().next().unwrap_or_default(), 160))
                }
                Happening::Prints(text) => {
                    self.message += &text;
                    if self.message.len() > 2 * MESSAGE {
                        self.message.drain(..self.message.ceil_char_boundary(self.message.len() - MESSAGE));
                    }
                    format!("  says: {}", clip(text.trim_end(), 160))
                }
                Happening::Error(error) => format!("  error: {}", self.error.insert(clip(error.trim(), 300))),
                Happening::Finished => {
                    (self.is_finished, self.error) = (true, None);
                    continue;
                }
            };
            self.lines = self.lines.saturating_add(1);
            match self.lines {
                ..LINES => self.stage.say(&line)?,
                LINES => self.stage.say("further lines are left out")?,
                _ => {}
            }
        }
        Ok(())
    }
}

fn is_name(id: &str) -> bool {
    (1..=100).contains(&id.len())
        && !id.starts_with('-')
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

pub(crate) async fn run(stage: &Stage, turn: Turn<'_>, clock: &mut Clock) -> Result<Worked> {
    let Turn { delegation, attempt, told, conversation, spent } = turn;
    let worker = workers::of(&delegation.worker.name);
    let (command, mut env) = worker.invocation(delegation, conversation);
    env.extend(delegation.env.clone());
    let stdin = Some(Bytes(told.into()));
    let step = Step {
        request: RunRequest {
            command,
            env,
            stdin,
            timeout_seconds: Some(clock.left()),
            name: Some("worker".into()),
            ..RunRequest::default()
        },
        model: Some(delegation.model.after(spent)),
        tool: Some(delegation.worker.clone()),
        read_only: delegation.mode == Mode::Inspect,
    };
    let Some(mut step) = stage.start(&format!("worker {attempt}"), step).await? else {
        return Ok(Worked { end: Some(End::Stopped), ..Worked::default() });
    };
    let (line, message) = Default::default();
    let mut reader = Reader {
        stage,
        worker,
        at: 0,
        line,
        steps: 0,
        lines: 0,
        message,
        conversation: None,
        error: None,
        is_finished: !worker.has_events(),
    };
    let (key, idle) = (format!("ended {attempt}"), Duration::from_secs(delegation.idle_seconds));
    let (mut failures, mut is_silent) = (step.now().0.meter.failures.len(), false);
    let run = loop {
        let (run, is_over) = step.now();
        reader.catch_up(&step, is_over).await?;
        tell_of_approval(stage, &run).await?;
        for (status, words) in
            run.meter.failures.iter().skip(std::mem::replace(&mut failures, run.meter.failures.len()))
        {
            stage.warn(&format!("{} answered {status}: {words}", delegation.model.provider))?;
        }
        if is_over {
            break run;
        }
        let silence =
            is_silent.then(|| End::OutOfBounds(format!("The worker was silent for {}.", duration(idle))));
        if let Some(end) = halt_for(delegation, &run.meter, is_silent)
            .or(silence)
            .filter(|_| run.stop_grace_seconds.is_none())
        {
            stage.remember(&key, async { Ok(end) }).await?;
            step.stop().await?;
        }
        is_silent = !step.news(if run.meter.has_just_failed { idle.min(RETRY) } else { idle }).await
            && run.state == State::Running;
    };
    clock.count(&run);

    let exit_code = run.outcome.as_ref().and_then(|outcome| outcome.exit_code).unwrap_or_default();
    let has_failed = exit_code != 0 || !reader.is_finished || reader.error.is_some();
    let mut end = stage
        .read_journal(&key)?
        .or(End::of(&run, "The worker"))
        .or(halt_for(delegation, &run.meter, has_failed));
    if end.is_none() && has_failed {
        let words = reader.error.map_or_else(
            || {
                Ok(clip(
                    &clean(&step.read(Stream::Stderr, step.printed().stderr.saturating_sub(300), 300)?),
                    300,
                ))
            },
            Ok,
        )?;
        let words = if words.is_empty() { clip(&last_words(&step, 200)?, 200) } else { words };
        end = Some(End::Blocked(format!(
            "The worker ended with exit code {exit_code} before it had finished. It said: {}",
            words.trim_end_matches("\\n")
        )));
    }
    pass_on_notes(stage, &run)?;
    Ok(Worked {
        message: reader.message.trim().into(),
        conversation: reader.conversation,
        spent: run.meter.spent.clone(),
        end,
    })
}

/// Why the worker should not go on. If it `has_failed`, any failure of its provider is the likely cause.
fn halt_for(Delegation { model, .. }: &Delegation, meter: &Meter, has_failed: bool) -> Option<End> {
    if let Some(part) = &meter.exhausted {
        let bound = match part.as_str() {
            "steps" => runward_core::text::count(model.steps as usize, "step"),
            "tokens" => format!("{} tokens", model.tokens.unwrap_or_default()),
            "cost" => dollars(model.microdollars.unwrap_or_default()),
            _ => {
                return Some(End::Blocked(format!(
                    "{} reports no cost, so that cannot be bounded. A person adds the model's price to the config.",
                    model.provider
                )));
            }
        };
        return Some(End::OutOfBounds(format!("It has used up its {bound}.")));
    }
    let (status, words) = meter.failures.last()?;
    if let Some(cause) = words.strip_prefix(runward_core::ModelUse::NO_ANSWER) {
        let advice = "Start its server, or have a person check the credential's url.";
        return (has_failed || meter.failures.len() >= FAILURES)
            .then(|| End::Blocked(format!("{} cannot be reached at {cause} {advice}", model.provider)));
    }
    let advice = match status {
        401 | 403 => "A person checks its key, and stores it with `runward secret set`.",
        402 => "A person adds credit there.",
        404 => "Check the model's name, and the credential's url.",
        429 => "Its rate limit or quota is reached; try again later.",
        500.. => "Try again later, or with another provider.",
        _ => "Try another model or worker.",
    };
    let is_final = has_failed || (401..=404).contains(status) || meter.failures.len() >= FAILURES;
    is_final.then(|| {
        End::Blocked(format!("{} answered {status} for {} ({words}). {advice}", model.provider, model.name))
    })
}
