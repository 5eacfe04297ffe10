//! All runs of one target, over a link that is opened again whenever it is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use runward_core::{
    Attention, Authorized, Error, ErrorCode, Id, Inventory, Observer, Offsets, Process, Reach, Result,
    Sample, StopReport, limits,
};
use tokio::sync::oneshot;

use crate::link::Link;
use crate::processes::{ProcessReply, format_run_arguments};
use crate::{Connector, Health, facts, request, stock};

/// How long the node may take over a request, beyond a stop's grace.
const ANSWER: Duration = Duration::from_secs(120);

/// The methods of an [`runward_core::Executor`], for one target.
pub struct Runner {
    shared: Arc<Shared>,
    /// The last inventory and when it came. Held while one is taken, so that callers share it.
    stock: Arc<tokio::sync::Mutex<Option<(Instant, Inventory)>>>,
    /// The callers of [`Runner::processes`] that the next scan will answer.
    scan_requests: Mutex<Vec<(Id, ProcessSender)>>,
    /// When the last successful refresh began. Held during a refresh.
    last_refresh_time: tokio::sync::Mutex<Option<Instant>>,
    /// Held during a scan.
    scan_guard: tokio::sync::Mutex<()>,
}

type ProcessSender = oneshot::Sender<Result<Vec<Process>>>;

struct Shared {
    target: String,
    connector: Box<dyn Connector>,
    link: Mutex<Option<Arc<Link>>>,
    /// Held while connecting, so that everyone who needs the link shares one attempt.
    failure: Arc<tokio::sync::Mutex<Option<Failure>>>,
    waiters: Arc<AtomicUsize>,
}

struct Failure {
    error: Error,
    at: Instant,
    in_a_row: u32,
}

impl Failure {
    /// How long background work goes without trying again. A refused login is not hammered.
    fn pause(&self, is_attended: bool) -> Duration {
        Duration::from_secs(match (self.error.retryable, is_attended) {
            // A node that hangs up during the login may have lost its link, or its patience with our keys.
            (true, _) if self.error.code == ErrorCode::LoginFailed => {
                [1, 30, 300][self.in_a_row.min(2) as usize]
            }
            (true, true) => 1,
            (true, false) => (1 << self.in_a_row.min(5)).min(30),
            (false, _) => 300,
        })
    }
}

#[derive(PartialEq)]
enum Need {
    /// Someone has just asked, so it is worth another attempt.
    Now,
    Background,
}

impl Shared {
    fn open_link(&self) -> Option<Arc<Link>> {
        self.link.lock().clone().filter(|link| link.is_open())
    }
}

impl Runner {
    /// A runner that connects when it is first needed. `target` is the name that errors use.
    pub fn new(target: impl Into<String>, connector: impl Connector + 'static) -> Self {
        let (link, failure, waiters) = Default::default();
        Self {
            shared: Arc::new(Shared {
                target: target.into(),
                connector: Box::new(connector),
                link,
                failure,
                waiters,
            }),
            stock: Arc::default(),
            scan_requests: Mutex::default(),
            last_refresh_time: tokio::sync::Mutex::default(),
            scan_guard: tokio::sync::Mutex::default(),
        }
    }

    async fn link(&self, need: Need) -> Result<Arc<Link>> {
        if let Some(link) = self.shared.open_link() {
            return Ok(link);
        }
        let asked = Instant::now();
        let mut failure = self.shared.failure.clone().lock_owned().await;
        if let Some(link) = self.shared.open_link() {
            return Ok(link);
        }
        let is_attended = self.shared.waiters.load(SeqCst) > 0;
        let still_holds = |last: &&Failure| {
            last.at >= asked || (need == Need::Background && last.at.elapsed() < last.pause(is_attended))
        };
        if let Some(last) = failure.as_ref().filter(still_holds) {
            return Err(last.error.clone());
        }
        // A task of its own, so that an impatient caller does not waste a slow login.
        let shared = self.shared.clone();
        let attempt = tokio::spawn(async move {
            let link = Link::open(&shared.target, &*shared.connector, shared.waiters.clone()).await;
            let code = link.as_ref().err().map(|error| error.code);
            let same = failure.as_ref().filter(|last| Some(last.error.code) == code);
            let in_a_row = same.map_or(0, |last| last.in_a_row.saturating_add(1));
            *failure = link.as_ref().err().map(|error| Failure {
                error: error.clone(),
                at: Instant::now(),
                in_a_row,
            });
            if let Ok(link) = &link
                && let Some(lost) = shared.link.lock().replace(link.clone())
            {
                link.clear_up_after(&lost);
            }
            link
        });
        attempt.await.map_err(|error| Error::unreachable(&self.shared.target, error))?
    }

    /// See [`runward_core::Executor::hurry`].
    pub fn hurry(&self) {
        if let Ok(mut failure) = self.shared.failure.try_lock() {
            *failure = None;
        }
    }

    /// See [`runward_core::Executor::reach`].
    pub async fn reach(&self) -> Result<Reach> {
        Ok(self.link(Need::Background).await?.reach.clone())
    }

