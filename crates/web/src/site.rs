//! Checks each request, and hands it to what answers it.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode};
use ipnet::IpNet;
use runward_core::{Access, Error, ErrorCode, text};
use runward_daemon::{Client, Origin, is_loopback};
use serde_json::json;

use crate::body::{FORM_BYTES, Room, read};
use crate::door::{Door, Visitor};
use crate::meters::Meters;
use crate::pages::{self, Query};
use crate::rate::Rate;
use crate::reply::{self, HTML, JSON, Refusal, Response};

pub(crate) struct Site {
    client: Client,
    door: Door,
    /// Its name besides those of loopback.
    pub origin: Option<Origin>,
    pub proxies: Vec<IpNet>,
    pub meters: Meters,
    requests: Rate,
    room: Room,
    /// Tries of a passphrase.
    pub guesses: Rate,
}

fn header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}

impl Site {
    pub fn new(client: Client, door: Door, requests_per_second: u32) -> Self {
        let requests =
            Rate::new(Duration::from_secs(1) / requests_per_second, requests_per_second.saturating_mul(4));
        let guesses = Rate::new(Duration::from_secs(30), 5);
        Self {
            client,
            door,
            origin: None,
            proxies: Vec::new(),
            meters: Meters::default(),
            requests,
            room: Room::default(),
            guesses,
        }
    }

    pub fn is_proxy(&self, peer: IpAddr) -> bool {
        self.proxies.iter().any(|proxy| proxy.contains(&peer))
    }

    /// Sets `is_known` if the request has a valid token or login.
    pub async fn answer(&self, request: Request<Incoming>, peer: IpAddr, is_known: &AtomicBool) -> Response {
        let (start, (request, body)) = (Instant::now(), request.into_parts());
        let forwarded =
            request.headers.get_all("x-forwarded-for").iter().next_back().filter(|_| self.is_proxy(peer));
        let peer = forwarded
            .and_then(|list| list.to_str().ok()?.rsplit(',').next()?.trim().parse().ok())
            .unwrap_or(peer);
        let (method, path) = (request.method.clone(), text::clip(request.uri.path(), 200));
        let routes = ["mcp", "api", "view", "act", "healthz", "metrics"];
        let route = routes.into_iter().find(|route| path.split('/').nth(1) == Some(route)).unwrap_or("other");
        let mut caller = None;
        let admitted = |name| {
            is_known.store(true, Relaxed);
            caller = Some(name);
        };
        let response = self.route(request, body, peer, admitted).await.unwrap_or_else(Response::from);
        let (status, time) = (response.status().as_u16(), start.elapsed());
        self.meters.count(route, status, time);
        // An open dashboard and a load balancer ask all the time.
        if status != 200 || !["view", "healthz"].contains(&route) {
            let ms = time.as_micros() as f64 / 1000.0;
            self.meters.log("request", json!({ "peer": peer, "caller": caller, "method": method.as_str(), "path": path, "status": status, "ms": ms }));
        }
        reply::guarded(response)
    }

    /// Refuses a name that merely resolves to this server, and a request from another site's page.
    fn check_source(&self, request: &Parts) -> Result<(), Error> {
        let host = header(request, "host").unwrap_or_default();
        let is_named = |url: &str| self.origin.is_some() && Origin::parse(url).ok() == self.origin;
        let is_local = host
            .parse::<Authority>()
            .is_ok_and(|host| is_loopback(host.host()) || host.host().ends_with(".localhost"));
        if !is_local && !is_named(&format!("https://{host}")) {
            let message = format!("this server is not known as {:?}", text::clip(host, 100));
            return Err(Error::new(
                ErrorCode::Forbidden,
                message,
                "Use the address that it was given as --url. A proxy must pass Host on.",
            ));
        }
        let is_own = |origin: &str| {
            is_named(origin) || (is_local && origin.split_once("://").is_some_and(|(_, rest)| rest == host))
        };
        if !header(request, "origin").is_none_or(is_own) {
            return Err(Error::new(
                ErrorCode::Forbidden,
                "the request comes from another site's page",
                "Open the dashboard itself.",
            ));
        }
        Ok(())
    }

