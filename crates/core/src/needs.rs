//! What a request needs of its target, and the job that this makes of a run on a node.

use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{check_text, within};
use crate::text::{clip, count, memory, parse_size};
use crate::{Action, Engine, Error, Features, Result, RunRequest, limits};

/// The variables by which a run is held to its cards.
const PINS: [&str; 3] = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"];

/// What a caller asks of a new sandbox, or of a node for one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Needs {
    /// New sandbox: start empty.
    pub empty: bool,
    /// New sandbox: start from a clone of this git repository.
    pub repo: Option<String>,
    /// The branch of repo.
    pub branch: Option<String>,
    /// Run in this container image.
    pub image: Option<String>,
    /// Default: the first that works.
    pub engine: Option<Engine>,
    /// For a new sandbox, an image or Slurm: memory, such as 4G.
    pub memory: Option<String>,
    /// Likewise: cores.
    #[schemars(range(min = 1, max = limits::CPUS))]
    pub cpus: Option<u32>,
    /// New sandbox: its limit on processes.
    #[schemars(range(min = *limits::PROCESSES.start(), max = *limits::PROCESSES.end()))]
    pub processes: Option<u32>,
    /// GPUs to get. On a node it queues until they are free.
    #[schemars(range(max = limits::GPUS))]
    pub gpus: Option<u32>,
    /// Words of their model's name, such as A100.
    pub gpu_model: Option<String>,
    /// The least free memory of each, such as 40G.
    pub gpu_memory: Option<String>,
    /// Slurm: machines, each with gpus, cpus and memory.
    #[schemars(range(min = 1, max = limits::NODES))]
    pub nodes: Option<u32>,
    /// Slurm's partition.
    pub partition: Option<String>,
    /// Slurm's account.
    pub account: Option<String>,
}

/// What a run on a node gets beyond a shell.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// Cards on each of its machines.
    pub gpus: u32,
    /// Words of their model's name; for Slurm, their type.
    pub gpu_model: Option<String>,
    /// The least bytes that must be free on each.
    pub gpu_memory: Option<u64>,
    /// Cores on each machine.
    pub cpus: Option<u32>,
    /// Bytes of memory on each machine.
    pub memory: Option<u64>,
    /// The container image that it runs in.
    pub image: Option<String>,
    /// The engine for that, if one was asked for.
    pub engine: Option<Engine>,
    /// The [`Features::mounts`] of its container.
    pub mounts: Vec<String>,
    /// Set if it goes through Slurm.
    pub batch: Option<Batch>,
}

/// What only Slurm is asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// How many machines.
    pub nodes: u32,
    /// Default: the cluster's.
    pub partition: Option<String>,
    /// Default: the user's.
    pub account: Option<String>,
}

/// Refuses the first of these that was given.
fn refuse(given: &[(&str, bool)], why: &str, fix: &str) -> Result<()> {
    match given.iter().find(|(_, is_given)| *is_given) {
        Some((what, _)) => Err(Error::invalid(format!("{what} {why}"), fix)),
        None => Ok(()),
    }
}

impl Needs {
    fn check(&self) -> Result<()> {
        for (what, text) in [
            ("the repository", &self.repo),
            ("the branch", &self.branch),
            ("the image", &self.image),
            ("the GPU model", &self.gpu_model),
            ("the partition", &self.partition),
            ("the account", &self.account),
        ] {
            let text = text.as_deref().unwrap_or("unset").trim();
            check_text(what, text, limits::TEXT_BYTES)?;
            if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
                let message = format!("{what} cannot be {:?}", clip(text, 60));
                return Err(Error::invalid(message, "Name one, or leave it out."));
            }
        }
        within("the number of cpus", self.cpus.unwrap_or(1), 1..=limits::CPUS)?;
        let processes = self.processes.unwrap_or(*limits::PROCESSES.start());
        within("the number of processes", processes, limits::PROCESSES)?;
        within("the number of nodes", self.nodes.unwrap_or(1), 1..=limits::NODES)?;
        within("the number of gpus", self.gpus.unwrap_or(0), 0..=limits::GPUS).map(drop)
    }

    fn of_cards(&self) -> [(&str, bool); 2] {
        [("a GPU model", self.gpu_model.is_some()), ("GPU memory", self.gpu_memory.is_some())]
    }

    fn of_slurm(&self) -> [(&str, bool); 3] {
        [
            ("a number of nodes", self.nodes.is_some_and(|nodes| nodes > 1)),
            ("a partition", self.partition.is_some()),
            ("an account", self.account.is_some()),
        ]
    }

    pub(crate) fn check_for_sandbox(&self) -> Result<()> {
        self.check()?;
        let of_nodes = [&self.of_cards()[..], &self.of_slurm()].concat();
        refuse(&of_nodes, "is for a node, not for the sandbox", "Leave it out, or name a node as the target.")
    }

    /// Checks all that is the same for every node.
    pub(crate) fn check_for_node(&self) -> Result<()> {
        self.check()?;
        [&self.gpu_memory, &self.memory]
            .into_iter()
            .flatten()
            .try_for_each(|size| parse_size(size).map(drop))?;
        let of_sandbox = [
            ("an empty workspace", self.empty),
            ("a repository", self.repo.is_some() || self.branch.is_some()),
            ("a limit on processes", self.processes.is_some()),
            ("bubblewrap", self.engine == Some(Engine::Bubblewrap)),
        ];
        refuse(&of_sandbox, "is for the sandbox, not for a node", "Leave it out, or leave out the target.")?;
        if self.gpus.unwrap_or(0) == 0 {
            refuse(&self.of_cards(), "is asked for, and no GPU", "Say how many GPUs it needs.")?;
        }
        let is_idle = self.engine.is_some() && self.image.is_none();
        refuse(&[("an engine", is_idle)], "is asked for, and no image", "Name an image, or leave it out.")
    }
}

