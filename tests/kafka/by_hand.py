"""A model's real worker on the real broker, driven cycle by cycle so that a test chooses where it crashes."""

from contextlib import ExitStack, closing

from driftchain.service.runtime.backfill import LabelsFirst
from driftchain.service.runtime.checkpoints import Checkpoints
from driftchain.service.runtime.formats import Formats
from driftchain.service.runtime.status import ModelStatus
from driftchain.service.runtime.worker import Worker
from driftchain.streams.kafka.cluster import Cluster
from driftchain.streams.kafka.consumer import Consumer
from driftchain.streams.kafka.own_topics import create_own_topics
from driftchain.streams.kafka.producer import write_all
from driftchain.streams.kafka.settings import Shard
from driftchain.streams.state.scratch import own_folder
from tests.harness.real_parts import wait_for
from tests.harness.traffic import answers, largest_difference


class Run(ExitStack):
    """Leaving the `with` is a crash: nothing more is written."""

    def __init__(self, deployment, model="m", relay=None, follower=None):
        super().__init__()
        self._deployment, self._model = deployment, model
        config, self.status = deployment.settings.models[model], ModelStatus(model)
        with ExitStack() as stack:
            cluster = deployment.cluster
            if relay:
                settings = cluster.settings.model_copy(update={"bootstrap_servers": relay.address})
                cluster = stack.enter_context(closing(Cluster(settings)))
            folder = stack.enter_context(own_folder(deployment.settings.scratch, cluster.settings.model_id(model)))
            self.checkpoints = stack.enter_context(closing(Checkpoints(cluster, self.status, folder)))
            if follower:
                with closing(follower):
                    self.engine = self.checkpoints.take_over(follower, config.engine)
            else:
                self.engine = self.checkpoints.restore(config.engine)
            formats = Formats(model, config, cluster.settings)
            precedence = LabelsFirst(config, self.engine, formats.registry)
            consumer = Consumer(cluster, config.topics, self.checkpoints.mark, config.start, precedence)
            self.consumer = stack.enter_context(closing(consumer))
            self.push(stack.pop_all())
        self.status.restored(self.engine, 0)
        self.worker = Worker(model, config, self.engine, self.status, consumer, self.checkpoints, formats)
        self.checkpoints.meanwhile = self.worker.read_ahead

    def until(self, condition, what="the worker"):
        # A failure of the worker must reach the test, so it is kept apart from the retries of `wait_for`.
        for _ in range(2000):
            self.worker.cycle(0.05)
            if condition():
                return
        raise TimeoutError(f"waited for {what}")

    def catch_up(self):
        self.until(lambda: self._deployment.lag(self._model) == 0)

    def feed(self, values, partition=0):
        self._deployment.send(values, self._model, partition)
        self.catch_up()

    def snapshot(self):
        self.checkpoints.hand_over(self.engine)


def assert_same_as_unbroken(deploy, deployment):
    unbroken = deploy({"m": {"idle_ticks": False, "topics": [deployment.input()]}})
    with Run(unbroken) as run:
        run.catch_up()
    assert largest_difference(answers(deployment), answers(unbroken)) <= 1e-6
    ours, theirs = ([(m["kind"], m["step"]) for m in run.read("drift")] for run in (deployment, unbroken))
    assert ours == theirs


def delete_topic(admin, deployment, topic):
    admin.delete_topics([topic])
    wait_for(lambda: not deployment.cluster.topics([topic]), f"{topic} to go")


def rewrite_state(admin, deployment, change):
    """Replace the state topic with what `change` makes of its list of (key, value)."""
    topic = deployment.settings.kafka.topic("m", "state")
    messages = change([(record.key, record.value) for record in deployment.records(topic)])
    delete_topic(admin, deployment, topic)
    create_own_topics(deployment.cluster, Shard("m"))
    write_all(deployment.settings.kafka, deployment.partitions(topic), messages)
