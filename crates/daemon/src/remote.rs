//! Both ends of a call to a shared server: an [`Envelope`] is posted to `/api`, and a [`Relayed`] comes back.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Request, StatusCode, Uri, header};
use hyper_tls::HttpsConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use runward_core::{Error, ErrorCode, Interface, Result, text};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Client;

/// The pauses before each further try, which outlast a restart of the server.
const PAUSES: [u64; 5] = [100, 300, 600, 1000, 2000];

/// Far above any wait, since hashing a large push comes before its answer.
const ANSWER: Duration = Duration::from_secs(900);

/// The address of a server: a scheme, a host and a port, and nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(String);

/// Whether this host of a URL is the machine itself.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Origin {
    /// Reads a URL as people paste it. Plain HTTP is only for loopback.
    pub fn parse(typed: &str) -> Result<Self> {
        let unfit = |cause| {
            Error::invalid(
                format!("the server's URL {cause}"),
                "Write it like https://runward.example.org:8443.",
            )
        };
        let url: Uri = typed.trim().to_lowercase().parse().map_err(|_| unfit("cannot be read"))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(unfit("does not start with https://"));
        };
        if authority.as_str().contains('@')
            || url.query().is_some()
            || !["", "/mcp"].contains(&url.path().trim_end_matches('/'))
        {
            return Err(unfit("has more than a host and a port"));
        }
        if scheme == "http" && !is_loopback(authority.host()) {
            return Err(unfit(
                "is plain HTTP to another machine, where anyone on the way could read a token",
            ));
        }
        let usual = if scheme == "http" { ":80" } else { ":443" };
        Ok(Self(format!("{scheme}://{}", authority.as_str().trim_end_matches(usual))))
    }

    /// As a browser sends it in `Origin`.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone)]
pub(crate) struct Remote {
    pub origin: Origin,
    http: Http,
}

/// Setting TLS up reads every authority's certificate, which takes longer than a whole call.
#[derive(Clone)]
enum Http {
    Plain(legacy::Client<HttpConnector, Full<Bytes>>),
    Secure(legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>),
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    interface: Interface,
    directory: Option<String>,
    #[serde(borrow)]
    call: &'a RawValue,
}

