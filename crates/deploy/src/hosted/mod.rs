//! Apps at hosting providers, which build a commit themselves.

mod api;
mod render;
mod ship;
mod vercel;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use runward_core::text::{clean, clip};
use runward_core::{
    App, Class, Deployment, Error, ErrorCode, Health, Id, Operation, Ports, PostView, Recipe, Release,
    Result, Secret,
};
use serde::{Deserialize, Serialize};

use self::api::Api;
pub(crate) use self::ship::ship;
use crate::Work;
use crate::look::{FOLLOW, Findings};
use crate::values::{self, Values};
use crate::words::Failure;

const POLL: Duration = Duration::from_secs(2);

/// A provider's deploy.
#[derive(Clone, Serialize, Deserialize)]
struct Remote {
    id: String,
    commit: String,
}

enum Progress {
    Going(String),
    /// With its URL, if it has one.
    Live(Option<String>),
    Failed(String),
}

struct Line {
    /// Its time, as the provider takes it back.
    at: String,
    id: String,
    text: String,
}

/// One service of a provider.
#[async_trait]
trait Provider: Send + Sync {
    fn api(&self) -> &Api;

    /// What a person should know of its settings.
    fn remark(&self) -> Option<&'static str> {
        None
    }

    /// False if each deploy has a URL of its own, so that none replaces another.
    fn has_one_address(&self) -> bool {
        true
    }

    /// With their values, if it tells them. Those are masked from then on, whoever has set them.
    async fn variables(&self) -> Result<BTreeMap<String, Option<String>>>;

    /// Sets a variable, or removes it.
    async fn set(&self, name: &str, value: Option<&str>) -> Result<()>;

    /// Its last deploys, newest first.
    async fn recent(&self) -> Result<Vec<Remote>>;

    async fn live(&self) -> Result<Option<Remote>>;

    /// The id to follow, if it tells that.
    async fn deploy(&self, commit: &str) -> Result<Option<String>>;

    /// Likewise.
    async fn roll_back(&self, id: &str) -> Result<Option<String>>;

    async fn progress(&self, id: &str) -> Result<Progress>;

    async fn cancel(&self, id: &str) -> Result<()>;

    /// `since` is a [`Line::at`], or empty. Lines of that very time may come again.
    async fn build_log(&self, id: &str, since: &str) -> Result<Vec<Line>>;

    async fn runtime_log(&self, id: &str, since: &str, most: usize) -> Result<Vec<Line>>;
}

/// The key is lent to `borrower`.
async fn connect(
    ports: &Ports,
    deployment: &Deployment,
    borrower: &Id,
    hidden: Vec<Secret>,
) -> Result<Box<dyn Provider>> {
    let hosted = deployment
        .site
        .hosted
        .clone()
        .ok_or_else(|| Error::invalid("the app is at no provider", "Request it anew."))?;
    let (key, is_render) =
        (values::secrets(ports)?.lend(borrower, &hosted.key)?, hosted.provider == "render");
    let api = Api::new(hosted, key, hidden);
    Ok(if is_render {
        Box::new(render::Render::find(api).await?)
    } else {
        Box::new(vercel::Vercel::find(api, deployment.class == Class::Production).await?)
    })
}

/// Also shows that the key works and the service exists.
pub(crate) async fn variable_names(ports: &Ports, deployment: &Deployment) -> Result<Vec<String>> {
    struct Loan<'a>(&'a Ports, Id);
    impl Drop for Loan<'_> {
        fn drop(&mut self) {
            self.0.secrets.iter().for_each(|secrets| secrets.release(&self.1));
        }
    }
    let loan = Loan(ports, Id::random()?);
    let ask = async { connect(ports, deployment, &loan.1, Vec::new()).await?.variables().await };
    let late = |_| {
        Err(Error::new(
            ErrorCode::Unreachable,
            "the provider has not answered in 20 seconds, or its rate limit is reached",
            "Try again later.",
        ))
    };
    Ok(tokio::time::timeout(Duration::from_secs(20), ask).await.unwrap_or_else(late)?.into_keys().collect())
}

/// Prints each of a log's lines once.
#[derive(Default)]
struct Printer {
    since: String,
    seen: HashSet<(String, String)>,
}

