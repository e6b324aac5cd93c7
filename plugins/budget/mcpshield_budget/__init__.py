"""Caps on calls and cost per conversation."""

from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta

from mcpshield import Verdict, deny, hookimpl
from mcpshield.messages import Call
from mcpshield.policy import Table

Amount = Annotated[float, Meta(ge=0)]


class Settings(Table, frozen=True):
    """`[settings.budget]`. `prices` are by glob over "server.tool", and the first match applies."""

    calls: Annotated[int, Meta(ge=0)] | None = None
    cost: Amount | None = None
    prices: dict[str, Amount] = {}

    def __post_init__(self) -> None:
        if self.calls is None and self.cost is None:
            raise ValueError("set `calls`, `cost` or both")
        if (self.cost is None) == bool(self.prices):
            raise ValueError("`cost` and `prices` need each other")


@dataclass
class Spent:
    calls: int = 0
    cost: Decimal = Decimal()


class Budget:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @hookimpl
    def check_call(self, call: Call) -> Verdict | None:
        if call.state.get("paid"):  # A call is judged again after an approval or a rewrite.
            return None
        caps, spent = self.settings, call.conversation.state.setdefault(self, Spent())
        name = f"{call.server.name}.{call.name}"
        price = next((price for glob, price in caps.prices.items() if fnmatchcase(name, glob)), 0)
        cost = spent.cost + Decimal(str(price))
        if caps.calls is not None and spent.calls >= caps.calls:
            return deny(f"the conversation has made its {caps.calls} calls", rule="budget-calls")
        if caps.cost is not None and cost > Decimal(str(caps.cost)):
            return deny(f"the conversation would cost {cost}, past {caps.cost}", rule="budget-cost")
        # Paying now, and not when the result comes, keeps concurrent calls inside the cap.
        spent.calls, spent.cost, call.state["paid"] = spent.calls + 1, cost, True
        return None
