"""Streams live images over HTTP as Motion JPEG, to a browser or to a program that reads IP cameras."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from messor.hardware.vision.video_reader import Image, encode_jpeg

STREAM_PATH = "stream.mjpg"
_PAGE = (
    '<!doctype html><title>Messor</title><body style="margin:0;background:#111">'
    f'<img src="{STREAM_PATH}" alt="The arena" style="width:100vw;height:99vh;object-fit:contain">'
)
_PATH_TOKEN_BYTES = 9
_SOCKET_TIMEOUT_S = 10
_SHUTDOWN_POLL_INTERVAL_S = 0.05


@contextmanager
def serve_mjpeg(get_image: Callable[[], Image | None], rate_hz: float) -> Iterator[str]:
    """Serve a page that shows a stream, and yield its URL. The stream is at that URL plus STREAM_PATH.

    `get_image` is called up to `rate_hz` times a second for each connected client; None skips a frame.
    The server listens on loopback, under a random path that other users of the host cannot guess.
    """
    page_path = f"/{secrets.token_urlsafe(_PATH_TOKEN_BYTES)}/"
    stop_requested = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        timeout = _SOCKET_TIMEOUT_S

        def do_GET(self) -> None:
            with suppress(OSError):  # the client has disconnected
                if self.path == page_path:
                    self._send_headers("text/html")
                    self.wfile.write(_PAGE.encode())
                elif self.path == page_path + STREAM_PATH:
                    self._send_headers("multipart/x-mixed-replace; boundary=frame")
                    self._stream_frames()
                else:
                    self.send_error(HTTPStatus.NOT_FOUND)

        def log_message(self, *_: object) -> None:
            """Suppress the request log, which would go to stderr."""

        def _send_headers(self, content_type: str) -> None:
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", content_type)
            self.end_headers()

        def _stream_frames(self) -> None:
            next_frame_s = time.monotonic()
            while not stop_requested.wait(next_frame_s - time.monotonic()):
                next_frame_s = max(next_frame_s + 1 / rate_hz, time.monotonic())
                if (image := get_image()) is not None:
                    jpeg = encode_jpeg(image)
                    header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(header.encode() + jpeg + b"\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(_SHUTDOWN_POLL_INTERVAL_S,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{page_path}"
        finally:
            stop_requested.set()
            server.shutdown()
