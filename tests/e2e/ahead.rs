//! What is started ahead, a node's spare wrapper and the next sandbox, must differ from the usual in nothing but time.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use runward_tests::{Engine, Lab, cannot_run, eventually, kill, source, until};
use serde_json::{Value, json};

use crate::{assert_has, text};

fn entries(directory: PathBuf) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn unclaimed(lab: &Lab) -> Vec<PathBuf> {
    let runs = entries(lab.sshd.home().join(".runward/runs"));
    runs.into_iter().filter(|run| !run.join("record").exists()).collect()
}

/// The node's processes whose command line has this in it.
pub fn processes(lab: &Lab, part: &str) -> Vec<u32> {
    let has =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains(part));
    lab.sshd.processes().into_iter().filter(has).collect()
}

/// The node's processes that copy a stream to a run's log.
pub fn list_output_copiers(lab: &Lab) -> Vec<u32> {
    let runs_directory = lab.sshd.home().join(".runward/runs");
    let is_copier = |pid: &u32| {
        fs::read_link(format!("/proc/{pid}/fd/1")).is_ok_and(|file| file.starts_with(&runs_directory))
    };
    lab.sshd.processes().into_iter().filter(is_copier).collect()
}

/// The id that the node is ready for, and the process that would become its command.
fn spare(lab: &Lab) -> (String, u32) {
    eventually("a spare waits", || {
        let id = unclaimed(lab).pop()?.file_name()?.to_str()?.to_owned();
        processes(lab, &format!("-s\0{}/.runward/runs\0{id}", lab.sshd.home().display()))
            .pop()
            .map(|pid| (id, pid))
    })
}

fn on_spare(lab: &Lab, options: &[&str], line: &str) -> Value {
    let (id, pid) = spare(lab);
    let run = lab.json(&[&["run", "--on", "dev"], options, &["--", line]].concat());
    assert_eq!(run["run_id"], id, "{run}");
    until("the spare has it", || {
        lab.on_node(&format!(".runward/runs/{id}/record")).contains(&format!("command {pid}:"))
    });
    run
}

pub fn with_each_shell(test: fn(&Lab)) {
    let mut shells = ["true", "ln -s \"$(command -v bash)\" bin/sh", "busybox --install -s bin"]
        .map(String::from)
        .to_vec();
    shells.push(format!("ln -s '{}'/* bin", runward_tests::find_uutils().display()));
    match source(".tools/bash/bin/bash") {
        old if old.exists() => shells.push(format!("ln -s '{}' bin/sh", old.display())),
        _ => cannot_run("its part for bash 4.4 needs scripts/setup, with micromamba on x86-64"),
    }
    for tools in shells {
        let lab = Lab::with("ForceCommand PATH=$HOME/bin:$PATH exec sh", Duration::ZERO);
        lab.shell(&format!("cd node/home; mkdir bin sub; {tools}"));
        lab.append("node/home/.bash_profile", "export FROM_LOGIN=\"it's\" CDPATH=$HOME/elsewhere\n");
        fs::create_dir_all(lab.sshd.home().join("elsewhere/sub")).unwrap();
        test(&lab);
    }
}

#[test]
fn a_command_finds_the_same_world_on_a_spare() {
    with_each_shell(|lab| {
        let options = ["--cwd", "sub", "--env", "OWN=a'b\n$c"];
        // A spare's last shell is this machine's /bin/sh, which exports OLDPWD where bash 4.4 does not.
        let line = "case $(readlink ~/bin/sh) in */.tools/bash/*) unset OLDPWD ;; esac
            env | grep -v -e ^RUNWARD_RUN_ID= -e ^_= | sort; pwd; umask; ls /proc/self/fd; readlink /proc/$$/fd/0
            grep -e SigIgn -e SigBlk /proc/self/status; echo $(($(cut -d ' ' -f 6 /proc/$$/stat) == $$)) $0; echo 'e\\' >&2; exit 7";
        let usual = lab.json(&[&["run", "--on", "dev"], &options[..], &["--", line]].concat());
        assert_has(text(&usual["stdout"]), "FROM_LOGIN=it's");
        let quick = on_spare(lab, &options, line);
        for field in ["stdout", "stderr", "exit_code"] {
            assert_eq!(quick[field], usual[field]);
        }
    });
}

