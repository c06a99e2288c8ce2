#!/bin/sh
# A mirror is made and brought up to date, through temporary names, with backups and deletions.
set -eu

prepare() {
    mkdir -p from/deep to/stale
    echo new >from/a.txt
    echo older >to/a.txt
    echo hidden >from/deep/private
    echo gone >to/stale/b.txt
    chmod 400 from/deep/private
    ln from/a.txt from/deep/hard
    ln -s ../a.txt from/deep/soft
    find from to -exec touch -h -d '2001-02-03 04:05:06' {} +
}

run() {
    rsync --archive --hard-links --delete --backup --backup-dir ../old from/ to
    test "$(cat to/a.txt old/a.txt | xargs)" = 'new older'
    test -z "$(rsync --archive --checksum --itemize-changes from/ to)"
    rsync --archive missing to || echo "failed with $?"
}

"$1"
