"""How one model's records are read and its answers written, which is where a Schema Registry comes in."""

from collections.abc import Callable, Sequence

from driftchain.service.config import ModelConfig
from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.intake import Intake
from driftchain.streams.kafka.settings import KafkaSettings
from driftchain.streams.records import Record
from driftchain.streams.registry.client import RegistryError, registry_of


class Formats:
    def __init__(self, name: str, config: ModelConfig, kafka: KafkaSettings | None = None) -> None:
        self.registry = registry_of(kafka) if kafka else None
        self.decoders = {topic: Decoder(topic, own, self.registry) for topic, own in config.topics.items()}
        self.written: Callable[[bytes], bytes] | None = None  # turns an answer in JSON into the model's format
        self._register: Callable[[], None] = lambda: None
        if kafka and self.registry and config.answer_format == "avro":
            from driftchain.streams.registry.avro_answers import AvroAnswers

            kept = [field for topic in config.topics.values() for field in topic.keep]
            avro = AvroAnswers(self.registry, kafka.topic(name, "predictions"), kept)
            self.written, self._register = avro.written, avro.register

    def intake(self, records: Sequence[Record]) -> Intake:
        """It takes no record before that can be answered."""
        try:
            self._register()
        except RegistryError as error:
            intake = Intake([], self.decoders)
            intake.waiting_for = str(error)
            return intake
        return Intake(records, self.decoders)
