//! Fills in a request's defaults, and refuses what could not start.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use runward_core::text::clip;
use runward_core::{
    Budget, Caller, DelegateRequest, Delegation, Error, ErrorCode, Mode, Model, Result, Run, Tool,
};

use crate::bounds::Paths;
use crate::work::conversation_of;
use crate::{Program, Settings, microdollars, workers};

const SECONDS: u64 = 1800;
const IDLE_SECONDS: u64 = 600;
const STEPS: u32 = 100;

pub(crate) fn plan(
    settings: &Settings,
    caller: &Caller,
    request: &DelegateRequest,
    earlier: &[Run],
) -> Result<Delegation> {
    let last = earlier.iter().find_map(|run| run.action.delegation.as_deref());
    let name =
        request.worker.clone().or(last.map(|last| last.worker.name.clone())).or(settings.worker.clone());
    let name = name.map_or("opencode".into(), |name| name.trim().to_lowercase());
    let Program { program, arguments, env } = match settings.workers.get(&name) {
        Some(program) => program.clone(),
        None if workers::NAMES.contains(&&*name) => Program::default(),
        None => return Err(unknown_worker(&name, settings)),
    };
    let named =
        request.model.clone().or(last.map(|last| format!("{}/{}", last.model.provider, last.model.name)));
    let terms = terms(request, earlier);
    let bound = Ceiling(Caller::is_agent(&caller.label()));
    let mut model = model(settings, named.or(settings.model.clone()))?;
    model.steps = bound
        .of("steps", request.max_steps, last.map(|last| last.model.steps), settings.steps)?
        .unwrap_or(STEPS);
    model.tokens =
        bound.of("tokens", request.max_tokens, last.and_then(|last| last.model.tokens), settings.tokens)?;
    model.microdollars = bound.of(
        "cost",
        request.max_cost.map(microdollars),
        last.and_then(|last| last.model.microdollars),
        settings.microdollars,
    )?;
    if model.microdollars.is_some()
        && model.price.is_none()
        && !settings.providers[&model.provider].reports_cost
    {
        let name = format!("{}/{}", model.provider, model.name);
        let fix = format!(
            "Bound its tokens instead, or have a person add [prices.{name:?}] to the config, with input and output in dollars for a million tokens."
        );
        return Err(Error::new(
            ErrorCode::Config,
            format!("the price of {name} is unknown, so its cost cannot be bounded"),
            fix,
        ));
    }
    if !workers::of(&name).speaks(model.api) {
        let message = format!("{name} does not speak the API of {}", model.provider);
        return Err(Error::invalid(
            message,
            "Drop the worker to use opencode, or name a model of another provider.",
        ));
    }
    Paths::new(&terms.paths)?;
    let is_its =
        |run: &&Run| run.action.delegation.as_ref().is_some_and(|delegation| delegation.worker.name == name);
    Ok(Delegation {
        task: request.task.trim().into(),
        mode: terms.mode,
        conversation: earlier
            .iter()
            .filter(is_its)
            .find_map(|run| conversation_of(run).transpose())
            .transpose()?,
        worker: Tool { program: find(&name, program, caller)?, name },
        arguments,
        env,
        model,
        checks: terms.checks,
        tries: terms.tries,
        seconds: bound
            .of("time", request.timeout_seconds, last.map(|last| last.seconds), settings.timeout_seconds)?
            .unwrap_or(SECONDS),
        idle_seconds: request
            .idle_seconds
            .or(last.map(|last| last.idle_seconds))
            .or(settings.idle_seconds)
            .unwrap_or(IDLE_SECONDS),
        paths: terms.paths,
        diff_lines: terms.diff_lines,
    })
}

/// A credential is known to serve models if it has a preset, has a price, or serves the default model.
pub(crate) fn plan_budget(settings: &Settings, credentials: &[String]) -> Budget {
    let default_provider = settings.model.as_deref().and_then(|model| model.trim().split('/').next());
    let find_provider = |name: &String| {
        let prices: BTreeMap<_, _> = (settings.prices.iter())
            .filter_map(|(model, price)| {
                Some((model.strip_prefix(name)?.strip_prefix('/')?.to_owned(), *price))
            })
            .collect();
        let is_default = default_provider.is_some_and(|provider| provider.eq_ignore_ascii_case(name));
        (settings.providers.get(name)?.has_preset || is_default || !prices.is_empty())
            .then(|| (name.clone(), prices))
    };
    Budget {
        steps: settings.steps.unwrap_or(STEPS),
        tokens: settings.tokens,
        microdollars: settings.microdollars,
        providers: credentials.iter().filter_map(find_provider).collect(),
    }
}

struct Terms {
    mode: Mode,
    checks: Vec<String>,
    tries: u32,
    paths: Vec<String>,
    diff_lines: Option<u32>,
}

