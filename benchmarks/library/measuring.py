"""CPU time, and tables in Markdown."""

import time


def timed(function, *arguments, **named):
    """The result, and the CPU seconds that it took."""
    started = time.process_time()
    result = function(*arguments, **named)
    return result, time.process_time() - started


def print_table(header, rows):
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
