#!/bin/sh
# Modes, times, links, a FIFO and an odd name come through an archive, and through `cp -a`.
set -eu

prepare() {
    mkdir -p from/deep/empty
    echo text >from/a.txt
    echo hidden >from/deep/private
    echo odd >"from/$(printf 'caf\351 \n')"
    chmod 755 from/a.txt
    chmod 400 from/deep/private
    chmod 2750 from/deep
    ln from/a.txt from/deep/hard
    ln -s ../a.txt from/deep/soft
    ln -s /nowhere from/dangling
    mkfifo from/pipe
    find from -exec touch -h -d '2001-02-03 04:05:06' {} +
}

run() {
    tar --create --sort=name --file all.tar from
    mkdir to
    tar --extract --verbose --preserve-permissions --file all.tar --directory to
    tar --compare --file all.tar --directory to
    tar --extract --file all.tar --directory to from/missing || echo "failed with $?"
    cp -a from copy
}

"$1"
