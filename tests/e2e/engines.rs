//! What holds in a sandbox on every engine. The commands keep to what BusyBox has.

use std::os::unix::fs::MetadataExt;

use runward_tests::{Engine, Lab, Upstream, eventually, processes_with, until};
use serde_json::json;

use crate::{assert_has, await_file, text};

fn it_sees_the_project_and_nothing_else(lab: Lab, _: Engine) {
    let key = "-----BEGIN PRIVATE KEY-----\ncanary\n";
    lab.write(&[
        ("src/main.py", "edited\n"),
        (".gitignore", "build\n"),
        ("build/lib", "built\n"),
        (".env.example", "KEY=\n"),
    ]);
    lab.write(&[
        (".env", "KEY=canary"),
        ("build/.env.local", "canary"),
        ("tls/server.pem", key),
        ("../.ssh/id", key),
        ("../notes", "canary"),
    ]);
    let upstream = Upstream::plain(&lab);
    let search = "grep -rls canar[y] ~ /tmp /etc /.runward/door /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find / -name runward.db -o -type s 2>/dev/null";
    let mut first = lab.command(&[
        "run",
        "--",
        &format!("cat src/main.py build/lib .env.example; ls -A ~; {search}; true"),
    ]);
    let seen = runward_tests::Outcome::from(first.env("SECRET", "canary").output().unwrap());
    assert_eq!(seen.to_string(), "edited\nbuilt\nKEY=\nproject\n[exit 0]\n");

    let session = lab.session(&[]);
    lab.write(&[("late/.env", "canary")]);
    assert_eq!(lab.within(&session, "grep -rls canar[y] .").stdout, "");
    assert_eq!(lab.within(&session, "set -- /proc/[0-9]*; echo $#").stdout, "2\n");
    let status = lab.within(&session, "cat /proc/self/status").stdout;
    ["CapEff:\t0000000000000000", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1"]
        .iter()
        .for_each(|line| assert_has(&status, line));
    let direct = lab.within(&session, &format!("busybox wget -Y off -qO- {}/echo", upstream.url));
    assert!(direct.stderr.contains("Connection refused") && upstream.requests(&lab).is_empty(), "{direct}");
    let refused = lab.within(&session, "echo sandbox >/proc/sys/kernel/hostname").stderr;
    assert!(
        ["Read-only", "denied", "not permitted"].iter().any(|cause| refused.contains(cause)),
        "{refused}"
    );
}

fn a_session_keeps_files_home_and_loopback_across_a_daemon_s_death(lab: Lab, _: Engine) {
    lab.write(&[("page", "old\n"), ("gone", "")]);
    let session = lab.session(&[]);
    assert_eq!(
        lab.within(&session, "echo new >page; rm gone; mkdir made; echo x >made/file; echo mine >~/note")
            .code,
        0
    );
    let start =
        |line: &str| text(&lab.json(&["run", "--session", &session, "-d", "--", line])["run_id"]).to_owned();
    let (server, waiter) = (
        start("busybox httpd -f -p 127.0.0.1:8000"),
        start(&format!("echo one; {}; exit 7", await_file("go"))),
    );
    lab.kill_daemon();
    until("the server answers", || {
        lab.within(&session, "busybox wget -Y off -qO- http://localhost:8000/page; cat ~/note").stdout
            == "new\nmine\n"
    });
    lab.within(&session, "touch ~/go");
    assert_eq!(lab.cli(&["wait", &waiter]).to_string(), "one\n[exit 7]\n");
    assert_eq!(lab.cli(&["run", "--", "cat page ~/note"]).stdout, "old\n");
    assert_eq!(lab.shell("ls; cat page"), "gone\npage\nold\n");

    assert_eq!(
        lab.cli(&["apply", &session]).to_string(),
        "deleted  gone\nadded    made/file\nmodified page\n[exit 0]\n"
    );
    assert_eq!(lab.shell("ls; cat page"), "made\npage\nnew\n");
    let owner = |path: std::path::PathBuf| path.metadata().unwrap().uid();
    let written = lab.home.join(format!("state/sandbox/sessions/{session}/upper/made/file"));
    assert_eq!([owner(lab.project("made/file")), owner(written)], [owner(lab.project("")); 2]);

    assert_has(lab.cli(&["session", "close", &session]), "1 unfinished run");
    assert_has(lab.cli(&["session", "close", &session, "--force"]), "Closed");
    assert_eq!(lab.json(&["show", &server])["state"], "stopped");
    assert!(!lab.home.join("state/sandbox/sessions").join(&session).exists());
    assert_has(lab.within(&session, "true"), "is closed");
}

fn a_command_cannot_change_how_it_ended(lab: Lab, _: Engine) {
    let forge = "for file in /proc/[0-9]*/fd/*; do case $file in /proc/$$/*) ;; *) printf 'x\\0\\0exit 0 0\\ndone\\n' >$file;; esac; done 2>/dev/null; \
                 kill -9 1; kill -STOP 1; kill -SEGV 1; kill -9 -1; exit 3";
    let run = lab.json(&["run", "--", forge]);
    assert_eq!((text(&run["state"]), &run["exit_code"]), ("failed", &json!(3)), "{run}");
    assert_eq!(lab.within(text(&run["session_id"]), "echo alive").stdout, "alive\n");
}

fn limits_hold_or_are_refused(lab: Lab, engine: Engine) {
    let hog = lab.json(&[
        "run",
        "--memory",
        "64M",
        "--",
        "awk 'BEGIN { s = \"x\"; for (i = 0; i < 27; i++) s = s s; system(\"sleep 30\") }'",
    ]);
    assert_eq!(hog["exit_code"], 137, "{hog}");
    assert_has(&hog["summary"], "lack of memory; the sandbox's limit is 64 MiB");
    assert_eq!(lab.json(&["run", "--", "kill -9 $$"]).get("notes"), None);

    let forks = "sh -c 'for i in $(seq 60); do sleep 5 & echo $i; done' 2>/dev/null";
    let forked = lab.cli(&["run", "--processes", "20", "--timeout", "3s", "--", forks]);
    assert!((5..20).contains(&forked.stdout.lines().count()), "{forked}");

    let quota = lab.cli(&["run", "--cpus", "1", "--", "true"]);
    if quota.code == 0 {
        let run = lab.json(&["run", "--cpus", "1", "-d", "--", "sleep 600"])["run_id"].take();
        let pid = eventually("it runs", || processes_with(&format!("RUNWARD_RUN_ID={}", text(&run))).pop());
        let find = format!(
            "grep -E '^0::|[:,]cpu[:,]' /proc/{pid}/cgroup | cut -d: -f3 | while read -r path; do cat /sys/fs/cgroup$path/cpu.max /sys/fs/cgroup$path/../cpu.max /sys/fs/cgroup/cpu$path/cpu.cfs_quota_us || true; done"
        );
        assert!(lab.shell(&find).lines().any(|quota| quota.starts_with("100000")));
    }
    let has_cgroups = !matches!(engine, Engine::BubblewrapAsUser | Engine::RootlessPodman)
        && rustix::process::getuid().is_root();
    assert!(
        quota.code == 0 || (!has_cgroups && quota.stderr.contains("cannot enforce a limit on CPUs")),
        "{quota}"
    );
}

fn the_proxy_is_the_way_out(lab: Lab, _: Engine) {
    let (upstream, other) = (Upstream::plain(&lab), Upstream::plain(&lab));
    let config = format!(
        "[egress]\nallow = ['{}']\n[credentials.models]\nurl = '{}/v1'\n",
        upstream.address, other.url
    );
    lab.configure(&config);
    lab.set_secret("MODELS_API_KEY", "the-real-secret");
    let get = |url: &str| {
        lab.cli(&[
            "run",
            "--credential",
            "models",
            "--",
            &format!("busybox wget -qO- --header \"Authorization: Bearer $MODELS_API_KEY\" {url}/echo"),
        ])
    };
    assert_has(get(&upstream.url).stdout, "Bearer runward-");
    let blocked = get(&other.url);
    assert_has(
        &blocked.stderr,
        "wget: server returned error: HTTP/1.1 403 runward: The proxy blocked 127.0.0.2:",
    );
    assert_has(
        &blocked.stderr,
        &format!("A person allows it by adding \"{}\" to allow under [egress]", other.address),
    );
    assert!(!upstream.requests(&lab).contains("the-real-secret"));
    assert_has(get("$MODELS_BASE_URL").stdout, "Bearer ***************\n");
    assert_has(upstream.requests(&lab), "Bearer the-real-secret");
}

fn an_idle_sandbox_lets_go_of_its_processes_and_keeps_its_files(lab: Lab, _: Engine) {
    lab.configure("idle = '2s'\n");
    lab.write(&[("file", "old\n"), (".env", "canary")]);
    let run = lab.json(&["run", "--", "echo new >file; sleep 600 >/dev/null 2>&1 &"]);
    assert_eq!(run["left_running"][0]["name"], "sleep", "{run}");
    lab.cli(&["daemon", "stop"]);
    until("its processes are gone", || {
        processes_with(&format!("RUNWARD_RUN_ID={}", text(&run["run_id"]))).is_empty()
    });
    assert_eq!(lab.within(text(&run["session_id"]), "cat file .env").stdout, "new\n");
}

macro_rules! on_engines {
    ($($name:ident: $engine:ident),*) => {
        $(mod $name {
            on_engines!($engine; it_sees_the_project_and_nothing_else, a_session_keeps_files_home_and_loopback_across_a_daemon_s_death,
                a_command_cannot_change_how_it_ended, limits_hold_or_are_refused, the_proxy_is_the_way_out,
                an_idle_sandbox_lets_go_of_its_processes_and_keeps_its_files);
        })*
    };
    ($engine:ident; $($case:ident),*) => {
        $(#[test]
        fn $case() {
            let engine = super::Engine::$engine;
            super::Lab::on(engine).into_iter().for_each(|lab| super::$case(lab, engine));
        })*
    };
}

on_engines!(bubblewrap: Bubblewrap, bubblewrap_as_user: BubblewrapAsUser, docker: Docker, docker_as_user: DockerAsUser, podman: Podman, rootless_podman: RootlessPodman);
