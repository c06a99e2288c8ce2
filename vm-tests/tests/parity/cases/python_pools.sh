#!/bin/sh
# Pools need semaphores in /dev/shm, and a fork server needs a socket in the temporary folder.
set -eu

prepare() {
    cat >pools.py <<'END'
import multiprocessing
import os
import pty
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.shared_memory import SharedMemory

if __name__ == "__main__":
    for method in ["fork", "forkserver"]:
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(method, pool.map(abs, [-1, -2]), flush=True)
    with ProcessPoolExecutor(2) as executor:
        print(list(executor.map(abs, [-3, -4])), flush=True)
    made = SharedMemory(create=True, size=4)
    made.buf[0] = 42
    opened = SharedMemory(made.name)
    print(opened.buf[0], flush=True)
    made.unlink()
    child, terminal = pty.fork()
    if child == 0:
        os.write(os.open("/dev/tty", os.O_WRONLY), b"terminal")
        os._exit(3)
    print(os.read(terminal, 8), os.waitpid(child, 0)[1])
END
}

run() {
    python3 -B pools.py
}

"$1"
