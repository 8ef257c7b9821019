//! Reads a configuration file, and says where it is wrong.

use crate::{
    budget::Budget,
    config::Config,
    errors::explain_denial,
    feed::{Feed, Tier},
    fleet::FleetConfig,
    notify::Notify,
    rule::{BanTerms, Rule},
    text::{joined, nearest, without_secrets},
    tunnel::Tunnel,
    validate::{Step, require_databases, validate},
};
use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use std::{fs::File, io::Read, path::Path};
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

const MAX_BYTES: u64 = 16 << 20;
/// Enough for a file of that size that lists one network on each line.
const MAX_WORDS: usize = 6_000_000;
const MAX_TABLES: usize = 100_000;

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(explain_denial)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{} is larger than 16 MiB, the limit for a configuration; put long lists in a feed",
        path.display()
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub fn load(path: &Path) -> Result<Config> {
    parse(&read(path)?, path)
}

/// The defaults, with the folders and the socket that can still be made out in a broken file.
pub fn salvage(path: &Path) -> Config {
    let text = read(path).unwrap_or_default();
    let top_lines = text.lines().take_while(|line| !line.trim_start().starts_with("[["));
    let mut config = Config::default();
    for line in top_lines.filter(|line| line.contains('=') && line.len() < 4096) {
        let Ok(table) = line.parse::<toml::Table>() else { continue };
        for (key, place) in [
            ("state-dir", &mut config.state_dir),
            ("pin-dir", &mut config.pin_dir),
            ("socket", &mut config.socket),
        ] {
            if let Some(value) = table.get(key).and_then(toml::Value::as_str) {
                *place = value.into();
            }
        }
    }
    config
}

/// The TOML reader takes about 100 bytes of memory for each word and a kilobyte for each table.
fn check_bulk(text: &str, path: &Path) -> Result<()> {
    let mut words = 0;
    let mut tables = 0;
    for token in toml_parser::Source::new(text).lex() {
        words += 1;
        tables += usize::from(matches!(
            token.kind(),
            TokenKind::Equals
                | TokenKind::Dot
                | TokenKind::LeftSquareBracket
                | TokenKind::LeftCurlyBracket
        ));
    }
    ensure!(
        words <= MAX_WORDS && tables <= MAX_TABLES,
        "{} has more than the 6 million words and signs, or 100,000 keys, that a configuration can have; put long lists in a feed",
        path.display()
    );
    Ok(())
}

pub fn parse(text: &str, path: &Path) -> Result<Config> {
    check_bulk(text, path)?;
    let at = |offset: usize, cause: String| {
        let before = text.get(..offset).unwrap_or_default();
        let number = before.matches('\n').count() + 1;
        let line = text.lines().nth(number - 1).unwrap_or_default().trim();
        let hint = if line.contains(['“', '”']) { "; use plain \" quotes" } else { "" };
        let may_hold_a_secret = ["://", "password", "url"].iter().any(|sign| line.contains(sign));
        let excerpt = if may_hold_a_secret { String::new() } else { format!("\n  {line:.120}") };
        anyhow!("{}:{number}: {}{hint}{excerpt}", path.display(), without_secrets(&cause))
    };
    let read = DeTable::parse(text).and_then(|mut root| {
        root.get_mut().iter_mut().for_each(|(_, value)| read_dates_as_text(value.get_mut()));
        Config::deserialize(toml::Deserializer::from(root))
    });
    let mut config =
        read.map_err(|error| at(error.span().map_or(0, |it| it.start), explain(error.message())))?;
    validate(&config)
        .and_then(|()| require_databases(&config))
        .map_err(|fault| at(locate(text, &fault.path).unwrap_or(0), fault.cause))?;
    let folder = std::path::absolute(path)?.with_file_name("");
    let of_fleet = config.fleet.iter_mut().flat_map(|fleet| {
        [&mut fleet.password_file, &mut fleet.ca_file, &mut fleet.cert_file, &mut fleet.key_file]
    });
    let of_feeds = config.feeds.iter_mut().flat_map(|feed| &mut feed.path);
    for path in
        of_feeds.chain(of_fleet.flatten()).chain(&mut config.next_program).chain(&mut config.geo)
    {
        *path = folder.join(&*path);
    }
    Ok(config)
}

