//! `secret set`, `secret ls` and `secret rm`.

use std::io::{IsTerminal, Read};

use runward_core::{Error, Result};
use runward_daemon::{RemoveSecret, SetSecret};

use crate::arguments::sandbox::Secret;
use crate::output::print;
use crate::{Context, prompt};

fn read_value(name: &str) -> Result<String> {
    if std::io::stdin().is_terminal() {
        return prompt::passphrase(&format!("Value of {name}: ")).map(|value| value.to_string());
    }
    let mut value = String::new();
    let read = std::io::stdin().take(1 << 20).read_to_string(&mut value);
    read.map(|_| value).map_err(|error| {
        Error::invalid(format!("cannot read the secret: {error}"), "Give it on stdin, as UTF-8.")
    })
}

pub async fn secret(Context { client, output }: &Context, command: Secret) -> Result<u8> {
    let answer = match command {
        Secret::Ls => {
            output.show(&client.secrets(()).await?, |page| page.items.iter().for_each(print));
            return Ok(0);
        }
        Secret::Rm { name, dry_run } => client.remove_secret(RemoveSecret { name, dry_run }).await?,
        Secret::Set { name, dry_run } => {
            let plan = client.set_secret(SetSecret { name: name.clone(), value: None }).await?;
            if dry_run {
                plan
            } else {
                client.set_secret(SetSecret { value: Some(read_value(&name)?), name }).await?
            }
        }
    };
    output.answer(&answer, |changed| print(&changed.summary));
    Ok(0)
}
