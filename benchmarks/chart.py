"""Draw the chart of docs/performance.md from `python -m benchmarks.rendering --save FIGURES`."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

CHART = Path(__file__).parent.parent / "docs" / "images" / "speed.png"
TITLES = {"jpeg, thumbnail": "To JPEG", "webp, thumbnail": "To WebP", "png, fit": "To PNG, padded"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("--out", type=Path, default=CHART)
    arguments = parser.parse_args()
    figures = json.loads(arguments.figures.read_text())

    chart = Figure(figsize=(9, 2.6), dpi=160, layout="constrained")
    panels = chart.subplots(1, len(TITLES), sharex=True, sharey=True)
    for panel, (output, title) in zip(panels, TITLES.items(), strict=True):
        rates = figures["rates"][output]
        colours = ["#0b6e8a" if name.startswith("thumbtrio") else "#b8c2c8" for name in rates]
        bars = panel.barh(list(rates), list(rates.values()), color=colours, height=0.7)
        panel.bar_label(bars, fmt="%.1f", padding=3)
        panel.set_title(title, loc="left", fontsize=11, fontweight="bold")
        panel.spines[:].set_visible(False)
        panel.tick_params(length=0, labelbottom=False)
        panel.margins(x=0.18)
    panels[0].invert_yaxis()
    caption = (
        "Sources a second, each to sizes 256 and 512; whole process, {files} files, {cores} cores"
    )
    chart.supxlabel(caption.format_map(figures), fontsize=10, color="#555555")
    chart.savefig(arguments.out)


if __name__ == "__main__":
    main()
