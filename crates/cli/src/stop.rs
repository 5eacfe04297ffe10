//! `stop`.

use runward_core::{Page, Process, Result, StopItem, StopRunsRequest, Stopped};
use runward_daemon::Client;

use crate::output::{Output, plain, print, table, talk};
use crate::{Context, arguments, exit, run};

pub async fn stop_runs(Context { client, output }: &Context, arguments: arguments::Stop) -> Result<u8> {
    let arguments::Stop { runs: run_ids, grace: grace_seconds, force, dry_run } = arguments;
    let mut items = client.stop_runs(StopRunsRequest { run_ids, grace_seconds, force, dry_run }).await?.items;
    if !dry_run {
        complete_long_stops(client, &mut items).await?;
    }
    let is_success =
        items.iter().all(|item| matches!(item, StopItem::Run(stopped) if dry_run || stopped.gone));
    if let [item] = &items[..] {
        output.show(&item.clone().into_result()?, |stopped| print_result("", stopped, dry_run));
    } else {
        output.show(&Page { items, next_cursor: None }, |page| {
            page.items.iter().for_each(|item| print_item(output, item, dry_run));
        });
    }
    Ok(if is_success { 0 } else { exit::FAILED })
}

/// Waits for the runs whose grace has outlasted the call. Stopping them again after their end checks their processes.
async fn complete_long_stops(client: &Client, items: &mut [StopItem]) -> Result<()> {
    let mut run_ids = Vec::new();
    let mut unfinished_items = Vec::new();
    for item in items {
        if let StopItem::Run(stopped) = item
            && !stopped.gone
            && stopped.brief.reachable
            && !stopped.brief.state.is_final()
        {
            run::outcome(client, stopped.brief.run_id.as_str()).await?;
            run_ids.push(stopped.brief.run_id.to_string());
            unfinished_items.push(item);
        }
    }
    if !run_ids.is_empty() {
        let page = client.stop_runs(StopRunsRequest { run_ids, ..StopRunsRequest::default() }).await?;
        unfinished_items.into_iter().zip(page.items).for_each(|(item, result)| *item = result);
    }
    Ok(())
}

fn print_item(output: &Output, item: &StopItem, is_dry_run: bool) {
    match item {
        StopItem::Run(stopped) => print_result(&format!("{}: ", stopped.brief.run_id), stopped, is_dry_run),
        StopItem::Error { error, .. } => output.error(error),
    }
}

fn print_result(prefix: &str, stopped: &Stopped, is_dry_run: bool) {
    print(format_args!("{prefix}{}", stopped.brief.summary));
    if is_dry_run && stopped.processes.len() > 5 {
        let row = |process: &Process| vec![plain(process.pid), plain(&process.name)];
        print(table(&["PID", "NAME"], stopped.processes.iter().map(row)));
    } else if !is_dry_run && !stopped.gone {
        talk(&stopped.brief.next);
    }
}
