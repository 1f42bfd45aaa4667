//! How a line is split before BLEU counts its n-grams.

use serde::{Deserialize, Serialize};

/// The tokenisers of sacreBLEU, for [`Bleu`](super::Bleu). Scores from different ones do not compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tokenize {
    /// `13a`, the usual one for raw text: words, with ASCII punctuation set apart.
    #[serde(rename = "13a")]
    V13a,
    /// `char`: each character, for scripts that are written without spaces.
    Char,
    /// `none`: words between spaces, for text that is tokenised already.
    None,
}

impl Tokenize {
    /// `line`, with white space between its tokens.
    pub(super) fn space_out(self, line: &str) -> String {
        match self {
            Self::V13a => space_out_punctuation(line),
            Self::Char => line.chars().flat_map(|c| [c, ' ']).collect(),
            Self::None => line.to_owned(),
        }
    }
}

/// The name that sacreBLEU has for it.
impl std::fmt::Display for Tokenize {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::V13a => "13a",
            Self::Char => "char",
            Self::None => "none",
        })
    }
}

/// White space as Python has it, which includes four of ASCII's separators.
pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// The rules of WMT's scoring script, version 13a.
fn space_out_punctuation(line: &str) -> String {
    let mut line = line.trim_end_matches(is_space).replace("<skipped>", "").replace("-\n", "");
    for (entity, sign) in [("&quot;", "\""), ("&amp;", "&"), ("&lt;", "<"), ("&gt;", ">")] {
        line = line.replace(entity, sign);
    }
    let mut spaced = String::from(" ");
    for c in line.chars() {
        if c.is_ascii_punctuation() && !"'-.,".contains(c) {
            spaced.extend([' ', c, ' ']);
        } else {
            spaced.push(c);
        }
    }
    spaced.push(' ');
    // Full stops and commas stay within a number, as in 1,000.5. A hyphen stands apart after a digit.
    let is_stop = |c| c == '.' || c == ',';
    let is_digit = |c: char| c.is_ascii_digit();
    let spaced =
        replace_pairs(&spaced, |a, b| (!is_digit(a) && is_stop(b)).then_some([a, ' ', b, ' ']));
    let spaced =
        replace_pairs(&spaced, |a, b| (is_stop(a) && !is_digit(b)).then_some([' ', a, ' ', b]));
    replace_pairs(&spaced, |a, b| (is_digit(a) && b == '-').then_some([a, ' ', b, ' ']))
}

/// Replaces each pair of neighbours that `rule` has a replacement for. Pairs do not overlap.
fn replace_pairs(text: &str, rule: impl Fn(char, char) -> Option<[char; 4]>) -> String {
    let mut result = String::new();
    let mut chars = text.chars().peekable();
    while let Some(first) = chars.next() {
        match chars.peek().and_then(|&second| rule(first, second)) {
            Some(replacement) => {
                result.extend(replacement);
                chars.next();
            }
            None => result.push(first),
        }
    }
    result
}
