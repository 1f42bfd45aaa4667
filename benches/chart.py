"""Every library's share of the ceiling, as bars."""

import matplotlib
from matplotlib.figure import Figure

from .harness import Race


def draw(results: dict[str, dict[str, Race]], path: str) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "packrnn"})
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    colours: dict[str, str] = {}
    for axes, (mode, races) in zip(figure.subplots(len(results)), results.items(), strict=True):
        libraries = ["packrnn", *next(iter(races.values())).ratios]
        width = 0.84 / len(libraries)
        for place, library in enumerate(libraries):
            shares = [
                100 * (race.share or 0) / race.ratios.get(library, 1) for race in races.values()
            ]
            lefts = [shape - 0.42 + place * width for shape in range(len(races))]
            colour = colours.setdefault(library, f"C{len(colours)}")
            axes.bar(lefts, shares, width, align="edge", color=colour, label=library)
        axes.set_xticks(range(len(races)), list(races))
        axes.set(title=mode.capitalize(), ylabel="% of the f32 ceiling", ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
