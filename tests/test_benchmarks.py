import json
import subprocess
import sys

import pytest

from benchmarks import cpu_report, gpu_tables
from benchmarks.gpu_report import OPS, STEPS, Report
from benchmarks.reporting import ROOT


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
    data = {"hardware": "X", "date": "", "versions": {}, "tests": None, "skipped": [], "ops": {}}
    text = gpu_tables.markdown(data | {"steps": {"mlp": cells}})
    assert "| mlp | disagrees | 2.00 ±5% | disagrees |" in text
    cells["cutape-function"] = row(1.0) | {"seconds": 0.0005}
    assert "| mlp | 4.00 |  |  |" in gpu_tables.markdown(data | {"steps": {"mlp": cells}})


@pytest.mark.host
def test_the_cpu_report_writes_its_three_files_and_names_a_missing_peer(tmp_path):
    pytest.importorskip("pytest_benchmark")
    hide_jax = "import sys; sys.modules['jax'] = None"
    script = f"{hide_jax}; from benchmarks.cpu_report import main; sys.exit(main())"
    engines = ["--engines", "cutape", "cutape-function", "jax-jit"]
    command = [
        sys.executable,
        "-c",
        script,
        *engines,
        "--passes=2",
        "--size",
        "0.25",
        "-k",
        "jacobian",
        "--out",
        tmp_path,
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Skipped: jax-jit: jax is not installed" in (tmp_path / "cpu.md").read_text()
    data = json.loads((tmp_path / "cpu.json").read_text())
    for table in ("steps", "tenfold"):
        assert list(data[table]["jacobian"]) == ["cutape", "cutape-function"]
    assert (tmp_path / "cpu.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.host
def test_a_cpu_row_that_takes_too_long_is_named_and_the_rest_go_on():
    data = {"size": 1, "imports": {"cutape": 0}, "skipped": [], "failed": []}
    cpu_report.measure(data, "cutape", "", limit=0.001)
    assert "cutape on jacobian at ten times the work: not done after 0.001 s" in data["skipped"]
    assert set(data["failed"]) == {"cutape"}