/// No key takes a date, so one without quotes is meant as a name.
fn read_dates_as_text(value: &mut DeValue) {
    match value {
        DeValue::Datetime(date) => *value = DeValue::String(date.to_string().into()),
        DeValue::Array(items) => items.iter_mut().for_each(|it| read_dates_as_text(it.get_mut())),
        DeValue::Table(keys) => keys.iter_mut().for_each(|it| read_dates_as_text(it.1.get_mut())),
        _ => {}
    }
}

/// Takes serde's "unknown field `a`, expected `b` or `c`" apart, into the kind of word, the word that was
/// written, and those that are valid.
fn unknown_word(message: &str) -> Option<(&str, &str, Vec<&str>)> {
    let (kind, rest) = message.strip_prefix("unknown ")?.split_once(" `")?;
    let (written, valid) = rest.rsplit_once("`, expected ")?;
    let kind = if kind == "field" { "key" } else { "value" };
    Some((kind, written, valid.split('`').skip(1).step_by(2).collect()))
}

/// The keys of a table that refuses unknown ones.
fn keys_of<T: DeserializeOwned>() -> Vec<String> {
    let refusal = toml::from_str::<T>("'' = 0").err();
    let words = refusal.iter().filter_map(|it| unknown_word(it.message()));
    words.flat_map(|(.., valid)| valid).map(str::to_owned).collect()
}

/// Where a key that is not valid here belongs, if it is nearer to one of another table.
fn home_of(written: &str, valid: &[&str]) -> Option<String> {
    let homes = [
        (keys_of::<Budget>(), "in a budget, as in per-source = { rate = … }"),
        (keys_of::<Config>(), "at the top of the file, above the first table"),
        (keys_of::<Rule>(), "under [[rule]]"),
        (keys_of::<Feed>(), "under [[feed]]"),
        (keys_of::<Tier>(), "under [[tier]]"),
        (keys_of::<Tunnel>(), "under [[tunnel]]"),
        (keys_of::<Notify>(), "under [[notify]]"),
        (keys_of::<FleetConfig>(), "under [fleet]"),
        (keys_of::<BanTerms>(), "in a rule's ban = { … }"),
    ];
    let elsewhere = homes.iter().flat_map(|(keys, _)| keys).map(String::as_str);
    let key = nearest(written, elsewhere.chain(valid.iter().copied()))?;
    let is_a_slip = strsim::damerau_levenshtein(&written.to_lowercase(), key) <= 2;
    let places =
        homes.iter().filter(|(keys, _)| keys.contains(&key.into())).map(|(_, place)| place);
    let start = if key == written { String::new() } else { format!("unknown key `{written}`; ") };
    // In a rule, `port` is a slip for `ports`, and no key of a tunnel.
    let is_plural_here = valid.contains(&&*format!("{key}s"));
    (is_a_slip && !valid.contains(&key) && !is_plural_here)
        .then(|| format!("{start}`{key}` belongs {}", joined(places, ", or ")))
}

/// A hook's URL has its key in the path, so no URL is quoted.
fn explain(message: &str) -> String {
    let message = &message.replace("wanted string or table", "expected a word in quotes");
    let Some((kind, written, valid)) = unknown_word(message) else {
        let misplaced =
            message.strip_prefix("invalid type: string").filter(|it| it.contains("://"));
        let expected = misplaced.and_then(|it| it.rsplit_once(", expected ")).map(|it| it.1);
        return expected
            .map_or(message.into(), |it| format!("invalid type: string, expected {it}"));
    };
    home_of(written, &valid).filter(|_| kind == "key").unwrap_or_else(|| {
        let nearest = nearest(written, valid.iter().copied()).unwrap_or_default();
        let (written, valid) =
            (written.split_inclusive("://").next().unwrap_or(""), valid.join(", "));
        format!("unknown {kind} `{written}`; did you mean `{nearest}`? (valid here: {valid})")
    })
}