    /// See [`runward_core::Executor::next_id`].
    pub fn next_id(&self) -> Option<Id> {
        self.shared.open_link()?.spare.lock().give()
    }

    /// See [`runward_core::Executor::start`].
    pub async fn start(&self, run: &Authorized, from: Offsets, observer: Arc<dyn Observer>) -> Result<()> {
        let link = self.link(Need::Background).await?;
        match self.start_on_link(&link, run, from, observer.clone()).await {
            Err(_) if link.is_outdated.load(SeqCst) && link.is_open() => {
                self.start_on_link(&self.replace_link(link).await, run, from, observer).await
            }
            result => result,
        }
    }

    /// Connects again, for the environment that changed startup files give. If that fails, `outdated_link` stays.
    async fn replace_link(&self, outdated_link: Arc<Link>) -> Arc<Link> {
        let _guard = self.shared.failure.lock().await;
        if let Some(link) = self.shared.open_link().filter(|link| !Arc::ptr_eq(link, &outdated_link)) {
            return link;
        }
        if !outdated_link.is_irreplaceable.load(SeqCst)
            && let Ok(link) =
                Link::open(&self.shared.target, &*self.shared.connector, self.shared.waiters.clone()).await
        {
            *self.shared.link.lock() = Some(link.clone());
            outdated_link.close("its startup files have changed".into());
            return link;
        }
        outdated_link.is_irreplaceable.store(true, SeqCst);
        outdated_link
    }

    async fn start_on_link(
        &self,
        link: &Arc<Link>,
        run: &Authorized,
        from: Offsets,
        observer: Arc<dyn Observer>,
    ) -> Result<()> {
        if run.action().job.is_some() || !run.after().is_empty() {
            link.send_rest();
        }
        let mut suitable = Vec::new();
        if let Some(job) = run.action().job.as_ref().filter(|job| job.gpus > 0 && job.batch.is_none()) {
            let mut inventory = self.inventory(limits::RECENT_INVENTORY).await?;
            if inventory.check(&self.shared.target, job).is_err() {
                inventory = self.inventory(Duration::ZERO).await?;
            }
            // With too few, the node refuses the run, unless it has it already.
            if inventory.gpus.is_empty() && inventory.gpu_problem.is_some() {
                inventory.check(&self.shared.target, job)?;
            }
            suitable.extend(inventory.suitable(job).map(|gpu| gpu.uuid.clone()));
        }
        let _next = run.action().starts_at_once().then(|| link.reserve("pipes"));
        link.watch(run.id(), from, observer, request::start(run, &suitable, from, &link.settings), true).await
    }

    /// Like [`Runner::start`], but nothing of the action reaches the shell except its stdin, secrets and time limit. In
    /// place of the command it runs `$RUNWARD_HELPER sandbox enter DIRECTORY`, with `order` in the file `command` there.
    /// The helper may add a `command` line to the record, to name the process that does the work, and `alone`, to say
    /// that it has left nothing running.
    ///
    /// With one more argument it was started ahead. It then waits for a line on stdin, adds that argument and that line to
    /// the record, and goes on with no stdin. If no line comes, it ends.
    pub async fn start_helper(
        &self,
        run: &Authorized,
        order: &str,
        from: Offsets,
        observer: Arc<dyn Observer>,
    ) -> Result<()> {
        let link = self.link(Need::Background).await?;
        let _next = link.reserve("helper");
        link.watch(run.id(), from, observer, request::start_helper(run, order, from), true).await
    }

    /// See [`runward_core::Executor::resume`].
    pub async fn resume(&self, run: &Id, from: Offsets, observer: Arc<dyn Observer>) -> Result<()> {
        let request = format!("watch {run} {} {}", from.stdout, from.stderr);
        self.link(Need::Background).await?.watch(run, from, observer, request, false).await
    }

    /// See [`runward_core::Executor::stop`].
    pub async fn stop(&self, run: &Id, grace: Duration) -> Result<StopReport> {
        self.stop_runs(std::slice::from_ref(run), grace).await.swap_remove(0)
    }

    /// See [`runward_core::Executor::stop_runs`]. It takes one request, however many runs there are.
    pub async fn stop_runs(&self, run_ids: &[Id], grace: Duration) -> Vec<Result<StopReport>> {
        let request =
            |call| format!("stop_runs {call} {} {}", grace.as_secs(), format_run_arguments(run_ids));
        let items = async {
            let link = self.link(Need::Background).await?;
            let timeout = grace + 3 * ANSWER;
            match self.shared.connector.has_slurm() && !link.has_read_login.load(SeqCst) {
                true => link.call_with_login(timeout, request).await,
                false => link.call(timeout, request).await,
            }
        };
        let items = items.await;
        let reply = items.as_ref().map(|items| ProcessReply::parse(&self.shared.target, items));
        run_ids.iter().map(|id| reply.as_ref().map_err(|&error| error.clone())?.get_stop_report(id)).collect()
    }

