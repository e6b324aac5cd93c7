"""Other scanners, each installed in its own environment under .peers/ and run offline."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

HOME = Path(__file__).parents[2] / ".peers"
_DEFENDER = ("defender", "stackone-defender[onnx]==0.9.4", "tokenizers==0.23.3")
#: For each adapter, its environment and what to install there.
PEERS = {
    "cisco_yara": ("cisco", "cisco-ai-mcp-scanner==4.8.7"),
    "deconvolute_yara": ("deconvolute", "deconvolute==0.1.5", "yara-python==4.5.4"),
    "microsoft_agt": ("microsoft", "agent-governance-toolkit-core==5.0.0"),
    "mcp_pin": ("mcp-pin", "mcp-pin==0.1.8"),
    "kairoseki": ("kairoseki", "kairoseki==0.2.3"),
    "lasso_gateway": ("lasso", "mcp-gateway==1.2.1", "mcp==1.30.0"),
    "defender_rules": _DEFENDER,
    "defender_ml": _DEFENDER,
}


class Peer:
    """A running adapter. It times itself, so the pipe is not counted."""

    def __init__(self, name: str) -> None:
        python = sys.executable if name == "mcpshield" else install(*PEERS[name])
        command = [python, "-P", str(Path(__file__).with_name("adapters.py")), name]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def scan(self, items: list[Any]) -> tuple[list[bool | None], float]:
        """Whether each tool or text was flagged (`None` if the scanner raised), and the seconds in all."""
        print(json.dumps(items), file=self._process.stdin, flush=True)
        flags, seconds = json.loads(self._process.stdout.readline())
        return flags, seconds

    def close(self) -> None:
        self._process.communicate()


def install(environment: str, *requirements: str) -> str:
    python = HOME / environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    return str(python)
