//! Reads what a node says of itself.

use runward_core::text::clip;
use runward_core::{Error, ErrorCode, Gpu, Id, Inventory, Partition, Reading, Sample, limits};

/// Partitions in one inventory, and strangers on one card.
const LISTED: usize = 40;

/// What became of the attempt to read a login's environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginEnvironment {
    /// Commands get it.
    Read,
    /// It was read by `sh`, because the node has no bash.
    Absent,
    /// It timed out, or its shell ended early. No command can start.
    Failed,
}

/// What a doctor wants to know of a node beyond its inventory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// Its clock, in seconds since 1970.
    pub clock: Option<i64>,
    /// Its login's environment.
    pub login: LoginEnvironment,
    /// Why no command can start there, if its login or its `setup` is the cause.
    pub broken_setup: Option<Error>,
    /// A syntax error that a startup file has reported. The rest of that file was not executed.
    pub login_warning: Option<String>,
    /// Which of the programs that only some work needs it has.
    pub tools: Vec<String>,
    /// Why Slurm's controller gives no answer.
    pub slurm_problem: Option<String>,
}

/// The rest of each line that starts with this word.
fn values<'a>(lines: &'a [String], key: &'a str) -> impl Iterator<Item = &'a str> {
    lines.iter().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' ')).map(str::trim)
}

fn fields<const COUNT: usize>(text: &str) -> [&str; COUNT] {
    let mut fields = text.splitn(COUNT, ' ');
    std::array::from_fn(|_| fields.next().unwrap_or_default())
}

fn id(text: &str) -> Option<Id> {
    text.parse().ok()
}

/// Reads `TICKET.RUN`.
pub(crate) fn place_in_line(text: &str) -> Option<(u64, Id)> {
    let (ticket, run) = text.split_once('.')?;
    Some((ticket.parse().ok()?, id(run)?))
}

pub(crate) fn broken_setup(cause: &str) -> Error {
    let fix = "Try that line of the config at a bash login there, which starts in the home.";
    Error::new(ErrorCode::Unsupported, format!("the node's setup does not work: {}", clip(cause, 300)), fix)
}

pub(crate) fn health(lines: &[String]) -> Health {
    Health {
        clock: values(lines, "clock").find_map(|seconds| seconds.parse().ok()),
        login: match values(lines, "login").next() {
            Some("read") => LoginEnvironment::Read,
            Some("failed") => LoginEnvironment::Failed,
            _ => LoginEnvironment::Absent,
        },
        broken_setup: values(lines, "unready").next().map(match values(lines, "login").next() {
            Some("failed") => crate::facts::describe_failed_login,
            _ => broken_setup,
        }),
        login_warning: values(lines, "login_warning").next().map(|warning| clip(warning, 300)),
        tools: values(lines, "has").map(|tool| clip(tool, 20)).collect(),
        slurm_problem: values(lines, "trouble").next().map(|cause| clip(cause, 300)),
    }
}

pub(crate) fn inventory(lines: &[String]) -> Inventory {
    let one = |key| values(lines, key).next().unwrap_or_default();
    let mut queue: Vec<_> = values(lines, "queued").filter_map(place_in_line).collect();
    queue.sort();
    let [blocks, size] = fields(one("disk")).map(|number| number.parse::<u64>().ok());
    let stuck = values(lines, "stuck")
        .next()
        .map(|tool| format!("{} hangs, as it does when a driver is stuck", clip(tool, 20)));
    Inventory {
        gpus: values(lines, "card").take(limits::GPUS as usize).filter_map(|card| gpu(card, lines)).collect(),
        gpu_problem: stuck.or(values(lines, "trouble").next().map(|cause| clip(cause, 300))),
        queue: queue.into_iter().map(|(_, run)| run).collect(),
        cpus: one("cpus").parse().ok().filter(|cpus| *cpus > 0),
        load: one("load").parse().ok().filter(|load: &f64| load.is_finite()),
        disk_free_bytes: blocks.zip(size).and_then(|(blocks, size)| blocks.checked_mul(size)),
        partitions: values(lines, "partition").filter_map(partition).take(LISTED).collect(),
    }
}

