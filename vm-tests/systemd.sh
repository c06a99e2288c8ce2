#!/bin/sh
# Runs once in a guest that has booted systemd: installs the package, and uses it as an operator would.
set -eux
exec >/dev/console 2>&1
finish() {
    journalctl --no-pager -u 'mcpbox*' | tail -n 60
    systemctl poweroff --force --force
}
trap finish EXIT

call() {
    curl --silent --show-error --max-time 120 http://127.0.0.1:8765/mcp \
        -H 'Authorization: Bearer sesame' -H 'Content-Type: application/json' \
        -H 'MCP-Protocol-Version: 2026-07-28' -H 'Mcp-Method: tools/call' -H 'Mcp-Name: read' \
        -d '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read",
            "arguments": {"path": "'"$1"'"}, "_meta": {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {}}}}'
}

eventually() {
    for _ in $(seq 60); do
        if "$@"; then return; fi
        sleep 1
    done
    return 1
}

in_journal() {
    journalctl --output cat _SYSTEMD_UNIT=mcpbox.service "$@" | grep .
}

in_session() {
    systemd-run --quiet --pipe --wait --uid "$1" --property PAMName=login sh -c "$2"
}

# Has a server of this user's run a shell line in a call.
exec_in_session() {
    # shellcheck disable=SC2094 # The input stays open until the answer is there.
    {
        echo '{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}}'
        printf '{"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": %s}\n' \
            '{"name": "exec", "arguments": {"argv": ["sh", "-c", "'"$2"'"]}}'
        eventually grep -q '"id": *2' /tmp/answers >/dev/null
    } | in_session "$1" 'mcpbox exec --policy /opt/lean.toml -- /opt/fixture' | tee /dev/stderr >/tmp/answers
    cat /tmp/answers
    rm /tmp/answers
}

dpkg --install /opt/mcpbox.deb
systemd-analyze verify --man=no mcpbox.service mcpbox-server@notes.service
mkdir -p /srv/notes /etc/mcpbox/servers
echo granted >/srv/notes/a
echo hidden >/srv/b
echo '{"mcpServers": {"notes": {"command": "/opt/fixture", "args": ["/srv/notes"]}}}' >/etc/mcpbox/servers.json
printf 'MCPBOX_LISTEN=127.0.0.1:8765\nMCPBOX_TOKEN=sesame\n' >/etc/mcpbox/servers/notes.env
systemctl enable --now mcpbox.service mcpbox-server@notes.service

call /srv/notes/a | grep granted
call /srv/b | grep 'mcpbox blocked'
eventually in_journal MCPBOX_VERDICT=blocked MCPBOX_TARGET=/srv/b "MCPBOX_UID=$(id -u mcpbox-notes)"
# The default policy has a taint to watch for, which takes the broker's gate.
journalctl --output cat --output-fields MCPBOX_RECORD MCPBOX_TYPE=run_start | grep '"recorder":"ebpf","gate":"broker"'
mcpbox doctor | grep 'yes  ebpf-gate'
mcpbox status | grep 'notes .* ebpf'

echo 'version = "x"' >/etc/mcpbox/baseline.toml
if systemctl reload mcpbox.service; then exit 1; fi
echo 'version = 1' >/etc/mcpbox/baseline.toml
systemctl reload mcpbox.service
eventually in_journal --grep 'reloaded the baseline'

for id in notes.v2 a-name-that-is-too-long-for-a-user; do
    systemctl start "mcpbox-user@$id.service"
    [ "$(/usr/libexec/mcpbox/server-user "$id" id -u)" = "$(stat -c %u "/var/lib/mcpbox-server/$id")" ]
done

# In a login session a run has a cgroup, which holds the whole tree to its limits.
useradd --create-home someone
printf 'version = 1\n[server]\nexec = ["sh"]\nmax_memory = "80MB"\n' >/opt/lean.toml
for user in someone root; do
    in_session "$user" 'mcpbox doctor' | grep 'by a cgroup'
    # shellcheck disable=SC2016
    exec_in_session "$user" 'x=x; while :; do x=$x$x; done' | grep 'max_memory is 80'
    exec_in_session "$user" 'echo modest' | grep -v max_memory | grep modest
done
sed -i /max_memory/d /opt/lean.toml
exec_in_session someone 'f() { f | f; }; f' | grep 'past max_processes'

# An upgrade restarts the daemon, and the same run goes on.
before=$(systemctl show --property MainPID mcpbox.service)
dpkg --install /opt/mcpbox.deb
[ "$(systemctl show --property MainPID mcpbox.service)" != "$before" ]
call /srv/notes/a | grep granted
call /srv/c | grep 'ENOENT\|mcpbox blocked'
eventually in_journal MCPBOX_TARGET=/srv/c
[ "$(in_journal MCPBOX_TYPE=run_start MCPBOX_SERVER=notes | wc -l)" = 1 ]

dpkg --purge mcpbox
if systemctl is-active mcpbox.service mcpbox-server@notes.service; then exit 1; fi
ls /etc/mcpbox/config.toml /var/lib/mcpbox/checkpoints/*/*.jsonl \
    /var/lib/mcpbox-server/notes/.local/state/mcpbox/logs/* /var/lib/mcpbox-server/notes/.local/state/mcpbox/pins/*
set +x
echo 'test result: ok. 1 passed'
echo 'mcpbox-vm: passed'
