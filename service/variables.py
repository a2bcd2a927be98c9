"""The `DRIFTCHAIN_*` variables, read by pydantic-settings once a check has found no unknown one."""

import difflib
import os
import re
from collections.abc import Collection
from typing import Any, Final

from pydantic import AliasChoices, Field, create_model

from driftchain.streams.errors import UserError

PREFIX: Final = "DRIFTCHAIN_"
# Kubernetes sets these in every pod that shares a namespace with a Service whose name starts with driftchain.
_SERVICE_LINK = re.compile(r"DRIFTCHAIN_(\w*SERVICE_(HOST|PORT\w*)|\w*PORT_\d+_(TCP|UDP)\w*)=.*|\w*PORT=(tcp|udp)://.*")


def read_variables(names: Collection[str]) -> dict[str, Any]:
    """The text of those settings that have a variable, and under `models` a tree of the variables for one model."""
    spellings = {name: [f"{PREFIX}{each}".upper() for each in _spellings(name)] for name in names}
    given = {
        variable.upper()
        for variable, value in os.environ.items()
        # Compose passes an unset variable on as an empty one.
        if variable.startswith(PREFIX) and value and not _SERVICE_LINK.fullmatch(f"{variable}={value}")
    }
    for variable in sorted(given.difference(*spellings.values())):
        if not variable.startswith(f"{PREFIX}MODELS__"):
            close = difflib.get_close_matches(variable.removeprefix(PREFIX).lower(), names, n=1)
            hint = f" (did you mean {PREFIX}{close[0].upper()}?)" if close else ""
            raise UserError(f"the variable {variable} names no setting{hint}")
    if not given:
        return {}
    from pydantic_settings import BaseSettings, SettingsConfigDict  # which takes a while to import

    class Variables(BaseSettings):
        model_config = SettingsConfigDict(
            env_prefix=PREFIX, env_nested_delimiter="__", env_ignore_empty=True, enable_decoding=False
        )
        models: dict[str, Any] = {}

    fields: dict[str, Any] = {
        name: (str, Field(validation_alias=AliasChoices(*own))) for name, own in spellings.items() if given & set(own)
    }
    return create_model("Given", __base__=Variables, **fields)().model_dump()


def _spellings(name: str) -> list[str]:
    return [
        kafka + each
        for each in ([name, "topic"] if name == "topics" else [name])
        for kafka in ("", "kafka_", "kafka__")
    ]
