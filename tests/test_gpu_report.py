import json
import subprocess
import sys

import pytest

from benchmarks import gpu_tables
from benchmarks.gpu_report import OPS, ROOT, STEPS, Report


@pytest.mark.simulated
def test_the_tiny_report_checks_every_row_and_gives_no_times(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu_report", "--tiny", "--out", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    text = (tmp_path / "gpu.md").read_text()
    assert text.startswith("# cutape on simgpu")
    assert text.count("| agrees | agrees |") == len(OPS) + len(STEPS)
    assert "seconds" not in (tmp_path / "gpu.json").read_text()


@pytest.mark.simulated
def test_a_row_that_fails_loses_no_other(tmp_path):
    report = Report(tmp_path, minutes=5, tiny=True)
    report.run_job("ops", "cutape", ["no such op", "exp"])
    rows = json.loads((tmp_path / "gpu.json").read_text())["ops"]
    assert ["error" in cells["cutape"] for cells in rows.values()] == [True, False]
    assert not report.cutape_is_sound()


@pytest.mark.host
def test_a_wrong_result_gets_no_time():
    def row(value):
        return {"values": [value], "tolerance": 1e-3, "seconds": 0.002, "spread": 0.1}

    cells = {"cutape": row(1.1), "torch": row(1.0), "jax-jit": row(float("nan"))}
    data = {"gpu": "X", "date": "", "versions": {}, "tests": None, "skipped": [], "ops": {}}
    text = gpu_tables.markdown(data | {"steps": {"mlp": cells}})
    assert "| mlp | disagrees | 2.00 ±5% | disagrees |" in text
