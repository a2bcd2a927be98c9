import os
import subprocess
import sys

PROGRAM = """
from numba.core.caching import CacheImpl

# Root can write anywhere, so numba is left with its first place to try: NUMBA_CACHE_DIR.
del CacheImpl._locator_classes[1:]

import driftchain.service.engine.engine
from driftchain.service.engine.fingerprints import keys_of
from driftchain.service.cli.compiling import announce_compiling

announce_compiling()
print(len(keys_of([*"abcde"])))
"""


def test_with_no_writable_cache_it_compiles_in_memory_and_says_how_to_keep_one(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {"NUMBA_CACHE_DIR": f"{tmp_path}/file/cache"}
    run = subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | nowhere, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "5\n"), run.stderr
    assert "set NUMBA_CACHE_DIR to a writable folder" in run.stderr
