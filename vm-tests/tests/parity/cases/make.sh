#!/bin/sh
# A parallel, recursive build, which shares a job server, and a recipe that fails.
set -eu

prepare() {
    cat >Makefile <<'END'
.RECIPEPREFIX = >
.DELETE_ON_ERROR:
all: ; @$(MAKE) --silent --no-print-directory joined
joined: a.out b.out c.out
> @cat $^ | tee $@
%.out: %.in
> @draft=$$(mktemp) && tr a-z A-Z <$< >$$draft && mv $$draft $@
broken:
> echo half >$@ && false
END
    for name in a b c; do echo "$name" >"$name.in"; done
}

run() {
    make --jobs 3
    make --question joined
    make broken || echo "failed with $?"
    test ! -e broken
}

"$1"
