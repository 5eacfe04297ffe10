//! What a node has, and who is using it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{count, memory};
use crate::{Error, ErrorCode, Id, Job, Result};

/// A card with less memory is a processor's display adapter.
const LEAST_MEMORY: u64 = 1 << 30;

/// What the operator says of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// Names that a request may give in place of the node's.
    pub tags: Vec<String>,
    /// Whether it is the login node of a Slurm cluster.
    pub slurm: bool,
    /// The directories that its containers see, besides the home and their own.
    pub mounts: Vec<String>,
}

/// A node at one moment. What it could not tell is `None`, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    /// Its cards.
    pub gpus: Vec<Gpu>,
    /// Why cards may be missing from that list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_problem: Option<String>,
    /// The runs that wait for cards, of all clients of the account, first to last.
    pub queue: Vec<Id>,
    /// Its cores.
    pub cpus: Option<u32>,
    /// Its load over the last minute.
    pub load: Option<f64>,
    /// Room in the home directory.
    pub disk_free_bytes: Option<u64>,
    /// The partitions of its Slurm cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<Partition>,
}

/// A card.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    /// Its number in nvidia-smi, rocm-smi or amd-smi.
    pub index: u32,
    /// Its lasting name, which only the node is interested in.
    #[serde(skip)]
    pub uuid: String,
    /// Its model.
    pub model: String,
    /// Its memory.
    pub memory_bytes: Option<u64>,
    /// How much of that is in use.
    pub used_bytes: Option<u64>,
    /// How hard it works.
    pub use_percent: Option<u8>,
    /// Whether a run could get it now.
    pub free: bool,
    /// The run that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Id>,
    /// Who else uses it, as far as can be seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub strangers: Vec<String>,
    /// Whether the account's own CUDA_VISIBLE_DEVICES leaves it out, so that no run gets it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
    /// Whether it is integrated in the processor and uses system memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unified_memory: bool,
}

/// Machines of one kind in a partition of Slurm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Partition {
    /// The partition's name.
    pub partition: String,
    /// Whether jobs go there unless they name another.
    pub default: bool,
    /// The GPUs of each machine, as Slurm writes them: gpu:MODEL:COUNT.
    pub gres: Option<String>,
    /// The cores of the smallest.
    pub cpus: Option<u32>,
    /// Its memory.
    pub memory_bytes: Option<u64>,
    /// How many machines.
    pub nodes: u32,
    /// How many of them run nothing.
    pub idle_nodes: u32,
    /// The longest job, if there is a limit.
    pub time_limit_seconds: Option<u64>,
}

/// Letter case, spaces and dashes do not count: `rtx4090` is in `NVIDIA GeForce RTX 4090`. But `A10` is not in `A100`.
fn is_model(model: &str, asked: &str) -> bool {
    let words = |text: &str| {
        let words = text.split(|character: char| !character.is_alphanumeric());
        words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect::<Vec<_>>()
    };
    let (words, asked) = (words(model), words(asked));
    let is_in = |asked: &String| {
        (0..words.len())
            .any(|first| (first + 1..=words.len()).any(|end| words[first..end].concat() == *asked))
    };
    is_in(&asked.concat()) || (!asked.is_empty() && asked.iter().all(is_in))
}

/// A card of "48 GB" has 45 GiB.
fn as_sold(bytes: u64) -> u64 {
    bytes.next_multiple_of(4 << 30).min(bytes + bytes / 13)
}

impl Inventory {
    /// The cards that `job` could get once they are free.
    pub fn suitable<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Gpu> {
        // Beside a discrete GPU, an integrated GPU is only a display adapter, unless the job names its model.
        let allows_integrated = job.gpu_model.is_some() || self.gpus.iter().all(|gpu| gpu.unified_memory);
        self.gpus.iter().filter(move |gpu| {
            !gpu.withheld
                && (allows_integrated || !gpu.unified_memory)
                && gpu.memory_bytes.is_none_or(|bytes| bytes >= LEAST_MEMORY)
                && job
                    .gpu_memory
                    .is_none_or(|least| gpu.memory_bytes.is_some_and(|bytes| as_sold(bytes) >= least))
                && job.gpu_model.as_deref().is_none_or(|asked| is_model(&gpu.model, asked))
        })
    }

