//! `approver add`, and the offer to become the first approver.

use std::path::PathBuf;

use runward_core::{Answer, Error, Plan, Result};
use runward_daemon::{AddApprover, Changed, Client, Key, check_name};

use crate::output::{complain, print};
use crate::{Context, config, prompt};

pub async fn add(
    context @ Context { client, output }: &Context,
    name: String,
    hardware: Option<PathBuf>,
    dry_run: bool,
) -> Result<u8> {
    let is_remote = client.server().is_some();
    let mut answer = if is_remote {
        check_name("approver", &name)?;
        Answer::Plan(Plan::ungoverned(format!("Would make a key for {name} on this machine.")))
    } else {
        client.add_approver(AddApprover { name: name.clone(), key: None }).await?
    };
    if !dry_run {
        let key = match hardware {
            Some(file) => prove(Key::adopt(client.paths(), &name, &file)?)?,
            None => create(
                client,
                &name,
                &prompt::passphrase(&format!("New passphrase for {name}; keep it from your agents: "))?,
            )?,
        };
        answer = if is_remote { introduce(&key)? } else { enrol(client, key).await? };
    }
    output.answer(&answer, |changed| print(&changed.summary));
    if dry_run || is_remote { Ok(0) } else { config::offer(context).await }
}

/// Where nobody can approve yet, asks the person at the terminal to enrol.
pub async fn offer(Context { client, output }: &Context) -> Result<()> {
    if output.json || !prompt::has_terminal() || !client.approvers(()).await?.items.is_empty() {
        return Ok(());
    }
    let name =
        Some(client.caller.name.as_str()).filter(|name| check_name("approver", name).is_ok()).unwrap_or("me");
    prompt::show(
        "\nRisky commands, and later changes that loosen the config, will wait for a passphrase that your agents do not have.",
    )?;
    for _ in 0..3 {
        let passphrase = prompt::passphrase(&format!("New passphrase for {name}, or Enter to skip: "))?;
        if passphrase.is_empty() {
            break;
        }
        match create(client, name, &passphrase) {
            Ok(key) => return enrol(client, key).await?.done().map(|changed| print(changed.summary)),
            Err(error) => complain("error", &error),
        }
    }
    prompt::show("Nothing can be approved until you run `runward approver add NAME`.")
}

fn create(client: &Client, name: &str, passphrase: &str) -> Result<Key> {
    Key::check_passphrase(passphrase)?;
    if passphrase != *prompt::passphrase("The same passphrase again: ")? {
        return Err(Error::invalid("the two passphrases differ", "Try again."));
    }
    Key::create(client.paths(), name, passphrase)
}

/// A first approver whose key cannot sign would lock the config for good.
fn prove(key: Key) -> Result<Key> {
    let test = || {
        prompt::show("Touch the key to show that it works.")?;
        let statement = "runward test 1\n";
        let signature = key.hardware().map(|signer| signer.sign(statement)).transpose()?;
        runward_daemon::check_signature(&key.public()?, statement, &signature.unwrap_or_default())
    };
    test().inspect_err(|_| key.remove()).map(|()| key)
}

/// No token can enrol an approver, since the first one needs no signature.
fn introduce(key: &Key) -> Result<Answer<Changed>> {
    let table = format!("[approvers.{:?}]\nkey = {:?}", key.name, key.public()?);
    let summary = format!(
        "The key stays on this machine. Have the server's operator add this to its config, and any approver there run `runward config accept`:\n\n{table}"
    );
    Ok(Answer::Done(Changed { summary }))
}

async fn enrol(client: &Client, key: Key) -> Result<Answer<Changed>> {
    let request = AddApprover { name: key.name.clone(), key: Some(key.public()?) };
    client.add_approver(request).await.inspect_err(|_| key.remove())
}
