//! The references are written from the code, and the guides are run.

use std::fs;

use runward_tests::{Cluster, Lab, PASSPHRASE, Terminal, built, free_port, source};
use serde_json::{Value, json};

use crate::{assert_has, text};

fn assert_current(name: &str, title: &str, origin: &str, body: &str) {
    let page =
        format!("# {title}\n\nThis is {origin}. `INSTA_UPDATE=always scripts/test` writes it anew.\n{body}");
    if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
        fs::write(source(name), &page).unwrap();
    }
    assert!(fs::read_to_string(source(name)).unwrap() == page, "{name} is out of date");
}

fn reference(lab: &Lab, command: &[&str]) -> String {
    let help = lab.cli(&[command, &["--help"]].concat()).stdout;
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let below = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let below: Vec<_> = below.filter(|name| !["", "help"].contains(name)).collect();
    if below.is_empty() {
        assert_has(&help, "Example");
    }
    let own = format!("\n## {}\n\n```text\n{help}```\n", [&["runward"], command].concat().join(" "));
    let own = if below.is_empty() || command.is_empty() { own } else { String::new() };
    below.into_iter().fold(own, |all, name| all + &reference(lab, &[command, &[name]].concat()))
}

#[test]
fn the_cli_reference_is_the_help_and_each_command_has_an_example() {
    assert_current(
        "docs/cli.md",
        "CLI reference",
        "the output of `--help`",
        &reference(&Lab::default(), &[]),
    );
}

fn parameter(name: &str, schema: &Value, is_required: bool) -> String {
    let choices =
        |schema: &Value| Some(schema["enum"].as_array()?.iter().map(text).collect::<Vec<_>>().join(", "));
    let kind = match text(&schema["type"]) {
        "array" => format!("list of {}", choices(&schema["items"]).unwrap_or("strings".into())),
        "integer" => format!("{} to {}", schema["minimum"], schema["maximum"]),
        other => choices(schema).unwrap_or(other.into()),
    };
    let default = schema.get("default").map(|value| format!("; default {value}")).unwrap_or_default();
    format!(
        "| `{name}` | {kind}{default}{} | {} |\n",
        if is_required { "; required" } else { "" },
        text(&schema["description"])
    )
}

