"""Draw the README's plot: python examples/plot_loans.py docs/images/neighbors.png"""

import sys
from pathlib import Path

from matplotlib import pyplot as plt

import nearkin
from nearkin import plot

directory = Path(__file__).parent
model = nearkin.train(
    directory / "loans.csv", target="repaid", k=5, scale="standard", metric="euclidean"
)
figure, (left, right) = plt.subplots(
    1, 2, figsize=(10.5, 4), width_ratios=(5, 4), layout="constrained"
)
plot.regions(model, directory / "applicants.csv", ax=left)
left.set_title("Who will repay? Six applicants among 200 past loans", fontsize="medium")
plot.neighbors(model, {"salary": [50_000], "debt": [0.37]}, k=[3, 5], ax=right)
right.set_title("Why? The nearest past loans vote", fontsize="medium")
figure.savefig(sys.argv[1], dpi=110)
