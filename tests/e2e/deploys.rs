//! Releases on nodes, with real Node, Python, Caddy and Docker.

use runward_tests::{IMAGE, Island, Lab, Load, cannot_run, free_port, get, until};
use serde_json::json;

use crate::{assert_ended, assert_has, text};

pub fn shop() -> (Lab, String) {
    let lab = Lab::default().in_project();
    let url = lab.with_shop(true);
    assert_ended(&lab.ship("v1", &["staging"]), "succeeded", &url);
    (lab, url)
}

/// How many processes of the app the node has.
pub fn servers(lab: &Lab) -> usize {
    let is_one = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line == b"node\0server.js\0")
    };
    lab.sshd.processes().into_iter().filter(is_one).count()
}

#[test]
fn no_request_fails_and_each_rollback_goes_one_release_back_with_its_settings() {
    let (lab, url) = shop();
    let load = Load::on(&url);
    lab.commit();
    let second = lab.ship("v2", &["staging", "--env=COLOUR=green"]);
    lab.shell("git commit -qam two; sed -i 's/node server/SIZE=large node server/' runward.toml");
    let third = lab.ship("v3", &["staging"]);
    let seen = || ["", "env/COLOUR", "env/SIZE"].map(|path| get(&format!("{url}/{path}")).1).join(" ");
    assert_eq!((seen(), &third["gap_ms"]), ("v3 green large".into(), &json!(null)));
    for expected in ["v2 green ", "v1  "] {
        assert_ended(&lab.json(&["rollback"]), "succeeded", "Rolled back");
        assert_eq!(seen(), expected);
    }
    assert_has(&lab.json(&["rollback"])["error"]["fix"], text(&third["release"]));
    lab.json(&["rollback", "--to", &text(&third["release"])[..6]]);
    assert_eq!(seen(), "v3 green large");
    lab.json(&["rollback", "--to", &text(&second["commit"])[..7]]);
    assert_eq!((seen(), servers(&lab)), ("v2 green ".into(), 1));
    let answers = load.end();
    assert_eq!(answers.iter().find(|answer| answer.0 != 200), None);
    assert!(["v1", "v2", "v3"].iter().all(|version| answers.iter().any(|answer| answer.1 == *version)));
}

#[test]
fn a_release_that_fails_never_stays() {
    let (lab, url) = shop();
    let load = Load::on(&url);
    let crashed = lab.ship("crash", &["staging"]);
    assert_ended(&crashed, "failed", "on dev the release exited with 1");
    assert_has(text(&crashed["stdout"]), "it cannot go on");
    let smoky = lab.ship("smoky", &["staging"]);
    assert_ended(&smoky, "failed", "the smoke check `/smoke` answered 500");
    assert_eq!(
        json!([crashed["rolled_back"], smoky["rolled_back"], smoky["health"]]),
        json!([null, true, "healthy"])
    );
    let manifest = lab.read("runward.toml");
    for (old, new, words) in [
        ("'/smoke'", "'curl -s $APP_URL | grep v9'", "grep v9` exited with 1"),
        ("[app]", "[app]\nbuild = 'echo no compiler; exit 7'", "the build exited with 7"),
        ("[app]", "[app]\nbuild = 'sleep 600'\nbuild_timeout = '1s'", "its time is up"),
        ("'node server.js'", "'sleep 600'\nstart_timeout = '1s'", "did not answer within 1s"),
    ] {
        lab.write(&[("runward.toml", &manifest.replace(old, new))]);
        assert_ended(&lab.ship("v2", &["staging"]), "failed", words);
    }
    assert_eq!(
        (get(&url).1, servers(&lab), load.end().iter().find(|answer| answer.0 != 200)),
        ("v1".into(), 1, None)
    );
    assert_eq!(lab.over_ssh("cd; ls -d .runward/apps/shop/staging/releases/*/ | wc -l"), "1\n");
}

#[test]
fn an_app_that_needs_forty_seconds_is_waited_for() {
    let (lab, url) = shop();
    assert_ended(&lab.ship("v2", &["staging", "--env=DELAY=40000"]), "succeeded", "");
    assert_eq!(get(&url).1, "v2");
}

