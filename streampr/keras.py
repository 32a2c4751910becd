"""Keras 3, on any backend: run a model over data a batch at a time, once or after every epoch.

It is a callback because a ``keras.Metric`` must keep its state in variables of a fixed shape.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice
from typing import Any

import numpy as np

from ._errors import InputTypeError, InputValueError
from ._input import Task, whole_number
from ._optional import needs
from ._outputs import Average, FromLogits, OutputCounter, checked_average, choose, log_entries

with needs("streampr.keras", package="keras and a backend for it, named in KERAS_BACKEND"):
    import keras

__all__ = ["AveragePrecisionCallback", "accumulate"]


def accumulate(
    model: Any,
    data: Any,
    *,
    batch_size: int = 32,
    steps: int | None = None,
    task: Task | None = None,
    from_logits: FromLogits = None,
    output: int | str | None = None,
    **options: Any,
) -> Any:
    """Run a model over ``data`` one batch at a time, and count its predictions without keeping them.

    Args:
        model: A Keras model.
        data: As ``validation_data`` of ``fit``: arrays ``(x, y)`` or ``(x, y, sample_weight)``, or a
            ``PyDataset``, ``DataLoader`` or other iterable of such batches.
        batch_size: The rows per batch, if ``data`` is arrays.
        steps: Stop after this many batches. Endless data needs it.
        task: By default the shapes decide: one or two scores per label mean ``"binary"``, more mean
            ``"multiclass"``, and labels of shape ``(n, C)`` mean ``"multilabel"``.
        from_logits: True or ``"log_odds"`` ranks classes as their softmax would. None uses the scores as they
            are, and warns if one lies outside [0, 1]. A single score is never changed.
        output: The index or name of the output, if the model has several.
        **options: Those of ``PRAccumulator``.

    Returns:
        A ``PRAccumulator``, or a multiclass or multilabel one.
    """
    _check_data(data, batch_size, steps)
    counter = OutputCounter(task, from_logits, options)
    for batch in islice(_batches(data, batch_size), steps):
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise InputValueError("data must give batches of (x, y) or (x, y, sample_weight)")
        x, y, weights = keras.tree.map_structure(_as_numpy, (*batch, None)[:3])
        scores = _one_output(model, model.predict_on_batch(x), output)
        y = _one_output(model, y, output)
        if from_logits and task is None and y.shape == scores.shape and y.ndim > 1 and y.shape[-1] > 1:
            raise InputValueError(
                "labels with a column for each class need task= beside from_logits=True: 'multiclass' "
                "if they are one-hot, and softmax applies, or 'multilabel'"
            )
        counter.update(y, scores, _one_output(model, weights, output))
    if counter.accumulator is None:
        raise InputValueError(
            "data gave no batches. A generator can be read only once: pass a list or a PyDataset"
        )
    return counter.accumulator


def _is_arrays(data: Any) -> bool:
    """Whether this is ``(x, y)`` or ``(x, y, sample_weight)``. A list of anything else is of batches."""
    return isinstance(data, tuple) or (isinstance(data, list) and any(hasattr(x, "shape") for x in data))


def _check_data(data: Any, batch_size: int, steps: int | None) -> None:
    whole_number(batch_size, "batch_size", 1)
    if steps is not None:
        whole_number(steps, "steps", 1)
    if _is_arrays(data):
        leaves = [leaf for leaf in keras.tree.flatten(data) if leaf is not None]
        if len(data) not in (2, 3) or not all(getattr(leaf, "shape", ()) for leaf in leaves):
            raise InputTypeError("data must be (x, y) or (x, y, sample_weight), made of arrays or tensors")
        if data[1] is None:
            raise InputValueError("data has no labels: y is None")
        if len(sizes := {leaf.shape[0] for leaf in leaves}) > 1:
            raise InputValueError(f"the arrays in data have different numbers of rows: {sorted(sizes)}")
    elif isinstance(data, keras.utils.PyDataset):
        if data.num_batches is None and steps is None:
            raise InputValueError("data is an endless PyDataset: pass steps")
    elif hasattr(data, "shape") or not isinstance(data, Iterable):
        raise InputTypeError(f"data is a {type(data).__name__}: pass (x, y), or an iterable of such batches")


def _batches(data: Any, size: int) -> Iterable[Any]:
    if isinstance(data, keras.utils.PyDataset):
        return (data[index] for index in islice(count(), data.num_batches))
    if not _is_arrays(data):
        return data

    def rows(first: int) -> Any:
        def cut(leaf: Any) -> Any:
            return None if leaf is None else getattr(leaf, "iloc", leaf)[first : first + size]

        return keras.tree.map_structure(cut, tuple(data))

    return map(rows, range(0, keras.tree.flatten(data)[0].shape[0], size))


def _as_numpy(leaf: Any) -> Any:
    """Every backend takes NumPy arrays, but not the tensors of another."""
    if leaf is None:
        return None
    if type(leaf).__module__.startswith("torch"):
        return leaf if keras.backend.backend() == "torch" else leaf.numpy(force=True)
    return np.asarray(leaf.toarray() if hasattr(leaf, "toarray") else leaf)


def _one_output(model: Any, arrays: Any, output: int | str | None) -> Any:
    if isinstance(arrays, tuple | list | Mapping) and len(arrays) > 1:
        # Outputs, labels and weights may each come by position or by the output layers' names.
        names = list(getattr(model, "output_names", None) or ())
        if output is None:
            choices = list(arrays) if isinstance(arrays, Mapping) else names or list(range(len(arrays)))
            raise InputValueError(f"the model has several outputs: pass output=, one of {choices}")
        if isinstance(arrays, Mapping) and isinstance(output, int) and 0 <= output < len(names):
            output = names[output]
        elif not isinstance(arrays, Mapping) and output in names:
            output = names.index(output)
    return choose(arrays, output, "model's outputs")


class AveragePrecisionCallback(keras.callbacks.Callback):
    """After each epoch, logs the average precision on ``data`` and its bounds. It costs a forward pass.

    List it before the callbacks that read it, and give those ``mode="max"``.

    Args:
        data: As for ``accumulate``.
        name: The key in the logs. The bounds add ``_lower`` and ``_upper`` to it.
        average: How to combine classes: ``"macro"``, ``"micro"`` or ``"weighted"``.
        every: Run after every so many epochs, like ``validation_freq``.
        **settings: The keywords of ``accumulate``.

    Attributes:
        accumulator: The rows of the last run; None before there is one.
    """

    def __init__(
        self,
        data: Any,
        *,
        name: str = "val_average_precision",
        average: Average = "macro",
        every: int = 1,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._data, self._name, self._settings = data, name, settings
        self._average = checked_average(average)
        self._every = whole_number(every, "every", 1)
        self.accumulator: Any = None
        # Whatever can be refused is refused now, not after the first epoch.
        options = {key: value for key, value in settings.items() if key != "output"}
        _check_data(data, options.pop("batch_size", 1), options.pop("steps", None))
        OutputCounter(options.pop("task", None), options.pop("from_logits", None), options)
        if isinstance(data, Iterator) and settings.get("steps") is None:
            raise InputValueError(
                "data is an iterator, which the first epoch would use up: pass something that can be "
                "read again, or steps if it is endless"
            )

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        """Called by Keras: runs the model over ``data`` and adds the results to ``logs``."""
        if (epoch + 1) % self._every == 0:
            self.accumulator = accumulate(self.model, self._data, **self._settings)
            if logs is not None:
                logs.update(log_entries(self.accumulator, self._average, self._name))
