//! Sandboxes and their proxy.

use std::fs;
use std::io::Write;
use std::process::Command;

use runward_core::{Caller, RunRequest};
use runward_tests::{Engine, IMAGE, Lab, Mcp, Upstream, source, stdout_of};
use serde_json::{Value, json};

use crate::commands::library;
use crate::table::Table;

fn small_project(engine: Engine) -> Option<Lab> {
    let lab = Lab::on(engine)?;
    (0..200).for_each(|number| lab.write(&[(&format!("src/{}/{number}.py", number % 20), "print()\n")]));
    lab.commit();
    Some(lab)
}

fn by_cli(lab: &Lab, options: &[&str]) {
    assert_eq!(lab.cli(&[&["run"], options, &["--", "true"]].concat()).to_string(), "[exit 0]\n");
}

fn by_mcp(agent: &mut Mcp, session: Value) {
    assert_eq!(
        agent.call("run_command", json!({ "command": "true", "session_id": session }))["state"],
        "succeeded"
    );
}

pub fn commands(table: &mut Table) {
    let [Some(lab), Some(other), Some(docker), Some(podman)] =
        [Engine::Bubblewrap, Engine::Bubblewrap, Engine::Docker, Engine::Podman].map(small_project)
    else {
        return;
    };
    let caller = Caller {
        roots: None,
        directory: lab.current.to_str().map(Into::into),
        variables: lab.variables.clone(),
        ..Caller::library("bench")
    };
    let library = library(&lab, lab.sandbox_executor(runward_core::Engine::Bubblewrap), caller);
    let (mut agent, mut docker_agent, mut podman_agent) = (lab.mcp(), docker.mcp(), podman.mcp());
    let mut processes = 1000;
    let engine_run = |lab: &Lab, engine| {
        drop(stdout_of(lab.program(engine).args(["run", "--rm", "--network=none", IMAGE, "true"])))
    };
    table.race(
        "A fresh sandbox runs `true`",
        15,
        &mut [
            ("**runward CLI**", &mut || by_cli(&lab, &[])),
            ("**runward MCP**", &mut || by_mcp(&mut agent, Value::Null)),
            ("**runward library**", &mut || assert_eq!(library(RunRequest::new("sandbox", "true")), "")),
            ("**runward CLI**, unlike the last one", &mut || {
                processes += 1;
                by_cli(&other, &["--processes", &processes.to_string()])
            }),
            ("srt", &mut || {
                drop(stdout_of(lab.program(source(".tools/peers/node_modules/.bin/srt")).arg("true")))
            }),
            ("`docker run --rm`", &mut || engine_run(&docker, "docker")),
            ("**runward CLI** on Docker", &mut || by_cli(&docker, &[])),
            ("`podman run --rm`", &mut || engine_run(&podman, "podman")),
            ("**runward CLI** on Podman", &mut || by_cli(&podman, &[])),
        ],
    );

    table.race(
        "Ten of those with no pause",
        5,
        &mut [
            ("**runward CLI**", &mut || (0..10).for_each(|_| by_cli(&lab, &[]))),
            ("`docker run --rm`", &mut || (0..10).for_each(|_| engine_run(&docker, "docker"))),
        ],
    );

    let sessions = [&lab, &docker, &podman].map(|lab| lab.session(&[]));
    let container = stdout_of(docker.program("docker").args([
        "run",
        "--rm",
        "-d",
        "--network=none",
        IMAGE,
        "sleep",
        "600",
    ]));
    table.race(
        "`true` in a warm session",
        30,
        &mut [
            ("**runward CLI**", &mut || by_cli(&lab, &["--session", &sessions[0]])),
            ("**runward MCP**", &mut || by_mcp(&mut agent, json!(sessions[0]))),
            ("**runward CLI** on Docker", &mut || by_cli(&docker, &["--session", &sessions[1]])),
            ("**runward MCP** on Docker", &mut || by_mcp(&mut docker_agent, json!(sessions[1]))),
            ("**runward CLI** on Podman", &mut || by_cli(&podman, &["--session", &sessions[2]])),
            ("**runward MCP** on Podman", &mut || by_mcp(&mut podman_agent, json!(sessions[2]))),
            ("`docker exec`", &mut || {
                drop(stdout_of(docker.program("docker").args(["exec", container.trim(), "true"])))
            }),
        ],
    );
    stdout_of(docker.program("docker").args(["kill", container.trim()]));
}

