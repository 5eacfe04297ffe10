//! Serves one sandbox's connections.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use runward_core::{Result, text};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;

use crate::egress::normal;
use crate::{Credential, Egress, PATH, Tether, inject};

/// Connections of one sandbox at a time. More wait their turn.
const CONNECTIONS: usize = 256;
const CONNECT: Duration = Duration::from_secs(15);

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// What the proxy asks of whoever runs the sandbox. Each run reaches the proxy at an address of its own, `via`.
pub trait Keeper: Send + Sync {
    /// The allow-list as it is now.
    fn egress(&self) -> Arc<Egress>;

    /// Takes a sentence for the run's result, on what was blocked and how to allow it.
    fn blocked(&self, via: IpAddr, sentence: &str);

    /// Gives the credential if a run that is under way holds `token` for it.
    fn grant(&self, credential: &str, token: &str) -> Result<Option<Grant>>;
}

/// Records a request before it is sent. If that fails, the request is not sent.
pub type Recorder = Box<dyn FnOnce(String) -> Result<()> + Send>;

/// One run's right to use one credential.
pub struct Grant {
    /// The upstream.
    pub credential: Arc<Credential>,
    /// The real secret, if the upstream needs one.
    pub secret: Option<String>,
    /// Set if the run's requests to models are limited.
    pub tether: Option<Tether>,
    /// Records a request that `tether` does not count.
    pub record: Recorder,
    /// Its sender is dropped when the run ends, and a response that is still streaming is then cut.
    pub life: watch::Receiver<()>,
}

/// Why a request gets no answer from its upstream.
pub(crate) struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn blocked(sentence: String) -> Self {
        Self(StatusCode::FORBIDDEN, sentence)
    }

    pub fn failed(upstream: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self(StatusCode::BAD_GATEWAY, format!("{}{upstream}: {cause}.", runward_core::ModelUse::NO_ANSWER))
    }
}

pub(crate) fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.enforce_http(false);
    connector.set_connect_timeout(Some(CONNECT));
    connector
}

pub(crate) fn client<C: Connect + Clone>(connector: C) -> Client<C, Body> {
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(8)
        .build(connector)
}

