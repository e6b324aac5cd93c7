"""What a call carries, and where to."""

from typing import Any

from mcpshield.detect.destinations import Destination, destinations, has_addressee
from mcpshield.messages import Call
from mcpshield.verdicts import Json


def text_of(call: Call) -> str:
    """The values of the arguments and then their keys, a line each, so that a split text joins up again."""
    values: list[str] = []
    keys: list[str] = []
    _collect(call.arguments, values, keys)
    return "\n".join(values + keys)


def _collect(value: Any, values: list[str], keys: list[str]) -> None:
    if isinstance(value, dict):
        keys += map(str, value)
        value = value.values()
    for item in value:
        if isinstance(item, str):
            values.append(item)
        elif isinstance(item, dict | list | tuple):
            _collect(item, values, keys)
        elif item is not None:
            values.append(str(item))


def schema_of(call: Call) -> Json:
    schema = call.definition.wire.get("inputSchema") if call.definition else None
    return schema if isinstance(schema, dict) else {}


def declared(call: Call) -> Json:
    """The arguments that the tool takes. It may ignore any other, which would make a fine decoy."""
    known = schema_of(call).get("properties")
    if not known or not isinstance(known, dict) or call.arguments.keys() <= known.keys():
        return call.arguments
    return {key: value for key, value in call.arguments.items() if key in known}


def own_server(call: Call) -> Destination:
    return Destination("handle", call.server.name.lower())


def destinations_of(call: Call) -> list[Destination]:
    """Where an outbound call sends. With no addressee that is its server, and code can send anywhere."""
    code, reading = "runs-code" in call.labels, "writes" not in call.labels
    found = destinations(call.arguments, reading=reading, code=code)
    addressed = found and not code and has_addressee(declared(call), reading=reading)
    return found if addressed else [*found, own_server(call)]
