//! runward's MCP server. Each tool is one call of the daemon's API, with its types as schemas.

mod arguments;
mod handler;
mod progress;
mod resources;
mod schema;
mod stop;
mod tasks;
mod tools;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use http_body_util::combinators::BoxBody;
use hyper::{Request, Response};
use rmcp::ServiceExt;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use runward_core::{Error, Interface, Result};
use runward_daemon::{Client, REQUEST_BYTES};

use crate::handler::Handler;

fn handler(mut client: Client) -> Handler {
    client.caller.interface = Interface::Mcp;
    Handler { client }
}

/// Serves MCP on stdin and stdout until the client hangs up. The daemon is started by the first tool call.
pub async fn serve_stdio(client: Client) -> Result<()> {
    let failed = |cause: String| {
        let fix = "This command is for an MCP client to start; see docs/mcp.md.";
        Error::invalid(format!("the MCP connection failed: {cause}"), fix)
    };
    let service =
        handler(client).serve(rmcp::transport::stdio()).await.map_err(|error| failed(error.to_string()))?;
    service.waiting().await.map(drop).map_err(|error| failed(error.to_string()))
}

/// Answers one request of streamable HTTP, whose host, origin and token the caller has checked. It keeps no session.
pub async fn answer_http(
    client: Client,
    request: Request<Full<Bytes>>,
) -> Response<BoxBody<Bytes, Infallible>> {
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(REQUEST_BYTES as usize);
    let service = StreamableHttpService::new(
        move || Ok(handler(client.clone())),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    service.handle(request).await
}