/// The offset of the value at `path`, or of the nearest one around it that the file spells out.
fn locate(text: &str, path: &[Step]) -> Option<usize> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let mut value = &root;
    let mut offset = 0;
    for step in path {
        let inner = match *step {
            Step::Key(key) => value.get(key),
            Step::Index(index) => value.get(index),
        };
        let Some(inner) = inner else { break };
        (value, offset) = (inner.get_ref(), inner.span().start);
    }
    Some(offset)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::BUILTIN_POLICY;

    fn error(text: &str) -> String {
        parse(text, Path::new("a.toml")).unwrap_err().to_string()
    }

    #[test]
    fn errors_give_file_line_and_cause() {
        let rule = "[[rule]]\nname = 'dns'\n";
        for (rest, expected) in [
            (
                "per_source = { rate = '1/s' }",
                "a.toml:3: unknown key `per_source`; did you mean `per-source`?",
            ),
            ("mode = 'obsrve'", "a.toml:3: unknown value `obsrve`; did you mean `observe`?"),
            ("\ntotal = { rate = 'fast' }", "a.toml:4: `fast` is not a packet rate"),
            ("total = { burst = 5 }", "a.toml:3: `burst` needs a `rate`"),
            ("protocol = 'icmp'\nports = [53]", "a.toml:4: this rule's protocol has no ports"),
            ("from = ['country:NO']", "a.toml:3: `country:NO` needs a database"),
            ("from = ['country:Norway']", "a.toml:3: `country:Norway` is not a country"),
            ("from = ['@cdn']", "a.toml:3: there is no feed named `cdn`"),
            (
                "ban = { drops = 5, within = '1s', for = '1h' }",
                "a.toml:3: a ban counts the drops of `per-source`",
            ),
            (
                "[[feed]]\nname = 'a'\nurl = 'file:///etc/passwd'",
                "a.toml:5: a feed's `url` must be http",
            ),
            (
                "[[tier]]\nname = 'a'\nnetworks = '@b'\nmultiplier = 2",
                "a.toml:5: there is no feed named `b`",
            ),
            (
                "total = { rate = '5/s', algorithm = 'fixed-window' }",
                "a.toml:3: only `per-source` has an `algorithm`",
            ),
            (
                "per-source = { rate = '5/s', burst = 2, algorithm = 'leaky-bucket' }",
                "a.toml:3: leaky-bucket has no `burst`: it spaces",
            ),
            (
                "per-source = { bandwidth = '5kB/s', algorithm = 'sliding-window' }",
                "a.toml:3: sliding-window has no `bandwidth`: it counts",
            ),
            (
                "per-source = { rate = '17/s', algorithm = 'sliding-log' }",
                "a.toml:3: sliding-log can count at most 16",
            ),
            (
                "per-source = { rate = '5/s', scope = 'fleet' }",
                "a.toml:3: fleet scope needs a [fleet] table",
            ),
            (
                "per-source = { rate = '500/s', burst = 9, scope = 'fleet' }",
                "a.toml:3: with fleet scope, the burst must",
            ),
            (
                "per-source = { rate = '5/s', algorithm = 'fixed-window', scope = 'fleet' }",
                "a.toml:3: fixed-window has no fleet scope",
            ),
            ("mode = true", "a.toml:3: expected a word in quotes"),
            ("[[tier]]\nname = 2025-01-01", "a.toml:3: missing field `networks`"),
            ("burst = 5", "a.toml:3: `burst` belongs in a budget"),
            ("interfaces = ['eth0']", "a.toml:3: `interfaces` belongs at the top"),
            ("ttl = ['200-300']", "a.toml:3: `200-300` is not a TTL"),
            (
                "payload = { offset = 60, hex = 'ffffffff54' }",
                "a.toml:3: a `payload` must end within 64",
            ),
            ("payload = { hex = 'fff' }", "a.toml:3: `fff` is not two hex digits"),
            ("protocol = 'udp'\ntcp-window = [0]", "a.toml:4: this rule's protocol has no TCP"),
            ("protocol = 'tcp-syn'\ntcp-flags = ['ack']", "a.toml:4: no packet of this rule's"),
            ("action = 'drop'\ntotal.rate = '5/s'", "a.toml:3: a rule that drops everything"),
            ("refresh = '1h'", "a.toml:3: `refresh` belongs under [[feed]]"),
            (
                "interface = 'eth0'",
                "a.toml:3: unknown key `interface`; `interfaces` belongs at the top",
            ),
            ("port = 53", "a.toml:3: unknown key `port`; did you mean `ports`?"),
            ("ports = []", "a.toml:3: an empty `ports`"),
            ("ports = [70000]", "a.toml:3: `70000` is not a port"),
            ("[[rule]]\nname = 'dns'", "a.toml:4: another rule is already named `dns`"),
        ] {
            let error = error(&format!("{rule}{rest}"));
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn a_tunnel_that_could_not_work_is_refused() {
        let gre = "[[tunnel]]\nkind = 'gre'\npeers = ['203.0.113.0/24']\n";
        let udp = |kind| gre.replace("gre", kind) + "port = 4789\n";
        for (text, expected) in [
            (format!("{gre}port = 47"), "a.toml:4: gre has no `port`"),
            (gre.replace("'203.0.113.0/24'", ""), "a.toml:3: a tunnel needs `peers`"),
            (gre.replace("gre", "ipsec"), "a.toml:2: unknown value `ipsec`"),
            (gre.to_owned() + &gre.replace("0/24", "7"), "a.toml:6: an earlier tunnel already"),
            (udp("vxlan") + &udp("gue"), "a.toml:7: an earlier tunnel already"),
            (gre.repeat(65), "a.toml:1: all tunnels together can have at most 64 peers"),
        ] {
            assert!(error(&text).starts_with(expected), "{}", error(&text));
        }
        let several = [gre, &gre.replace("gre", "ipip"), &udp("vxlan")].concat();
        assert_eq!(parse(&several, Path::new("a.toml")).unwrap().tunnels.len(), 3);
    }

    #[test]
    fn a_hook_that_could_not_work_is_refused_without_showing_its_url() {
        for (lines, expected) in [
            ("on = ['link-full']", "needs either a `url` or a `command`"),
            ("url = 'hooks.example/s3cret'", "a whole http or https URL"),
            ("url = ['https://hooks.example/s3cret']", "invalid type"),
            ("uri = 'https://hooks.example/s3cret'", "did you mean `url`"),
            ("url = 'https://hooks.example/s3cret'\non = []", "an empty `on`"),
            ("format = 'https://hooks.example/s3cret'", "unknown value `https://`"),
            ("command = []", "begin with a program"),
            ("command = ['true']\nformat = 'slack'", "a command always gets JSON"),
        ] {
            let error = error(&format!("[[notify]]\n{lines}"));
            assert!(error.contains(expected) && !error.contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn a_misplaced_url_keeps_its_password() {
        assert_eq!(
            error("fleet = 'redis://:secret@host'"),
            "a.toml:1: invalid type: string, expected struct FleetConfig"
        );
    }

    #[test]
    fn a_printed_configuration_reads_back_the_same() {
        let config = parse(BUILTIN_POLICY, Path::new("builtin")).unwrap();
        assert_eq!(parse(&toml::to_string(&config).unwrap(), Path::new("shown")).unwrap(), config);
    }
}
