#!/bin/sh
# Ignores, attributes, line ends and a filter, from each place where git looks for them.
set -eu

prepare() {
    mkdir -p ~/.config/git ~/bin
    printf '.env\n*.private\n' >~/.config/git/ignore
    printf '*.loud filter=shout\n*.raw -text\n' >~/.config/git/attributes
    printf '#!/bin/sh\nexec tr a-z A-Z\n' >~/bin/shout
    chmod +x ~/bin/shout
    printf '[user]\nemail = work@example.com\n' >~/at-work
    printf '[user]\nemail = play@example.com\n' >~/at-play
    printf '[core]\nautocrlf = input\n' >~/.config/git/config
    cat >~/.gitconfig <<END
[user]
name = Zoë
email = home@example.com
[includeIf "gitdir:$PWD/"]
path = ~/at-work
[includeIf "gitdir:~/play/"]
path = at-play
[filter "shout"]
clean = $HOME/bin/shout
END
    git init --quiet --initial-branch main
    for name in .env todo.private a.txt b.loud c.raw; do printf 'one\r\n' >"$name"; done
}

run() {
    git add .
    git commit --message Begin
    test "$(git ls-files | xargs)" = 'a.txt b.loud c.raw'
    test "$(git show HEAD:b.loud)" = ONE
    test "$(git log --format=%ae)" = work@example.com
    git ls-files --stage --eol
}

"$1"
