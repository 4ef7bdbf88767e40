"""Work in a process of its own, which starts cold, has its own memory, and may crash without ending the run."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import card
from measuring import Row


def new_process() -> ProcessPoolExecutor:
    """A GPU device does not survive a fork."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def with_readings(rows: Callable[..., Iterator[Row]], *arguments: Any) -> list[Row]:
    """The rows, each with the clock as this process read it."""
    made = []
    for row in rows(*arguments):
        row.card = card.take_readings()
        made.append(row)
    return made


def rows_of_new_process(rows: Callable[..., Iterator[Row]], *arguments: Any) -> list[Row]:
    with new_process() as process:
        return process.submit(with_readings, rows, *arguments).result()
