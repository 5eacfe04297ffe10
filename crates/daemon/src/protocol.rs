//! One call a connection, in JSON lines: a [`Header`] and a [`Call`] go in, a [`Reply`] comes back.

use std::any::Any;
use std::mem::take;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runward_core as core;
use runward_core::{Access, Answer, Caller, Error, ErrorCode, Page, Result};
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::{
    AcceptConfig, AddApprover, AddNode, AddToken, Changed, Client, ConfigChange, Finding, Gc, Identity,
    Login, NodeAdded, RemoveNode, RemoveSecret, RevokeToken, SetSecret, Token, TokenAdded, Verified,
};

/// The longest line of a request: the largest stdin in base64, and room for the rest.
pub const REQUEST_BYTES: u64 = 16 << 20;

/// Orders builds: by version, then by the age of the program's file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Build(Vec<u32>, i64);

impl Build {
    pub fn of(program: &Path) -> Self {
        let version = env!("CARGO_PKG_VERSION").split('.').filter_map(|number| number.parse().ok()).collect();
        Self(version, program.metadata().map_or(0, |metadata| metadata.mtime()))
    }
}

/// A request's own context. Every version must be able to read it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub build: Build,
    pub caller: Caller,
    pub agent_socket: Option<PathBuf>,
    #[serde(default)]
    pub token: Option<String>,
    pub purpose: Purpose,
    /// Whether the client understands [`Reply::Bytes`].
    #[serde(default)]
    pub takes_bytes: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    Call,
    Status,
    Shutdown,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply<T> {
    Done(T),
    Failed(Error),
    /// The client is newer, so the daemon leaves to make room for its version.
    Outdated,
    /// Comes on a line of its own, before the reply proper.
    Warning(String),
    /// Likewise. This much stdout and stderr follow it as they are, and the reply proper lacks them.
    Bytes([usize; 2]),
}

/// A running daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// Its process id.
    pub pid: u32,
    /// Its version.
    pub version: String,
    /// Its config file.
    pub config: PathBuf,
    /// Its state directory.
    pub state: PathBuf,
}

pub(crate) fn encode<T: Serialize>(result: Result<T>) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&result.map_or_else(Reply::Failed, Reply::Done))
}

/// Sends a run's exact output ahead of the rest, since base64 in JSON would take most of the time of a long log.
fn encode_apart<T: Serialize + Any>(mut result: Result<T>, takes_bytes: bool) -> serde_json::Result<Vec<u8>> {
    let output = result.as_mut().ok().and_then(|reply| (reply as &mut dyn Any).downcast_mut());
    let Some(core::RawOutput { stdout, stderr, .. }) = output.filter(|_| takes_bytes) else {
        return encode(result);
    };
    let (stdout, stderr) = (take(&mut stdout.0), take(&mut stderr.0));
    let lengths = serde_json::to_vec(&Reply::<()>::Bytes([stdout.len(), stderr.len()]))?;
    Ok([&lengths[..], b"\n", &stdout, &stderr, &encode(result)?].concat())
}

/// What a call needs of the config.
#[derive(PartialEq)]
enum Needs {
    Nothing,
    Nodes,
    Config,
}

impl Needs {
    fn check(&self, host: &Host) -> Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Nodes => host.config.knows_nodes(),
            Self::Config => host.config.current().map(drop),
        }
    }
}

/// Who may make a call, beyond what core checks.
enum For {
    Anyone,
    /// Tokens that may read the work of others.
    Readers,
    /// Those that may manage it.
    Managers,
    /// No token.
    Operator,
}

pub(crate) fn only_local(what: &str) -> Error {
    let fix = "Do it on the server, under its account and without RUNWARD_URL.";
    Error::new(ErrorCode::Forbidden, format!("only the server's operator can {what}"), fix)
}

impl For {
    fn check(&self, caller: &Caller) -> Result<()> {
        match self {
            Self::Readers => caller.need(Access::Read, "check the evidence"),
            Self::Managers => caller.need(Access::Manage, "see or accept a change of the config"),
            Self::Operator if caller.others.is_some() => Err(only_local("do this")),
            Self::Anyone | Self::Operator => Ok(()),
        }
    }
}

/// Makes each line a variant of [`Call`], a method of [`Client`] and an arm of the dispatch.
macro_rules! calls {
    ($($variant:ident for $who:ident needs $needs:ident: $($part:ident .)? [$method:ident]($request:ty) -> $reply:ty;)*) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) enum Call {
            $($variant($request),)*
        }

        impl Call {
            pub async fn dispatch(self, host: &Host, Header { caller, takes_bytes, .. }: &Header) -> serde_json::Result<Vec<u8>> {
                match self {
                    $(Self::$variant(request) => encode_apart(match For::$who.check(caller).and_then(|()| Needs::$needs.check(host)) {
                        Ok(()) => Box::pin(host$(.$part)?.$method(caller, request)).await,
                        Err(error) => Err(error),
                    }, *takes_bytes),)*
                }
            }
        }

        impl Client {
            $(
                #[doc = concat!("Calls `", stringify!($method), "` in the daemon; see its request's type.")]
                pub async fn $method(&self, request: $request) -> Result<$reply> {
                    self.call(Call::$variant(request)).await
                }
            )*
        }
    };
}

