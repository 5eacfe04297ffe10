//! One warm shell: the greeting, then requests out and replies and frames in, until it is lost.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use runward_core::{End, Error, ErrorCode, Id, Observer, Offsets, Reach, Result, text};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::frame::{Frame, Reader, garbled};
use crate::handshake::Handshake;
use crate::spare::Spare;
use crate::watches::Watches;
use crate::{Connector, Shell, ShellSettings, request, slurm};

/// How long a command has to end before the node is asked about it.
const QUICK: Duration = Duration::from_millis(20);
/// How long its result then takes to reach the caller.
const ANSWERING: Duration = Duration::from_millis(1);
/// A pause between commands that is too short for the start of a spare to be of any use.
const NO_PAUSE: Duration = Duration::from_millis(2);
/// One that leaves no time to wait for `ANSWERING`.
const SHORT_PAUSE: Duration = Duration::from_millis(10);
/// The interval at which a request that waits for the login asks for it.
const LOGIN_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Beats, about seconds, that the node keeps pushing at once after the last waiter has left.
const LINGER: u32 = 5;
/// Beats after which a link with nothing to do is closed.
const IDLE: u32 = 1800;
/// Lines in a reply, and characters in one.
const ITEMS: usize = 50_000;
const ITEM: usize = 2000;

/// The lines of a reply.
pub(crate) type Items = Vec<String>;

struct Call {
    items: Items,
    done: oneshot::Sender<Result<Items>>,
}

pub(crate) struct Link {
    target: String,
    pub reach: Reach,
    pub settings: ShellSettings,
    /// Whether commands get the environment of a login.
    has_login: bool,
    /// Whether an attempt to read the login has finished.
    pub has_read_login: AtomicBool,
    /// Set when the node has refused a start because its startup files have changed since the connection was made.
    pub is_outdated: AtomicBool,
    /// Set if an outdated connection cannot be replaced.
    pub is_irreplaceable: AtomicBool,
    /// Held by the one request that polls a slow login. The others follow in order.
    login_guard: tokio::sync::Mutex<()>,
    requests: mpsc::UnboundedSender<String>,
    pub watches: Watches,
    pub spare: Mutex<Spare>,
    /// When a quick command ended, unless another has begun since.
    last_end: Mutex<Option<Instant>>,
    calls: Mutex<HashMap<u64, Call>>,
    next_call: AtomicU64,
    waiters: Arc<AtomicUsize>,
    /// Whether the node pushes output at once.
    is_live: Mutex<bool>,
    was_used: AtomicBool,
    has_rest: Once,
    lost: watch::Sender<Option<Error>>,
}

impl Link {
    pub async fn open(
        target: &str,
        connector: &dyn Connector,
        waiters: Arc<AtomicUsize>,
    ) -> Result<Arc<Self>> {
        let Shell { mut stdin, stdout, stderr, patience, host_key } = connector.connect().await?;
        let nonce = runward_core::random_text(24)?;
        let trailer = format!("{nonce}\n").into_bytes();
        let mut frames = Reader::new(stdout, None);
        let mut replies = Reader::new(stderr, None);
        let settings = connector.load_shell_settings()?;
        let script = request::serve(&nonce, connector.setup(), &settings);
        let handshake = Handshake { target, nonce: &nonce, script: &script };
        let reach = Reach { host_key, ..handshake.perform(&mut stdin, &mut frames, &mut replies).await? };

        let (requests, queue) = mpsc::unbounded_channel();
        let link = Arc::new(Self {
            target: target.into(),
            // Closing the connection would end its runs.
            is_irreplaceable: AtomicBool::new(reach.fragile.is_some()),
            is_outdated: AtomicBool::default(),
            has_read_login: AtomicBool::default(),
            login_guard: tokio::sync::Mutex::default(),
            reach,
            settings,
            has_login: connector.setup().is_some(),
            requests,
            watches: Watches::default(),
            spare: Mutex::default(),
            last_end: Mutex::default(),
            calls: Mutex::default(),
            next_call: AtomicU64::default(),
            waiters,
            is_live: Mutex::default(),
            was_used: AtomicBool::default(),
            has_rest: Once::new(),
            lost: watch::Sender::new(None),
        });
        link.set_live(link.waiters.load(SeqCst) > 0);
        let served = link.clone();
        tokio::spawn(async move {
            let ended = tokio::select! {
                ended = write(stdin, queue) => ended,
                ended = served.read_replies(replies) => ended,
                ended = served.read_frames(frames.with_patience(patience), &trailer) => ended,
                () = slurm::keep_polling(&served) => Ok(()),
                _ = served.loss() => Ok(()),
            };
            served.close(ended.err().map_or("the connection was closed".into(), |error| error.to_string()));
        });
        Ok(link)
    }

    pub fn close(&self, cause: String) {
        self.lost.send_modify(|lost| {
            *lost = lost.take().or_else(|| Some(Error::unreachable(&self.target, cause)))
        });
    }

