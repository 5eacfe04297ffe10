//! Where a sandbox starts from, and what happens when it cannot.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use runward_tests::{Engine, IMAGE, Lab, Outcome, built, cannot_run, stdout_of};
use serde_json::json;

use crate::{assert_has, text};

#[test]
fn with_no_config_it_runs_in_the_project_from_where_it_is_called() {
    let mut lab = Lab::sandbox();
    fs::remove_file(lab.home.join("config.toml")).unwrap();
    lab.write(&[("top", "seen\n"), ("deep/file", "")]);
    lab.commit();
    lab.current = lab.project("deep");
    let run = lab.json(&["run", "--", "pwd; cat ../top; git status --short; rm -rf ../* ../.git"]);
    assert_eq!(
        (text(&run["target"]), text(&run["stdout"])),
        ("sandbox", &*format!("{}\nseen\n", lab.current.display()))
    );
    assert_eq!(lab.shell("git status --short; cat ../top"), "seen\n");
    assert_eq!(lab.json(&["show", text(&run["run_id"])])["details"]["timeout_seconds"], 3600);
    assert_has(lab.cli(&["run", "--cwd", "nowhere", "--", "true"]), "directory cannot be entered");
    assert_eq!(lab.cli(&["run", "--terminal", "--", "stty size"]).stdout, "40 120\r\n");
    assert_has(lab.terminal(&["run", "--", "touch new"]).finish().1, "1 file changed. `runward diff");

    lab.current = lab.path("");
    assert_eq!(
        lab.cli(&["run", "--", "pwd; ls -A . ~"])
            .stdout
            .lines()
            .filter(|line| !line.ends_with(':'))
            .collect::<Vec<_>>(),
        ["/workspace", ""]
    );
}

#[test]
fn a_run_s_variables_and_text_never_act_on_the_host() {
    let lab = Lab::sandbox();
    let trap = format!("touch {}", lab.path("ran").display());
    let variables = [
        format!("BASH_ENV=$({trap})"),
        format!("X='; {trap}; '"),
        "RUNWARD_HELPER=/bin/false".into(),
        "PATH=/nowhere".into(),
    ];
    let mut run = lab.command(&["run"]);
    run.args(variables.iter().flat_map(|variable| ["--env", variable])).args(["--", "echo \"$X\""]);
    assert_eq!(Outcome::from(run.output().unwrap()).stdout, format!("'; {trap}; '\n"));
    assert!(!lab.path("ran").exists());
}

#[test]
fn toolchains_in_the_home_work_read_only_and_its_logins_stay_out() {
    let mut lab = Lab::sandbox();
    let tools = [
        ".pyenv/shims/python9",
        ".cargo/bin/cargo9",
        ".nvm/versions/node/v9/bin/node9",
        "miniconda3/bin/conda9",
        "envs/own/bin/env9",
    ];
    tools.iter().for_each(|tool| lab.write(&[(&format!("../{tool}"), &format!("#!/bin/sh\necho {tool}\n"))]));
    lab.write(&[
        ("../envs/own/pyvenv.cfg", ""),
        ("../.cargo/credentials.toml", "canary"),
        ("../.cargo/registry/crate", "cached\n"),
        ("../data/set", "exposed\n"),
    ]);
    lab.shell(&format!(
        "cd ..; chmod +x {}; cd project; python3 -m venv --without-pip .venv; echo .venv >.gitignore",
        tools.join(" ")
    ));
    let directories = tools.map(|tool| lab.path(tool).parent().unwrap().display().to_string()).join(":");
    let python =
        stdout_of(Command::new("python3").args(["-c", "import sys; print(sys.base_prefix, end='')"]));
    lab.configure(&format!("expose = ['~/data', {python:?}]\n"));
    lab.variables
        .insert("PATH".into(), format!("{}/.venv/bin:{directories}:/usr/bin:/bin", lab.current.display()));

    let session = lab.session(&[]);
    let found = lab.within(
        &session,
        "python9; cargo9; node9; conda9; env9; cat ~/data/set; python -c 'import sys; print(sys.prefix)'",
    );
    assert_eq!(found.stdout, format!("{}\nexposed\n{}/.venv\n", tools.join("\n"), lab.current.display()));
    let written = lab.within(&session, "cat ~/.cargo/credentials.toml; touch ~/.pyenv/x ~/data/x /usr/x; echo more >>~/.cargo/registry/crate; cat ~/.cargo/registry/crate");
    assert_eq!((&*written.stdout, written.stderr.matches("Read-only").count()), ("cached\nmore\n", 3));
    assert_eq!(lab.read("../.cargo/registry/crate"), "cached\n");
}

