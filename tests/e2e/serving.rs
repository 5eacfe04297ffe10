//! The shared server as an operator runs it.

use std::fs;

use runward_tests::{Http, Lab, Outcome, Served, eventually, free_port, source, stdout_of, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{assert_has, await_file, numbers, text};

fn signal(server: &Served<'_>, signal: Signal) {
    kill_process(Pid::from_child(&server.process), signal).unwrap();
}

fn log(lab: &Lab) -> Vec<Value> {
    fs::read_to_string(lab.path("serve.log"))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn plain_http_off_loopback_and_bad_settings_are_refused() {
    let lab = Lab::default();
    for (options, words) in [
        ("--listen 0.0.0.0:1", "would let anyone on the way read tokens"),
        ("--trusted-proxy 127.0.0.1", "Give --url https://"),
        ("--trusted-proxy 0.0.0.0/0 --url https://team.example", "every address"),
        ("--url http://team.example", "plain HTTP"),
        ("--cert missing.pem --key ssh_config", "missing.pem for TLS: No such file"),
    ] {
        let refused = lab.cli(&["serve"].into_iter().chain(options.split(' ')).collect::<Vec<_>>());
        assert!(refused.code == 125 && refused.stderr.contains(words), "{refused}");
    }
    let tokenless = lab.command(&["ls"]).env("RUNWARD_URL", lab.serve(&[]).url.as_str()).output().unwrap();
    assert_has(Outcome::from(tokenless), "RUNWARD_TOKEN is not");
}

#[test]
fn tls_comes_from_files_that_are_read_again_at_a_hangup() {
    let lab = Lab::default();
    let certify = || {
        lab.shell("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem")
    };
    certify();
    let (server, token) = (lab.serve(&["--cert", "cert.pem", "--key", "key.pem"]), lab.token("ci", &[]));
    let run = || {
        Outcome::from(
            server
                .command(&token, &["run", "--on", "dev", "--", "echo hi"])
                .env("SSL_CERT_FILE", "cert.pem")
                .output()
                .unwrap(),
        )
    };
    assert_eq!((server.url.starts_with("https://"), run().stdout), (true, "hi\n".into()));
    assert_has(server.cli(&token, &["ls"]), "set SSL_CERT_FILE");
    certify();
    assert_has(run(), "certificate verify failed");
    signal(&server, Signal::HUP);
    until("the new certificate is served", || run().code == 0);
}

#[test]
fn behind_a_proxy_only_that_connects_and_names_the_peer() {
    let (lab, address) = (Lab::default(), format!("127.0.0.1:{}", free_port()));
    let token = lab.token("ci", &[]);
    let behind =
        |proxy| lab.serve(&["--listen", &address, "--url", "https://Team.example", "--trusted-proxy", proxy]);
    let proxy = || {
        Http::to(&address, &token).with("Host", "team.example").with("X-Forwarded-For", "made-up, 192.0.2.7")
    };
    let server = behind("127.0.0.1");
    assert_has(
        &proxy().call("run_command", json!({ "target": "dev", "command": "true" }))["url"],
        "https://team.example/runs/",
    );
    assert_eq!((&log(&lab)[1]["peer"], &log(&lab)[1]["caller"]), (&json!("192.0.2.7"), &json!("token:ci")));
    let origins = ["https://team.example", "https://team.example:8000", "http://team.example"];
    assert_eq!(
        origins.map(|origin| proxy().with("Origin", origin).ask("GET /view/runs", "").status),
        [200, 403, 403]
    );
    assert_eq!(proxy().with("Host", "other.example").ask("GET /", "").status, 403);
    drop(server);
    let _server = behind("127.0.0.2");
    assert_eq!(proxy().ask("GET /healthz", "").status, 0);
}

#[test]
fn size_rate_and_connections_have_limits_and_show_in_the_metrics() {
    let lab = Lab::default();
    let server = lab.serve(&["--rate", "2", "--connections", "4"]);
    let (busy, watcher) = (lab.token("busy", &[]), lab.token("watcher", &["--others", "read"]));
    let mut strangers: Vec<_> = (0..4).map(|_| server.http("")).collect();
    assert!(strangers.iter_mut().all(|http| http.ask("GET /healthz", "").body == "ok\n"));
    let known = || {
        Some(server.http(&watcher))
            .into_iter()
            .find_map(|mut http| (http.ask("GET /view/caller", "").status == 200).then_some(http))
    };
    let held: Vec<_> = std::iter::from_fn(known).collect();
    assert_eq!(
        (held.len(), strangers[0].ask("GET /healthz", "").status),
        (4, 0),
        "those with a token go first"
    );
    drop(held);
    let connect = |token| {
        eventually("there is room", || {
            let mut http = server.http(token);
            (http.ask("GET /", "").status == 200).then_some(http)
        })
    };
    assert_eq!(connect(&busy).with("Content-Length", "17000000").ask("POST /mcp", "").status, 413);
    let mut http = connect(&busy);
    assert_eq!(http.ask("GET /metrics", "").status, 403);
    let refused =
        (0..100).map(|_| http.ask("GET /view/caller", "")).find(|reply| reply.status == 429).unwrap();
    assert_has(refused.head, "retry-after: 1");
    assert_eq!(
        server.cli(&busy, &["run", "--on", "prod", "--", "touch x"]).code,
        75,
        "the CLI waits its turn"
    );
    let metrics = connect(&watcher).ask("GET /metrics", "").body;
    for line in [
        "runs{state=\"awaiting_approval\"} 1\n",
        "http_requests_total{route=\"mcp\",status=\"413\"} 1\n",
        "_bucket{route=\"healthz\",le=\"+Inf\"} 4\n",
    ] {
        assert_has(&metrics, line);
    }
    assert!(!metrics.contains("refused_total 0"));
}

#[test]
fn one_caller_s_slow_uploads_leave_room_for_another_s() {
    let lab = Lab::default();
    let (server, slow, other) = (lab.serve(&[]), lab.token("slow", &[]), lab.token("other", &[]));
    let announce = |_| {
        let mut http = server.http(&slow).with("Content-Length", "16000000");
        http.send("POST /mcp", "");
        http
    };
    let _held: Vec<_> = (0..10).map(announce).collect();
    assert_eq!(server.http(&slow).ask("GET /view/caller", "").status, 200);
    let input = json!({ "target": "dev", "command": "wc -c", "stdin": "x".repeat(7_000_000) });
    assert_eq!(server.http(&other).call("run_command", input)["stdout"], "7000000\n");
}

#[test]
fn a_key_that_a_sandbox_could_read_is_refused() {
    let lab = Lab::default().in_project();
    lab.shell(
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=team -keyout key.pem -out ../cert.pem 2>/dev/null
        mkdir -p ~/.local/bin; cp key.pem ~/.local/bin",
    );
    lab.token("agent", &["--root", "."]);
    for key in ["key.pem", "../.local/bin/key.pem"] {
        let refused = lab.cli(&["serve", "--listen", "127.0.0.1:0", "--cert", "../cert.pem", "--key", key]);
        assert!(refused.code == 125 && refused.stderr.contains("a sandbox could read the key"), "{refused}");
    }
}

#[test]
fn a_restart_lets_requests_finish_and_loses_no_line() {
    let (lab, address) = (Lab::default(), format!("127.0.0.1:{}", free_port()));
    let (mut server, token) = (lab.serve(&["--listen", &address]), lab.token("ci", &[]));
    let line = format!("seq 3; {}; seq 4 6; {}; seq 7 9", await_file("one"), await_file("two"));
    let follower = server
        .command(&token, &["run", "--on", "dev", "--", &line])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut agent = server.http(&token);
    let call = std::thread::spawn(move || {
        agent.call(
            "run_command",
            json!({ "target": "dev", "command": format!("{}; echo done", await_file("one")) }),
        )
    });
    until("both run", || lab.json(&["status"])["counts"]["running"] == 2);
    signal(&server, Signal::TERM);
    until("it is stopping", || log(&lab).iter().any(|line| line["event"] == "stopping"));
    lab.signal("one");
    assert_eq!(call.join().unwrap()["stdout"], "done\n");
    assert!(server.process.wait().unwrap().success());
    let _next = lab.serve(&["--listen", &address]);
    lab.kill_daemon();
    lab.signal("two");
    assert_eq!(Outcome::from(follower.wait_with_output().unwrap()).to_string(), numbers(9) + "[exit 0]\n");
    assert_eq!(text(&log(&lab)[0]["event"]), "started");
}

#[test]
fn systemd_takes_the_unit() {
    let lab = Lab::default();
    let unit = fs::read_to_string(source("packaging/runward.service")).unwrap();
    fs::write(
        lab.path("runward.service"),
        unit.replace("/usr/bin/runward", runward_tests::built("runward").to_str().unwrap()),
    )
    .unwrap();
    assert_eq!(
        stdout_of(lab.program("sh").args(["-c", "systemd-analyze verify --man=no ./runward.service 2>&1"])),
        ""
    );
}
