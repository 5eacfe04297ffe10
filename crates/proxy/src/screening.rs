//! Decides which requests with a credential are requests to a model, and refuses those that would escape the budget.

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::Method;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use runward_core::{Api, Budget, ModelUse, Price, text};
use serde_json::{Map, Value};

use crate::model::BYTES;
use crate::server::{Body, passed, whole};
use crate::{Credential, Recorder};

const ANSWER_ENDPOINTS: [&str; 4] = ["/chat/completions", "/responses", "/responses/compact", "/messages"];
/// These report their usage too. A worker has no use for them.
const COMMAND_ENDPOINTS: [&str; 2] = ["/completions", "/embeddings"];
/// These would bring in other models, or an answer that is fetched apart from its request.
const STRIPPED_KEYS: [&str; 6] = ["models", "route", "preset", "plugins", "fallbacks", "background"];

type Reporter = Box<dyn FnOnce(ModelUse) + Send>;

/// Limits and counts a run's requests to models.
pub struct Tether {
    /// The models that the run may use.
    pub access: ModelAccess,
    /// Records a request that counts against the budget. It fails once the budget is exhausted.
    pub record: Recorder,
    /// Takes what each answer has used.
    pub report: Reporter,
}

/// The models that a run may use through one credential.
#[derive(Clone)]
pub enum ModelAccess {
    /// The model of this name, for a delegation's worker.
    Only(String),
    /// Any model within this budget, for an agent's command.
    Budgeted(Budget),
}

pub(crate) enum Screened {
    /// The request costs nothing, or its upstream is no model provider.
    Uncounted(Body),
    Counted {
        upstream_path: String,
        body: Bytes,
        price: Option<Price>,
    },
}

/// Returns the request to send upstream, or the reason to refuse it.
pub(crate) async fn screen(
    head: &Parts,
    path: &str,
    body: Incoming,
    access: &ModelAccess,
    credential: &Credential,
) -> Result<Screened, String> {
    match access {
        ModelAccess::Only(model) => screen_worker_request(head, path, body, model, credential).await,
        ModelAccess::Budgeted(budget) => screen_command_request(head, path, body, budget, credential).await,
    }
}

async fn screen_worker_request(
    head: &Parts,
    path: &str,
    body: Incoming,
    model: &str,
    credential: &Credential,
) -> Result<Screened, String> {
    // Clients differ on who adds `/v1`.
    let endpoint = path.strip_prefix("/v1").unwrap_or(path);
    if head.method != Method::POST || !ANSWER_ENDPOINTS.contains(&endpoint) {
        return Err(describe_refused_endpoint(head, path));
    }
    let (requested_model, request) = parse_request(&read_body(body).await?)?;
    if requested_model != model {
        return Err(format!("it asks for {:?}, and this run has {model}", text::clip(&requested_model, 100)));
    }
    let version =
        if credential.api == Api::Anthropic && !credential.url.ends_with("/v1") { "/v1" } else { "" };
    Ok(Screened::Counted {
        upstream_path: format!("{version}{endpoint}"),
        body: rewrite_request(request, path),
        price: None,
    })
}

/// A known provider gets only requests that are counted or free. For any other upstream, a request is counted if it
/// has the path and the body of a model request.
async fn screen_command_request(
    head: &Parts,
    path: &str,
    body: Incoming,
    budget: &Budget,
    credential: &Credential,
) -> Result<Screened, String> {
    let prices = budget.providers.get(&credential.name);
    let endpoint = path.strip_prefix("/v1").unwrap_or(path);
    let is_endpoint = |known: &&str| match prices {
        Some(_) => endpoint == *known,
        None => path.trim_end_matches('/').ends_with(known),
    };
    if head.method != Method::POST || !ANSWER_ENDPOINTS.iter().chain(&COMMAND_ENDPOINTS).any(is_endpoint) {
        let is_free = (head.method == Method::GET && endpoint.split('/').nth(1) == Some("models"))
            || endpoint == "/messages/count_tokens";
        return match prices.is_none() || is_free {
            true => Ok(Screened::Uncounted(passed(body))),
            false => Err(describe_refused_endpoint(head, path)),
        };
    }
    let body = read_body(body).await?;
    let (model, request) = match parse_request(&body) {
        Err(_) if prices.is_none() => return Ok(Screened::Uncounted(whole(body))),
        parsed => parsed?,
    };
    let price = prices.and_then(|prices| prices.get(&model)).copied();
    if budget.microdollars.is_some() && price.is_none() && !credential.reports_cost {
        let model = format!("{}/{}", credential.name, text::clip(&model, 100));
        return Err(format!("`max_cost` is set, and the config has no [prices.{model:?}]"));
    }
    Ok(Screened::Counted { upstream_path: path.into(), body: rewrite_request(request, path), price })
}

fn describe_refused_endpoint(head: &Parts, path: &str) -> String {
    format!("{} {} is no request for an answer of the model", head.method, text::clip(path, 100))
}

async fn read_body(body: Incoming) -> Result<Bytes, String> {
    let collected = Limited::new(body, BYTES).collect().await;
    collected.map(|body| body.to_bytes()).map_err(|_| format!("it is cut off, or over {} MiB", BYTES >> 20))
}

/// Returns the name of the requested model, and the request.
fn parse_request(body: &[u8]) -> Result<(String, Map<String, Value>), String> {
    let request: Map<_, _> = serde_json::from_slice(body).map_err(|_| "it is no JSON object")?;
    let model = request.get("model").and_then(Value::as_str).ok_or("it names no model")?;
    Ok((model.into(), request))
}

/// Removes the keys that escape the budget, and makes a stream of completions report its usage.
fn rewrite_request(mut request: Map<String, Value>, path: &str) -> Bytes {
    request.retain(|key, _| !STRIPPED_KEYS.contains(&key.as_str()));
    let is_streamed = request.get("stream").is_some_and(|stream| *stream != false);
    if is_streamed && path.trim_end_matches('/').ends_with("/completions") {
        request.insert("stream_options".into(), serde_json::json!({ "include_usage": true }));
    }
    Value::from(request).to_string().into()
}

/// Wraps `report` so that an answer without a cost of its own gets one from `price`.
pub(crate) fn add_cost(report: Reporter, price: Option<Price>) -> Reporter {
    Box::new(move |used| {
        let microdollars = used.microdollars.or_else(|| price.map(|price| price.compute_cost(&used)));
        report(ModelUse { microdollars, ..used });
    })
}