#[test]
fn long_input_reaches_a_command_under_each_shell_though_a_spare_waits() {
    with_each_shell(|lab| {
        lab.shell("head -c 2000000 /dev/urandom >node/home/input");
        lab.run("true");
        spare(lab);
        let input = lab.sshd.home().join("input");
        let run = lab.json(&["run", "--on", "dev", "--stdin", input.to_str().unwrap(), "--", "cmp - input"]);
        assert_eq!(run["exit_code"], 0, "{run}");
    });
}

#[test]
fn commands_leave_no_descriptor_or_wrapper_behind() {
    with_each_shell(|lab| {
        let held = || {
            let (id, _) = spare(lab);
            let shell = lab.on_node(&format!(".runward/runs/{id}/spare")).lines().next()?.to_owned();
            Some(entries(format!("/proc/{shell}/fd").into()).len())
        };
        lab.run("true");
        let before = eventually("it is listed", held);
        for _ in 0..8 {
            on_spare(lab, &[], "echo hi");
        }
        until("as much is open as before", || held().is_some_and(|now| now <= before));
        until("only the spare's copies are left", || list_output_copiers(lab).len() == 2);
    });
}

#[test]
fn what_listens_to_a_run_goes_with_the_connection() {
    with_each_shell(|lab| {
        lab.json(&["run", "--on", "dev", "-d", "--", "sleep 600"]);
        until("it is listened to", || !processes(lab, "tail\0").is_empty());
        lab.cli(&["daemon", "stop"]);
        until("the listener has gone", || processes(lab, "tail\0").is_empty());
    });
}

#[test]
fn a_spare_s_run_is_stopped_limited_and_searched_like_any() {
    with_each_shell(|lab| {
        lab.run("true");
        assert_eq!(on_spare(lab, &["--timeout", "1s"], "sleep 600")["state"], "timed_out");
        assert_has(text(&on_spare(lab, &["--cwd", "missing"], "true")["summary"]), "directory");
        let left = on_spare(lab, &[], "sleep 600 >/dev/null 2>&1 & sleep 0.1");
        assert_eq!(left["left_running"][0]["name"], "sleep", "{left}");
        let long = on_spare(lab, &["-d"], "sleep 600");
        for run in [left, long] {
            assert_eq!(lab.json(&["stop", text(&run["run_id"])])["gone"], true);
        }
        assert_eq!(processes(lab, "sleep\x00600"), [0; 0]);
    });
}

#[test]
fn whatever_has_become_of_a_spare_the_command_runs_once() {
    let lab = Lab::default();
    lab.append("input", "from stdin\n");
    lab.run("true");
    let mishaps: [fn(&Lab, &str, u32); 5] = [
        |lab, id, pid| {
            kill(pid);
            until("it has cleared up", || !lab.sshd.home().join(".runward/runs").join(id).exists());
        },
        |lab, _, _| list_output_copiers(lab).into_iter().for_each(kill),
        |lab, _, _| fs::remove_dir_all(lab.sshd.home().join(".runward")).unwrap(),
        |_, _, _| (),
        |lab, id, _| fs::remove_file(lab.sshd.home().join(format!(".runward/runs/{id}/stdout"))).unwrap(),
    ];
    for (round, mishap) in mishaps.into_iter().enumerate() {
        let (id, pid) = spare(&lab);
        mishap(&lab, &id, pid);
        // A spare takes no input, and has to make way.
        let options = if round == 3 { &["--stdin", "input"][..] } else { &[] };
        let run = lab.json(
            &[&["run", "--on", "dev"], options, &["--", "echo >>count; wc -l <count; cat; exit 3"]].concat(),
        );
        let printed = format!("{}\n{}", round + 1, if round == 3 { "from stdin\n" } else { "" });
        assert_eq!(json!([run["run_id"], run["stdout"], run["exit_code"]]), json!([id, printed, 3]), "{run}");
    }
}

#[test]
fn a_spare_that_has_just_lost_any_of_its_shells_is_passed_over() {
    with_each_shell(|lab| {
        lab.run("true");
        // The first is the shell that takes requests.
        for member in 1..=4 {
            let (id, _) = spare(lab);
            let pid = eventually("it is listed", || {
                lab.on_node(&format!(".runward/runs/{id}/spare")).lines().nth(member)?.parse().ok()
            });
            let mut agent = lab.mcp();
            kill(pid);
            let run =
                agent.call("run_command", json!({ "target": "dev", "command": "seq 3; seq 2 >&2; exit 3" }));
            assert_eq!(
                json!([run["stdout"], run["stderr"], run["exit_code"]]),
                json!(["1\n2\n3\n", "1\n2\n", 3]),
                "{run}"
            );
        }
    });
}

