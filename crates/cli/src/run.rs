//! `run` and `wait`.

use std::io::{IsTerminal, Read};
use std::path::Path;

use runward_core::{
    Answer, Bytes, Error, FollowItem, FollowRequest, Kind, Page, ReadRequest, Result, RunBrief, RunRequest,
    RunView, SANDBOX, State, StopRequest, Until, limits, quote,
};
use runward_daemon::Client;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::arguments;
use crate::output::{mention, print, print_json, talk};
use crate::{Context, approve, attach, exit, files, prompt, session};

pub async fn run(context @ Context { client, output }: &Context, arguments: arguments::Run) -> Result<u8> {
    let is_alone = arguments.session.is_none();
    let request = RunRequest {
        target: arguments.place.on,
        command: if let [line] = &arguments.command[..] {
            line.clone()
        } else {
            quote::line(&arguments.command)
        },
        session_id: arguments.session,
        cwd: arguments.place.cwd,
        env: arguments.place.env.into_iter().collect(),
        stdin: arguments.stdin.as_deref().map(read_stdin).transpose()?,
        terminal: arguments.terminal,
        timeout_seconds: arguments.timeout,
        wait_seconds: arguments.manner.detach.then_some(0),
        idempotency_key: arguments.manner.key,
        name: arguments.name,
        reason: arguments.manner.reason,
        credentials: arguments.credential,
        secrets: arguments.secret,
        sync: arguments.sync,
        after: arguments.after,
        needs: arguments.job.added_to(arguments.place.needs.into()),
        dry_run: arguments.manner.dry_run,
    };
    if arguments.manner.detach || arguments.manner.dry_run {
        return Ok(detached(context, &client.run(request).await?));
    }
    let is_own_sandbox = is_alone && request.target.as_deref().is_none_or(|target| target.trim() == SANDBOX);
    let present = async |id: &str| {
        if arguments.sync {
            files::show_progress(context, id).await?;
        }
        let code = finish(context, id).await;
        if arguments.sync && !output.json {
            files::tell_of_snapshot(client, id).await;
        } else if is_own_sandbox && !output.json && std::io::stderr().is_terminal() {
            session::point_out_changes(context, id).await;
        }
        code
    };
    foreground(context, async { client.submit(request).await?.done() }, present).await
}

/// Presents the answer to a request whose end nobody waits for.
pub fn detached(context: &Context, answer: &Answer<RunView>) -> u8 {
    context.output.answer(answer, |run| {
        print(&run.brief.run_id);
        mention(&run.brief);
    });
    if let Answer::Done(run) = answer { exit::of(&run.brief) } else { 0 }
}

/// Presents a request as [`detached`] or in the [`foreground`], as its manner says.
pub async fn in_manner(
    context: &Context,
    manner: &runward_core::Manner,
    answer: impl Future<Output = Result<Answer<RunView>>>,
    present: impl AsyncFnOnce(&str) -> Result<Option<u8>>,
) -> Result<u8> {
    if manner.dry_run || manner.wait_seconds == Some(0) {
        return Ok(detached(context, &answer.await?));
    }
    foreground(context, async { Ok(answer.await?.done()?.brief) }, present).await
}

/// Sees a run through: it offers approval, has `present` show the run as [`finish`] does, and stops it at Ctrl-C.
pub async fn foreground(
    Context { client, output }: &Context,
    submit: impl Future<Output = Result<RunBrief>>,
    present: impl AsyncFnOnce(&str) -> Result<Option<u8>>,
) -> Result<u8> {
    let mut interrupts = signal(SignalKind::interrupt())
        .map_err(|error| Error::invalid(error.to_string(), "Use --detach."))?;
    let mut is_interrupted = false;
    tokio::pin!(submit);
    // The run may exist already, so a first Ctrl-C waits for its id.
    let run = loop {
        tokio::select! {
            answer = &mut submit => break answer?,
            _ = interrupts.recv() => if std::mem::replace(&mut is_interrupted, true) {
                talk("runward: `runward ls` shows whether the run was started.");
                return Ok(exit::INTERRUPTED);
            },
        }
    };
    let id = run.run_id.as_str();
    if run.state == State::AwaitingApproval && !prompt::has_terminal() && !is_interrupted {
        output.show(&client.result(id.into()).await?, |run| mention(&run.brief));
        return Ok(exit::AWAITING_APPROVAL);
    }
    if run.state == State::AwaitingApproval && !is_interrupted {
        tokio::select! {
            () = approve::offer(client, id) => {}
            _ = interrupts.recv() => is_interrupted = true,
        }
    }
    let finish = present(id);
    tokio::pin!(finish);
    if !is_interrupted {
        tokio::select! {
            code = &mut finish => {
                // As in a local pipeline, a command whose reader has gone is ended.
                if let Ok(None) = code {
                    client.stop(stop_request(id, false)).await?;
                }
                return code.map(|code| code.unwrap_or(exit::BROKEN_PIPE));
            }
            _ = interrupts.recv() => {}
        }
    }
    talk(format_args!("\nrunward {id}: Stopping; press Ctrl-C again to kill."));
    tokio::select! {
        ended = finish => ended.map(drop)?,
        error = interrupt(client, id, &mut interrupts) => error?,
    }
    Ok(exit::INTERRUPTED)
}

