//! One run. The view waits in the daemon for news, so its script asks again at once.

use std::time::Duration;

use maud::{Html, html};
use runward_core::{
    Decision, Delegated, Details, Kind, Result, RunView, SANDBOX, State, WatchRequest, Watched, text,
};
use runward_daemon::Client;

use super::parts::{self, ago, badge, elapsed, facts, link, outside, plain, prose, region, words};
use super::{Query, log};

pub(super) async fn page(client: &Client, id: &str, query: &Query) -> Result<Html> {
    let request = WatchRequest { run_id: id.into(), cursor: query.get("cursor"), seen: query.get("seen") };
    let Watched { run: view, windows, version, is_manageable } = client.watch(request).await?;
    let (run, id) = (&view.brief, &view.brief.run_id);
    let title = run.name.as_ref().unwrap_or(&run.command);
    // Once the run is over, each region has another address, and so is fetched a last time.
    let part = |name: &str| {
        region(name, &format!("/runs/{id}/{name}{}", if version.is_some() { "?live=1" } else { "" }))
    };
    let can_stop = matches!(run.state, State::Queued | State::Running) || !run.left_running.is_empty();
    Ok(html! {
        div data-title=(title) data-again=[version.as_ref().map(|_| 250)] data-seen=[&version] {
            div.heading.split {
                div { p.muted { a href="/runs" { "Runs" } " / " span.id { (id) } } h1.code[run.name.is_none()] { (title) } }
                @if can_stop && is_manageable {
                    form #stop method="post" action="/act/stop" data-confirm="Stop this run and all its processes?" {
                        input type="hidden" name="id" value=(id);
                        button.danger { "Stop" }
                    }
                }
            }
            p.summary #summary { (parts::state(run)) " " (prose(&run.summary)) }
            @for note in run.notes.iter().skip(1) { p.muted { (prose(note)) } }
            @if let Some(done) = run.progress { progress #progress max=(done.total_bytes) value=(done.bytes) aria-label="Bytes moved" {} }
            @if run.state == State::AwaitingApproval { (region("approval", &format!("/runs/{id}/approval"))) }
            div.columns #columns {
                div {
                    @if let Some(result) = &view.result { (delegated(result)) }
                    (part("plots"))
                    (log::section(run, &windows, query))
                    @if run.target == SANDBOX && matches!(run.kind, Kind::Command | Kind::Delegate) { (part("changes")) }
                }
                aside {
                    @if let Some(details) = &view.details { (about(&view, details)) }
                    section { h2 { "Timeline" } (part("timeline")) }
                }
            }
        }
    })
}

fn about(view: &RunView, details: &Details) -> Html {
    let (run, verdict) = (&view.brief, &details.verdict);
    let tone = match verdict.decision {
        Decision::Allow => "good",
        Decision::Ask => "wait",
        Decision::Deny => "bad",
    };
    let rows = [
        ("Command", html! { code { (details.command) } }),
        ("Target", html! { (run.target) " " span.muted { (details.address) } }),
        (
            "App",
            html! { @if let Some(url) = view.url.as_ref().filter(|_| view.app.is_some()) { (outside(url)) } },
        ),
        ("Asks for", plain(details.job.as_deref().unwrap_or_default())),
        ("Directory", html! { code { (details.cwd) } }),
        ("Variables", plain(details.env_names.join(", "))),
        ("Secrets", plain(details.secrets.join(", "))),
        ("After", html! { @for earlier in &details.after { (link(earlier)) " " } }),
        ("Requested", html! { (ago(run.created_at)) " by " (details.caller) }),
        ("Elapsed", plain(elapsed(run).unwrap_or_default())),
        (
            "Time limit",
            plain(
                details
                    .timeout_seconds
                    .map(|seconds| text::duration(Duration::from_secs(seconds)))
                    .unwrap_or_default(),
            ),
        ),
        ("Exit code", html! { @if let Some(code) = run.exit_code { (code) } }),
        ("Session", html! { a.id href={ "/runs?session_id=" (run.session_id) } { (run.session_id) } }),
    ];
    html! {
        section { h2 { "Verdict" } div.card.pad {
            p { (badge(tone, verdict.decision.name())) " by rule " code { (verdict.rule) } }
            p.muted { (prose(&verdict.reason)) }
            @if let Some(approver) = &details.approver { p { "Approved by " strong { (approver) } } }
        } }
        section { h2 { "Details" } div.card.pad { (facts(rows)) } }
    }
}

fn delegated(result: &Delegated) -> Html {
    let checks = html! {
        @for check in &result.checks {
            p { (if check.passed { badge("good", "passed") } else { badge("bad", "failed") }) " " a href={ "/runs/" (check.run_id) } { code { (text::visible(&check.command)) } } }
        }
    };
    let rows = [
        ("Outcome", badge(if result.is_success() { "good" } else { "bad" }, &words(result.outcome))),
        ("Cause", plain(result.cause.as_deref().unwrap_or_default())),
        ("Question", plain(result.question.as_deref().unwrap_or_default())),
        ("Checks", checks),
        ("Worker's claim", plain(&result.worker_claim)),
    ];
    html! { section #result { h2 { "Result" } div.card.pad { (facts(rows)) } } }
}
