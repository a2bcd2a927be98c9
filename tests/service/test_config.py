import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from driftchain.service.cli.main import app
from driftchain.service.config import ModelConfig, Settings, load_settings
from driftchain.streams.decode.topics import TopicConfig
from driftchain.streams.errors import UserError
from driftchain.streams.kafka.settings import KafkaSettings

PAGE = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text(encoding="utf-8")
TWO_MODELS = '[models.Fraud-EU]\nstep = "1d"\n[models.Fraud-EU.topics.pay]\nid = "no"\n[models.churn]\ntopics = ["a"]\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(toml="", variables=(), **flags):
        for name, value in dict(variables).items():
            monkeypatch.setenv(f"DRIFTCHAIN_{name}", value)
        path = tmp_path / "driftchain.toml"
        path.write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return load_settings(path, **flags)

    return load


def test_with_no_settings_there_is_one_model_on_loopback():
    settings = load_settings(None, step=None, topics=[])
    assert (settings.one_model(), settings.metrics_host) == (("default", ModelConfig()), "127.0.0.1")


def test_flags_beat_variables_which_beat_the_file(load):
    toml = 'metrics_port = 1\n[kafka]\nprefix = "file"\n[models.m]\nstep = "1m"\n'

    def values(settings):
        return settings.metrics_port, settings.kafka.prefix, settings.models["m"].step

    assert values(load(toml)) == (1, "file", "1m")
    assert values(load(toml, {"METRICS_PORT": "2", "KAFKA__PREFIX": "env", "STEP": "2m"})) == (2, "env", "2m")
    assert values(load(toml, metrics_port=0, prefix="flag", step="3m")) == (0, "flag", "3m")


def test_a_variable_can_name_one_model(load):
    variables = {"STEP": "5m", "MODELS__FRAUD_EU__STEP": "2d", "MODELS__CHURN__TOPICS__A__IGNORE": "x, y"}
    models = load(TWO_MODELS, variables).models
    assert (models["Fraud-EU"].step, models["churn"].step) == ("2d", "5m")
    assert models["churn"].topics["a"].ignore == ("x", "y")


def test_the_file_can_be_named_by_a_variable(load, tmp_path):
    load(TWO_MODELS, {"CONFIG": str(tmp_path / "driftchain.toml"), "MODEL": "churn"})
    assert list(load_settings(None).models) == ["churn"]


def test_a_topic_flag_keeps_the_field_map(load):
    topics = load(TWO_MODELS, model="Fraud-EU", topics=["pay", "other"]).one_model()[1].topics
    assert topics == {"pay": TopicConfig(id="no"), "other": TopicConfig()}
    with pytest.raises(UserError, match="--model"):
        load(TWO_MODELS, topics=["pay"])


def test_topic_defaults_lie_under_each_topic(load):
    toml = '[models.m.topic_defaults]\nlabel = "y"\ntime = "t"\n[models.m.topics.a]\ntime = "ts"\n[models.m.topics.b]\n'
    assert load(toml).models["m"].topics == {
        "a": TopicConfig(label="y", time="ts"),
        "b": TopicConfig(label="y", time="t"),
    }


def test_variables_that_kubernetes_and_compose_add_are_passed_over(load):
    links = {
        "SERVICE_HOST": "10.0.0.1",
        "METRICS_PORT": "tcp://10.0.0.1:9464",
        "PORT_9464_TCP_PROTO": "tcp",
        "STEP": "",
    }
    assert load("", links) == load_settings(None) == Settings(models={"default": {}})


def test_a_file_as_windows_saves_it(load):
    assert load("\ufeff" + TWO_MODELS.replace("\n", "\r\n")) == load(TWO_MODELS)
    assert load('log_level = "INFO"\n[models.m]\nstart = "Latest"').models["m"].start == "latest"