fn gpu(card: &str, lines: &[String]) -> Option<Gpu> {
    let [index, uuid, memory, used, busy, model] = fields(card);
    let bytes = |mib: &str| mib.parse::<u32>().ok().map(|mib| u64::from(mib) << 20);
    let lease =
        values(lines, "lease").map(fields).find(|[_, uuids]| uuids.split(',').any(|leased| leased == uuid));
    let users: Vec<_> = values(lines, "user").map(fields::<5>).filter(|user| user[0] == uuid).collect();
    let leaseholder = lease.and_then(|[run, _]| id(run));
    let free = values(lines, "free").any(|free| fields::<2>(free)[1] == uuid);
    // A container's processes cannot always be told for the run's, but they are not another account's by name.
    let is_stranger =
        |[_, _, owner, run, _]: &&[&str; 5]| id(run).is_none() && (leaseholder.is_none() || *owner != "-");
    let describe = |[_, pid, owner, _, name]: &[&str; 5]| {
        let owner = if *owner == "-" { String::new() } else { format!(" of {owner}") };
        clip(&format!("{}{owner} (pid {pid})", if name.starts_with('[') { "a process" } else { name }), 100)
    };
    let mut strangers: Vec<_> = users.iter().filter(is_stranger).map(describe).take(LISTED).collect();
    let run_id = leaseholder.or(users.iter().find_map(|user| id(user[3])));
    if !free && run_id.is_none() && strangers.is_empty() && values(lines, "stuck").next().is_none() {
        strangers.push("someone whose process cannot be seen".into());
    }
    let visible = values(lines, "visible").next().unwrap_or("all");
    let is_named = |name: &str| name == index || (name.len() > 4 && uuid.starts_with(name));
    let withheld = visible != "all" && !visible.split(',').map(str::trim).any(is_named);
    Some(Gpu {
        index: index.parse().ok()?,
        uuid: Some(uuid)
            .filter(|uuid| uuid.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'))?
            .into(),
        model: clip(model, 80),
        memory_bytes: bytes(memory),
        used_bytes: bytes(used),
        use_percent: busy.parse().ok(),
        free: free && !withheld,
        run_id,
        strangers,
        withheld,
        unified_memory: values(lines, "unified").any(|unified_uuid| unified_uuid == uuid),
    })
}

fn partition(line: &str) -> Option<Partition> {
    let [name, machines, time_limit, cpus, mib, gres] = fields(line);
    let least = |number: &str| number.trim_end_matches('+').parse::<u32>().ok();
    let [_, idle, _, all] = machines.split('/').collect::<Vec<_>>()[..] else { return None };
    Some(Partition {
        partition: clip(name.trim_end_matches('*'), 60),
        default: name.ends_with('*'),
        gres: (gres != "(null)").then(|| clip(gres, 100)),
        cpus: least(cpus),
        memory_bytes: least(mib).map(|mib| u64::from(mib) << 20),
        nodes: all.parse().ok()?,
        idle_nodes: idle.parse().ok()?,
        time_limit_seconds: seconds(time_limit),
    })
}

/// Reads `[DAYS-][HOURS:]MINUTES:SECONDS`.
fn seconds(time: &str) -> Option<u64> {
    let parts = time.rsplit([':', '-']).zip([1, 60, 3600, 86400]);
    parts.map(|(number, unit)| Some(u64::from(number.parse::<u32>().ok()?) * unit)).sum()
}

/// Reads `SECONDS OUTPUT_BYTES NUMBER:USE:USED...`.
pub(crate) fn sample(line: &str) -> Option<Sample> {
    let [seconds, output_bytes, cards] = fields(line);
    let reading = |card: &str| {
        let [index, busy, used] = card.split(':').collect::<Vec<_>>()[..] else { return None };
        Some(Reading {
            index: index.parse().ok()?,
            use_percent: busy.parse().ok(),
            used_mib: used.parse().ok(),
        })
    };
    Some(Sample {
        seconds: seconds.parse::<u32>().ok()?.into(),
        output_bytes: output_bytes.parse().ok()?,
        cards: cards.split(' ').take(limits::GPUS as usize).map(reading).collect::<Option<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn nothing_that_a_node_says_of_its_cards_is_more_than_text(
            lines in prop::collection::vec("(card 0|user|lease|free|disk|load|partition|queued|stuck|7)( (0|-|GPU-a|9{19}|1/1/0/2|[\\x1b;$'\\PC]{0,3})){0,7}", 0..8),
        ) {
            lines.iter().for_each(|line| drop(sample(line)));
            for gpu in inventory(&lines).gpus {
                prop_assert!(!gpu.uuid.contains([';', '$', '\'']) && !(gpu.model + &gpu.strangers.concat()).contains('\x1b'));
            }
        }
    }
}