    /// See [`runward_core::Executor::processes`]. Concurrent calls share one request and one scan.
    pub async fn processes(&self, run: &Id) -> Result<Vec<Process>> {
        loop {
            let (sender, mut receiver) = oneshot::channel();
            self.scan_requests.lock().push((run.clone(), sender));
            tokio::task::yield_now().await;
            let _guard = self.scan_guard.lock().await;
            if receiver.is_empty() {
                self.scan_requested_runs().await;
            }
            // The sender is dropped if the caller that scanned for this one was cancelled.
            if let Ok(processes) = receiver.try_recv() {
                return processes;
            }
        }
    }

    async fn scan_requested_runs(&self) {
        let requests = std::mem::take(&mut *self.scan_requests.lock());
        let (run_ids, senders): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        let request = |call| format!("list_run_processes {call} {}", format_run_arguments(&run_ids));
        let items = async { self.link(Need::Now).await?.call(ANSWER, request).await }.await;
        let reply = items.as_ref().map(|items| ProcessReply::parse(&self.shared.target, items));
        for (run_id, sender) in run_ids.iter().zip(senders) {
            let reply = reply.as_ref().map_err(|&error| error.clone());
            drop(sender.send(reply.and_then(|reply| reply.get_processes(run_id))));
        }
    }

    /// See [`runward_core::Executor::refresh`]. It takes one round trip, however many runs there are. Calls that
    /// arrive during a refresh share the next.
    pub async fn refresh(&self) -> Result<()> {
        let request_time = Instant::now();
        let link = self.link(Need::Now).await?;
        let mut last_start_time = self.last_refresh_time.lock().await;
        if last_start_time.is_none_or(|start_time| start_time < request_time) {
            let start_time = Instant::now();
            link.call(ANSWER, |call| format!("order sync {call}")).await?;
            *last_start_time = Some(start_time);
        }
        Ok(())
    }

    /// See [`runward_core::Executor::inventory`].
    pub async fn inventory(&self, max_age: Duration) -> Result<Inventory> {
        let (asked, link) = (Instant::now(), self.link(Need::Now).await?);
        let mut last = self.stock.clone().lock_owned().await;
        if let Some((_, inventory)) = last.as_ref().filter(|(came, _)| *came + max_age >= asked) {
            return Ok(inventory.clone());
        }
        // A task of its own, so that callers who give up on a driver that hangs do not each leave a probe behind.
        let scheduler = self.scheduler();
        let taken = tokio::spawn(async move {
            let lines = link.call_with_login(ANSWER, |call| format!("take_stock {call} {scheduler}")).await?;
            if let Some(cause) = lines.iter().find_map(|line| line.strip_prefix("login_failed ")) {
                return Err(facts::describe_failed_login(cause));
            }
            Ok(last.insert((Instant::now(), stock::inventory(&lines))).1.clone())
        });
        taken.await.map_err(|error| Error::unreachable(&self.shared.target, error))?
    }

    /// Looks at what an inventory leaves out.
    pub async fn health(&self) -> Result<Health> {
        let link = self.link(Need::Now).await?;
        Ok(stock::health(
            &link.call_with_login(ANSWER, |call| format!("examine {call} {}", self.scheduler())).await?,
        ))
    }

    /// See [`runward_core::Executor::list_runs`].
    pub async fn list_runs(&self) -> Result<Vec<runward_core::ListedRun>> {
        let lines = self.link(Need::Now).await?.call(ANSWER, |call| format!("list_runs {call}")).await?;
        let has_slurm = self.shared.connector.has_slurm();
        Ok(lines.iter().filter_map(|line| crate::listing::parse_listed_run(line, has_slurm)).collect())
    }

    fn scheduler(&self) -> &'static str {
        if self.shared.connector.has_slurm() { "slurm" } else { "" }
    }

    /// See [`runward_core::Executor::samples`].
    pub async fn samples(&self, run: &Id, seconds: u64) -> Result<Vec<Sample>> {
        let link = self.link(Need::Background).await?;
        let lines = link.call(ANSWER, |call| format!("samples {call} {run} {seconds}")).await?;
        Ok(lines.iter().filter_map(|line| stock::sample(line)).collect())
    }

    /// See [`runward_core::Executor::attend`]. Unattended, the node sends news once a second.
    pub fn attend(&self) -> Attention {
        struct Waiter(Arc<AtomicUsize>);
        impl Drop for Waiter {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }

        self.shared.waiters.fetch_add(1, SeqCst);
        if let Some(link) = self.shared.open_link() {
            link.set_live(true);
        }
        Box::new(Waiter(self.shared.waiters.clone()))
    }

    /// See [`runward_core::Executor::discard`].
    pub async fn discard(&self, runs: &[Id]) -> Result<()> {
        let runs = runs.iter().map(Id::as_str).collect::<Vec<_>>().join(" ");
        self.link(Need::Now).await?.call(ANSWER, |call| format!("discard {call} {runs}")).await.map(drop)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Some(link) = self.shared.open_link() {
            link.close("its settings changed".into());
        }
    }
}
