//! CrowdSec's decisions, from its API or from `cscli`. Only bans that are in force are entries.

use super::json_parts::Document;
use crate::{
    cell,
    lines::{Line, Sample, line_of, lines},
    listed::Listed,
    row::{Row, rows},
};
use anyhow::{Context, Result, bail, ensure};
use limiter_policy::text::printable;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use std::collections::BTreeSet;

const SHOWN_KINDS: usize = 10;
const COLUMNS: [&str; 11] = [
    "id",
    "source",
    "ip",
    "reason",
    "action",
    "country",
    "as",
    "events_count",
    "expiration",
    "simulated",
    "alert_id",
];

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "the other fields are named only to be let through")]
struct Decision {
    #[serde(rename = "type")]
    action: String,
    scope: String,
    value: String,
    duration: String,
    #[serde(default)]
    simulated: bool,
    id: Option<IgnoredAny>,
    uuid: Option<IgnoredAny>,
    origin: Option<IgnoredAny>,
    scenario: Option<IgnoredAny>,
    until: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stream<'a> {
    #[serde(borrow)]
    new: Option<&'a RawValue>,
    #[serde(rename = "deleted")]
    _lifted: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Alert<'a> {
    #[serde(borrow)]
    decisions: Option<&'a RawValue>,
}

/// Takes decisions, and notes the kinds that are no bans of addresses.
struct Bans<'a> {
    listed: &'a mut Listed,
    left_out: BTreeSet<String>,
    text: &'a str,
}

impl Bans<'_> {
    fn take(
        &mut self,
        Decision { action, scope, value, duration, simulated, .. }: Decision,
    ) -> Result<()> {
        let is_duration =
            duration.chars().all(|letter| letter.is_ascii_digit() || "-.hmsuµn".contains(letter));
        ensure!(
            is_duration,
            Line { number: line_of(&duration, self.text), text: "" }.unknown(&duration)
        );
        if !action.trim().eq_ignore_ascii_case("ban")
            || !["ip", "range"].contains(&scope.to_lowercase().as_str())
        {
            self.left_out.insert(printable(&format!("{action:.20} of {scope:.20}")));
            if self.left_out.len() > SHOWN_KINDS {
                self.left_out.pop_last();
            }
        } else if !simulated && !duration.starts_with('-') {
            self.listed.take_from_json(&value, 0, self.text)?;
        }
        Ok(())
    }
}

fn take_all(
    text: &str,
    listed: &mut Listed,
    read: impl FnOnce(&mut Bans) -> Result<()>,
) -> Result<()> {
    let mut bans = Bans { listed, left_out: BTreeSet::new(), text };
    read(&mut bans)?;
    let warning =
        |kind| format!("decisions for a {kind} are no bans of addresses, and are left out");
    bans.listed.problems.extend(bans.left_out.iter().map(warning));
    Ok(())
}

pub fn claims_json(sample: &Sample) -> bool {
    let has = |keys: &[&str]| keys.iter().all(|key| sample.start.contains(&format!("\"{key}\"")));
    // `cscli` prints `null` while there are none.
    sample.start.trim_end() == "null"
        || sample.is_json() && has(&["duration", "scenario", "scope", "type", "value"])
        || sample.start.len() < 100 && sample.start.starts_with('{') && has(&["new", "deleted"])
}

pub fn read_json(text: &str, listed: &mut Listed) -> Result<()> {
    let document = Document { text, misfit: "its JSON is not understood" };
    take_all(text, listed, |bans| {
        let mut take = |decision| bans.take(document.parse(decision)?);
        match text.trim_start().starts_with('{') {
            true => document.each(document.parse::<Stream>(text)?.new, take),
            false if text.contains("\"decisions\"") => document
                .each(document.parse(text)?, |alert| {
                    document.each(document.parse::<Alert>(alert)?.decisions, &mut take)
                }),
            false => document.each(document.parse(text)?, take),
        }
    })
}

/// Gives the separator, if the line is CrowdSec's header.
fn header(line: Line) -> Option<u8> {
    let text = line.text.to_lowercase();
    let has = |name| {
        text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').any(|it| it == name)
    };
    COLUMNS.into_iter().all(has).then(|| line.text.bytes().find(|byte| b",;\t|".contains(byte)))?
}

pub fn claims_csv(sample: &Sample) -> bool {
    sample.any(|line| header(line).is_some())
}

pub fn read_csv(text: &str, listed: &mut Listed) -> Result<()> {
    let (start, separator) = lines(text)
        .find_map(|line| Some((line.number, header(line)?)))
        .context("it lacks the header of `cscli decisions list -o raw`")?;
    let is_title = |row: &Row| {
        row.line < start
            && row.fault.is_none()
            && !row.cells.iter().any(|text| cell::holds_address(text))
    };
    let mut rows = rows(text, separator).skip_while(is_title);
    let header = rows.next();
    if let Some(Row { fault: Some(fault), .. }) = header {
        bail!(fault);
    }
    let names: Vec<_> =
        header.iter().flat_map(|row| &row.cells).map(|name| name.to_lowercase()).collect();
    if let Some(name) = names
        .iter()
        .find(|name| !COLUMNS.contains(&name.as_str()) && !["machine", ""].contains(&name.as_str()))
    {
        bail!(Line { number: start, text: "" }.unknown(name));
    }
    let [ip, action, expiration, simulated] = ["ip", "action", "expiration", "simulated"]
        .map(|wanted| names.iter().position(|name| name == wanted).unwrap_or(0));
    let mut decisions = rows.map(|row| {
        let line = Line { number: row.line, text: "" };
        row.fault.as_ref().map_or(Ok(()), |fault| Err(anyhow::anyhow!("{fault}")))?;
        ensure!(row.cells.len() == names.len(), line.unknown(&row.cells.join(",")));
        let (scope, value) =
            row.cell(ip).split_once(':').ok_or_else(|| line.unknown(row.cell(ip)))?;
        Ok(Decision {
            action: row.cell(action).to_owned(),
            scope: scope.to_owned(),
            value: value.to_owned(),
            duration: row.cell(expiration).to_owned(),
            simulated: row
                .cell(simulated)
                .to_lowercase()
                .parse()
                .map_err(|_| line.unknown(row.cell(simulated)))?,
            ..Decision::default()
        })
    });
    take_all(text, listed, |bans| decisions.try_for_each(|decision| bans.take(decision?)))
}