/// Serves `listener` until this future is dropped, which also ends its connections. A tunnel lasts until either side closes.
pub async fn serve(listener: TcpListener, keeper: Arc<dyn Keeper>) {
    let (places, mut connections) = (Arc::new(Semaphore::new(CONNECTIONS)), JoinSet::new());
    while let Ok(place) = places.clone().acquire_owned().await {
        while connections.try_join_next().is_some() {}
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(converse(stream, keeper.clone(), Arc::new(place)))),
            // Out of descriptors: connections that end will free some.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn converse(
    stream: TcpStream,
    keeper: Arc<dyn Keeper>,
    place: Arc<OwnedSemaphorePermit>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (via, port) = stream.local_addr().map(|own| (own.ip(), own.port()))?;
    let service = hyper::service::service_fn(|request: Request<Incoming>| {
        let (keeper, place) = (keeper.clone(), place.clone());
        async move {
            // A client that heeds no NO_PROXY asks the proxy for the proxy itself.
            let is_here = request.uri().host().is_none() || request.uri().port_u16() == Some(port);
            let answer = match is_here && request.uri().path().starts_with(PATH) {
                true => inject::relay(request, &*keeper).await,
                false => forward(request, &keeper.egress(), place).await,
            };
            Ok::<_, Infallible>(answer.unwrap_or_else(|Refusal(status, sentence)| {
                keeper.blocked(via, &sentence);
                explain(status, &sentence)
            }))
        }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    let connection = server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
    connection.with_upgrades().await.map_err(io::Error::other)
}

pub(crate) fn passed(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(crate) fn explain(status: StatusCode, sentence: &str) -> Response<Body> {
    let mut response = Response::new(whole(format!("runward: {sentence}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain"));
    // Of a refused tunnel, most clients show nothing but the status line.
    if let Ok(reason) = ReasonPhrase::try_from(format!("runward: {sentence}")) {
        response.extensions_mut().insert(reason);
    }
    response
}

async fn resolve(host: &str, port: u16, egress: &Egress) -> Result<Vec<SocketAddr>, Refusal> {
    let entry = |host: &str| match (port, host.contains(':')) {
        (80 | 443, _) => text::clip(host, 100),
        (_, true) => format!("[{}]:{port}", text::clip(host, 100)),
        (_, false) => format!("{}:{port}", text::clip(host, 100)),
    };
    let allow = |host| {
        format!(
            "A person allows it by adding \"{}\" to allow under [egress] in runward's config.",
            entry(host)
        )
    };
    if !egress.has_host(host, port) {
        return Err(Refusal::blocked(format!("The proxy blocked {}. {}", entry(host), allow(host))));
    }
    let found =
        tokio::net::lookup_host((host, port)).await.map_err(|error| Refusal::failed(&entry(host), &error))?;
    let (mut allowed, internal): (Vec<_>, Vec<_>) =
        found.partition(|address| egress.has_address(address.ip(), port));
    if let ([], [address, ..]) = (&allowed[..], &internal[..]) {
        let address = address.ip().to_string();
        return Err(Refusal::blocked(format!(
            "The proxy blocked {}, which is the internal address {address}. {}",
            entry(host),
            allow(&address)
        )));
    }
    allowed.sort_by_key(SocketAddr::is_ipv6);
    Ok(allowed)
}

async fn forward(
    mut request: Request<Incoming>,
    egress: &Egress,
    place: Arc<OwnedSemaphorePermit>,
) -> Result<Response<Body>, Refusal> {
    static PLAIN: LazyLock<Client<HttpConnector, Body>> = LazyLock::new(|| client(connector()));

    let (uri, is_tunnel) = (request.uri().clone(), request.method() == Method::CONNECT);
    let unfit =
        || Refusal(StatusCode::BAD_REQUEST, "The proxy takes http:// URLs, and CONNECT for all else.".into());
    let host = uri.host().filter(|_| is_tunnel || uri.scheme_str() == Some("http")).ok_or_else(unfit)?;
    let addresses = resolve(&normal(host), uri.port_u16().unwrap_or(80), egress).await?;
    if is_tunnel {
        let connected = tokio::time::timeout(CONNECT, TcpStream::connect(&addresses[..])).await;
        let upstream =
            connected.map_err(io::Error::from).flatten().map_err(|error| Refusal::failed(host, &error))?;
        tokio::spawn(tunnel(request, upstream, place));
        return Ok(Response::new(whole(String::new())));
    }
    // It goes to the address that was checked, under the name that was allowed.
    let (address, path) =
        (addresses.first().ok_or_else(unfit)?, uri.path_and_query().map_or("/", |path| path.as_str()));
    *request.uri_mut() = format!("http://{address}{path}").parse().map_err(|_| unfit())?;
    let named = uri.port().map_or(host.into(), |port| format!("{host}:{port}"));
    drop_hop_headers(request.headers_mut());
    request.headers_mut().insert(header::HOST, named.parse().map_err(|_| unfit())?);
    let mut response =
        PLAIN.request(request.map(passed)).await.map_err(|error| Refusal::failed(host, &error))?;
    drop_hop_headers(response.headers_mut());
    Ok(response.map(passed))
}

async fn tunnel(
    request: Request<Incoming>,
    mut upstream: TcpStream,
    _place: Arc<OwnedSemaphorePermit>,
) -> io::Result<()> {
    upstream.set_nodelay(true)?;
    let mut inside = TokioIo::new(hyper::upgrade::on(request).await.map_err(io::Error::other)?);
    tokio::io::copy_bidirectional_with_sizes(&mut inside, &mut upstream, 32 << 10, 32 << 10).await.map(drop)
}

pub(crate) fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"] {
        headers.remove(name);
    }
}
