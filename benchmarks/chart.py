"""Draws the README's chart from the tables in docs/performance.md: `python -m benchmarks.chart`."""

import matplotlib.pyplot as plt

from benchmarks.measuring import ROOT

# How each chosen row of the tables starts, and what the chart calls it.
JOBS = {
    "4,000,000 rows, 100,000 groups, 4 ": "4M shuffled rows in 100,000 groups",
    "4,000,000 rows, 4,000 groups, 4 ": "4M shuffled rows in 4,000 groups",
    "2,000,000 windows of 2,000, 1 ": "2M rolling windows, 1 regressor",
    "2,000,000 windows of 2,000, 3 ": "2M rolling windows, 3 regressors",
    "200,000 responses": "200,000 responses, one design",
    "dense 32,768 × 64 × 5": "32,768 dense fits of 5 terms",
    "dense 1,024 × 1,024 × 32": "1,024 dense fits of 32 terms",
    "300 single fits": "300 small fits, one call each",
}


def main():
    lines = (ROOT / "docs" / "performance.md").read_text("utf-8").splitlines()
    rows = [next(line for line in lines if line.startswith(f"| {start}")).split(" | ") for start in JOBS]
    speed_ups = [float(row[5].replace(",", "")) for row in rows]
    figure, axes = plt.subplots(figsize=(8, 3.4), layout="constrained")
    colours = ["#2a6fb0" if speed_up > 1 else "#999999" for speed_up in speed_ups]
    bars = axes.barh(list(JOBS.values()), [speed_up - 1 for speed_up in speed_ups], left=1, color=colours)
    for bar, row, speed_up in zip(bars, rows, speed_ups, strict=True):
        axes.text(1.05 * max(speed_up, 1), bar.get_center()[1], f"{speed_up:.2g}× {row[3]}", va="center", fontsize=9)
    axes.set(xscale="log", xlim=(0.4, 130), title="Speed-up over the named alternative, warm, on 2 CPU cores")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5×", "1×", "2×", "5×", "10×", "20×", "50×"])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs" / "images" / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
