//! MCP over both transports, with clients that others have written.

use std::collections::BTreeSet;
use std::fs;

use runward_tests::{Lab, Mcp, Outcome, built, eventually, source, stdout_of, worker};
use serde_json::{Value, json};

use crate::{assert_has, await_file, text};

const SCENARIOS: [&str; 10] = [
    "server-initialize",
    "ping",
    "tools-list",
    "resources-list",
    "dns-rebinding-protection",
    "server-sse-multiple-streams",
    "http-header-validation",
    "sep-2164-resource-not-found",
    "server-stateless",
    "caching",
];

#[test]
fn the_conformance_scenarios_that_fit_any_server_pass() {
    let lab = Lab::default();
    let (server, token) = (lab.serve(&[]), lab.token("suite", &[]));
    server.cli(&token, &["run", "--on", "dev", "--", "echo a log to read"]);
    let suite = [source("tests/js/conformance.cjs"), source(".tools/js/node_modules/.bin/conformance")];
    stdout_of(lab.program("node").args(suite).args([&server.url, &token, "results"]).args(SCENARIOS));
    let (mut passed, mut others) = (BTreeSet::new(), BTreeSet::new());
    let results: Vec<_> = fs::read_dir(lab.path("results")).unwrap().collect();
    assert_eq!(results.len(), SCENARIOS.len());
    for scenario in results {
        for check in serde_json::from_slice::<Vec<Value>>(
            &fs::read(scenario.unwrap().path().join("checks.json")).unwrap(),
        )
        .unwrap()
        {
            let (id, status) = (text(&check["id"]), text(&check["status"]));
            let cause: String =
                check["errorMessage"].as_str().unwrap_or_default().chars().take(200).collect();
            _ = if status == "SUCCESS" {
                passed.insert(id.to_owned())
            } else {
                others.insert(format!("{status} {id}: {cause}"))
            };
        }
    }
    insta::assert_json_snapshot!(json!({ "passed": passed, "others": others }));
}

#[test]
fn the_typescript_sdk_gets_progress_and_resources_over_both_transports() {
    let lab = Lab::sandbox();
    let (server, token) = (lab.serve(&[]), lab.token("sdk", &["--root", "."]));
    for arguments in
        [vec![format!("{}/mcp", server.url), token], vec![built("runward").display().to_string()]]
    {
        stdout_of(
            lab.program("node")
                .env("NODE_PATH", source(".tools/js/node_modules"))
                .arg(source("tests/js/sdk.cjs"))
                .args(arguments),
        );
    }
}

#[test]
fn a_run_is_a_task_for_a_client_that_declares_them() {
    let lab = Lab::default();
    let (server, token) = (lab.serve(&[]), lab.token("agent", &[]));
    let declared = json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let over_http =
        |method: &str, params| server.http(&token).mcp(method, params, declared.clone()).pop().unwrap();
    // Each request goes to a new process, so a task must outlive its server.
    let over_stdio = |method: &str, params| {
        Mcp::declaring(&mut lab.command(&["mcp"]), declared.clone()).request(method, params)
    };
    for name in ["http", "stdio"] {
        let ask = |method, params| {
            if name == "http" { over_http(method, params) } else { over_stdio(method, params) }
        };
        let start = |target, command: &str| {
            ask("tools/call", json!({ "name": "run_command", "arguments": { "target": target, "command": command, "wait_seconds": 1 } }))["result"].take()
        };
        assert_eq!(start("prod", "touch x")["structuredContent"]["state"], "awaiting_approval");
        let task = start("dev", &format!("{}; echo done; exit 3", await_file(name)));
        assert_eq!((&task["resultType"], &task["status"]), (&json!("task"), &json!("working")));
        let get = |task: &Value| ask("tasks/get", json!({ "taskId": task["taskId"] }))["result"].take();
        assert_eq!(get(&task)["status"], "working");
        lab.signal(name);
        let done = eventually("it is done", || Some(get(&task)).filter(|task| task["status"] == "completed"));
        let run = &done["result"]["structuredContent"];
        assert_eq!(
            (&run["stdout"], &run["exit_code"], &run["run_id"]),
            (&json!("done\n"), &json!(3), &task["taskId"])
        );

        let task = start("dev", "sleep 600");
        assert!(ask("tasks/cancel", json!({ "taskId": task["taskId"] }))["result"].is_object());
        assert_eq!(
            (get(&task)["status"].take(), lab.json(&["show", text(&task["taskId"])])["state"].take()),
            (json!("cancelled"), json!("stopped"))
        );
        assert_eq!(ask("tasks/get", json!({ "taskId": "nosuchrun" }))["error"]["code"], -32602);
    }
    assert_eq!(
        server
            .http(&token)
            .call("run_command", json!({ "target": "dev", "command": "sleep 5", "wait_seconds": 0 }))["state"],
        "running"
    );
}

