"""sacreBLEU's scores of random corpora."""

import json
import random
from pathlib import Path

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

# Whatever a rule of the tokeniser `13a` looks at.
RAW = [*"  aAb12.,-'$(é“", "&amp;", "&quot;", "&lt;", "<skipped>", "3.5", "\u00a0", "\x1c"]
UNSPACED = [*"我你猫狗的。 a"]


def corpora() -> list[tuple[list[str], list[str]]]:
    """Translations and their references. Some are so small that an order of n-grams has no match."""
    rng = random.Random(1)

    def line(pieces: list[str], most: int) -> list[str]:
        return rng.choices(pieces, k=rng.randrange(most))

    def damaged(reference: list[str], pieces: list[str]) -> list[str]:
        return [own if rng.random() < 0.8 else "".join(line(pieces, 3)) for own in reference]

    all_corpora = []
    for pieces in [f"{word} " for word in "abcde"], RAW, UNSPACED:
        for lines, most in (1, 5), (1, 12), (3, 4), (3, 12), (12, 40):
            references = [line(pieces, most) for _ in range(lines)]
            translations = ["".join(damaged(reference, pieces)) for reference in references]
            all_corpora.append((translations, ["".join(reference) for reference in references]))
    return all_corpora


def write(path: Path) -> None:
    cases = []
    for translations, references in corpora():
        bleu = {
            name: BLEU(tokenize=name).corpus_score(translations, [references]).score
            for name in ("13a", "char", "none")
        }
        chrf = CHRF().corpus_score(translations, [references]).score
        cases.append(
            {"translations": translations, "references": references, "bleu": bleu, "chrf": chrf}
        )
    path.write_text(json.dumps(cases) + "\n")
