#!/bin/sh
# Runs in a clean root: installs one kind of package from /mnt, and uses it as a new user would.
set -eu
export HOME=/home/someone PATH=/home/someone/.local/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin
if command -v cc || command -v cargo; then exit 1; fi
ip link set lo up
useradd --create-home someone
as_user() { setpriv --reuid someone --regid someone --clear-groups "$@"; }

case $1 in
binary) install /mnt/binary /usr/local/bin/mcpbox ;;
tarball) tar -xf /mnt/*.tar.gz -C /usr/local --strip-components 1 ;;
deb) dpkg --install /mnt/*.deb ;;
# RPM's own list of packages is empty here, so it would miss /bin/sh.
rpm) rpm --install --nodeps /mnt/*.rpm ;;
uv) as_user /mnt/uv tool install --offline /mnt/*.whl ;;
pipx)
    # It would otherwise download a newer pip.
    as_user python3 -m venv "$HOME/.local/pipx/shared"
    as_user pipx install /mnt/*.whl
    ;;
image)
    tar -xf /mnt/*.oci.tar -C /tmp
    tar -xf "$(find /tmp/blobs -size +1M)" -C /tmp
    /tmp/mcpbox supply /usr/local/bin/mcpbox
    ;;
cargo) install /mnt/cargo/bin/mcpbox /usr/local/bin ;;
esac

project=$HOME/project
as_user mkdir -p "$HOME/.cursor" "$project"
as_user cp -r /mnt/node_modules "$project"
cd "$project"
echo hello | as_user tee note.txt >/dev/null
for config in .cursor/mcp.json .config/mcpbox/servers.json; do
    as_user mkdir -p "$HOME/${config%/*}"
    printf '{"mcpServers": {"fs": {"command": "npx", "args": ["-y", "%s", "%s"]}}}' \
        @modelcontextprotocol/server-filesystem "$project" | as_user tee "$HOME/$config" >/dev/null
done
as_user mcpbox install --verify
grep -q '"exec"' "$HOME/.cursor/mcp.json"
as_user mcpbox call fs__read_text_file --args '{"path": "note.txt"}' | grep -q hello
as_user mcpbox log --json --target "$project/note.txt" | grep -q '"verdict":"allowed"'
