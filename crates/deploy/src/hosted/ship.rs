//! Has a provider make a commit or an earlier deploy live, checks it, and takes it back if that fails.

use std::time::Duration;

use runward_core::text::{clip, duration};
use runward_core::{App, AppReport, Deployed, Error, ErrorCode, Health, Operation, Release, Result};

use super::{POLL, Printer, Progress, Provider, Remote, connect, health, smoke, status_of_health};
use crate::outcome::{failed, succeeded};
use crate::script::{BUILD_SECONDS, START_SECONDS};
use crate::values::Values;
use crate::words::Failure;
use crate::{Work, record};

/// In the journal: why a deploy could be neither followed nor cancelled.
const LOST: &str = "lost";

struct Shipment<'a> {
    work: Work<'a>,
    provider: Box<dyn Provider>,
    name: String,
    release: Release,
}

/// What is asked of the provider.
#[derive(Clone, Copy)]
enum Wish<'a> {
    Commit(&'a str),
    Earlier(&'a Remote),
}

pub(crate) async fn ship(work @ Work { run, stage, deployment }: Work<'_>, mut app: App) -> Result<Deployed> {
    let (release, old) =
        (work.release()?, deployment.replaces.as_ref().and_then(|id| app.release(id)).cloned());
    let (values, old_values) = (
        Values::whole(work, &release)?,
        old.as_ref().map(|old| Values::whole(work, old)).transpose()?.unwrap_or_default(),
    );
    let provider =
        connect(stage.ports(), deployment, run.id(), [values.hidden(), old_values.hidden()].concat()).await?;
    let shipment =
        Shipment { work, name: provider.api().hosted.provider.clone(), provider, release: release.clone() };
    let (provider, commit) = (&shipment.provider, release.commit.clone().unwrap_or_default());
    let before = stage.remember("live before", provider.live()).await?;
    let earlier = app.hosted_ids.get(&release.id).filter(|_| deployment.operation == Operation::Rollback);
    let earlier = earlier.map(|id| Remote { id: id.clone(), commit: commit.clone() });

    // Once it is being taken back, a restart must not go forward again.
    let forward = async {
        let attempt = async {
            stage.remember("variables", shipment.set_variables(&values, &old_values)).await?;
            shipment.make_live("switch", earlier.as_ref().map_or(Wish::Commit(&commit), Wish::Earlier)).await
        };
        Ok(match attempt.await.unwrap_or_else(|error| Err(Failure(error.message, error.fix))) {
            Ok((id, url)) => {
                let url = deployment.site.url.clone().or(url);
                (Some((id, url.clone())), shipment.check(url.as_deref()).await?)
            }
            Err(failure) => (None, Some(failure)),
        })
    };
    let (made_live, failure) = stage.remember("outcome", forward).await?;
    let Some(Failure(mut cause, fix)) = failure else {
        let (id, url) = made_live.unwrap_or_default();
        app.hosted_ids.insert(release.id.clone(), id);
        app.url = url;
        record::make_live(work, &mut app, &release)?;
        let report = AppReport { health: Some(Health::Healthy), ..work.report(&app) };
        return Ok(succeeded(work, report, provider.remark().into_iter().map(Into::into).collect()));
    };

    let mut undone = shipment.set_variables(&old_values, &values).await.map_err(|error| error.message);
    if let Some(why) = stage.read_journal::<String>(LOST)? {
        undone = Err(format!("its deploy may still become live, unchecked ({why})"));
    }
    let mut rolled_back = false;
    if made_live.is_some() && provider.has_one_address() {
        let back = match &before {
            Some(before) => shipment
                .make_live("switch back", Wish::Earlier(before))
                .await
                .unwrap_or_else(|error| Err(Failure(error.message, error.fix))),
            None => Err(Failure::new("nothing was live before it", "")),
        };
        match (back, &old) {
            (Ok((id, _)), Some(old))
                if app.hosted_ids.get(&old.id) == before.as_ref().map(|before| &before.id) =>
            {
                app.hosted_ids.insert(old.id.clone(), id);
                stage.ports().store.save_app(&app)?;
                rolled_back = true;
            }
            (Ok(_), _) => rolled_back = true,
            (Err(Failure(why, _)), _) => undone = Err(why),
        }
    }
    let health = match &old {
        Some(old) => Some(health(provider.api(), &old.recipe, app.url.as_deref()).await),
        None => None,
    };
    let mut result =
        failed(work, Failure(cause.clone(), fix), AppReport { health, rolled_back, ..work.report(&app) });
    if let Err(why) = undone {
        cause = format!(
            "The change of {} failed: {cause}. It could not be undone at {}: {why}.",
            deployment.name(),
            shipment.name
        );
        (result.summary, result.next) =
            (cause, "See there what is live, and deploy a commit that works.".into());
    }
    Ok(result)
}

impl Shipment<'_> {
    fn say(&self, line: &str) -> Result<()> {
        self.work
            .stage
            .print(format!("{}: {}\n", self.name, clip(&self.provider.api().masked(line), 300)).as_bytes())
    }

    /// Gives the provider `values`, and takes away those that only `old` has.
    async fn set_variables(&self, values: &Values, old: &Values) -> Result<()> {
        let there = self.provider.variables().await?;
        for (name, value) in
            values.all.iter().filter(|(name, value)| there.get(*name).and_then(Option::as_ref) != Some(value))
        {
            self.provider.set(name, Some(value)).await?;
        }
        for name in old.all.keys().filter(|name| !values.all.contains_key(*name) && there.contains_key(*name))
        {
            self.provider.set(name, None).await?;
        }
        Ok(())
    }

    /// Asks once, however often this is gone through: what an earlier attempt may have started is looked for first.
    async fn start(&self, step: &str, wish: Wish<'_>) -> Result<String> {
        let (stage, key) = (self.work.stage, format!("newest before {step}"));
        let was_tried = stage.read_journal::<Option<String>>(&key)?.is_some();
        let newest = stage
            .remember(&key, async {
                Ok(self.provider.recent().await?.first().map(|remote| remote.id.clone()))
            })
            .await?;
        let commit = match wish {
            Wish::Commit(commit) => commit,
            Wish::Earlier(remote) => &remote.commit,
        };
        let look = async || {
            let mut since = self
                .provider
                .recent()
                .await?
                .into_iter()
                .take_while(|remote| Some(&remote.id) != newest.as_ref());
            Ok::<_, Error>(since.find(|remote| remote.commit == *commit).map(|remote| remote.id))
        };
        if was_tried && let Some(id) = look().await? {
            return Ok(id);
        }
        let answer = match wish {
            Wish::Commit(commit) => self.provider.deploy(commit).await,
            Wish::Earlier(remote) => self.provider.roll_back(&remote.id).await,
        };
        // Without an id it is queued. After an error it may have started all the same.
        for _ in 0..if answer.is_ok() { BUILD_SECONDS / POLL.as_secs() } else { 1 } {
            match &answer {
                Ok(Some(id)) => return Ok(id.clone()),
                Err(error) if !error.retryable => break,
                _ => {}
            }
            if let Some(id) = look().await? {
                return Ok(id);
            }
            stage.ports().clock.sleep(POLL).await;
        }
        Err(answer.err().unwrap_or(Error::new(
            ErrorCode::Conflict,
            format!("{} has queued it, and not started it", self.name),
            "See there what holds it up.",
        )))
    }

    /// The deploy's id and URL once it is live.
    async fn make_live(
        &self,
        step: &str,
        wish: Wish<'_>,
    ) -> Result<Result<(String, Option<String>), Failure>> {
        let (stage, clock, is_undoing) = (self.work.stage, &self.work.stage.ports().clock, step != "switch");
        if stage.is_stopping() && !is_undoing && stage.read_journal::<String>(step)?.is_none() {
            return Ok(Err(Failure::stopped()));
        }
        let (id, began) = (stage.remember(step, self.start(step, wish)).await?, clock.now());
        let patience = Duration::from_secs(self.release.recipe.build_seconds.unwrap_or(BUILD_SECONDS));
        let (mut printer, mut said, mut pause, mut cancelled) =
            (Printer::default(), String::new(), POLL / 16, None);
        let end = loop {
            let progress = self.provider.progress(&id).await;
            if let (Wish::Commit(_), Ok(lines)) = (wish, self.provider.build_log(&id, &printer.since).await) {
                printer.print(self.work, self.provider.api(), lines)?;
            }
            let status = match progress {
                Ok(Progress::Live(url)) => break Ok((id, url)),
                Ok(Progress::Failed(why)) => {
                    let cause =
                        format!("{} reports {}", self.name, clip(&self.provider.api().masked(&why), 200));
                    break Err(cancelled.unwrap_or(Failure::new(
                        cause,
                        "This run's output has its build log. Mend the cause, push, and deploy again.",
                    )));
                }
                Ok(Progress::Going(status)) => status,
                Err(error) if error.retryable => error.message,
                Err(error) if self.provider.cancel(&id).await.is_ok() => return Err(error),
                Err(error) => {
                    return stage.remember(LOST, async { Ok(error.message.clone()) }).await.and(Err(error));
                }
            };
            if std::mem::replace(&mut said, status) != said {
                self.say(&said)?;
            }
            let elapsed = began.duration_until(clock.now()).unsigned_abs();
            if elapsed > patience + Duration::from_secs(60) {
                stage.remember(LOST, async { Ok("it does not end".to_owned()) }).await?;
                break Err(Failure::new(
                    format!("{} has neither finished nor cancelled it", self.name),
                    "See there what becomes of it.",
                ));
            }
            // It may be too late for that, so its end is still waited for.
            if cancelled.is_none() && !is_undoing && (stage.is_stopping() || elapsed > patience) {
                drop(self.provider.cancel(&id).await);
                let late = || {
                    Failure::new(
                        format!("it was not live within {}", duration(patience)),
                        "If it needs longer, set build_timeout under [app].",
                    )
                };
                cancelled = Some(if stage.is_stopping() { Failure::stopped() } else { late() });
            }
            pause = POLL.min(pause * 2);
            clock.sleep(pause).await;
        };
        stage.attest(step, &self.name, end.is_ok())?;
        Ok(end)
    }

    /// A service without a URL is taken at the provider's word.
    async fn check(&self, url: Option<&str>) -> Result<Option<Failure>> {
        let (Some(url), recipe, stage) = (url, &self.release.recipe, self.work.stage) else {
            return Ok(None);
        };
        let (api, began) = (self.provider.api(), stage.ports().clock.now());
        self.say("it is live, and being checked")?;
        let failure = loop {
            let is_late = began.duration_until(stage.ports().clock.now()).as_secs().unsigned_abs()
                >= recipe.start_seconds.unwrap_or(START_SECONDS);
            match status_of_health(api, recipe, url).await {
                Ok(()) => break smoke(api, recipe, url).await,
                Err(_) if stage.is_stopping() => break Some(Failure::stopped()),
                Err(status) if is_late => break Some(Failure::of_health(recipe, &status)),
                Err(_) => stage.ports().clock.sleep(POLL / 2).await,
            }
        };
        stage.attest("check", &self.name, failure.is_none()).map(|()| failure)
    }
}
