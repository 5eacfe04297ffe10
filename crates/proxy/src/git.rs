//! Holds git's smart HTTP to one repository, and its pushes to named branches.

use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use runward_core::text;
use wildmatch::WildMatch;

use crate::inject::streamed;
use crate::server::{Body, passed};

/// The most that a push may send before its pack.
const COMMANDS: usize = 1 << 20;
const MALFORMED: &str = "it is not a push that can be checked";

/// The body to send on, or why not. The refs of a push are added to `what`.
pub(crate) async fn screen(
    head: &Parts,
    path: &str,
    body: Incoming,
    branches: &[String],
    what: &mut String,
) -> Result<Body, String> {
    match (head.method.as_str(), path, head.uri.query()) {
        ("GET", "/info/refs", Some("service=git-upload-pack" | "service=git-receive-pack"))
        | ("POST", "/git-upload-pack", None) => return Ok(passed(body)),
        ("POST", "/git-receive-pack", None) if !head.headers.contains_key("content-encoding") => {}
        _ => return Err("it is neither a fetch from that one repository nor a push to it".into()),
    }
    let (mut rest, mut start) = (passed(body).into_data_stream(), Vec::new());
    let (mut updated, mut read) = (Vec::new(), 0);
    while !read_commands(&start, &mut read, &mut updated)? {
        let piece = rest.next().await.and_then(Result::ok).filter(|_| start.len() < COMMANDS);
        start.extend_from_slice(&piece.ok_or(MALFORMED)?);
    }
    for name in updated {
        let is_allowed = |branch: &str| {
            !branch.contains("..") && branches.iter().any(|pattern| WildMatch::new(pattern).matches(branch))
        };
        if !name.strip_prefix("refs/heads/").is_some_and(is_allowed) {
            let name = text::clip(&name, 100);
            return Err(format!(
                "{name} is not among its push_branches, which a person sets in runward's config"
            ));
        }
        *what = text::clip(&format!("{what} {name}"), 1000);
    }
    Ok(streamed(stream::iter([Ok(start.into())]).chain(rest)))
}

/// Reads whole packet lines from `read` on, adds the refs that they update, and says whether the list has ended.
fn read_commands(bytes: &[u8], read: &mut usize, updated: &mut Vec<String>) -> Result<bool, &'static str> {
    while let Some(digits) = bytes.get(*read..*read + 4) {
        let length = digits
            .iter()
            .try_fold(0, |length, digit| Some(length * 16 + char::from(*digit).to_digit(16)? as usize));
        let line = match length {
            Some(0) => return Ok(true),
            Some(length @ 5..) => bytes.get(*read + 4..*read + length),
            _ => return Err(MALFORMED),
        };
        let Some(line) = line else { break };
        *read += 4 + line.len();
        let command =
            std::str::from_utf8(line).map_err(|_| MALFORMED)?.split('\0').next().unwrap_or_default();
        let is_id =
            |id: &str| [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        match command.trim_end_matches('\n').split(' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_id(id) => {}
            [_, new, _] if new.bytes().all(|digit| digit == b'0') => return Err("it would delete a branch"),
            [old, new, name] if is_id(old) && is_id(new) => updated.push(name.into()),
            _ => return Err(MALFORMED),
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_ref_is_seen_however_the_push_arrives(names in prop::collection::vec("refs/[a-z/]{1,9}", 1..5), size in 1..200usize) {
            let line = |name| format!("{} {} {name}\0 report-status\n", "0".repeat(40), "a".repeat(40));
            let push = names.iter().map(line).map(|line| format!("{:04x}{line}", line.len() + 4)).collect::<String>() + "0000PACK";
            let (mut read, mut updated) = (0, Vec::new());
            let mut arrived = (size..).step_by(size).map(|end| &push.as_bytes()[..end.min(push.len())]);
            arrived.find(|bytes| read_commands(bytes, &mut read, &mut updated).unwrap());
            prop_assert_eq!(updated, names);
        }

        #[test]
        fn no_other_bytes_pass_for_a_command(bytes in "[0-9a-f+ ]{4}[0a ]{0,60}") {
            let mut updated = Vec::new();
            let ended = read_commands(bytes.as_bytes(), &mut 0, &mut updated);
            prop_assert!(updated.is_empty() && (ended != Ok(true) || bytes.starts_with("0000")));
        }
    }
}
