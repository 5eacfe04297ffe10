//! The dashboard in a real browser, and what it refuses.

use runward_tests::{Http, Lab, PASSPHRASE, built, source, stdout_of};
use serde_json::{Value, json};

use crate::{assert_has, text};

const TRAINING: &str = r#"import math, os, random, sys, time
random.seed(1)
for step in range(1, 301):
    loss = 2.3 * math.exp(-step / 70) + 0.25 + random.gauss(0, 0.04)
    print(f"step={step} loss={loss:.4f} accuracy={min(0.94, 1.05 - loss / 2.7):.3f}")
    print(f"\r{step // 5:3}%|{'█' * (step // 15):<33}| {step}/500", end="", file=sys.stderr)
    if step % 49 == 0:
        print(f"\x1b[32m✓ checkpoint saved\x1b[0m to \x1b[1mckpt/{step}.pt\x1b[0m")
while not os.path.exists("go"):
    time.sleep(0.05)
print("<script>document.title='owned'</script>")
time.sleep(600)
"#;

/// The screenshots stay in `target/tmp/dashboard`.
fn visit(lab: &Lab, mut scene: Value) {
    scene["program"] = json!(built("runward"));
    scene["chromium"] = json!(lab.shell("command -v chromium").trim());
    scene["pictures"] = json!(format!("{}/dashboard", env!("CARGO_TARGET_TMPDIR")));
    let mut node = lab.program("node");
    stdout_of(
        node.env("NODE_PATH", source(".tools/js/node_modules"))
            .arg(source("tests/js/dashboard.cjs"))
            .arg(scene.to_string()),
    );
}

#[test]
fn a_person_watches_approves_and_stops_in_a_browser() {
    let lab = Lab::sandbox();
    lab.sshd.give_gpus(4);
    let _model = lab.hire();
    lab.enrol();
    std::fs::write(lab.sshd.home().join("train.py"), TRAINING).unwrap();
    lab.write(&[
        ("index.html", "shop"),
        ("cart.py", "import tax\ntotal = price + count\n"),
        ("worker.sh", "sed -i 's/+/*/' cart.py; echo Done."),
    ]);
    let id = |arguments: &[&str]| lab.json(arguments)["run_id"].take();
    let scene = json!({
        "long": id(&["run", "--on", "dev", "--", "seq 5000"]),
        "preview": lab.json(&["deploy"])["url"],
        "delegation": id(&["delegate", "Fix the cart's total", "--worker", "plain", "--check", "grep -F '*' cart.py"]),
        "training": id(&["run", "--on", "dev", "-d", "--gpus", "2", "--name", "fine-tune resnet", "--", "python3 train.py"]),
        "queued": id(&["run", "--on", "dev", "-d", "--gpus", "4", "--name", "sweep", "--", "sleep 600"]),
        "waiting": lab.mcp().call("run_command", json!({
            "target": "prod", "command": "./systemctl restart shop", "reason": "The cache holds last week's prices.",
        }))["run_id"],
        "signal": lab.sshd.home().join("go"),
        "passphrase": PASSPHRASE,
    });
    let card = |index, (used, percent)| {
        format!("{index}, GPU-{index}, 81920, {used}, {percent}, NVIDIA A100-SXM4-80GB\n")
    };
    lab.sshd.script_gpus(
        "cards",
        &(0..)
            .zip([(61_000, 97), (58_000, 91), (4, 0), (4, 0)])
            .map(|(index, use_)| card(index, use_))
            .collect::<String>(),
    );
    let (server, mut scene) = (lab.serve(&[]), scene);
    (scene["server"], scene["token"]) = (json!(server.url), json!(lab.token("agent", &[])));
    visit(&lab, scene);
    assert_eq!(lab.json(&["audit", "verify"])["intact"], true);
}

#[test]
fn repeated_click_acts_on_one_request_only() {
    let lab = Lab::default();
    lab.enrol();
    for pattern in ["make *", "cargo *"] {
        lab.signed(&["grant", "add", "--on", "prod", pattern]);
    }
    let pending_ids = [(); 6].map(|()| lab.start_on("prod", "touch ran"));
    let running_id = lab.start("sleep 600");
    visit(&lab, json!({ "pendingIds": pending_ids, "runningId": running_id, "passphrase": PASSPHRASE }));
}

#[test]
fn an_empty_dashboard_says_how_to_begin() {
    visit(&Lab::bare("", Default::default()), json!({}));
}

#[test]
fn only_a_login_from_its_own_page_gets_in_and_that_approves_nothing() {
    let lab = Lab::default();
    lab.enrol();
    let run = lab.json(&["run", "--on", "prod", "--", "touch x"]);
    let (opened, id) = (lab.json(&["ui"]), text(&run["run_id"]));
    let (url, ticket) = (
        text(&run["url"]).strip_suffix(&format!("/runs/{id}")).unwrap(),
        text(&opened["link"]).split_once('#').unwrap().1,
    );
    let frame = Http::to(url, "").ask(&format!("GET /runs/{id}"), "");
    assert!(frame.status == 200 && !frame.body.contains("touch x"));
    assert_has(frame.head, "default-src 'none'; script-src 'self'");

    let login = Http::to(url, "").ask("POST /act/login", ticket).body;
    let login = serde_json::from_str::<Value>(&login).unwrap()["login"].take();
    let browser = || Http::to(url, text(&login));
    for (mut http, request, status) in [
        (Http::to(url, ""), "GET /view/runs", 401),
        (Http::to(url, &lab.token("team", &["--others", "manage"])), "GET /view/runs", 401),
        (Http::to(url, ""), "POST /act/login", 401),
        (browser().with("Host", "rebound.example"), "GET /view/runs", 403),
        (browser().with("Origin", "http://127.0.0.1:1"), "POST /act/stop", 403),
        (browser().with("Origin", "null"), "POST /act/stop", 403),
        (browser(), "GET /act/stop", 404),
        (browser(), "POST /api", 404),
        (browser().with("Host", "localhost:9").with("Origin", "http://localhost:9"), "GET /view/runs", 200),
    ] {
        assert_eq!(http.ask(request, ticket).status, status, "{request} with {:?}", http.headers);
    }

    let digest = lab.evidence(id)[0]["digest"].take();
    let approve = |digest: &str, passphrase: &str| {
        browser().ask("POST /act/approve", &format!("id={id}&digest={digest}&passphrase={passphrase}")).body
    };
    assert_has(approve("another", PASSPHRASE), "not what the page has shown");
    (0..5).for_each(|guess| assert_has(approve(text(&digest), &guess.to_string()), "not the passphrase"));
    assert_has(approve(text(&digest), PASSPHRASE), "too many wrong passphrases");
    assert_eq!(lab.json(&["show", id])["state"], "awaiting_approval");

    let ticket = text(&lab.json(&["ui"])["link"]).split_once('#').unwrap().1.to_owned();
    let second: Value =
        serde_json::from_str(&Http::to(url, "").ask("POST /act/login", &ticket).body).unwrap();
    let statuses = ["GET /view/runs", "POST /act/logout", "GET /view/runs"]
        .map(|request| Http::to(url, text(&second["login"])).ask(request, "").status);
    assert_eq!((statuses, browser().ask("GET /view/runs", "").status), ([200, 200, 401], 200));

    lab.kill_daemon();
    assert_eq!(lab.json(&["show", id])["url"], run["url"], "links stay true");
    assert_eq!(browser().ask("GET /view/runs", "").status, 401);
    assert_ne!(lab.json(&["ui"])["url"], opened["url"], "no earlier holder of the port knows the new origin");
}
