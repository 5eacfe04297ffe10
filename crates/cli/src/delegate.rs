//! `delegate`.

use runward_core::{DelegateRequest, Error, Result, text};

use crate::arguments::delegate::Delegate;
use crate::output::{DIM, talk};
use crate::{Context, roots, run};

pub async fn delegate(mut context: Context, arguments: Delegate) -> Result<u8> {
    if let Some(project) = &arguments.project {
        context.client.caller.directory = Some(match context.client.server() {
            Some(_) => project.display().to_string(),
            None => roots::real(project)?,
        });
    }
    let task = match &*arguments.task {
        "-" => String::from_utf8(run::read_stdin("-".as_ref())?.0)
            .map_err(|_| Error::invalid("the task on stdin is not UTF-8", "Save it as that."))?,
        _ => arguments.task,
    };
    let request = DelegateRequest {
        task: task.trim_start_matches('\u{feff}').into(),
        mode: arguments.mode,
        check: arguments.check,
        tries: arguments.tries,
        paths: arguments.path,
        max_diff_lines: arguments.max_diff_lines,
        session_id: arguments.session,
        repo: arguments.repo,
        branch: arguments.branch,
        image: arguments.image,
        model: arguments.model,
        worker: arguments.worker,
        timeout_seconds: arguments.timeout,
        idle_seconds: arguments.idle,
        max_steps: arguments.max_steps,
        max_tokens: arguments.max_tokens,
        max_cost: arguments.max_cost,
        wait_seconds: None,
        idempotency_key: arguments.manner.key,
        name: arguments.name,
        reason: arguments.manner.reason,
        dry_run: arguments.manner.dry_run,
    };
    let Context { client, output } = &context;
    if arguments.manner.detach || arguments.manner.dry_run {
        return Ok(run::detached(&context, &client.delegate(request).await?));
    }
    let submit = async {
        let run = client.delegate(request).await?.done()?.brief;
        if !output.json {
            talk(format_args!("{DIM}runward {}:{DIM:#} In session {}.", run.run_id, run.session_id));
        }
        Ok(run)
    };
    let present = async |id: &str| {
        let code = run::finish(&context, id).await?;
        let result = if output.json { None } else { client.result(id.into()).await?.result };
        for check in result.iter().flat_map(|result| &result.checks).filter(|check| !check.output.is_empty())
        {
            talk(format_args!(
                "{DIM}`runward logs {}` has all of this:{DIM:#}\n{}",
                check.run_id,
                text::visible(&check.output)
            ));
        }
        Ok(code)
    };
    run::foreground(&context, submit, present).await
}
