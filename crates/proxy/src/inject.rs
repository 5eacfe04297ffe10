//! Swaps a run's token for the real secret, on the way to that credential's upstream alone.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use runward_core::{Mask, ModelUse, Secret, text};

use crate::model::Counter;
use crate::screening::{Screened, add_cost, screen};
use crate::server::{Body, Refusal, drop_hop_headers, explain, passed, whole};
use crate::{Grant, Keeper, ModelAccess, PATH, git};

/// The last word of a header, or the password of basic authentication.
fn token(value: &HeaderValue) -> Option<String> {
    let value = value.to_str().ok()?;
    let Some(encoded) = value.strip_prefix("Basic ") else { return value.rsplit(' ').next().map(Into::into) };
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?.rsplit(':').next().map(Into::into)
}

/// Finds the token in whichever header the client put it, and removes that header.
fn take_grant(headers: &mut HeaderMap, name: &str, keeper: &dyn Keeper) -> Result<Grant, Refusal> {
    let tokens: Vec<_> =
        headers.iter().filter_map(|(header, value)| Some((header.clone(), token(value)?))).collect();
    let mut grant = None;
    for (header, token) in tokens {
        match keeper.grant(name, &token) {
            Ok(None) => {}
            Ok(found) => {
                headers.remove(header);
                grant = found;
            }
            Err(error) => {
                return Err(Refusal::blocked(format!("The proxy cannot use {name}: {error}. {}", error.fix)));
            }
        }
    }
    grant.ok_or_else(|| {
        let name = text::clip(name, 64);
        Refusal(
            StatusCode::UNAUTHORIZED,
            format!(
                "The proxy got no live token for {name}. Send {} in a header; it lasts as long as its run.",
                crate::credential::variable(&name, "API_KEY")
            ),
        )
    })
}

/// Whether no server could read the path as leading above where it starts.
fn stays_below(path: &str) -> bool {
    let path = path
        .to_ascii_lowercase()
        .replace("%25", "%")
        .replace("%2e", ".")
        .replace("%5c", "\\")
        .replace("%2f", "/");
    !path.contains("%25") && path.split(['/', '\\']).all(|segment| !segment.starts_with(".."))
}

pub(crate) fn streamed(pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync()
}

pub(crate) async fn relay(
    request: Request<Incoming>,
    keeper: &dyn Keeper,
) -> Result<Response<Body>, Refusal> {
    let (mut head, body) = request.into_parts();
    let asked = head.uri.clone();
    let below = asked.path().strip_prefix(PATH).unwrap_or_default();
    let (name, path) = below.split_at(below.find('/').unwrap_or(below.len()));
    let Grant { credential, secret, tether, mut record, life } = take_grant(&mut head.headers, name, keeper)?;
    let refuse = |why: &str| Refusal::blocked(format!("The proxy blocked a request with {name}: {why}."));
    if !stays_below(path) || [Method::TRACE, Method::CONNECT].contains(&head.method) {
        return Err(refuse(&format!("it is not a plain one below {}", credential.url)));
    }
    let is_worker = tether.as_ref().is_some_and(|tether| matches!(tether.access, ModelAccess::Only(_)));
    if is_worker && path.ends_with("/count_tokens") {
        // Workers do without it, and it is no step.
        return Ok(explain(StatusCode::NOT_FOUND, "The proxy counts no tokens ahead."));
    }
    let mut what = format!("{} {}", head.method, text::clip(path, 200));
    let mut path = path.to_owned();
    let mut sent = 0;
    let mut report = None;
    let body =
        match (tether.filter(|_| is_worker || credential.push_branches.is_none()), &credential.push_branches)
        {
            (Some(tether), _) => match screen(&head, &path, body, &tether.access, &credential)
                .await
                .map_err(|why| refuse(&why))?
            {
                Screened::Uncounted(body) => body,
                Screened::Counted { upstream_path, body, price } => {
                    head.headers.remove(header::CONTENT_LENGTH);
                    head.headers.remove(header::TRANSFER_ENCODING);
                    path = upstream_path;
                    sent = body.len();
                    record = tether.record;
                    report = Some(add_cost(tether.report, price));
                    whole(body)
                }
            },
            (None, Some(branches)) => {
                git::screen(&head, &path, body, branches, &mut what).await.map_err(|why| refuse(&why))?
            }
            (None, None) => passed(body),
        };

    let query = asked.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri =
        format!("{}{path}{query}", credential.url).parse().map_err(|_| refuse("its path is malformed"))?;
    drop_hop_headers(&mut head.headers);
    // A secret that is echoed back must come whole and uncompressed to be masked.
    for name in [header::HOST, header::AUTHORIZATION, header::RANGE] {
        head.headers.remove(name);
    }
    head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let mut hidden = Vec::new();
    if let Some(secret) = secret {
        let (value, encoded) = credential.present(&secret);
        let mut value: HeaderValue =
            value.parse().map_err(|_| refuse("its secret does not fit in a header"))?;
        value.set_sensitive(true);
        head.headers.insert(credential.header.clone(), value);
        hidden = vec![Secret(secret), Secret(encoded)];
    }
    let client = credential.client().map_err(|why| refuse(&why))?;
    record(what).map_err(|error| refuse(&error.message))?;

    // A redirect is handed back, never followed, so the secret goes nowhere else.
    let response = client.request(Request::from_parts(head, body)).await;
    let (mut head, body) = match response.map_err(|error| Refusal::failed(&credential.url, &error)) {
        Ok(response) => response.into_parts(),
        Err(refusal) => {
            let failure =
                ModelUse { failure: Some((refusal.0.as_u16(), refusal.1.clone())), ..ModelUse::default() };
            report.into_iter().for_each(|report| report(failure.clone()));
            return Err(refusal);
        }
    };
    let is_events = head
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    let mut counter = report.map(|report| Counter::new(report, sent, head.status, is_events));
    let mask = Mask::new(hidden);
    drop_hop_headers(&mut head.headers);
    head.extensions.clear();
    for value in head.headers.values_mut() {
        *value = HeaderValue::from_bytes(&mask.all(value.as_bytes().into()))
            .map_err(|_| refuse("the answer is malformed"))?;
    }
    let masked = stream::try_unfold(Some((body.into_data_stream(), mask, life)), |state| async move {
        let Some((mut pieces, mut mask, mut life)) = state else { return Ok(None) };
        let piece = tokio::select! {
            biased;
            // An error, so that what was cut does not look whole.
            _ = life.changed() => return Err(io::Error::other("the run has ended")),
            piece = pieces.next() => piece.transpose().map_err(io::Error::other)?,
        };
        let has_more = piece.is_some();
        Ok(Some((
            mask.next(&piece.unwrap_or_default(), !has_more).into(),
            has_more.then_some((pieces, mask, life)),
        )))
    });
    let counted =
        masked.inspect_ok(move |piece: &Bytes| counter.iter_mut().for_each(|counter| counter.read(piece)));
    Ok(Response::from_parts(head, streamed(counted)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_spelling_of_a_parent_passes() {
        for path in
            ["/../x", "/a/%2E%2e/x", "/a/.%2e%2fx", "/a\\..\\x", "/..;/x", "/%252e%252e/x", "/%25252e./x"]
        {
            assert!(!super::stays_below(path), "{path}");
        }
        assert!(["", "/chat/completions", "/a%2Fb/v1..v2"].into_iter().all(super::stays_below));
    }
}
