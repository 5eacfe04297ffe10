//! The port through which work is done.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Authorized, Error, Features, Id, Inventory, ModelUse, Offsets, Result, Sample, Sandboxes, Stream, Target,
};

/// Starts, follows and stops runs on its targets. The target holds the truth about a run.
///
/// An `Err` from any method means that nothing is known: it changes no state, and core asks again. Dropping one of
/// these futures never affects the run.
#[async_trait]
pub trait Executor: Send + Sync {
    /// The names of all targets.
    fn targets(&self) -> Vec<String>;

    /// What `name` stands for now. It does not contact the target.
    async fn locate(&self, name: &str) -> Result<Target>;

    /// What the operator says of the target of this name.
    fn features(&self, _name: &str) -> Features {
        Features::default()
    }

    /// The fingerprints by which the target is known. It does not contact the target.
    fn host_keys(&self, _target: &Target) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Makes sure that there is a way to the target. It should cost nothing when there is one already.
    async fn reach(&self, _target: &Target) -> Result<Reach> {
        Ok(Reach::default())
    }

    /// Says that someone has just asked for the target, so a failure to reach it should not be remembered.
    fn hurry(&self, _target: &Target) {}

    /// An id that the target is prepared for, so that a command starts sooner under it. It is random, and given only once.
    fn next_id(&self, _target: &Target) -> Option<Id> {
        None
    }

    /// Starts the run unless its id was ever claimed, then goes on as [`Executor::resume`] does.
    async fn start(&self, run: &Authorized, from: Offsets, observer: Arc<dyn Observer>) -> Result<()>;

    /// Tells `observer` the run's state and its output after `from`, and returns once its end and all its output
    /// were told. It never starts anything: an unknown id ends as [`End::Absent`], and can then never be started.
    async fn resume(
        &self,
        target: &Target,
        run: &Id,
        from: Offsets,
        observer: Arc<dyn Observer>,
    ) -> Result<()>;

    /// Sends TERM to all processes of the run, KILL after `grace`, and checks that they are gone.
    async fn stop(&self, target: &Target, run: &Id, grace: Duration) -> Result<StopReport>;

    /// Stops several runs together, and returns one result for each of `run_ids`, in order. No queued run among them
    /// should start on the resources that another releases.
    async fn stop_runs(&self, target: &Target, run_ids: &[Id], grace: Duration) -> Vec<Result<StopReport>> {
        join_all(run_ids.iter().map(|run_id| self.stop(target, run_id, grace))).await
    }

    /// The processes that [`Executor::stop`] would signal.
    async fn processes(&self, target: &Target, run: &Id) -> Result<Vec<Process>>;

    /// Returns when the target has answered and the observers know what it knew at the time of the call.
    async fn refresh(&self, _target: &Target) -> Result<()> {
        Ok(())
    }

    /// What the target has, and who is using it. The answer may be `max_age` old.
    async fn inventory(&self, _target: &Target, _max_age: Duration) -> Result<Inventory> {
        Ok(Inventory::default())
    }

    /// The samples of a run's cards that were taken more than `seconds` after its start, oldest first.
    async fn samples(&self, _target: &Target, _run: &Id, _seconds: u64) -> Result<Vec<Sample>> {
        Ok(Vec::new())
    }

    /// Says that someone is waiting for news from the target, until the result is dropped.
    fn attend(&self, _target: &Target) -> Attention {
        Box::new(())
    }

    /// Removes what the target keeps of these finished runs.
    async fn discard(&self, _target: &Target, _runs: &[Id]) -> Result<()> {
        Ok(())
    }

    /// The runs that the target has a record of, from any client, with one request. It changes nothing.
    async fn list_runs(&self, _target: &Target) -> Result<Vec<crate::ListedRun>> {
        Ok(Vec::new())
    }

    /// Its sandboxes, if it has the target [`crate::SANDBOX`].
    fn sandboxes(&self) -> Option<&dyn Sandboxes> {
        None
    }
}