    pub fn is_open(&self) -> bool {
        self.lost.borrow().is_none()
    }

    async fn loss(&self) -> Error {
        let lost = self.lost.subscribe().wait_for(Option::is_some).await.ok().and_then(|lost| lost.clone());
        lost.unwrap_or_else(|| Error::unreachable(&self.target, "the connection was closed"))
    }

    /// A request to a lost link goes nowhere, and whoever waits for its answer hears of the loss.
    fn send(&self, request: &str) {
        self.was_used.store(true, SeqCst);
        drop(self.requests.send(request::enclose(request)));
    }

    /// Makes sure that the node has the whole script before the next request.
    pub fn send_rest(&self) {
        self.has_rest.call_once(|| drop(self.requests.send(request::enclose(&(request::rest() + ":")))));
    }

    pub fn set_live(&self, live: bool) {
        let mut is_live = self.is_live.lock();
        self.was_used.fetch_or(live, SeqCst);
        if std::mem::replace(&mut *is_live, live) != live {
            drop(self.requests.send(request::enclose(if live { "order live 1" } else { "order live" })));
        }
    }

    /// Sends the request that `request` makes for a call's number, and waits for its reply.
    pub async fn call(&self, limit: Duration, request: impl FnOnce(u64) -> String) -> Result<Items> {
        let (number, reply) = self.register_call();
        self.send_rest();
        self.send(&request(number));
        self.limit_reply_time(limit, reply).await
    }

    /// Like [`Link::call`], for a request that needs the login environment.
    pub async fn call_with_login(
        &self,
        limit: Duration,
        request: impl FnOnce(u64) -> String,
    ) -> Result<Items> {
        let (number, reply) = self.register_call();
        self.send_rest();
        self.send_with_login(request(number), "refresh").await?;
        self.limit_reply_time(limit, reply).await
    }

    /// Returns a new call's number and its reply.
    fn register_call(&self) -> (u64, impl Future<Output = Result<Items>>) {
        let number = self.next_call.fetch_add(1, SeqCst);
        let (done, reply) = oneshot::channel();
        self.calls.lock().insert(number, Call { items: Vec::new(), done });
        let reply = async {
            tokio::select! {
                Ok(reply) = reply => reply,
                error = self.loss() => Err(error),
            }
        };
        (number, reply)
    }

    async fn limit_reply_time(
        &self,
        limit: Duration,
        reply: impl Future<Output = Result<Items>>,
    ) -> Result<Items> {
        if let Ok(reply) = timeout(limit, reply).await {
            return reply;
        }
        self.close(format!("its shell gave no answer in {} seconds", limit.as_secs()));
        Err(self.loss().await)
    }

    /// Executes `request` once the node has a current login environment, or has failed to read one. That takes no
    /// further round trip unless the login is slow. Returns whether it was. `option` is for `require_login`.
    async fn send_with_login(&self, request: String, option: &str) -> Result<bool> {
        if !self.has_login {
            self.send(&request);
            return Ok(false);
        }
        let try_send = async |option: &str, request: &str| {
            let (number, reply) = self.register_call();
            self.send(&format!("if require_login {number} {option}; then {request}; fi"));
            let items = reply.await?;
            if items.iter().any(|item| item == "outdated") {
                self.is_outdated.store(true, SeqCst);
                return Err(Error::unreachable(&self.target, "its startup files have changed"));
            }
            self.has_read_login.fetch_or(items.is_empty(), SeqCst);
            Ok(items.is_empty())
        };
        if try_send(option, &request).await? {
            return Ok(false);
        }
        let _guard = self.login_guard.lock().await;
        while !(try_send("", ":").await? && try_send("", &request).await?) {
            tokio::time::sleep(LOGIN_POLL_INTERVAL).await;
        }
        Ok(true)
    }

    /// Sends a `start` or `watch` request, and returns when the run's end and output have been delivered.
    pub async fn watch(
        &self,
        run: &Id,
        from: Offsets,
        observer: Arc<dyn Observer>,
        request: String,
        is_start: bool,
    ) -> Result<()> {
        struct Forget<'a>(&'a Link, &'a Id);
        impl Drop for Forget<'_> {
            fn drop(&mut self) {
                if self.0.watches.remove(self.1) {
                    self.0.send(&format!("order forget {}", self.1));
                }
            }
        }

