"""kafka-python's private names: all in one module, and only on the library that they were checked against."""

import ast
import inspect
import re
import zlib
from pathlib import Path
from pkgutil import resolve_name

import pytest

from driftchain.streams.kafka import internals

# Each class that we reach into: the names that we use, and a checksum of its source when they were last checked.
REACHED = {
    "admin.client:KafkaAdminClient": ("_client _manager", 0xEBE76CB8),
    "consumer.group:KafkaConsumer": ("_client _coordinator _fetcher _manager _subscription", 0x5F11D539),
    "consumer.fetcher:Fetcher.PartitionRecords": ("_contains_abort_marker", 0x0C542631),
    "net.compat:KafkaNetClient": ("_manager", 0x5C6E506F),
    "net.manager:KafkaConnectionManager": ("_build_transport _net", 0xB1ACD741),
    "net.transport:KafkaTCPTransport": ("_sock _sock_recv", 0x6FCC695A),
    "producer.future:FutureProduceResult": ("_latch", 0xD2BC6A9A),
    "producer.kafka:KafkaProducer": (
        "_accumulator _closed _sender _transaction_manager _unregister_cleanup",
        0x11AD0C02,
    ),
    "producer.record_accumulator:RecordAccumulator": ("_batches _incomplete _tp_lock", 0x15F3882C),
    "producer.sender:Sender": ("_can_split _client", 0xD3B17E2C),
    "producer.transaction_manager:TransactionManager": (
        "_lock _pending_requests _restart_epoch_bump_without_producer_id",
        0x540D6DA4,
    ),
    "producer.transaction_manager:TransactionalRequestResult": ("_latch", 0x7294E58F),
    "record.default_records:DefaultRecordBatch": ("_buffer _pos", 0xED3DF8DD),
    "record.default_records:DefaultRecordBatchBuilder": (
        "_buffer _first_timestamp _last_offset _max_timestamp _num_records",
        0x6EC9F7B1,
    ),
    "record.memory_records:MemoryRecordsBuilder": ("_builder", 0x5E64CD19),
}


def private_names(path):
    """Those that a module uses on any object but `self`."""
    return {
        node.attr
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr) and ast.unparse(node.value) != "self"
    }


def test_no_other_module_uses_a_private_name():
    others = set(Path(internals.__file__).parent.glob("*.py")) - {Path(internals.__file__)}
    assert others and not {(path.name, name) for path in others for name in private_names(path) - {"_replace"}}


def test_every_name_in_use_is_listed_here():
    assert private_names(Path(internals.__file__)) == {name for names, _ in REACHED.values() for name in names.split()}


@pytest.mark.parametrize("owner", REACHED)
def test_a_class_that_we_reach_into_is_as_it_was(owner):
    source, (names, checksum) = inspect.getsource(resolve_name(f"kafka.{owner}")), REACHED[owner]
    assert [name for name in names.split() if not re.search(rf"(self\.|def ){name}\b", source)] == []
    assert zlib.crc32(source.encode()) == checksum, f"check how we use {names}, and run the fault benchmark"
