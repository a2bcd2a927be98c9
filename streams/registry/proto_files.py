"""Makes descriptors of a registry's Protobuf schemas, which come as `.proto` text or as descriptors in base64."""

import base64
import functools
import importlib
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from driftchain.streams.registry.client import RegistryError, Schema

COMPILE_SECONDS = 20
_MAIN = "the-schema.proto"
_FILE_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
# A registry leaves these out of a schema's references. The options matter only in that they must compile.
_CONFLUENT = {
    "confluent/meta.proto": """
        syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        message Meta {
            string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4;
        }
    """
    + "".join(
        f"extend google.protobuf.{kind.title().replace('_', '')}Options {{ Meta {kind}_meta = 1088; }}"
        for kind in ("file", "message", "field", "enum", "enum_value")
    ),
    "confluent/type/decimal.proto": """
        syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
    """,
    "confluent/types/decimal.proto": 'syntax = "proto3"; import public "confluent/type/decimal.proto";',
}


def file_of(schema: Schema) -> tuple[Any, Any]:
    """The schema's own file, in a pool of its own: as it was declared, and as its descriptor."""
    files, texts = dict(_google_files()), {}
    for name, text in (schema.imports | {_MAIN: schema.text}).items():
        if re.fullmatch(r"[A-Za-z0-9+/]+=*", text):
            files[name] = FileDescriptorProto.FromString(base64.b64decode(text))
            files[name].name = name
        elif name not in files:
            texts[name] = text
    if texts or any(name not in files for file in files.values() for name in file.dependency):
        texts = {name: text for name, text in _CONFLUENT.items() if name not in files} | texts
        files |= {file.name: file for file in _compiled(texts, files)}
    pool, added = DescriptorPool(), set()

    def add(name: str) -> None:
        if name not in added:
            added.add(name)
            for each in files[name].dependency:
                add(each)
            pool.Add(files[name])

    add(_MAIN)
    return files[_MAIN], pool.FindFileByName(_MAIN)


@functools.cache
def _google_files() -> dict[str, Any]:
    modules = [
        importlib.import_module(f"{package}.{each.name}")
        for package in ("google.protobuf", "google.type")
        for each in pkgutil.iter_modules(importlib.import_module(package).__path__)
        if each.name.endswith("_pb2")
    ]
    return {each.DESCRIPTOR.name: FileDescriptorProto.FromString(each.DESCRIPTOR.serialized_pb) for each in modules}


def _compiled(texts: dict[str, str], known: dict[str, Any]) -> Any:
    """In a process of its own, which can import nothing but these."""
    if bad := [name for name in texts if not _FILE_NAME.fullmatch(name)]:
        raise ValueError(f"it refers to {bad[0]}, which is no name of a file")
    try:
        with tempfile.TemporaryDirectory(prefix="driftchain-") as folder:
            sources, given, made = (Path(folder, name) for name in ("sources", "given", "made"))
            for name, text in texts.items():
                (sources / name).parent.mkdir(parents=True, exist_ok=True)
                (sources / name).write_text(text, encoding="utf-8")
            given.write_bytes(FileDescriptorSet(file=known.values()).SerializeToString())
            program = "import sys; from grpc_tools.protoc import main; sys.exit(2 * bool(main(sys.argv)))"
            command = [sys.executable, "-P", "-c", program, "-I.", f"--descriptor_set_in={given}", f"-o{made}", *texts]
            done = subprocess.run(command, cwd=sources, capture_output=True, text=True, timeout=COMPILE_SECONDS)
            if done.returncode == 2:
                raise ValueError(done.stderr.strip().splitlines()[0])
            return FileDescriptorSet.FromString(made.read_bytes()).file
    except FileExistsError, IsADirectoryError, NotADirectoryError:
        raise ValueError("the names of its references clash") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RegistryError(f"a Protobuf schema to compile, which needs a temporary folder: {error}") from None