        let done = self.watches.add(run, from, observer);
        let _forget = Forget(self, run);
        // A quick command is over by then and has said so itself, which spares the node the work of listening to it.
        let request_scan = async || {
            tokio::time::sleep(QUICK).await;
            self.send("order look");
        };
        let look = async {
            if is_start {
                let mark_spare_used = async { self.spare.lock().spend(run) };
                let option = if self.is_irreplaceable.load(SeqCst) { "keep" } else { "reconnect" };
                let (sent, (), ()) = tokio::join!(biased; self.send_with_login(request, option), mark_spare_used, request_scan());
                match sent {
                    Ok(true) => request_scan().await,
                    Ok(false) => {}
                    Err(error) => return error,
                }
            } else {
                self.send(&request);
            }
            self.loss().await
        };
        tokio::select! {
            biased;
            Ok(result) = done => result,
            error = look => Err(error),
        }
    }

    /// Has the node get ready for the next command, once the one that is being sent has had the cores: when the result is
    /// dropped at its end, or it has turned out not to be quick. Commands that come with no pause get no spare, since each
    /// would have to wait for it.
    pub fn reserve(self: &Arc<Self>, streams: &'static str) -> impl Drop + use<> {
        let (link, (ending, ended)) = (self.clone(), oneshot::channel::<()>());
        let delay = match self.last_end.lock().take().map(|end| end.elapsed()) {
            Some(pause) if pause < NO_PAUSE => Some(QUICK),
            Some(pause) if pause < SHORT_PAUSE => None,
            _ => Some(ANSWERING),
        };
        tokio::spawn(async move {
            if timeout(QUICK, ended).await.is_ok() {
                let end = Some(Instant::now());
                *link.last_end.lock() = end;
                if let Some(delay) = delay {
                    tokio::time::sleep(delay).await;
                }
                if *link.last_end.lock() != end {
                    return;
                }
            }
            // The lock is held until the request is in line, so that no start for its id can be ahead of it.
            link.spare
                .lock()
                .renew()
                .into_iter()
                .for_each(|id| link.send(&format!("reserve {id} {streams}")));
        });
        ending
    }

    /// A spare removes its own directory, unless it was killed.
    pub fn clear_up_after(&self, lost: &Self) {
        lost.spare
            .lock()
            .give()
            .into_iter()
            .for_each(|id| self.send(&format!("discard {} {id}", self.next_call.fetch_add(1, SeqCst))));
    }

    fn answer(&self, number: u64, error: Option<Error>) {
        if let Some(Call { items, done }) = self.calls.lock().remove(&number) {
            drop(done.send(error.map_or(Ok(items), Err)));
        }
    }

    async fn read_replies(&self, mut replies: Reader<impl AsyncRead + Unpin>) -> io::Result<()> {
        loop {
            let line = replies.line().await?;
            let number = |text: &str| text.parse().map_err(|_| garbled());
            match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
                ["ok", call] => self.answer(number(call)?, None),
                ["error", call, cause] => {
                    self.answer(number(call)?, Some(Error::unreachable(&self.target, text::clip(cause, 300))))
                }
                ["item", call, item] => {
                    if let Some(call) =
                        self.calls.lock().get_mut(&number(call)?).filter(|call| call.items.len() < ITEMS)
                    {
                        call.items.push(item.chars().take(ITEM).collect());
                    }
                }
                ["unwritable", run, directory] => {
                    let message = format!(
                        "{} cannot be written: the node's disk is full, over quota or read-only",
                        text::clip(directory, 300)
                    );
                    let error = Error::new(
                        ErrorCode::DiskFull,
                        message,
                        "Free some space there, for example with `runward gc`, or set the node's `state_dir`.",
                    );
                    self.watches.end(&run.parse().map_err(|_| garbled())?, End::NotStarted(error));
                }
                // Something that the login started may still be printing.
                _ => {}
            }
        }
    }

    async fn read_frames(
        &self,
        mut frames: Reader<impl AsyncRead + Unpin>,
        trailer: &[u8],
    ) -> io::Result<()> {
        let (mut unused, mut unattended) = (0, 0);
        while unused < IDLE {
            match frames.frame(trailer).await? {
                Frame::Synced(call) => self.answer(call, None),
                Frame::Missing(run) => self.watches.end(&run, End::Absent),
                Frame::Queue(tickets) => self.watches.tell_queue(tickets),
                Frame::Beat => {
                    let is_used = self.was_used.swap(false, SeqCst);
                    let is_attended = self.waiters.load(SeqCst) > 0;
                    unused = if is_used || !self.watches.is_empty() { 0 } else { unused + 1 };
                    unattended = if is_used || is_attended { 0 } else { LINGER.min(unattended + 1) };
                    if is_attended || unattended == LINGER {
                        self.set_live(is_attended);
                    }
                }
                frame => {
                    if let Some(run) = self.watches.deliver(&self.target, frame) {
                        self.send(&format!("order forget {run}"));
                    }
                }
            }
        }
        Ok(())
    }
}

async fn write(
    mut stdin: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<String>,
) -> io::Result<()> {
    while let Some(mut requests) = queue.recv().await {
        while let Ok(next) = queue.try_recv() {
            requests.push_str(&next);
        }
        stdin.write_all(requests.as_bytes()).await.map_err(|_| io::Error::other("the connection closed"))?;
    }
    Ok(())
}
