//! The arguments of `ui`, `serve`, `token` and `mcp`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum, value_parser};
use ipnet::IpNet;
use runward_core::Access;

use super::values::{one_of, seconds};

#[derive(Args)]
pub struct Ui {
    /// Open this run's page
    pub run: Option<String>,
    /// Only print the link
    #[arg(long)]
    pub no_open: bool,
}

fn network(typed: &str) -> Result<IpNet, &'static str> {
    let single = || typed.trim().parse::<IpAddr>().map(IpNet::from);
    typed
        .trim()
        .parse()
        .or_else(|_| single())
        .map_err(|_| "write an address or a network, like 127.0.0.1 or 10.0.0.0/24")
}

fn socket(typed: &str) -> Result<SocketAddr, &'static str> {
    typed
        .trim()
        .replace("localhost:", "127.0.0.1:")
        .parse()
        .map_err(|_| "write an address and a port, like 127.0.0.1:7420 or 0.0.0.0:8443")
}

#[derive(Args)]
pub struct Serve {
    /// Where to listen; off loopback that needs --cert or --trusted-proxy
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7420", value_parser = socket)]
    pub listen: SocketAddr,
    /// The address that clients use, for links and to check Host and Origin
    #[arg(long)]
    pub url: Option<String>,
    /// The certificate chain in PEM; it is read again at SIGHUP
    #[arg(long, value_name = "FILE", requires = "key")]
    pub cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
    /// A proxy that ends TLS; nobody else may then connect; may be repeated
    #[arg(long, value_name = "ADDRESS[/BITS]", value_parser = network)]
    pub trusted_proxy: Vec<IpNet>,
    /// The most connections at once
    #[arg(long, value_name = "N", default_value = "1000", value_parser = value_parser!(u16).range(1..=20_000))]
    pub connections: u16,
    /// The most requests of one token in a second
    #[arg(long, value_name = "N", default_value = "500", value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub rate: u32,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Token {
    /// Make a token, and print it this once
    #[command(
        alias = "new",
        alias = "create",
        after_help = "\
Examples:
  runward token add ci --for 90d --root /srv/projects/shop
  runward token add alice --others manage"
    )]
    Add {
        /// Its name; to policy its holder is token:NAME
        name: String,
        /// How long it lasts, a year at most
        #[arg(long = "for", alias = "expires", value_name = "DURATION", default_value = "30d", value_parser = seconds)]
        seconds: u64,
        /// What it may do with the runs, sessions and apps of others [default: none]
        #[arg(long, value_name = "ACCESS", value_parser = one_of::<Access>(["none", "read", "manage"]))]
        others: Option<Access>,
        /// A directory of this machine that it may use; the first is its project; may be repeated
        #[arg(long, value_name = "DIR")]
        root: Vec<PathBuf>,
        /// End a token of that name; its runs, and its rights unless given anew, pass to this one
        #[arg(long)]
        replace: bool,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
    /// List tokens, without their secrets
    #[command(after_help = "Example:\n  runward token ls")]
    Ls,
    /// End a token at once; its runs go on
    #[command(after_help = "Example:\n  runward token revoke ci")]
    Revoke {
        /// Its name
        name: String,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Subcommand)]
pub enum Mcp {
    /// Add runward to a client's own config, and leave the rest of that as it is
    #[command(
        after_help = "Examples:\n  runward mcp install claude\n  runward mcp install codex --url https://runward.example.org"
    )]
    Install(Install),
}

#[derive(Args)]
pub struct Install {
    /// The client
    #[arg(ignore_case = true)]
    pub client: McpClient,
    /// A shared server, whose token the client will take from RUNWARD_TOKEN [default: RUNWARD_URL]
    #[arg(long)]
    pub url: Option<String>,
    /// Replace another entry named runward
    #[arg(long)]
    pub replace: bool,
    /// Only say what would happen
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum McpClient {
    #[value(alias = "claude-code")]
    Claude,
    Codex,
    Cursor,
    Opencode,
    #[value(alias = "vs-code", alias = "code")]
    Vscode,
}
