import os
import subprocess
import sys
from pathlib import Path


def test_the_demo_shows_both_runs_and_the_diff_and_keeps_nothing(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "mcpshield", "demo"], capture_output=True, text=True, cwd=tmp_path
    )
    assert (done.returncode, done.stderr) == (0, "")
    without, guarded, shown = done.stdout.strip().split("\n\n")
    assert without.count("id_rsa") == shown.count("{+") == 2
    assert "id_rsa" not in guarded
    assert "call 4  mcpshield: stopped" in guarded
    assert not Path(os.environ["MCPSHIELD_HOME"]).exists()
