//! The texts that the `train` commands generate when they are given none.

use packrnn::Rng;

/// Lines of a little story world, in which verbs agree with their subjects and the end of a line
/// recalls its start.
pub fn stories(count: usize, rng: &mut Rng) -> String {
    const ANIMALS: [(&str, &str); 6] = [
        ("fox", "foxes"),
        ("owl", "owls"),
        ("mouse", "mice"),
        ("goose", "geese"),
        ("otter", "otters"),
        ("wolf", "wolves"),
    ];
    const MOODS: [&str; 6] = ["sleepy", "clever", "hungry", "small", "old", "curious"];
    const DEEDS: [(&str, &str); 5] = [
        ("find", "key"),
        ("bake", "pie"),
        ("paint", "boat"),
        ("sing", "song"),
        ("carry", "lantern"),
    ];
    const PLACES: [&str; 5] =
        ["by the river", "under the bridge", "in the orchard", "behind the mill", "on the hill"];
    let mut line = |_| {
        let plural = rng.below(2) == 1;
        let (one, many) = ANIMALS[rng.below(6)];
        let (verb, thing) = DEEDS[rng.below(5)];
        let (mood, place) = (MOODS[rng.below(6)], PLACES[rng.below(5)]);
        let singular =
            verb.strip_suffix('y').map_or(format!("{verb}s"), |stem| format!("{stem}ies"));
        let (animal, verb, pronoun) =
            if plural { (many, verb, "they are") } else { (one, singular.as_str(), "it is") };
        format!(
            "the {mood} {animal} {place} {verb} a {thing} , and {pronoun} proud of the {thing} .\n"
        )
    };
    (0..count).map(&mut line).collect()
}

/// Different numbers below a million, one a line: spelled in German, then a tab, then in English.
pub fn numbers(count: usize, rng: &mut Rng) -> Vec<String> {
    let (mut seen, mut lines) = (std::collections::HashSet::new(), Vec::new());
    while lines.len() < count {
        let digits = 2 + rng.below(5) as u32;
        let number = 1 + rng.below(10usize.pow(digits) - 1);
        if seen.insert(number) {
            lines.push(format!("{}\t{}\n", GERMAN.spell(number), ENGLISH.spell(number)));
        }
    }
    lines
}

struct Language {
    /// From 1 to 19.
    small: &'static str,
    /// From 20 to 90.
    tens: &'static str,
    powers: [(usize, &'static str); 2],
    /// The word between units and tens, if the units come first.
    joiner: Option<&'static str>,
}

const GERMAN: Language = Language {
    small: "eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf \
            dreizehn vierzehn fünfzehn sechzehn siebzehn achtzehn neunzehn",
    tens: "zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig",
    powers: [(1000, "tausend"), (100, "hundert")],
    joiner: Some("und"),
};

const ENGLISH: Language = Language {
    small: "one two three four five six seven eight nine ten eleven twelve \
            thirteen fourteen fifteen sixteen seventeen eighteen nineteen",
    tens: "twenty thirty forty fifty sixty seventy eighty ninety",
    powers: [(1000, "thousand"), (100, "hundred")],
    joiner: None,
};

impl Language {
    fn spell(&self, number: usize) -> String {
        let word =
            |words: &'static str, index: usize| words.split(' ').nth(index).unwrap_or_default();
        let power = self.powers.iter().find(|(power, _)| number >= *power);
        let text = match (number, power, self.joiner) {
            (0, ..) => String::new(),
            (_, Some((power, name)), _) => {
                format!("{} {name} {}", self.spell(number / power), self.spell(number % power))
            }
            (..20, ..) => word(self.small, number - 1).to_owned(),
            (_, _, Some(and)) if !number.is_multiple_of(10) => {
                format!("{} {and} {}", self.spell(number % 10), word(self.tens, number / 10 - 2))
            }
            _ => format!("{} {}", word(self.tens, number / 10 - 2), self.spell(number % 10)),
        };
        text.trim_end().replace("eins ", "ein ")
    }
}
