#!/bin/sh
# Only the database is granted. Its rows outlast both kinds of journal, and a writer's death.
set -eu

prepare() {
    sqlite3 notes.db 'create table notes (text)'
}

run() {
    sqlite3 notes.db "insert into notes values ('journal')" \
        "begin; insert into notes values ('undone'); rollback" 'pragma journal_mode = wal'
    sqlite3 notes.db "insert into notes values ('log')" ".shell kill -9 \$PPID" || echo "died with $?"
    test -s notes.db-wal
    sqlite3 notes.db vacuum 'pragma integrity_check' '.backup notes.db.bak'
    test "$(sqlite3 notes.db 'select group_concat(text) from notes')" = journal,log
}

"$1"
