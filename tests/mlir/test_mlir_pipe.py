"""`eqsat-tensor optimize` between two `mlir-opt` calls."""

import json
import os
import signal
import subprocess
import sys

import real_mlir
from test_mlir_reader import SAMPLES, UNKNOWN_SYNTAX

COMMAND = [sys.executable, "-m", "eqsat_tensor.cli", "optimize", "--target", "generic"]
SLICES = """func.func @middle(%x: tensor<8xf32>) -> tensor<2xf32> {
  %a = tensor.extract_slice %x[2] [4] [1] : tensor<8xf32> to tensor<4xf32>
  %b = tensor.extract_slice %a[1] [2] [1] : tensor<4xf32> to tensor<2xf32>
  return %b : tensor<2xf32>
}
"""


def optimize(data, *options, **environment):
    return subprocess.run([*COMMAND, "-", *options], input=data, capture_output=True, env=os.environ | environment)


def test_generic_form_with_locations_goes_in_and_custom_form_comes_out():
    piped = real_mlir.opt(SLICES + SAMPLES["tensors"], "--mlir-print-op-generic", "--mlir-print-debuginfo")
    done = optimize(piped.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"tensor.extract_slice %arg" in done.stdout and b"[3] [2] [1]" in done.stdout
    real_mlir.verify(done.stdout.decode())


def test_an_unreadable_function_is_copied_and_its_neighbours_are_optimized(tmp_path):
    report = tmp_path / "report.json"
    done = optimize((UNKNOWN_SYNTAX + SLICES).encode(), "--report", report, PATH=str(tmp_path))
    assert done.returncode == 0
    assert b"<stdin>:5:11" in done.stderr and b"complex.re" in done.stderr
    assert done.stdout.decode().startswith(UNKNOWN_SYNTAX.partition("func @second")[0])
    statuses = [row["status"] for row in json.loads(report.read_text())["functions"]]
    assert statuses == ["skipped", "unchanged", "optimized"]


def test_invalid_input_leaves_the_output_file_alone(tmp_path):
    output = tmp_path / "out.mlir"
    output.write_text("as it was")
    done = optimize(SLICES.replace("%a[1]", "%z[1]").encode(), "-o", output)
    assert (done.returncode, done.stdout, output.read_text()) == (1, b"", "as it was")
    assert b"<stdin>:3:29: %z is not defined" in done.stderr and b"Traceback" not in done.stderr


def test_ctrl_c_stops_cleanly(tmp_path):
    """The signal comes while an outside tool runs, which that tool announces through a pipe."""
    started, tool, source = tmp_path / "started", tmp_path / "slow-opt", tmp_path / "in.mlir"
    os.mkfifo(started)
    tool.write_text(f"#!{sys.executable}\nimport time\nopen({str(started)!r}, 'w').close()\ntime.sleep(60)\n")
    tool.chmod(0o755)
    source.write_text(UNKNOWN_SYNTAX)
    command = [*COMMAND, source, "--mlir-opt", tool, "-o", source]
    interruptible = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=interruptible) as child:
        started.read_bytes()
        child.send_signal(signal.SIGINT)
        assert b"Traceback" not in child.communicate()[1]
    assert child.returncode != 0
    assert source.read_text() == UNKNOWN_SYNTAX
    assert sorted(os.listdir(tmp_path)) == ["in.mlir", "slow-opt", "started"]


def test_a_time_limit_of_nothing_still_gives_a_valid_file():
    done = optimize((SLICES + SAMPLES["vectors"]).encode(), "--time-limit", "0")
    assert done.returncode == 0
    assert real_mlir.verify(done.stdout.decode(), "--split-input-file").count("func @") == 6
