//! The port: each call becomes work for a thread that may block.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use parking_lot::Mutex;
use runward_core::{
    Action, Authorized, Caller, Cargo, Error, Files, Id, Kind, OnProgress, Preview, ProjectRequest,
    ProjectView, PullRequest, PushRequest, Result, Run, SANDBOX, Target, Transfer, Transferred,
};
use runward_runner::Connector;
use tokio::sync::watch;
use wildmatch::WildMatch;

use crate::crew::Crew;
use crate::ownership::{Ownership, verify_owner};
use crate::parcel::{Depth, Shelf, Source};
use crate::places::{Places, text_of};
use crate::pool::Pool;
use crate::push::{Purpose, Push};
use crate::records::Records;
use crate::remote::Remote;
use crate::tally::Tally;
use crate::trip::Trip;
use crate::{configure, names, pull, snapshot, unusable};

type Dial = dyn Fn(&Action) -> Result<Arc<dyn Connector>> + Send + Sync;
/// Transfers with the same direction, address and remote path take turns.
type Queue = tokio::sync::Mutex<()>;

/// The [`Files`] port, for any nodes that a shell can be started on.
pub struct Carrier {
    shared: Arc<Shared>,
    dial: Box<Dial>,
    /// By name and address.
    pools: Mutex<HashMap<(String, String), Arc<Pool>>>,
    queues: Mutex<HashMap<String, Weak<Queue>>>,
}

pub(crate) struct Shared {
    pub directory: PathBuf,
    pub private: Vec<PathBuf>,
    pub records: Records,
}

#[derive(Default)]
struct Terms {
    withheld: Vec<String>,
    progress: Option<OnProgress>,
    dry_run: bool,
}

fn transfer_of(action: &Action) -> Result<&Transfer> {
    action.transfer.as_ref().ok_or_else(|| Error::invalid("the action has no files", "Push, pull or sync."))
}

impl Carrier {
    /// It keeps its records in `directory`. Nothing at or below that or the `private` paths is ever sent or written.
    /// `dial` gives the way to an action's target, as `runward_ssh_exec::SshExecutor::connector` does.
    pub fn new(
        directory: PathBuf,
        private: Vec<PathBuf>,
        dial: impl Fn(&Action) -> Result<Arc<dyn Connector>> + Send + Sync + 'static,
    ) -> Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory)
            .map_err(runward_project::about(&directory))
            .map_err(unusable)?;
        let real = |path: PathBuf| {
            let known = path
                .ancestors()
                .find_map(|known| Some(fs::canonicalize(known).ok()?.join(path.strip_prefix(known).ok()?)));
            known.map_or(path.clone(), |known| known.components().collect())
        };
        let private = private.into_iter().chain([directory.clone()]).map(real).collect();
        let (pools, queues) = Default::default();
        Ok(Self {
            shared: Arc::new(Shared { records: Records::new(&directory), directory, private }),
            dial: Box::new(dial),
            pools,
            queues,
        })
    }

    async fn block<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        tokio::task::spawn_blocking(move || work(&shared)).await.map_err(|error| unusable(error.into()))?
    }

    async fn locally<T: Send + 'static>(
        &self,
        caller: &Caller,
        node: String,
        work: impl FnOnce(&Places<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let caller = caller.clone();
        self.block(move |shared| work(&Places { shared, caller: &caller, node: &node })).await
    }

    fn queue(&self, key: String) -> Arc<Queue> {
        let mut queues = self.queues.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(key, Arc::downgrade(&queue));
        queue
    }

    /// Does `work` with lanes to the action's node. It ends soon after the future is dropped.
    async fn travel<T: Send + 'static>(
        &self,
        action: &Action,
        terms: Terms,
        work: impl FnOnce(&Shared, Trip<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (transfer, target, node) =
            (transfer_of(action)?.clone(), &action.target, action.target.address());
        // A part, such as a large data set, does not hold up the project's code.
        let key =
            format!("{:?} {node} {}", transfer.listed().map(|listed| listed.is_project), transfer.remote);
        let turn = if terms.progress.is_some() { Some(self.queue(key).lock_owned().await) } else { None };
        let pool = match target.name == SANDBOX {
            // Each app has a sandbox of its own, and a shell there is quickly had.
            true => Pool::new(SANDBOX),
            false => self
                .pools
                .lock()
                .entry((target.name.clone(), node.clone()))
                .or_insert_with(|| Pool::new(&target.name))
                .clone(),
        };
        let ((_wanting, wanted), tally) = (watch::channel(()), Tally::new(terms.progress));
        let crew = Crew::gather(pool, (self.dial)(action)?, &action.host_keys, wanted).await?;
        self.block(move |shared @ Shared { records, private, .. }| {
            let (_turn, withheld) =
                (turn, terms.withheld.iter().map(|pattern| WildMatch::new(pattern)).collect());
            work(
                shared,
                Trip {
                    crew: &crew,
                    records,
                    node,
                    transfer: &transfer,
                    withheld,
                    private,
                    tally,
                    dry_run: terms.dry_run,
                },
            )
        })
        .await
    }
}

