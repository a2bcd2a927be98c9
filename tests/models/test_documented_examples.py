import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest


def test_the_examples_in_the_manual_run():
    page = (Path(__file__).parents[2] / "docs/reference/library.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


@pytest.mark.parametrize("module", ["models.estimators.svccvm", "models.estimators.tpmsvm", "service.classifier"])
def test_the_examples_in_docstrings_run(module):
    failed, attempted = doctest.testmod(import_module(f"driftchain.{module}"))
    assert attempted
    assert not failed