/// What a request leaves out stays as it was in its session, so that answering a question lifts no check.
fn terms(request: &DelegateRequest, earlier: &[Run]) -> Terms {
    let mut earlier = earlier.iter().filter_map(|run| run.action.delegation.as_deref()).peekable();
    let is_about_changes =
        !request.check.is_empty() || !request.paths.is_empty() || request.max_diff_lines.is_some();
    let mode = request
        .mode
        .or(earlier.peek().filter(|_| !is_about_changes).map(|last| last.mode))
        .unwrap_or_default();
    let last = earlier.find(|last| last.mode == mode);
    let list = |given: &[String], kept: Option<&Vec<String>>| match given {
        [] => kept.cloned().unwrap_or_default(),
        _ => given.iter().map(|text| text.trim().to_owned()).collect(),
    };
    Terms {
        mode,
        checks: list(&request.check, last.map(|last| &last.checks)),
        tries: request.tries.or(last.map(|last| last.tries)).unwrap_or(1),
        paths: list(&request.paths, last.map(|last| &last.paths)),
        diff_lines: request.max_diff_lines.or(last.and_then(|last| last.diff_lines)),
    }
}

/// Whether the operator's bounds are the most that the caller can ask for.
#[derive(Clone, Copy)]
struct Ceiling(bool);

impl Ceiling {
    fn of<T: PartialOrd>(
        self,
        what: &str,
        asked: Option<T>,
        kept: Option<T>,
        configured: Option<T>,
    ) -> Result<Option<T>> {
        if self.0 && configured.is_some() && asked > configured {
            return Err(Error::invalid(
                format!("that is more {what} than the operator allows a delegation"),
                "Leave it out, or ask for less.",
            ));
        }
        Ok(asked
            .or(kept.filter(|kept| !self.0 || configured.as_ref().is_none_or(|most| kept <= most)))
            .or(configured))
    }
}

fn unknown_worker(name: &str, settings: &Settings) -> Error {
    let own = settings.workers.keys().map(String::as_str).filter(|name| !workers::NAMES.contains(name));
    let known = workers::NAMES.into_iter().chain(own).collect::<Vec<_>>().join(", ");
    let fix = format!("Name one of: {known}. A person adds another as [workers.NAME] in the config.");
    Error::new(ErrorCode::NotFound, format!("there is no worker named {:?}", clip(name, 60)), fix)
}

fn model(settings: &Settings, typed: Option<String>) -> Result<Model> {
    let providers = match settings.providers.keys().map(String::as_str).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "A person adds a provider to the config, such as [credentials.openrouter], and stores its key with `runward secret set`.".into(),
        known => format!("The providers are the config's credentials: {known}."),
    };
    let fix = format!("Write it as provider/model, or set model under [delegate] in the config. {providers}");
    let typed = typed.ok_or_else(|| Error::invalid("no model is named", &fix))?;
    let is_plain = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || "/.:_-@+~".contains(character))
    };
    let Some((provider, name)) =
        typed.trim().split_once('/').filter(|(_, name)| is_plain(name) && !name.starts_with('-'))
    else {
        return Err(Error::invalid(format!("{:?} is not a provider and a model", clip(&typed, 100)), fix));
    };
    let Some((provider, about)) =
        settings.providers.iter().find(|(known, _)| known.eq_ignore_ascii_case(provider))
    else {
        return Err(Error::new(
            ErrorCode::NotFound,
            format!("there is no provider named {:?}", clip(provider, 60)),
            format!("The provider comes first, also where the model's own name has a slash. {providers}"),
        ));
    };
    let price = settings.prices.get(&format!("{provider}/{name}")).copied();
    Ok(Model {
        provider: provider.clone(),
        name: name.into(),
        api: about.api,
        price,
        steps: STEPS,
        tokens: None,
        microdollars: None,
    })
}

fn find(name: &str, program: Option<PathBuf>, caller: &Caller) -> Result<String> {
    let program = program.unwrap_or(name.into());
    let path = caller.variables.get("PATH").map_or("", String::as_str).split(':').map(Path::new);
    let is_program = |file: &PathBuf| {
        file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let found =
        path.map(|directory| directory.join(&program)).filter(|file| file.is_absolute()).find(is_program);
    found.and_then(|file| file.canonicalize().ok()?.into_os_string().into_string().ok()).ok_or_else(|| {
        let fix = format!(
            "{}If it is installed, a person gives its path as program under [workers.{name}] in the config, and further words as arguments.",
            workers::of(name).installation()
        );
        Error::new(
            ErrorCode::NotFound,
            format!("the worker's program {} is not found", program.display()),
            fix,
        )
    })
}