fn stop_request(id: &str, force: bool) -> StopRequest {
    StopRequest { run_id: id.into(), force, ..StopRequest::default() }
}

/// Stops the run, harder at a second Ctrl-C. It returns only when the run's end should not be waited for.
async fn interrupt(client: &Client, id: &str, interrupts: &mut Signal) -> Result<()> {
    for force in [false, true] {
        tokio::select! {
            stopped = client.stop(stop_request(id, force)) => {
                let stopped = stopped?;
                if !stopped.gone {
                    mention(&stopped.brief);
                    return Ok(());
                }
                interrupts.recv().await;
                return Ok(());
            }
            _ = interrupts.recv() => {}
        }
    }
    Ok(())
}

pub fn read_stdin(path: &Path) -> Result<Bytes> {
    let read = || {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(limits::STDIN_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| Bytes(bytes))
    };
    read().map_err(|error| {
        Error::invalid(
            format!("cannot read {}: {error}", path.display()),
            "Name a file on this machine, or - for stdin.",
        )
    })
}

/// Presents a run until it ends, and gives the exit code, or `None` if nobody reads the output any more.
pub async fn finish(Context { client, output }: &Context, id: &str) -> Result<Option<u8>> {
    if output.json {
        let run = outcome(client, id).await?;
        print_json(&run);
        return Ok(Some(exit::of(&run.brief)));
    }
    let run =
        attach::pass_on(client, ReadRequest { run_id: id.into(), ..ReadRequest::default() }, true).await?;
    run.iter().filter(|run| !speaks_for_itself(run)).for_each(mention);
    Ok(run.as_ref().map(exit::select_for_output))
}

/// Whether output and exit code say it all.
fn speaks_for_itself(run: &RunBrief) -> bool {
    let exited = matches!((run.state, run.exit_code), (State::Succeeded | State::Failed, Some(..=128)));
    exited
        && matches!(run.kind, Kind::Command | Kind::Apply)
        && run.left_running.is_empty()
        && run.notes.is_empty()
        && !run.output_dropped
}

pub async fn outcome(client: &Client, id: &str) -> Result<RunView> {
    loop {
        let request = FollowRequest {
            run_ids: vec![id.into()],
            until: Some(Until::End),
            max_bytes: Some(100),
            ..FollowRequest::default()
        };
        if runs(client.follow(request).await?.items)?.iter().all(|run| run.brief.state.is_final()) {
            return client.result(id.into()).await;
        }
    }
}

fn runs(items: Vec<FollowItem>) -> Result<Vec<RunView>> {
    items.into_iter().map(FollowItem::into_result).collect()
}

pub async fn wait(
    context @ Context { client, output }: &Context,
    mut arguments: arguments::Wait,
) -> Result<u8> {
    // A mistyped id is reported before hours are spent on the others, and in those a name may come to mean another run.
    for typed in &mut arguments.runs {
        let run = client.result(typed.clone()).await?.brief;
        if arguments.pattern.is_some() && (run.state == State::AwaitingApproval || run.waits_for.is_some()) {
            mention(&run);
        }
        *typed = run.run_id.to_string();
    }
    if let Some(pattern) = arguments.pattern {
        return wait_for_line(context, arguments.runs, pattern).await;
    }
    let (mut codes, mut items) = (Vec::new(), Vec::new());
    for id in &arguments.runs {
        if output.json && arguments.runs.len() > 1 {
            let run = outcome(client, id).await?;
            codes.push(exit::of(&run.brief));
            items.push(run);
        } else {
            let Some(code) = finish(context, id).await? else { return Ok(exit::BROKEN_PIPE) };
            codes.push(code);
        }
    }
    if !items.is_empty() {
        print_json(&Page { items, next_cursor: None });
    }
    Ok(codes.into_iter().find(|code| *code != 0).unwrap_or(0))
}

async fn wait_for_line(
    Context { client, output }: &Context,
    run_ids: Vec<String>,
    pattern: String,
) -> Result<u8> {
    let mut request = FollowRequest {
        run_ids,
        pattern: Some(pattern),
        max_bytes: Some(limits::OUTPUT_BYTES),
        until: Some(Until::End),
        ..FollowRequest::default()
    };
    loop {
        let followed = client.follow(request.clone()).await?;
        let items = runs(followed.items)?;
        let matches: Vec<_> = items
            .iter()
            .flat_map(|run| run.matches.iter().flatten().map(|found| found.line.clone()))
            .collect();
        if !matches.is_empty() || items.iter().all(|run| run.brief.state.is_final() && run.matches.is_some())
        {
            output.show(&Page { items, next_cursor: None }, |page| match matches.is_empty() {
                true => page.items.iter().for_each(|run| mention(&run.brief)),
                false => matches.iter().for_each(print),
            });
            return Ok(if matches.is_empty() { exit::NOT_FOUND } else { 0 });
        }
        request.cursor = Some(followed.cursor);
    }
}
