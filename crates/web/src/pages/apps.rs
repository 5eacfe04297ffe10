//! Apps and their releases.

use jiff::Timestamp;
use maud::{Html, html};
use runward_core::{AppState, AppView, AppsRequest, Result, text};
use runward_daemon::Client;

use super::Query;
use super::parts::{OFTEN, ago, badge, empty, link, older, outside, words};

pub(super) async fn page(client: &Client, query: &Query) -> Result<Html> {
    let apps = client
        .apps(AppsRequest {
            app: None,
            releases: true,
            limit: Some(50),
            next_cursor: query.get("next_cursor"),
        })
        .await?;
    Ok(html! {
        div data-title="Apps" data-again=(2 * OFTEN) {
            div.heading { h1 { "Apps" } p.muted { (apps.previews.used) " of " (apps.previews.limit) " previews in use" } }
            @for one in &apps.items { (app(one)) }
            @if apps.items.is_empty() { (empty("No apps yet", "`runward deploy` in a project's folder gives it a preview, with no setup.")) }
            (older(query, apps.next_cursor.as_deref()))
        }
    })
}

fn app(app: &AppView) -> Html {
    let tone = match app.state {
        AppState::Live => "good",
        AppState::Changing => "busy",
        AppState::Failed => "bad",
        AppState::Expired | AppState::Deleted => "",
    };
    html! {
        section.card.pad.node id={ "app-" (app.app) "/" (app.environment) } {
            div.split {
                h2 { (app.app) " / " (app.environment) (badge(tone, &words(app.state))) span.tag { (words(app.class)) } }
                @if let Some(url) = &app.url { p { (outside(url)) } }
            }
            p.muted {
                "On " (app.targets.join(", ")) ", last changed by " (link(&app.run_id))
                @if let Some(end) = app.expires_at.filter(|_| app.state == AppState::Live) { ". Expires in " (text::until(Timestamp::now(), end)) }
            }
            @if !app.releases.is_empty() {
                table {
                    thead { tr { th { "Release" } th { "Commit" } th { "Made" } } }
                    tbody { @for release in &app.releases { tr {
                        td { span.id { (release.release) } @if app.release.as_ref() == Some(&release.release) { " " (badge("good", "live")) } }
                        td.id { (release.commit.as_deref().unwrap_or("–")) }
                        td { (ago(release.created_at)) }
                    } } }
                }
            }
        }
    }
}
