//! An upstream, and how its secret is presented to it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Uri;
use hyper::header::HeaderName;
use hyper_tls::HttpsConnector;
use hyper_tls::native_tls::{Certificate, TlsConnector};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use runward_core::{Api, Error, ErrorCode, Result, text};

use crate::server::{Body, client, connector};

/// On the proxy, a credential's upstream is below this path and its name.
pub const PATH: &str = "/credentials/";

/// Name, URL and header. Each URL is what the maker's SDK takes as its base.
const PRESETS: [(&str, &str, &str); 3] = [
    ("anthropic", "https://api.anthropic.com", "x-api-key: {}"),
    ("openai", "https://api.openai.com/v1", BEARER),
    ("openrouter", "https://openrouter.ai/api/v1", BEARER),
];
const BEARER: &str = "Authorization: Bearer {}";

/// A credential as the operator writes it.
#[derive(Clone, Debug, Default)]
pub struct CredentialEntry {
    /// `anthropic`, `openai` or `openrouter`, to fill in the rest. Default: the credential's name.
    pub preset: Option<String>,
    /// The upstream. Only paths below it can be reached.
    pub url: Option<String>,
    /// Whether the upstream needs no secret, as a local model server does not.
    pub keyless: bool,
    /// The name of the secret.
    pub secret: Option<String>,
    /// The header, with `{}` for the secret.
    pub header: Option<String>,
    /// Makes the upstream a git repository, as a URL that ends with `.git` does. Only these branches can be pushed.
    pub push_branches: Option<Vec<String>>,
    /// A further certificate authority to trust, in PEM.
    pub ca_file: Option<PathBuf>,
}

type TlsClient = Client<HttpsConnector<HttpConnector>, Body>;

/// An upstream that is reached only through the proxy.
#[derive(Debug)]
pub struct Credential {
    /// The name of its secret, if it has one.
    pub secret: Option<String>,
    /// What it speaks if it serves models, which goes by its preset.
    pub api: Api,
    /// Whether it says what each answer has cost.
    pub reports_cost: bool,
    /// Whether it is one of the model providers that have a preset.
    pub has_preset: bool,
    pub(crate) url: String,
    pub(crate) header: HeaderName,
    /// Without one, the secret is the password of basic authentication.
    template: Option<String>,
    /// Set for a git repository.
    pub(crate) push_branches: Option<Vec<String>>,
    pub(crate) name: String,
    ca_file: Option<PathBuf>,
    client: OnceLock<TlsClient>,
}

fn unfit(message: impl Into<String>, fix: &str) -> Error {
    Error::new(ErrorCode::Config, message, fix)
}

