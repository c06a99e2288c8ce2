#!/bin/sh
# Global hooks refuse one commit and sign off another. One is a link into a folder of dotfiles.
set -eu

prepare() {
    mkdir ~/hooks ~/dotfiles
    printf '[user]\nname = Zoë\nemail = zoe@example.com\n[core]\nhooksPath = ~/hooks\n' >~/.gitconfig
    printf '#!/bin/sh\n! git diff --cached | grep UNFINISHED\n' >~/hooks/pre-commit
    cat >~/dotfiles/commit-msg <<'END'
#!/bin/sh
printf '\nChecked-by: the hook\n' >>"$1"
END
    chmod +x ~/hooks/pre-commit ~/dotfiles/commit-msg
    ln -s ../dotfiles/commit-msg ~/hooks
    git init --quiet --initial-branch main
}

run() {
    echo UNFINISHED >a.txt
    git add a.txt
    git commit --message Early || echo "refused with $?"
    echo finished >a.txt
    git commit --all --message Begin
    test "$(git rev-list --count HEAD)" = 1
    git log | grep Checked-by
}

"$1"
