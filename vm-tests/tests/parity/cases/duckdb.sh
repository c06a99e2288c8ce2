#!/bin/sh
# Only the database is granted. It is sized as bare, and leaves committed rows in its log.
set -eu

prepare() {
    :
}

run() {
    duckdb -csv notes.duckdb "pragma disable_checkpoint_on_shutdown;
        create table notes as from range(100);
        select current_setting('threads'), current_setting('memory_limit')"
    test -s notes.duckdb.wal
    duckdb -csv notes.duckdb 'pragma disable_checkpoint_on_shutdown; select sum(range) from notes' |
        grep 4950
}

"$1"
