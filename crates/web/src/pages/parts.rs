//! Pieces that several pages have. maud escapes every text that is put into them.

use std::time::Duration;

use jiff::Timestamp;
use maud::{Html, html};
use runward_core::{Error, Id, RunBrief, State, text};

use super::Query;

/// How often an open page asks again, in milliseconds.
pub const OFTEN: u32 = 2000;
pub const SELDOM: u32 = 10_000;

/// The name of a variant in JSON, as words.
pub fn words(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().replace('_', " ")
}

pub fn badge(tone: &str, label: &str) -> Html {
    html! { span class={ "badge " (tone) } { (label) } }
}

pub fn state(run: &RunBrief) -> Html {
    let tone = match run.state {
        State::Succeeded => "good",
        State::Failed | State::TimedOut | State::Denied | State::Lost => "bad",
        State::AwaitingApproval => "wait",
        State::Running => "busy",
        State::Queued | State::Stopped | State::Expired => "",
    };
    let position = run.queue_position.map(|position| format!(" #{position}")).unwrap_or_default();
    html! { (badge(tone, &(words(run.state) + &position))) @if !run.reachable { " " (badge("wait", "unreachable")) } }
}

pub fn ago(time: Timestamp) -> Html {
    html! { time datetime=(time) title={ (format!("{time:.0}")) } { (text::ago(time, Timestamp::now())) } }
}

pub fn elapsed(run: &RunBrief) -> Option<String> {
    run.elapsed_seconds.map(|seconds| text::duration(Duration::from_secs_f64(seconds)))
}

pub fn link(run: &Id) -> Html {
    html! { a.id href={ "/runs/" (run) } { (run) } }
}

/// An app's address, which a provider or a config has given.
pub fn outside(url: &str) -> Html {
    html! {
        @if url.starts_with("http://") || url.starts_with("https://") {
            a href=(url) target="_blank" rel="noopener noreferrer" { (text::visible(url)) }
        } @else { (text::visible(url)) }
    }
}

/// A sentence of core's, with what it has between backticks as code.
pub fn prose(sentence: &str) -> Html {
    html! { @for (index, part) in text::visible(sentence).split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub fn problem(error: &Error) -> Html {
    html! { div.problem role="alert" { p { strong { (prose(&error.message)) } } p { (prose(&error.fix)) } } }
}

pub fn empty(title: &str, hint: &str) -> Html {
    html! { div.empty { h3 { (title) } p { (prose(hint)) } } }
}

pub fn region(id: &str, source: &str) -> Html {
    html! { div id=(id) data-src={ "/view" (source) } {} }
}

/// Each row that has a value.
pub fn facts<'a>(rows: impl IntoIterator<Item = (&'a str, Html)>) -> Html {
    html! { dl.facts { @for (label, value) in rows { @if !value.clone().into_string().is_empty() { dt { (label) } dd { (value) } } } } }
}

pub fn plain(text: impl AsRef<str>) -> Html {
    html! { (text::visible(text.as_ref())) }
}

pub fn older(query: &Query, next_cursor: Option<&str>) -> Html {
    html! { @if let Some(cursor) = next_cursor { p.pager { a.button href=(query.with("next_cursor", cursor)) { "Next page" } } } }
}

pub fn runs(runs: &[RunBrief]) -> Html {
    html! {
        ul.rows.card {
            @for run in runs {
                li id={ "run-" (run.run_id) } {
                    a.row href={ "/runs/" (run.run_id) } {
                        span.state { (state(run)) }
                        span.what { @if let Some(name) = &run.name { strong { (name) } " " } code { (run.command) } }
                        span.where { (run.target) }
                        span.number { (elapsed(run).unwrap_or_default()) }
                        span.number { (ago(run.created_at)) }
                    }
                }
            }
        }
    }
}
