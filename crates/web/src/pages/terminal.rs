//! Draws output as a terminal would, with colours and progress bars, as text in spans.

use anstyle_parse::{Params, Parser, Perform, Utf8Parser};
use maud::{Html, html};
use runward_core::text;

/// How far a sequence can move the cursor to the right.
const COLUMNS: usize = 300;

#[derive(Clone, Copy, Default, PartialEq)]
struct Style {
    colour: Option<u16>,
    background: Option<u16>,
    bold: bool,
    dim: bool,
}

#[derive(Default)]
struct Screen {
    lines: Vec<Vec<(char, Style)>>,
    row: usize,
    column: usize,
    style: Style,
}

/// The nearest of the eight colours that the style sheet has, from the numbers after 38 or 48.
fn extended(numbers: &mut impl Iterator<Item = u16>) -> Option<u16> {
    let [red, green, blue] = match (numbers.next()?, numbers.next()?) {
        (5, index @ 0..16) => return Some(index % 8),
        (5, index @ 16..232) => [(index - 16) / 36, (index - 16) / 6 % 6, (index - 16) % 6],
        (2, red) => [red, numbers.next()?, numbers.next()?],
        _ => return None,
    };
    let is_on = |part: u16| u16::from(part > red.max(green).max(blue) / 2);
    Some(is_on(red) | is_on(green) << 1 | is_on(blue) << 2)
}

impl Screen {
    fn line(&mut self) -> &mut Vec<(char, Style)> {
        if self.lines.len() <= self.row {
            self.lines.resize(self.row + 1, Vec::new());
        }
        &mut self.lines[self.row]
    }

    fn restyle(&mut self, mut numbers: impl Iterator<Item = u16>) {
        let style = &mut self.style;
        while let Some(number) = numbers.next() {
            match number {
                0 => *style = Style::default(),
                1 => style.bold = true,
                2 => style.dim = true,
                22 => (style.bold, style.dim) = (false, false),
                30..=37 | 90..=97 => style.colour = Some(number % 10),
                40..=47 | 100..=107 => style.background = Some(number % 10),
                38 => style.colour = extended(&mut numbers),
                48 => style.background = extended(&mut numbers),
                39 => style.colour = None,
                49 => style.background = None,
                _ => {}
            }
        }
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        let (column, style) = (self.column, self.style);
        let line = self.line();
        if line.len() <= column {
            line.resize(column + 1, (' ', Style::default()));
        }
        line[column] = (character, style);
        self.column += 1;
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => {
                self.line();
                (self.row, self.column) = (self.row + 1, 0);
            }
            b'\r' => self.column = 0,
            b'\t' => self.print('\t'),
            0x08 => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, _: &[u8], _: bool, action: u8) {
        let first = usize::from(parameters.iter().flatten().next().copied().unwrap_or_default());
        let column = self.column;
        match action {
            b'm' => self.restyle(parameters.iter().flatten().copied()),
            b'K' if first == 0 => self.line().truncate(column),
            b'K' if first == 2 => self.line().clear(),
            b'A' => self.row = self.row.saturating_sub(first.max(1)),
            b'B' => {
                self.row = (self.row + first.max(1)).min(self.lines.len().saturating_sub(1)).max(self.row)
            }
            b'G' => self.column = first.saturating_sub(1),
            _ => return,
        }
        if action != b'm' {
            self.column = self.column.min(self.line().len().max(COLUMNS));
        }
    }
}

pub(super) fn render(raw: &[u8]) -> Html {
    let (mut parser, mut screen) = (Parser::<Utf8Parser>::new(), Screen::default());
    text::for_terminal(raw).into_iter().for_each(|byte| parser.advance(&mut screen, byte));
    let span = |cells: &[(char, Style)]| {
        let (shown, Style { colour, background, bold, dim }) =
            (text::visible(&cells.iter().map(|cell| cell.0).collect::<String>()), cells[0].1);
        let classes = [
            colour.map(|colour| format!("c{colour}")),
            background.map(|colour| format!("b{colour}")),
            bold.then(|| "bold".into()),
            dim.then(|| "dim".into()),
        ];
        let classes = classes.into_iter().flatten().collect::<Vec<_>>().join(" ");
        html! { @if classes.is_empty() { (shown) } @else { span class=(classes) { (shown) } } }
    };
    html! { @for line in &screen.lines { @for cells in line.chunk_by(|one, next| one.1 == next.1) { (span(cells)) } "\n" } }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::render;

    #[test]
    fn output_looks_as_in_a_terminal() {
        for (raw, expected) in [
            ("10%\r20%\r\nok", "20%\nok\n"),
            ("a long frame\r\x1b[Kshort", "short\n"),
            ("outer 1\ninner 1\r\x1b[Aouter 2\ninner 2", "outer 2\ninner 2\n"),
            (
                "\x1b[1;31mé\nb\x1b[m c",
                "<span class=\"c1 bold\">é</span>\n<span class=\"c1 bold\">b</span> c\n",
            ),
            (
                "\x1b[38;5;46ma\x1b[38;2;255;200;0mb",
                "<span class=\"c2\">a</span><span class=\"c3\">b</span>\n",
            ),
            ("<b>\x1b]8;;http://a\x07&\u{202e}", "&lt;b&gt;&amp;\\u{202e}\n"),
        ] {
            assert_eq!(render(raw.as_bytes()).into_string(), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_output_stays_text_of_a_bounded_size(raw in r#"(\x1b\[[0-9;:]{0,8}[mKABG]|[<>"&a\r\n\x08\x1b]|\PC){0,60}"#) {
            let drawn = render(raw.as_bytes()).into_string();
            prop_assert_eq!(drawn.matches('<').count(), 2 * drawn.matches("<span class=\"").count());
            prop_assert!(drawn.len() <= 100 * raw.len());
        }
    }
}