@pytest.mark.parametrize(
    ("toml", "variables", "words"),
    [
        ('[models.m]\nlabel-wait = "1d"', {}, r"models\.m\.label-wait: unknown setting \(did you mean label_wait"),
        ('step = "1d"', {}, r"under \[models\.<name>\]"),
        ('[models]\nstep = "1d"', {}, r"under \[models\.<name>\]"),
        ('[kafka]\nbootstrap.servers = "a"', {}, "did you mean bootstrap_servers"),
        ("[models.m]\nstep = 1d", {}, "line 2.*straight quotes"),
        ('[models.m]\nstep = "fast"', {}, "not a length of time"),
        ("[models.m]\nunlabelled_as = 0", {}, "needs label_wait"),
        ('[models."a b"]', {}, "letters, digits"),
        ('[models.m.topics.pay.v1]\nid = "x"', {}, r'topics\."pay\.v1"'),
        ('[models.m.topics.a]\ntime_format = "DD/MM/YYYY"', {}, "strptime"),
        ('[models.m]\ntopics = ["driftchain.m.predictions"]', {}, "writes itself"),
        ("# é".encode("utf-16"), {}, "not UTF-8"),
        ("", {"BOOTSTRAP_SERVER": "a"}, "did you mean DRIFTCHAIN_BOOTSTRAP_SERVERS"),
        ("[models.m]", {"MODELS__N__STEP": "1d"}, "no model"),
    ],
)
def test_a_fault_is_one_line_that_names_it(load, toml, variables, words):
    with pytest.raises(UserError, match=words) as raised:
        load(toml, variables)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("toml", "variables"),
    [
        ('[kafka]\nsasl_pasword = "hunter2"', {}),
        ('[kafka]\nsasl_password = "hunter2"', {}),
        ('[kafka]\nsasl_password = ["hunter2"]', {}),
        ("[kafka]\nsasl_password = hunter2", {}),
        ('[kafka]\nbootstrap_servers = "me:hunter2@host:9092"', {}),
        ('sasl_password = "hunter2"', {}),
        ("", {"SASL_PASS": "hunter2"}),
    ],
)
def test_secrets_stay_out_of_errors(load, toml, variables):
    with pytest.raises(UserError) as raised:
        load(toml, variables)
    assert "hunter2" not in str(raised.value)
    assert raised.value.__cause__ is None


def commands(group, prefix="driftchain"):
    for name, command in group.commands.items():
        yield from (
            commands(command, f"{prefix} {name}") if hasattr(command, "commands") else [(f"{prefix} {name}", command)]
        )


def test_the_page_lists_every_command_and_flag():
    for name, command in commands(typer.main.get_command(app)):
        assert name in PAGE
        for flag in (flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")):
            assert re.search(rf"{flag}(?![\w-])", PAGE), f"{name} {flag}"


def test_the_page_lists_every_setting_with_its_default():
    rows = dict(re.findall(r"^\| `([a-z_]+)` \| ([^|]*) \|", PAGE, re.MULTILINE))
    sections = (Settings, KafkaSettings, ModelConfig, TopicConfig)
    assert rows.keys() == {name for section in sections for name in section.model_fields} - {"kafka", "models"}
    for section in sections:
        for name, field in section.model_fields.items():
            if isinstance(field.default, str | int):
                row = rf"^\| `{name}` \| `{re.escape(str(field.default))}` \|"
                assert re.search(row, PAGE, re.MULTILINE | re.IGNORECASE), name


def test_the_page_has_a_file_that_loads(load):
    assert load(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1], {"SASL_PASSWORD": "x"}).models["fraud"].topics


def test_help_imports_nothing_heavy():
    def heavy_imports(code):
        run = subprocess.run([sys.executable, "-X", "importtime", "-c", code, "--help"], capture_output=True, text=True)
        return run.stdout, set(re.findall(r"\| +(numpy|pydantic|kafka|rich|numba|river)$", run.stderr, re.MULTILINE))

    printed, imported = heavy_imports("from driftchain.service.cli.main import main; main()")
    assert "backtest" in printed
    assert imported == heavy_imports("import typer")[1]  # an old typer imports rich itself
