//! The overview: first what waits for a person.

use jiff::Timestamp;
use maud::{Html, html};
use runward_core::{Access, Grant, ListRequest, Result, State, Terms, Tier, limits, text};
use runward_daemon::Client;

use super::approval;
use super::parts::{self, OFTEN, empty, region};
use crate::door::Visitor;

/// The rest are listed, and shown whole on their own pages.
const SHOWN: usize = 5;

pub(super) async fn badge(client: &Client) -> Result<Html> {
    let waiting = client.overview(()).await?.counts.awaiting_approval;
    Ok(
        html! { span data-again=(2 * OFTEN) data-waiting=(waiting) { @if waiting > 0 { span.count aria-label={ (waiting) " waiting" } { (waiting) } } } },
    )
}

pub(super) async fn page(visitor: &Visitor) -> Result<Html> {
    let client = &visitor.client;
    let list = |state: &[State], limit| {
        client.list(ListRequest { state: state.into(), limit: Some(limit), ..ListRequest::default() })
    };
    let (overview, waiting, recent, grants, approvers) = tokio::try_join!(
        client.overview(()),
        list(&[State::AwaitingApproval], limits::PAGE_ITEMS),
        list(&State::ALL[State::OPEN.len()..], 6),
        client.grants(()),
        visitor.client.signers(),
    )?;
    let waiting: Vec<_> = waiting.items.into_iter().rev().collect();
    let (shown, listed) = waiting.split_at(waiting.len().min(SHOWN));
    let (counts, manages) = (overview.counts, visitor.identity.others == Access::Manage);
    let nodes: Vec<_> = overview.targets.iter().filter(|target| target.tier != Some(Tier::Sandbox)).collect();
    Ok(html! {
        div data-title="Overview" data-again=(OFTEN) {
            div.heading { h1 { "Overview" } p.muted { (overview.summary) } }
            section #approvals {
                h2 { "Waiting for approval" }
                @for run in shown { (region(&format!("approval-{}", run.run_id), &format!("/runs/{}/approval", run.run_id))) }
                @if !listed.is_empty() { (parts::runs(listed)) }
                @if waiting.is_empty() { (empty("Nothing needs you", "When policy asks about a run, it waits here for your signature.")) }
            }
            section #running {
                h2 { "Under way" @if counts.running + counts.queued > overview.running.len() { a href="/runs?state=unfinished" { "All " (counts.running + counts.queued) } } }
                @if overview.running.is_empty() {
                    (empty("Nothing is running", "Try `runward run -- echo hello`, or connect an agent with `runward mcp install claude`."))
                } @else { (parts::runs(&overview.running)) }
            }
            @if !recent.items.is_empty() { section #recent { h2 { "Finished" a href="/runs" { "All runs" } } (parts::runs(&recent.items)) } }
            @if !grants.items.is_empty() || (manages && !approvers.is_empty() && !nodes.is_empty()) {
                section #grants {
                    h2 { "Grants" }
                    div.card {
                        @for grant in &grants.items { (held(grant, manages)) }
                        @if manages && !approvers.is_empty() { (approval::new_grant(&nodes, &approvers)) }
                    }
                }
            }
        }
    })
}

fn held(Grant { signed, approver, used, .. }: &Grant, manages: bool) -> Html {
    let Terms { grant_id, target, commands, count, expires_at, .. } = &signed.terms;
    html! {
        form.grant id={ "grant-" (grant_id) } method="post" action="/act/revoke" {
            div {
                @for command in commands { code { (text::visible(command)) } " " }
                p.muted { "on " (target) ", by " (approver) ", for another " (text::until(Timestamp::now(), *expires_at)) "; used " (used) @if let Some(count) = count { " of " (count) } }
            }
            input type="hidden" name="id" value=(grant_id);
            @if manages { button { "Revoke" } }
        }
    }
}