calls! {
    Overview for Anyone needs Config: runward.[overview](()) -> core::Overview;
    Targets for Anyone needs Config: runward.[targets](()) -> Page<core::TargetView>;
    Run for Anyone needs Config: runward.[run](core::RunRequest) -> Answer<core::RunView>;
    Submit for Anyone needs Config: runward.[submit](core::RunRequest) -> Answer<core::RunBrief>;
    Result for Anyone needs Nodes: runward.[result](String) -> core::RunView;
    Follow for Anyone needs Nodes: runward.[follow](core::FollowRequest) -> core::Followed;
    Read for Anyone needs Nodes: runward.[read](core::ReadRequest) -> core::RawOutput;
    Watch for Anyone needs Nodes: runward.[watch](core::WatchRequest) -> core::Watched;
    Plots for Anyone needs Nodes: runward.[plots](String) -> core::Plots;
    Glance for Anyone needs Nothing: runward.[glance](core::GlanceRequest) -> Vec<String>;
    Get for Anyone needs Nodes: runward.[get](core::GetRequest) -> core::RunView;
    List for Anyone needs Nodes: runward.[list](core::ListRequest) -> Page<core::RunBrief>;
    Stop for Anyone needs Nodes: runward.[stop](core::StopRequest) -> core::Stopped;
    StopRuns for Anyone needs Nodes: runward.[stop_runs](core::StopRunsRequest) -> Page<core::StopItem>;
    Pending for Anyone needs Config: runward.[pending](String) -> core::Pending;
    Approve for Anyone needs Config: runward.[approve](core::ApproveRequest) -> core::RunBrief;
    Deny for Anyone needs Nothing: runward.[deny](core::DenyRequest) -> Answer<core::RunBrief>;
    NewSession for Anyone needs Config: runward.[new_session](core::SessionRequest) -> Answer<core::SessionView>;
    Sessions for Anyone needs Nothing: runward.[sessions](core::SessionsRequest) -> Page<core::SessionView>;
    CloseSession for Anyone needs Nodes: runward.[close_session](core::CloseRequest) -> Answer<core::Closed>;
    Diff for Anyone needs Nothing: runward.[diff](core::DiffRequest) -> core::Diff;
    Apply for Anyone needs Config: runward.[apply](core::ApplyRequest) -> Answer<core::RunView>;
    Delegate for Anyone needs Config: runward.[delegate](core::DelegateRequest) -> Answer<core::RunView>;
    Deploy for Anyone needs Config: runward.[deploy](core::DeployRequest) -> Answer<core::RunView>;
    Rollback for Anyone needs Config: runward.[rollback](core::RollbackRequest) -> Answer<core::RunView>;
    DeleteApp for Anyone needs Config: runward.[delete_app](core::DeleteAppRequest) -> Answer<core::RunView>;
    InspectApp for Anyone needs Config: runward.[inspect_app](core::InspectRequest) -> core::RunView;
    Apps for Anyone needs Config: runward.[apps](core::AppsRequest) -> core::Apps;
    Push for Anyone needs Config: runward.[push](core::PushRequest) -> Answer<core::RunView>;
    Pull for Anyone needs Config: runward.[pull](core::PullRequest) -> Answer<core::RunView>;
    ConfigureProject for Anyone needs Nothing: runward.[configure_project](core::ProjectRequest) -> core::ProjectView;
    Evidence for Anyone needs Nothing: runward.[evidence](core::EvidenceRequest) -> Page<core::Entry>;
    Verify for Readers needs Nothing: [verify](()) -> Verified;
    Identity for Anyone needs Nothing: [identity](()) -> Identity;
    AddToken for Operator needs Config: [add_token](AddToken) -> Answer<TokenAdded>;
    PrepareToServe for Operator needs Nothing: [prepare_to_serve](Option<PathBuf>) -> ();
    Tokens for Operator needs Nothing: [tokens](()) -> Page<Token>;
    RevokeToken for Operator needs Nothing: [revoke_token](RevokeToken) -> Answer<Changed>;
    Doctor for Operator needs Nothing: [doctor](Vec<String>) -> Page<Finding>;
    Recover for Operator needs Nothing: [recover](core::RecoverRequest) -> Answer<core::Recovered>;
    Gc for Operator needs Config: [gc](Gc) -> Answer<core::Collected>;
    AddNode for Operator needs Config: [add_node](AddNode) -> Answer<NodeAdded>;
    RemoveNode for Operator needs Config: [remove_node](RemoveNode) -> Answer<Changed>;
    LoginArguments for Operator needs Config: [login_arguments](Login) -> Option<Vec<std::ffi::OsString>>;
    CheckLogin for Operator needs Config: [check_login](Login) -> Changed;
    EndLogin for Operator needs Config: [end_login](Login) -> Changed;
    SetSecret for Operator needs Nothing: [set_secret](SetSecret) -> Answer<Changed>;
    RemoveSecret for Operator needs Nothing: [remove_secret](RemoveSecret) -> Answer<Changed>;
    Secrets for Operator needs Nothing: [secrets](()) -> Page<String>;
    AddApprover for Operator needs Config: [add_approver](AddApprover) -> Answer<Changed>;
    Approvers for Anyone needs Config: [approvers](()) -> Page<String>;
    ConfigChange for Managers needs Config: [config_change](()) -> Option<ConfigChange>;
    AcceptConfig for Managers needs Config: [accept_config](AcceptConfig) -> Changed;
    DraftGrant for Anyone needs Config: runward.[draft_grant](core::GrantRequest) -> core::Terms;
    Grant for Anyone needs Config: runward.[grant](core::SignedTerms) -> core::Grant;
    Grants for Anyone needs Nothing: runward.[grants](()) -> Page<core::Grant>;
    Revoke for Anyone needs Nothing: runward.[revoke](core::RevokeRequest) -> Answer<core::Grant>;
}
