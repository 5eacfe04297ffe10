//! Passes a run's output on: byte for byte to a pipe or file, and made harmless to a terminal.

use std::io::{self, IsTerminal, Write};

use runward_core::{Error, ErrorCode, ReadRequest, Result, RunBrief, State, limits, text};
use runward_daemon::Client;

use crate::output::{DIM, mention, talk};

struct Sink<W> {
    writer: W,
    /// A character or escape sequence that is not whole yet.
    held: Vec<u8>,
}

impl<W: Write + IsTerminal> Sink<W> {
    fn pass(&mut self, bytes: &[u8], is_last: bool) -> io::Result<()> {
        if bytes.is_empty() && self.held.is_empty() {
            return Ok(());
        }
        if self.writer.is_terminal() {
            self.held.extend(bytes);
            let rest = self.held.split_off(if is_last { self.held.len() } else { text::whole(&self.held) });
            self.writer.write_all(&text::for_terminal(&std::mem::replace(&mut self.held, rest)))?;
        } else {
            self.writer.write_all(bytes)?;
        }
        self.writer.flush()
    }
}

/// Prints output from where `request` says, to the run's end if `follow`. It gives `None` if nobody reads any more.
pub async fn pass_on(client: &Client, mut request: ReadRequest, follow: bool) -> Result<Option<RunBrief>> {
    let (mut stdout, mut stderr) =
        (Sink { writer: io::stdout(), held: Vec::new() }, Sink { writer: io::stderr(), held: Vec::new() });
    let (mut trouble, mut was_waiting, mut waited_for) = (None, false, None);
    request.wait_seconds = follow.then_some(limits::WAIT_SECONDS);
    loop {
        let read = client.read(request.clone()).await?;
        match stdout
            .pass(&read.stdout.0, read.finished)
            .and_then(|()| stderr.pass(&read.stderr.0, read.finished))
        {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(None),
            Err(error) => {
                let fix =
                    format!("The run is not affected; `runward logs {}` has its output.", read.brief.run_id);
                return Err(Error::new(ErrorCode::Storage, format!("cannot write the output: {error}"), fix));
            }
            Ok(()) => {}
        }
        let is_over = read.brief.state.is_final();
        if !read.truncated {
            match &read.trouble {
                _ if read.finished => return Ok(Some(read.brief)),
                Some(error) if is_over && !(follow && error.retryable) => {
                    return Err(Error { message: read.brief.summary, ..error.clone() });
                }
                _ if !follow && !is_over => return Ok(Some(read.brief)),
                _ => {}
            }
        }
        let is_waiting = read.brief.state == State::AwaitingApproval;
        let now = read.trouble.map(|error| error.code);
        let is_queued_anew = read.brief.waits_for.is_some() && read.brief.waits_for != waited_for;
        waited_for.clone_from(&read.brief.waits_for);
        if (is_waiting && !was_waiting) || is_queued_anew || (now.is_some() && now != trouble) {
            mention(&read.brief);
        } else if now.is_none() && trouble.is_some() {
            talk(format_args!("{DIM}runward {}:{DIM:#} Output is arriving again.", read.brief.run_id));
        }
        request.run_id = read.brief.run_id.to_string();
        (request.cursor, trouble, was_waiting) = (Some(read.cursor), now, is_waiting);
        request.wait_seconds = Some(if follow || is_over { limits::WAIT_SECONDS } else { 0 });
    }
}
