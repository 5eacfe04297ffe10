//! The config's tables for deployments: `[apps]` and `[previews]`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use runward_core::{Error, Hosted, Result, Site, quote};
use runward_deploy::{Environment, PROVIDERS, Settings};
use runward_project::app_name;
use serde::Deserialize;
use toml::Spanned;

use super::{Located, nearest, read_value, seconds, within};

pub(super) type AppTables = BTreeMap<Spanned<String>, BTreeMap<Spanned<String>, EnvironmentTable>>;

/// `[apps.APP.ENVIRONMENT]`. See [Deployments](deploy.md#environments) and [Render and Vercel](providers.md).
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [apps.APP.ENVIRONMENT]")]
pub(super) struct EnvironmentTable {
    /// The nodes that it runs on.
    nodes: Vec<Spanned<String>>,
    /// Default: true.
    production: Option<bool>,
    /// Its public port, or address and port.
    listen: Option<Spanned<toml::Value>>,
    /// The address that is reported and checked.
    url: Option<Spanned<String>>,
    /// For each variable, the name of its secret.
    secrets: BTreeMap<Spanned<String>, String>,
    /// `render` or `vercel`, instead of nodes.
    provider: Option<Spanned<String>>,
    /// Its name there. Default: the app's.
    service: Option<String>,
    /// The workspace or team there.
    team: Option<String>,
    /// The name of the secret with the provider's key.
    key: Option<String>,
    /// The address of the provider's API.
    api: Option<Spanned<String>>,
}

/// `[previews]`. See [Deployments](deploy.md#previews).
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [previews] table")]
pub(super) struct PreviewsTable {
    /// How many may be live. Default: 10.
    limit: Option<Spanned<u32>>,
    /// Default: `24h`.
    lifetime: Option<Spanned<String>>,
}

fn listen(typed: &toml::Value) -> Result<(Option<String>, u16)> {
    let typed =
        typed.as_str().map_or(typed.to_string(), |text| text.trim().replace("localhost", "127.0.0.1"));
    let alone = typed.trim_start_matches(':').parse().ok().map(|port| (None, port));
    let found = alone
        .or(typed.parse::<SocketAddr>().ok().map(|socket| (Some(socket.ip().to_string()), socket.port())));
    found.filter(|(_, port)| *port > 0).ok_or_else(|| {
        Error::invalid("that is no port, or address with a port", "Write it like 8080 or \"127.0.0.1:8080\".")
    })
}

fn url(typed: &str) -> Result<String> {
    let url = typed.trim().trim_end_matches('/');
    let is_fit = |uri: hyper::Uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none() && !url.contains('@')
    };
    url.parse()
        .is_ok_and(is_fit)
        .then(|| url.into())
        .ok_or_else(|| Error::invalid("that is no plain URL", "Write it like https://shop.example.org."))
}

/// A key travels in the clear only on this machine.
fn api(typed: &str) -> Result<String> {
    let api = url(typed)?;
    let is_local = |uri: hyper::Uri| uri.host().is_some_and(crate::is_loopback);
    if api.starts_with("https") || api.parse().is_ok_and(is_local) {
        Ok(api)
    } else {
        Err(Error::invalid("a provider's API needs https", "Write it so."))
    }
}

