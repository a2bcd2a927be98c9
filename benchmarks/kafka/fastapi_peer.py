"""FastAPI with River's adaptive forest, which only scores: `fastapi_peer.py PORT EVENTS.jsonl`."""

import json
import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from river import forest

events = [json.loads(line) for line in Path(sys.argv[2]).read_text().splitlines()]
model, app = forest.ARFClassifier(n_models=10, seed=1), FastAPI()


def features(event):
    """One-hot, since River's trees run in native code only while every feature is a number."""
    cells = {name: cell for name, cell in event["features"].items() if cell is not None} | {"stream": event["stream"]}
    return dict((f"{name}={cell}", 1.0) if type(cell) is str else (name, cell) for name, cell in cells.items())


# At its fastest: no thread pool, no validation and no access log.
@app.post("/v1/models/m:predict")
async def predict(request: Request):
    instances = (await request.json())["instances"]
    answers = [{"id": each["id"], "probabilities": model.predict_proba_one(features(each))} for each in instances]
    return JSONResponse({"predictions": answers})


for event in events:
    if len(cells := features(event)) >= 5:  # a new tree of River's fails on fewer
        model.learn_one(cells, event["label"])
uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False, loop="uvloop", http="httptools")
