//! `config accept`.

use runward_core::{Decision, NodeIdentity, Plan, Result, Verdict, text};
use runward_daemon::{AcceptConfig, Changed, ConfigChange, expiry};
use similar::{ChangeTag, TextDiff};

use crate::arguments::approval::Signing;
use crate::consent::Consent;
use crate::output::{BAD, BOLD, DIM, GOOD, PLAIN, print, talk, unstyled};
use crate::{Context, exit, prompt};

pub async fn accept(Context { client, output }: &Context, signing: Signing) -> Result<u8> {
    let Some(change) = client.config_change(()).await? else {
        let summary = "The config file is in effect; there is nothing to accept.".to_owned();
        match signing.dry_run {
            true => output.plan(&Plan::ungoverned(summary)),
            false => output.show(&Changed { summary }, |changed| print(&changed.summary)),
        }
        return Ok(0);
    };
    let shown = describe(&change);
    if signing.dry_run {
        let verdict =
            Verdict::new(Decision::Ask, "config", "A change that could loosen anything needs a signature.");
        output.plan(&Plan::new(verdict, format!("Would ask you to accept this:\n{}", unstyled(&shown))));
        return Ok(0);
    }
    let mut consent = Consent::of(client, signing.approver.as_deref()).await?;
    let Some(signer) = consent.ask(&shown, "accept").await? else {
        talk("Left as it was.");
        return Ok(exit::AWAITING_APPROVAL);
    };
    let expires_at = expiry();
    let request = AcceptConfig { expires_at, signature: signer.sign(&change.statement(expires_at))? };
    output.show(&client.accept_config(request).await?, |changed| print(&changed.summary));
    Ok(0)
}

/// After a command that has edited the file: has the person at the terminal accept that, if it needs it.
pub async fn offer(context @ Context { client, output }: &Context) -> Result<u8> {
    match client.config_change(()).await? {
        None => Ok(0),
        Some(_) if prompt::has_terminal() && !output.json && Consent::of(client, None).await.is_ok() => {
            accept(context, Signing::default()).await
        }
        Some(_) => Ok(exit::AWAITING_APPROVAL),
    }
}

/// The keys that matter come last, next to the prompt, where a long edit cannot push them out of sight.
fn describe(change: &ConfigChange) -> String {
    let (accepted, proposed) = (change.accepted.replace("\r\n", "\n"), change.proposed.replace("\r\n", "\n"));
    let (diff, mut lines) = (TextDiff::from_lines(&accepted, &proposed), Vec::new());
    for group in diff.grouped_ops(5) {
        lines.extend(group.first().map(|first| format!("{DIM}line {}{DIM:#}", first.new_range().start + 1)));
        for line in group.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let style = match line.tag() {
                ChangeTag::Equal => PLAIN,
                ChangeTag::Delete => BAD,
                ChangeTag::Insert => GOOD,
            };
            let text = text::visible(line.value().trim_end_matches('\n'));
            lines.push(format!("{style}{} {text}{style:#}", line.tag()));
        }
    }
    for (name, accepted, proposed) in change.list_changed_nodes() {
        lines.push(format!("{DIM}node {name}, from ssh_config and known_hosts{DIM:#}"));
        lines.extend(accepted.map(|accepted| format!("{BAD}- {}{BAD:#}", format_identity(accepted))));
        lines.push(format!("{GOOD}+ {}{GOOD:#}", format_identity(proposed)));
    }
    format!(
        "{}\n\n{BOLD}This could loosen: {}{BOLD:#}",
        lines.join("\n"),
        text::clip(&change.loosens.join(", "), usize::MAX)
    )
}

fn format_identity(identity: &NodeIdentity) -> String {
    let host_keys = if identity.host_keys.is_empty() { "none".into() } else { identity.host_keys.join(" ") };
    text::visible(&format!("{}, host keys: {host_keys}", identity.format_destination()))
}
