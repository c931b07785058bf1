"""Run GaitCloud's row of its Table 1, and set each cell against the paper's.

python verify_paper.py SUSTech1K-Released-pkl
"""

import sys

import lidargaitbench as gait

result = gait.reproduce("1", data=sys.argv[1], rows=["GaitCloud"])
for row in result["rows"]:
    for column, cell in row["cells"].items():
        if cell["published"] is not None:
            # Only the published recipe on the whole official split is given a difference.
            verdict = f"{cell['difference']:+.2f}" if "difference" in cell else "not comparable"
            print(f"{row['name']}, {column}: {cell['measured']} against {cell['published']} ({verdict})")