impl Printer {
    fn print(&mut self, work: Work<'_>, api: &Api, lines: Vec<Line>) -> Result<()> {
        let mut text = String::new();
        for line in lines {
            if line.at != self.since {
                self.seen.retain(|(at, _)| *at == line.at);
            }
            if self.seen.insert((line.at.clone(), line.id + &line.text)) {
                text += &format!("{}\n", api.masked(&clean(line.text.as_bytes())).trim_end());
            }
            self.since = line.at;
        }
        work.stage.print(text.as_bytes())
    }
}

async fn status_of_health(api: &Api, recipe: &Recipe, url: &str) -> Result<(), String> {
    let status = api.status_of(&format!("{url}{}", recipe.health.as_deref().unwrap_or("/"))).await;
    if status.starts_with(['2', '3']) || (recipe.health.is_none() && status.starts_with('4')) {
        Ok(())
    } else {
        Err(status)
    }
}

async fn smoke(api: &Api, recipe: &Recipe, url: &str) -> Option<Failure> {
    for path in recipe.smoke.iter().filter(|check| Recipe::is_path(check)) {
        let status = api.status_of(&format!("{url}{path}")).await;
        if !status.starts_with(['2', '3']) {
            return Some(Failure::of_smoke(path, &status));
        }
    }
    None
}

async fn health(api: &Api, recipe: &Recipe, url: Option<&str>) -> Health {
    match url {
        Some(url) if status_of_health(api, recipe, url).await.is_ok() => Health::Healthy,
        Some(_) => Health::Unhealthy,
        None => Health::Unknown,
    }
}

pub(crate) async fn inspect(work: Work<'_>, app: &App, live: &Release) -> Result<Findings> {
    let values = Values::whole(work, live)?;
    let provider = connect(work.stage.ports(), work.deployment, work.run.id(), values.hidden()).await?;
    let (api, mut found) = (provider.api(), Findings::default());
    let (name, there, variables) =
        (&api.hosted.provider, provider.live().await?, provider.variables().await?);
    let is_ours =
        !provider.has_one_address() || there.as_ref().map(|there| &there.id) == app.hosted_ids.get(&live.id);
    found.drift.extend((!is_ours).then(|| match there {
        Some(Remote { id, commit }) => {
            format!("{name}: its deploy {}, of commit {}, is live there", clip(&id, 60), clip(&commit, 40))
        }
        None => format!("{name}: no deploy is live there"),
    }));
    for (variable, value) in &values.all {
        let word = variables.get(variable).map_or(Some("is gone"), |there| {
            there.as_ref().filter(|there| *there != value).map(|_| crate::differences::OTHER_VALUE)
        });
        found.drift.extend(word.map(|word| format!("{name}: variable {variable} {word}")));
    }
    if let Some(url) = app.url.as_deref().filter(|_| work.deployment.operation == Operation::Verify) {
        found.failures.extend(smoke(api, &live.recipe, url).await);
    }
    let (health, release) =
        (health(api, &live.recipe, app.url.as_deref()).await, is_ours.then(|| live.id.to_string()));
    found.targets.push(PostView { target: name.clone(), url: app.url.clone(), release, health, restarts: 0 });
    Ok(Findings { variables: variables.into_keys().collect(), ..found })
}

pub(crate) async fn logs(
    work @ Work { run, stage, deployment }: Work<'_>,
    app: &App,
    lines: usize,
    follow: bool,
) -> Result<()> {
    let mut hidden = Vec::new();
    for release in &app.releases {
        hidden.extend(Values::whole(work, release).map(|values| values.hidden()).unwrap_or_default());
    }
    let provider = connect(stage.ports(), deployment, run.id(), hidden).await?;
    provider.variables().await?;
    let own = app.live.as_ref().and_then(|live| app.hosted_ids.get(live)).cloned();
    let (id, mut printer) =
        (provider.live().await?.map(|live| live.id).or(own).unwrap_or_default(), Printer::default());
    let print = async {
        for most in std::iter::once(lines).chain(std::iter::repeat(10_000)) {
            let lines = provider.runtime_log(&id, &printer.since, most).await?;
            printer.print(work, provider.api(), lines)?;
            if !follow {
                break;
            }
            stage.ports().clock.sleep(POLL).await;
        }
        Ok(())
    };
    tokio::select! {
        printed = print => printed,
        () = stage.stopping() => Ok(()),
        () = stage.ports().clock.sleep(FOLLOW) => Ok(()),
    }
}
