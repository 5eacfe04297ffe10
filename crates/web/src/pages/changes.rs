//! What a run's sandbox has changed.

use maud::{Html, html};
use runward_core::{DiffRequest, ErrorCode, Result};
use runward_daemon::Client;

use super::Query;
use super::parts::{SELDOM, prose};

pub(super) async fn region(client: &Client, id: &str, query: &Query) -> Result<Html> {
    let diff = match client
        .diff(DiffRequest { session_id: id.into(), paths: Vec::new(), max_bytes: Some(256 << 10) })
        .await
    {
        // Its session is closed, or has no workspace yet.
        Err(error) if matches!(error.code, ErrorCode::Conflict | ErrorCode::NotFound) => None,
        diff => Some(diff?).filter(|diff| diff.changes.total > 0),
    };
    let class = |line: &str| match line.as_bytes() {
        [b'@', ..] => "hunk",
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => "file",
        [b'+', ..] => "added",
        [b'-', ..] => "removed",
        [b' ', ..] => "same",
        _ => "file",
    };
    Ok(html! {
        div data-again=[query.get("live").map(|_| SELDOM)] {
            @if let Some(diff) = diff {
                section {
                    h2 { "Changes in its sandbox" }
                    p.muted { (diff.summary) " " (prose(&diff.next)) }
                    pre.card.diff tabindex="0" { @for line in diff.changes.patch.lines() { span class=(class(line)) { (runward_core::text::visible(line)) "\n" } } }
                }
            }
        }
    })
}