#[test]
fn the_references_of_tools_and_errors_are_their_schemas() {
    let tools = Lab::default().mcp().request("tools/list", json!({}))["result"]["tools"].take();
    let section = |tool: &Value| {
        let input = &tool["inputSchema"];
        let is_required =
            |name: &String| input["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let rows: String = input["properties"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, schema)| parameter(name, schema, is_required(name)))
            .collect();
        let header = if rows.is_empty() { "" } else { "\n| Parameter | Takes | Meaning |\n|---|---|---|\n" };
        format!("\n## {}\n\n{}\n{header}{rows}", text(&tool["name"]), text(&tool["description"]))
    };
    let sections: String = tools.as_array().unwrap().iter().map(section).collect();
    assert_current("docs/tools.md", "Tool reference", "what an [MCP](mcp.md) client is told", &sections);

    let row = |code: &Value| {
        let error = runward_core::Error::new(serde_json::from_value(code["const"].clone()).unwrap(), "", "");
        format!(
            "| `{}` | {} | {} |\n",
            text(&code["const"]),
            text(&code["description"]),
            if error.retryable { "Yes" } else { "" }
        )
    };
    let rows: String = schemars::schema_for!(runward_core::ErrorCode).as_value()["oneOf"]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect();
    let body = format!(
        "\nAn error is `{{\"error\": {{\"code\", \"message\", \"fix\", \"retryable\"}}}}`, and the CLI then exits with 125.\n\n| Code | Meaning | Always retryable |\n|---|---|---|\n{rows}"
    );
    assert_current("docs/errors.md", "Error reference", "each `ErrorCode`", &body);
}

#[test]
fn the_reference_of_the_config_is_the_comments_of_its_tables() {
    let mut body = String::new();
    for file in ["mod", "nodes", "rules", "sandbox", "delegate", "apps"] {
        let code = fs::read_to_string(source(&format!("crates/daemon/src/config/{file}.rs"))).unwrap();
        for table in code.split("\n\n").filter(|item| item.contains("deny_unknown_fields")) {
            let mut lines =
                table.lines().map(str::trim).filter(|line| line.starts_with("///") || line.contains(": "));
            let (title, see) = lines
                .next()
                .and_then(|line| line.strip_prefix("/// ")?.split_once(". "))
                .unwrap_or_else(|| panic!("{table}"));
            body += &format!("\n## {title}\n\n{see}\n\n| Key | Meaning |\n|---|---|\n");
            while let Some(line) = lines.next() {
                match line.strip_prefix("/// ") {
                    Some(meaning) => {
                        body += &format!(
                            "| `{}` | {meaning} |\n",
                            lines.next().unwrap().split(':').next().unwrap()
                        )
                    }
                    None => {
                        assert!(line.contains("Table") || line.contains("Entry"), "{line} has no comment")
                    }
                }
            }
        }
    }
    assert_current(
        "docs/settings.md",
        "Config reference",
        "each table that the config's reader knows",
        &body,
    );
}

/// Runs a guide's shell blocks at a terminal, with its TOML blocks added to the config in their turn. Gives the screen.
fn follow(lab: &Lab, guide: &str) -> String {
    lab.write(&[
        ("train.py", "print('loss=0.31')\nopen('model.pt', 'w').write('weights')\n"),
        (".env", "TOKEN=canary"),
    ]);
    let page = fs::read_to_string(source(&format!("docs/guides/{guide}.md"))).unwrap();
    let step = |block: &str| match block.split_once('\n').unwrap() {
        ("sh", lines) => lines.replace(":7420", ":$PORT_OF_THE_TEST"),
        (_, table) => format!("cat >>\"$RUNWARD_HOME/config.toml\" <<'END'\n{table}END\n"),
    };
    let script: String = page.split("```").skip(1).step_by(2).map(step).collect();
    let mut shell = lab.program("setsid");
    shell.env("PATH", format!("{}:{}", built("runward").parent().unwrap().display(), lab.variables["PATH"]));
    shell
        .env("PORT_OF_THE_TEST", free_port().to_string())
        .env("NO_COLOR", "1")
        .args(["--ctty", "--wait", "sh", "-ec", &script]);
    let terminal = Terminal::open(&mut { shell });
    let (code, screen) = terminal.answer_all(PASSPHRASE);
    assert_eq!(code, 0, "{guide}:\n{screen}");
    screen
}

#[test]
fn the_guides_to_training_sandboxes_and_a_team_work() {
    let models = [("train", "results/baseline/model.pt"), ("untrusted", "model.pt")];
    for guide in ["train", "untrusted", "team", "troubleshoot"] {
        let lab = Lab::with_gpus(1).in_project();
        assert!(!follow(&lab, guide).contains("canary"));
        for (writer, model) in models {
            assert_eq!(lab.read(model), if writer == guide { "weights" } else { "" }, "{guide}");
        }
    }
}

#[test]
fn the_guide_to_slurm_works() {
    let Some(mut cluster) = Cluster::start("", false) else { return };
    cluster.lab.current = cluster.lab.project("");
    follow(&cluster.lab, "slurm");
    assert_eq!(cluster.lab.read("model.pt"), "weights");
}

#[test]
fn the_guides_to_policy_and_deploying_work() {
    let lab = Lab::default().in_project();
    lab.enrol();
    assert_has(follow(&lab, "policy"), "journalctl *");
    let lab = Lab::default().in_project();
    lab.with_shop(true);
    lab.write(&[("runward.toml", &format!("{}port = {}\n", lab.read("runward.toml"), free_port()))]);
    follow(&lab, "deploy");
    let url = lab.json(&["app", "inspect", "production"])["url"].take();
    assert_eq!(runward_tests::get(&format!("{}/env/GREETING", text(&url))).1, "hello");
}

#[test]
fn the_guide_to_delegating_works() {
    let lab = Lab::sandbox();
    let _model = lab.hire();
    lab.write(&[("cart.py", "total = 2 + 3\n"), ("test_total.py", "import cart\nassert cart.total == 6\n")]);
    lab.script("usual", json!([{ "shell": "sed -i 's/+/*/' cart.py" }, { "say": "Done." }]));
    follow(&lab, "delegate");
    assert_eq!(lab.read("cart.py"), "total = 2 * 3\n");
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let listed = |directory| fs::read_dir(source(directory)).unwrap().map(|entry| entry.unwrap().path());
    let pages = ["", "docs", "docs/guides"]
        .into_iter()
        .flat_map(listed)
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    let anchor = |heading: &str| {
        heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-").replace(['`', ',', '\''], "")
    };
    for page in pages {
        let whole = fs::read_to_string(&page).unwrap();
        for link in whole
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0))
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(
                target.exists() && (heading.is_empty() || fs::read_to_string(target).is_ok_and(has)),
                "{link} in {}",
                page.display()
            );
        }
    }
}