    fn check_rate(&self, caller: &str) -> Result<(), Refusal> {
        if self.requests.admits(caller, Instant::now()) {
            return Ok(());
        }
        let error = Error::new(
            ErrorCode::Daemon,
            format!("{caller} makes too many requests"),
            "Wait a second, or have the operator raise --rate.",
        );
        Err(Refusal(StatusCode::TOO_MANY_REQUESTS, error))
    }

    async fn route(
        &self,
        request: Parts,
        body: Incoming,
        peer: IpAddr,
        admitted: impl FnOnce(String),
    ) -> Result<Response, Refusal> {
        let (path, is_get) = (request.uri.path(), [Method::GET, Method::HEAD].contains(&request.method));
        let (is_shared, is_post) = (matches!(self.door, Door::Tokens), request.method == Method::POST);
        if path == "/healthz" && is_shared {
            self.check_rate(&peer.to_string())?;
            let is_up = self.client.identity(()).await.is_ok();
            return if is_up {
                Ok(reply::ok("text/plain", "ok\n"))
            } else {
                Err(Error::new(ErrorCode::Daemon, "the daemon does not answer", "Look at daemon.log.").into())
            };
        }
        // A stranger's request is paid for by its address.
        let stranger =
            |error: Error| self.check_rate(&peer.to_string()).err().unwrap_or_else(|| error.into());
        self.check_source(&request).map_err(stranger)?;
        if let Some(public) = is_get.then(|| pages::public(path, self.door.host())).flatten() {
            return self.check_rate(&peer.to_string()).map(|()| public);
        }
        if is_post && path == "/act/login" {
            self.check_rate(&peer.to_string())?;
            let form = Query::of(&read(body, FORM_BYTES).await?);
            let login = self.door.log_in(&self.client.paths().state, &form.text("ticket"))?;
            return Ok(reply::ok(JSON, json!({ "login": login }).to_string()));
        }
        let authorization = header(&request, "authorization");
        if is_post && path == "/act/logout" {
            self.door.log_out(authorization);
            return self.check_rate(&peer.to_string()).map(|()| reply::ok(JSON, "{}"));
        }
        let mut visitor = self.door.admit(&self.client, authorization).await.map_err(stranger)?;
        admitted(visitor.identity.caller.clone());
        self.check_rate(&visitor.identity.caller)?;
        match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["view", ref page @ ..] if is_get => {
                let query = Query::of(request.uri.query().unwrap_or_default().as_bytes());
                Ok(reply::ok(HTML, pages::view(&visitor, page, &query).await.into_string()))
            }
            ["act", action] if is_post => {
                let summary = self.act(&visitor, action, &Query::of(&read(body, FORM_BYTES).await?)).await?;
                Ok(reply::ok(JSON, json!({ "summary": summary }).to_string()))
            }
            ["mcp"] | ["mcp", ""] if is_shared => {
                visitor.client.caller.directory = header(&request, "runward-project").map(Into::into);
                let (body, _room) = self.room.read(body, &visitor.identity.caller).await?;
                Ok(runward_mcp_adapter::answer_http(
                    visitor.client,
                    Request::from_parts(request, Full::new(body)),
                )
                .await)
            }
            ["api"] if is_shared && is_post => {
                let (body, _room) = self.room.read(body, &visitor.identity.caller).await?;
                let relayed = visitor.client.relay(&body).await?;
                Ok(reply::ok(JSON, serde_json::to_vec(&relayed).unwrap_or_default()))
            }
            ["metrics"] if is_shared && is_get => self.metrics(visitor).await.map_err(Refusal::from),
            _ => Err(Error::new(
                ErrorCode::NotFound,
                "there is nothing at this path",
                "MCP is at /mcp of `runward serve`.",
            )
            .into()),
        }
    }

    async fn metrics(&self, Visitor { client, identity }: Visitor) -> Result<Response, Error> {
        if identity.others < Access::Read {
            return Err(Error::new(
                ErrorCode::Forbidden,
                "the metrics count everyone's work",
                "Use a token that was made with --others read.",
            ));
        }
        Ok(reply::ok("text/plain; version=0.0.4", self.meters.exposition(client.overview(()).await?.counts)))
    }
}
