//! The egress and credential proxy, against upstreams that the tests start on loopback.

use std::fs;
use std::process::Command;

use runward_tests::{Lab, Upstream, source, stdout_of, until};
use serde_json::json;

use crate::{assert_has, await_file, text};

const SECRET: &str = "sk-canary-0123456789";

fn with_credential(lab: &Lab, table: &str) {
    lab.configure(&format!("[credentials.up]\n{table}\n"));
    lab.set_secret("UP_API_KEY", &format!("{SECRET}\r\n"));
}

fn run_with(lab: &Lab, line: &str) -> runward_tests::Outcome {
    lab.cli(&["run", "--credential", "up", "--", line])
}

#[test]
fn pip_npm_cargo_and_git_work_through_it() {
    let mut lab = Lab::sandbox();
    // Behind any proxy, npm checks the certificate of a registry at an IP address against the proxy's address.
    let upstream = Upstream::tls_with_host_name(&lab);
    stdout_of(
        Command::new("python3")
            .arg(source("tests/python/registries.py"))
            .arg(&upstream.url)
            .current_dir(lab.path("served")),
    );
    let home = std::env::home_dir().unwrap();
    for (name, usual) in
        [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv"), ("NVM_DIR", ".nvm")]
    {
        lab.variables
            .insert(name.into(), std::env::var(name).unwrap_or(home.join(usual).display().to_string()));
    }
    lab.write(&[
        ("ca.pem", &lab.read("../served/certificate.pem")),
        ("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ntiny = { version = '1', registry = 'own' }\n"),
        ("src/main.rs", "fn main() { println!(\"{}\", tiny::WORD) }"),
        ("readme", "from git\n"),
    ]);
    lab.commit();
    lab.shell("git clone -q --bare . ../served/public.git");
    let (session, url) = (lab.session(&["--env", "no_proxy=", "--env", "NO_PROXY="]), &upstream.url);
    let clone = format!(
        "git -c http.sslCAInfo=$PWD/ca.pem clone -q {url}/public.git /tmp/clone && cat /tmp/clone/readme"
    );
    let blocked = lab.json(&["run", "--session", &session, "--", &clone]);
    assert_has(&blocked["notes"], &format!("The proxy blocked {}", upstream.address));
    assert_has(&blocked["stderr"], "403");

    lab.configure(&format!("[egress]\nallow = ['{}']\n", upstream.address));
    for (line, printed) in [
        (
            format!(
                "python3 -m venv /tmp/v && /tmp/v/bin/pip -q install --cert ca.pem -i {url}/pypi tiny && /tmp/v/bin/python -m tiny"
            ),
            "from pypi\n",
        ),
        (
            format!(
                "npm install --loglevel error --fetch-retries 0 --no-audit --cafile ca.pem --registry {url}/npm tiny >&2 && node -e 'require(\"tiny\")'"
            ),
            "from npm\n",
        ),
        (
            format!(
                "CARGO_HOME=/tmp/cargo CARGO_HTTP_CAINFO=ca.pem CARGO_REGISTRIES_OWN_INDEX=sparse+{url}/cargo/ cargo run -q"
            ),
            "from cargo\n",
        ),
        (
            format!(
                "NODE_EXTRA_CA_CERTS=ca.pem node -e 'fetch(\"{url}/echo\").then(response => console.log(response.status))'"
            ),
            "200\n",
        ),
        (clone, "from git\n"),
    ] {
        let outcome = lab.within(&session, &line);
        assert_eq!(outcome.stdout, printed, "{outcome}");
    }
}

#[test]
fn a_blocked_request_is_told_to_its_own_run_alone() {
    let lab = Lab::sandbox();
    let (upstream, session) = (Upstream::plain(&lab), lab.session(&[]));
    let bystander = lab.json(&["run", "--session", &session, "-d", "--", &await_file("go")])["run_id"].take();
    let command = format!("for i in 1 2; do curl -s {}/echo; done; touch ~/go", upstream.url);
    let run = lab.mcp().call("run_command", json!({ "session_id": session, "command": command }));
    assert_has(&run["stdout"], "runward: The proxy blocked 127.0.0.2");
    assert_has(&run["summary"], "[egress]");
    assert_eq!(
        (run["notes"].as_array().unwrap().len(), lab.json(&["wait", text(&bystander)]).get("notes")),
        (1, None)
    );
    assert_eq!(upstream.requests(&lab), "");
}

#[test]
fn an_allowed_name_that_resolves_to_an_internal_address_needs_that_named_too() {
    let lab = Lab::sandbox();
    let upstream = Upstream::plain(&lab);
    // The resolver reads this name as the upstream's own address, 127.0.0.2.
    let host = upstream.address.replace("127.0.0.2", "2130706434");
    lab.configure(&format!("[egress]\nallow = ['{host}']\n"));
    let request = format!(
        "p=${{http_proxy#*//}}; exec 3<>/dev/tcp/${{p/://}}; printf 'CONNECT {host} HTTP/1.1\\r\\n\\r\\n' >&3; head -n 1 <&3"
    );
    assert_has(lab.cli(&["run", "--", &request]).stdout, "which is the internal address 127.0.0.2");
    let config = lab
        .read("../runward/config.toml")
        .replace("allow = [", &format!("allow = ['{}', ", upstream.address));
    fs::write(lab.home.join("config.toml"), config).unwrap();
    assert_eq!(lab.cli(&["run", "--", &request]).stdout, "HTTP/1.1 200 OK\r\n");
}

#[test]
fn the_secret_reaches_its_upstream_alone_and_is_kept_nowhere_else() {
    let lab = Lab::sandbox();
    let (upstream, elsewhere) = (Upstream::tls(&lab), Upstream::plain(&lab));
    lab.configure(&format!("[egress]\nallow = ['{}']\n", elsewhere.address));
    with_credential(
        &lab,
        &format!(
            "preset = 'anthropic'\nsecret = 'UP_API_KEY'\nurl = '{}/v1'\nca_file = '../served/certificate.pem'",
            upstream.url
        ),
    );
    let curl = "curl -s --path-as-is -H \"x-api-key: $UP_API_KEY\"";
    let run = lab.json(&[
        "run",
        "--credential",
        "up",
        "--",
        &format!("env; {curl} -d question \"$UP_BASE_URL/echo?a=1\""),
    ]);
    assert!(text(&run["stdout"]).ends_with("question"), "{run}");
    assert_has(upstream.requests(&lab), "POST /v1/echo?a=1\n");
    assert_has(upstream.requests(&lab), &format!("x-api-key: {SECRET}\n"));
    assert!(!upstream.requests(&lab).contains("runward-"));
    assert_has(lab.cli(&["audit", "ls", text(&run["run_id"])]), "credential_used  up: POST /echo");

    assert_has(run_with(&lab, &format!("{curl} $UP_BASE_URL/../echo")).stdout, "not a plain one below");
    assert_has(
        run_with(&lab, &format!("{curl} -L \"$UP_BASE_URL/redirect?{}/echo\"", elsewhere.url)).stdout,
        "x-api-key: runward-",
    );
    assert_eq!(upstream.requests(&lab).matches(SECRET).count(), 2);
    let holders =
        lab.shell(&format!("grep -rl {SECRET} ../runward /proc/[0-9]*/environ 2>/dev/null || true"));
    assert_eq!(holders, "../runward/state/sandbox/secrets/UP_API_KEY\n");
    assert_eq!(lab.shell("stat -c %a ../runward/state/sandbox/secrets/*"), "600\n");
}

#[test]
fn an_upstream_with_an_unknown_certificate_gets_nothing() {
    let lab = Lab::sandbox();
    let upstream = Upstream::tls(&lab);
    with_credential(&lab, &format!("url = '{}'", upstream.url));
    assert_has(
        run_with(&lab, "curl -s -H \"Authorization: Bearer $UP_API_KEY\" $UP_BASE_URL/echo").stdout,
        "certificate verify failed",
    );
    assert_eq!(upstream.requests(&lab), "");
}

#[test]
fn a_response_streams_and_the_token_lives_exactly_as_long_as_its_run() {
    let lab = Lab::sandbox();
    let upstream = Upstream::plain(&lab);
    with_credential(&lab, &format!("url = '{}'", upstream.url));
    let (session, curl) =
        (lab.session(&[]), "curl -sN -H \"Authorization: Bearer $UP_API_KEY\" $UP_BASE_URL");
    let line =
        format!("env | grep ^UP_ >~/token; {curl}/stream?gate; {}; {curl}/stream?gate", await_file("go"));
    let id =
        text(&lab.json(&["run", "--session", &session, "--credential", "up", "-d", "--", &line])["run_id"])
            .to_owned();
    lab.await_field(&id, "stdout", "first\n");
    lab.append("served/gate", "");
    lab.await_field(&id, "stdout", "first\nsecond\n");
    lab.kill_daemon();
    lab.await_field(&id, "state", "running");
    lab.within(&session, "touch ~/go");
    assert_eq!(lab.cli(&["wait", &id]).stdout, "first\nsecond\nfirst\nsecond\n");
    assert_has(lab.within(&session, &format!(". ~/token; {curl}/echo")).stdout, "no live token");

    let left = format!(
        "({curl}/stream?never >~/left || touch ~/cut) >/dev/null 2>&1 & until [ -s ~/left ]; do sleep 0.02; done"
    );
    lab.cli(&["run", "--session", &session, "--credential", "up", "--", &left]);
    until("the stream is cut", || lab.within(&session, "test -e ~/cut").code == 0);
}

#[test]
fn git_is_held_to_one_repository_and_to_named_branches() {
    let lab = Lab::sandbox();
    let upstream = Upstream::plain(&lab);
    lab.write(&[("file", "")]);
    lab.commit();
    lab.shell("for name in private private-too; do git clone -q --bare . ../served/$name.git; done");
    with_credential(&lab, &format!("url = '{}/private.git'\npush_branches = ['agent/*']", upstream.url));
    let session = lab.session(&["--empty"]);
    let git = |line: &str| lab.cli(&["run", "--session", &session, "--credential", "up", "--", line]);
    let commit = "head -c 3000000 /dev/urandom >big; git add big; git -c user.name=A -c user.email=a@localhost commit -qm big";
    let pushed = git(&format!(
        "git clone -q {}/private.git . && {commit} && git push -q origin HEAD:agent/work",
        upstream.url
    ));
    assert_eq!(pushed.to_string(), "[exit 0]\n");
    assert_has(upstream.requests(&lab), "authorization: Basic eC1hY2Nlc3MtdG9rZW46c2stY2FuYXJ5");
    assert_has(lab.cli(&["audit", "ls"]), "POST /git-receive-pack refs/heads/agent/work");

    for (line, cause) in [
        ("git push origin HEAD:main", "refs/heads/main is not among its push_branches"),
        ("git push origin HEAD:agent/more HEAD:refs/tags/agent/v1", "refs/tags/agent/v1 is not among"),
        ("git push origin :agent/work", "would delete a branch"),
        ("curl -sf -H \"Authorization: Bearer $UP_API_KEY\" $UP_BASE_URL/config", "neither a fetch"),
        (&format!("git ls-remote {}/private-too.git", upstream.url), "The proxy blocked 127.0.0.2"),
    ] {
        let refused = git(line);
        assert!(refused.code != 0 && refused.stderr.contains(cause), "{refused}");
    }
    assert_eq!(
        lab.shell("git -C ../served/private.git for-each-ref --format='%(refname) %(subject)'"),
        "refs/heads/agent/work big\nrefs/heads/main state\n"
    );
    assert!(!upstream.requests(&lab).contains("private-too"));
}

#[test]
fn a_credential_that_cannot_work_is_refused_before_the_run() {
    let lab = Lab::sandbox();
    assert_has(run_with(&lab, "true"), "[credentials.up]");
    lab.configure("[credentials.up]\npreset = 'openai'\n");
    assert_has(run_with(&lab, "true"), "runward secret set OPENAI_API_KEY");
    let mut terminal = lab.terminal(&["secret", "set", "OPENAI_API_KEY"]);
    terminal.answer_in_secret("Value of", SECRET);
    assert!(!terminal.finish().1.contains(SECRET));
    assert_eq!((run_with(&lab, "true").code, &*lab.cli(&["secret", "ls"]).stdout), (0, "OPENAI_API_KEY\n"));
    assert_has(lab.cli(&["run", "--on", "dev", "--credential", "up", "--", "true"]), "are for the sandbox");
    assert!(!lab.cli(&["secret", "set", "KEY=value"]).stderr.contains("=value"));
    lab.cli(&["secret", "rm", "OPENAI_API_KEY"]);
    assert_eq!(run_with(&lab, "true").code, 125);
}
