from mcpshield.cli._desk import say, say_json
from mcpshield.cli._options import JsonOption, PolicyOption


def plugins(policy: PolicyOption = None, json: JsonOption = False) -> None:
    """List the installed plugins and stores, those that a policy enables, and the order of the chain.

    Only the plugins that the policy names are loaded.

    Example: mcpshield plugins --policy policy.toml
    """
    from mcpshield.operations.plugins import inventory

    found = inventory(policy)
    if json:
        return say_json(found)
    sections = {
        "Plugins": [
            (it.name, f"{'enabled ' if it.enabled else 'disabled'}  {it.package} {it.version}: {it.summary}")
            for it in found.plugins
        ],
        "Stores": [(f"{it.name}://", f"{it.package} {it.version}") for it in found.stores],
        "Chain": [(hook, " > ".join(names) or "none") for hook, names in found.chain.items()],
    }
    for heading, rows in sections.items():
        say(heading)
        for name, rest in rows or [("none installed", "")]:
            say(f"  {name:<22}{rest}".rstrip())