#[test]
fn opencode_calls_tools_over_both_transports_as_install_sets_it_up() {
    let lab = Lab::sandbox();
    let model = lab.hire();
    let (server, token) = (lab.serve(&[]), lab.token("opencode", &[]));
    let options = json!({ "baseURL": format!("{}/v1", model.url), "apiKey": runward_tests::MODEL_KEY });
    let provider =
        json!({ "npm": "@ai-sdk/openai-compatible", "options": options, "models": { "scripted": {} } });
    let config = json!({ "provider": { "local": provider }, "model": "local/scripted", "small_model": "local/scripted", "share": "disabled", "autoupdate": false });
    lab.script("client", json!([{ "tool": "runward_run_command", "input": { "target": "dev", "command": "echo $((6 * 7))" } }, { "say": "Done." }]));
    // With a plugin there already, it fetches none.
    lab.shell("mkdir -p ~/.config/opencode/node_modules");
    for (install, caller) in
        [(vec![], "mcp:opencode"), (vec!["--replace", "--url", &server.url], "token:opencode")]
    {
        assert_eq!(lab.cli(&[&["mcp", "install", "opencode"][..], &install].concat()).code, 0);
        let mut opencode = lab.program(worker("opencode"));
        for switch in [
            "AUTOUPDATE",
            "MODELS_FETCH",
            "LSP_DOWNLOAD",
            "DEFAULT_PLUGINS",
            "CLAUDE_CODE",
            "EXTERNAL_SKILLS",
        ] {
            opencode.env(format!("OPENCODE_DISABLE_{switch}"), "1");
        }
        opencode
            .env("OPENCODE_PURE", "1")
            .env("npm_config_offline", "true")
            .env("OPENCODE_CONFIG_CONTENT", config.to_string())
            .env("RUNWARD_TOKEN", &token);
        assert_has(
            stdout_of(opencode.args(["run", "--format", "json", "--title", "test", "script:client"])),
            r#"\"stdout\":\"42"#,
        );
        assert_eq!(
            lab.json(&["show", text(&lab.json(&["ls"])["items"][0]["run_id"])])["details"]["caller"],
            caller
        );
    }
}

#[test]
fn install_keeps_the_rest_of_each_config_as_it_is() {
    let lab = Lab::default();
    let program = built("runward").display().to_string();
    for (client, file, before) in [
        (
            "claude",
            ".claude.json",
            "{\n  \"numStartups\": 12345678901234567890,\n  \"mcpServers\": {\n    \"other\": {\"command\": \"x\"}\n  }\n}\n",
        ),
        (
            "Codex",
            ".codex/config.toml",
            "# Mine.\r\nmodel = 'a'\r\n\r\n[mcp_servers.other] # too\r\ncommand = 'x'\r\n",
        ),
        ("cursor", ".cursor/mcp.json", ""),
        ("opencode", ".config/opencode/opencode.jsonc", "{\n\t// Mine.\n\t\"theme\": \"dark\",\n}\n"),
        (
            "vscode",
            ".config/Code/User/mcp.json",
            "\u{feff}{\r\n  /* Mine. */\r\n  \"inputs\": [],\r\n  \"servers\": {}\r\n}",
        ),
    ] {
        let (file, install) =
            (lab.path(file), |more: &[&str]| lab.cli(&[&["mcp", "install", client], more].concat()));
        let write = |text: &str| {
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(&file, text)).unwrap()
        };
        write("{ broken");
        assert!(install(&[]).code == 125 && fs::read_to_string(&file).unwrap() == "{ broken");
        write(before);
        assert!(install(&["--dry-run"]).code == 0 && fs::read_to_string(&file).unwrap() == before);
        assert_has(install(&[]), "Added runward");
        let after = fs::read_to_string(&file).unwrap();
        let mut rest = after.chars();
        assert!(
            before.chars().all(|character| rest.any(|kept| kept == character)) && after.contains(&program),
            "{after}"
        );
        assert!(
            !before.contains('\r') || after.matches('\n').count() == after.matches("\r\n").count(),
            "{after:?}"
        );
        assert_has(install(&[]), "already");
        assert_has(install(&["--url", "http://127.0.0.1:1"]), "--replace");
    }
    let ask = |client, arguments: &[&str]| {
        Outcome::from(
            lab.program(worker(client))
                .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
                .args(arguments)
                .output()
                .unwrap(),
        )
    };
    assert_has(ask("claude", &["mcp", "get", "runward"]), "Connected");
    assert_eq!(ask("codex", &["mcp", "get", "runward", "--json"]).json()["transport"]["command"], program);
    let (server, token) = (lab.serve(&[]), lab.token("claude", &[]));
    assert_eq!(server.cli("", &["mcp", "install", "claude", "--replace"]).code, 0);
    let mut claude = lab.program(worker("claude"));
    assert_has(
        stdout_of(
            claude
                .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
                .env("RUNWARD_TOKEN", token)
                .args(["mcp", "get", "runward"]),
        ),
        "Connected",
    );
}
