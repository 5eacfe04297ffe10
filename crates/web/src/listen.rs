//! Takes connections, within limits, and speaks HTTP on them.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use openssl::ssl::{Ssl, SslAcceptor};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_openssl::SslStream;

use crate::site::Site;

/// How long a peer may take for its handshake or the head of its next request, or leave an answer unread.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long the requests that are under way get at the end.
const DRAIN: Duration = Duration::from_secs(10);

pub(crate) struct Listener {
    pub socket: TcpListener,
    pub site: Arc<Site>,
    pub tls: Option<watch::Receiver<SslAcceptor>>,
    pub most_connections: usize,
}

struct Connection {
    peer: IpAddr,
    task: AbortHandle,
    is_known: Arc<AtomicBool>,
}

impl Listener {
    /// One machine gets at most half of the connections, unless it stands for many. Where there is no room, the oldest
    /// connection that has shown no token makes way.
    fn make_room(&self, peer: IpAddr, open: &mut Vec<Connection>) -> bool {
        let is_proxied = !self.site.proxies.is_empty();
        if is_proxied && !self.site.is_proxy(peer) {
            return false;
        }
        let own = open.iter().filter(|one| one.peer == peer).count();
        let has_share = is_proxied || peer.is_loopback() || own < self.most_connections.div_ceil(2);
        if has_share && open.len() < self.most_connections {
            return true;
        }
        let stranger =
            open.iter().position(|one| !one.is_known.load(Relaxed) && (has_share || one.peer == peer));
        stranger.map(|index| open.remove(index).task.abort()).is_some()
    }

    pub async fn serve(self, end: impl Future<Output = ()>) {
        let (ending, mut end) = (watch::Sender::new(false), pin!(end));
        let (mut tasks, mut connections) = (JoinSet::new(), Vec::new());
        loop {
            tokio::select! {
                accepted = self.socket.accept() => match accepted.map(|(stream, peer)| (stream, peer.ip().to_canonical())) {
                    Ok((stream, peer)) if self.make_room(peer, &mut connections) => {
                        let (tls, is_known) = (self.tls.as_ref().map(|tls| tls.borrow().clone()), Arc::<AtomicBool>::default());
                        let talk = Talk { peer, site: self.site.clone(), is_known: is_known.clone(), ending: ending.subscribe() };
                        connections.push(Connection { peer, is_known, task: tasks.spawn(open(stream, tls, talk)) });
                    }
                    Ok((_, peer)) => {
                        self.site.meters.turned_away.fetch_add(1, Relaxed);
                        self.site.meters.log("connection_refused", json!({ "peer": peer, "open": connections.len() }));
                    }
                    // Out of descriptors: connections that end will free some.
                    Err(_) => sleep(Duration::from_millis(50)).await,
                },
                Some(_) = tasks.join_next() => connections.retain(|one| !one.task.is_finished()),
                () = &mut end => break,
            }
            self.site.meters.connections.store(connections.len() as u64, Relaxed);
        }
        drop(self.socket);
        ending.send_replace(true);
        drop(timeout(DRAIN, async { while tasks.join_next().await.is_some() {} }).await);
    }
}

struct Talk {
    peer: IpAddr,
    site: Arc<Site>,
    is_known: Arc<AtomicBool>,
    ending: watch::Receiver<bool>,
}

async fn open(stream: TcpStream, tls: Option<SslAcceptor>, talk: Talk) {
    drop(stream.set_nodelay(true));
    #[cfg(target_os = "linux")]
    {
        _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, PATIENCE.as_millis() as u32);
    }
    let Some(tls) = tls else { return converse(stream, talk).await };
    let Ok(mut stream) = Ssl::new(tls.context()).and_then(|ssl| SslStream::new(ssl, stream)) else { return };
    match timeout(PATIENCE, Pin::new(&mut stream).accept()).await {
        Ok(Ok(())) => converse(stream, talk).await,
        Ok(Err(error)) => {
            talk.site.meters.log("handshake_failed", json!({ "peer": talk.peer, "cause": error.to_string() }))
        }
        Err(_) => {}
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    Talk { peer, site, is_known, mut ending }: Talk,
) {
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(Box::pin(site.answer(request, peer, &is_known)).await)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        _ = ending.changed() => connection.as_mut().graceful_shutdown(),
    }
    drop(connection.await);
}
