import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from mcpshield import ShieldError
from mcpshield.testing import ScriptedServer, connect, memory_shield, text_of, tool
from mcpshield_otel import Settings, Telemetry

pytestmark = pytest.mark.asyncio
DENY = '[[rules]]\nname = "no-time"\ntool = "*.get_time"\narguments.query = "*"\nverdict = "deny"'


class Seen:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers, self.meters = TracerProvider(), MeterProvider([self.reader])
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))

    async def run(self, policy=DENY, **settings):
        """Two allowed calls and a denied one, inside a span of the application's."""
        plugin = Telemetry(Settings(**settings), tracer_provider=self.tracers, meter_provider=self.meters)
        shield = memory_shield(policy, plugins=[plugin])
        server = ScriptedServer([tool("get_note"), tool("get_time")], results={"get_note": "private result"})
        async with connect(shield, server) as client:
            with self.tracers.get_tracer("app").start_as_current_span("turn"), shield.conversation("c1"):
                for name in ("get_note", "get_note", "get_time"):
                    await client.call_tool(name, {"query": "private argument"})

    def spans(self, name="mcpshield call"):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def points(self, name):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(metric.data.data_points for metric in scope.metrics if metric.name == name)


@pytest.fixture
def seen():
    return Seen()


async def test_each_decision_is_a_span_under_the_callers(seen):
    await seen.run()
    allowed, _, denied = seen.spans()
    assert {span.parent.span_id for span in seen.spans()} == {seen.spans("turn")[0].context.span_id}
    assert allowed.status.status_code is StatusCode.UNSET
    assert denied.status.status_code is StatusCode.ERROR
    expected = {
        "server": "test",
        "name": "get_time",
        "verdict": "deny",
        "rule": "no-time",
        "conversation": "c1",
    }
    assert {key: denied.attributes[f"mcpshield.{key}"] for key in expected} == expected
    assert "mcpshield.reason" not in denied.attributes


async def test_decisions_are_counted_and_calls_timed(seen):
    await seen.run()
    points = seen.points("mcpshield.decisions")
    calls = [point for point in points if point.attributes["mcpshield.kind"] == "call"]
    assert {point.attributes["mcpshield.verdict"]: point.value for point in calls} == {"allow": 2, "deny": 1}
    assert not any("mcpshield.name" in point.attributes for point in points)
    [duration] = seen.points("mcpshield.call.duration")
    assert duration.count == 2


async def test_arguments_and_results_are_never_exported(seen):
    await seen.run(f"audit = {{arguments = true, results = true}}\n{DENY}", reasons=True)
    assert seen.spans()[-1].attributes["mcpshield.reason"]
    exported = "".join(span.to_json() for span in seen.exporter.get_finished_spans())
    exported += seen.reader.get_metrics_data().to_json()
    assert "private argument" not in exported
    assert "private result" not in exported


async def test_allowed_calls_can_be_left_to_the_counter(seen):
    await seen.run(allowed_spans=False)
    assert [span.attributes["mcpshield.verdict"] for span in seen.spans()] == ["deny"]


async def test_audit_mode_is_marked_and_is_no_error(seen):
    await seen.run(f'mode = "audit"\n{DENY}')
    [denied] = [span for span in seen.spans() if span.attributes["mcpshield.verdict"] == "deny"]
    assert denied.attributes["mcpshield.enforced"] is False
    assert denied.status.status_code is StatusCode.UNSET


async def test_the_policy_enables_it_with_no_sdk_set_up(scripted_server):
    async with connect(memory_shield('plugins = ["otel"]'), scripted_server) as client:
        assert text_of(await client.call_tool("get_note", {})) == "ok"
    with pytest.raises(ShieldError, match="nearest is 'reasons'"):
        memory_shield('plugins = ["otel"]\nsettings.otel.reason = true')
