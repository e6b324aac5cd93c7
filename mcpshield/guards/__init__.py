"""The built-in plugins. They run after all others, so that they judge the final value."""

from collections.abc import Callable, Sequence

from mcpshield.guards import locking, scrubbing, skills
from mcpshield.guards.arguments import Arguments
from mcpshield.guards.audit import Audit
from mcpshield.guards.behaviour import Behaviour
from mcpshield.guards.binding import Binding
from mcpshield.guards.flows import Flows
from mcpshield.guards.labelling import Labelling
from mcpshield.guards.pinning import Pinning
from mcpshield.guards.rules import Rules
from mcpshield.guards.sanitising import Sanitising
from mcpshield.guards.scanning import Scanning
from mcpshield.messages import Event
from mcpshield.policy import Policy


def built_in(policy: Policy, write: Callable[[Event], None], own_paths: Sequence[str]) -> list[object]:
    rules = Rules(policy)
    return [
        *locking.guards(policy),
        *(Binding(), Scanning(), Pinning(), Labelling()),
        *skills.guards(policy),
        *scrubbing.guards(policy),
        *(Behaviour(), Arguments(own_paths), rules, Sanitising(rules), Flows()),
        Audit(write),
    ]
