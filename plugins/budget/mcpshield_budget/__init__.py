"""Caps on calls and cost per conversation."""

from collections import Counter
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta, field

from mcpshield import Verdict, deny, hookimpl
from mcpshield.messages import Call
from mcpshield.policy import Table

Amount = Annotated[float, Meta(ge=0)]


class Settings(Table, frozen=True):
    """`[settings.budget]`. `prices` are by glob over "server.tool", and the first match applies."""

    calls: Annotated[int, Meta(ge=0)] | None = None
    cost: Amount | None = None
    prices: dict[str, Amount] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.calls is None and self.cost is None:
            raise ValueError("set `calls`, `cost` or both")
        if (self.cost is None) == bool(self.prices):
            raise ValueError("`cost` and `prices` need each other")


class Budget:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @hookimpl
    def check_call(self, call: Call) -> Verdict | None:
        if "paid" in call.state:  # A call is judged again after an approval or a rewrite.
            return None
        caps, spent = self.settings, call.conversation.state.setdefault(self, Counter())
        name = f"{call.server.name}.{call.name}"
        price = next((price for glob, price in caps.prices.items() if fnmatchcase(name, glob)), 0)
        bill = {"calls": 1, "cost": Decimal(str(price))}
        for what, cap in [("calls", caps.calls), ("cost", caps.cost)]:
            if cap is not None and spent[what] + bill[what] > Decimal(str(cap)):
                return deny(f"the conversation would pass its cap of {what} = {cap}", rule=f"budget-{what}")
        # Paying first keeps concurrent calls inside the cap. A call that is not sent is refunded.
        spent.update(bill)
        call.if_unsent(lambda: spent.subtract(bill))
        call.state["paid"] = True
        return None
