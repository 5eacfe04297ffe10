//! The server for a team and for hosted agents: MCP, the CLI's calls and the dashboard, for the holders of tokens.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::IpNet;
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use runward_core::{Error, ErrorCode, Result};
use runward_daemon::{Client, Origin};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::door::Door;
use crate::listen::Listener;
use crate::meters::Meters;
use crate::site::Site;

/// How a server is reached.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Its socket.
    pub listen: SocketAddr,
    /// Its address as clients know it. Default: that of the socket, if that is on loopback.
    pub url: Option<Origin>,
    /// The files of its certificate chain and its key, in PEM.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// The proxies that end TLS for it. If there are any, nobody else may connect.
    pub proxies: Vec<IpNet>,
    /// The most connections at once.
    pub connections: usize,
    /// The most requests of one token in a second.
    pub rate: u32,
}

/// A server that has its socket.
pub struct Server {
    listener: Listener,
    settings: Settings,
    renewed: Option<watch::Sender<SslAcceptor>>,
    signals: [Signal; 3],
    /// Its address.
    pub url: String,
}

fn acceptor((chain, key): &(PathBuf, PathBuf)) -> Result<SslAcceptor> {
    let unfit = |file: &PathBuf| {
        let file = file.clone();
        move |errors: openssl::error::ErrorStack| {
            let unreadable = std::fs::File::open(&file).err().map(|error| error.to_string());
            let cause = unreadable
                .or(errors.errors().first().and_then(|error| error.reason()).map(Into::into))
                .unwrap_or_default();
            let fix =
                "Give a certificate chain and its unencrypted key, both in PEM and readable by this account.";
            Error::new(ErrorCode::Config, format!("cannot use {} for TLS: {cause}", file.display()), fix)
        }
    };
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).map_err(unfit(chain))?;
    builder.set_certificate_chain_file(chain).map_err(unfit(chain))?;
    builder
        .set_private_key_file(key, SslFiletype::PEM)
        .and_then(|()| builder.check_private_key())
        .map_err(unfit(key))?;
    Ok(builder.build())
}

impl Settings {
    fn check(&self) -> Result<()> {
        let (is_local, is_proxied) = (self.listen.ip().is_loopback(), !self.proxies.is_empty());
        let is_secure = self.url.as_ref().is_some_and(|url| url.as_str().starts_with("https:"));
        if !is_local && self.tls.is_none() && !is_proxied {
            let message = format!("plain HTTP on {} would let anyone on the way read tokens", self.listen);
            return Err(Error::invalid(
                message,
                "Give --cert and --key, or name the proxy that ends TLS with --trusted-proxy.",
            ));
        }
        if self.proxies.iter().any(|proxy| proxy.prefix_len() == 0) {
            return Err(Error::invalid(
                "every address cannot be a trusted proxy",
                "Name the proxy's own address or network.",
            ));
        }
        if self.url.is_some() && !is_proxied && is_secure != self.tls.is_some() {
            return Err(Error::invalid(
                "--url does not fit how the server listens",
                "With https://, give --cert and --key, or --trusted-proxy. With those, give https://.",
            ));
        }
        if (!is_local || is_proxied) && !is_secure {
            return Err(Error::invalid(
                "the server must know the name that clients reach it by",
                "Give --url https://NAME[:PORT].",
            ));
        }
        Ok(())
    }
}

impl Server {
    /// Checks the settings and that the daemon starts, and opens the socket.
    pub async fn bind(mut client: Client, settings: Settings) -> Result<Self> {
        client.check_local("start a server")?;
        settings.check()?;
        let (renewed, tls) = settings.tls.as_ref().map(acceptor).transpose()?.map(watch::channel).unzip();
        // A call takes two descriptors here, and one in the daemon, which inherits this.
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        _ = setrlimit(
            Resource::Nofile,
            Rlimit { current: Some(maximum.unwrap_or(u64::MAX).min(1 << 16)), maximum },
        );
        client.prepare_to_serve(settings.tls.as_ref().and_then(|(_, key)| key.canonicalize().ok())).await?;
        let failed = |error| {
            Error::new(
                ErrorCode::Config,
                format!("cannot listen on {}: {error}", settings.listen),
                "Choose another address with --listen.",
            )
        };
        let socket = TcpListener::bind(settings.listen).await.map_err(failed)?;
        let own = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            socket.local_addr().map_err(failed)?
        );
        let url = settings.url.as_ref().map_or(own, |url| url.as_str().into());
        (client.caller.directory, client.caller.dashboard, client.warn) = (None, Some(url.clone()), None);
        let mut site = Site::new(client, Door::Tokens, settings.rate);
        (site.origin, site.proxies, site.meters) =
            (settings.url.clone(), settings.proxies.clone(), Meters::logging());
        let listener = Listener { socket, site: Arc::new(site), tls, most_connections: settings.connections };
        let [terminate, interrupt, hangup] =
            [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()]
                .map(|kind| signal(kind).map_err(failed));
        Ok(Self { listener, signals: [terminate?, interrupt?, hangup?], settings, renewed, url })
    }

    /// Serves until TERM or INT, and then lets requests finish. HUP has the certificate read again. Runs go on.
    pub async fn serve(self) {
        let Self { listener, settings, renewed, signals: [mut terminate, mut interrupt, mut hangup], url } =
            self;
        let site = listener.site.clone();
        site.meters.log("started", json!({ "url": url, "version": env!("CARGO_PKG_VERSION") }));
        let end = async {
            loop {
                tokio::select! {
                    _ = terminate.recv() => break,
                    _ = interrupt.recv() => break,
                    _ = hangup.recv() => if let Some((files, renewed)) = settings.tls.as_ref().zip(renewed.as_ref()) {
                        let error = acceptor(files).map(|new| renewed.send_replace(new)).err();
                        site.meters.log("certificate_read", json!({ "error": error }));
                    },
                }
            }
            site.meters.log("stopping", json!({}));
        };
        listener.serve(end).await;
        site.meters.log("stopped", json!({}));
    }
}
