"""The service's Prometheus metrics. No label ever holds a user's text."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from features.gate import OUTCOMES

STAGES = ("parse", "factors", "model", "store", "tick_to_forecast")
BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        stages = Histogram("meow_stage_seconds", "Time in each stage", ["stage"], buckets=BUCKETS, registry=registry)
        self.stage = {name: stages.labels(name) for name in STAGES}
        ticks = Counter("meow_ticks", "Ticks posted to this instance, by outcome", ["outcome"], registry=registry)
        self.ticks = [ticks.labels(name) for name in OUTCOMES]
        books = Counter("meow_odd_books", "Accepted ticks with such a book", ["kind"], registry=registry)
        self.crossed, self.locked = books.labels("crossed"), books.labels("locked")
        self.steps = Counter("meow_steps", "Steps computed", registry=registry)
        self.refusals = Counter("meow_refusals", "Requests turned down, by status", ["code"], registry=registry)
        self.store_errors = Counter("meow_store_errors", "Failed calls to the store", registry=registry)
        self.model = Info("meow_model", "The model being served", registry=registry)

    def gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"meow_{name}", description, labels, registry=self.registry)
