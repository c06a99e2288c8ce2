# An unmodified server's image behind `mcpbox serve --http`, under the restricted pod security profile.
# Push mcpbox's image to a registry of yours, and name it and your server's image below.
apiVersion: v1
kind: ConfigMap
metadata:
  name: notes-mcpbox
data:
  # The command is the image's own entry point.
  servers.json: |
    {"mcpServers": {"notes": {"command": "/app/server", "args": ["/data"]}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: notes
spec:
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    runAsGroup: 65534
    fsGroup: 65534
    seccompProfile:
      type: RuntimeDefault
  initContainers:
    - name: supply
      image: localhost/mcpbox:0.1.0
      args: [supply, /opt/mcpbox/mcpbox]
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - { name: program, mountPath: /opt/mcpbox }
  containers:
    - name: server
      image: localhost/notes:1
      command: [/opt/mcpbox/mcpbox, serve, --server, notes, --http, "0.0.0.0:8765"]
      env:
        - { name: HOME, value: /state }
        # kubectl create secret generic notes-mcpbox --from-literal token=A-LONG-RANDOM-WORD
        - name: MCPBOX_TOKEN
          valueFrom:
            secretKeyRef: { name: notes-mcpbox, key: token }
      ports:
        - containerPort: 8765
      resources:
        limits:
          memory: 512Mi
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - { name: program, mountPath: /opt/mcpbox, readOnly: true }
        - { name: settings, mountPath: /etc/mcpbox, readOnly: true }
        - { name: state, mountPath: /state }
        - { name: data, mountPath: /data }
  volumes:
    - { name: program, emptyDir: {} }
    - { name: settings, configMap: { name: notes-mcpbox } }
    # Logs and pins. A persistent volume keeps them past the pod.
    - { name: state, emptyDir: {} }
    - { name: data, emptyDir: {} }
