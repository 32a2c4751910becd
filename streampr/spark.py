"""Spark: an accumulator for each partition of a DataFrame, merged in a tree; a sink; an evaluator.

No row is shuffled or collected: only states cross the network. The executors must be able to import streampr.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ._accumulators import PRAccumulator, options_of
from ._errors import InputTypeError, InputValueError
from ._input import DEFAULT_MAX_BINS, Options
from ._optional import needs
from .monitor import Feed, Monitor, as_name, duration, slice_names

with needs("streampr.spark", extra="spark"):
    from pyspark.errors import AnalysisException
    from pyspark.ml.evaluation import Evaluator
    from pyspark.ml.functions import vector_to_array
    from pyspark.ml.linalg import VectorUDT
    from pyspark.ml.param import Param, Params, TypeConverters
    from pyspark.ml.param.shared import HasLabelCol, HasWeightCol
    from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
    from pyspark.sql import Column, DataFrame, functions

    from ._clusters import partition, spark_tasks

__all__ = ["AveragePrecisionEvaluator", "MonitorSink", "accumulate"]

# So many full states fit into a client's memory.
_STATES_AT_ONCE, _FLUSH_SECONDS = 32, 300
# Spark passes on only the text of a worker's error.
_BAD_INPUT = re.compile(rf"{re.escape(InputValueError.__module__)}\.Input(Value|Type)Error: (.*)")


def accumulate(
    frame: DataFrame,
    *,
    label: str | Column = "label",
    score: str | Column | list[str] | Mapping[str, str | Column] = "score",
    weight: str | Column | None = None,
    by: str | Column | list[str | Column] | None = None,
    unit: str | Column | None = None,
    **options: Any,
) -> Any:
    """Count the rows of a Spark DataFrame in one pass. The result equals what one process would give.

    Args:
        frame: The rows.
        label, score, weight: Column names or expressions. A score may also be a vector or array with an entry
            for each of two classes, such as Spark ML's ``probability``.
            To compare models, give ``score`` as a list of columns, or a dict of them by model name.
        by: A column, or a list of them, to get one result per group. There may be up to 100,000 groups.
        unit: For a comparison, the column that names each row's user or patient.
        **options: Those of ``PRAccumulator``.

    Returns:
        A ``PRAccumulator``, or for a comparison a ``PairedPRAccumulator``. With ``by``, a dict of
            accumulators, whose keys are tuples if ``by`` is a list. The key of null is None.
    """
    if not hasattr(frame, "mapInArrow"):
        raise InputTypeError(f"frame is a {type(frame).__name__}: pass a pyspark.sql.DataFrame")
    if frame.isStreaming:
        raise InputValueError(
            "frame is a stream: call accumulate in foreachBatch, or pass that a MonitorSink"
        )
    job = partition.plan(label, score, weight, unit, by, options)
    names, columns = zip(*(_resolve(frame, role, column) for role, column in job.columns), strict=True)
    job = job._replace(columns=tuple(zip((role for role, _ in job.columns), names, strict=True)))

    rows = frame.select(*(column.alias(f"c{index}") for index, column in enumerate(columns)))
    states = rows.mapInArrow(partial(spark_tasks.count, job), spark_tasks.SCHEMA)
    # The tree needs no count of partitions, which would run the frame's own shuffles a second time.
    for level in [("key", "lane"), ("key",)] if by is not None else [("lane",)]:
        states = states.repartition(*level).mapInArrow(partial(spark_tasks.merge, job), spark_tasks.SCHEMA)
    try:
        collected = states.select("partial").collect()
    except Exception as error:
        if found := _BAD_INPUT.search(str(error)):
            raise (InputTypeError if found[1] == "Type" else InputValueError)(found[2]) from None
        raise
    return partition.finish(job, spark_tasks.merge_payloads(job, (row[0] for row in collected)), by)


def _resolve(frame: DataFrame, role: str, wanted: Any) -> tuple[str, Column]:
    """A column's name, and its values in a type that Arrow carries."""
    column = wanted
    if isinstance(wanted, str):
        # A column's own name goes first, so that a dot in it is not read as a struct's field.
        column = functions.col(f"`{wanted.replace('`', '``')}`" if wanted in frame.columns else wanted)
    elif not hasattr(wanted, "isNotNull"):
        raise InputTypeError(f"{role} is {wanted!r:.80}: pass a column's name or a pyspark.sql.Column")
    try:
        (field,) = frame.select(column).schema
    except (AnalysisException, ValueError) as error:
        raise InputValueError(
            f"{role} is {wanted!r:.200}, which is not one column of the frame. It has {frame.columns!r:.1000}"
        ) from error
    if isinstance(field.dataType, VectorUDT):
        column = functions.when(column.isNotNull(), vector_to_array(column))
    return field.name, column