#[test]
fn a_spare_of_a_silent_connection_leaves_its_id_to_the_next() {
    // The shell stalls before or after it has made the spare, and reads on only when another connection has run the command.
    for is_made in [false, true] {
        let lab = Lab::default();
        lab.configure_ssh("ServerAliveInterval 1\nConnectTimeout 2");
        let signal = if is_made { "0" } else { "STOP" };
        let find = "shell=$(awk -F '[ :]' 'NR == 1 { print $6 }' ~/.runward/runs/$RUNWARD_RUN_ID/record)";
        lab.append("node/home/stall", &format!("{find}; kill -{signal} $shell; printf $shell"));
        let shell = lab.run("sh stall").stdout;
        let made = is_made.then(|| spare(&lab).0);
        let pump = fs::read_to_string(format!("/proc/{shell}/task/{shell}/children")).unwrap();
        let stalled = format!("{shell} {}", pump.split(' ').next().unwrap());
        lab.shell(&format!("sleep 0.1; kill -STOP {stalled}"));
        let run = lab.json(&["run", "--on", "dev", "--", "echo ran >>count; exit 5"]);
        let id = text(&run["run_id"]);
        assert!(run["exit_code"] == 5 && made.is_none_or(|made| made == id), "{run}");
        let record = || lab.on_node(&format!(".runward/runs/{id}/record"));
        let before = record();
        lab.shell(&format!("kill -CONT {stalled}"));
        lab.cli(&["daemon", "stop"]);
        until("all has ended", || lab.sshd.processes().is_empty());
        assert_eq!((&*lab.on_node("count"), record()), ("ran\n", before));
    }
}

#[test]
fn a_spare_goes_with_its_connection_though_jobs_go_on() {
    with_each_shell(|lab| {
        lab.run("true");
        on_spare(lab, &["-d", "--timeout", "1h"], "sleep 600");
        let (_, pid) = spare(lab);
        lab.json(&[
            "run",
            "--on",
            "dev",
            "--after",
            text(&lab.json(&["ls"])["items"][0]["run_id"]),
            "-d",
            "--",
            "true",
        ]);
        lab.cli(&["daemon", "stop"]);
        until("it has gone", || !lab.sshd.processes().contains(&pid) && unclaimed(lab).is_empty());
        assert_eq!(processes(lab, "sleep\x00600").len(), 1);
    });
}

#[test]
fn the_directory_of_a_spare_that_was_killed_is_removed() {
    let lab = Lab::default();
    lab.run("true");
    let (id, _) = spare(&lab);
    lab.shell(&format!(
        "kill -STOP {}",
        processes(&lab, "sh\0").iter().map(u32::to_string).collect::<Vec<_>>().join(" ")
    ));
    lab.sshd.kill_everything();
    until("the loss is noticed", || lab.json(&["node", "ls"])["items"][0]["reachable"] == true);
    until("it is removed", || !lab.sshd.home().join(".runward/runs").join(&id).exists());
}

fn sandbox_ahead(lab: &Lab) -> String {
    eventually("a sandbox waits", || {
        let [place] = &entries(lab.home.join("state/sandbox/ahead"))[..] else { return None };
        place.join("socket").exists().then_some(place.file_name()?.to_str()?.into())
    })
}

/// A new session's first run, and whether that has got the sandbox that was waiting.
fn fresh(lab: &Lab, options: &[&str], change: impl FnOnce(), line: &str) -> (Value, bool) {
    let waiting = sandbox_ahead(lab);
    change();
    let run = lab.json(&[&["run"], options, &["--", line]].concat());
    let born = lab.home.join("state/sandbox/sessions").join(text(&run["session_id"])).join("born");
    until("another waits", || sandbox_ahead(lab) != waiting);
    (run, born.read_link().is_ok_and(|born| born == *waiting))
}

