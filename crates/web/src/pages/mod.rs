//! The dashboard's pages. Each address gives the same empty frame, whose script fetches `/view` and that address with
//! the login. A view says when to ask again, and may hold regions that are fetched by themselves.

mod approval;
mod apps;
mod changes;
mod evidence;
mod frame;
mod home;
mod log;
mod nodes;
mod parts;
mod plots;
mod run;
mod runs;
mod terminal;

use maud::{Html, html};
use runward_core::{Error, ErrorCode};

use crate::door::Visitor;
use crate::reply::{self, HTML, Response};

/// The fields of a query or a form.
#[derive(Clone, Default)]
pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub fn of(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub fn exact(&self, name: &str) -> String {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone()).unwrap_or_default()
    }

    pub fn text(&self, name: &str) -> String {
        self.exact(name).trim().into()
    }

    /// An empty field is as good as none.
    pub fn get(&self, name: &str) -> Option<String> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    /// `?` and these fields, with `name` set.
    fn with(&self, name: &str, value: &str) -> String {
        let others = self.0.iter().filter(|(key, value)| key != name && key != "seen" && !value.is_empty());
        format!(
            "?{}",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(others)
                .append_pair(name, value)
                .finish()
        )
    }
}

/// What needs no login, since it holds no data.
pub(crate) fn public(path: &str, home: Option<&str>) -> Option<Response> {
    Some(match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["app.js"] => reply::ok("text/javascript; charset=utf-8", include_str!("../../assets/app.js")),
        ["style.css"] => reply::ok("text/css; charset=utf-8", include_str!("../../assets/style.css")),
        ["icon.svg" | "favicon.ico"] => reply::ok("image/svg+xml", include_str!("../../assets/icon.svg")),
        [section @ ("" | "runs" | "nodes" | "apps" | "evidence")] | [section @ "runs", _] => {
            reply::ok(HTML, frame::frame(section, home).into_string())
        }
        _ => return None,
    })
}

pub(crate) async fn view(visitor: &Visitor, page: &[&str], query: &Query) -> Html {
    let client = &visitor.client;
    let view = match *page {
        [""] => home::page(visitor).await,
        ["waiting"] => home::badge(client).await,
        ["caller"] => Ok(html! { div { (visitor.identity.caller) } }),
        ["runs"] => runs::page(client, query).await,
        ["runs", id] => run::page(client, id, query).await,
        ["runs", id, "approval"] => approval::region(visitor, id).await,
        ["runs", id, "changes"] => changes::region(client, id, query).await,
        ["runs", id, "plots"] => plots::region(client, id, query).await,
        ["runs", id, "search"] => log::matches(client, id, query).await,
        ["runs", id, "timeline"] => evidence::timeline(client, id, query).await,
        ["nodes"] => nodes::page(client).await,
        ["apps"] => apps::page(client, query).await,
        ["evidence"] => evidence::page(client, query).await,
        ["evidence", "verdict"] => evidence::verdict(client).await,
        _ => Err(Error::new(ErrorCode::NotFound, "there is no such page", "Start from the overview.")),
    };
    view.unwrap_or_else(|error| html! { div data-again=[(error.retryable || error.code == ErrorCode::Config).then_some(3000)] { (parts::problem(&error)) } })
}
