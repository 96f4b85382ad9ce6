"""A build's occupancy as its configured launches would have it."""

from clwatch.protocol.launch import Runs
from clwatchd.store.blobs import Blobs
from clwatchd.store.cache import Result
from clwatchd.workers.jobs import Recipe


def as_launched(result: Result, recipe: Recipe, launches: Runs, blobs: Blobs) -> Result:
    return result
