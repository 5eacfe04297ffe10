//! Every command and tool, in a state of the usual size and in one ten times as large.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use runward_core::Caller;
use runward_daemon::{Client, Paths};
use runward_tests::{Lab, Mcp, built, until};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::table::{Sizes, median};

const ROUNDS: usize = 5;

type Method = fn(&Bench, Value) -> String;

/// A tool's name, and the library's method that takes the same arguments.
macro_rules! via {
    ($tool:literal, $method:ident) => {
        Some(($tool, |bench: &Bench, arguments: Value| {
            json!(bench.runtime.block_on(bench.client.$method(request(arguments))).unwrap()).to_string()
        }))
    };
}

/// The default request, with these arguments.
fn request<T: Default + Serialize + DeserializeOwned>(arguments: Value) -> T {
    match (json!(T::default()), arguments) {
        (Value::Object(usual), Value::Object(own)) => {
            serde_json::from_value(usual.into_iter().chain(own).collect())
        }
        (_, whole) => serde_json::from_value(whole),
    }
    .unwrap()
}

struct Bench<'a> {
    lab: &'a Lab,
    scale: usize,
    agent: RefCell<Mcp>,
    client: Client,
    runtime: Runtime,
    table: &'a Sizes,
    serial: Cell<usize>,
}

pub fn sizes() -> Sizes {
    let table = Sizes::default();
    for scale in [1, 10] {
        let lab = Lab::with_gpus(8).in_project();
        let old = fill(&lab, scale);
        let directory = lab.current.to_str().map(Into::into);
        let caller = Caller { directory, variables: lab.variables.clone(), ..Caller::library("bench") };
        let bench = Bench {
            lab: &lab,
            scale,
            agent: lab.mcp().into(),
            client: Client::new(Paths::in_home(&lab.home), built("runward"), caller),
            runtime: Runtime::new().unwrap(),
            table: &table,
            serial: Cell::new(0),
        };
        bench.runs(&old);
        bench.files();
        bench.sandboxes();
        bench.apps();
        bench.upkeep();
    }
    table
}

/// Gives the run with the long log.
fn fill(lab: &Lab, scale: usize) -> String {
    lab.with_shop(false);
    lab.configure("[previews]\nlimit = 100\n");
    let source = |number: usize| {
        (0..number % 190 + 10).map(|line| format!("x{number} = f({line})\n")).collect::<String>()
    };
    (0..500 * scale)
        .for_each(|number| lab.write(&[(&format!("src/{}/{number}.py", number / 25), &source(number))]));
    lab.write(&[(".gitignore", "pulled\n")]);
    lab.commit();
    let (template, lines) =
        (lab.json(&["run", "--on", "dev", "--", "true"])["run_id"].take(), 200_000 * scale);
    lab.evidence(template.as_str().unwrap());
    lab.edit_database(&format!(
        "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {})
         INSERT INTO runs (id, session_id, target, kind, state, created_at, caller, record)
         SELECT printf('a%011d', n), session_id, target, kind, state, created_at, caller, json_set(record, '$.id', printf('a%011d', n))
         FROM numbers, runs",
        1000 * scale
    ));
    (0..10 * scale).for_each(|_| drop(lab.start("sleep 3000")));
    (0..5 * scale).for_each(|_| drop(lab.within(&lab.session(&[]), "echo 1 >>src/0/0.py")));
    let log = format!("seq -f 'step=%.0f loss=0.123456 lr=0.0003 tokens/s=12000' {lines}");
    lab.json(&["run", "--on", "dev", "--", &log])["run_id"].as_str().unwrap().into()
}