pub fn large_project(table: &mut Table) {
    let lab = Lab::sandbox();
    let text = "def step():\n    return 1\n".repeat(150);
    (0..20_000).for_each(|number| {
        lab.write(&[(&format!("src/{}/{}/{number}.py", number % 40, number % 2000), &text)])
    });
    lab.write(&[(".gitignore", "data\n"), ("data/readme", "")]);
    lab.commit();
    (0..2000)
        .for_each(|number| fs::write(lab.project(&format!("data/{number}")), vec![1; 1_000_000]).unwrap());
    lab.shell("sync");
    let (mut agent, mut session, mut copies) = (lab.mcp(), String::new(), 0);
    table.race(
        "A session opens on 20,000 files with 2 GB ignored",
        5,
        &mut [
            ("**runward CLI**, with a new daemon", &mut || {
                lab.cli(&["daemon", "stop"]);
                lab.session(&[]);
            }),
            ("**runward CLI**", &mut || session = lab.session(&[])),
            ("**runward MCP**, running `true`", &mut || by_mcp(&mut agent, Value::Null)),
            ("`git worktree add`, without what is ignored", &mut || {
                copies += 1;
                lab.shell(&format!("git worktree add -q --detach ../copy{copies}"));
            }),
        ],
    );
    table.race(
        "`true` in that session",
        15,
        &mut [("**runward CLI**", &mut || by_cli(&lab, &["--session", &session]))],
    );
    lab.within(&session, "sed -i s/1/2/ src/7/*/*.py");
    table.race(
        "The diff of 500 changed files there",
        5,
        &mut [("**runward CLI**", &mut || assert_eq!(lab.json(&["diff", &session])["total"], 500))],
    );
}

pub fn proxy(table: &mut Table) {
    let lab = Lab::sandbox();
    let upstream = Upstream::plain(&lab);
    lab.configure(&format!(
        "[egress]\nallow = ['{}']\n[credentials.up]\nurl = '{}'\n",
        upstream.address, upstream.url
    ));
    lab.set_secret("UP_API_KEY", "a-secret-of-the-usual-length-0123456789");
    fs::copy(source("tests/python/time_requests.py"), lab.project("time.py")).unwrap();
    let mut large = fs::File::create(lab.path("served/large")).unwrap();
    (0..500).for_each(|_| large.write_all(&vec![b'x'; 1_000_000]).unwrap());
    let time = |url: &str| {
        let download = "curl -sf -H \"Authorization: Bearer $UP_API_KEY\" -o /dev/null -w %{time_total}";
        format!("/usr/bin/python3 time.py {url}/echo && {download} {url}/large")
    };
    let inside = |url: &str| lab.cli(&["run", "--credential", "up", "--", &time(url)]).stdout;
    let direct = stdout_of(
        Command::new("sh").args(["-c", &time(&upstream.url)]).env_clear().current_dir(&lab.current),
    );
    let all = [
        ("no proxy", direct),
        ("**runward**, egress", inside(&upstream.url)),
        ("**runward**, with a credential", inside("$UP_BASE_URL")),
    ];
    let works = [
        ("A request on an open connection, ms", 1.0),
        ("A request on a new connection, ms", 1.0),
        ("A response of 500 MB, ms", 1000.0),
    ];
    for (index, (work, scale)) in works.into_iter().enumerate() {
        for (who, printed) in &all {
            table.add(
                work,
                who,
                printed.split_whitespace().nth(index).unwrap().parse::<f64>().unwrap() * scale,
            );
        }
    }
    table.add(
        "Peak memory over all of those, MB",
        "**runward** daemon",
        crate::footprint::peak_megabytes(lab.daemon().unwrap()),
    );
}
