//! `logs`.

use runward_core::{FollowItem, FollowRequest, GetRequest, ReadRequest, Result, limits};

use crate::output::{mention, print, print_json};
use crate::{Context, arguments, attach, exit};

pub async fn logs(context @ Context { client, output }: &Context, arguments: arguments::Logs) -> Result<u8> {
    let arguments::Logs { run, follow, lines, search, cursor } = arguments;
    let request =
        GetRequest { run_id: run.clone(), max_bytes: Some(limits::OUTPUT_BYTES), ..GetRequest::default() };
    if search.is_some() {
        return find(context, GetRequest { search, cursor, lines: Some(limits::PAGE_ITEMS), ..request })
            .await;
    }
    if output.json {
        let from = cursor.or(lines.is_none().then(|| "start".into()));
        let first = client.get(GetRequest { lines, cursor: from, ..request }).await?;
        print_json(&first);
        return if follow { follow_as_json(context, run, Some(first.cursor)).await } else { Ok(0) };
    }
    let request = ReadRequest { run_id: run, cursor, last_lines: lines, wait_seconds: None };
    let Some(run) = attach::pass_on(client, request, follow).await? else {
        return Ok(exit::BROKEN_PIPE);
    };
    if follow || !run.reachable || run.output_dropped {
        mention(&run);
    }
    Ok(if run.output_dropped { exit::FAILED } else { 0 })
}

/// One line of JSON for each piece of news.
async fn follow_as_json(
    Context { client, .. }: &Context,
    run: String,
    mut cursor: Option<String>,
) -> Result<u8> {
    loop {
        let request = FollowRequest {
            run_ids: vec![run.clone()],
            cursor,
            max_bytes: Some(limits::OUTPUT_BYTES),
            ..FollowRequest::default()
        };
        let followed = client.follow(request).await?;
        for run in followed.items.into_iter().map(FollowItem::into_result) {
            let run = run?;
            if !print_json(&run) {
                return Ok(exit::BROKEN_PIPE);
            }
            if run.brief.state.is_final() && !run.truncated {
                return Ok(0);
            }
        }
        cursor = Some(followed.cursor);
    }
}

async fn find(Context { client, output }: &Context, mut request: GetRequest) -> Result<u8> {
    let mut code = exit::NOT_FOUND;
    loop {
        let run = client.get(request.clone()).await?;
        output.show(&run, |run| run.matches.iter().flatten().for_each(|found| print(&found.line)));
        if run.matches.is_some_and(|matches| !matches.is_empty()) {
            code = 0;
        }
        if output.json || !run.truncated {
            if !run.brief.reachable {
                mention(&run.brief);
                return Ok(if code == 0 { 0 } else { exit::FAILED });
            }
            return Ok(code);
        }
        request.cursor = Some(run.cursor);
    }
}
