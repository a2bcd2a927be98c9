"""NannyML's CBPE on answers that `benchmarks.monitoring` has saved. It runs in an environment of its own."""

import json
import os
import sys

import numpy as np
import pandas as pd

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"

import nannyml


def estimates(path: str) -> dict[str, list[float]]:
    saved = np.load(path)
    frame = pd.DataFrame({"p": saved["chances"], "said": (saved["chances"] > 0.5).astype(int), "y": saved["labels"]})
    cut, names = int(saved["reference"]), {"y_pred_proba": "p", "y_pred": "said", "y_true": "y"}
    estimator = nannyml.CBPE(
        ["accuracy", "roc_auc"], problem_type="classification_binary", chunk_size=int(saved["window"]), **names
    )
    found = estimator.fit(frame[:cut]).estimate(frame[cut:].drop(columns="y")).filter(period="analysis").to_df()
    return {"accuracy": found["accuracy", "value"].tolist(), "auc": found["roc_auc", "value"].tolist()}


if __name__ == "__main__":
    print(json.dumps([estimates(path) for path in sys.argv[1:]]))
