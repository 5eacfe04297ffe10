//! What every [`Executor`] promises. `suite!` runs it against one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use runward_core::{
    Authorized, Caller, End, Ending, Engine, Executor, Id, Observer, Offsets, Ports, Process, Result,
    RunRequest, Runward, Sandboxes, StopReport, Stream, Target,
};
use runward_policy::TierPolicy;
use runward_store::{SqliteStore, SystemClock};
use runward_tests::{Engine as On, Lab, PATIENCE, format_uutils_settings};
use tokio::sync::mpsc;

/// What an observer was told.
#[derive(Default)]
struct Told {
    from: Offsets,
    output: Mutex<[Vec<u8>; 2]>,
    ending: Mutex<Option<Ending>>,
}

impl Observer for Told {
    fn running(&self, _: Duration) {}

    fn output(&self, stream: Stream, offset: u64, bytes: &[u8]) -> Result<()> {
        let kept = &mut self.output.lock().unwrap()[stream as usize];
        let start = usize::try_from(offset - self.from[stream]).unwrap();
        assert!(start <= kept.len(), "a gap");
        kept.truncate(start);
        kept.extend(bytes);
        Ok(())
    }

    fn ended(&self, ending: Ending) {
        *self.ending.lock().unwrap() = Some(ending);
    }
}

impl Told {
    fn text(&self, stream: Stream) -> String {
        String::from_utf8(self.output.lock().unwrap()[stream as usize].clone()).unwrap()
    }

    fn end(&self) -> End {
        self.ending.lock().unwrap().clone().unwrap().end
    }
}

/// Only the pipeline makes an [`Authorized`]. This executor takes each one from it and starts nothing.
struct Catcher(Arc<dyn Executor>, mpsc::UnboundedSender<Authorized>);

#[async_trait]
impl Executor for Catcher {
    fn targets(&self) -> Vec<String> {
        self.0.targets()
    }

    async fn locate(&self, name: &str) -> Result<Target> {
        self.0.locate(name).await
    }

    fn sandboxes(&self) -> Option<&dyn Sandboxes> {
        self.0.sandboxes()
    }

    async fn start(&self, run: &Authorized, _: Offsets, _: Arc<dyn Observer>) -> Result<()> {
        self.1.send(run.clone()).unwrap();
        std::future::pending().await
    }

    async fn resume(&self, _: &Target, _: &Id, _: Offsets, _: Arc<dyn Observer>) -> Result<()> {
        std::future::pending().await
    }

    async fn stop(&self, _: &Target, _: &Id, _: Duration) -> Result<StopReport> {
        std::future::pending().await
    }

    async fn processes(&self, _: &Target, _: &Id) -> Result<Vec<Process>> {
        std::future::pending().await
    }
}

struct Subject {
    executor: Arc<dyn Executor>,
    pipeline: Runward,
    caught: mpsc::UnboundedReceiver<Authorized>,
    session: String,
}

impl Subject {
    async fn new(lab: &Lab, executor: Arc<dyn Executor>) -> Self {
        let (catch, caught) = mpsc::unbounded_channel();
        let ports = Ports::new(
            Arc::new(Catcher(executor.clone(), catch)),
            Arc::new(SqliteStore::open(lab.path("embedded")).unwrap()),
            Arc::new(TierPolicy::default()),
            Arc::new(SystemClock),
        );
        let pipeline = Runward::open(ports).unwrap();
        let request = runward_core::SessionRequest { target: executor.targets().pop(), ..Default::default() };
        let session = pipeline
            .new_session(&Caller { variables: lab.variables.clone(), ..Caller::library("test") }, request)
            .await
            .unwrap()
            .done()
            .unwrap();
        Self { executor, pipeline, caught, session: session.session_id.to_string() }
    }

    async fn authorize(&mut self, command: &str, change: impl FnOnce(&mut RunRequest)) -> Authorized {
        let mut request = RunRequest {
            command: command.into(),
            session_id: Some(self.session.clone()),
            ..Default::default()
        };
        change(&mut request);
        self.pipeline.submit(&Caller::library("test"), request).await.unwrap();
        let run = self.caught.recv().await.unwrap();
        self.executor.reach(&run.action().target).await.unwrap();
        run
    }

    async fn start(&self, run: &Authorized) -> Arc<Told> {
        let told = Arc::<Told>::default();
        self.executor.start(run, Offsets::default(), told.clone()).await.unwrap();
        told
    }

    async fn resume(&self, run: &Authorized, from: Offsets) -> Arc<Told> {
        let told = Arc::new(Told { from, ..Told::default() });
        self.executor.resume(&run.action().target, run.id(), from, told.clone()).await.unwrap();
        told
    }

    /// Starts the run, and drops that future once it has printed.
    async fn start_and_leave(&self, run: &Authorized) {
        let told = Arc::<Told>::default();
        let printed = async {
            while told.text(Stream::Stdout).is_empty() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            ended = self.executor.start(run, Offsets::default(), told.clone()) => panic!("{ended:?}"),
            () = printed => {}
        }
    }
}

