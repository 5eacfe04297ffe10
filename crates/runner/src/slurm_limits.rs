//! Decides whether a pending Slurm job can ever start under the cluster's current configuration.
//!
//! Unless a site sets `EnforcePartLimits` and `DenyOnLimit`, Slurm accepts such a job and leaves it pending forever.
//! The input is the output of `list_job_limits` in `node/slurm.sh`:
//!
//! ```text
//! request NUMBER NODE_COUNT PARTITION QOS ACCOUNT TRES REASON
//! partition PartitionName=NAME QoS=NAME MinNodes=N MaxNodes=N TotalNodes=N
//! qos NAME|GRP_TRES|MAX_TRES_PER_USER|MAX_TRES_PER_ACCOUNT
//! association ACCOUNT|USER|PARTITION|GRP_TRES
//! ```
//!
//! A TRES list is Slurm's notation for resources, such as `cpu=4,mem=16G,gres/gpu=2`.

use std::collections::HashMap;

use runward_core::text::clip;

/// The names of the limits in a `qos` line.
const QOS_LIMIT_NAMES: [&str; 3] = ["GrpTRES", "MaxTRESPerUser", "MaxTRESPerAccount"];

/// What a pending reason of `squeue` implies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReasonKind {
    /// Time, other jobs or the user can resolve it.
    Transient,
    /// The request itself violates a limit.
    Permanent,
    /// The node count is outside the partition's limits, or nodes are down or drained.
    NodeLimit,
    /// The request plus the usage of other jobs exceeds a limit.
    SharedLimit,
    /// The account or QOS was deleted. Some versions also report this for valid jobs on a cluster without accounting.
    InvalidAssociation,
}

impl ReasonKind {
    pub fn from_reason(reason: &str) -> Self {
        let is_accounting_limit = ["QOS", "Assoc", "Max"].iter().any(|prefix| reason.starts_with(prefix));
        match reason {
            "PartitionNodeLimit" => Self::NodeLimit,
            "InvalidAccount" | "InvalidQOS" => Self::InvalidAssociation,
            "PartitionTimeLimit" | "PartitionCpuLimit" | "PartitionConfig" | "MaxMemPerLimit"
            | "BadConstraints" | "QOSNotAllowed" | "AccountNotAllowed" | "ReservationDeleted"
            | "ReservationInvalid" => Self::Permanent,
            // Slurm replaces `QOSNotAllowed` and `AccountNotAllowed` with a sentence.
            _ if reason.replace('_', " ").contains("use this partition") => Self::Permanent,
            _ if !is_accounting_limit => Self::Transient,
            _ if reason.starts_with("QOSMin") || reason.contains("PerJob") || reason.ends_with("PerNode") => {
                Self::Permanent
            }
            _ => Self::SharedLimit,
        }
    }

    pub fn is_usually_permanent(self) -> bool {
        matches!(self, Self::Permanent | Self::NodeLimit)
    }
}

/// Maps the number of each pending job in `lines` to the reason why it can never start, or to `None` if it can.
pub(crate) fn find_permanent_reasons(lines: &[String]) -> HashMap<u64, Option<String>> {
    let limits = ClusterLimits {
        partitions: select_lines(lines, "partition ").collect(),
        qos_rows: select_lines(lines, "qos ").filter_map(split_row).collect(),
        associations: select_lines(lines, "association ").filter_map(split_row).collect(),
    };
    select_lines(lines, "request ")
        .filter_map(JobRequest::parse)
        .map(|request| {
            (request.number, limits.find_permanent_reason(&request).map(|reason| clip(&reason, 300)))
        })
        .collect()
}

fn select_lines<'a>(lines: &'a [String], prefix: &'a str) -> impl Iterator<Item = &'a str> {
    lines.iter().filter_map(move |line| line.strip_prefix(prefix))
}

fn split_row(row: &str) -> Option<[&str; 4]> {
    row.split('|').collect::<Vec<_>>().try_into().ok()
}

/// Finds `name` in a list of `NAME=VALUE` that is separated by commas or spaces.
fn find_value<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split([',', ' ']).find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

