//! The evidence log, whether it verifies, and one run's part of it as a timeline.

use maud::{Html, html};
use runward_core::{Entry, EvidenceRequest, PageRequest, Result, text};
use runward_daemon::Client;

use super::Query;
use super::parts::{OFTEN, ago, badge, empty, link, older, region};

const PAGE: usize = 100;

pub(super) async fn page(client: &Client, query: &Query) -> Result<Html> {
    let page = PageRequest { limit: Some(PAGE), next_cursor: query.get("next_cursor") };
    let entries = client.evidence(EvidenceRequest { run_id: query.get("run_id"), page }).await?;
    Ok(html! {
        div data-title="Evidence" {
            div.heading { h1 { "Evidence" } p.muted { "Each entry is chained to the one before, and the end is signed." } }
            (region("verdict", "/evidence/verdict"))
            @if entries.items.is_empty() { (empty("No evidence yet", "Each request, verdict, approval and result will be recorded here.")) } @else {
                div.card.scroll tabindex="0" { table {
                    thead { tr { th { "#" } th { "When" } th { "Run" } th { "Event" } th { "Detail" } } }
                    tbody { @for Entry { sequence, evidence, .. } in &entries.items {
                        @let (event, detail) = evidence.event.tell();
                        tr {
                            td.muted { (sequence) }
                            td { (ago(evidence.at)) }
                            td { @if let Some(run) = &evidence.run_id { (link(run)) } }
                            td { (event.replace('_', " ")) }
                            td.detail { (text::clip(&detail, 300)) }
                        }
                    } }
                } }
            }
            (older(query, entries.next_cursor.as_deref()))
        }
    })
}

pub(super) async fn verdict(client: &Client) -> Result<Html> {
    let verified = client.verify(()).await?;
    let mark = if verified.intact { badge("good", "verifies") } else { badge("bad", "does not verify") };
    Ok(html! { div { p.card.pad.summary { (mark) " " (text::visible(&verified.describe())) } } })
}

pub(super) async fn timeline(client: &Client, id: &str, query: &Query) -> Result<Html> {
    let page = PageRequest { limit: Some(PAGE), next_cursor: None };
    let entries = client.evidence(EvidenceRequest { run_id: Some(id.into()), page }).await?;
    Ok(html! {
        div.card.pad data-again=[query.get("live").map(|_| OFTEN)] {
            @if let Some(cursor) = &entries.next_cursor { p { a href={ "/evidence?run_id=" (id) "&next_cursor=" (cursor) } { "Earlier entries" } } }
            ol.timeline { @for Entry { evidence, .. } in entries.items.iter().rev() {
                @let (event, detail) = evidence.event.tell();
                li { div.split { strong { (event.replace('_', " ")) } span.muted { (ago(evidence.at)) } } p.muted { (text::clip(&detail, 120)) } }
            } }
        }
    })
}