/// Moves the files of an action of this kind.
fn carry(shared: &Shared, trip: Trip<'_>, kind: Kind) -> Result<(Transferred, String)> {
    let Transfer { id, project, local, remote, cargo, .. } = trip.transfer;
    let mut here = local.clone();
    match cargo {
        Cargo::Listed(listed) => {
            let shelf = Shelf::new(&shared.directory, id);
            let (parcel, source) = (shelf.load(trip.transfer)?, Source::open(&shelf, trip.transfer)?);
            parcel.skipped.iter().for_each(|(name, skip)| trip.tally.skipped(name, *skip));
            parcel.unreadable.iter().for_each(|(name, reason)| trip.tally.problem(name, false, reason));
            let (pushed, has_snapshot) =
                (Remote::new(trip.crew, remote.as_str()), kind != Kind::Push && !trip.dry_run);
            let entries = trip.admitted(&pushed, &parcel.entries);
            let mut push = Push::new(
                &trip,
                pushed,
                &parcel,
                &source,
                if has_snapshot { Purpose::BeforeSnapshot } else { Purpose::Itself },
            )?;
            let ownership = Ownership::new(trip.records, &trip.node, trip.transfer);
            push.claim = ownership.map(|ownership| ownership.send_claim(&trip, push.mode)).transpose()?;
            push.run(&entries, &parcel.deletions)?;
            if listed.is_project && !trip.dry_run {
                trip.records.set_pushed_to(&trip.node, project, remote)?;
            }
            if has_snapshot && !trip.tally.has_failures() {
                snapshot::make(&trip, push, &entries, &parcel, &source, kind == Kind::Command)?;
            }
        }
        Cargo::Named { below, naming, unverified_project } => {
            if let Some(project) = unverified_project {
                verify_owner(&trip, project)?;
            }
            here = names::shown(&trip.local(&pull::named(&trip, below.as_bytes(), *naming)?))
        }
        Cargo::Outputs(outputs) => {
            pull::outputs(&trip, outputs)?;
            here = names::shown(&trip.local(outputs.below.as_bytes()));
        }
    }
    let directory_warning = trip.transfer.format_directory_warning(trip.crew.target());
    let (report, lines) = trip.tally.finish();
    let secret_files = trip.transfer.listed().map(|listed| listed.secret_files.clone()).unwrap_or_default();
    Ok((
        Transferred {
            secret_files,
            directory_warning,
            project: project.clone(),
            local: here,
            remote: remote.clone(),
            ..report
        },
        lines,
    ))
}

#[async_trait]
impl Files for Carrier {
    fn pushed_to(&self, caller: &Caller, target: &Target) -> Result<Option<String>> {
        Places { shared: &self.shared, caller, node: &target.address() }.pushed_to()
    }

    async fn plan_push(&self, caller: &Caller, target: &Target, request: &PushRequest) -> Result<Transfer> {
        let request = request.clone();
        self.locally(caller, target.address(), move |places| places.push(&request)).await
    }

