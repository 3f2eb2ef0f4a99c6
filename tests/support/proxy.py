"""A CONNECT proxy on loopback that keeps every byte it carries, and TLS for the servers behind it."""

import select
import socket
import ssl
import subprocess
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer


class _Tunnel(BaseRequestHandler):
    def handle(self):
        head = b""
        while b"\r\n\r\n" not in head and (piece := self.request.recv(65536)):
            head += piece
        self.server.heads.append(head.decode())
        self.server.carried.extend(head)
        method, target, _ = head.split(b" ", 2)
        if method != b"CONNECT" or self.server.refusal:
            self.request.sendall(
                b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % (self.server.refusal or 502)
            )
            return
        with socket.create_connection(("127.0.0.1", int(target.rpartition(b":")[2]))) as upstream:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.request: upstream, upstream: self.request}
            while piece := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                self.server.carried.extend(piece)
                other[ready].sendall(piece)


class ConnectProxy(ThreadingTCPServer):
    """Whatever host a client names, the tunnel goes to that port on loopback."""

    daemon_threads = True

    def __init__(self, refusal=None):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.refusal = refusal
        self.heads, self.carried = [], bytearray()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def handle_error(self, *_):
        """Clients hang up when they are done."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def server_context(folder):
    """For 127.0.0.1. Its certificate is folder/cert."""
    making = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*making.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert", folder / "key")
    return context