/// Parses a TRES amount such as `4` or `1.50G`.
fn parse_amount(text: &str) -> Option<f64> {
    let suffix = "KMGTP".chars().zip(1..).find(|(suffix, _)| text.ends_with(*suffix));
    let (digits, exponent) = suffix.map_or((text, 0), |(_, exponent)| (&text[..text.len() - 1], exponent));
    Some(digits.parse::<f64>().ok()? * 1024_f64.powi(exponent))
}

struct JobRequest<'a> {
    number: u64,
    node_count: Option<u64>,
    partition: &'a str,
    qos: &'a str,
    account: &'a str,
    tres: &'a str,
    reason: &'a str,
}

impl<'a> JobRequest<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [number, node_count, partition, qos, account, tres, reason] =
            line.splitn(7, ' ').collect::<Vec<_>>().try_into().ok()?;
        let node_count = node_count.split('-').next()?.parse().ok();
        Some(Self { number: number.parse().ok()?, node_count, partition, qos, account, tres, reason })
    }
}

struct ClusterLimits<'a> {
    partitions: Vec<&'a str>,
    /// Empty if the cluster has no accounting, or if `sacctmgr` failed.
    qos_rows: Vec<[&'a str; 4]>,
    associations: Vec<[&'a str; 4]>,
}

impl ClusterLimits<'_> {
    fn find_permanent_reason(&self, request: &JobRequest) -> Option<String> {
        // With several partitions or QOS, the reason describes only the one that Slurm evaluated last.
        if request.partition.contains(',') || request.qos.contains(',') {
            return None;
        }
        let reason = request.reason;
        let violation = match ReasonKind::from_reason(reason) {
            ReasonKind::Transient => return None,
            ReasonKind::Permanent => return Some(reason.into()),
            ReasonKind::InvalidAssociation => {
                let has_association = self
                    .associations
                    .iter()
                    .any(|[account, user, ..]| *account == request.account && !user.is_empty());
                let is_invalid = !self.qos_rows.is_empty() && (reason == "InvalidQOS" || !has_association);
                return is_invalid.then(|| reason.into());
            }
            ReasonKind::NodeLimit => self.find_node_violation(request)?,
            ReasonKind::SharedLimit => {
                request.tres.split(',').find_map(|entry| self.find_tres_violation(request, entry))?
            }
        };
        Some(format!("{reason}: {violation}"))
    }

    fn find_partition_value(&self, partition: &str, name: &str) -> Option<&str> {
        find_value(
            self.partitions.iter().find(|line| find_value(line, "PartitionName") == Some(partition))?,
            name,
        )
    }

    /// `TotalNodes` includes nodes that are down or drained.
    fn find_node_violation(&self, request: &JobRequest) -> Option<String> {
        let node_count = request.node_count?;
        ["MinNodes", "MaxNodes", "TotalNodes"].into_iter().find_map(|name| {
            let limit: u64 = self.find_partition_value(request.partition, name)?.parse().ok()?;
            let is_violated = if name == "MinNodes" { node_count < limit } else { node_count > limit };
            is_violated.then(|| {
                format!(
                    "it requests node={node_count}, and partition {} has {name}={limit}",
                    request.partition
                )
            })
        })
    }

    /// Checks whether one `NAME=AMOUNT` of the request exceeds a shared limit even when no other job runs.
    fn find_tres_violation(&self, request: &JobRequest, entry: &str) -> Option<String> {
        let (resource, amount) = entry.split_once('=')?;
        let amount = parse_amount(amount)?;
        let is_exceeded = |limit: &&str| parse_amount(limit).is_some_and(|limit| amount > limit);
        let partition_qos = self.find_partition_value(request.partition, "QoS");
        let qos_rows =
            self.qos_rows.iter().filter(|[name, ..]| *name == request.qos || Some(*name) == partition_qos);
        let association_limits = self
            .associations
            .iter()
            .filter(|[account, _, partition, _]| {
                *account == request.account && ["", request.partition].contains(partition)
            })
            .filter_map(|[.., group_tres]| find_value(group_tres, resource));
        QOS_LIMIT_NAMES.into_iter().zip(1..).find_map(|(name, column)| {
            let qos_limits: Vec<_> =
                qos_rows.clone().filter_map(|row| find_value(row[column], resource)).collect();
            // A QOS limit overrides the association's. Either QOS can override the other, so both must be exceeded.
            let limit = match qos_limits.first() {
                Some(limit) => qos_limits.iter().all(is_exceeded).then_some(*limit)?,
                None if name == "GrpTRES" => association_limits.clone().find(is_exceeded)?,
                None => return None,
            };
            Some(format!("it requests {entry}, and {name} is {resource}={limit}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reasons_are_classified_by_whether_they_can_resolve() {
        let permanent = "QOSMinGRES QOSMinCpuNotSatisfied MaxMemPerLimit QOSMaxGRESPerNode AssocMaxCpuPerNode \
                         QOSMaxWallDurationPerJobLimit AssocMaxBillingMinutesPerJob ReservationDeleted \
                         Job's_QOS_not_permitted_to_use_this_partition_(main_allows_a_not_b)";
        let shared =
            "QOSMaxGRESPerUser QOSMaxNodePerUserLimit MaxNodePerAccount QOSMaxJobsPerUserLimit AssocGrpGRES";
        let transient =
            "None Resources Priority Dependency PartitionDown JobHeldAdmin ReqNodeNotAvail Constraints";
        for (reasons, expected) in [
            (permanent, ReasonKind::Permanent),
            (shared, ReasonKind::SharedLimit),
            (transient, ReasonKind::Transient),
        ] {
            for reason in reasons.split(' ') {
                assert_eq!(ReasonKind::from_reason(reason), expected, "{reason}");
            }
        }
    }

    #[test]
    fn ambiguous_reason_is_permanent_only_if_request_alone_violates_limit() {
        let limits = [
            "partition PartitionName=main QoS=N/A MaxNodes=UNLIMITED MinNodes=0 TotalNodes=4",
            "partition PartitionName=large QoS=large MaxNodes=8 MinNodes=2 TotalNodes=16",
            "qos normal||gres/gpu=2,mem=1.50G|",
            "qos large|cpu=500|gres/gpu=8|",
            "association vision|||cpu=64",
            "association vision|alice||",
        ];
        for (request, expected) in [
            ("4 main normal vision cpu=4 PartitionNodeLimit", false),
            ("5 main normal vision cpu=5 PartitionNodeLimit", true),
            ("1 large normal vision cpu=1 PartitionNodeLimit", true),
            ("9 large normal vision cpu=9 PartitionNodeLimit", true),
            ("5 main,large normal vision cpu=5 PartitionTimeLimit", false),
            ("1 main normal vision cpu=1,gres/gpu=2 QOSMaxGRESPerUser", false),
            ("1 main normal vision cpu=1,gres/gpu=3 QOSMaxGRESPerUser", true),
            ("2 large normal vision cpu=1,gres/gpu=3 QOSMaxGRESPerUser", false),
            ("1 main normal vision mem=1536M QOSMaxMemoryPerUser", false),
            ("1 main normal vision mem=1537M QOSMaxMemoryPerUser", true),
            ("1 main normal vision cpu=65 AssocGrpCpuLimit", true),
            ("2 large normal vision cpu=65 QOSGrpCpuLimit", false),
            ("1 main normal vision cpu=1 InvalidAccount", false),
            ("1 main normal deleted cpu=1 InvalidAccount", true),
        ] {
            let mut lines = limits.map(String::from).to_vec();
            lines.push(format!("request 7 {request}"));
            assert_eq!(find_permanent_reasons(&lines)[&7].is_some(), expected, "{request}");
        }
        let without_accounting = ["request 7 1 main (null) (null) cpu=1 InvalidAccount".to_owned()];
        assert_eq!(find_permanent_reasons(&without_accounting)[&7], None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn permanent_reason_has_no_control_characters(
            lines in prop::collection::vec(
                "request 7 1 a a a cpu=[9éG\\x1b]{0,2} (QOSMin|QOSGrp)[\\x1b\\r\\PC]{0,2}|(qos|association) a(\\|(cpu=[1éG]{0,2})?){3}",
                0..5,
            ),
        ) {
            for reason in find_permanent_reasons(&lines).into_values().flatten() {
                prop_assert!(!reason.contains(char::is_control));
            }
        }
    }
}
