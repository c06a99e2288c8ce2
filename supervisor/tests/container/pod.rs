//! The Kubernetes example, under `podman kube play`.

use mcpbox_testkit::{Exit, User, assert_contains, json, wait_until};

use crate::engine::{SHELL, with_podman};

const POD: &str = include_str!("../../../packaging/kubernetes/pod.yaml");

#[test]
fn an_init_container_supplies_mcpbox_to_an_unmodified_image() {
    with_podman(User::Root, |_, podman| {
        let world = &podman.world;
        podman.build(
            "localhost/mcpbox:0.1.0",
            &format!("cp {:?} .", world.mcpbox),
            &[r#"ENTRYPOINT ["/mcpbox"]"#],
        );
        let server =
            format!("{SHELL}; mkdir app; install server.sh app/server; echo hidden > etc/private");
        podman.build("localhost/notes:1", &server, &[]);
        let policy = "  policy.toml: |\n    version = 1\n    extends = 'default'\n    [server]\n    exec = ['/bin']\n";
        let pod = POD.replace("  servers.json: |", &format!("{policy}  servers.json: |"));
        let pod = pod.replace(
            r#""args": ["/data"]"#,
            r#""args": ["/data"], "policy": "/etc/mcpbox/policy.toml""#,
        );
        // Podman 4.3 would start an init container again for ever.
        let pod = pod.replace("  initContainers:", "  restartPolicy: Never\n  initContainers:");
        let secret = world.write("secret", json!({ "token": "c2VzYW1l" }).to_string());
        Exit::of(podman.command(&["secret", "create", "notes-mcpbox"]).arg(secret)).success();
        let file = world.write("pod.yaml", pod);
        Exit::of(podman.command(&["kube", "play", "--network", "slirp4netns"]).arg(file)).success();

        let pid =
            Exit::of(&mut podman.command(&["inspect", "--format={{.State.Pid}}", "notes-server"]))
                .stdout;
        let call = |line: &str| {
            let meta = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
            });
            let params = json!({ "name": "run", "arguments": { "line": line }, "_meta": meta });
            let request =
                json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
            let mut curl = world.command("nsenter");
            curl.args(["--net", "--target", pid.trim(), "curl", "-s", "--oauth2-bearer", "sesame"]);
            let headers = [
                "MCP-Protocol-Version: 2026-07-28",
                "Mcp-Method: tools/call",
                "Mcp-Name: run",
                "Accept: application/json, text/event-stream",
            ];
            curl.args(headers.map(|header| format!("-H{header}")));
            Exit::of(curl.args(["--json", &request.to_string(), "http://127.0.0.1:8765/mcp"]))
                .stdout
        };
        let logs = || Exit::of(&mut podman.command(&["logs", "notes-server"])).stderr;
        wait_until("it listens", || logs().contains("listening on") || pid.trim() == "0");
        assert_contains(
            &(call("echo kept > /data/note; cat /data/note") + &logs()),
            r#""text": "kept""#,
        );
        let refused = call("cat /etc/private");
        assert!(refused.contains("mcpbox blocked") && !refused.contains("hidden"), "{refused}");
    });
}