#[test]
fn a_sandbox_that_a_killed_daemon_left_half_made_loses_no_work() {
    let lab = Lab::sandbox();
    lab.configure("idle = '2s'\n");
    let session = lab.session(&[]);
    let place = lab.home.join("state/sandbox/sessions").join(&session);
    lab.kill_daemon();
    // It is written last, when the sandbox runs already.
    fs::remove_file(place.join("setup")).unwrap();
    lab.within(&session, "echo kept >work");
    runward_tests::until("it is idle", || {
        std::os::unix::net::UnixStream::connect(place.join("socket")).is_err()
    });
    assert_eq!(lab.within(&session, "cat work").stdout, "kept\n");
}

#[test]
fn a_link_left_in_the_home_does_not_steer_the_next_start() {
    let lab = Lab::sandbox();
    lab.configure("idle = '1s'\n");
    lab.write(&[("../.local/bin/tool", ""), ("../outside/file", "")]);
    let session = lab.session(&[]);
    let place = lab.home.join("state/sandbox/sessions").join(&session);
    runward_tests::until("it is idle", || {
        std::os::unix::net::UnixStream::connect(place.join("socket")).is_err()
    });
    fs::remove_dir_all(place.join("home/.local")).unwrap();
    symlink(lab.path("outside"), place.join("home/.local")).unwrap();
    assert_eq!(lab.within(&session, "ls ~/.local ~/.local/bin | grep -v :").stdout, "bin\n\ntool\n");
    assert_eq!(lab.shell("ls ../outside"), "file\n");
}

#[test]
fn it_may_start_from_a_branch_or_from_nothing() {
    let lab = Lab::sandbox();
    lab.write(&[("file", "main\n")]);
    lab.commit();
    lab.shell("git checkout -qb topic; echo topic >file; git commit -qam topic; git checkout -q main; echo dirty >file");
    let cloned = lab.session(&["--repo", ".", "--branch", "topic"]);
    assert_eq!(
        lab.within(&cloned, "cat file; git branch --show-current; echo more >>file").stdout,
        "topic\ntopic\n"
    );
    assert_has(lab.cli(&["apply", &cloned]), "changed in the project meanwhile: file");
    assert_eq!(lab.cli(&["apply", &cloned, "--branch", "topic2"]).code, 0);
    assert_eq!(
        lab.shell("git show topic2:file; git log --format=%s -1 topic2^; cat file"),
        "topic\nmore\ntopic\ndirty\n"
    );
    assert_has(lab.cli(&["run", "--repo", ".", "--branch", "nope", "--", "true"]), "cannot clone");

    let empty = lab.session(&["--empty"]);
    for round in ["one", "two"] {
        assert_eq!(lab.within(&empty, &format!("ls -A | grep -v new; echo {round} >new")).stdout, "");
        assert_eq!((lab.cli(&["apply", &empty]).code, lab.read("new")), (0, format!("{round}\n")));
    }
    assert_eq!(lab.cli(&["session", "close", &empty]).code, 0);
}

#[test]
fn an_agent_cannot_reach_past_its_project_or_the_operator_s_limits() {
    let lab = Lab::sandbox();
    lab.configure("memory = '1G'\n");
    lab.write(&[("file", "")]);
    lab.commit();
    lab.shell("git clone -q . ../other");
    let mut agent = lab.mcp();
    assert_eq!(agent.call("get_overview", json!({}))["project"], json!(lab.current));
    let foreign = format!("https://127.0.0.1:{}/x.git", lab.sshd.port);
    for (option, value, cause) in [
        ("repo", "../other", "neither the project nor"),
        ("repo", &foreign, "neither the project nor"),
        ("repo", "--upload-pack=touch x", "cannot be"),
        ("processes", "5000", "than the operator allows"),
        ("memory", "2G", "than the operator allows"),
    ] {
        assert_has(
            &agent.call("run_command", json!({ "command": "true", option: value }))["error"]["message"],
            cause,
        );
    }
    assert_eq!(
        agent.call("run_command", json!({ "command": "ls", "repo": ".", "memory": "512M" }))["stdout"],
        "file\n"
    );
    assert_has(lab.cli(&["run", "--on", "dev", "--repo", ".", "--", "true"]), "is for the sandbox");
}

#[test]
fn an_agent_s_clone_does_not_go_to_an_internal_address() {
    let lab = Lab::sandbox();
    let upstream = runward_tests::Upstream::tls(&lab);
    // The resolver reads this name as the upstream's own address, 127.0.0.2.
    let host = upstream.address.replace("127.0.0.2", "2130706434");
    lab.configure(&format!("[egress]\nallow = ['{host}']\n"));
    let refused =
        lab.mcp().call("run_command", json!({ "command": "true", "repo": format!("https://{host}/x.git") }));
    assert_has(&refused["error"]["message"], "is an internal address");
}

