"""Usage: otlp_store.py PORT. Takes OTLP over HTTP, and prints each log record and span."""

import gzip
import importlib
import json
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import ThreadingMixIn
from typing import Any

SERVICES = "opentelemetry.proto.collector"
LOGS = importlib.import_module(f"{SERVICES}.logs.v1.logs_service_pb2")
TRACES = importlib.import_module(f"{SERVICES}.trace.v1.trace_service_pb2")


def flat(*holders: Any) -> dict[str, Any]:
    pairs = (pair for holder in holders for pair in holder.attributes)
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in pairs}


def logs(body: bytes) -> Iterator[dict[str, Any]]:
    for source in LOGS.ExportLogsServiceRequest.FromString(body).resource_logs:
        for scope in source.scope_logs:
            yield from ({"body": it.body.string_value} for it in scope.log_records)


def spans(body: bytes) -> Iterator[dict[str, Any]]:
    for source in TRACES.ExportTraceServiceRequest.FromString(body).resource_spans:
        for span in (span for scope in source.scope_spans for span in scope.spans):
            yield {
                "name": span.name,
                "trace_id": span.trace_id.hex(),
                "parent_span_id": span.parent_span_id.hex(),
                "error": span.status.code == span.status.STATUS_CODE_ERROR,
                "attributes": flat(source.resource, span),
                "events": [flat(event) for event in span.events],
            }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        items = logs(body) if self.path == "/v1/logs" else spans(body)
        sys.stdout.write("".join(f"{json.dumps(item)}\n" for item in items))
        sys.stdout.flush()
        self.send_response(200)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", "0")
        self.end_headers()


class Server(ThreadingMixIn, HTTPServer):
    daemon_threads = True


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1])), Handler)
    print(flush=True)
    server.serve_forever()
