"""Reading a file whole, and a small table to spell in many ways."""

import numpy as np

from streampr._files.columns import ScoreColumn
from streampr._files.labels import LabelColumn
from streampr._files.reader import FileReader
from streampr._files.table import ReadOptions

LABELS = [True, False, True, False, False, True]
SCORES = [0.913, 0.125, 0.6, 0.75, 0.07, 0.58]
CLEAN = "id,label,score\n1,1,0.913\n2,0,0.125\n3,1,0.6\n4,0,0.75\n5,0,0.07\n6,1,0.58\n"


def write(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(paths, *columns, notes=None, **options):
    """Each column as a list; by default the labels and the scores."""
    columns = columns or (LabelColumn("label"), ScoreColumn("score"))
    paths = [str(path) for path in (paths if isinstance(paths, list) else [paths])]
    note = (lambda text: None) if notes is None else notes.append
    with FileReader(paths, ReadOptions(**options), note, [column.name for column in columns]) as reader:
        chunks = list(reader.read(columns))
    return [np.concatenate([chunk[column] for chunk in chunks]).tolist() for column in columns]


def spelled(label=int, score=repr, separator=",", header=("label", "score")):
    rows = [header] if header else []
    rows += [(label(y), score(s)) for y, s in zip(LABELS, SCORES, strict=True)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)
