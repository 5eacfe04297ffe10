//! A run's output, and searching it.

use maud::{Html, html};
use runward_core::{GetRequest, Kind, Result, RunBrief, Window, text};
use runward_daemon::Client;

use super::parts::{empty, region};
use super::{Query, terminal};

const MATCHES: usize = 100;

pub(super) fn section(run: &RunBrief, windows: &[Window], query: &Query) -> Html {
    let (search, is_at_end) = (query.exact("search"), query.get("cursor").is_none());
    html! {
        section #log {
            div.split {
                h2 { @if run.kind == Kind::Delegate { "Steps" } @else { "Output" } }
                form.line role="search" method="get" action="#log" {
                    input name="search" type="search" value=(search) aria-label="Search the output" placeholder="Text or regex";
                    button { "Search" }
                }
            }
            @if !search.is_empty() { (region("matches", &format!("/runs/{}/search{}", run.run_id, query.with("search", &search)))) }
            @for Window { stream, bytes, offset, earlier, later } in windows {
                div.terminal id=(stream.name()) {
                    div.bar {
                        strong { (stream.name()) }
                        @if *offset > 0 { span { "from " (text::size(*offset)) } a href={ (query.with("cursor", "start")) "#log" } { "Start" } }
                        @if let Some(cursor) = earlier { a href={ (query.with("cursor", cursor)) "#log" } { "Earlier" } }
                        @if let Some(cursor) = later { a href={ (query.with("cursor", cursor)) "#log" } { "Later" } }
                        @if !is_at_end { a href={ (query.with("cursor", "")) "#log" } { "End" } }
                    }
                    pre tabindex="0" role="log" aria-live="off" aria-label=(stream.name()) data-follow[is_at_end] { (terminal::render(&bytes.0)) }
                }
            }
            @if windows.is_empty() {
                @if run.state.is_final() { (empty("No output", "This run has printed nothing.")) } @else { (empty("No output yet", "Lines appear here as they are printed.")) }
            }
        }
    }
}

pub(super) async fn matches(client: &Client, id: &str, query: &Query) -> Result<Html> {
    let typed = query.exact("search");
    let search = Some(format!(
        "(?i){}",
        if regex::Regex::new(&typed).is_ok() { typed } else { regex::escape(&typed) }
    ));
    let request = GetRequest {
        run_id: id.into(),
        search,
        cursor: query.get("after"),
        lines: Some(MATCHES),
        max_bytes: Some(64 << 10),
    };
    let found = client.get(request).await?;
    let matches = found.matches.unwrap_or_default();
    Ok(html! {
        div.card.matches {
            p.muted { (text::count(matches.len(), "matching line")) @if found.truncated { " so far. " a href={ (query.with("after", &found.cursor)) "#log" } { "Search on" } } }
            @for one in matches { a href={ (query.with("cursor", &one.cursor)) "#" (one.stream.name()) } { code { (one.line) } } }
        }
    })
}
