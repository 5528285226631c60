import shlex
import sys

import polars as pl
import pytest

from experiments.benchmarks import whole_jobs

# It holds 200 MB for a while, and then copies a prepared table.
PEER_CODE = "import shutil, sys, time; data = b'x' * 200_000_000; time.sleep(0.5); shutil.copy(*sys.argv[1:])"


@pytest.fixture
def data_set(tmp_path):
    directory = tmp_path / "shop"
    (directory / "logs").mkdir(parents=True)
    (directory / "logs/ad_clicks.csv").write_text("ad_id,keyword\na,k0\nb,k1\n")
    truth = {"ad_id": ["a", "a", "b", "b", "c"], "keyword": ["k20", "k21", "k0", "k5", "k0"]}
    pl.DataFrame(truth).write_parquet(directory / "truth.parquet")
    rows = [("a", f"k{index}", index) for index in reversed(range(30))] + [("b", "k0", 1)]
    pl.DataFrame(rows, ["ad_id", "keyword", "rank"], orient="row").write_parquet(directory / "lists.parquet")
    return directory


def test_peer_is_measured_and_plotted(data_set, tmp_path, capsys):
    command = shlex.join([sys.executable, "-c", PEER_CODE, "{set}/lists.parquet", "{out}"])

    whole_jobs.main([f"--set={data_set}", f"--out={tmp_path}/results", f"--peer=copy={command}"])

    (row,) = pl.read_csv(tmp_path / "results/jobs.csv").to_dicts()
    # The logged k0 takes none of a's rows, so k20 is the last hit. The other hit is b's k0.
    assert (row["set"], row["job"], row["recall"]) == ("shop", "copy", 2 / 5)
    assert row["seconds"] > 0.5
    assert 0.2 < row["peak_gb"] < 0.3
    assert "| 0.2 | 0.400 |" in capsys.readouterr().out
    assert (tmp_path / "results/jobs.png").read_bytes().startswith(b"\x89PNG")


def test_second_call_replaces_only_the_rows_of_its_sets(data_set, tmp_path):
    (tmp_path / "jobs.csv").write_text(
        "set,job,seconds,peak_gb,recall\nshop,old,1.0,1.0,0.1\nbooks,old,2.0,1.0,0.2\n"
    )

    whole_jobs.main([f"--set={data_set}", f"--out={tmp_path}", "--peer=copy=cp {set}/lists.parquet {out}"])

    assert pl.read_csv(tmp_path / "jobs.csv").select("set", "job").rows() == [
        ("books", "old"),
        ("shop", "copy"),
    ]


def test_repeated_jobs_alternate_and_report_the_median_time(data_set, monkeypatch):
    times = iter([9.0, 10.0, 1.0, 30.0, 2.0, 20.0])
    monkeypatch.setattr(whole_jobs, "measure_command", lambda _: (next(times), 1.0))
    jobs = [whole_jobs.Job(name, [], "{set}/lists.parquet") for name in ("a", "b")]

    rows = whole_jobs.measure_jobs(jobs, data_set, 3)

    assert [(row["job"], row["seconds"]) for row in rows] == [("a", 2.0), ("b", 20.0)]


def test_failed_peer_is_reported_with_its_output(data_set, tmp_path, capsys):
    command = shlex.join([sys.executable, "-c", "raise SystemExit('no ' + 'model')"])

    with pytest.raises(SystemExit):
        whole_jobs.main([f"--set={data_set}", f"--out={tmp_path}/results", f"--peer=broken={command}"])

    assert "exited with status 1:\nno model" in capsys.readouterr().err
