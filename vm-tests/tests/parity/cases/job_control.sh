#!/bin/sh
# A shell's jobs have groups of their own, which it stops, continues and ends one by one.
set -eu

prepare() {
    cat >jobs.bash <<'END'
set -m
sleep 600 &
first=$!
sleep 600 &
second=$!
kill -0 -- "-$first" && echo "the first job leads a group"
kill -STOP %1
until jobs -sp >stopped && test -s stopped; do sleep 0.01; done
rm stopped
echo "it has stopped"
bg %1
kill -KILL %1
while kill -0 "$first"; do sleep 0.01; done
kill -0 %2 && echo "the second job lives"
kill -KILL -- "-$second"
wait "$second"
echo "ended with $?"
END
}

run() {
    # The shell's own reports name process IDs, and come when they will.
    bash jobs.bash 2>/dev/null | tee said
    grep -q 'second job lives' said
}

"$1"