#[test]
fn the_next_sandbox_starts_from_the_project_as_it_is_when_it_is_asked_for() {
    for lab in [Engine::Bubblewrap, Engine::BubblewrapAsUser].into_iter().filter_map(Lab::on) {
        lab.write(&[("changed", "old\n"), ("removed", ""), ("src/kept", "")]);
        lab.commit();
        lab.cli(&["run", "--", "touch mine /tmp/mine ~/mine"]);
        let edit = || {
            lab.shell("rm removed; echo new >next; mv next changed");
            lab.write(&[("src/added", ""), (".env", "API_KEY=sk-0123456789abcdefghij\n")]);
        };
        let line = "[ changed -nt . ] || cat changed; ls . src; cat .env mine /tmp/mine ~/mine 2>/dev/null | grep -c sk-; echo more >>changed";
        let (run, was_ahead) = fresh(&lab, &[], edit, line);
        assert_eq!(
            (text(&run["stdout"]), was_ahead),
            ("new\n.:\nchanged\nsrc\n\nsrc:\nadded\nkept\n0\n", true)
        );
        let session = text(&run["session_id"]);
        assert_eq!(lab.cli(&["apply", session]).code, 0);
        assert_eq!(lab.read("changed"), "new\nmore\n");

        let born = lab.home.join("state/sandbox/sessions").join(session).join("born").read_link().unwrap();
        lab.cli(&["session", "close", session]);
        assert_eq!(
            lab.shell(&format!("find /sys/fs/cgroup -name runward-{} 2>/dev/null || true", born.display())),
            ""
        );
    }
}

#[test]
fn sessions_that_begin_together_get_a_sandbox_each() {
    let lab = Lab::sandbox();
    lab.shell("git init -q");
    std::thread::scope(|scope| {
        for own in 0..4 {
            let (lab, line) = (&lab, format!("touch {own}; ls"));
            let run = move || lab.cli(&["run", "--", &line]).to_string();
            scope.spawn(move || (0..8).for_each(|_| assert_eq!(run(), format!("{own}\n[exit 0]\n"))));
        }
    });
    let last = sandbox_ahead(&lab);
    lab.kill_daemon();
    lab.cli(&["status"]);
    until("it is removed", || !lab.home.join("state/sandbox/ahead").join(&last).exists());
}

#[test]
fn nothing_waits_for_an_unused_sandbox_to_end() {
    let lab = Lab::sandbox();
    lab.shell("git init -q");
    lab.cli(&["run", "--", "true"]);
    let place = lab.home.join("state/sandbox/ahead").join(sandbox_ahead(&lab));
    lab.kill_daemon();
    // As silent as one whose disk has much to write.
    let slow = place.with_file_name("slow");
    fs::create_dir(&slow).unwrap();
    let listener = std::os::unix::net::UnixListener::bind(slow.join("socket")).unwrap();
    assert_eq!(lab.cli(&["run", "--", "echo hi"]).stdout, "hi\n");
    let asked = listener.accept().unwrap();
    until("another waits", || {
        entries(place.with_file_name("")).iter().any(|other| ![&slow, &place].contains(&other))
    });
    listener.set_nonblocking(true).unwrap();
    assert!(slow.exists() && listener.accept().is_err(), "it is asked to end once");
    drop((asked, listener));
    until("both are removed", || !slow.exists() && !place.exists());
}

#[test]
fn a_sandbox_that_waits_is_not_used_if_a_new_one_would_differ() {
    let lab = Lab::sandbox();
    lab.write(&[("first", "")]);
    lab.commit();
    lab.cli(&["run", "--", "true"]);
    let differs = |options: &[&str], change: &dyn Fn(), line: &str, printed: &str| {
        let (run, was_ahead) = fresh(&lab, options, change, line);
        assert_eq!((text(&run["stdout"]), was_ahead), (printed, false), "{run}");
    };
    differs(
        &[],
        &|| drop(lab.shell("cd ..; mv project old; git init -q project; touch project/second")),
        "ls",
        "second\n",
    );
    differs(
        &[],
        &|| drop(lab.shell("mkdir -p ~/.local/bin; touch ~/.local/bin/tool")),
        "ls ~/.local/bin",
        "tool\n",
    );
    differs(&[], &|| lab.configure("idle = '5m'\n"), "true", "");
    differs(&["--memory", "100M"], &|| (), "true", "");
    differs(&["--empty"], &|| (), "ls", "");
    assert!(fresh(&lab, &["--empty"], || (), "ls").1);
}
