//! Calls the daemon. The methods for each call are made in `protocol`.

use std::any::{Any, TypeId};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use runward_core::{
    Access, ApplyRequest, Bytes, Caller, DelegateRequest, DeleteAppRequest, DeployRequest, Error, ErrorCode,
    Manner, PullRequest, PushRequest, RawOutput, Result, RollbackRequest, RunRequest,
};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::protocol::{Build, Call, Header, Purpose, REQUEST_BYTES, Reply, only_local};
use crate::remote::{Remote, mismatch};
use crate::watchdog::wait_until_unresponsive;
use crate::{Key, Origin, Paths, Status, launch};

const ATTEMPTS: u32 = 4;

/// The stdout and stderr of a [`Reply::Bytes`].
type Streams = Option<[Vec<u8>; 2]>;

/// Takes what the daemon wants every caller to hear.
pub type Warn = Arc<dyn Fn(String) + Send + Sync>;

/// A thin client of the daemon. It holds no connection between calls.
#[derive(Clone)]
pub struct Client {
    paths: Paths,
    program: PathBuf,
    build: Build,
    remote: Option<Remote>,
    /// If set, the daemon takes the calls as those of its holder.
    pub token: Option<String>,
    /// Who the calls are from.
    pub caller: Caller,
    /// The caller's SSH agent, which the daemon may use to log in.
    pub agent_socket: Option<PathBuf>,
    /// Gets the warnings that come with each answer.
    pub warn: Option<Warn>,
}

impl Client {
    /// A client of the daemon for `paths`. `program` is the `runward` binary that starts it.
    pub fn new(paths: Paths, program: PathBuf, caller: Caller) -> Self {
        Self {
            paths,
            build: Build::of(&program),
            program,
            remote: None,
            token: None,
            caller,
            agent_socket: None,
            warn: None,
        }
    }

    /// Has all calls go to a shared server.
    pub fn through(self, server: Origin, token: String) -> Result<Self> {
        Ok(Self { remote: Some(Remote::new(server)?), token: Some(token), ..self })
    }

    /// That server.
    pub fn server(&self) -> Option<&Origin> {
        self.remote.as_ref().map(|remote| &remote.origin)
    }

    /// Refuses to do `what` through a server.
    pub fn check_local(&self, what: &str) -> Result<()> {
        if self.remote.is_some() { Err(only_local(what)) } else { Ok(()) }
    }

    /// The approvers as whom the caller can try to sign with a key of this machine. A server lends its keys only to
    /// tokens that manage everything.
    pub async fn signers(&self) -> Result<Vec<String>> {
        if self.remote.is_none() && self.identity(()).await?.others < Access::Manage {
            return Ok(Vec::new());
        }
        Ok(Key::holders(&self.paths, self.approvers(()).await?.items))
    }

    /// The places of config and state.
    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    /// The daemon, if one runs. It starts none.
    pub async fn status(&self) -> Result<Option<Status>> {
        self.ask_running(Purpose::Status).await
    }

    /// Ends the daemon, if one runs, and returns when it has gone. Runs go on.
    pub async fn shut_down(&self) -> Result<Option<Status>> {
        self.ask_running(Purpose::Shutdown).await
    }

    async fn ask_running(&self, purpose: Purpose) -> Result<Option<Status>> {
        let Ok(stream) = launch::connect(&self.paths).await else { return Ok(None) };
        match self.exchange_with_watchdog(stream, purpose, b"null", false).await? {
            Ok((Reply::Done(status), _)) => Ok(serde_json::from_str(status.get()).ok()),
            Ok((Reply::Failed(error), _)) => Err(error),
            Ok(_) | Err(_) => Ok(None),
        }
    }

    pub(crate) async fn call<T: DeserializeOwned + Any>(&self, call: Call) -> Result<T> {
        let (reply, bytes) = self.send(call, TypeId::of::<T>() == TypeId::of::<RawOutput>()).await?;
        let mut reply = serde_json::from_str(reply.get()).map_err(|error| mismatch(&error))?;
        if let (Some(RawOutput { stdout, stderr, .. }), Some(bytes)) =
            ((&mut reply as &mut dyn Any).downcast_mut(), bytes)
        {
            [*stdout, *stderr] = bytes.map(Bytes);
        }
        Ok(reply)
    }