#[test]
fn another_s_answer_on_the_port_proves_nothing() {
    let (lab, _) = shop();
    // A process that is not the release's takes its port, and answers.
    let start = "start = 'env -u RUNWARD_INSTANCE setsid node server.js & sleep 600'\nstart_timeout = '3s'";
    lab.write(&[("runward.toml", &lab.read("runward.toml").replace("start = 'node server.js'", start))]);
    assert_ended(&lab.ship("v2", &["staging"]), "failed", "did not answer");
}

#[test]
fn without_caddy_the_gap_is_stated_and_a_failure_brings_the_old_release_back() {
    if std::path::Path::new("/usr/bin/caddy").exists() {
        return cannot_run("this machine has Caddy");
    }
    let lab = Lab::default().in_project();
    let url = lab.with_shop(false);
    let stranger = std::net::TcpListener::bind(url.trim_start_matches("http://")).unwrap();
    assert_ended(&lab.ship("v1", &["staging"]), "failed", "something else listens on port");
    drop(stranger);
    assert!(lab.ship("v1", &["staging"])["gap_ms"].is_null());
    let second = lab.ship("v2", &["staging"]);
    assert_ended(
        &second,
        "succeeded",
        &format!("It did not answer for {} ms", second["gap_ms"].as_u64().unwrap()),
    );
    assert_ended(&lab.ship("smoky", &["staging"]), "failed", "was brought back, and is healthy");
    assert_eq!((get(&url).1, servers(&lab), lab.cli(&["app", "verify"]).code), ("v2".into(), 1, 0));
    lab.write(&[
        ("runward.toml", "[app]\nname = 'shop'\nstatic = 'site'"),
        ("site/index.html", "page"),
        (".gitignore", "site"),
    ]);
    assert_ended(&lab.json(&["deploy", "staging"]), "succeeded", "");
    assert_eq!(get(&url).1, "page");
}

#[test]
fn production_waits_for_a_person_who_sees_what_differs_and_gets_exactly_that() {
    let lab = Lab::default().in_project();
    lab.with_shop(true);
    let url = format!("http://127.0.0.1:{}", free_port());
    lab.configure(&format!(
        "[apps.shop.production]\nnodes = ['dev']\nlisten = '{}'\nsecrets = {{ DATABASE = 'SHOP_DB' }}\n",
        &url[7..]
    ));
    lab.configure("[[rules]]\ndecision = 'deny'\ncommand = 'git push *'\n");
    lab.enrol();
    lab.append("project/runward.toml", "variables = ['DATABASE', 'TOKEN']\n");
    lab.commit();
    let plan = lab.mcp().call("deploy_app", json!({ "dry_run": true }));
    let row = |row: &serde_json::Value| {
        json!([
            row["environment"],
            row["decision"],
            row["missing_variables"],
            row["blockers"].as_array().unwrap().len()
        ])
    };
    assert_eq!(
        json!(plan["environments"].as_array().unwrap().iter().map(row).collect::<Vec<_>>()),
        json!([
            ["preview", "allow", ["DATABASE", "TOKEN"], 0],
            ["production", "ask", ["TOKEN"], 2],
            ["staging", "allow", ["DATABASE", "TOKEN"], 1]
        ])
    );
    assert_has(&plan["environments"][1]["next"], "runward approve");
    assert_eq!(lab.json(&["ls"])["items"], json!([]));

    lab.set_secret("SHOP_DB", "made-up-database");
    let approved = |version, options: &[&str]| {
        let waiting = lab.ship(version, &[&["production"], options].concat());
        assert_ended(&waiting, "awaiting_approval", "production-environment");
        lab.write(&[("version", "edited meanwhile")]);
        let screen = lab.approve(text(&waiting["run_id"]));
        (screen, lab.json(&["wait", text(&waiting["run_id"])]))
    };
    approved("v1", &["--env=TOKEN=canary-one"]);
    assert_eq!([get(&url).1, get(&format!("{url}/env/DATABASE")).1], ["v1", "made-up-database"]);
    let stale = lab.ship("stale", &["production"]);
    lab.shell(
        "sed -i 's/node server/node  server/' runward.toml; touch new; git add new; git commit -qm two",
    );
    let (screen, run) = approved("v2", &["--env=TOKEN=canary-two"]);
    for part in [
        "commit: ",
        "start: node  server.js, was node server.js",
        "variable TOKEN has another value",
        "add new",
        "change version",
    ] {
        assert_has(&screen, part);
    }
    assert!(!screen.contains("canary") && !screen.contains("change server.js"), "{screen}");
    let events = lab.events(text(&run["run_id"]));
    assert_eq!(
        events,
        [
            "requested",
            "judged",
            "approved",
            "started",
            "stepped",
            "stepped",
            "stepped",
            "deployed",
            "ended",
            "output"
        ]
    );
    assert_eq!(approved("smoky", &[]).1["rolled_back"], true);
    assert_eq!(lab.try_approve(text(&stale["run_id"])), 125);
    assert_ended(
        &lab.json(&["wait", text(&stale["run_id"])]),
        "failed",
        "another run has changed shop/production",
    );
    assert_eq!(get(&url).1, "v2");

    let decision = |arguments: &str| {
        lab.json(&arguments.split(' ').chain(["--dry-run"]).collect::<Vec<_>>())["decision"].take()
    };
    let asking = [
        "rollback production",
        "app delete production",
        "app data rm x",
        "deploy --on=prod",
        "deploy other --on=dev",
    ];
    assert_eq!(asking.map(decision), ["ask"; 5]);
    lab.append("project/runward.toml", "build = 'make && git push origin'\n");
    assert_eq!(["deploy", "deploy production"].map(decision), ["deny"; 2]);
}

