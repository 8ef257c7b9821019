//! Draws the live view.

use super::cells::{self, NO_DOMINANT_SOURCE, TARGET_NAMES, challenges, newcomers};
use crate::cli::output::or_dash;
use limiter_api::{
    history::LastSeconds,
    status::{RuleStatus, Status, Traffic},
    traffic::{Talker, Top},
};
use limiter_policy::text::{count, joined, printable, short};
use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Color, Stylize},
    symbols::Marker,
    text::Line,
    widgets::{Axis, Chart, Dataset, GraphType, Paragraph, Row, Table, Wrap},
};
use std::collections::VecDeque;

const SECONDS_SHOWN: usize = 180;
/// From this width on, sources and subnets stand side by side.
const WIDE: u16 = 120;
/// A narrower screen shows subnets only from this height on.
const TALL: u16 = 32;

pub struct Screen {
    status: Status,
    top: Top,
    /// Passed and dropped packets a second, the newest first.
    history: VecDeque<[f64; 2]>,
    problem: Option<String>,
    pub by_passed: bool,
}

fn rates(traffic: &Traffic) -> [f64; 2] {
    [traffic.rates.passed_per_second, traffic.rates.refused()]
}

fn limits(rule: &RuleStatus) -> String {
    let passed = short(rule.traffic.rates.passed_as_established_per_second);
    let established = rule.established.map(|budget| format!(" + {budget} ({passed})"));
    or_dash(rule.per_source) + &established.unwrap_or_default()
}

fn totals(status: &Status) -> [f64; 2] {
    let all = status.rules.iter().map(|rule| &rule.traffic).chain([&status.without_rule]);
    all.map(rates).fold([0.0; 2], |sum, rates| [sum[0] + rates[0], sum[1] + rates[1]])
}

fn table(names: [&str; 2], rows: impl Iterator<Item = [String; 5]>) -> Table<'static> {
    let row = |[name, detail, dropped, passed, bits]: [String; 5]| {
        Row::new([
            name.into(),
            detail.into(),
            Line::from(dropped).right_aligned().red(),
            Line::from(passed).right_aligned().green(),
            Line::from(bits).right_aligned(),
        ])
    };
    let header = row(cells::header(names[0], names[1]).map(String::from)).bold().underlined();
    Table::new(rows.map(row), [Fill(1), Fill(1), Length(10), Length(9), Length(8)]).header(header)
}

impl Screen {
    pub fn new(status: Status, top: Top, last: LastSeconds) -> Self {
        let history = last.seconds.into_iter().take(SECONDS_SHOWN + 1).collect();
        Self { history, status, top, problem: None, by_passed: false }
    }

    /// The view outlives a restart of the daemon.
    pub fn update(&mut self, reply: anyhow::Result<(Status, Top)>) {
        self.problem =
            reply.as_ref().err().and_then(|error| error.to_string().lines().next().map(printable));
        if let Ok((status, top)) = reply {
            self.history.push_front(totals(&status));
            self.history.truncate(SECONDS_SHOWN + 1);
            (self.status, self.top) = (status, top);
        }
    }

    pub fn draw(&self, frame: &mut Frame) {
        let Rect { width, height, .. } = frame.area();
        let rules = (self.status.rules.len() as u16 + 3).min(height / 4);
        let targets = (self.top.targets.len() as u16 + 2).min(height / 6);
        let remark = self.busiest().or_else(|| newcomers(&self.top));
        // Wrapping at words leaves the ends of lines empty.
        let lines_for = |letters: usize| match letters <= width.into() {
            true => 1,
            false => letters.div_ceil(usize::from(width.saturating_sub(10).max(1))).min(3) as u16,
        };
        let [title, graph, rules, targets, talkers, notice, footer] = Layout::vertical([
            Length(1),
            Length(height / 5),
            Length(rules),
            Length(targets),
            Fill(1),
            Length(remark.as_deref().map_or(0, |text| lines_for(text.chars().count()))),
            Length(lines_for(self.footer().width())),
        ])
        .areas(frame.area());
        frame.render_widget(self.title(), title);
        self.draw_graph(frame, graph);
        let with_gap = |area: Rect| Rect { height: area.height.saturating_sub(1), ..area };
        frame.render_widget(self.rules(rules.height.saturating_sub(2).into()), with_gap(rules));
        frame.render_widget(
            table(TARGET_NAMES, self.top.targets.iter().map(cells::target)),
            with_gap(targets),
        );
        let layout = if width >= WIDE {
            Layout::horizontal([Fill(1); 2]).spacing(3)
        } else if height >= TALL {
            Layout::vertical([Fill(3), Fill(2)]).spacing(1)
        } else {
            Layout::vertical([Fill(1), Length(0)])
        };
        let [sources, subnets] = layout.areas(talkers);
        frame.render_widget(self.talkers("SOURCE", &self.top.sources), sources);
        frame.render_widget(self.talkers("SUBNET", &self.top.subnets), subnets);
        for (line, area) in [(remark.unwrap_or_default().into(), notice), (self.footer(), footer)] {
            frame.render_widget(Paragraph::new(line).wrap(Wrap { trim: true }), area);
        }
    }

