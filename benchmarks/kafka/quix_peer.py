"""The peer: Quix Streams, exactly once, with a River model that predicts each event and then learns it.

Its model lives only in memory, so unlike ours it pays nothing to survive a crash.
"""

import sys

from quixstreams import Application
from river import forest, linear_model, preprocessing

address, source, group, learner, state_folder = sys.argv[1:]
TEXT = ["stream", "WindGustDir", "WindDir9am", "WindDir3pm", "RainToday"]
# River's trees run in native code only while every feature is a number, so the forest is timed both ways.
model = {
    "nominal-forest": forest.ARFClassifier(n_models=10, nominal_attributes=TEXT, seed=1),
    "one-hot-forest": forest.ARFClassifier(n_models=10, seed=1),
    "logistic": preprocessing.StandardScaler() | linear_model.LogisticRegression(),
}[learner]


def answer(event):
    cells = {name: cell for name, cell in event["features"].items() if cell is not None} | {"stream": event["stream"]}
    if learner != "nominal-forest":
        cells = dict((f"{name}={cell}", 1.0) if type(cell) is str else (name, cell) for name, cell in cells.items())
    probabilities = model.predict_proba_one(cells)
    if len(cells) >= 5:  # a new tree of River's fails on fewer
        model.learn_one(cells, str(event["label"]) == "1")
    return {
        "id": event["id"],
        "stream": event["stream"],
        "time": event["time"],
        "prediction": max(probabilities, key=probabilities.get, default=None),
        "probabilities": {str(int(label)): float(p) for label, p in probabilities.items()},
    }


app = Application(
    address,
    consumer_group=group,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=2.0,  # with the default of 5 s, a fast run has too few commits to be timed
    state_dir=state_folder,
    loglevel="WARNING",
)
app.dataframe(app.topic(source)).apply(answer).to_topic(app.topic(f"{group}.predictions"))
app.run()
