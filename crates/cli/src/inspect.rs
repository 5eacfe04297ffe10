//! `show`, `ls` and `status`.

use std::time::Duration;

use runward_core::{Curve, GetRequest, ListRequest, Page, Result, RunBrief, RunView, text};

use crate::arguments::{List, Paging};
use crate::output::{self, BOLD, Cell, DIM, ago, fields, plain, print, table, talk};
use crate::{Context, fleet};

pub fn or_dash(value: Option<impl ToString>) -> Cell {
    value.map_or(plain("-"), plain)
}

fn elapsed(run: &RunBrief) -> Option<String> {
    run.elapsed_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).map(text::duration)
}

pub fn runs<'a>(runs: impl Iterator<Item = &'a RunBrief>) -> String {
    let row = |run: &RunBrief| {
        let what = run.name.as_ref().map_or(run.command.clone(), |name| format!("[{name}] {}", run.command));
        vec![
            plain(&run.run_id),
            plain(&run.target),
            output::state(run),
            or_dash(run.exit_code),
            plain(ago(run.created_at)),
            or_dash(elapsed(run)),
            plain(text::clip(&what, 50)),
        ]
    };
    table(&["RUN", "TARGET", "STATE", "EXIT", "REQUESTED", "TIME", "COMMAND"], runs.map(row))
}

pub fn show_page<T>(page: &Page<T>, noun: &str, table: impl FnOnce() -> String) {
    if page.items.is_empty() {
        talk(format_args!("No {noun}."))
    } else {
        print(table())
    }
    output::more(page.next_cursor.as_ref());
}

pub async fn list(Context { client, output }: &Context, arguments: List) -> Result<u8> {
    let List { on, session, state, kind, since, until, page: Paging { limit, next_cursor } } = arguments;
    let request = ListRequest {
        session_id: session,
        target: on,
        state,
        kind,
        since,
        until,
        limit: Some(limit),
        next_cursor,
    };
    output.show(&client.list(request).await?, |page| show_page(page, "runs", || runs(page.items.iter())));
    Ok(0)
}

pub async fn show(Context { client, output }: &Context, run_id: String, lines: usize) -> Result<u8> {
    let request = GetRequest {
        run_id,
        lines: Some(lines),
        max_bytes: Some(runward_core::limits::RESULT_BYTES),
        ..GetRequest::default()
    };
    output.show(
        &client.get(request).await?,
        |RunView { brief: run, details, stdout, stderr, url, .. }| {
            let Some(details) = details else { return };
            let limit = details.timeout_seconds.map(|seconds| text::duration(Duration::from_secs(seconds)));
            print(fields([
                ("run", plain(&run.run_id)),
                ("name", plain(run.name.clone().unwrap_or_default())),
                ("state", output::state(run)),
                ("exit code", plain(run.exit_code.map(|code| code.to_string()).unwrap_or_default())),
                ("elapsed", plain(elapsed(run).unwrap_or_default())),
                ("time limit", plain(limit.unwrap_or_default())),
                ("target", plain(format_args!("{} ({})", run.target, details.address))),
                ("asks for", plain(details.job.clone().unwrap_or_default())),
                ("after", plain(details.after.iter().map(|run| run.as_str()).collect::<Vec<_>>().join(", "))),
                ("GPU use", plain(details.gpu_use.iter().map(curve).collect::<Vec<_>>().join("\n"))),
                ("directory", plain(if details.cwd.is_empty() { "unknown" } else { &details.cwd })),
                ("command", plain(&details.command)),
                ("variables", plain(details.env_names.join(", "))),
                ("secrets", plain(details.secrets.join(", "))),
                ("session", plain(&run.session_id)),
                ("requested", plain(format_args!("{} by {}", ago(run.created_at), details.caller))),
                ("rule", plain(&details.verdict.rule)),
                ("url", plain(text::visible(url.as_deref().unwrap_or_default()))),
                ("approver", plain(details.approver.clone().unwrap_or_default())),
            ]));
            for (name, lines) in
                [("stdout", stdout), ("stderr", stderr)].into_iter().filter(|(_, lines)| !lines.is_empty())
            {
                print(format_args!("\n{DIM}last lines of {name}{DIM:#}\n{}", lines.trim_end_matches('\n')));
            }
            print(format_args!(
                "\n{BOLD}{}{BOLD:#} {}",
                text::visible(&run.summary),
                text::visible(&run.next)
            ));
        },
    );
    Ok(0)
}

fn curve(Curve { index, use_percent, used_mib }: &Curve) -> String {
    let bars: String = use_percent
        .iter()
        .map(|percent| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(*percent as usize / 13).min(7)])
        .collect();
    let last = use_percent.last().map_or("?".into(), |percent| format!("{percent}%"));
    let peak = used_mib.iter().max().map_or("?".into(), |mib| text::memory(u64::from(*mib) << 20));
    format!("{index}: {bars} {last}, memory up to {peak}")
}

pub async fn status(Context { client, output }: &Context) -> Result<u8> {
    output.show(&client.overview(()).await?, |overview| {
        if !overview.targets.is_empty() {
            fleet::print_targets(&overview.targets);
            print("");
        }
        let newest: Vec<_> =
            overview.awaiting_approval.iter().chain(&overview.running).chain(&overview.recent).collect();
        if !newest.is_empty() {
            print(format_args!("{}\n", runs(newest.into_iter())));
        }
        print(format_args!("{BOLD}{}{BOLD:#} {}", overview.summary, overview.next));
    });
    Ok(0)
}
