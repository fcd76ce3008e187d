import attrs
import pytest

from tests.peers.associations import MemoryAssociations
from tests.simulation.clips import ClipRenderer
from thumbtrio import Delivery, Specification
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.eligibility import Eligibility
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.observer import Observer
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.policy import WritePolicy
from thumbtrio.pipeline.stores import Stores
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.pipeline.worker import Worker
from thumbtrio.records.associated import AssociatedRecords
from thumbtrio.records.sqlite import open_sqlite_ledger
from thumbtrio.testing.faults import Faults
from thumbtrio.testing.storage import MemoryStorage

ROOT = "https://s.example/c/"
CAT = ROOT + "cat.jpg"
SMALL, LARGE = (f"{ROOT}.thumbs/{n}x{n}/cat.jpg.auto.png" for n in (256, 512))
TEMPLATE = PathTemplate.parse(
    "{resource_path}/.thumbs/{width}x{height}/{resource_filename}.auto.{output_encoding}"
)
LAYOUT = Layout(TEMPLATE, [Variant(Specification(n, n, "png", "fit", "smart")) for n in (256, 512)])
MIRRORED = attrs.evolve(LAYOUT, exclusive=True)


class Rig(Observer):
    """An orchestrator and a worker on fakes, with no broker between: tests pass events by hand."""

    def __init__(self, ledger=None):
        """With no ledger, as on Omniverse."""
        self.storage, self.ledger, self.faults = MemoryStorage(), ledger, Faults()
        self.associations = MemoryAssociations()
        self.renderer = ClipRenderer(seconds=1)
        self.published, self.announced, self.reports, self.changes = [], [], [], []
        self.refusals = {}  # By width.
        storage, wrapped = self.faults.wrap(self.storage), ledger and self.faults.wrap(ledger)
        self.stores = Stores(
            sources=storage,
            outputs=storage,
            records=wrapped or AssociatedRecords(self.faults.wrap(self.associations)),
            ledger=wrapped,
            notify=self._notify,
            announce=self.announced.append,
        )
        self.orchestrator = Orchestrator(
            layout=MIRRORED if ledger else LAYOUT,
            eligibility=Eligibility(TEMPLATE),
            stores=self.stores,
            publisher=self.faults.wrap(self),
        )
        self.use_worker(WritePolicy([ROOT], MIRRORED if ledger else None))

    def use_worker(self, policy, **options):
        self.worker = Worker(
            stores=self.stores, renderer=self.renderer, policy=policy, observer=self, **options
        )

    async def record(self, address=CAT):
        return await (self.ledger or AssociatedRecords(self.associations)).load(address)

    async def _notify(self, change):
        self.changes.append(change)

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
        jobs = [LAYOUT.job(source, variant) for variant in LAYOUT.variants]
        return [attrs.evolve(job, **changes).to_event({}) for job in jobs]


@pytest.fixture
def omniverse():
    return Rig()


@pytest.fixture
async def mirror():
    async with open_sqlite_ledger(None) as ledger:
        yield Rig(ledger)


@pytest.fixture(params=["omniverse", "mirror"])
async def rig(request, omniverse, mirror):
    return mirror if request.param == "mirror" else omniverse
