//! `ui`, `serve` and `token`.

use std::process::{Command, Stdio};

use jiff::Timestamp;
use runward_core::{GetRequest, Result, text};
use runward_daemon::{AddToken, Origin, RevokeToken};
use runward_web::{Dashboard, Server, Settings, Ticket};
use serde_json::json;

use crate::arguments::serve::{Serve, Token, Ui};
use crate::inspect::show_page;
use crate::output::{DIM, plain, print, table, talk};
use crate::{Context, roots};

/// The daemon serves its own dashboard. For a server's, this process does, so that signing happens here.
pub async fn ui(Context { client, output }: &Context, Ui { run, no_open }: Ui) -> Result<u8> {
    let page = match run {
        Some(run_id) => format!(
            "/runs/{}",
            client.get(GetRequest { run_id, ..GetRequest::default() }).await?.brief.run_id
        ),
        None => "/".into(),
    };
    let own = match client.server() {
        Some(_) => Some(client.identity(()).await.and(Dashboard::bind(client.clone()).await)?),
        None => None,
    };
    let url = match &own {
        Some(own) => own.home.clone(),
        None => Dashboard::of_daemon(client).await?,
    };
    let Ticket { link, file } = Ticket::new(&client.paths().state, &format!("{url}{page}"))?;
    output.show(&json!({ "url": url, "link": link }), |_| {
        print(&link);
        talk("This link logs one browser in, within five minutes. Keep it to yourself.");
    });
    // With no display, xdg-open would start a browser for text in this terminal.
    let has_display =
        ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].iter().any(|name| std::env::var_os(name).is_some());
    if (has_display || cfg!(target_os = "macos")) && !no_open && !output.json {
        drop(
            Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" })
                .arg(file)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn(),
        );
    }
    if let Some(own) = own {
        talk(
            "The dashboard is served from this machine, with the keys that are here, until you press Ctrl-C.",
        );
        own.serve().await;
    }
    Ok(0)
}

pub async fn serve(Context { client, output }: Context, arguments: Serve) -> Result<u8> {
    let Serve { listen, url, cert, key, trusted_proxy, connections, rate } = arguments;
    let url = url.as_deref().map(Origin::parse).transpose()?;
    let settings = Settings {
        listen,
        url,
        tls: cert.zip(key),
        proxies: trusted_proxy,
        connections: connections.into(),
        rate,
    };
    let server = Server::bind(client, settings).await?;
    let url = &server.url;
    output.show(&json!({ "url": url, "pid": std::process::id() }), |_| {
        print(format_args!("Serving {url}, with MCP at {url}/mcp."))
    });
    server.serve().await;
    Ok(0)
}

pub async fn token(Context { client, output }: &Context, command: Token) -> Result<u8> {
    match command {
        Token::Add { name, seconds, others, root, replace, dry_run } => {
            let roots = root.iter().map(|root| roots::real(root)).collect::<Result<_>>()?;
            output.answer(
                &client.add_token(AddToken { name, seconds, others, roots, replace, dry_run }).await?,
                |added| {
                    print(&added.token);
                    talk(text::visible(&added.summary));
                },
            );
        }
        Token::Ls => output.show(&client.tokens(()).await?, |page| {
            let row = |token: &runward_daemon::Token| {
                let now = Timestamp::now();
                let left = if now < token.expires_at {
                    plain(text::until(now, token.expires_at))
                } else {
                    ("expired".into(), DIM)
                };
                vec![plain(&token.name), left, plain(token.others.name()), plain(token.roots.join(", "))]
            };
            show_page(page, "tokens", || {
                table(&["NAME", "TIME LEFT", "OTHERS", "ROOTS"], page.items.iter().map(row))
            });
        }),
        Token::Revoke { name, dry_run } => {
            output.answer(&client.revoke_token(RevokeToken { name, dry_run }).await?, |changed| {
                print(&changed.summary)
            });
        }
    }
    Ok(0)
}