    async fn assign_directory(&self, action: &Action, may_connect: bool, dry_run: bool) -> Result<bool> {
        if may_connect {
            let assign = move |_: &Shared, trip: Trip<'_>| {
                let ownership = Ownership::new(trip.records, &trip.node, trip.transfer);
                ownership.map_or(Ok(true), |ownership| ownership.assign_with_node(&trip, dry_run))
            };
            return self.travel(action, Terms::default(), assign).await;
        }
        let transfer = transfer_of(action)?.clone();
        let node = action.target.address();
        self.block(move |shared| {
            let ownership = Ownership::new(&shared.records, &node, &transfer);
            ownership.map_or(Ok(true), |ownership| ownership.assign_locally(dry_run))
        })
        .await
    }

    async fn check_snapshot_directory(&self, transfer: &Transfer, subdirectory: &str) -> Result<()> {
        let transfer = transfer.clone();
        let subdirectory = subdirectory.to_owned();
        self.block(move |shared| {
            let shelf = Shelf::new(&shared.directory, &transfer.id);
            snapshot::check_directory(&transfer, &shelf.load(&transfer)?, &subdirectory)
        })
        .await
    }

    async fn plan_pull(
        &self,
        caller: &Caller,
        target: &Target,
        request: &PullRequest,
        run: Option<&Run>,
    ) -> Result<Transfer> {
        Places { shared: &self.shared, caller, node: &target.address() }.pull(request, run)
    }

    async fn freeze(&self, action: &Action, for_a_person: bool) -> Result<String> {
        let (transfer, node) = (transfer_of(action)?.clone(), action.target.address());
        let depth = match action.kind {
            _ if for_a_person => Depth::Copied,
            Kind::Deploy => Depth::Hashed,
            _ => Depth::Changed,
        };
        self.block(move |shared| {
            let shelf = Shelf::new(&shared.directory, &transfer.id);
            let mut parcel = shelf.load(&transfer)?;
            parcel.freeze(&shelf, &shared.records, &node, &transfer, depth)?;
            shelf.store(&parcel)
        })
        .await
    }

    async fn contents(&self, action: &Action) -> Result<Vec<String>> {
        let (transfer, node) = (transfer_of(action)?.clone(), action.target.address());
        self.block(move |shared| match transfer.listed() {
            Some(_) => Shelf::new(&shared.directory, &transfer.id).load(&transfer)?.lines(
                &shared.records,
                &node,
                &transfer,
            ),
            None => Ok(Vec::new()),
        })
        .await
    }

    async fn preview(&self, action: &Action, withheld: Vec<String>) -> Result<Preview> {
        let (kind, terms) = (action.kind, Terms { withheld, progress: None, dry_run: true });
        let (transfer, lines) =
            self.travel(action, terms, move |shared, trip| carry(shared, trip, kind)).await?;
        Ok(Preview { transfer, changes: lines.lines().map(Into::into).collect() })
    }

    async fn carry(&self, run: &Authorized, progress: OnProgress) -> Result<(Transferred, String)> {
        let (kind, terms) = (
            run.action().kind,
            Terms { withheld: run.withheld().into(), progress: Some(progress), dry_run: false },
        );
        self.travel(run.action(), terms, move |shared, trip| carry(shared, trip, kind)).await
    }

    fn release(&self, transfer: &Transfer) {
        Shelf::new(&self.shared.directory, &transfer.id).clear();
    }

    fn release_orphans(&self, is_orphan: runward_core::OrphanFilter<'_>) {
        for id in runward_project::list_orphan_ids(&self.shared.directory, is_orphan) {
            Shelf::new(&self.shared.directory, &id).clear();
        }
    }

    fn retain(&self, transfer: &Transfer) {
        Shelf::new(&self.shared.directory, &transfer.id).drop_copies();
    }

    async fn differences(&self, old: Option<&Transfer>, new: &Transfer) -> Result<Vec<String>> {
        let (old, new) = (old.cloned(), new.clone());
        self.block(move |shared| {
            let load = |transfer: &Transfer| Shelf::new(&shared.directory, &transfer.id).load(transfer);
            Ok(load(&new)?.differences(&old.as_ref().map(load).transpose()?.unwrap_or_default()))
        })
        .await
    }

    fn project(&self, caller: &Caller, named: Option<&str>) -> Result<String> {
        text_of(&Places { shared: &self.shared, caller, node: "" }.project(named)?.1)
    }

    fn local(&self, caller: &Caller, named: &str) -> Result<String> {
        text_of(&Places { shared: &self.shared, caller, node: "" }.existing(named)?)
    }

    async fn vacate(&self, action: &Action, in_use: Vec<String>) -> Result<()> {
        let (transfer, node) = (transfer_of(action)?.clone(), action.target.address());
        match self.block(move |shared| snapshot::vacate(&shared.records, &node, &transfer, &in_use)).await? {
            older if older.is_empty() => Ok(()),
            older => {
                self.travel(action, Terms::default(), move |_, trip| snapshot::trim(&trip, &older)).await
            }
        }
    }

    fn is_trimmed(&self, snapshot_id: &Id) -> Result<bool> {
        self.shared.records.is_trimmed(snapshot_id)
    }

    async fn has_unpulled(&self, action: &Action) -> Result<bool> {
        self.travel(action, Terms::default(), |_, trip| snapshot::has_unpulled(&trip)).await
    }

    async fn discard(&self, action: &Action) -> Result<()> {
        self.travel(action, Terms::default(), |_, trip| snapshot::discard(&trip)).await
    }

    async fn configure(&self, caller: &Caller, request: ProjectRequest) -> Result<ProjectView> {
        self.locally(caller, String::new(), move |places| configure::configure(places, &request)).await
    }
}
