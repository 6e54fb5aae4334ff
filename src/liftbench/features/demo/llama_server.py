"""The child process of `serve`: llama.cpp's server, alive for as long as stdin is open.

It reads its key from the first line of stdin, and prints its address when it is ready.
"""

import os
import sys
import threading
from pathlib import Path

CONTEXT_TOKENS = 8192  # All that the model was trained for.
PROMPT_CACHE_MIB = 256


def main(model: str) -> None:
    key = sys.stdin.readline().strip()
    if not key:
        return
    # Watching starts before the model loads, since the parent may die during that too.
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()

    # Only the address may reach the parent's pipe: nobody drains it afterwards.
    parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    # OpenMP reads this as it loads. By default its idle threads spin, starving the busy ones.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = model
    params.chat_template = Path(__file__).with_name("chat.jinja").read_text(encoding="utf-8")
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    # Without a key, any web page open on this machine could use the server.
    params.api_keys = [key]
    params.ui = False
    params.n_ctx = CONTEXT_TOKENS
    params.n_gpu_layers = 0
    # Requests queue. On a CPU that is no slower than a batch, and each arm's examples are
    # processed once and then come from the prompt cache.
    params.n_parallel = 1
    params.cache_ram_mib = PROMPT_CACHE_MIB
    for cpu in (params.cpuparams, params.cpuparams_batch):
        cpu.n_threads = _threads()
        cpu.poll = 0

    server = xllamacpp.Server(params)
    with parent:
        print(server.listening_address, file=parent)
    watcher.join()


def _threads() -> int:
    """Half the cores: the threads move in lockstep, so one that shares a core stalls them all."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(4, cores // 2))


def _exit_with_parent() -> None:
    while os.read(0, 1024):
        pass
    # There is nothing to save, and an orderly shutdown would wait for open requests.
    os._exit(0)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Exception as error:
        # A traceback would push llama.cpp's reason out of the log's tail, which the user sees.
        sys.exit(f"{type(error).__name__}: {error}")
