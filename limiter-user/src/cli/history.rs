//! `history`.

use super::output::{table, whole_seconds};
use limiter_api::history::{History, Mark, MarkKind, Minute};
use limiter_policy::{
    clock::Timestamp,
    text::{joined, short},
};

const MINUTE: i64 = 60_000;
/// With its labels, a chart fits in 80 columns.
const MOST_COLUMNS: i64 = 64;
const ROWS: usize = 4;
const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SHOWN_MARKS: usize = 20;

/// Which minutes go into which column.
struct Scale {
    first_minute: i64,
    minutes_a_column: i64,
    columns: usize,
}

impl Scale {
    fn of(History { since, until, .. }: &History) -> Self {
        let minutes = (until.0 / MINUTE - since.0 / MINUTE).max(0) + 1;
        let minutes_a_column = (minutes + MOST_COLUMNS - 1) / MOST_COLUMNS;
        let columns = ((minutes - 1) / minutes_a_column + 1) as usize;
        Self { first_minute: since.0 / MINUTE, minutes_a_column, columns }
    }

    fn column(&self, time: Timestamp) -> usize {
        (((time.0 / MINUTE - self.first_minute).max(0) / self.minutes_a_column) as usize)
            .min(self.columns - 1)
    }
}

/// Each column shows its busiest minute. Any packet at all leaves a trace.
fn chart(name: &str, count: fn(&Minute) -> u64, minutes: &[Minute], scale: &Scale) -> String {
    let mut peaks = vec![0; scale.columns];
    for minute in minutes {
        let peak = &mut peaks[scale.column(minute.at)];
        *peak = count(minute).max(*peak);
    }
    let highest = peaks.iter().copied().max().unwrap_or(0);
    let all = short(minutes.iter().map(count).sum::<u64>() as f64);
    if highest == 0 {
        return format!("{name}: none");
    }
    let row = |row: usize| {
        let block = |&peak: &u64| {
            let eighths = (peak as f64 / highest as f64 * (8 * ROWS) as f64).ceil() as usize;
            BLOCKS[eighths.saturating_sub(8 * row).min(8)]
        };
        let label =
            if row == ROWS - 1 { format!("{}/min", short(highest as f64)) } else { String::new() };
        format!("{label:>10} │{}", peaks.iter().map(block).collect::<String>())
            .trim_end()
            .to_owned()
    };
    format!("{name}: {all} packets\n{}", joined((0..ROWS).rev().map(row), "\n"))
}

fn letter(kind: MarkKind) -> char {
    kind.to_string().chars().next().unwrap_or_default().to_ascii_uppercase()
}

fn axis(history: &History, scale: &Scale) -> String {
    let mut kinds = vec![None; scale.columns];
    for Mark { kind, first, last, .. } in &history.marks {
        (scale.column(*first)..=scale.column(*last))
            .for_each(|at| kinds[at] = kinds[at].max(Some(*kind)));
    }
    let marks: String = kinds.into_iter().map(|kind| kind.map_or('─', letter)).collect();
    let [from, to] = [history.since, history.until].map(|time| format!("{:.16}", time.in_words()));
    format!(
        "{:10} └{marks}\n{:12}{from} to {to} UTC, {} min a column",
        "", "", scale.minutes_a_column
    )
}

pub fn as_text(history: &History) -> String {
    let (scale, History { minutes, marks, .. }) = (&Scale::of(history), history);
    let mut lines = vec![
        chart("passed", |it| it.passed, minutes, scale),
        chart("dropped", |it| it.dropped, minutes, scale),
    ];
    if minutes.iter().any(|it| it.would_drop > 0) {
        lines.push(chart("would be dropped", |it| it.would_drop, minutes, scale));
    }
    lines.push(axis(history, scale));
    let row = |Mark { kind, first, last, text }: &Mark| {
        let length = if first == last { "-".to_owned() } else { whole_seconds(last.since(*first)) };
        [first.in_words(), length, format!("{} {kind}: {text}", letter(*kind))]
    };
    // Changes by a script must not hide an attack.
    let mut shown = Vec::from_iter(marks);
    shown.sort_by_key(|mark| (mark.kind, mark.first));
    let hidden = shown.drain(..marks.len().saturating_sub(SHOWN_MARKS)).len();
    shown.sort_by_key(|mark| mark.first);
    if !shown.is_empty() {
        lines.push(format!("\n{}", table(["BEGAN", "LASTED", "WHAT"], shown.into_iter().map(row))));
    }
    lines.extend((hidden > 0).then(|| format!("and {hidden} more, which --json shows")));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_fits_in_80_columns_and_one_minutes_flood_stands_out_above_its_mark() {
        let at = |minute: i64| Timestamp(1_800_000_000_000 + minute * MINUTE);
        let minute = |number| {
            let dropped = if number == 5000 { 9_000_000 } else { 0 };
            Minute { at: at(number), passed: 600, dropped, would_drop: 0, bytes: 0 }
        };
        let text = "1 on udp/53".to_owned();
        let marks = vec![Mark { kind: MarkKind::Attack, first: at(5000), last: at(5000), text }];
        let minutes = (0..=10_080).map(minute).collect();
        let text = as_text(&History { since: at(0), until: at(10_080), minutes, marks });
        assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
        let column = |start: &str, sign| {
            let line = text.lines().find(|line| line.trim_start().starts_with(start)).unwrap();
            Vec::from_iter(line.chars().enumerate().filter(|it| it.1 == sign).map(|it| it.0))
        };
        assert_eq!([column("9.0M/min", '█'), column("└", 'A')], [[43]; 2], "{text}");
    }
}
