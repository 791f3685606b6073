"""Prints how long a warm Ray takes to run one task with each NUMBER=WHEEL in its runtime_env."""

import importlib
import sys
import time

import ray


def _number() -> int:
    return int(importlib.import_module("tiny").NUMBER)


def main() -> None:
    ray.init(include_dashboard=False, log_to_driver=False, logging_level="ERROR")
    ray.get(ray.remote(lambda: None).remote())
    seconds = []
    for number, _, wheel in (argument.partition("=") for argument in sys.argv[1:]):
        started = time.perf_counter()
        found = ray.get(ray.remote(runtime_env={"pip": [wheel]})(_number).remote())
        seconds.append(time.perf_counter() - started)
        if found != int(number):
            raise AssertionError(f"expected {number}, but the task gave {found}")
    ray.shutdown()
    print(*seconds)


if __name__ == "__main__":
    main()
