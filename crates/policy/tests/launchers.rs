//! Verdicts on commands behind launchers, and on indirect paths. The expected decisions are model-labelled.
#![cfg(test)]

use proptest::prelude::*;
use runward_core::Decision::{Allow, Ask, Deny};
use runward_core::{Action, Decision, Policy, Target, Tier};
use runward_policy::{Pattern, Rule, TierPolicy};

fn build_rule(decision: Decision, pattern: &str) -> Rule {
    Rule { command: Pattern::new(pattern).ok(), ..Rule::new(decision) }
}

/// Asserts the decision on each line of `commands`.
fn assert_decisions(rules: &[Rule], tier: Tier, expected: Decision, commands: &str) {
    let policy = TierPolicy { rules: rules.into(), ..TierPolicy::default() };
    let target = Target { name: "node".into(), tier, user: "alice".into(), host: "host".into() };
    for command in commands.lines().map(str::trim) {
        let verdict = policy.judge(&Action::new(target.clone(), command), &[], "mcp:agent").unwrap();
        assert_eq!(verdict.decision, expected, "{command}: {verdict:?}");
    }
}

const LAUNCHERS: [&str; 50] = [
    "bundle exec",
    "bundle exec --keep-file-descriptors",
    "bin/bundle exec ruby",
    "ruby -W0 -Ilib",
    "ruby -S",
    "spring",
    "rbenv exec",
    "rvm 3.3 do",
    "foreman run",
    "npx -y",
    "npx --registry https://registry.test",
    "npm exec --",
    "npm --prefix web x",
    "pnpm dlx",
    "pnpm --filter api exec",
    "pnpm",
    "yarn",
    "yarn run",
    "yarn workspace api",
    "bunx",
    "bun x",
    "corepack pnpm exec",
    "node --max-old-space-size 4096",
    "cross-env MODE=test",
    "dotenv -e .env --",
    "npm run",
    "pnpm run",
    "npm exec -p",
    "npm exec --yes true",
    "uv run",
    "uv run --no-group dev",
    "uv run --no-binary-package ls",
    "uv run -Z value",
    "uv run --unlisted --python",
    "uv --directory app run --frozen",
    "uvx --from tool",
    "uv tool run",
    "pipx run",
    "poetry -C app run",
    "hatch run",
    "conda run -n train --no-capture-output",
    "python -m",
    "/opt/venv/bin/python3.13 -u -X dev -m",
    "coverage run -m",
    "composer exec",
    "php -d memory_limit=1G",
    "mise exec ruby@3 --",
    "direnv exec .",
    "nix develop .#ci -c",
    "bash -e",
];

#[test]
fn deny_and_ask_rules_apply_through_launchers() {
    for decision in [Deny, Ask] {
        let rules = [build_rule(decision, "rails console *")];
        for tier in [Tier::Sandbox, Tier::Dev] {
            for launcher in LAUNCHERS {
                assert_decisions(&rules, tier, decision, &format!("{launcher} rails console -e production"));
                assert_decisions(&rules, tier, Allow, &format!("{launcher} rails server console"));
            }
        }
        let commands = "ruby bin/rails console
            bundle exec 'rails console'
            npx -c 'cd app && rails console'
            npm exec --call='rails console'
            nix-shell -p ruby --run 'rails console'
            uv run '/opt/my env/bin/rails' console
            npm run rails -- console
            npx rails@7.1 console
            pnpm dlx @scope/rails@latest console
            uvx rails==7.1 console
            python -mrails console
            python -m rails.cli console
            node node_modules/rails/build/index.js console
            sudo -u app bash -lc 'bundle exec rails console'";
        assert_decisions(&rules, Tier::Dev, decision, commands);
    }
}

#[test]
fn arguments_and_subcommands_of_launchers_are_not_programs() {
    let commands = "pnpm rm lodash
        yarn init -y
        bun unlink
        npm run kill
        npx --yes prisma init
        python init.py
        python train.py rm
        python -m dvc init
        python -c 'print(1)' reboot
        python $SCRIPT
        python *.py
        ruby -e rm
        bundle install
        uv add truncate";
    assert_decisions(&[], Tier::Dev, Allow, commands);
    assert_decisions(&[], Tier::Dev, Ask, "bundle exec $PROGRAM");
}

#[test]
fn options_of_unknown_arity_are_evaluated_both_ways() {
    let asking = "uv run --no-group dev rm -rf x
        uv run --no-build-isolation-package a --no-sync rm -rf x
        uv run --all-unlisted value rm -rf x
        uv run -qi https://index.test rm -rf x
        conda run -Z value rm -rf x
        pipx run -e rimraf dist";
    assert_decisions(&[], Tier::Dev, Ask, asking);
    let allowed =
        "uv run -q --no-sync pytest rm\npython -uB -Werror train.py rm\nbash -eux service.sh reboot";
    assert_decisions(&[], Tier::Dev, Allow, allowed);

    let rules = ["uv run *", "pytest *"].map(|pattern| build_rule(Allow, pattern));
    let asking = "uv run --no-binary-package ls python x.py\nuv run 'ls bin/program'";
    assert_decisions(&rules, Tier::Production, Ask, asking);
    assert_decisions(&rules, Tier::Production, Allow, "uv run -q --no-dev --no-group docs pytest tests");
}

