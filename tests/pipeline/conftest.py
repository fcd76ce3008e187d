import attrs
import pytest

from thumbtrio import Delivery, Specification
from thumbtrio.pipeline.eligibility import Eligibility
from thumbtrio.pipeline.layout import Layout, WritePolicy
from thumbtrio.pipeline.observer import Observer
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.stores import Stores
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.pipeline.worker import Worker
from thumbtrio.records.sqlite import open_sqlite_ledger
from thumbtrio.testing.faults import Faults
from thumbtrio.testing.rendering import FakeRenderer
from thumbtrio.testing.storage import MemoryStorage

ROOT = "https://s.example/c/"
CAT = ROOT + "cat.jpg"
SMALL, LARGE = (f"{ROOT}.thumbs/{n}x{n}/cat.jpg.auto.png" for n in (256, 512))
TEMPLATE = PathTemplate.parse(
    "{resource_path}/.thumbs/{width}x{height}/{resource_filename}.auto.{output_encoding}"
)
LAYOUT = Layout(TEMPLATE, [Specification(n, n, "png", "fit", "smart") for n in (256, 512)])


class Rig(Observer):
    """An orchestrator and a worker on fakes, with no broker between: tests pass events by hand."""

    def __init__(self, ledger):
        self.storage, self.ledger, self.faults = MemoryStorage(), ledger, Faults()
        self.renderer = FakeRenderer(seconds=1)
        self.published, self.announced, self.reports = [], [], []
        self.refusals = {}  # By width.
        storage, records = self.faults.wrap(self.storage), self.faults.wrap(ledger)
        self.stores = Stores(
            sources=storage,
            outputs=storage,
            associations=records,
            ledger=records,
            announce=self.announced.append,
        )
        self.orchestrator = Orchestrator(
            layout=LAYOUT,
            eligibility=Eligibility(TEMPLATE),
            stores=self.stores,
            publisher=self.faults.wrap(self),
        )
        self.use_worker(WritePolicy([ROOT]))

    def use_worker(self, write_policy, **options):
        self.worker = Worker(
            stores=self.stores,
            renderer=self.renderer,
            write_policy=write_policy,
            observer=self,
            **options,
        )

    def job_ended(self, report):
        self.reports.append(report)

    async def publish(self, events, *, together):
        errors = [self.refusals.get(event.message["specification"]["width"]) for event in events]
        self.published += [event for event, error in zip(events, errors, strict=True) if not error]
        return errors

    async def orchestrate(self, *events):
        return await self.orchestrator.handle(Delivery(1, events))

    async def work(self, *events):
        return await self.worker.handle(Delivery(1, events))

    def upload(self, data=b"cat", address=CAT, **changes):
        """Store a source, and return its generate events."""
        source = self.storage.put(address, data)
        jobs = [LAYOUT.job(source, specification) for specification in LAYOUT.specifications]
        return [attrs.evolve(job, **changes).to_event({}) for job in jobs]


@pytest.fixture
async def rig():
    async with open_sqlite_ledger(None) as ledger:
        yield Rig(ledger)