impl Job {
    /// The job of `request` on the node `name`, unless it is a plain command there.
    pub(crate) fn of(request: &RunRequest, name: &str, node: &Features) -> Result<Option<Self>> {
        let needs = &request.needs;
        needs.check_for_node()?;
        let trim = |text: &Option<String>| text.as_deref().map(|text| text.trim().to_owned());
        let bytes = |text: &Option<String>| text.as_deref().map(parse_size).transpose();
        let mut job = Self {
            gpus: needs.gpus.unwrap_or(0),
            gpu_model: trim(&needs.gpu_model),
            gpu_memory: bytes(&needs.gpu_memory)?,
            cpus: needs.cpus,
            memory: bytes(&needs.memory)?,
            image: trim(&needs.image),
            engine: needs.engine,
            mounts: needs.image.iter().flat_map(|_| node.mounts.clone()).collect(),
            batch: None,
        };
        if node.slurm {
            let why = format!("cannot be asked of {name}, which has Slurm");
            let (image, room) = (job.image.is_some(), job.gpu_memory.is_some());
            refuse(
                &[("an image", image)],
                &why,
                "Run the cluster's own tool, such as apptainer, in the command.",
            )?;
            refuse(&[("GPU memory", room)], &why, "Name a GPU model or a partition that has enough.")?;
            let is_long = request.wait_seconds == Some(0)
                || !request.after.is_empty()
                || request.timeout_seconds.is_some_and(|limit| limit > limits::LOGIN_NODE_SECONDS);
            let asks =
                Needs { gpus: needs.gpus.filter(|gpus| *gpus > 0), ..needs.clone() } != Needs::default();
            job.batch = (is_long || asks).then(|| Batch {
                nodes: needs.nodes.unwrap_or(1),
                partition: trim(&needs.partition),
                account: trim(&needs.account),
            });
        } else {
            let fix = "Leave it out. For a cluster, a person sets scheduler = \"slurm\" in the config.";
            refuse(&needs.of_slurm(), &format!("is for Slurm, and {name} has none"), fix)?;
            if job.image.is_none() {
                let limits = [("memory", job.memory.is_some()), ("cpus", job.cpus.is_some())];
                let why = format!("cannot be reserved or limited on {name}, which has no Slurm");
                refuse(&limits, &why, "Leave it out, or name an image to run in.")?;
            }
        }
        Ok((job != Self::default()).then_some(job))
    }

    /// Such as `2 A100 GPUs with 40G free`.
    pub fn cards(&self) -> String {
        let model =
            self.gpu_model.as_deref().map(|model| format!("{} ", clip(model, 40))).unwrap_or_default();
        let room = self.gpu_memory.map(|bytes| format!(" with {} free", memory(bytes))).unwrap_or_default();
        count(self.gpus as usize, &format!("{model}GPU")) + &room
    }

    /// All that it gets, in words.
    pub fn describe(&self) -> String {
        let batch = self.batch.as_ref();
        let named =
            |what: &str, name: Option<&String>| name.map(|name| format!("{what} {}", clip(name, usize::MAX)));
        let parts = [
            batch.map(|batch| format!("a Slurm job on {}", count(batch.nodes as usize, "node"))),
            (self.gpus > 0).then(|| self.cards()),
            self.cpus.map(|cpus| count(cpus as usize, "core")),
            self.memory.map(|bytes| format!("{} of memory", memory(bytes))),
            named("partition", batch.and_then(|batch| batch.partition.as_ref())),
            named("account", batch.and_then(|batch| batch.account.as_ref())),
            named("the image", self.image.as_ref()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// A run that named its own cards would leave those that it was given, for someone else's.
pub(crate) fn check_unpinned(action: &Action) -> Result<()> {
    #[expect(clippy::expect_used, reason = "a constant")]
    static PINNED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("({})=[\"']?([0-9]|GPU-)", PINS.join("|"))).expect("a constant")
    });
    if action.job.as_ref().is_none_or(|job| job.gpus == 0) {
        return Ok(());
    }
    let inline = PINNED.captures(&action.command).and_then(|found| Some(found.get(1)?.as_str()));
    match PINS.into_iter().find(|name| action.env.contains_key(*name)).or(inline) {
        Some(name) => Err(Error::invalid(
            format!("it sets {name} itself, and so would not keep to the GPUs that it is given"),
            "Leave that out: runward sets it.",
        )),
        None => Ok(()),
    }
}