/// Held while someone waits; see [`Executor::attend`].
pub type Attention = Box<dyn Send + Sync>;

/// What is known of a target that was reached.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    /// Why runs there end when the connection does, if they do. Detached work is refused with this error.
    pub fragile: Option<Error>,
    /// The fingerprint that it presented.
    pub host_key: Option<String>,
}

/// Takes an executor's news of one run. Repeating news does no harm.
pub trait Observer: Send + Sync {
    /// The target has taken the run, and will start it by itself.
    fn queued(&self, _wait: Wait) {}

    /// Whether the target has frozen the run for the time being.
    fn suspended(&self, _is_suspended: bool) {}

    /// What the run was given.
    fn placed(&self, _placement: Placement) {}

    /// The run started `age` ago and has not ended.
    fn running(&self, age: Duration);

    /// Output at `offset` of `stream`, with no gap before it. On an error the executor returns that error.
    fn output(&self, stream: Stream, offset: u64, bytes: &[u8]) -> Result<()>;

    /// The run is over. Output up to [`Ending::output`] may still follow.
    fn ended(&self, ending: Ending);

    /// The run is about to make `request` with a credential. On an error it must not.
    fn uses(&self, _credential: &str, _request: &str) -> Result<()> {
        Ok(())
    }

    /// Like [`Observer::uses`], for a request that counts against the run's [`crate::Budget`].
    fn record_model_request(&self, credential: &str, request: &str) -> Result<()> {
        self.uses(credential, request)
    }

    /// What has come of such a request to the run's model.
    fn spends(&self, _used: ModelUse) {}
}

/// What a queued run waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Free cards, at this place in its node's queue, from 1.
    Cards(u32),
    /// An answer from the driver of its node's cards.
    Driver,
    /// Another run's success.
    Run(Id),
    /// Slurm, which may have named its reason.
    Slurm(Option<String>),
}

/// What a node has given a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    /// The numbers of its cards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<u32>,
    /// The id of its Slurm job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_job: Option<u64>,
    /// The machines of that job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_nodes: Option<String>,
}

/// What the target knows of a run that is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    /// How it ended.
    pub end: End,
    /// How long ago it started, if known.
    pub age: Option<Duration>,
    /// How long it ran, if known.
    pub elapsed: Option<Duration>,
    /// The length of its whole output.
    pub output: Offsets,
    /// Whether the target had to drop output, as for lack of room.
    pub output_dropped: bool,
    /// Processes that it left behind.
    pub left_running: Vec<Process>,
    /// Sentences on what the target did to it, such as blocking a request.
    pub notes: Vec<String>,
}

impl Ending {
    /// An ending of which nothing more is known.
    pub fn new(end: End, output: Offsets) -> Self {
        Self {
            end,
            age: None,
            elapsed: None,
            output,
            output_dropped: false,
            left_running: Vec::new(),
            notes: Vec::new(),
        }
    }
}

/// The ways that a run ends. Exit codes are a shell's: 128+n for signal n.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// By itself.
    Exited(i32),
    /// After a stop.
    Stopped(Option<i32>),
    /// At its time limit.
    TimedOut(Option<i32>),
    /// Its process is gone and left no exit record.
    Vanished,
    /// The target has no record of it.
    Absent,
    /// It was taken out of a queue, as this sentence says.
    Withdrawn(String),
    /// The command could not be started.
    NotStarted(Error),
}

/// A process on a target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    /// Its process id.
    pub pid: u32,
    /// Its program's name.
    pub name: String,
}

/// What a stop found and did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StopReport {
    /// The processes that were sent TERM.
    pub found: Vec<Process>,
    /// Those that were still there after the grace, and were sent KILL.
    pub killed: Vec<Process>,
    /// Those that were still there after that.
    pub survivors: Vec<Process>,
}
