//! Takes samples and keeps the results.

use std::cell::RefCell;
use std::fmt;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(80);

/// The same work and tool again fills a row's next column.
pub struct Table {
    columns: &'static [&'static str],
    rows: Vec<(String, Vec<f64>)>,
}

/// Who does the work, and one round of it.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut());

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

impl Table {
    pub fn new(columns: &'static [&'static str]) -> Self {
        Self { columns, rows: Vec::new() }
    }

    pub fn add(&mut self, work: &str, who: &str, figure: f64) {
        let label = format!("{work} | {who}");
        match self.rows.iter_mut().find(|row| row.0 == label) {
            Some(row) => row.1.push(figure),
            None => self.rows.push((label, vec![figure])),
        }
    }

    /// The contenders take turns, so that the machine's moods meet all alike. The first round is not counted. Each turn
    /// comes after a pause, so that what one does after its answer is not charged to the next.
    pub fn race(&mut self, work: &str, rounds: usize, contenders: &mut [Contender]) {
        self.race_after(work, rounds, || (), contenders);
    }

    /// `prepare` comes before each turn, and is not timed.
    pub fn race_after(
        &mut self,
        work: &str,
        rounds: usize,
        prepare: impl Fn(),
        contenders: &mut [Contender],
    ) {
        let mut samples = vec![Vec::new(); contenders.len()];
        for _ in 0..=rounds {
            for ((_, round), samples) in contenders.iter_mut().zip(&mut samples) {
                prepare();
                std::thread::sleep(PAUSE);
                let start = Instant::now();
                round();
                samples.push(start.elapsed().as_secs_f64() * 1000.0);
            }
        }
        for ((who, _), samples) in contenders.iter().zip(samples) {
            self.add(&format!("{work}, ms"), who, median(samples[1..].into()));
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.rows.is_empty() {
            writeln!(
                formatter,
                "\n| Work | Tool | {} |\n|---|---|{}",
                self.columns.join(" | "),
                "--:|".repeat(self.columns.len())
            )?;
        }
        let mut last_work = "";
        for (label, figures) in &self.rows {
            let (work, who) = label.split_once(" | ").unwrap();
            let shown = if std::mem::replace(&mut last_work, work) == work { "" } else { work };
            let figures: Vec<_> = figures.iter().map(rounded).collect();
            writeln!(formatter, "| {shown} | {who} | {} |", figures.join(" | "))?;
        }
        Ok(())
    }
}

fn rounded(figure: &f64) -> String {
    format!("{figure:.*}", usize::from(*figure < 100.0) + usize::from(*figure < 2.0))
}

/// A row for each piece of work and a column for each interface, with a figure for each size.
#[derive(Default)]
pub struct Sizes(RefCell<Vec<(String, [Vec<f64>; 3])>>);

const INTERFACES: [&str; 3] = ["CLI", "MCP", "Library"];

impl Sizes {
    pub fn add(&self, work: &str, interface: &str, figure: f64) {
        let mut rows = self.0.borrow_mut();
        if rows.iter().all(|row| row.0 != work) {
            rows.push((work.into(), Default::default()));
        }
        let row = rows.iter_mut().find(|row| row.0 == work).unwrap();
        row.1[INTERFACES.iter().position(|known| *known == interface).unwrap()].push(figure);
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "\n| Work, ms | {} |\n|---|--:|--:|--:|", INTERFACES.join(" | "))?;
        self.0.borrow().iter().try_for_each(|(work, cells)| {
            let cells = cells.each_ref().map(|cell| cell.iter().map(rounded).collect::<Vec<_>>().join("; "));
            writeln!(formatter, "| {work} | {} |", cells.join(" | "))
        })
    }
}