#[test]
fn a_value_reaches_the_app_and_nothing_else() {
    let (lab, url) = shop();
    lab.configure("[secrets.BOUND]\ntargets = ['dev']\napps = ['shop']\n");
    lab.set_secret("BOUND", "canary-bound");
    lab.append(
        "values",
        "\u{feff}export TOKEN = \"canary/$one*\" # Ours.\r\nPORT=1\r\nKEY='canary-two\r\ncanary-three'\r\n",
    );
    lab.append("project/runward.toml", "build = 'echo $TOKEN $KEY $BOUND'\n");
    let watch = "while [ ! -e ../done ]; do cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n' | grep -a 'canar[y][-/]\\(.one\\|three\\|bound\\)'; done >../seen";
    let mut watcher = lab.program("sh").args(["-c", watch]).spawn().unwrap();
    let runs = ["v2", "crash"]
        .map(|version| lab.ship(version, &["staging", "--env-file=../values", "--secret=BOUND"]));
    lab.append("done", "");
    watcher.wait().unwrap();
    assert_eq!(
        ["TOKEN", "KEY", "BOUND"].map(|name| get(&format!("{url}/env/{name}")).1),
        ["canary/$one*", "canary-two\ncanary-three", "canary-bound"]
    );
    assert_has(lab.cli(&["app", "logs"]), "v2 starts with ************");
    assert_eq!(lab.json(&["app", "inspect"])["variables"], json!(["BOUND", "KEY", "TOKEN"]));
    assert!(!json!(runs).to_string().contains("canary"));
    lab.cli(&["daemon", "stop"]);
    let found = lab.shell("cd ..; grep -rla canary runward node/home seen | grep -v 'sandbox/secrets/\\|bin/caddy' | sed 's,.*/,,' | sort | xargs");
    assert_eq!(found, "masks values\n");

    assert_eq!(lab.ship("v3", &["staging", "--unset=KEY", "--unset=BOUND"])["variables"], json!(["TOKEN"]));
    assert_eq!(lab.ship("v3", &["--on=dev", "--app=other", "--secret=BOUND"])["state"], "denied");
    assert_eq!(lab.json(&["run", "--on=dev", "--secret=BOUND", "--", "true"])["state"], "denied");
}

