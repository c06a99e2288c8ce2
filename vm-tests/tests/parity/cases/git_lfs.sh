#!/bin/sh
# A large file is committed as a pointer, and checked out whole.
set -eu

prepare() {
    printf '[user]\nname = Zoë\nemail = zoe@example.com\n' >~/.gitconfig
    git init --quiet --initial-branch main
    # `git lfs install` writes these in a random order.
    git config --global filter.lfs.process 'git-lfs filter-process'
    git config --global filter.lfs.required true
    git lfs update
    git lfs track '*.bin'
    seq 5000 >large.bin
}

run() {
    git add .
    git commit --message Begin
    git show HEAD:large.bin | grep '^oid sha256:'
    rm large.bin
    git checkout large.bin
    test "$(wc -l <large.bin)" = 5000
}

"$1"