    /// Refuses a job that the node `name` could never run. Slurm judges its own jobs.
    pub fn check(&self, name: &str, job: &Job) -> Result<()> {
        if job.batch.is_some() || self.suitable(job).count() >= job.gpus as usize {
            return Ok(());
        }
        Err(match &self.gpu_problem {
            Some(problem) => Error::new(
                ErrorCode::Unsupported,
                format!("the GPUs of {name} cannot be read: {problem}"),
                "Use another node, and tell its administrator. Commands that ask for no GPU still run there.",
            ),
            None => Error::new(
                ErrorCode::Unsupported,
                format!("{name} can never give {}: it has {}", job.cards(), self.describe_cards()),
                if self.gpus.is_empty() {
                    "Leave out the GPUs, or use another node."
                } else {
                    "Ask for less, or use another node."
                },
            ),
        })
    }

    /// Refuses a job for which the partition that it would go to lacks the GPUs, the machines or the time.
    pub(crate) fn check_cluster(&self, name: &str, job: &Job, seconds: Option<u64>) -> Result<()> {
        let Some(batch) = &job.batch else { return Ok(()) };
        let is_its = |partition: &&Partition| {
            batch.partition.as_ref().map_or(partition.default, |named| *named == partition.partition)
        };
        let cards = |entry: &str| match entry.split('(').next()?.split(':').collect::<Vec<_>>()[..] {
            ["gpu", count] if job.gpu_model.is_none() => count.parse::<u32>().ok(),
            ["gpu", model, count] if job.gpu_model.as_ref().is_none_or(|asked| asked == model) => {
                count.parse().ok()
            }
            _ => None,
        };
        let has_cards = |partition: &&Partition| {
            let entries = partition.gres.iter().flat_map(|gres| gres.split(','));
            (entries.filter_map(cards).any(|count| count >= job.gpus) || job.gpus == 0)
                && partition.time_limit_seconds.is_none_or(|limit| seconds <= Some(limit))
        };
        let machines = self
            .partitions
            .iter()
            .filter(is_its)
            .filter(has_cards)
            .map(|partition| u64::from(partition.nodes));
        if machines.sum::<u64>() >= batch.nodes.into() {
            return Ok(());
        }
        let partition = batch
            .partition
            .as_deref()
            .map_or("its default partition".into(), |named| format!("a partition {named:?}"));
        let message = format!("{name} has no room or time in {partition} for {}", job.describe());
        Err(Error::new(ErrorCode::Unsupported, message, "Look at its partitions, and name one that has."))
    }

    fn describe_cards(&self) -> String {
        let kind = |gpu: &Gpu| {
            let size = gpu.memory_bytes.map(|bytes| format!(" of {}", memory(bytes))).unwrap_or_default();
            let note = if gpu.withheld { " outside the account's CUDA_VISIBLE_DEVICES" } else { "" };
            format!("({}{size}){note}", gpu.model)
        };
        let kinds = self.gpus.chunk_by(|one, next| kind(one) == kind(next));
        let kinds: Vec<_> =
            kinds.map(|same| format!("{} {}", count(same.len(), "GPU"), kind(&same[0]))).collect();
        if kinds.is_empty() {
            "none that nvidia-smi, rocm-smi or amd-smi shows".into()
        } else {
            kinds.join(", ")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_model;

    #[test]
    fn a_model_is_found_by_whole_words_however_they_are_typed() {
        for (model, asked, expected) in [
            ("NVIDIA A100-SXM4-80GB", "a100", true),
            ("NVIDIA A100-SXM4-80GB", "A100 sxm4", true),
            ("NVIDIA A100-SXM4-80GB", "A10", false),
            ("NVIDIA GeForce RTX 4090", "rtx4090", true),
            ("NVIDIA GeForce RTX 4090", "4090", true),
            ("NVIDIA A100-SXM4-40GB", "a100-40gb", true),
            ("NVIDIA L40S", "L4", false),
            ("NVIDIA L40S", "?", false),
        ] {
            assert_eq!(is_model(model, asked), expected, "{asked} in {model}");
        }
    }
}