    fn title(&self) -> Line<'_> {
        let [passed, dropped] = totals(&self.status).map(short);
        let all = &self.status.interfaces;
        let interfaces = match (&all[..], all.iter().find(|it| !it.filtered)) {
            (_, Some(open)) => format!("{} (NOT FILTERED)", open.name),
            ([one], None) => one.name.to_string(),
            _ => count(all.len(), "interface"),
        };
        Line::from(vec![
            format!("limiter on {interfaces}, mode {}   ", self.status.mode).bold(),
            format!("dropped {dropped}/s   ").red(),
            format!("passed {passed}/s").green(),
        ])
    }

    fn busiest(&self) -> Option<String> {
        let names = self.top.overloads.iter().find_map(|it| it.waits.as_ref()?.busiest_names())?;
        Some(format!("Busiest: {names}."))
    }

    fn footer(&self) -> Line<'_> {
        match &self.problem {
            Some(problem) => problem.as_str().red().into(),
            None if !self.top.overloads.is_empty() => {
                format!("Overload: {}.", joined(&self.top.overloads, "; ")).red().into()
            }
            None if let Some(line) = challenges(&self.top) => line.yellow().into(),
            None if self.top.no_dominant_source => NO_DOMINANT_SOURCE.yellow().into(),
            None => {
                let other = if self.by_passed { "dropped" } else { "passed" };
                format!(
                    "~ estimated from samples   ( ) only observed   p: sort by {other}   q: quit"
                )
                .dim()
                .into()
            }
        }
    }

    fn draw_graph(&self, frame: &mut Frame, area: Rect) {
        let points = [0, 1].map(|series| {
            (0..)
                .zip(&self.history)
                .map(|(age, rates)| (-f64::from(age), rates[series]))
                .collect::<Vec<_>>()
        });
        let highest = self.history.iter().flatten().copied().fold(10.0, f64::max);
        let line = |(points, color): (_, Color)| {
            Dataset::default()
                .marker(Marker::Braille)
                .graph_type(GraphType::Line)
                .fg(color)
                .data(points)
        };
        let chart = Chart::new(
            points.iter().map(Vec::as_slice).zip([Color::Green, Color::Red]).map(line).collect(),
        )
        .x_axis(Axis::default().bounds([-(SECONDS_SHOWN as f64), 0.0]))
        .y_axis(
            Axis::default()
                .bounds([0.0, highest])
                .labels(["0".to_owned(), format!("{}/s", short(highest))]),
        );
        frame.render_widget(chart, area);
    }

    /// The busiest first, since not all may fit.
    fn rules(&self, rows: usize) -> Table<'_> {
        let rules = self.status.rules.iter().map(|rule| (&*rule.name, limits(rule), &rule.traffic));
        let mut rules: Vec<_> =
            rules.chain([("(no rule)", "-".into(), &self.status.without_rule)]).collect();
        let packets = |traffic| rates(traffic).iter().sum::<f64>();
        rules.sort_by(|(.., a), (.., b)| packets(b).total_cmp(&packets(a)));
        let row = |(name, limit, traffic): (&str, String, &Traffic)| {
            let [passed, dropped] = rates(traffic).map(short);
            [name.to_owned(), limit, dropped, passed, short(traffic.rates.bits_per_second)]
        };
        let title = if rules.len() > rows {
            format!("RULE ({rows}/{})", rules.len())
        } else {
            "RULE".into()
        };
        table([&title, "PER SOURCE + ESTABLISHED (PASSED/S)"], rules.into_iter().map(row)).widths([
            Fill(1),
            Fill(3),
            Length(10),
            Length(9),
            Length(8),
        ])
    }

    fn talkers(&self, kind: &str, talkers: &[Talker]) -> Table<'_> {
        let mut talkers = talkers.to_vec();
        if self.by_passed {
            talkers.sort_by(|a, b| b.flow.passed_per_second.total_cmp(&a.flow.passed_per_second));
        }
        table([kind, "RULE"], talkers.iter().map(cells::talker))
    }
}
