//! Nothing reaches an executor but by the road. The executor here is a mock that notes what it is told to start.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use runward_core::{
    Approval, ApproveRequest, Authorized, Caller, Clock, Decision, End, Ending, ErrorCode, Event, Executor,
    Id, Observer, Offsets, Outcome, Ports, Process, Result, RunRequest, Runward, SIGNATURE_NAMESPACE, State,
    StopReport, StopRequest, Target, Tier, approval_statement,
};
use runward_policy::{Approver, Pattern, Rule, TierPolicy};
use runward_store::SqliteStore;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

mockall::mock! {
    Node {}

    #[async_trait]
    impl Executor for Node {
        fn targets(&self) -> Vec<String>;
        async fn locate(&self, name: &str) -> Result<Target>;
        async fn start(&self, run: &Authorized, from: Offsets, observer: Arc<dyn Observer>) -> Result<()>;
        async fn resume(&self, target: &Target, run: &Id, from: Offsets, observer: Arc<dyn Observer>) -> Result<()>;
        async fn stop(&self, target: &Target, run: &Id, grace: Duration) -> Result<StopReport>;
        async fn processes(&self, target: &Target, run: &Id) -> Result<Vec<Process>>;
    }
}

struct SetClock(Mutex<Timestamp>);

#[async_trait]
impl Clock for SetClock {
    fn now(&self) -> Timestamp {
        *self.0.lock().unwrap()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

struct Road {
    runward: Runward,
    ports: Ports,
    clock: Arc<SetClock>,
    caller: Caller,
    started: Arc<Mutex<Vec<String>>>,
    state: tempfile::TempDir,
}

fn key(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}

impl Road {
    /// A production node with a process that no signal ends, a rule that denies `git`, and the approver with `key(1)`.
    fn new() -> Self {
        let (mut node, started) = (MockNode::new(), Arc::<Mutex<Vec<String>>>::default());
        node.expect_targets().returning(Vec::new);
        node.expect_locate().returning(|name| {
            Ok(Target { name: name.into(), tier: Tier::Production, user: "me".into(), host: "mock".into() })
        });
        let log = started.clone();
        node.expect_start().returning(move |run, from, observer| {
            log.lock().unwrap().push(run.action().command.clone());
            observer.ended(Ending::new(End::Exited(0), from));
            Ok(())
        });
        let stuck = vec![Process { pid: 7, name: "stuck".into() }];
        let report = StopReport { found: stuck.clone(), killed: stuck.clone(), survivors: stuck.clone() };
        node.expect_stop().returning(move |_, _, _| Ok(report.clone()));
        node.expect_processes().returning(move |_, _| Ok(stuck.clone()));
        let policy = TierPolicy {
            rules: vec![Rule { command: Pattern::new("git *").ok(), ..Rule::new(Decision::Deny) }],
            approvers: vec![Approver::new("me", &key(1).public_key().to_openssh().unwrap()).unwrap()],
            ..TierPolicy::default()
        };
        let (state, clock) = (tempfile::tempdir().unwrap(), Arc::new(SetClock(Mutex::new(Timestamp::now()))));
        let store = Arc::new(SqliteStore::open(state.path()).unwrap());
        let ports = Ports::new(Arc::new(node), store, Arc::new(policy), clock.clone());
        Self {
            runward: Runward::open(ports.clone()).unwrap(),
            ports,
            clock,
            caller: Caller::library("test"),
            started,
            state,
        }
    }

    async fn run(&self, command: &str) -> Result<(String, State)> {
        let run = self.runward.run(&self.caller, RunRequest::new("node", command)).await?.done()?.brief;
        Ok((run.run_id.to_string(), run.state))
    }

    async fn sign(&self, id: &str, seed: u8, minutes: i64) -> ApproveRequest {
        let pending = self.runward.pending(&self.caller, id.into()).await.unwrap();
        let expires_at = self.clock.now().checked_add(SignedDuration::from_mins(minutes)).unwrap();
        let statement = approval_statement(&pending.run_id, &pending.action, expires_at);
        let signature = key(seed).sign(SIGNATURE_NAMESPACE, HashAlg::Sha512, statement.as_bytes()).unwrap();
        ApproveRequest { run_id: id.into(), expires_at, signature: signature.to_pem(LineEnding::LF).unwrap() }
    }

    async fn approve(&self, request: ApproveRequest) -> Result<State, ErrorCode> {
        self.runward.approve(&self.caller, request).await.map(|run| run.state).map_err(|error| error.code)
    }

    fn let_pass(&self, minutes: i64) {
        let mut now = self.clock.0.lock().unwrap();
        *now = now.checked_add(SignedDuration::from_mins(minutes)).unwrap();
    }

    async fn close(self) -> Vec<String> {
        tokio::task::yield_now().await;
        self.runward.close().await;
        self.started.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn what_is_denied_or_waits_never_reaches_the_executor() {
    let road = Road::new();
    for (command, state) in
        [("git push", State::Denied), ("touch x", State::AwaitingApproval), ("df", State::Succeeded)]
    {
        assert_eq!(road.run(command).await.unwrap().1, state);
    }
    assert_eq!(road.close().await, ["df"]);
}

#[tokio::test]
async fn if_the_intent_cannot_be_stored_nothing_runs() {
    let road = Road::new();
    let database = rusqlite::Connection::open(road.state.path().join("runward.db")).unwrap();
    database
        .execute_batch(
            "CREATE TRIGGER fault BEFORE INSERT ON evidence BEGIN SELECT raise(ABORT, 'fault'); END",
        )
        .unwrap();
    assert_eq!(road.run("df").await.unwrap_err().code, ErrorCode::Storage);
    assert_eq!(database.query_row("SELECT count(*) FROM runs", [], |row| row.get(0)), Ok(0));
    assert!(road.close().await.is_empty());
}

#[tokio::test]
async fn a_signature_serves_one_run_once() {
    let road = Road::new();
    let (first, twin) = (road.run("touch x").await.unwrap().0, road.run("touch x").await.unwrap().0);
    let signed = road.sign(&first, 1, 5).await;
    let later = signed.expires_at.checked_add(SignedDuration::from_mins(1)).unwrap();
    for forged in [
        ApproveRequest { run_id: twin, ..signed.clone() },
        ApproveRequest { expires_at: later, ..signed.clone() },
        ApproveRequest { signature: "yes".into(), ..signed.clone() },
        road.sign(&first, 2, 5).await,
        road.sign(&first, 1, 61).await,
    ] {
        assert_eq!(road.approve(forged).await, Err(ErrorCode::ApprovalInvalid));
    }
    let both = tokio::join!(road.approve(signed.clone()), road.approve(signed));
    assert_eq!(both, (Ok(State::Succeeded), Err(ErrorCode::Conflict)));
    assert_eq!(road.close().await, ["touch x"]);
}

#[tokio::test]
async fn signatures_and_requests_expire() {
    let mut road = Road::new();
    let (hours, days) = (road.run("touch hours").await.unwrap().0, road.run("touch days").await.unwrap().0);
    let stale = road.sign(&hours, 1, 5).await;
    road.runward.clone().close().await;
    road.let_pass(24 * 60 - 1);
    road.runward = Runward::open(road.ports.clone()).unwrap();
    assert_eq!(road.approve(stale).await, Err(ErrorCode::ApprovalInvalid));
    assert_eq!(road.approve(road.sign(&hours, 1, 5).await).await, Ok(State::Succeeded));
    let late = road.sign(&days, 1, 5).await;
    road.let_pass(2);
    assert_eq!(road.approve(late).await, Err(ErrorCode::Conflict));
    assert_eq!(road.runward.result(&road.caller, days).await.unwrap().brief.state, State::Expired);
    assert_eq!(road.close().await, ["touch hours"]);
}

#[tokio::test]
async fn a_stop_lists_what_has_survived_it() {
    let road = Road::new();
    let request = StopRequest { run_id: road.run("df").await.unwrap().0, ..StopRequest::default() };
    let stopped = road.runward.stop(&road.caller, request).await.unwrap();
    assert!(!stopped.gone);
    crate::assert_has(stopped.brief.summary, "Still there after KILL: stuck");
}

fn event() -> impl Strategy<Value = Event> {
    let at = Timestamp::UNIX_EPOCH;
    let (output, left_running) = (Offsets::default(), Vec::new());
    let outcome = Outcome {
        state: State::Lost,
        ended_at: at,
        exit_code: None,
        cause: None,
        output,
        output_dropped: false,
        left_running,
        notes: Vec::new(),
    };
    prop_oneof![
        Just(Event::Approved(Approval { approver: "me".into(), signature: String::new(), expires_at: at })),
        Just(Event::Started { started_at: at }),
        Just(Event::StopRequested { caller: String::new(), grace_seconds: 1 }),
        prop::sample::select(&State::ALL[..])
            .prop_map(move |state| Event::Ended(Outcome { state, ..outcome.clone() })),
    ]
}

#[tokio::test]
async fn no_order_of_events_skips_approval_starts_twice_or_undoes_an_end() {
    let road = Road::new();
    let id = road.run("touch x").await.unwrap().0.parse::<Id>().unwrap();
    let waiting = road.ports.store.run(&id).unwrap().unwrap();
    let config =
        ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() };
    proptest!(config, |(events in prop::collection::vec(event(), 0..10))| {
        let (mut run, mut starts) = (waiting.clone(), 0);
        for event in &events {
            let before = run.clone();
            match run.apply(event) {
                Ok(()) => starts += u32::from(matches!(event, Event::Started { .. })),
                Err(_) => prop_assert_eq!(&run, &before),
            }
            prop_assert!(starts <= u32::from(run.approval.is_some()));
            prop_assert!(!matches!(run.state, State::Succeeded | State::TimedOut) || starts == 1);
            prop_assert!(!matches!(run.state, State::Denied | State::Expired) || starts == 0);
            prop_assert!(!before.state.is_final() || run.outcome == before.outcome);
            prop_assert_eq!(run.outcome.as_ref().map(|outcome| outcome.state), run.state.is_final().then_some(run.state));
        }
    });
}

#[tokio::test]
async fn only_a_delegation_is_taken_up_again_after_more_than_a_day() {
    let road = Road::new();
    let id = road.run("ls").await.unwrap().0.parse().unwrap();
    let mut run = road.ports.store.run(&id).unwrap().unwrap();
    road.let_pass(25 * 60);
    for (kind, goes_on) in [(runward_core::Kind::Push, false), (runward_core::Kind::Delegate, true)] {
        run.action.kind = kind;
        assert_eq!(road.clock.now() < run.deadline(), goes_on, "{kind:?}");
    }
}
