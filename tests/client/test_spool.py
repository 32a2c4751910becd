"""The spool's files: the format, its fixture, and damage."""

import os
import shutil

import numpy as np
import pytest

from tests.server.harness import MARCH, in_process
from tests.support import ROOT, need

Client = need("streampr.client").Client
spool = need("streampr.client._spool")

FIXTURE = ROOT / "tests" / "fixtures" / "spool-1"


def test_a_spool_of_the_first_version_is_sent_whole(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "spool")
    with in_process() as service, Client(service.url, spool=tmp_path / "spool") as client:
        assert client.flush(60) and client.counters()["sent"] == 16
        report = service.get("window", model="v2", start=MARCH, end=MARCH + 3600)
        assert report["average_precision"] == pytest.approx(13 / 18)
        assert service.get("window", **{"where[country]": "DE"})["n_positive"] == 3
        assert 'streampr_client_dropped_rows_total{reason="bad_row"} 1' in service.http.get("/metrics").text
    assert os.listdir(tmp_path / "spool") == []


def test_every_truncation_and_flipped_bit_is_noticed():
    data = min(FIXTURE.iterdir()).read_bytes()
    assert spool.pack(spool.unpack(data)) == data
    damaged = [data[:length] for length in range(len(data))] + [data + b"\0"]
    for place in range(len(data)):
        damaged += [data[:place] + bytes([data[place] ^ 1 << bit]) + data[place + 1 :] for bit in range(8)]
    for each in damaged:
        with pytest.raises((spool.DamagedError, spool.NewerVersionError)):
            spool.unpack(each)


def test_no_file_in_the_folder_holds_up_the_others(tmp_path):
    """Among them are bodies that were damaged before their checksum was made."""
    rng, good = (
        np.random.default_rng(0),
        [spool.unpack(path.read_bytes()) for path in sorted(FIXTURE.iterdir())],
    )
    files = [b"", b"junk", spool.pack(good[0])[:-1], spool.MAGIC + b"\2\0" + bytes(10)]
    for _ in range(12):
        for kind, body in good:
            changed = bytearray(body)
            changed[rng.integers(len(body))] = rng.choice(list(b'0-"[]{},\xff'))
            files.append(spool.pack(spool.Parcel(kind, bytes(changed))))
    for index, data in enumerate(files):
        (tmp_path / f"{index:016x}-{0:012x}-{0:08x}-2-{len(data)}.spool").write_bytes(data)
    (tmp_path / f"{0:016x}-{1:012x}-{0:08x}-2-9.spool").mkdir()
    (tmp_path / "notes.txt").write_text("someone else's")
    (tmp_path / ".streampr-0.tmp").touch()
    os.utime(tmp_path / ".streampr-0.tmp", (0, 0))
    with in_process() as service, Client(service.url, spool=tmp_path) as client:
        client.update(1, 0.5, model="after")
        assert client.flush(60) and service.get("window", model="after")["n_positive"] == 1
        assert client.counters()["drops"]["spool_damaged"] == 6
    endings = sorted(path.suffix for path in tmp_path.iterdir())
    assert endings == [".damaged"] * 3 + [".spool"] * 2 + [".txt"]
