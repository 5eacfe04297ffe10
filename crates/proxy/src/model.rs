//! Counts what each answer of a model has used.

use hyper::StatusCode;
use runward_core::{ModelUse, text};
use serde_json::Value;

/// The largest request, and the largest answer or event whose counts are read.
pub(crate) const BYTES: usize = 32 << 20;

/// Reads an answer as it passes, and reports when it is dropped, so one that is cut short counts too.
pub(crate) struct Counter {
    report: Option<Box<dyn FnOnce(ModelUse) + Send>>,
    status: StatusCode,
    is_events: bool,
    /// Bytes of the request, and events of the answer, or its bytes if it is no stream.
    sizes: (usize, usize),
    held: Vec<u8>,
    used: Option<ModelUse>,
    failure: Option<(u16, String)>,
    /// Whether `used` has the final count of output.
    is_whole: bool,
}

impl Counter {
    pub fn new(
        report: Box<dyn FnOnce(ModelUse) + Send>,
        sent: usize,
        status: StatusCode,
        is_events: bool,
    ) -> Self {
        Self {
            report: Some(report),
            status,
            is_events,
            sizes: (sent, 0),
            held: Vec::new(),
            used: None,
            failure: None,
            is_whole: false,
        }
    }

    pub fn read(&mut self, piece: &[u8]) {
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            if self.held.len() < BYTES {
                self.held.extend(part);
            }
            if self.is_events && part.ends_with(b"\n") {
                let line = std::mem::take(&mut self.held);
                line.strip_prefix(b"data:").into_iter().for_each(|event| self.take(event));
            }
        }
    }

    fn take(&mut self, json: &[u8]) {
        self.sizes.1 += if self.is_events { 1 } else { json.len() / 4 };
        let is_news =
            [&b"\"usage\""[..], b"\"error\""].iter().any(|key| memchr::memmem::find(json, key).is_some());
        let Some(event) = is_news.then(|| serde_json::from_slice::<Value>(json).ok()).flatten() else {
            return;
        };
        // A provider that has sent its status already can only fail in the stream.
        if let Some(error) =
            [&event["error"], &event["response"]["error"]].into_iter().find(|error| error.is_object())
        {
            let is_limit = [&error["type"], &error["code"]]
                .iter()
                .any(|kind| kind.as_str().is_some_and(|kind| kind.starts_with("rate_limit")));
            let status = error["code"]
                .as_u64()
                .and_then(|code| code.try_into().ok())
                .unwrap_or(if is_limit { 429 } else { 500 });
            self.failure = Some((status, text::clip(error["message"].as_str().unwrap_or("an error"), 200)));
        }
        let places = [&event["usage"], &event["response"]["usage"], &event["message"]["usage"]];
        let Some(usage) = places.into_iter().find(|usage| usage.is_object()) else { return };
        let number = |pointers: &[&str]| {
            pointers.iter().find_map(|pointer| usage.pointer(pointer)?.as_u64()).unwrap_or(0)
        };
        let used = self.used.get_or_insert_default();
        // Anthropic counts cached input apart from the rest, and OpenAI as a part of it.
        let (read, written) =
            (number(&["/cache_read_input_tokens"]), number(&["/cache_creation_input_tokens"]));
        let among = number(&["/prompt_tokens_details/cached_tokens", "/input_tokens_details/cached_tokens"]);
        used.input = used
            .input
            .max(number(&["/prompt_tokens", "/input_tokens"]).saturating_add(read).saturating_add(written));
        (used.cache_read, used.cache_written) =
            (used.cache_read.max(read).max(among), used.cache_written.max(written));
        used.output = used.output.max(number(&["/completion_tokens", "/output_tokens"]));
        // With a key of one's own, OpenRouter's cost is only its fee.
        let upstream =
            usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
        let dollars = usage["cost"].as_f64().map(|cost| cost + upstream.unwrap_or_default());
        used.microdollars = dollars.map(|dollars| (dollars * 1e6).ceil() as u64).or(used.microdollars);
        self.is_whole = event["type"] != "message_start";
    }

    fn finish(&mut self) -> ModelUse {
        let rest = std::mem::take(&mut self.held);
        if !self.status.is_success() {
            let said = serde_json::from_slice::<Value>(&rest).ok();
            let message = said.as_ref().and_then(|said| said["error"]["message"].as_str());
            let words = text::clip(message.unwrap_or(&String::from_utf8_lossy(&rest)).trim(), 200);
            return ModelUse { failure: Some((self.status.as_u16(), words)), ..ModelUse::default() };
        }
        self.take(rest.strip_prefix(b"data:").unwrap_or(&rest));
        if let Some(failure) = self.failure.take() {
            return ModelUse { failure: Some(failure), ..self.used.take().unwrap_or_default() };
        }
        let used =
            self.used.take().unwrap_or(ModelUse { input: self.sizes.0 as u64 / 4, ..ModelUse::default() });
        if self.is_whole {
            used
        } else {
            ModelUse { output: used.output.max(self.sizes.1 as u64), estimated: true, ..used }
        }
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        let used = self.finish();
        self.report.take().into_iter().for_each(|report| report(used.clone()));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn counted(answer: &str, piece: usize) -> (u64, u64, u64, Option<u64>, bool) {
        let mut counter = Counter::new(Box::new(drop), 4000, StatusCode::OK, !answer.starts_with('{'));
        answer.as_bytes().chunks(piece).for_each(|piece| counter.read(piece));
        let used = counter.finish();
        (used.input, used.cache_read, used.output, used.microdollars, used.estimated)
    }

    #[test]
    fn an_error_in_a_stream_is_a_failure() {
        for (event, status) in [
            (r#"{"error":{"code":429,"message":"no"}}"#, 429),
            (r#"{"type":"error","error":{"type":"overloaded_error","message":"no"}}"#, 500),
        ] {
            let mut counter = Counter::new(Box::new(drop), 4000, StatusCode::OK, true);
            counter.read(format!("event: error\ndata: {event}\n\n").as_bytes());
            assert_eq!(
                counter.finish(),
                ModelUse { failure: Some((status, "no".into())), ..ModelUse::default() }
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 32, ..Default::default() })]

        #[test]
        fn each_api_s_counts_are_read_in_pieces_of_any_size_and_no_text_passes_for_them(piece in 1..200usize) {
            let start = r#"data: {"type":"message_start","message":{"usage":{"input_tokens":5,"cache_read_input_tokens":90,"output_tokens":1}}}"#;
            let boast = r#"data: {"choices":[{"delta":{"content":"\"usage\": {\"prompt_tokens\": 0}"}}],"usage":null}"#;
            for (answer, expected) in [
                (format!("{start}\r\n\r\ndata: {}\n", r#"{"usage":{"output_tokens":7}}"#), (95, 90, 7, None, false)),
                (format!("{start}\n{boast}\n"), (95, 90, 3, None, true)),
                (format!("{boast}\n\ndata:{}\n\ndata: [DONE]\n", r#"{"usage":{"prompt_tokens":9,"completion_tokens":2,"cost":0.25}}"#), (9, 0, 2, Some(250_000), false)),
                (format!("{boast}\n"), (1000, 0, 2, None, true)),
                (r#"data: {"response":{"usage":{"input_tokens":9,"input_tokens_details":{"cached_tokens":4},"output_tokens":2}}}"#.into(), (9, 4, 2, None, false)),
                ("{\n\"usage\": {\n\"prompt_tokens\": 3, \"completion_tokens\": 1}\n}".into(), (3, 0, 1, None, false)),
            ] {
                prop_assert_eq!(counted(&answer, piece), expected, "{}", answer);
            }
        }
    }
}