impl Credential {
    /// Checks an entry and fills in its defaults.
    pub fn new(name: &str, entry: CredentialEntry) -> Result<Self> {
        let CredentialEntry { preset, url, keyless, secret, header, push_branches, ca_file } = entry;
        let wanted = preset.as_deref().unwrap_or(name).trim();
        let known = PRESETS.into_iter().find(|known| known.0.eq_ignore_ascii_case(wanted));
        let url = url.or(known.map(|known| known.1.into())).filter(|_| preset.is_none() || known.is_some());
        let url = url.ok_or_else(|| {
            unfit(
                format!("{:?} is no preset", text::clip(wanted, 60)),
                "Give a url, or one of the presets anthropic, openai and openrouter.",
            )
        })?;
        let url = url.trim().trim_end_matches('/').to_owned();
        let is_fit = |uri: Uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.authority().is_some_and(|host| !host.as_str().contains('@'))
        };
        if !url.parse().is_ok_and(is_fit) || url.contains(['?', '#']) {
            return Err(unfit(
                format!("the url of {name} cannot be used"),
                "Write it like https://host/path, with no password or query.",
            ));
        }
        let push_branches = push_branches.or(url.ends_with(".git").then(Vec::new));
        let usual = known.map_or(BEARER, |known| known.2);
        let header = header.or(push_branches.is_none().then(|| usual.into()));
        let (header, template) = match header.as_deref().map(|header| header.split_once(':')) {
            None => (Some(hyper::header::AUTHORIZATION), None),
            Some(parts) => {
                parts.filter(|parts| parts.1.contains("{}")).map_or((None, None), |(name, value)| {
                    (name.trim().parse().ok(), Some(value.trim().to_owned()))
                })
            }
        };
        let header = header.ok_or_else(|| {
            unfit(format!("the header of {name} cannot be used"), "Write it like Authorization: Bearer {}")
        })?;
        if keyless && secret.is_some() {
            return Err(unfit(format!("{name} is keyless, and names a secret"), "Remove one of the two."));
        }
        let secret = secret.map_or_else(
            || variable(known.map_or(name, |known| known.0), "API_KEY"),
            |secret| secret.trim().into(),
        );
        if secret.len() >= 12 && secret.contains(char::is_lowercase) && secret.contains(char::is_numeric) {
            let fix =
                "Write a name such as MODELS_API_KEY there, and store the value with `runward secret set`.";
            return Err(unfit(format!("the secret of {name} looks like a value, not a name"), fix));
        }
        let preset = known.map(|known| known.0);
        Ok(Self {
            secret: (!keyless).then_some(secret),
            api: match preset {
                Some("anthropic") => Api::Anthropic,
                Some("openai") => Api::OpenAi,
                _ => Api::Compatible,
            },
            reports_cost: preset == Some("openrouter"),
            has_preset: preset.is_some(),
            url,
            header,
            template,
            push_branches,
            name: name.into(),
            ca_file,
            client: OnceLock::new(),
        })
    }

    /// What a command needs to use it through the proxy at `origin` with `token`, and the settings for its git.
    pub fn variables(&self, origin: &str, token: &str) -> (BTreeMap<String, String>, Vec<(String, String)>) {
        let base = format!("{origin}{PATH}{}", self.name);
        let mut git = Vec::new();
        if self.push_branches.is_some() {
            let bare = self.url.trim_end_matches(".git");
            git.extend(
                [bare.into(), format!("{bare}.git")].map(|url| (format!("url.{base}.insteadOf"), url)),
            );
            // Git matches these as prefixes, and takes the longest. So `app-utils` is not taken for `app`.
            git.extend(
                ["-", "_", "."].map(|mark| (format!("url.{bare}{mark}.insteadOf"), format!("{bare}{mark}"))),
            );
            git.push((format!("http.{base}.extraHeader"), format!("Authorization: Bearer {token}")));
        }
        (
            [(variable(&self.name, "BASE_URL"), base), (variable(&self.name, "API_KEY"), token.into())]
                .into(),
            git,
        )
    }

    /// The header's value, and the form that the secret has in it.
    pub(crate) fn present(&self, secret: &str) -> (String, String) {
        if let Some(template) = &self.template {
            return (template.replace("{}", secret), secret.into());
        }
        let user = if secret.contains(':') { "" } else { "x-access-token:" };
        let encoded = BASE64_STANDARD.encode(format!("{user}{secret}"));
        (format!("Basic {encoded}"), encoded)
    }

    /// It is made at first use, since the system's certificates take time and memory to load.
    pub(crate) fn client(&self) -> Result<&TlsClient, String> {
        let make = || -> Result<_, Box<dyn std::error::Error>> {
            let mut tls = TlsConnector::builder();
            if let Some(file) = &self.ca_file {
                tls.add_root_certificate(Certificate::from_pem(&std::fs::read(file)?)?);
            }
            Ok(client(HttpsConnector::from((connector(), tls.build()?.into()))))
        };
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let made = make().map_err(|error| format!("its certificates cannot be loaded: {error}"))?;
        Ok(self.client.get_or_init(|| made))
    }
}

pub(crate) fn variable(name: &str, suffix: &str) -> String {
    format!("{}_{suffix}", name.to_ascii_uppercase().replace(['-', '.'], "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preset_fills_in_what_is_left_out() {
        let named = Credential::new("anthropic", CredentialEntry::default()).unwrap();
        assert_eq!(
            (&*named.url, named.secret.as_deref().unwrap(), named.header.as_str()),
            ("https://api.anthropic.com", "ANTHROPIC_API_KEY", "x-api-key")
        );
        let entry = CredentialEntry { preset: Some(" OpenRouter".into()), ..CredentialEntry::default() };
        let chosen = Credential::new("my-models", entry).unwrap();
        assert_eq!(
            (chosen.secret.as_deref().unwrap(), &*chosen.present("s").0),
            ("OPENROUTER_API_KEY", "Bearer s")
        );
        assert_eq!(
            chosen.variables("http://p", "t").0["MY_MODELS_BASE_URL"],
            "http://p/credentials/my-models"
        );
        assert!(Credential::new("other", CredentialEntry::default()).is_err());
    }
}
