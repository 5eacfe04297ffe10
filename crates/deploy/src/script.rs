//! Sends the script of `src/node` on an errand, and reads what it tells. All of that is the target's word.

use runward_core::quote::{self, word};
use runward_core::text::clip;
use runward_core::{Errand, Health, Host, Release, Result, Returned};

use crate::Work;
use crate::values::{self, Values};

const SCRIPT: &str = concat!(
    include_str!("node/instance.sh"),
    include_str!("node/probe.sh"),
    include_str!("node/release.sh"),
    include_str!("node/switch.sh"),
    include_str!("node/look.sh"),
);
pub(crate) const START_SECONDS: u64 = 120;
pub(crate) const BUILD_SECONDS: u64 = 1800;
pub(crate) const USUAL_PORT: u16 = 8080;

/// A function of the script with its arguments, and the variables that it reads.
#[derive(Default)]
pub(crate) struct Call {
    pub words: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    pub errand: Errand,
}

#[derive(Clone)]
pub(crate) struct Told(pub Returned);

fn assignments(variables: &[(&str, String)]) -> String {
    variables.iter().map(|(name, value)| format!("_{name}={} ", word(value))).collect()
}

/// A variable that the script takes for true.
pub(crate) fn flag(is_set: bool) -> String {
    if is_set { "1" } else { "" }.into()
}

impl Call {
    /// `name` is the step's in the evidence.
    pub fn new(name: &str, words: impl IntoIterator<Item = impl ToString>) -> Self {
        let errand = Errand { name: name.into(), ..Errand::default() };
        Self {
            words: words.into_iter().map(|word| word.to_string()).collect(),
            variables: Vec::new(),
            errand,
        }
    }

    /// With the settings and the values of a release.
    pub fn of(mut self, work: Work<'_>, release: &Release) -> Result<Self> {
        let (recipe, site, text) = (&release.recipe, &work.deployment.site, |text: &Option<String>| {
            text.clone().unwrap_or_default()
        });
        let host = site.url.as_deref().and_then(|url| url.split('/').nth(2));
        let settings = assignments(&[
            ("release", release.id.to_string()),
            ("build", text(&recipe.build)),
            ("start", text(&recipe.start)),
            ("static", text(&recipe.directory)),
            ("dockerfile", text(&recipe.dockerfile)),
            (
                "image",
                format!("runward-{}-{}:{}", work.deployment.app, work.deployment.environment, release.id),
            ),
            ("inner", recipe.port.unwrap_or(USUAL_PORT).to_string()),
            ("usual", recipe.port.map(|port| port.to_string()).unwrap_or_default()),
            ("names", values::names(release, site).join(" ")),
            ("health", recipe.health.clone().unwrap_or("/".into())),
            ("tolerant", flag(recipe.health.is_none() && recipe.directory.is_none())),
            ("smoke", recipe.smoke.iter().map(|check| word(check)).collect::<Vec<_>>().join(" ")),
            ("host", host.unwrap_or_default().into()),
        ]);
        self.variables.extend([
            ("settings", settings),
            ("patience", recipe.start_seconds.unwrap_or(START_SECONDS).to_string()),
        ]);
        self.errand.secrets = Values::whole(work, release)?.for_script();
        Ok(self)
    }

    /// It puts things back in order, and so runs although the run is being stopped.
    pub fn undoing(mut self) -> Self {
        self.errand.is_undoing = true;
        self
    }

    pub async fn send(self, Work { run, stage, deployment }: Work<'_>, host: &Host) -> Result<Told> {
        let usual = [
            ("script", runward_core::quote::bare_script(SCRIPT)),
            ("target", host.target.name.clone()),
            ("patience", START_SECONDS.to_string()),
        ];
        // Braces make a script that is cut off a syntax error, and keep what it starts from reading the rest.
        let stdin = format!(
            "{{\n{}{}\neval \"$_script\"\nenter {}\n{}\n}} </dev/null\n",
            assignments(&usual),
            assignments(&self.variables),
            deployment.directory(),
            quote::line(&self.words)
        );
        stage
            .send(run, host, Errand { line: "exec sh".into(), stdin: stdin.into(), ..self.errand })
            .await
            .map(Told)
    }
}

impl Told {
    /// Of a target that could not be asked.
    pub fn nothing(why: String) -> Self {
        Self(Returned { exit: Some(Err(why)), ..Returned::default() })
    }

    /// What follows `key` in each fact that starts with it.
    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        let facts = self.0.facts.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
        facts.filter(move |(first, _)| *first == key).map(|(_, rest)| rest)
    }

    pub fn has(&self, key: &'static str) -> bool {
        self.all(key).next().is_some()
    }

    pub fn word(&self, key: &'static str) -> Option<String> {
        Some(clip(self.all(key).last()?.split(' ').next()?, 100))
    }

    pub fn number<T: std::str::FromStr>(&self, key: &'static str) -> Option<T> {
        self.word(key)?.parse().ok()
    }

    pub fn health(&self) -> Health {
        match self.word("health").as_deref() {
            Some("healthy") => Health::Healthy,
            Some("unhealthy") => Health::Unhealthy,
            _ if self.is_cut_short() => Health::Unknown,
            _ => Health::Stopped,
        }
    }

    /// Whether it has not run to its own end.
    pub fn is_cut_short(&self) -> bool {
        !matches!(self.0.exit, Some(Ok(0 | 1)))
    }
}