#[test]
fn wrapper_options_of_unknown_arity_are_evaluated_both_ways() {
    let asking = "srun -q high rm -rf x
        srun -q high -C a100 --mem 4G rm -rf x
        docker exec --env-file vars web rm -rf x
        flock --timeout 5 lock rm -rf x
        ssh -m hmac-sha2-256 host rm -rf x
        /usr/bin/time -a -o log rm -rf x";
    assert_decisions(&[], Tier::Dev, Ask, asking);
    let allowed = "xargs -0r grep rm\nssh -t host echo reboot\ndocker exec -it web grep rm\nnice -10 grep rm";
    assert_decisions(&[], Tier::Dev, Allow, allowed);
    let rules = ["srun *", "make *"].map(|pattern| build_rule(Allow, pattern));
    assert_decisions(&rules, Tier::Production, Ask, "srun -q ls python x.py");
    assert_decisions(&rules, Tier::Production, Allow, "srun -lu -N2 make test");
}

#[test]
fn package_script_with_arguments_is_evaluated_as_the_program_of_its_name() {
    let commands = "yarn run prisma migrate reset
        pnpm run prisma migrate reset
        npm run prisma -- migrate reset
        npm run-script prisma migrate -- reset";
    assert_decisions(&[], Tier::Dev, Ask, commands);
    assert_decisions(&[build_rule(Deny, "prisma migrate reset *")], Tier::Dev, Deny, commands);
}

#[test]
fn only_deny_and_ask_rules_match_other_names_of_a_program() {
    let commands = "pip3 install x
        .venv/bin/pip3.13 install x
        python3 -m pip install x
        uv pip install x
        uv --directory app pip install x";
    for pattern in ["pip install *", "pip3 install *"] {
        assert_decisions(&[build_rule(Deny, pattern)], Tier::Dev, Deny, commands);
        assert_decisions(&[build_rule(Deny, pattern)], Tier::Dev, Allow, "uv pip list\npipx install x");
    }
    assert_decisions(&[build_rule(Allow, "pip install *")], Tier::Production, Ask, commands);
    assert_decisions(&[build_rule(Deny, "python2 *")], Tier::Dev, Allow, "python3 a.py\npython a.py");
}

#[test]
fn allow_rules_match_the_command_as_written() {
    let patterns = ["python train.py *", "bundle exec *", "php artisan migrate:fresh", "uv run *", "make *"];
    let rules = patterns.map(|pattern| build_rule(Allow, pattern));
    let allowed = "python train.py --lr 1\nbundle exec rspec\nphp artisan migrate:fresh\nuv run make";
    assert_decisions(&rules, Tier::Production, Allow, allowed);
    let asking = "bundle exec rails db:drop\nuv run pytest\nyarn make\nbundle exec rm -rf data";
    assert_decisions(&rules, Tier::Production, Ask, asking);
}

#[test]
fn only_guarded_git_inspection_is_allowed_on_production() {
    let allowed = "git status
        git --no-pager -C /srv/app status -sb src
        cd app && git log --oneline -n 5 | head -3
        git rev-parse --short HEAD
        bash -lc ls
        /bin/bash --login -euo pipefail -c 'df -h; git status'";
    assert_decisions(&[], Tier::Production, Allow, allowed);
    let asking = "git status -v
        git status --ignore-submodules=none
        git status *
        git -c core.fsmonitor=x status
        git -C a -C b status
        git log
        git log --oneline -p
        git log --oneline --output=file
        git branch other
        /usr/bin/git status
        command git status
        timeout 5 git status
        time git status
        sh -c 'git status'
        env bash -c 'git status'
        GIT_DIR=x git status
        bash -lxc ls
        bash -o xtrace -lc ls
        bash --rcfile x -lc ls
        bash -lc 'touch x'";
    assert_decisions(&[], Tier::Production, Ask, asking);
}

#[test]
fn path_rules_follow_directories_variables_globs_and_home_spellings() {
    for pattern in ["~/data/raw", "/home/alice/data/raw"] {
        let rules = [pattern, "~/.secrets"].map(|path| Rule { paths: vec![path.into()], ..Rule::new(Deny) });
        let denied = r#"ls ~/data/raw
            ls /home/alice/data/raw/a
            ls ~alice/data/raw
            ls ~/../alice/data/raw
            cat "$HOME/data/raw/a"
            python train.py --out=${HOME}/data/raw
            cat $PWD/data/raw/a
            cd data && ls raw
            cd /tmp; cd; cd data; (cd /tmp); ls ../data/raw
            (cd /tmp); cd data; echo x >raw/file
            D=~/data; ls $D/raw
            export D=data; ls "${D:?}/raw"
            for d in /tmp data/raw; do ls $d; done
            ls data/r*/a
            ls ~/*/ra?
            ls data/[a-r]aw
            cat .s*"#;
        assert_decisions(&rules, Tier::Dev, Deny, denied);
        let allowed =
            "ls data/*.csv\nls *\nls 'data/r*'\ncd /tmp && ls raw\nls /home/bob/data/raw\nls $OTHER/raw";
        assert_decisions(&rules, Tier::Dev, Allow, allowed);
    }
}

#[test]
fn ambiguous_options_are_bounded() {
    let command = "bundle exec --a bundle --b exec --c ".repeat(200) + "true";
    assert_decisions(&[], Tier::Dev, Ask, &command);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 300, ..Default::default() })]

    #[test]
    fn no_chain_of_launchers_hides_a_denied_command(chain in prop::collection::vec(prop::sample::select(&LAUNCHERS[..]), 1..4)) {
        let command = format!("{} rails console", chain.join(" "));
        assert_decisions(&[build_rule(Deny, "rails console *")], Tier::Dev, Deny, &command);
    }
}