async fn it_gives_input_and_takes_output_and_exit_code(mut subject: Subject) {
    let run = subject.authorize("cat; echo $A $PWD >&2; exit 3", |request| {
        request.stdin = Some(runward_core::Bytes(b"in".into()));
        (request.env, request.cwd) = ([("A".into(), "a  b".into())].into(), Some("/usr".into()));
    });
    let run = run.await;
    let told = subject.start(&run).await;
    assert_eq!(
        (told.end(), told.text(Stream::Stdout), told.text(Stream::Stderr)),
        (End::Exited(3), "in".into(), "a b /usr\n".into())
    );
}

async fn starting_twice_runs_once(mut subject: Subject) {
    let run = subject.authorize("echo ran >>count; cat count", |_| ()).await;
    for _ in 0..2 {
        assert_eq!(subject.start(&run).await.text(Stream::Stdout), "ran\n");
    }
    let check = subject.authorize("cat count", |_| ()).await;
    assert_eq!(subject.start(&check).await.text(Stream::Stdout), "ran\n");
}

async fn a_run_outlives_its_future_and_resumes_at_any_offset(mut subject: Subject) {
    let run = subject.authorize("echo one; until [ -e go ]; do sleep 0.02; done; echo two", |_| ()).await;
    subject.start_and_leave(&run).await;
    let go = subject.authorize("touch go", |_| ()).await;
    subject.start(&go).await;
    let told = subject.resume(&run, Offsets { stdout: 2, stderr: 0 }).await;
    assert_eq!((told.end(), told.text(Stream::Stdout)), (End::Exited(0), "e\ntwo\n".into()));
}

async fn a_run_that_was_absent_never_starts(mut subject: Subject) {
    let run = subject.authorize("echo ran", |_| ()).await;
    assert_eq!(subject.resume(&run, Offsets::default()).await.end(), End::Absent);
    let told = subject.start(&run).await;
    assert_eq!((told.end(), told.text(Stream::Stdout)), (End::Absent, String::new()));
}

async fn a_stop_ends_the_whole_tree(mut subject: Subject) {
    let run =
        subject.authorize("setsid sh -c 'trap \"\" TERM; echo up; exec sleep 600' & sleep 600", |_| ()).await;
    subject.start_and_leave(&run).await;
    let (executor, target) = (&subject.executor, &run.action().target);
    assert!(executor.processes(target, run.id()).await.unwrap().len() >= 2);
    let report = executor.stop(target, run.id(), Duration::from_secs(1)).await.unwrap();
    assert_eq!((report.killed.len(), report.survivors.len()), (1, 0), "{report:?}");
    assert_eq!(executor.processes(target, run.id()).await.unwrap(), []);
    assert_eq!(subject.resume(&run, Offsets::default()).await.end(), End::Stopped(Some(143)));
}

async fn the_time_limit_ends_a_run(mut subject: Subject) {
    let run = subject.authorize("sleep 600", |request| request.timeout_seconds = Some(1)).await;
    assert_eq!(subject.start(&run).await.end(), End::TimedOut(Some(143)));
}

async fn a_discarded_run_is_absent(mut subject: Subject) {
    let run = subject.authorize("true", |_| ()).await;
    subject.start(&run).await;
    subject.executor.discard(&run.action().target, &[run.id().clone()]).await.unwrap();
    assert_eq!(subject.resume(&run, Offsets::default()).await.end(), End::Absent);
}

macro_rules! suite {
    ($name:ident: $lab:expr, $executor:expr) => {
        suite!($name: $lab, $executor; it_gives_input_and_takes_output_and_exit_code, starting_twice_runs_once,
            a_run_outlives_its_future_and_resumes_at_any_offset, a_run_that_was_absent_never_starts,
            a_stop_ends_the_whole_tree, the_time_limit_ends_a_run, a_discarded_run_is_absent);
    };
    ($name:ident: $lab:expr, $executor:expr; $($case:ident),*) => {
        mod $name {
            use super::*;
            $(#[tokio::test]
            async fn $case() {
                let Some(lab) = $lab else { return };
                let subject = Subject::new(&lab, Arc::new($executor(&lab))).await;
                let (pipeline, session_id) = (subject.pipeline.clone(), subject.session.clone());
                tokio::time::timeout(PATIENCE, super::$case(subject)).await.unwrap();
                close(&pipeline, session_id).await;
            })*
        }
    };
}

suite!(ssh: Some(Lab::default()), Lab::ssh_executor);
suite!(ssh_with_uutils: Some(Lab::with(&format_uutils_settings(), Duration::ZERO)), Lab::ssh_executor);
suite!(bubblewrap: Lab::on(On::Bubblewrap), |lab: &Lab| lab.sandbox_executor(Engine::Bubblewrap));
suite!(docker: Lab::on(On::Docker), |lab: &Lab| lab.sandbox_executor(Engine::Docker));
suite!(podman: Lab::on(own_podman()), |lab: &Lab| lab.sandbox_executor(Engine::Podman));

fn own_podman() -> On {
    if rustix::process::getuid().is_root() { On::Podman } else { On::RootlessPodman }
}

/// The pipeline still waits for the runs that were caught, so those are given up first.
async fn close(pipeline: &Runward, session_id: String) {
    let caller = Caller::library("test");
    ["dev", "sandbox"].iter().for_each(|target| pipeline.give_up(&caller, target).unwrap());
    pipeline
        .close_session(&caller, runward_core::CloseRequest { session_id, force: true, dry_run: false })
        .await
        .unwrap();
}
