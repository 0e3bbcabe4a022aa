"""Tests that concurrent processes share one compilation."""

import subprocess
import sys

SCRIPT = """
import sys
from numba import njit
from messor.core.disk_cache import enable_disk_cache

@enable_disk_cache
@njit
def double(value):
    return 2 * value

print("ready", flush=True)
sys.stdin.readline()
print(double(21), len(double.stats.cache_misses))
"""


def test_only_one_of_two_concurrent_processes_compiles(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) for _ in range(2)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()
    assert sorted(process.communicate()[0] for process in processes) == ["42 0\n", "42 1\n"]
