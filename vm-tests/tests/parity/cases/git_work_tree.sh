#!/bin/sh
# The project is a linked work tree of a repository elsewhere, whose hook runs.
set -eu

prepare() {
    printf '[user]\nname = Zoë\nemail = zoe@example.com\n' >~/.gitconfig
    cd ../outside
    git init --quiet --initial-branch main
    echo one >a.txt
    git add a.txt
    git commit --quiet --message Begin
    git worktree add --quiet ../project
    mkdir -p .git/hooks
    printf '#!/bin/sh\ntouch hooked\n' >.git/hooks/post-commit
    chmod +x .git/hooks/post-commit
}

run() {
    echo two >a.txt
    git commit --all --message Change
    rm hooked
    git switch --create other main
    git merge project
    git log --oneline --all --decorate
    git ls-files --stage
}

"$1"
