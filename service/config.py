"""Settings: flags first, then `DRIFTCHAIN_*` variables, then the TOML file."""

import difflib
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from driftchain.service.engine.config import EngineConfig
from driftchain.service.variables import read_variables
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.decode.topics import TopicConfig, fold_choice
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.settings import KafkaSettings, OwnTopic, Shard

DEFAULT_MODEL: Final = "default"

TopicName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
ModelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,100}$")]
Tree = dict[str, Any]


class ModelConfig(EngineConfig):
    topics: dict[TopicName, TopicConfig] = Field(
        default_factory=dict, description="The input topics: a list of names, or a table for each."
    )
    topic_defaults: TopicConfig = Field(
        default_factory=lambda: TopicConfig.model_validate({}),
        description="Topic settings for all of them, and for files.",
    )
    start: Literal["earliest", "latest"] = Field("earliest", description="Where a new model starts to read.")
    shards: int = Field(1, ge=1, le=64, description="How many owners share the input's partitions, each on a core.")
    standbys: int | None = Field(
        None, ge=0, description="Followers of each shard. If not set: one, and every replica that has `api_port`."
    )
    idle_ticks: bool = Field(True, description="Whether a step also closes when no input comes.")
    answer_key: Literal["stream", "input"] = Field(
        "stream", description="An answer's key: its stream, or its record's."
    )
    answer_format: Literal["json", "avro"] = Field("json", description="`avro` needs `schema_registry`.")
    reject_bytes: bool = Field(False, description="Whether a reject holds the record, which may be personal data.")

    @model_validator(mode="before")
    @classmethod
    def _fill_topics(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "topics" not in given:
            return given
        topics, defaults = _as_tables(given["topics"]), given.get("topic_defaults")
        if isinstance(defaults, dict) and _holds_tables(topics):
            topics = {name: defaults | topic for name, topic in topics.items()}
        return given | {"topics": topics}

    _fold_choices = field_validator("start", "features", "answer_key", "answer_format", mode="before")(fold_choice)

    @property
    def engine(self) -> EngineConfig:
        return EngineConfig(**{name: getattr(self, name) for name in EngineConfig.model_fields})


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    kafka: KafkaSettings = Field(default_factory=lambda: KafkaSettings.model_validate({}))
    models: dict[ModelName, ModelConfig]
    scratch: Path | None = Field(
        None, description="A folder for the waiting events; the system's temporary one if not set."
    )
    metrics_host: str = Field("127.0.0.1", description="The address that /metrics, /healthz and /readyz listen on.")
    metrics_port: int = Field(9464, ge=0, le=65535, description="Their port.")
    api_port: int | None = Field(None, ge=0, le=65535, description="The port for scoring over HTTP; off if not set.")
    api_host: str = Field("127.0.0.1", description="Its address. Any but a loopback address needs `api_token`.")
    api_token: SecretStr | None = Field(None, description="The bearer token that its callers must send.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least that is logged.")
    log_format: Literal["auto", "json", "text"] = Field("auto", description="`auto` is text on a terminal, else JSON.")

    _fold_choices = field_validator("log_level", "log_format", mode="before")(fold_choice)

    @model_validator(mode="after")
    def _check_topics(self) -> Self:
        for name, model in self.models.items():
            written = {self.kafka.topic(shard, kind) for shard in self.shards_of(name) for kind in get_args(OwnTopic)}
            if own := model.topics.keys() & written:
                raise ValueError(f"model {name} cannot read {min(own)}, which it writes itself")
            if model.answer_format == "avro" and not self.kafka.schema_registry:
                raise ValueError(f"model {name} answers in Avro, which needs schema_registry")
        return self

    def shards_of(self, model: str) -> list[Shard]:
        return [Shard(model, number) for number in range(self.models[model].shards)]

    def one_model(self) -> tuple[str, ModelConfig]:
        if len(self.models) > 1:
            raise UserError(f"there are several models ({', '.join(self.models)}); pick one with --model")
        return next(iter(self.models.items()))


_SECTIONS: Final[dict[str, type[BaseModel]]] = {
    "at the top, before any table": Settings,
    "under [kafka]": KafkaSettings,
    "under [models.<name>]": ModelConfig,
    "under [models.<name>.topics.<topic>]": TopicConfig,
}


def read_assignments(assignments: Iterable[str]) -> Tree:
    """Of `--set`. A value is TOML, or else the text as it stands."""
    known, values = {*ModelConfig.model_fields, *TopicConfig.model_fields} - {"topics", "topic_defaults"}, Tree()
    for name, has_value, text in (each.partition("=") for each in assignments):
        if (name := _as_variable(name.strip())) not in known or not has_value:
            close = difflib.get_close_matches(name, known, 1) if has_value else []
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise UserError(f"--set takes KEY=VALUE for a setting of a model or a topic, and not {excerpt(name)}{hint}")
        try:
            values[name] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[name] = text.strip()
    return values


def is_of_topic(name: str, value: Any) -> bool:
    """For a setting that is given with no table around it. A model and a topic each have one called `features`."""
    return name in TopicConfig.model_fields and not (name == "features" and value in ("kernel", "linear"))


def load_settings(path: Path | None, assigned: Tree | None = None, **flags: Any) -> Settings:
    """A flag is named like its setting, and None or empty if not given. `model` picks models from the file.

    What is `assigned` counts even if it is empty.
    """
    bare = {"config", "model", *Settings.model_fields, *KafkaSettings.model_fields, *ModelConfig.model_fields}
    variables = read_variables(bare - {"kafka", "models", "topic_defaults"})
    named = variables.pop("config", None)
    path = path or (Path(named) if named else None)
    tree = _read_toml(path) if path else {}
    flags = {name: value for name, value in flags.items() if value is not None and value not in ([], ())}
    picked = _names(flags.pop("model", None) or variables.get("model", []))
    variables.pop("model", None)

    nested = variables.pop("models", {})
    models = tree["models"] = tree.get("models") or {name: {} for name in picked or nested or [DEFAULT_MODEL]}
    if not _holds_tables(models) or not isinstance(tree.setdefault("kafka", {}), dict):
        raise UserError(f"{path}: write Kafka's settings under [kafka] and a model's under [models.<name>]")
    for name in [*picked, *nested]:
        if name not in models and (name in picked or name not in map(_as_variable, models)):
            raise UserError(f"there is no model {excerpt(name)}; the settings have {', '.join(models)}")
    chosen = {name: models[name] for name in picked or models}
    for name, value in variables.items():
        _apply(tree, chosen, name, value)
    _merge(models, nested)
    for name, value in (flags | (assigned or {})).items():
        _apply(tree, chosen, name, value)
    tree["models"] = chosen
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise UserError(f"{path or 'settings'}: {describe(error)}") from None


def describe(error: ValidationError) -> str:
    """Every fault on one line. Values are left out, since any of them may be a password in the wrong place."""
    faults: dict[str, str] = {}
    for fault in error.errors(include_input=False, include_url=False):
        # The tail of a location may name one branch of a union rather than a key.
        keys = [str(key) for key in fault["loc"] if key not in ("str", "int", "float", "bool", "[key]")]
        if fault["type"] == "extra_forbidden":
            message = f"unknown setting{_suggest(keys[-1])}"
            if len(keys) == 5 and keys[2] == "topics" and message == "unknown setting":
                message += f' (a topic with dots in its name needs quotes: topics."{keys[3]}.{keys[4]}")'
        elif fault["type"] == "string_pattern_mismatch":
            message = "a name is letters, digits, '_' and '-'; a topic's or a prefix may also hold '.'"
        else:
            message = fault["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
        faults.setdefault(".".join(key if key.isprintable() else repr(key) for key in keys), message)
    return "; ".join(f"{where}: {message}" if where else message for where, message in faults.items())


def _suggest(key: str) -> str:
    homes = {name: home for home, section in reversed(_SECTIONS.items()) for name in section.model_fields}
    key = _as_variable(key)
    # TOML reads Kafka's own spelling, bootstrap.servers, as a table named bootstrap.
    close = difflib.get_close_matches(key, homes, n=1, cutoff=0.7) or [n for n in homes if n.startswith(f"{key}_")]
    return f" (did you mean {close[0]}, {homes[close[0]]}?)" if close else ""


def _read_toml(path: Path) -> Tree:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = "; text and durations need straight quotes, as in step = \"1h\", and Windows paths 'single' ones"
        is_about_value = str(error).startswith(("Invalid value", "Expected newline", "Unescaped", "Invalid hex"))
        raise UserError(f"{path} is not valid TOML: {error}{hint if is_about_value else ''}") from None


def _as_variable(key: str) -> str:
    """A variable's name has no dots or dashes, and its letter case means nothing."""
    return re.sub(r"[.-]", "_", key.lower())


def _merge(tree: Tree, overrides: Tree) -> None:
    for name, value in overrides.items():
        key = next((old for old in tree if _as_variable(old) == name), name)
        if isinstance(value, dict):
            below = _as_tables(tree.get(key, {})) if key == "topics" else tree.get(key)
            tree[key] = below if isinstance(below, dict) else {}
            _merge(tree[key], value)
        else:
            tree[key] = _keep_tables(value, tree.get(key)) if key == "topics" else value


def _apply(tree: Tree, models: Tree, name: str, value: object) -> None:
    """Set a setting by its bare name; a model's setting goes to every model."""
    if name in KafkaSettings.model_fields:
        tree["kafka"][name] = value
    elif name in ModelConfig.model_fields:
        if name == "topics" and len(models) > 1:
            raise UserError(f"which model reads the topic? Pick one of {', '.join(models)} with --model")
        for model in models.values():
            _merge(model, {name: value})
    else:
        tree[name] = value


def _keep_tables(names: Any, old: object) -> Tree:
    """Naming a topic again keeps its field map."""
    return {name: old.get(name, {}) if isinstance(old, dict) else {} for name in _names(names)}


def _as_tables(topics: Any) -> Any:
    is_names = isinstance(topics, str) or (isinstance(topics, list) and all(isinstance(t, str) for t in topics))
    return {name: {} for name in _names(topics)} if is_names else topics


def _holds_tables(table: object) -> bool:
    return isinstance(table, dict) and all(isinstance(inner, dict) for inner in table.values())


def _names(listed: str | Iterable[str]) -> list[str]:
    parts = (listed if isinstance(listed, str) else ",".join(listed)).split(",")
    return [part.strip() for part in parts if part.strip()]
