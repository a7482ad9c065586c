"""A small Hugging Face Hub on the loopback interface, which serves one folder as `owner/tiny`."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

COMMIT = "c0ffee" + "0" * 34


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        if hub.is_down:
            return
        if "/owner/gated/resolve/" in path:
            self._send(403, X_Error_Code="GatedRepo")
        elif "/owner/tiny" not in path and "/owner/gated" not in path:
            self._send(401, X_Error_Code="RepoNotFound")
        elif "/resolve/" in path:
            file = hub.folder / path.rpartition("/")[2]
            hub.downloads += [file.name] if self.command == "GET" else []
            content = file.read_bytes()
            self._send(200, content, ETag=hashlib.sha256(content).hexdigest(), X_Repo_Commit=COMMIT)
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": file.name, "size": file.stat().st_size, "oid": "0" * 40}
                for file in hub.folder.iterdir()
            ]
            self._send(200, json.dumps(entries).encode())
        elif "/revision/" in path and not path.endswith(("/main", COMMIT)):
            self._send(404, X_Error_Code="RevisionNotFound")
        else:
            self._send(200, json.dumps({"id": "owner/tiny", "sha": COMMIT}).encode())

    do_HEAD = do_GET

    def _send(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(content)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve(folder, cache, monkeypatch):
    """Points huggingface_hub at the server, and yields that. Set its `is_down` to cut it off."""
    from huggingface_hub import constants

    with HTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.folder, hub.downloads, hub.is_down = folder, [], False
        address = f"http://127.0.0.1:{hub.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