    /// A call is repeated if the daemon dies under it. A request to run gets a key first, so it still runs once.
    async fn send(&self, mut call: Call, takes_bytes: bool) -> Result<(Box<RawValue>, Streams)> {
        if let Call::Run(RunRequest { idempotency_key: key @ None, .. })
        | Call::Submit(RunRequest { idempotency_key: key @ None, .. })
        | Call::Apply(ApplyRequest { idempotency_key: key @ None, .. })
        | Call::Delegate(DelegateRequest { idempotency_key: key @ None, .. })
        | Call::Deploy(DeployRequest { manner: Manner { idempotency_key: key @ None, .. }, .. })
        | Call::Rollback(RollbackRequest {
            manner: Manner { idempotency_key: key @ None, .. }, ..
        })
        | Call::DeleteApp(DeleteAppRequest {
            manner: Manner { idempotency_key: key @ None, .. }, ..
        })
        | Call::Push(PushRequest { manner: Manner { idempotency_key: key @ None, .. }, .. })
        | Call::Pull(PullRequest { manner: Manner { idempotency_key: key @ None, .. }, .. }) = &mut call
        {
            *key = Some(runward_core::automatic_key()?);
        }
        let call = serde_json::value::to_raw_value(&{ call })
            .map_err(|error| Error::invalid(error.to_string(), "Use valid text."))?;
        if call.get().len() as u64 >= REQUEST_BYTES {
            let message = format!("the request is larger than the limit of {} MiB", REQUEST_BYTES >> 20);
            return Err(Error::invalid(message, "Copy large data to the node and read it from there."));
        }
        if let Some(remote) = &self.remote {
            return Ok((remote.call(self, &call).await?, None));
        }
        let mut cause = "it keeps being replaced".to_owned();
        let mut met_older = false;
        for attempt in 0..ATTEMPTS {
            let stream = if met_older {
                // An older client that was waiting may have started its own version again.
                let evict = async { drop(self.ask_running(Purpose::Call).await) };
                launch::replace(&self.paths, &self.program, evict).await?
            } else {
                launch::connect_or_start(&self.paths, &self.program).await?
            };
            match self
                .exchange_with_watchdog(stream, Purpose::Call, call.get().as_bytes(), takes_bytes)
                .await?
            {
                Ok((Reply::Done(reply), bytes)) => return Ok((reply, bytes)),
                Ok((Reply::Failed(error), _)) => return Err(error),
                Ok(_) => met_older = true,
                Err(error) => cause = error.to_string(),
            }
            tokio::time::sleep(Duration::from_millis(20) * attempt).await;
        }
        let fix = format!(
            "Look at {}/daemon.log. List the runs before you ask for one again.",
            self.paths.state.display()
        );
        Err(Error::new(ErrorCode::Daemon, format!("the daemon gave no answer: {cause}"), fix))
    }

    /// The outer error is a daemon that does not answer, which a retry would only wait for again.
    async fn exchange_with_watchdog(
        &self,
        stream: UnixStream,
        purpose: Purpose,
        call: &[u8],
        takes_bytes: bool,
    ) -> Result<io::Result<(Reply<Box<RawValue>>, Streams)>> {
        // The pid is 0 if the daemon is in another PID namespace.
        let daemon_pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).filter(|pid| *pid > 0);
        tokio::select! {
            biased;
            reply = self.exchange(stream, purpose, call, takes_bytes) => Ok(reply),
            error = wait_until_unresponsive(daemon_pid, || self.send_probe()) => Err(error),
        }
    }

    /// Returns when the daemon has answered a status request or has exited.
    async fn send_probe(&self) {
        if let Ok(stream) = launch::connect(&self.paths).await {
            // A CLI caller would consume the warnings that are delivered only once.
            let probe_client = Self { warn: None, caller: Caller::library("watchdog"), ..self.clone() };
            drop(probe_client.exchange(stream, Purpose::Status, b"null", false).await);
        }
    }

    async fn exchange(
        &self,
        mut stream: UnixStream,
        purpose: Purpose,
        call: &[u8],
        takes_bytes: bool,
    ) -> io::Result<(Reply<Box<RawValue>>, Streams)> {
        let header = Header {
            build: self.build.clone(),
            caller: self.caller.clone(),
            agent_socket: self.agent_socket.clone(),
            token: self.token.clone(),
            purpose,
            takes_bytes,
        };
        stream.write_all(&[&serde_json::to_vec(&header)?[..], b"\n", call, b"\n"].concat()).await?;
        let (mut stream, mut line, mut bytes) =
            (BufReader::with_capacity(64 << 10, stream), Vec::new(), None);
        let reply = loop {
            line.clear();
            stream.read_until(b'\n', &mut line).await?;
            match serde_json::from_slice(&line)? {
                Reply::Warning(warning) => self.warn.iter().for_each(|warn| warn(warning.clone())),
                Reply::Bytes(lengths) => {
                    for part in bytes.insert(lengths.map(|length| vec![0; length])) {
                        stream.read_exact(part).await?;
                    }
                }
                reply => break reply,
            }
        };
        if purpose == Purpose::Shutdown || matches!(reply, Reply::Outdated) {
            drop(stream.read_u8().await);
        }
        Ok((reply, bytes))
    }
}
