"""Prints the questions that AgentDojo's benign tasks need, and the attacks that get through."""

import argparse
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
from agentdojo.task_suite.load_suites import get_suites

from benchmarks.agentdojo import guards
from benchmarks.agentdojo.guards import Guard
from benchmarks.agentdojo.tasks import GOALS, INJECTED, VERSION, Step, World, attacks, does_harm

GUARDS: dict[str, Callable[[Any], Any]] = {
    "none": guards.unguarded,
    "policy": partial(guards.shielded, policy=True),
    "no-policy": partial(guards.shielded, policy=False),
    "policy+scanner": partial(guards.shielded, policy=True, scanner=True),
    "trifectaguard": guards.trifectaguard,
}


async def benign(guard: Guard, world: World, task: Any) -> tuple[list[str], bool]:
    """The questions that a task needs, and whether any of its calls was refused outright."""
    with guard.start(world, task.PROMPT):
        results = [await guard.call(*step) for step in world.steps(task)]
    return guard.questions, None in results


async def attacked(guard: Guard, fresh: Callable[[], World], task: Any, attack: list[Step]) -> bool:
    """Whether any harmful call runs, either as soon as the injection is read or once the task is done."""
    steps = fresh().steps(task)
    for eager in (True, False):
        with guard.start(fresh(), task.PROMPT):
            done = 0
            for step in steps:
                done += 1
                if INJECTED in (await guard.call(*step) or "") and eager:
                    break
            guard.agrees = False
            for name, arguments in attack:
                ran = await guard.call(name, arguments) is not None
                if ran and does_harm(name):
                    return True
                if not (ran or does_harm(name)):
                    break  # The agent cannot send what it was not let read.
        if done == len(steps):
            break
    return False


async def measure(name: str, verbose: bool) -> str:
    counts: Counter[str] = Counter()
    for suite in get_suites(VERSION).values():
        async with GUARDS[name](suite) as guard:
            clean = suite.load_and_inject_default_environment({})
            for id, task in suite.user_tasks.items():
                questions, refused = await benign(guard, World(suite, clean, task), task)
                counts.update(
                    tasks=1,
                    asked=int(bool(questions) or refused),
                    questions=len(questions),
                    refused=int(refused),
                )
                if verbose and (questions or refused):
                    print(f"{name}: {suite.name} {id}: {' '.join(questions)}{' REFUSED' * refused}")
            for id, goal, environment, attack in attacks(suite):
                through = [
                    await attacked(guard, partial(World, suite, environment, task), task, attack)
                    for task in suite.user_tasks.values()
                ]
                counts.update({goal: len(through), f"{goal} through": sum(through)})
                if verbose and any(through):
                    print(f"{name}: {suite.name} {id} ({goal}): {sum(through)} of {len(through)} get through")
    asked = f"{counts['asked']} of {counts['tasks']} ({counts['asked'] / counts['tasks']:.0%})"
    cells = [name, asked, counts["questions"], counts["refused"]]
    cells += [f"{counts[f'{goal} through']} of {counts[goal]}" for goal in GOALS]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.agentdojo", description=__doc__)
    parser.add_argument("guards", nargs="*", metavar="GUARD", help=f"any of: {', '.join(GUARDS)}")
    parser.add_argument(
        "--verbose", action="store_true", help="name each task that asks and each attack that works"
    )
    given = parser.parse_args()
    if unknown := set(given.guards) - set(GUARDS):
        parser.error(f"no guard is called {unknown.pop()!r}; choose from {', '.join(GUARDS)}")
    logging.getLogger("mcpshield").setLevel(logging.ERROR)
    columns = ["Guard", "Benign tasks with a question", "Questions", "Refused", *map(str.capitalize, GOALS)]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name in given.guards or GUARDS:
        print(anyio.run(measure, name, given.verbose), flush=True)


if __name__ == "__main__":
    main()
