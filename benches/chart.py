"""Every library's speed over PyTorch's, as bars."""

import matplotlib
from matplotlib.figure import Figure

from .harness import Race

COLOURS = {
    "packrnn": "#d9480f",
    "PyTorch": "#495057",
    "ONNX Runtime": "#4c8fd1",
    "rten": "#69b578",
    "candle": "#b197d6",
    "burn": "#ced4da",
}


def times_pytorch(race: Race, library: str) -> float:
    ours = race.ratios["PyTorch"]
    return ours if library == "packrnn" else ours / race.ratios[library]


def draw(results: dict[str, dict[str, Race]], path: str) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "packrnn"})
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    legend = {}
    for axes, (mode, races) in zip(figure.subplots(len(results)), results.items(), strict=True):
        libraries = ["packrnn", *next(iter(races.values())).ratios]
        width = 0.84 / len(libraries)
        for place, library in enumerate(libraries):
            speeds = [times_pytorch(race, library) for race in races.values()]
            lefts = [shape - 0.42 + place * width for shape in range(len(races))]
            bars = axes.bar(lefts, speeds, width, align="edge", color=COLOURS.get(library))
            legend[library] = bars
            if library == "packrnn":
                axes.bar_label(bars, fmt="%.1f")
        axes.set_xticks(range(len(races)), list(races))
        axes.set_title(f"{mode.capitalize()}, in times PyTorch's speed", loc="left", size=11)
        axes.margins(x=0.01, y=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend.keys(), loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