/// The answer to a call that has come over HTTP.
#[derive(Serialize, Deserialize)]
pub struct Relayed {
    done: Box<RawValue>,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Refusal {
    error: Error,
}

impl Remote {
    pub fn new(origin: Origin) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(Duration::from_secs(10)));
        tcp.set_keepalive(Some(Duration::from_secs(15)));
        tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
        let builder = legacy::Client::builder(TokioExecutor::new());
        if origin.0.starts_with("http:") {
            return Ok(Self { origin, http: Http::Plain(builder.build(tcp)) });
        }
        let tls = hyper_tls::native_tls::TlsConnector::new().map_err(|error| {
            Error::new(ErrorCode::Config, format!("cannot set up TLS: {error}"), "Check SSL_CERT_FILE.")
        })?;
        Ok(Self { origin, http: Http::Secure(builder.build((tcp, tls.into()).into())) })
    }

    pub async fn call(&self, client: &Client, call: &RawValue) -> Result<Box<RawValue>> {
        let envelope =
            Envelope { interface: client.caller.interface, directory: client.caller.directory.clone(), call };
        let body = Bytes::from(serde_json::to_vec(&envelope).map_err(|error| self.silent(&error))?);
        let mut pauses = PAUSES.into_iter();
        let Relayed { done, warnings } = loop {
            match (self.post(client.token.as_deref().unwrap_or_default(), body.clone()).await, pauses.next())
            {
                (Err(error), Some(pause)) if error.code == ErrorCode::Daemon => {
                    tokio::time::sleep(Duration::from_millis(pause)).await
                }
                (answer, _) => break answer?,
            }
        };
        client.warn.iter().for_each(|warn| warnings.iter().cloned().for_each(&**warn));
        Ok(done)
    }

    async fn post(&self, token: &str, body: Bytes) -> Result<Relayed> {
        let request = Request::post(format!("{}/api", self.origin.0))
            .header(header::AUTHORIZATION, format!("Bearer {}", token.trim()))
            .header(header::CONTENT_TYPE, "application/json")
            .body(Full::new(body))
            .map_err(|_| {
                Error::new(
                    ErrorCode::Unauthorized,
                    "RUNWARD_TOKEN holds more than a token",
                    "Set it to the one line that `runward token add` printed.",
                )
            })?;
        let response = match &self.http {
            Http::Plain(http) => http.request(request),
            Http::Secure(http) => http.request(request),
        };
        let response = tokio::time::timeout(ANSWER, response).await;
        let response = response
            .map_err(|error| Error { code: ErrorCode::Unreachable, ..self.silent(&error) })?
            .map_err(|error| self.silent(&error))?;
        let status = response.status();
        let body = response.into_body().collect().await.map_err(|error| self.silent(&error))?.to_bytes();
        match serde_json::from_slice(&body) {
            Ok(relayed) if status == StatusCode::OK => Ok(relayed),
            _ => Err(serde_json::from_slice(&body).map_or_else(
                |_| {
                    self.silent(&std::io::Error::other(format!(
                        "it has answered {status}, and not as runward does"
                    )))
                },
                |Refusal { error }| error,
            )),
        }
    }

    fn silent(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let causes = || std::iter::successors(Some(error), |error| error.source());
        let tls = causes().find(|cause| cause.is::<hyper_tls::native_tls::Error>()).map(ToString::to_string);
        let told = tls.unwrap_or_else(|| causes().last().unwrap_or(error).to_string());
        let (code, cause, fix) = match told.split_once("certificate verify failed") {
            Some((_, rest)) => {
                let why = rest.rsplit_once('(').map_or("", |(_, why)| why.trim_end_matches(')'));
                let fix = "Check the name in RUNWARD_URL. For a certificate of your own, set SSL_CERT_FILE to that of its authority.";
                (ErrorCode::Config, format!("certificate verify failed: {why}"), fix)
            }
            None if told.contains("wrong version number") => (
                ErrorCode::Config,
                "it does not speak TLS".into(),
                "Check the scheme and the port in RUNWARD_URL.",
            ),
            None => (
                ErrorCode::Daemon,
                told,
                "Check RUNWARD_URL, also whether it needs https://, and that `runward serve` is running there. Runs go on meanwhile.",
            ),
        };
        Error::new(code, format!("cannot reach {}: {}", self.origin.0, text::clip(&cause, 300)), fix)
    }
}

pub(crate) fn mismatch(error: &serde_json::Error) -> Error {
    Error::invalid(
        format!("client and server do not understand each other: {error}"),
        "Use the same version of runward on both.",
    )
}

impl Client {
    /// Makes the call that another machine's client has posted, under this one's token.
    pub async fn relay(mut self, posted: &[u8]) -> Result<Relayed> {
        let Envelope { interface, directory, call } =
            serde_json::from_slice(posted).map_err(|error| mismatch(&error))?;
        (self.caller.interface, self.caller.directory) = (interface, directory);
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let heard = warnings.clone();
        self.warn = Some(Arc::new(move |warning| heard.lock().push(warning)));
        let done = self.call(serde_json::from_str(call.get()).map_err(|error| mismatch(&error))?).await?;
        Ok(Relayed { done, warnings: warnings.lock().clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::Origin;

    #[test]
    fn a_url_is_read_as_people_paste_it_and_plain_http_stays_on_this_machine() {
        for (typed, expected) in [
            (" HTTPS://Team.example:443/mcp/\r", Some("https://team.example")),
            ("http://[::1]:8080/", Some("http://[::1]:8080")),
            ("http://localhost:7", Some("http://localhost:7")),
            ("http://localhost.example", None),
            ("http://192.0.2.1", None),
            ("https://me:secret@team.example", None),
            ("https://team.example/runward", None),
            ("team.example:8443", None),
        ] {
            assert_eq!(Origin::parse(typed).ok().as_ref().map(Origin::as_str), expected, "{typed}");
        }
    }
}