#[test]
fn drift_is_found_by_content_and_a_crash_is_mended() {
    let (lab, url) = shop();
    lab.over_ssh("cd; touch .runward/apps/shop/staging/releases/*/version");
    assert_ended(
        &lab.json(&["app", "verify"]),
        "succeeded",
        "It has passed 1 smoke check, and has no drift.",
    );
    let mut following = lab.spawn(&["app", "logs", "-f", "-n1"]);
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(following.stdout.take().unwrap()));
    assert_has(lines.next().unwrap().unwrap(), "v1 starts");
    get(&format!("{url}/exit"));
    assert!(lines.any(|line| line.unwrap().contains("it has exited with 3")));
    following.kill().and_then(|()| following.wait()).unwrap();
    until("it is back", || get(&url).0 == 200);

    lab.over_ssh("cd; cd .runward/apps/shop/staging; for r in releases/*/; do echo v9 >$r/version; touch $r/extra; done; echo >>instances/$(cut -d' ' -f1 live)/values");
    lab.write(&[
        ("version", "v2"),
        ("runward.toml", &lab.read("runward.toml").replace("/health'", "/up'\nvariables = ['NEW']")),
    ]);
    let run = lab.json(&["app", "inspect"]);
    let mut drift: Vec<_> = run["drift"].as_array().unwrap().iter().map(text).collect();
    drift.sort_unstable();
    assert_eq!(
        drift,
        [
            "dev: added extra",
            "dev: changed version",
            "dev: its settings, variables or list of files were changed there",
            "manifest: health: /up, was /health"
        ]
    );
    assert_eq!(
        json!([run["state"], run["undeployed"], run["missing_variables"], run["targets"][0]["restarts"]]),
        json!(["succeeded", ["change version"], ["NEW"], 1])
    );
    assert_eq!(lab.cli(&["app", "verify"]).code, 1);
    lab.ship("v2", &["staging", "--env=NEW=1"]);
    assert_ended(&lab.json(&["rollback"]), "failed", "is not as it was built (changed ./version)");
    assert_eq!(lab.json(&["rollback"])["health"], "healthy");

    lab.link.cut();
    assert_eq!(lab.json(&["app", "inspect"])["health"], "unknown");
    lab.link.restore();
    lab.sshd.kill_everything();
    until("it is seen to be down", || lab.json(&["app", "inspect"])["health"] == "stopped");
}

#[test]
fn nodes_roll_one_at_a_time_and_all_go_back_if_one_fails() {
    let lab = Lab::default().in_project();
    let url = lab.with_shop(true);
    let Some(island) = Island::new(&lab, "two", false) else { return };
    lab.reconfigure("nodes = ['dev']", "nodes = ['dev', 'two']");
    lab.write(&[("runward.toml", &lab.read("runward.toml").replace("'/smoke'", "'! test -e ~/unwell'"))]);
    let both = || [get(&url).1, island.get(&url)];
    std::fs::write(island.sshd.home().join("unwell"), "").unwrap();
    assert_ended(&lab.ship("v1", &["staging"]), "failed", "No release of it is live.");
    assert_eq!(get(&url).0, 0);
    std::fs::remove_file(island.sshd.home().join("unwell")).unwrap();
    let log = lab.ship("v1", &["staging"])["stdout"].to_string();
    assert!(log.find("dev: it has passed").unwrap() < log.find("two: starting").unwrap(), "{log}");

    std::fs::write(island.sshd.home().join("unwell"), "").unwrap();
    let load = Load::on(&url);
    assert_ended(&lab.ship("v2", &["staging"]), "failed", "on two the smoke check");
    let answers = load.end();
    assert!(answers.iter().all(|answer| answer.0 == 200) && answers.iter().any(|answer| answer.1 == "v2"));
    assert_eq!((both(), &lab.json(&["app", "inspect"])["drift"]), (["v1".into(), "v1".into()], &json!(null)));

    lab.reconfigure("['dev', 'two']", "['dev']");
    assert_ended(&lab.ship("v3", &["staging"]), "succeeded", "An older release still runs on two");
    assert_has(&lab.json(&["app", "inspect"])["drift"], "two: release");
    lab.enrol();
    let id = text(&lab.json(&["app", "delete", "--on=two"])["run_id"]).to_owned();
    lab.approve(&id);
    assert_ended(&lab.json(&["wait", &id]), "succeeded", "on two");
    assert_eq!((both(), lab.cli(&["app", "verify"]).code), (["v3".into(), String::new()], 0));
}

