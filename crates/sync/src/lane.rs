//! One shell on the node that answers requests in turn. All that it sends is untrusted, and bounded.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use memchr::memmem;
use parking_lot::Mutex;
use runward_core::{Error, ErrorCode, Result, text};
use runward_runner::Shell;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::checksum::Algorithm;
use crate::request::Request;
use crate::squeeze::Packer;

const SCRIPT: &str = concat!(
    include_str!("node/lane.sh"),
    include_str!("node/push.sh"),
    include_str!("node/snapshot.sh"),
    include_str!("node/owners.sh")
);
/// How long a login may take until the script answers.
const GREETING: Duration = Duration::from_secs(20);
/// How long an unused lane stays open.
const IDLE: Duration = Duration::from_secs(1800);

#[derive(Default)]
pub(crate) struct Reply {
    pub data: Vec<u8>,
    /// The first line that it complained of.
    pub said: String,
}

type Done = oneshot::Sender<Result<Reply>>;

pub(crate) struct Lane {
    pub host_key: Option<String>,
    /// Tells machines apart that share an address.
    pub boot: String,
    pub round_trip: Duration,
    pub packer: Packer,
    pub algorithm: Algorithm,
    queue: mpsc::UnboundedSender<(Request, Done)>,
    unanswered: Arc<AtomicUsize>,
    task: AbortHandle,
}

struct Line {
    target: String,
    nonce: String,
    /// For each request that was sent: the longest reply, and who gets it.
    waiting: Mutex<VecDeque<(usize, Done)>>,
    unanswered: Arc<AtomicUsize>,
}