fn environment(
    app: &str,
    name: &Spanned<String>,
    table: EnvironmentTable,
    known: &[&str],
) -> Located<Environment> {
    let unfit = |message: &str, fix: &str| Err((name.span(), Error::invalid(message, fix)));
    let is_about_a_provider =
        table.service.is_some() || table.team.is_some() || table.key.is_some() || table.api.is_some();
    match (table.nodes.len(), &table.provider) {
        (0, None) | (1.., Some(_)) => {
            return unfit(
                "an environment has either nodes or a provider",
                "Add nodes = [\"NAME\"], or provider = \"render\" or \"vercel\".",
            );
        }
        (_, None) if is_about_a_provider => {
            return unfit("service, team, key and api are for a provider", "Remove them.");
        }
        (_, Some(_)) if table.listen.is_some() => return unfit("listen is for nodes", "Remove it."),
        _ => {}
    }
    let mut nodes = Vec::new();
    for node in table.nodes {
        let found = read_value(Some(node), |typed| match typed.trim() {
            node if nodes.iter().any(|earlier| earlier == node) => {
                Err(Error::invalid(format!("{node} is named twice"), "Remove one."))
            }
            node if known.contains(&node) => Ok(node.to_owned()),
            node => Err(Error::invalid(format!("`{node}` is no node"), nearest(node, known.iter().copied()))),
        })?;
        nodes.extend(found);
    }
    let mut secrets = BTreeMap::new();
    for (variable, secret) in table.secrets {
        let unfit = || {
            Error::invalid(
                "that is not a variable's name with a secret's",
                "Write it like secrets = { DATABASE_URL = \"SHOP_DATABASE\" }. `runward secret set` takes the value.",
            )
        };
        secrets.extend(read_value(Some(variable), |variable| {
            (quote::is_secret_name(variable) && quote::is_secret_name(secret.trim()))
                .then(|| (variable.clone(), secret.trim().to_owned()))
                .ok_or_else(unfit)
        })?);
    }
    let provider = read_value(table.provider, |typed| {
        let unknown = || {
            Error::invalid(
                format!("`{typed}` is no provider"),
                nearest(typed, PROVIDERS.iter().map(|provider| provider[0])),
            )
        };
        PROVIDERS
            .into_iter()
            .find(|provider| provider[0].eq_ignore_ascii_case(typed.trim()))
            .ok_or_else(unknown)
    })?;
    if provider.is_some_and(|provider| provider[0] == "render")
        && table.production == Some(false)
        && table.service.is_none()
    {
        return unfit(
            "at Render, an environment that is not production needs a service of its own",
            "Add service = \"NAME\".",
        );
    }
    let (own_api, trim) = (read_value(table.api, |typed| api(typed))?, |text: Option<String>| {
        text.map(|text| text.trim().to_owned())
    });
    let hosted = provider.map(|[provider, api, key]| Hosted {
        provider: provider.into(),
        service: trim(table.service).unwrap_or(app.into()),
        team: trim(table.team),
        api: own_api.unwrap_or(api.into()),
        key: trim(table.key).unwrap_or(key.into()),
    });
    let (address, port) = read_value(table.listen, listen)?.unzip();
    let site = Site {
        hosted,
        address: address.flatten(),
        port,
        url: read_value(table.url, |typed| url(typed))?,
        secrets,
        ..Site::default()
    };
    Ok(Environment { nodes, is_production: table.production.unwrap_or(true), site })
}

pub(super) fn settings(apps: AppTables, previews: PreviewsTable, nodes: &[&str]) -> Located<Settings> {
    let mut settings = Settings::default();
    settings.preview_limit = read_value(previews.limit, |limit| within(*limit as usize, 0..=1000))?
        .unwrap_or(settings.preview_limit);
    settings.preview_seconds =
        read_value(previews.lifetime, |typed| seconds(typed))?.unwrap_or(settings.preview_seconds);
    let name = |what, typed: &Spanned<String>| {
        app_name(what, typed.get_ref()).map_err(|error| (typed.span(), error))
    };
    for (app, environments) in apps {
        let app = name("an app", &app)?;
        for (typed, table) in environments {
            let environment = environment(&app, &typed, table, nodes)?;
            let service = |of: &Environment| {
                Some(of.site.hosted.clone().filter(|hosted| hosted.provider == "render")?.service)
            };
            let mut others = settings.environments.values().flat_map(BTreeMap::values);
            if others.any(|other| {
                other.is_production != environment.is_production
                    && service(other).is_some()
                    && service(other) == service(&environment)
            }) {
                return Err((
                    typed.span(),
                    Error::invalid(
                        "one service at Render would be both production and not",
                        "Name another service.",
                    ),
                ));
            }
            if settings
                .environments
                .entry(app.clone())
                .or_default()
                .insert(name("an environment", &typed)?, environment)
                .is_some()
            {
                return Err((
                    typed.span(),
                    Error::invalid("the environment is there twice, in different letter case", "Remove one."),
                ));
            }
        }
    }
    Ok(settings)
}
