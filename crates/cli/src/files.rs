//! `push`, `pull` and `init`.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use runward_core::{
    Answer, Kind, Manner, ProjectRequest, PullRequest, PushRequest, Result, RunView, Skipped, State,
    Transferred, Which, text,
};
use runward_daemon::Client;

use crate::arguments::files;
use crate::output::{BAD, DIM, WAITING, fields, mention, plain, print, talk};
use crate::{Context, exit, run};

pub fn manner(files::Manner { key, reason, detach, dry_run }: files::Manner) -> Manner {
    Manner { wait_seconds: Some(u64::from(!detach)), idempotency_key: key, reason, dry_run }
}

pub async fn push(context: &Context, arguments: files::Push) -> Result<u8> {
    let files::Push { local, on, to, delete, adopt, include, exclude, overwrite, manner: given } = arguments;
    let (target, manner) = (on.unwrap_or_default(), manner(given));
    let request = PushRequest {
        target,
        which: Which::default(),
        local,
        remote: to,
        include,
        exclude,
        delete,
        adopt,
        overwrite,
        manner: manner.clone(),
    };
    transfer(context, &manner, context.client.push(request)).await
}

pub async fn pull(context: &Context, arguments: files::Pull) -> Result<u8> {
    let files::Pull { remote, local, on, run, overwrite, manner: given } = arguments;
    let (which, manner) = (Which::default(), manner(given));
    let request =
        PullRequest { target: on, which, remote, run_id: run, local, overwrite, manner: manner.clone() };
    transfer(context, &manner, context.client.pull(request)).await
}

pub async fn transfer(
    context @ Context { client, output }: &Context,
    manner: &Manner,
    answer: impl Future<Output = Result<Answer<RunView>>>,
) -> Result<u8> {
    let present = async |id: &str| {
        show_progress(context, id).await?;
        let run = run::outcome(client, id).await?;
        output.show(&run, |RunView { brief, transfer, .. }| match transfer {
            Some(report) => {
                print(text::visible(&brief.summary));
                tell_skipped(&report.skipped);
                tell_problems(report);
                if brief.state != State::Succeeded {
                    talk(format_args!("{} `runward logs {}` lists every file.", brief.next, brief.run_id));
                }
            }
            None => mention(brief),
        });
        Ok(Some(exit::of(&run.brief)))
    };
    run::in_manner(context, manner, answer, present).await
}

/// On a terminal, draws a bar until the run's files have arrived.
pub async fn show_progress(Context { client, output }: &Context, id: &str) -> Result<()> {
    if output.json || !std::io::stderr().is_terminal() {
        return Ok(());
    }
    let style = ProgressStyle::with_template(
        "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left",
    );
    let (mut bar, mut was_held_up) = (None, false);
    loop {
        let RunView { brief, transfer, .. } = client.result(id.into()).await?;
        if brief.state.is_final() || (brief.kind == Kind::Command && brief.state == State::Running) {
            // The user must see this before the output of a long job, not after it.
            if brief.kind == Kind::Command
                && let Some(warning) = transfer.and_then(|report| report.directory_warning)
            {
                drop(bar);
                talk(format_args!("{DIM}runward {id}:{DIM:#} {}", text::visible(&warning)));
            }
            return Ok(());
        }
        let is_held_up = brief.state == State::AwaitingApproval || !brief.reachable;
        if let Some((progress, style)) = brief.progress.zip(style.as_ref().ok()) {
            let bar = bar.get_or_insert_with(|| ProgressBar::no_length().with_style(style.clone()));
            bar.set_length(progress.total_bytes);
            bar.set_position(progress.bytes);
        } else if is_held_up && !was_held_up {
            bar = None;
            mention(&brief);
        }
        was_held_up = is_held_up && bar.is_none();
        tokio::time::sleep(Duration::from_millis(if bar.is_some() || is_held_up { 100 } else { 10 })).await;
    }
}

fn tell_skipped(all: &[Skipped]) {
    for Skipped { reason, count, paths } in all {
        let more = if *count > paths.len() as u64 { ", …" } else { "" };
        talk(format_args!("{DIM}skipped, {reason}: {}{more}{DIM:#}", paths.join(", ")));
    }
}

fn tell_problems(report: &Transferred) {
    for problem in &report.problems {
        let (style, word) = if problem.conflict { (WAITING, "conflict") } else { (BAD, "failed") };
        talk(format_args!("{style}{word}:{style:#} {}: {}", problem.path, text::visible(&problem.reason)));
    }
}

/// What a person should know after a command in a snapshot, beside its own output.
pub async fn tell_of_snapshot(client: &Client, id: &str) {
    let Ok(RunView { brief, transfer: Some(mut report), .. }) = client.result(id.into()).await else {
        return;
    };
    // On a terminal, `show_progress` has printed this warning.
    report.directory_warning.take_if(|_| std::io::stderr().is_terminal());
    tell_problems(&report);
    let warnings = report.format_warnings() + &report.secrets();
    if !warnings.is_empty() {
        talk(format_args!("{DIM}runward {id}:{DIM:#}{warnings}"));
    }
    if brief.exit_code.is_some() && (report.conflicts > 0 || std::io::stderr().is_terminal()) {
        let conflicts = if report.conflicts > 0 { "It got the project's version of each file. " } else { "" };
        talk(format_args!(
            "{DIM}runward {id}: {conflicts}`runward pull --run {id}` fetches what it wrote.{DIM:#}"
        ));
    }
}

pub async fn init(Context { client, output }: &Context, arguments: files::Init) -> Result<u8> {
    let files::Init { project, remote, exclude, include, shared, remove, dry_run } = arguments;
    let request = ProjectRequest { project, remote, exclude, include, shared, remove, create: true, dry_run };
    output.show(&client.configure_project(request).await?, |project| {
        print(text::visible(&project.summary));
        if let Some(app) = &project.app {
            let settings = app.settings().into_iter().chain([("variables", app.variables.join(", "))]);
            print(fields(settings.map(|(key, value)| (key, plain(value)))));
        }
        tell_skipped(&project.skipped);
    });
    Ok(0)
}