impl Lane {
    pub async fn open(target: &str, shell: Shell, permit: OwnedSemaphorePermit) -> Result<Self> {
        let ((queue, requests), (greeted, greeting)) = (mpsc::unbounded_channel(), oneshot::channel());
        let (host_key, unanswered) = (shell.host_key.clone(), Arc::new(AtomicUsize::new(1)));
        let line = Line {
            target: target.into(),
            nonce: runward_core::random_text(24)?,
            waiting: Mutex::new([(1 << 20, greeted)].into()),
            unanswered: unanswered.clone(),
        };
        let task = tokio::spawn(async move {
            line.serve(shell, requests).await;
            drop(permit);
        });
        let mut lane = Self {
            host_key,
            boot: String::new(),
            round_trip: Duration::ZERO,
            packer: Packer::Gzip,
            algorithm: Algorithm::Sha256,
            queue,
            unanswered,
            task: task.abort_handle(),
        };
        let late = |_| Error::unreachable(target, "its shell does not answer");
        let said = timeout(GREETING, greeting).await.map_err(late)?.map_err(|_| closed(target))??.said;
        let [packer, checksum_program, boot] = said.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return Err(garbled(target));
        };
        if let Some((_, lacking)) = boot.split_once(' ') {
            let message = format!("files cannot be moved to or from {target}, which lacks: {lacking}");
            return Err(Error::new(
                ErrorCode::Unsupported,
                message,
                "Install that there; BusyBox has all of it.",
            ));
        }
        let start = Instant::now();
        lane.send(Request::new(":")).await.map_err(|_| closed(target))??;
        (lane.boot, lane.round_trip) = (boot.into(), start.elapsed());
        lane.packer = if packer == "zstd" { Packer::Zstd } else { Packer::Gzip };
        lane.algorithm = Algorithm::from_program(checksum_program);
        Ok(lane)
    }

    /// The answer is an error, or never sent, if the lane is lost.
    pub fn send(&self, request: Request) -> oneshot::Receiver<Result<Reply>> {
        let (done, answer) = oneshot::channel();
        self.unanswered.fetch_add(1, SeqCst);
        drop(self.queue.send((request, done)));
        answer
    }

    /// Whether it is open, and at rest.
    pub fn is_free(&self) -> bool {
        !self.queue.is_closed() && self.unanswered.load(SeqCst) == 0
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(crate) fn closed(target: &str) -> Error {
    Error::unreachable(target, "the connection closed")
}

pub(crate) fn garbled(target: &str) -> Error {
    let message = format!("{target} has sent a reply that makes no sense");
    Error::new(
        ErrorCode::Unsupported,
        message,
        "Check that its find, stat and tar are those of GNU, uutils or BusyBox.",
    )
}

impl Line {
    async fn serve(&self, shell: Shell, mut requests: mpsc::UnboundedReceiver<(Request, Done)>) {
        let Shell { mut stdin, mut stdout, mut stderr, patience, .. } = shell;
        let write = async {
            let script = runward_core::quote::bare_script(SCRIPT);
            let mut pieces = vec![format!("{script}{{ serve {}; }}\n", self.nonce).into_bytes()];
            loop {
                for piece in std::mem::take(&mut pieces) {
                    if stdin.write_all(&piece).await.is_err() {
                        // The last reply may say why.
                        return pending().await;
                    }
                }
                match timeout(IDLE, requests.recv()).await {
                    Ok(Some((Request { script, data, most, .. }, done))) => {
                        self.waiting.lock().push_back((most, done));
                        // Braces make a script that is cut off a syntax error, so no part of one ever runs.
                        let head = format!("{} {}\n{{ ", self.nonce, script.len() + 4);
                        pieces =
                            [[head.as_bytes(), &script, b"\n}"].concat()].into_iter().chain(data).collect();
                    }
                    Err(_) if self.unanswered.load(SeqCst) > 0 => {}
                    _ => return closed(&self.target),
                }
            }
        };
        let read = async {
            let (mut buffer, mut searched, mut beat, mut is_beating) = (Vec::new(), 0, [0; 256], true);
            // A login may take its time.
            let mut silence = GREETING;
            loop {
                buffer.reserve(if self.unanswered.load(SeqCst) > 0 { 64 << 10 } else { 64 });
                tokio::select! {
                    length = stdout.read_buf(&mut buffer) => if !matches!(length, Ok(1..)) {
                        return closed(&self.target);
                    },
                    length = stderr.read(&mut beat), if is_beating => is_beating = matches!(length, Ok(1..)),
                    () = sleep(silence) => {
                        return Error::unreachable(&self.target, format!("it was silent for {} seconds", silence.as_secs()));
                    }
                }
                match self.deliver(&mut buffer, &mut searched) {
                    Ok(true) => silence = patience,
                    Ok(false) => {}
                    Err(error) => return error,
                }
            }
        };
        let error = tokio::select! { error = write => error, error = read => error };
        self.waiting.lock().drain(..).for_each(|(_, done)| drop(done.send(Err(error.clone()))));
    }

    /// Hands on the whole replies in `buffer`, which has no nonce before `searched`. Says whether there was one.
    fn deliver(&self, buffer: &mut Vec<u8>, searched: &mut usize) -> Result<bool> {
        let (nonce, mut waiting, mut has_delivered) = (self.nonce.as_bytes(), self.waiting.lock(), false);
        loop {
            let mut ends = memmem::find_iter(&buffer[*searched..], nonce).map(|index| *searched + index);
            let (first, second) = (ends.next(), ends.next());
            *searched = first.unwrap_or(buffer.len().saturating_sub(nonce.len()));
            let Some((first, second)) = first.zip(second) else {
                let most = waiting.front().map_or(0, |(most, _)| *most);
                let is_bounded = *searched <= most && buffer.len() - *searched < 1 << 20;
                return if is_bounded { Ok(has_delivered) } else { Err(garbled(&self.target)) };
            };
            let ending = String::from_utf8_lossy(&buffer[first + nonce.len()..second]).into_owned();
            let (status, said) = ending.split_once(' ').ok_or_else(|| garbled(&self.target))?;
            let said = text::clip(said.lines().find(|line| !line.is_empty()).unwrap_or_default(), 300);
            if status != "0" {
                return Err(self.failure(&said));
            }
            let rest = buffer.split_off(second + nonce.len());
            let mut data = std::mem::replace(buffer, rest);
            data.truncate(first);
            let (_, done) = waiting.pop_front().ok_or_else(|| garbled(&self.target))?;
            self.unanswered.fetch_sub(1, SeqCst);
            drop(done.send(Ok(Reply { data, said })));
            (*searched, has_delivered) = (0, true);
        }
    }

    fn failure(&self, said: &str) -> Error {
        let target = &self.target;
        // dd is kept quiet, and a full disk is what makes it fail.
        if said.is_empty()
            || ["No space left", "quota exceeded", "Wrote only"].iter().any(|words| said.contains(words))
        {
            let message =
                format!("{target} cannot write the files: its disk is full, or the account over quota");
            return Error::new(
                ErrorCode::DiskFull,
                message,
                "Free some room there, or name another directory.",
            );
        }
        let fix = "Check that path and its permissions there. Quote a ~ that means the node's home.";
        Error::new(ErrorCode::Storage, format!("on {target}: {said}"), fix)
    }
}