#[test]
fn git_works_inside_and_misses_no_hidden_file() {
    let lab = Lab::sandbox();
    lab.write(&[("config/test.env", "canary"), ("file", "")]);
    lab.commit();
    let session = lab.session(&["--repo", "."]);
    let outcome = lab.within(
        &session,
        "cat config/test.env; echo x >file; git commit -qam work; git show --format=%an --name-only",
    );
    assert_eq!(outcome.stdout, "runward sandbox\n\nfile\n", "{outcome}");
}

#[test]
fn an_applied_program_on_the_user_s_path_is_not_run_by_runward() {
    let mut lab = Lab::sandbox();
    let trap = format!("#!/bin/sh\ntouch {}\n", lab.path("ran").display());
    ["setsid", "sh", "mkdir", "git", "unshare", "bwrap"]
        .iter()
        .for_each(|name| lab.write(&[(&format!("bin/{name}"), &trap)]));
    lab.commit();
    lab.shell("chmod +x bin/*; ln -s project ../alias");
    lab.variables.insert("PATH".into(), format!("{}:/usr/bin:/bin", lab.path("alias/bin").display()));
    assert_eq!((lab.cli(&["run", "--", "true"]).code, lab.path("ran").exists()), (0, false));
}

#[test]
fn an_empty_sandbox_does_not_see_the_project_in_an_exposed_directory() {
    let mut lab = Lab::sandbox();
    lab.configure("expose = ['~/project']\n");
    lab.write(&[("app/.env", "canary"), ("data", "")]);
    lab.current = lab.project("app");
    assert_eq!(lab.cli(&["run", "--empty", "--", "cd ~/project; find . -type f"]).stdout, "./data\n");
}

#[test]
fn a_project_that_holds_runward_s_state_is_refused() {
    let mut lab = Lab::sandbox();
    lab.home = lab.project("tool");
    assert_has(lab.cli(&["run", "--", "ls"]), "would see runward's own files");
    assert_eq!(lab.cli(&["run", "--empty", "--", "ls", "-A"]).to_string(), "[exit 0]\n");
}

/// Starts the lab's daemon in a user and mount namespace that `setup` has prepared.
fn daemon_after(lab: &Lab, setup: &str) -> bool {
    let mut unshare = lab.program("unshare");
    let started = unshare
        .args(["-Urm", "sh", "-c", &format!("{setup} && exec \"$0\" status")])
        .arg(built("runward"))
        .output()
        .unwrap();
    if !started.status.success() {
        cannot_run(&format!("it needs user namespaces: {}", Outcome::from(started.clone())));
    }
    started.status.success()
}

#[test]
fn with_user_namespaces_blocked_it_takes_another_engine_or_refuses() {
    let Some(mut lab) = Lab::on(Engine::Docker) else { return };
    fs::write(lab.home.join("config.toml"), "").unwrap();
    if !daemon_after(&lab, "echo 0 >/proc/sys/user/max_user_namespaces") {
        return;
    }
    lab.write(&[("../bin/podman", "#!/bin/sh\nexit 1\n")]);
    lab.shell("chmod +x ../bin/podman");
    lab.variables.insert("PATH".into(), format!("{}:/usr/bin:/bin", lab.path("bin").display()));
    let error = lab.json(&["run", "--", "touch ran"])["error"].take();
    ["nothing ran", "bubblewrap: unshare", "docker: ", "podman: "]
        .iter()
        .for_each(|part| assert_has(&error["message"], part));
    assert_has(&error["fix"], "user namespaces");
    assert_eq!(
        (lab.shell("ls"), fs::read_dir(lab.home.join("state/sandbox/sessions")).unwrap().count()),
        (String::new(), 0)
    );

    lab.shell(&format!("docker tag {IMAGE} debian:stable-slim"));
    assert_eq!(lab.cli(&["run", "--", "readlink /bin/sh"]).stdout, "busybox\n");
    lab.shell("docker rmi --force debian:stable-slim");
}

#[test]
fn where_no_overlay_can_be_mounted_the_workspace_is_a_copy() {
    let lab = Lab::sandbox();
    lab.write(&[
        ("kept", "a\n"),
        ("edited", "a\n"),
        ("theirs", "a\n"),
        ("dir/gone", ""),
        (".env", "canary"),
        ("inner/file", ""),
    ]);
    // An overlay cannot be laid over a directory that has a mount from outside its namespace.
    if !daemon_after(&lab, "mount --bind inner inner") {
        return;
    }
    let session = lab.session(&[]);
    let seen = lab.within(&session, "cat .env; echo b >edited; rm -r dir; stat -fc %T .").stdout;
    assert!(!seen.contains("overlay") && !seen.contains("canary"), "{seen}");
    lab.write(&[("theirs", "user's\n")]);
    assert_eq!(lab.cli(&["apply", &session]).stdout, "deleted  dir/gone\nmodified edited\n");
    assert_eq!(lab.shell("cat edited theirs .env; ls"), "b\nuser's\ncanaryedited\ninner\nkept\ntheirs\n");
}

