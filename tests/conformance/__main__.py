"""Runs the official client scenarios through `Shield.wrap`, and through the proxy.

The arguments choose among the routes `wrap`, `proxy` and `bare`, which has no shield.
The tool listens on every interface, so all of this runs in a network namespace that has loopback alone.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
TOOL = HERE / "node_modules/.bin/conformance"
SCENARIOS = {
    "2025-11-25": ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"],
    "2026-07-28": [
        "tools_call",
        "request-metadata",
        "sep-2322-client-request-state",
        "http-standard-headers",
        "http-custom-headers",
        "http-invalid-tool-headers",
        "json-schema-ref-no-deref",
    ],
}


def passes(route: str, version: str, scenario: str) -> bool:
    command = shlex.join([sys.executable, str(HERE / "client.py"), route])
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.run(
            [TOOL, "client", "--command", command, "--scenario", scenario, "--spec-version", version],
            capture_output=True,
            text=True,
            cwd=folder,
            env=os.environ | {"MCPSHIELD_HOME": folder, "DO_NOT_TRACK": "1"},
        )
    output = run.stdout + run.stderr
    tally = re.search(r"Passed: [1-9].*", output)
    passed = run.returncode == 0 and tally is not None
    print(
        f"{'ok' if passed else 'FAILED':6} {route:5} {version} {scenario}: {tally and tally[0]}", flush=True
    )
    if not passed:
        print(output)
    return passed


def main() -> int:
    missing = [name for name in ("unshare", "ip", "node", str(TOOL)) if not shutil.which(name)]
    if missing:
        sys.exit(f"{missing[0]} is missing. This needs Linux and Node 22, and runs by `make conformance`.")
    if subprocess.run(["node", "-e", "process.exit(+(parseInt(process.versions.node) < 22))"]).returncode:
        sys.exit("The conformance tool needs Node 22 or later on the PATH.")
    if sys.argv[1:2] != ["--confined"]:
        again = [sys.executable, __file__, "--confined", *sys.argv[1:]]
        return subprocess.run(["unshare", "--map-root-user", "--net", *again]).returncode
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("The network namespace has more than loopback, so the tool is not started.")
    results = [
        passes(route, version, scenario)
        for route in sys.argv[2:] or ("wrap", "proxy")
        for version, scenarios in SCENARIOS.items()
        for scenario in scenarios
    ]
    print(f"{sum(results)} of {len(results)} scenarios passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