class MonitorSink:
    """Feeds a monitor from Structured Streaming: pass it to ``foreachBatch``.

    The executors count each micro-batch, and only the counts reach the monitor. A micro-batch that Spark
    replays after a restart is counted once.

    Args:
        monitor: A ``Monitor``, or a ``streampr.client.Client`` of a running service.
        label, score, weight: As in ``accumulate``.
        time: The column of event times: timestamps or epoch seconds. By default, the time of arrival.
        model: The model's name in the monitor.
        slices: Column names, or a dict of columns by slice name.
        name: Tells this query's micro-batches from those of other queries. By default it is the query's id,
            which lasts as long as its checkpoint.
        pane: With a ``Client`` and ``time``, the service's pane length, such as ``"1h"``.
        **options: With a ``Client``, the service's options of ``PRAccumulator``. A ``Monitor`` gives its own.
    """

    def __init__(
        self,
        monitor: Any,
        *,
        label: str | Column = "label",
        score: str | Column = "score",
        weight: str | Column | None = None,
        time: str | Column | None = None,
        model: str = "default",
        slices: str | Sequence[str] | Mapping[str, str | Column] = (),
        name: str | None = None,
        pane: Any = None,
        **options: Any,
    ) -> None:
        if isinstance(monitor, Monitor):
            own = monitor.options
            options = {key: own[key] for key in Options._fields} | options
            if pane is not None and duration(pane, "pane") != own["pane"]:
                raise InputValueError(f"pane is {pane!r}, and the monitor's is {own['pane']} s: leave it out")
            pane = own["pane"]
        elif not (hasattr(monitor, "flush") and hasattr(monitor, "add")):
            raise InputTypeError(f"monitor is a {type(monitor).__name__}: pass a Monitor or a Client")
        elif time is not None and pane is None:
            raise InputValueError(
                "with a Client and a time column, give the service's pane, such as pane='1h'"
            )
        if not isinstance(slices, Mapping):
            slices = {each: each for each in ([slices] if isinstance(slices, str) else slices)}
        self._slices = dict(zip(slice_names(list(slices), "slices"), slices.values(), strict=True))
        self._monitor, self._model, self._name = monitor, as_name(model, "model"), name
        self._time, self._pane = time, None if pane is None else duration(pane, "pane")
        options = options_of(PRAccumulator(**options))._asdict()
        self._arguments = {"label": label, "score": score, "weight": weight, **options}

    def __call__(self, frame: DataFrame, batch_id: int) -> None:
        """Count one micro-batch, and return when the monitor has it."""
        query, start = self._name or _query_id(frame), functions.lit(0)
        if self._time is not None:
            seconds = functions.unix_seconds(_resolve(frame, "time", self._time)[1].cast("timestamp"))
            start = seconds - functions.pmod(seconds, functions.lit(self._pane))
        parts = accumulate(frame, by=[start, *self._slices.values()], **self._arguments)
        if any(key[0] is None for key in parts):
            raise InputValueError(
                f"time is null in micro-batch {batch_id}: filter such rows out, or fill them"
            )
        additions = [
            partial(
                self._monitor.add,
                part,
                time=None if self._time is None else key[0],
                model=self._model,
                slices=dict(zip(self._slices, key[1:], strict=True)),
                batch_id=hashlib.sha256(repr((query, batch_id, key)).encode()).hexdigest()[:32],
            )
            for key, part in parts.items()
        ]
        if isinstance(self._monitor, Monitor):
            with Feed(self._monitor).transaction():
                for add in additions:
                    add()
            return
        # Spark must not record the micro-batch as done before the service has it.
        dropped = self._monitor.counters()["dropped"]
        for first in range(0, len(additions), _STATES_AT_ONCE):
            for add in additions[first : first + _STATES_AT_ONCE]:
                add()
            if not self._monitor.flush(_FLUSH_SECONDS) or self._monitor.counters()["dropped"] > dropped:
                raise RuntimeError(
                    f"the service did not take micro-batch {batch_id}: see the log streampr.client"
                )


