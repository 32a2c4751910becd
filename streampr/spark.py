"""Spark: an accumulator for each partition of a DataFrame, merged in a tree, and an evaluator for Spark ML.

No row is shuffled or collected: only states cross the network. The executors must be able to import streampr.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from ._accumulators import PRAccumulator
from ._errors import InputTypeError, InputValueError
from ._input import DEFAULT_MAX_BINS
from ._optional import needs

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

__all__ = ["AveragePrecisionEvaluator", "accumulate"]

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
    """Count the rows of ``frame`` in one pass. The result has the bytes that one process would give.

    Args:
        label, score, weight: Column names or expressions. A score may be a vector or an array with an
            entry for each of two classes, such as Spark ML's ``probability``.
            A list of scores' columns, or a dict of them by model, gives a ``PairedPRAccumulator``.
        unit: For a comparison, the column of each row's user or patient.
        by: A column, or a list of them, with up to 100,000 distinct values.
        options: Those of ``PRAccumulator``.

    Returns:
        A ``PRAccumulator``; with ``by``, a dict of them. Keys are tuples if ``by`` is a list; null is None.
    """
    if not hasattr(frame, "mapInArrow"):
        raise InputTypeError(f"frame is a {type(frame).__name__}: pass a pyspark.sql.DataFrame")
    if frame.isStreaming:
        raise InputValueError("frame is a stream: call accumulate in foreachBatch, and merge the results")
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


class AveragePrecisionEvaluator(
    Evaluator, HasLabelCol, HasWeightCol, DefaultParamsReadable, DefaultParamsWritable
):
    """Average precision for ``CrossValidator`` and ``TrainValidationSplit``. Larger is better.

    Unless ``scoreCol`` is set, it reads ``probability``, or ``rawPrediction`` from a model without one.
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