impl Bench<'_> {
    fn next(&self) -> String {
        self.serial.replace(self.serial.get() + 1).to_string()
    }

    fn add(&self, work: &str, who: &str, prepare: &dyn Fn() -> String, round: &dyn Fn(&str)) {
        let time = |_| {
            let (subject, start) = (prepare(), Instant::now());
            round(&subject);
            start.elapsed().as_secs_f64() * 1000.0
        };
        let figure = median((0..=ROUNDS).map(time).skip(1).collect());
        self.table.add(work, who, figure);
    }

    /// `prepare` gives what `X` stands for in the line and the arguments. Each answer must hold `expected`.
    fn after(
        &self,
        prepare: &dyn Fn() -> String,
        line: &str,
        call: Option<(&str, Method)>,
        arguments: Value,
        expected: &str,
    ) {
        let check = |answer: String| assert!(answer.contains(expected), "{line}: {answer:.2000}");
        let (work, words) = line.split_once(": ").unwrap();
        let fill =
            |subject: &str| serde_json::from_str(&arguments.to_string().replace('X', subject)).unwrap();
        self.add(work, "CLI", prepare, &|subject| {
            let outcome = self.lab.cli(&words.replace('X', subject).split(' ').collect::<Vec<_>>());
            assert_eq!(outcome.code, 0, "{line}: {outcome}");
            check(outcome.stdout + &outcome.stderr);
        });
        let Some((tool, method)) = call else { return };
        if !tool.is_empty() {
            let object = |arguments: Value| if arguments.is_object() { arguments } else { json!({}) };
            self.add(work, "MCP", prepare, &|subject| {
                check(self.agent.borrow_mut().call(tool, object(fill(subject))).to_string())
            });
        }
        self.add(work, "Library", prepare, &|subject| check(method(self, fill(subject))));
    }

    fn time(&self, line: &str, call: Option<(&str, Method)>, arguments: Value, expected: &str) {
        self.after(&|| self.next(), line, call, arguments, expected);
    }

    fn runs(&self, long: &str) {
        let (lab, long) = (self.lab, || long.to_owned());
        self.time(
            "`run`: run --on dev -- echo X",
            via!("run_command", run),
            json!({ "target": "dev", "command": "echo X" }),
            "",
        );
        let dry = json!({ "target": "prod", "command": "rm X", "dry_run": true });
        self.time(
            "`run --dry-run`: run --on prod --dry-run -- rm X",
            via!("run_command", run),
            dry,
            "approval",
        );
        let quick =
            || lab.json(&["run", "--on", "dev", "--", "echo done"])["run_id"].as_str().unwrap().to_owned();
        self.after(
            &quick,
            "`wait`: wait X",
            via!("follow_runs", follow),
            json!({ "run_ids": ["X"] }),
            "done",
        );
        self.after(&long, "`show`: show X", via!("get_run", get), json!({ "run_id": "X" }), "loss=");
        self.after(&long, "`logs`, all of it: logs X", None, Value::Null, "step=200000 ");
        let search = json!({ "run_id": "X", "search": "=1999\\d9\\s" });
        self.after(
            &long,
            "`logs --search`: logs X --search =1999\\d9\\s",
            via!("get_run", get),
            search,
            "199999",
        );
        self.time(
            "`ls`: ls --state failed,running",
            via!("list_runs", list),
            json!({ "state": ["failed", "running"] }),
            "sleep",
        );
        self.time("`status`: status", via!("get_overview", overview), Value::Null, "running");
        self.time("`node ls`: node ls", via!("list_targets", targets), Value::Null, "prod");
        let job = || lab.start(&format!("for n in $(seq {}); do sleep 99 & done; wait", 3 * self.scale));
        self.after(&job, "`stop`: stop X", via!("stop_run", stop), json!({ "run_id": "X" }), "Stopped");
        let waiting = || lab.start_on("prod", "touch x");
        self.after(&waiting, "`deny`: deny X", via!("", deny), json!({ "run_id": "X" }), "Denied");
    }

    fn files(&self) {
        let (lab, dev) = (self.lab, json!({ "target": "dev" }));
        self.time("`init`: init", via!("configure_project", configure_project), json!({}), "files");
        let edit = || {
            lab.shell(&format!(
                "for file in $(find src -name '*00.py'); do echo {} >>$file; done",
                self.next()
            ))
        };
        self.after(
            &edit,
            "`push`, a hundredth changed: push --on dev",
            via!("push_files", push),
            dev,
            "Pushed",
        );
        let pull = json!({ "target": "dev", "remote": "src", "local": "pulled/X" });
        self.time("`pull`, all new: pull --on dev src pulled/X", via!("pull_files", pull), pull, "Pulled");
        let synced = json!({ "target": "dev", "command": "echo ran", "sync": true });
        self.after(
            &edit,
            "`run --sync`: run --on dev --sync -- echo ran",
            via!("run_command", run),
            synced,
            "ran",
        );
    }

    fn sandboxes(&self) {
        let (lab, id) = (self.lab, json!({ "session_id": "X" }));
        self.time(
            "`run` in a fresh sandbox: run -- echo ran",
            via!("run_command", run),
            json!({ "command": "echo ran" }),
            "ran",
        );
        self.time("`session new`: session new", via!("", new_session), json!({}), "");
        let all = json!({ "limit": 100 });
        self.time("`session ls`: session ls -n 100", via!("list_sessions", sessions), all, "sandbox");
        let changed = || {
            let session = lab.session(&[]);
            lab.within(&session, &format!("find src -name '*[05]0.py' | xargs sed -i '1i #{}'", self.next()));
            session
        };
        self.after(
            &changed,
            "`diff`, a fiftieth changed: diff X",
            via!("get_changes", diff),
            id.clone(),
            "+#",
        );
        self.after(&changed, "`apply` of that: apply X", via!("apply_changes", apply), id, "50.py");
        let (_model, task) =
            (lab.hire(), json!({ "task": "X", "worker": "plain", "check": ["true"], "wait_seconds": 45 }));
        lab.write(&[("worker.sh", "date +%N >src/0/1.py")]);
        self.time(
            "`delegate` to a script: delegate X --worker=plain --check=true",
            via!("delegate_task", delegate),
            task,
            "ixed",
        );
        let forced = json!({ "session_id": "X", "force": true });
        self.after(
            &changed,
            "`session close`: session close X --force",
            via!("close_session", close_session),
            forced,
            "losed",
        );
    }

    fn apps(&self) {
        let (lab, staging) = (self.lab, json!({ "environment": "staging" }));
        let new = || lab.shell(&format!("echo {} >version", self.next()));
        self.after(&new, "`deploy`: deploy staging", via!("deploy_app", deploy), staging.clone(), "http://");
        let twice = || lab.ship(&self.next(), &["staging"]).to_string();
        self.after(
            &twice,
            "`rollback`: rollback staging",
            via!("rollback_app", rollback),
            staging.clone(),
            "http://",
        );
        self.time("`app ls`: app ls", via!("list_apps", apps), json!({}), "shop");
        let inspect = |show: &str| json!({ "environment": "staging", "show": show });
        self.time(
            "`app inspect`: app inspect staging",
            via!("inspect_app", inspect_app),
            inspect("state"),
            "http://",
        );
        self.time(
            "`app verify`: app verify staging",
            via!("inspect_app", inspect_app),
            inspect("verify"),
            "",
        );
        self.time(
            "`app logs`: app logs staging",
            via!("inspect_app", inspect_app),
            inspect("logs"),
            "starts",
        );
        // Only a sandbox's data changes without a person.
        lab.json(&["deploy"]);
        let upload = json!({ "environment": "preview", "local": "src/1", "remote": "X" });
        self.time(
            "`app data upload`: app data upload src/1 --to X --in preview",
            via!("push_files", push),
            upload,
            "Pushed",
        );
        let list = json!({ "environment": "preview", "show": "data" });
        self.time("`app data ls`: app data ls --in preview", via!("inspect_app", inspect_app), list, ".py");
        let download = json!({ "environment": "preview", "remote": ".", "local": "pulled/X" });
        self.time(
            "`app data download`: app data download . pulled/X --in preview",
            via!("pull_files", pull),
            download,
            "Pulled",
        );
        let uploaded = || {
            let name = self.next();
            lab.cli(&["app", "data", "upload", "src/1", "--to", &name, "--in", "preview"]);
            name
        };
        let some = json!({ "environment": "preview", "data_paths": ["X"] });
        self.after(
            &uploaded,
            "`app data rm`: app data rm X --in preview",
            via!("delete_app", delete_app),
            some,
            "",
        );
        let preview = || {
            let name = format!("preview-{}", self.next());
            assert_eq!(lab.json(&["deploy", &name])["state"], "succeeded");
            name
        };
        self.after(
            &preview,
            "`app delete`: app delete X",
            via!("delete_app", delete_app),
            json!({ "environment": "X" }),
            "eleted",
        );
    }

    fn upkeep(&self) {
        let lab = self.lab;
        let alone = |line, expected| self.time(line, None, Value::Null, expected);
        self.time("`audit ls`: audit ls", via!("", evidence), json!({}), "ended");
        self.time("`audit verify`: audit verify", via!("", verify), Value::Null, "ntact");
        alone("`audit export`: audit export", "checkpoint");
        self.time("`doctor`: doctor dev", via!("", doctor), json!(["dev"]), "login");
        alone("`gc --dry-run`: gc --older-than 0s --dry-run", "Would remove");
        alone("`node add`: node add nX node", "Added");
        let made = |line: &'static str| {
            move || {
                let name = self.next();
                lab.shell(&line.replace("runward", built("runward").to_str().unwrap()).replace('X', &name));
                name
            }
        };
        self.after(&made("runward node add nX node"), "`node rm`: node rm nX", None, Value::Null, "Removed");
        self.add("`secret set`", "CLI", &|| self.next(), &|name| {
            lab.set_secret(&format!("S{name}"), "a-value")
        });
        alone("`secret ls`: secret ls", "S");
        self.after(
            &made("echo value | runward secret set SX"),
            "`secret rm`: secret rm SX",
            None,
            Value::Null,
            "Removed",
        );
        alone("`token add`: token add tX", "rw_");
        alone("`token ls`: token ls", "NAME");
        self.after(
            &made("runward token add tX"),
            "`token revoke`: token revoke tX",
            None,
            Value::Null,
            "Revoked",
        );
        alone("`ui`: ui --no-open", "ticket");
        self.add("`serve`, to its first answer and its end", "CLI", &String::new, &|_| drop(lab.serve(&[])));
        alone("`mcp install`: mcp install cursor", "");
        alone("`completions`: completions bash", "runward");
        alone("`man`: man ../man", "");
        alone("`daemon status`: daemon status", "");
        let awake = || lab.cli(&["status"]).stdout;
        self.after(&awake, "`daemon stop`: daemon stop", None, Value::Null, "");
        let asleep = || lab.cli(&["daemon", "stop"]).stdout;
        self.after(&asleep, "`status`, which starts the daemon: status", None, Value::Null, "running");

        let began = Instant::now();
        lab.enrol();
        self.table.add("`approver add`, once", "CLI", began.elapsed().as_secs_f64() * 1000.0);
        self.add("`approve`", "CLI", &|| lab.start_on("prod", "touch x"), &|id| drop(lab.approve(id)));
        let grant = |name: &str| lab.signed(&["grant", "add", "--on", "prod", &format!("touch {name}")]);
        self.add("`grant add`", "CLI", &|| self.next(), &|name| drop(grant(name)));
        self.time("`grant ls`: grant ls", via!("", grants), Value::Null, "touch");
        let granted = || {
            grant(&self.next());
            lab.json(&["grant", "ls"])["items"][0]["grant_id"].as_str().unwrap().to_owned()
        };
        self.after(&granted, "`grant revoke`: grant revoke X", None, Value::Null, "");
        let loosened = || {
            lab.configure(&format!("[[rules]]\ndecision = 'allow'\ncommand = 'make t{}'\n", self.next()));
            until("it waits", || lab.cli(&["status"]).stderr.contains("accept"));
            String::new()
        };
        self.add("`config accept`", "CLI", &loosened, &|_| drop(lab.signed(&["config", "accept"])));
    }
}