#[test]
fn an_app_with_a_dockerfile_runs_in_a_container() {
    let lab = Lab::default().in_project();
    let Some(island) = Island::new(&lab, "two", true) else { return };
    lab.configure("[apps.project.staging]\nnodes = ['two']\nproduction = false\nlisten = 8088\n");
    let serve = "echo $TOKEN >>$DATA_DIR/seen; cp $DATA_DIR/seen /site; trap exit TERM; httpd -f -p 80 -h /site & wait";
    lab.write(&[(
        "Dockerfile",
        &format!("FROM {IMAGE}\nCOPY version /site/index.html\nEXPOSE 80\nCMD {serve}\n"),
    )]);
    for version in ["v1", "v2"] {
        assert_ended(
            &lab.ship(version, &["staging", &format!("--env=TOKEN=of {version}")]),
            "succeeded",
            ":8088",
        );
        assert_eq!(island.get("http://127.0.0.1:8088"), version);
    }
    assert_ended(&lab.json(&["rollback"]), "succeeded", "");
    assert_eq!(
        ["", "seen"].map(|path| island.get(&format!("http://127.0.0.1:8088/{path}"))),
        ["v1", "of v1\nof v2\nof v1\n"]
    );
    assert_eq!(lab.cli(&["app", "verify"]).code, 0);
    lab.write(&[("Dockerfile", &format!("FROM {IMAGE}\nCMD echo broken; exit 4\n"))]);
    let failed = lab.json(&["deploy", "staging"]);
    assert_ended(&failed, "failed", "exited with 4");
    assert_has(text(&failed["stdout"]), "| broken");
    assert_eq!(
        lab.cli(&["run", "--on=two", "--", "docker ps -aq | wc -l; docker images -q 'runward-*' | wc -l"])
            .stdout,
        "1\n2\n"
    );
}

#[test]
fn an_app_that_renames_itself_or_opens_another_port_first_is_still_known() {
    let (lab, url) = shop();
    let first = "require('http').createServer((_, answer) => answer.end('metrics')).listen(0, '127.0.0.1');";
    let rename = "perl -e '$0 = q(renamed) x 900; sleep 600'";
    lab.append("project/server.js", first);
    lab.write(&[("runward.toml", &lab.read("runward.toml").replace("health = '/health'\n", ""))]);
    assert_ended(&lab.ship("v2", &["staging", "--env=DELAY=3000"]), "succeeded", "");
    assert_eq!(get(&url).1, "v2");
    let manifest =
        format!("[app]\nname = 'shop'\nstart = \"echo $$ >~/pid; exec {rename}\"\nstart_timeout = '1s'");
    lab.write(&[("runward.toml", &manifest)]);
    assert_ended(&lab.json(&["deploy", "staging"]), "failed", "did not answer");
    assert!(!runward_tests::is_alive(lab.on_node("pid").trim().parse().unwrap()));

    lab.write(&[
        ("runward.toml", "[app]\nname = 'shop'\nstatic = '.'\nsmoke = ['echo it is $TOKEN']"),
        ("index.html", "page"),
    ]);
    assert_has(
        &lab.json(&["deploy", "staging", "--env=TOKEN=canary", "--env=UID=1"])["stdout"],
        "it is ******",
    );
    assert_eq!(get(&url).1, "page");
    lab.configure("[[rules]]\ndecision = 'deny'\nkinds = ['command']\n");
    assert_eq!(lab.json(&["deploy", "staging"])["state"], "denied");
}
