//! Runs, with filters.

use maud::{Html, html};
use runward_core::{Kind, ListRequest, Result, State};
use runward_daemon::Client;

use super::Query;
use super::parts::{self, OFTEN, empty, older, problem};

const PAGE: usize = 50;

pub(super) async fn page(client: &Client, query: &Query) -> Result<Html> {
    let (state, kind) = (query.text("state"), query.text("kind"));
    let request = ListRequest {
        state: State::ALL
            .into_iter()
            .filter(|one| one.name() == state || (state == "unfinished" && !one.is_final()))
            .collect(),
        kind: Kind::ALL.into_iter().find(|one| one.name() == kind),
        target: query.get("target"),
        session_id: query.get("session_id"),
        since: query.get("since"),
        next_cursor: query.get("next_cursor"),
        limit: Some(PAGE),
        until: None,
    };
    let is_filtered =
        ["state", "kind", "target", "session_id", "since"].iter().any(|name| query.get(name).is_some());
    let (listed, overview) = tokio::join!(client.list(request), client.overview(()));
    let mut targets: Vec<_> =
        overview.iter().flat_map(|overview| &overview.targets).map(|target| target.target.clone()).collect();
    targets.extend(query.get("target").filter(|named| !targets.contains(named)));
    let choice = |label: &str, name: &str, values: Vec<&str>| {
        html! {
            label { (label) select name=(name) {
                option value="" { "Any" }
                @for value in values { option value=(value) selected[query.text(name) == value] { (if name == "target" { value.into() } else { value.replace('_', " ") }) } }
            } }
        }
    };
    Ok(html! {
        div data-title="Runs" data-again=(OFTEN) {
            div.heading { h1 { "Runs" } @if let Some(session) = query.get("session_id") { p.muted { "of session " code { (session) } ", with their steps" } } }
            form.line.filters #filters method="get" {
                (choice("State", "state", ["unfinished"].into_iter().chain(State::ALL.map(State::name)).collect()))
                (choice("Target", "target", targets.iter().map(String::as_str).collect()))
                (choice("Kind", "kind", Kind::ALL.map(Kind::name).into()))
                label { "Since" input name="since" value=(query.text("since")) placeholder="2h, 7d or a date"; }
                input type="hidden" name="session_id" value=(query.text("session_id"));
                button { "Filter" }
                @if is_filtered { a.button.quiet href="/runs" { "Clear" } }
            }
            @match listed {
                Err(error) => (problem(&error)),
                Ok(page) if page.items.is_empty() && is_filtered => (empty("No run matches", "Clear a filter to see more.")),
                Ok(page) if page.items.is_empty() => (empty("No runs yet", "Try `runward run -- echo hello`, or connect an agent with `runward mcp install claude`.")),
                Ok(page) => { (parts::runs(&page.items)) (older(query, page.next_cursor.as_deref())) }
            }
        }
    })
}
