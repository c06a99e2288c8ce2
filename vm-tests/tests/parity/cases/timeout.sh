#!/bin/sh
# `timeout` signals a process group of its own, and so ends its command's children and nothing else.
set -eu

prepare() {
    :
}

run() {
    timeout 0.2 sleep 600 || echo "timed out with $?"
    # `cat` ends only when the grandchild has let go of the pipe.
    { timeout 0.2 sh -c 'sleep 600 & wait' || echo "timed out with $?"; } | cat
    timeout --preserve-status --signal HUP 0.2 sleep 600 || echo "ended with $?"
    timeout 600 sh -c 'exit 7' || echo "exited with $?"
}

"$1"
