"""OpenTelemetry spans and metrics for a shield's decisions. The application sets up the SDK and exporter."""

import time

from opentelemetry import metrics, trace

from mcpshield import hookimpl
from mcpshield.messages import Call, Event
from mcpshield.policy import Table

_SECONDS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300)


class Settings(Table, frozen=True):
    """`[settings.otel]`. A reason can quote a server or name a destination, so it is left out by default."""

    allowed_spans: bool = True
    reasons: bool = False


class Telemetry:
    """Uses the global providers, unless it is given others."""

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._settings = settings or Settings()
        self._tracer = trace.get_tracer("mcpshield", tracer_provider=tracer_provider)
        meter = metrics.get_meter("mcpshield", meter_provider=meter_provider)
        self._decisions = meter.create_counter("mcpshield.decisions", "{decision}", "Decisions made.")
        self._duration = meter.create_histogram(
            "mcpshield.call.duration",
            "s",
            "From a call's last check to its result.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )

    @hookimpl
    def record(self, event: Event) -> None:
        # Servers choose names, so names go on spans only: in a metric they would have no bound.
        counted = _attributes(kind=event.kind, server=event.server, verdict=event.verdict, rule=event.rule)
        if enforced := (event.detail or {}).get("enforced") is not False:
            self._decisions.add(1, counted)
        else:
            self._decisions.add(1, counted := counted | {"mcpshield.enforced": False})
        if event.verdict == "allow" and not self._settings.allowed_spans:
            return
        attributes = counted | _attributes(
            name=event.name,
            conversation=event.conversation,
            request=event.request,
            fingerprint=event.fingerprint,
            reason=event.reason if self._settings.reasons else "",
        )
        span = self._tracer.start_span(f"mcpshield {event.kind}", attributes=attributes)
        if event.verdict == "deny" and enforced:
            span.set_status(trace.StatusCode.ERROR, event.rule)
        span.end()

    @hookimpl
    def check_call(self, call: Call) -> None:
        call.state["start"] = time.perf_counter()

    @hookimpl
    def check_result(self, call: Call) -> None:
        if start := call.state.pop("start", None):
            attributes = _attributes(server=call.server.name, method=call.method)
            self._duration.record(time.perf_counter() - start, attributes)


def _attributes(**values: str) -> dict[str, str | bool]:
    return {f"mcpshield.{key}": value for key, value in values.items() if value}
