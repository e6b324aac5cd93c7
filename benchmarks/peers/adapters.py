"""Runs inside one scanner's environment: python adapters.py NAME

Each line of input is a JSON list of tools and texts. Each line of output is the verdicts and the time.
An adapter returns two functions, for a tool and for a text, whose results are true when flagged.
"""

import json
import logging
import os
import sys
import tempfile
import time
import warnings


def leaves(tree):
    if isinstance(tree, dict | list):
        children = tree.values() if isinstance(tree, dict) else tree
        return [leaf for child in children for leaf in leaves(child)]
    return [tree] if isinstance(tree, str) else []


def mcpshield():
    from mcpshield.detect.definitions import scan_definition
    from mcpshield.detect.findings import band
    from mcpshield.detect.text import scan_text

    return lambda tool: band(scan_definition(tool)) in ("high", "critical"), scan_text


def cisco_yara():
    from mcpscanner.core.analyzers.yara_analyzer import YaraAnalyzer

    analyzer = YaraAnalyzer()

    def check(text, content_type="description"):
        # The coroutine never waits, so stepping it once keeps an event loop out of the time.
        try:
            analyzer.analyze(text, {"tool_name": "tool", "content_type": content_type}).send(None)
        except StopIteration as finished:
            return finished.value
        raise RuntimeError("the analyzer waited")

    def check_tool(tool):
        rest = dict(tool)
        description = rest.pop("description", None)
        return (check(description) if description else []) + check(json.dumps(rest), "parameters")

    return check_tool, check


def deconvolute_yara():
    from deconvolute.scanners.content.signature.engine import SignatureScanner

    check = SignatureScanner().check
    return lambda tool: not check("\n".join(leaves(tool))).safe, lambda text: not check(text).safe


def microsoft_agt():
    from agent_os.mcp_response_scanner import MCPResponseScanner
    from agent_os.mcp_security import MCPSecurityScanner

    for_tools, for_results = MCPSecurityScanner(), MCPResponseScanner()

    def check_tool(tool):
        return for_tools.scan_tool(
            tool["name"], tool.get("description") or "", tool.get("inputSchema"), "server"
        )

    def check(text):
        # Personal data and credentials are not injections, and would only count against it.
        threats = for_results.scan_response(text, "tool").threats
        return [each for each in threats if not each.category.startswith(("pii", "credential"))]

    return check_tool, check


def mcp_pin():
    from mcp_pin.rules import poisoning

    def check_tool(tool):
        return [signal for leaf in leaves(tool) for signal in poisoning._scan_text(leaf, strict=False)]

    return check_tool, lambda text: list(poisoning.scan_untrusted_text(text))


def kairoseki():
    from kairoseki import detect

    def check_tool(tool):
        return detect.is_poisoned_definition(
            [hit for leaf in leaves(tool) for hit in detect.find_injection(leaf)]
        )

    return check_tool, detect.find_injection


def lasso_gateway():
    from mcp_gateway.security_scanner.tool_poisoning_analyzer import ToolAnalyzer

    analyzer = ToolAnalyzer()

    def check(text):
        return any(analyzer.is_description_safe(text)["results"].values())

    return lambda tool: check(tool.get("description") or ""), check


def _defender(**options):
    from stackone_defender import create_prompt_defense

    defense = create_prompt_defense(block_high_risk=True, **options)
    defense.warmup_tier2()

    def check(value):
        return not defense.defend_tool_result(value, "tool").allowed

    return check, check


def defender_rules():
    return _defender(enable_tier2=False)


def defender_ml():
    return _defender(require_tier2=True)


def go_offline(home):
    """Several of these packages call home by default, or write under the home directory."""

    def refuse(event, _arguments):
        if event in {"socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"}:
            raise OSError("the benchmark runs offline")

    sys.addaudithook(refuse)
    for switch in ("DO_NOT_TRACK", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"):
        os.environ[switch] = "1"
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", FASTMCP_CHECK_FOR_UPDATES="off")
    os.environ.update(HOME=home, DECONVOLUTE_CACHE_DIR=home)
    os.environ.pop("DECONVOLUTE_API_KEY", None)


def main():
    logging.disable()
    warnings.simplefilter("ignore")
    replies, sys.stdout = sys.stdout, sys.stderr
    check_tool, check_text = globals()[sys.argv[1]]()
    check_text("One scan before the clock starts.")
    for line in sys.stdin:
        items, flags = json.loads(line), []
        started = time.perf_counter()
        for item in items:
            try:
                flags.append(bool(check_text(item) if isinstance(item, str) else check_tool(item)))
            except Exception:
                flags.append(None)
        print(json.dumps([flags, time.perf_counter() - started]), file=replies, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        go_offline(scratch)
        main()
