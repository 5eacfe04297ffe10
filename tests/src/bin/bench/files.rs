//! Pushes and pulls, beside rsync, scp and rclone.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use runward_core::{Caller, PushRequest};
use runward_sync::Carrier;
use runward_tests::{Lab, stdout_of};
use serde_json::json;

use crate::commands::embedded;
use crate::footprint::peak_megabytes;
use crate::peers::Ssh;
use crate::table::{Table, median};

/// Fills the project with the first 5,000 Rust files under 16 KB among the sources that cargo has fetched.
fn sources(lab: &Lab) -> Vec<PathBuf> {
    let cargo =
        std::env::var_os("CARGO_HOME").map_or(std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let list = "cd \"$(ls -dS registry/src/*/ | head -n 1)\" && find . -name '*.rs' -size -16k | LC_ALL=C sort | head -n 5000 | xargs cp --parents -t \"$0\"";
    fs::create_dir(lab.project("")).unwrap();
    stdout_of(Command::new("sh").args(["-c", list]).arg(lab.project("")).current_dir(cargo));
    let files: Vec<_> = lab.shell("find project -type f").lines().map(|file| lab.path(file)).collect();
    assert_eq!(files.len(), 5000);
    files
}

fn rsync(lab: &Lab, from: &str, to: &str) {
    stdout_of(lab.program("rsync").args(["-az", "-e", "ssh -F ssh_config -S control", from, to]));
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

pub fn many(lab: &Lab, table: &mut Table) {
    let (_ssh, files, mut agent) = (
        Ssh::connect(lab),
        sources(lab),
        runward_tests::Mcp::connect(&mut lab.command(&["mcp", "--root", "."])),
    );
    let executor = Arc::new(lab.ssh_executor());
    let nodes = executor.clone();
    let carrier =
        Carrier::new(lab.path("carrier"), Vec::new(), move |action| nodes.connector(&action.target)).unwrap();
    let (runtime, runward) = embedded(lab, executor, Some(Arc::new(carrier)));
    let home = lab.sshd.home().display().to_string();
    let (serial, project) = (Cell::new(0), lab.project("").display().to_string());
    table.add(
        "The 5,000 source files, MB",
        "",
        files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() as f64 / 1e6,
    );
    for (work, expected) in
        [("First push of 5,000 files", 5000), ("Push, nothing changed", 0), ("Push, ten files changed", 10)]
    {
        let before = |name: &str| {
            if expected == 10 {
                files.iter().step_by(500).for_each(|file| {
                    writeln!(File::options().append(true).open(file).unwrap(), "// {name}").unwrap()
                });
            }
            serial.set(serial.get() + usize::from(expected == 5000 && name == "cli"));
            format!("{name}{}", serial.get())
        };
        table.race(
            work,
            if expected == 5000 { 5 } else { 15 },
            &mut [
                ("**runward CLI**", &mut || {
                    assert_eq!(lab.transfer("push", &["project", "--to", &before("cli")])["files"], expected)
                }),
                ("**runward MCP**", &mut || {
                    let arguments = json!({ "target": "dev", "local": "project", "remote": before("mcp") });
                    assert_eq!(agent.call("push_files", arguments)["transfer"]["files"], expected);
                }),
                ("**runward library**", &mut || {
                    let request = PushRequest {
                        target: "dev".into(),
                        local: Some(project.clone()),
                        remote: Some(before("library")),
                        ..PushRequest::default()
                    };
                    let run = runtime
                        .block_on(runward.push(&Caller::library("bench"), request))
                        .unwrap()
                        .done()
                        .unwrap();
                    assert_eq!(run.transfer.unwrap().files, expected);
                }),
                ("`rsync -az`", &mut || rsync(lab, "project/", &format!("node:{home}/{}", before("rsync")))),
            ],
        );
    }

    let (remote, round) = (format!("rsync{}/", serial.get()), Cell::new(0));
    for (work, expected) in [("First pull of 5,000 files", 5000), ("Pull, nothing changed", 0)] {
        table.race(
            work,
            5,
            &mut [
                ("**runward CLI**", &mut || {
                    round.set(round.get() + usize::from(expected > 0));
                    assert_eq!(
                        lab.transfer("pull", &[&remote, &format!("ours{}", round.get())])["files"],
                        expected
                    );
                }),
                ("`rsync -az`", &mut || {
                    rsync(lab, &format!("node:{home}/{remote}"), &format!("theirs{}", round.get()))
                }),
            ],
        );
    }
    let synced = || {
        drop(stdout_of(
            lab.command(&["run", "--on", "dev", "--sync", "--", "true"]).current_dir(lab.project("")),
        ))
    };
    table.race("`run --sync -- true`, nothing changed", 9, &mut [("**runward CLI**", &mut { synced })]);
}

pub fn rclone(lab: &Lab, table: &mut Table) {
    sources(lab);
    let (user, key) = (lab.over_ssh("id -un"), lab.path("node/id"));
    let remote = format!(
        ":sftp,host=127.0.0.1,port={},user={},key_file={}:{}/copy",
        lab.link.port,
        user.trim(),
        key.display(),
        lab.sshd.home().display()
    );
    let time = milliseconds(|| {
        drop(lab.program("timeout").args(["-s", "KILL", "60", "rclone", "copy", "project", &remote]).output())
    });
    let copied: f64 = lab.shell("find node/home/copy -type f | wc -l").trim().parse().unwrap();
    table.add(
        "First push of 5,000 files, ms",
        "rclone over SFTP, at its pace in the first minute",
        time * 5000.0 / copied,
    );
}

pub fn large(lab: &Lab, table: &mut Table) {
    let _ssh = Ssh::connect(lab);
    lab.shell(
        "head -c 1000000000 /dev/urandom >large; cp large node/home/source; head -c 50000000 large >warm",
    );
    lab.transfer("push", &["warm", "--to", "warm"]);
    let home = lab.sshd.home().display().to_string();
    let scp = |from: &str, to: &str| {
        drop(stdout_of(lab.program("scp").args(["-F", "ssh_config", "-oControlPath=control", from, to])))
    };
    let rounds: [(&str, &str, &dyn Fn()); 6] = [
        ("Push", "**runward CLI**", &|| {
            assert_eq!(lab.transfer("push", &["large", "--to", "copy"])["bytes"], 1_000_000_000)
        }),
        ("Push", "`rsync -az`", &|| rsync(lab, "large", &format!("node:{home}/copy"))),
        ("Push", "`scp`", &|| scp("large", &format!("node:{home}/copy"))),
        ("Pull", "**runward CLI**", &|| {
            assert_eq!(lab.transfer("pull", &["source", "copy"])["bytes"], 1_000_000_000)
        }),
        ("Pull", "`rsync -az`", &|| rsync(lab, &format!("node:{home}/source"), "copy")),
        ("Pull", "`scp`", &|| scp(&format!("node:{home}/source"), "copy")),
    ];
    for (way, who, round) in rounds {
        let mut samples = Vec::new();
        while samples.len() < 3 && samples.iter().sum::<f64>() < 15_000.0 {
            lab.shell("rm -rf copy node/home/copy; sync");
            samples.push(milliseconds(round));
        }
        table.add(&format!("{way} of 1 GB that does not compress, ms"), who, median(samples));
    }

    let (mut agent, mut push, mut samples) =
        (lab.mcp(), lab.spawn(&["push", "--on", "dev", "large", "--to", "busy"]), Vec::new());
    while push.try_wait().unwrap().is_none() {
        samples.push(milliseconds(|| {
            assert_eq!(
                agent.call("run_command", json!({ "target": "dev", "command": "echo hi" }))["stdout"],
                "hi\n"
            )
        }));
    }
    table.add("`echo hi` during that push, ms", "**runward MCP**", median(samples));
}

pub fn memory(table: &mut Table) {
    let lab = Lab::default();
    for file in 0..200_000 {
        let directory = lab.path(&format!("many/package{}/module{}", file / 2000, file / 20));
        fs::create_dir_all(&directory)
            .and_then(|()| {
                fs::write(directory.join(format!("source_file_{file}.py")), format!("x = {file}\n"))
            })
            .unwrap();
    }
    File::create(lab.path("huge")).unwrap().set_len(20_000_000_000).unwrap();
    for (work, arguments) in [
        ("First push of 200,000 files", &["push", "many", "--to", "many"][..]),
        ("Push of 200,000 files, nothing changed", &["push", "many", "--to", "many"]),
        ("Pull of 200,000 files", &["pull", "many", "back"]),
        ("Push of 20 GB", &["push", "huge", "--to", "huge"]),
        ("Pull of 20 GB", &["pull", "huge/huge", "huge.back"]),
    ] {
        lab.cli(&["daemon", "stop"]);
        let time = milliseconds(|| assert_eq!(lab.transfer(arguments[0], &arguments[1..])["failed"], 0));
        table.add(&format!("{work}, s"), "**runward CLI**", time / 1000.0);
        table.add(&format!("{work}, peak MB"), "**runward** daemon", peak_megabytes(lab.daemon().unwrap()));
    }
}