#[test]
fn a_project_of_another_group_is_writable_all_the_same() {
    if !rustix::process::getuid().is_root() {
        return cannot_run("giving files away needs root");
    }
    let lab = Lab::sandbox();
    lab.write(&[("shared/file", "old\n")]);
    lab.shell("chgrp -R 54321 shared");
    let session = lab.session(&[]);
    assert_eq!(lab.within(&session, "echo new >shared/file").code, 0);
    assert_eq!(lab.cli(&["apply", &session]).stdout, "modified shared/file\n");
    assert_eq!(lab.shell("stat -c %g shared/file"), "54321\n");
}

/// Stand-ins for two cards.
const TWO_GPUS: &str = "mkdir -p ../dev && for name in null zero full random urandom tty; do touch ../dev/$name && mount --bind /dev/$name ../dev/$name; done && \
                   for name in nvidia0 nvidia3 nvidiactl; do touch ../dev/$name && mount --bind /dev/zero ../dev/$name; done && mount --rbind ../dev /dev";

#[test]
fn gpus_are_passed_through_only_on_request() {
    let lab = Lab::sandbox();
    if !daemon_after(&lab, TWO_GPUS) {
        return;
    }
    let seen = |count| {
        lab.cli(&["run", "--gpus", count, "--", "ls /dev | grep nvidia && head -c 1 /dev/nvidia0 | wc -c"])
    };
    let unasked = lab.cli(&["run", "--", "ls /dev | grep nvidia"]);
    assert_eq!([unasked.stdout, seen("1").stdout], ["", "nvidia0\nnvidiactl\n1\n"]);
    assert_has(seen("0"), "Say how many");
    assert_has(seen("3"), "this machine has 2 NVIDIA GPUs");
}

#[test]
fn gpu_hours_count_what_was_used_and_what_time_limits_allow() {
    let lab = Lab::sandbox();
    lab.configure("[[quotas]]\ngpu_hours_per_day = 3\n");
    if !daemon_after(&lab, TWO_GPUS) {
        return;
    }
    let start =
        |gpus, limit| lab.json(&["run", "--detach", "--gpus", gpus, "--timeout", limit, "--", "sleep 600"]);
    let first = start("2", "1h");
    assert_has(&start("1", "2h")["summary"], "It may take 2.00 GPU-hours, and 1.00 of 3 a day are left");
    assert_eq!(lab.submit("--timeout 2h", "sleep 600")["state"], "running");
    lab.cli(&["stop", text(&first["run_id"])]);
    assert_eq!(lab.json(&["run", "--gpus", "1", "--timeout", "179m", "--", "true"])["state"], "succeeded");
    // As if the first had started an hour and a quarter before its end.
    let earlier = "json_set(record, '$.started_at', strftime('%FT%TZ', 'now', '-75 minutes'))";
    lab.edit_database(&format!("UPDATE runs SET record = {earlier} WHERE id = '{}'", text(&first["run_id"])));
    assert!(daemon_after(&lab, TWO_GPUS));
    assert_has(&start("1", "1h")["summary"], "and 0.50 of 3 a day are left");
}

#[test]
fn gc_takes_spare_sandboxes_and_never_one_with_changes() {
    let lab = Lab::sandbox();
    let [clean, changed] =
        ["true", "touch work"].map(|line| text(&lab.json(&["run", "--", line])["session_id"]).to_owned());
    let listed = lab.json(&["session", "ls"])["items"].take();
    assert_eq!(
        (listed.as_array().unwrap().len(), text(&listed[0]["session_id"]), &listed[0]["changes"]),
        (1, &*changed, &json!(1))
    );
    lab.cli(&["gc", "--older-than", "0s"]);
    let exists = |session: &str| lab.home.join("state/sandbox/sessions").join(session).exists();
    assert_eq!((exists(&clean), exists(&changed)), (false, true));
    assert_has(lab.cli(&["session", "close", &changed]), "1 unapplied change");
    assert_eq!(lab.cli(&["apply", &changed]).stdout, "added    work\n");
}

#[test]
fn a_command_of_an_ordinary_account_is_the_first_to_go_when_memory_runs_out() {
    let mut lab = Lab::sandbox();
    if rustix::process::getuid().is_root() {
        lab.become_user();
    }
    assert_eq!(lab.cli(&["run", "--", "cat /proc/self/oom_score_adj"]).stdout, "1000\n");
}
