//! Fuzzes the whole client side of the protocol, with replies that are nearly right. PROPTEST_CASES makes it longer.
#![cfg(test)]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use proptest::prelude::*;
use runward_core::{End, Ending, Id, Observer, Offsets, Result, Stream};
use runward_runner::{Connector, Runner, Shell};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, duplex};

/// Greets properly, answers the first request with these two streams, and hangs up.
struct Node(String, String);

#[async_trait]
impl Connector for Node {
    async fn connect(&self) -> Result<Shell> {
        let [(stdin, requests), (stdout, mut frames), (stderr, mut replies)] =
            [(); 3].map(|()| duplex(1 << 16));
        let (pushed, replied) = (self.0.clone(), self.1.clone());
        tokio::spawn(async move {
            let (mut requests, mut nonce) = (BufReader::new(requests).lines(), String::new());
            while let Some(request) = requests.next_line().await? {
                if let Some(rest) = request.strip_prefix("{ serve ") {
                    nonce = rest[..24].into();
                    frames.write_all(format!("{nonce}\n").as_bytes()).await?;
                    replies.write_all(format!("{nonce} ready spares\n").as_bytes()).await?;
                } else if request.starts_with("{ watch ") {
                    replies.write_all(replied.as_bytes()).await?;
                    frames.write_all(pushed.replace("NONCE", &nonce).as_bytes()).await?;
                    break;
                }
            }
            std::io::Result::Ok(())
        });
        let (stdin, stdout, stderr) = (Box::new(stdin), Box::new(stdout), Box::new(stderr));
        Ok(Shell { stdin, stdout, stderr, patience: Duration::from_secs(60), host_key: None })
    }
}

#[derive(Default)]
struct Heard(Mutex<(Offsets, Option<Ending>, bool)>);

impl Observer for Heard {
    fn running(&self, _: Duration) {}

    fn output(&self, stream: Stream, offset: u64, bytes: &[u8]) -> Result<()> {
        let (received, _, has_gap) = &mut *self.0.lock().unwrap();
        *has_gap |= offset > received[stream];
        received[stream] = received[stream].max(offset + bytes.len() as u64);
        Ok(())
    }

    fn ended(&self, ending: Ending) {
        self.0.lock().unwrap().1 = Some(ending);
    }
}

const FRAMES: &str = "record aaaaaaaaaaaa alive 500 0 0 claim 1 boot host 1 2:3 100 ; wrapper 4:5 ; \n beat \n \
    data aaaaaaaaaaaa stdout 0 2 \n hi NONCE \n synced 0 \n \
    record aaaaaaaaaaaa alive 600 2 1 claim 1 boot host 1 2:3 100 ; exit 3 550 ; done 7:8:sleep ; \n \
    data aaaaaaaaaaaa stderr 0 1 \n ! NONCE \n";
const REPLIES: &str = "item 0 found 7:8:sleep \n ok 0 \n error 1 why \n unwritable bbbbbbbbbbbb /home \n";

/// `text` with some of its words replaced.
fn mutated(text: &'static str) -> impl Strategy<Value = String> {
    let odd = concat!(
        r"|0|1|-1|255|256|18446744073709551615|9{25}|4611686018427387903|\n|;|NONCE|\PC{1,3}|1:2:\x1b|a{12}",
        "|missing|absent|gone|elsewhere|timeout|stop|nowhere|dropped|exit|done|stdout|unwritable"
    );
    prop::collection::vec((any::<prop::sample::Index>(), odd), 0..4).prop_map(move |edits| {
        let mut words: Vec<_> = text.split(' ').map(String::from).collect();
        edits.into_iter().for_each(|(place, word)| *place.get_mut(&mut words) = word);
        words.join(" ").replace(" \n", "\n").replace("\n ", "\n").replace(" NONCE", "NONCE")
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_reply_hangs_the_client_leaves_a_gap_or_makes_up_a_success(frames in mutated(FRAMES), replies in mutated(REPLIES)) {
        let (heard, run) = (Arc::new(Heard::default()), Id::try_from("a".repeat(12)).unwrap());
        let result = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            let runner = Runner::new("node", Node(frames.clone(), replies));
            tokio::time::timeout(Duration::from_secs(30), runner.resume(&run, Offsets::default(), heard.clone())).await
        });
        let (received, ending, has_gap) = heard.0.lock().unwrap().clone();
        // A panic in the link's task would show as a hang.
        prop_assert!(result.is_ok() && !has_gap);
        prop_assert!(result != Ok(Ok(())) || ending.as_ref().is_some_and(|ending| received.covers(ending.output)));
        if let Some(Ending { end, left_running, .. }) = ending {
            prop_assert!(end != End::Exited(0) || frames.contains("exit 0"));
            prop_assert!(left_running.iter().all(|process| !process.name.contains(char::is_control)));
        }
    }
}
