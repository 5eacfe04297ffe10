//! The limits on an agent's use of a credential outside a delegation.

use runward_tests::{Lab, Upstream};
use serde_json::{Value, json};

use crate::{assert_has, text};

/// Returns a shell line that sends `body` to `path` of `credential` and prints the HTTP status.
fn build_request(credential: &str, path: &str, body: &str) -> String {
    format!(
        "curl -so /dev/null -w '%{{http_code}} ' -H \"x-api-key: ${credential}_API_KEY\" -d '{body}' ${credential}_BASE_URL{path}\n"
    )
}

fn build_chat_request(credential: &str, model: &str) -> String {
    build_request(
        credential,
        "/chat/completions",
        &json!({ "model": model, "messages": [{}], "stream": true }).to_string(),
    )
}

fn run_as_agent(lab: &Lab, credentials: &[&str], command: &str) -> Value {
    lab.mcp().call("run_command", json!({ "command": command, "credentials": credentials }))
}

#[test]
fn max_steps_limits_an_agent_command_across_its_credentials() {
    let lab = Lab::sandbox();
    let model = lab.hire();
    lab.configure(&format!("max_steps = 3\n[credentials.other]\nurl = '{}/v1'\nkeyless = true\n", model.url));
    let command =
        ["LOCAL", "OPENAI", "OTHER"].map(|name| build_chat_request(name, "scripted")).concat().repeat(2);
    let run = run_as_agent(&lab, &["local", "openai", "other"], &command);
    assert_eq!(run["stdout"], "200 200 200 403 403 403 ");
    assert_has(&run["notes"], "limit on steps");
    assert_eq!(model.requests(&lab).lines().count(), 3);

    let options = ["run", "--credential", "local", "--credential", "openai", "--credential", "other", "--"];
    assert_eq!(lab.cli(&[&options[..], &[&command]].concat()).stdout, "200 ".repeat(6));
}

#[test]
fn max_tokens_and_max_cost_limit_an_agent_command() {
    // Each answer of the scripted model uses 1,100 tokens, which cost $1.10 at this price.
    for limit in ["max_tokens = 2000", "max_cost = 2.0"] {
        let lab = Lab::sandbox();
        let _model = lab.hire();
        lab.configure(&format!("{limit}\n[prices.'local/scripted']\ninput = 1000\noutput = 1000\n"));
        let run = run_as_agent(&lab, &["local"], &build_chat_request("LOCAL", "scripted").repeat(3));
        assert_eq!(run["stdout"], "200 200 403 ", "{limit}");
    }
}

#[test]
fn requests_that_cannot_be_counted_are_refused() {
    let lab = Lab::sandbox();
    let model = lab.hire();
    lab.configure("max_cost = 2.0\n");
    let command = build_chat_request("LOCAL", "unpriced") + &build_request("LOCAL", "/batches", "{}");
    assert_eq!(run_as_agent(&lab, &["local"], &command)["stdout"], "403 403 ");
    assert_eq!(model.requests(&lab), "");
}

#[test]
fn requests_to_other_services_are_not_counted() {
    let lab = Lab::sandbox();
    let upstream = Upstream::plain(&lab);
    lab.append("served/messages", "");
    lab.configure(&format!(
        "[delegate]\nmax_steps = 1\n[credentials.mail]\nurl = '{}'\nkeyless = true\n",
        upstream.url
    ));
    let command =
        ["/echo", "/messages"].map(|path| build_request("MAIL", path, r#"{"to":"me"}"#)).concat().repeat(2);
    assert_eq!(run_as_agent(&lab, &["mail"], &command)["stdout"], "200 ".repeat(4));
}

#[test]
fn callers_restrict_a_credential_in_commands_and_delegations() {
    let lab = Lab::sandbox();
    let model = lab.hire();
    lab.enrol();
    lab.reconfigure("[credentials.local]", "[credentials.local]\ncallers = ['cli:*']");
    let command = build_chat_request("LOCAL", "scripted");
    let delegation = lab.mcp().call("delegate_task", json!({ "task": "Fix it", "worker": "plain" }));
    for run in [run_as_agent(&lab, &["local"], &command), delegation] {
        assert_eq!(text(&run["state"]), "denied");
        assert_has(&run["summary"], "Rule credentials");
    }
    assert_eq!(model.requests(&lab), "");
    assert_eq!(lab.cli(&["run", "--credential", "local", "--", &command]).stdout, "200 ");
}