def _query_id(frame: DataFrame) -> str:
    context = getattr(frame.sparkSession, "sparkContext", None)
    if found := context and context.getLocalProperty("sql.streaming.queryId"):
        return found
    raise InputValueError("this is no streaming query whose id can be read: give MonitorSink a name")


class AveragePrecisionEvaluator(
    Evaluator, HasLabelCol, HasWeightCol, DefaultParamsReadable, DefaultParamsWritable
):
    """Average precision for ``CrossValidator`` and ``TrainValidationSplit``. Larger is better.

    Args:
        scoreCol: The column of scores: numbers, or vectors of two. By default ``probability``, or
            ``rawPrediction`` for a model without one.
        labelCol: The column of labels. By default ``label``.
        weightCol: The column of weights, if there is one.
        maxBins, nanPolicy: ``max_bins`` and ``nan_policy`` of ``PRAccumulator``.
    """

    scoreCol: Param[str] = Param(
        Params._dummy(), "scoreCol", "the score: a number, or a vector of two", TypeConverters.toString
    )
    maxBins: Param[int] = Param(Params._dummy(), "maxBins", "the budget of bins", TypeConverters.toInt)
    nanPolicy: Param[str] = Param(
        Params._dummy(),
        "nanPolicy",
        "'raise' or 'omit', for rows with a NaN or null",
        TypeConverters.toString,
    )

    def __init__(
        self,
        *,
        scoreCol: str | None = None,
        labelCol: str | None = None,
        weightCol: str | None = None,
        maxBins: int | None = None,
        nanPolicy: str | None = None,
    ) -> None:
        super().__init__()
        self._setDefault(scoreCol="probability", maxBins=DEFAULT_MAX_BINS, nanPolicy="raise")
        self.setParams(
            scoreCol=scoreCol, labelCol=labelCol, weightCol=weightCol, maxBins=maxBins, nanPolicy=nanPolicy
        )

    def setParams(self, **params: Any) -> AveragePrecisionEvaluator:
        """Set any of the constructor's keywords, and return this evaluator. None changes nothing."""
        given = {name: value for name, value in params.items() if value is not None}
        # A bad option is refused now, not after the first model has been fitted.
        PRAccumulator(**self.copy()._set(**given)._options())
        return self._set(**given)

    def _options(self) -> dict[str, Any]:
        return {"max_bins": self.getOrDefault(self.maxBins), "nan_policy": self.getOrDefault(self.nanPolicy)}

    def _evaluate(self, dataset: DataFrame) -> float:
        score = self.getOrDefault(self.scoreCol)
        if (
            not self.isSet(self.scoreCol)
            and score not in dataset.columns
            and "rawPrediction" in dataset.columns
        ):
            score = "rawPrediction"
        weight = self.getWeightCol() if self.isDefined(self.weightCol) else None
        total = accumulate(
            dataset, label=self.getLabelCol(), score=score, weight=weight or None, **self._options()
        )
        return total.average_precision()
