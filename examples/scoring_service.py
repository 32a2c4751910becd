"""A scoring service of three workers that logs each prediction, and each label when it comes, to a monitor.

    streampr serve --db monitor.db &
    uvicorn scoring_service:app --app-dir examples --port 8080 --workers 3
    curl "localhost:8080/score?order=17&amount=250&country=DE"
    curl -X POST "localhost:8080/outcome?order=17&fraud=true"

Stop the monitor meanwhile, or this service: the rows wait in the folder ``spool``, and each is counted once.
"""

import math
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI

from streampr.client import Client

client = Client(
    os.environ.get("MONITOR_URL", "http://127.0.0.1:8000"), os.environ.get("STREAMPR_TOKEN"), "spool"
)


@asynccontextmanager
async def lifespan(app):
    yield
    client.close(timeout=2)  # uvicorn ends by a signal, which skips Python's own clean-up


app = FastAPI(lifespan=lifespan)


@app.get("/score")
async def score(order: int, amount: float, country: str):
    risk = (1 + math.tanh(amount / 200 - 1)) / 2  # your model goes here
    client.log_predictions(order, risk, model="v2", slices={"country": country})
    return {"risk": risk}


@app.post("/outcome")
async def outcome(order: int, fraud: bool):
    client.log_labels(order, fraud)
