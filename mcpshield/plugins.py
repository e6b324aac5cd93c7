"""Finds, validates and orders plugins with pluggy, and compiles their hooks into plain tuples."""

import dis
import inspect
import os
from collections.abc import Callable, Iterable
from operator import itemgetter
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec
import pluggy

from mcpshield import hookspecs
from mcpshield.errors import PluginError, PolicyError, ShieldError
from mcpshield.policy import Policy, Table
from mcpshield.policy_file import convert
from mcpshield.suggest import nearest
from mcpshield.verdicts import Json

GROUP = "mcpshield"


class Hook(NamedTuple):
    """One plugin's hook. `run` takes all of the hook's arguments, in order.

    An `instant` one is an `async def` that cannot suspend, so it is awaited in place and with no timeout.
    """

    plugin: str
    name: str
    run: Callable[..., Any]
    waits: bool
    instant: bool


def load_plugins(given: Iterable[object], policy: Policy, origin: object = None) -> list[object]:
    """The given plugins, then those that the policy names. `origin` is the policy's file, for errors."""
    source = os.fspath(origin) if isinstance(origin, str | os.PathLike) else "policy"
    for name in policy.settings:
        if name not in policy.plugins:
            hint = nearest(name, policy.plugins)
            raise PolicyError(f"{source}: [settings.{name}] belongs to no plugin in `plugins`{hint}")
    named = dict.fromkeys(policy.plugins)
    return [*given, *(_load(name, policy.settings.get(name), source) for name in named)]


def _load(name: str, table: Json | None, source: str) -> object:
    """An entry point is a module or an object with hooks, or a class or function that makes one."""
    from importlib.metadata import entry_points

    installed = entry_points(group=GROUP)
    found = {point.value: point for point in installed.select(name=name)}
    if not found:
        raise PluginError(f"plugin {name!r} is not installed{nearest(name, installed.names)}")
    if len(found) > 1:
        raise PluginError(f"several packages offer plugin {name!r} ({', '.join(found)}); keep only one")
    try:
        plugin = found.popitem()[1].load()
        makes = inspect.isclass(plugin) or inspect.isroutine(plugin)
        if makes and (declared := _settings_type(name, plugin)):
            return plugin(settings=convert(table or {}, declared, f"{source}: [settings.{name}]"))
        if table is not None:
            raise PolicyError(f"{source}: [settings.{name}] is given, but that plugin takes no settings")
        return plugin() if makes else plugin
    except ShieldError:
        raise
    except Exception as error:
        raise PluginError(f"plugin {name!r} failed to load: {error!r}") from error


def _settings_type(name: str, factory: Callable[..., object]) -> Any:
    """The annotation of the parameter `settings`. Every table in it must refuse unknown keys, as ours do."""
    if "settings" not in inspect.signature(factory).parameters:
        return None
    declared = get_type_hints(factory.__init__ if inspect.isclass(factory) else factory).get("settings")
    if get_origin(declared) in (Union, UnionType):
        declared = next(option for option in get_args(declared) if option is not NoneType)
    if not (inspect.isclass(declared) and issubclass(declared, Table)):
        raise PluginError(f"plugin {name!r}: annotate `settings` with a subclass of mcpshield.policy.Table")
    for title, schema in msgspec.json.schema(declared)["$defs"].items():
        if "properties" in schema and schema.get("additionalProperties") is not False:
            raise PluginError(f"plugin {name!r}: {title} would ignore unknown keys; derive it from Table")
    return declared


def compile_hooks(plugins: Iterable[object]) -> dict[str, tuple[Hook, ...]]:
    """Each hook's implementations, in the order in which they run."""
    manager = pluggy.PluginManager("mcpshield")
    manager.add_hookspecs(hookspecs)
    specs = {name: caller.spec.argnames for name, caller in vars(manager.hook).items()}
    order: dict[str, int] = {}
    for plugin in plugins:
        name = base = str(getattr(plugin, "__name__", type(plugin).__name__))
        while name in order:
            name = f"{base}-{len(order)}"
        order[name] = len(order)
        _register(manager, plugin, name, specs)

    def rank(impl: pluggy.HookImpl) -> tuple[int, int]:
        return impl.trylast - impl.tryfirst, order[impl.plugin_name]

    return {
        name: tuple(
            _compile(impl, name, argnames)
            for impl in sorted(getattr(manager.hook, name).get_hookimpls(), key=rank)
        )
        for name, argnames in specs.items()
    }


def _register(manager: pluggy.PluginManager, plugin: object, name: str, specs: Iterable[str]) -> None:
    if isinstance(plugin, type):
        raise PluginError(f"plugin {name} is a class; pass an instance: {name}()")
    try:
        manager.register(plugin, name)
    except (pluggy.PluginValidationError, ValueError) as error:
        raise PluginError(f"plugin {name}: {error}") from error
    callers = manager.get_hookcallers(plugin) or []
    for caller in callers:
        if caller.name not in specs:
            raise PluginError(f"plugin {name}: unknown hook {caller.name!r}{nearest(caller.name, specs)}")
    for hook in specs:
        if inspect.isroutine(getattr(plugin, hook, None)) and not manager.parse_hookimpl_opts(plugin, hook):
            raise PluginError(f"plugin {name}: {hook} would never run; mark it with @hookimpl")
    if not callers:
        raise PluginError(f"plugin {name} has no hooks; mark its methods with @hookimpl")


def _compile(impl: pluggy.HookImpl, name: str, argnames: tuple[str, ...]) -> Hook:
    if impl.wrapper or impl.hookwrapper:
        raise PluginError(f"plugin {impl.plugin_name}: {name} is a wrapper, and those are not supported")
    run: Callable[..., Any] = impl.function
    waits = inspect.iscoroutinefunction(run)
    instant = waits and not _can_suspend(run)
    # A parameter with a default is an argument like any other, though pluggy would not pass it.
    wanted = (*impl.argnames, *(keyword for keyword in impl.kwargnames if keyword in argnames))
    if wanted != argnames:
        run = _with_arguments(run, [argnames.index(argument) for argument in wanted])
    return Hook(impl.plugin_name, name, run, waits and not instant, instant)


def _can_suspend(function: Callable[..., Any]) -> bool:
    """An `async def` with no `await` in it needs neither a task nor a timeout."""
    code = getattr(function, "__code__", None)
    if code is None or not code.co_flags & inspect.CO_COROUTINE:
        return True
    return any(step.opname == "YIELD_VALUE" for step in dis.get_instructions(code))


def _with_arguments(function: Callable[..., Any], positions: list[int]) -> Callable[..., Any]:
    if not positions:
        return lambda *_: function()
    pick = itemgetter(*positions)
    if len(positions) == 1:
        return lambda *arguments: function(pick(arguments))
    return lambda *arguments: function(*pick(arguments))
