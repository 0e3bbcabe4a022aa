"""Live cameras, tested with an MJPEG stream on loopback or with a mock device."""

import itertools
import time
import urllib.error
import urllib.request
from contextlib import closing
from unittest import mock

import cv2
import numpy as np
import pytest
from support.cli import run_cli_error, run_cli_ok, wait_until
from support.tracked_scenes import make_scene

from messor.hardware.vision.camera import LiveCamera, strip_credentials
from messor.hardware.vision.mjpeg_server import STREAM_PATH, serve_mjpeg


def test_slow_reader_gets_the_newest_frame():
    frame_counter = itertools.count()
    sent_levels = []

    def create_image():
        sent_levels.append(min(next(frame_counter), 250))
        return np.full((64, 64, 3), sent_levels[-1], np.uint8)

    with serve_mjpeg(create_image, 30) as url, closing(LiveCamera(url + STREAM_PATH)) as camera:
        wait_until(camera.read)
        first_level = sent_levels[-1]
        wait_until(lambda: sent_levels[-1] > first_level + 40)
        frame = camera.read()
    assert frame.image.mean() > first_level + 20


def test_server_serves_only_its_random_path():
    with serve_mjpeg(lambda: None, 5) as url:
        assert url.startswith("http://127.0.0.1:")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert STREAM_PATH in opener.open(url).read().decode()
        with pytest.raises(urllib.error.HTTPError, match="404"):
            opener.open(url.rsplit("/", 2)[0] + "/" + STREAM_PATH)


def test_track_reads_a_stream(tmp_path):
    image = cv2.cvtColor(next(make_scene(1, markers=2, size=(480, 272)))[0], cv2.COLOR_GRAY2BGR)
    with serve_mjpeg(lambda: image, 30) as url:
        stdout = run_cli_ok("track", url + STREAM_PATH, "--out", tmp_path / "a.csv", "--seconds=0.5")
    assert "sightings: 0 (" in stdout
    assert "secret" not in run_cli_error(
        "track", url.replace("//", "//me:secret@"), "--out", tmp_path / "a.csv"
    )


def test_device_may_ignore_the_requested_size():
    device = mock.Mock()
    device.grab.side_effect = lambda: time.sleep(0.01) or True
    device.retrieve.return_value = (True, np.zeros((480, 640, 3), np.uint8))
    with mock.patch("cv2.VideoCapture", return_value=device), closing(LiveCamera(0, (1920, 1080))) as camera:
        wait_until(lambda: (frame := camera.read()) and frame.image.shape == (480, 640, 3))
    device.set.assert_any_call(cv2.CAP_PROP_FRAME_WIDTH, 1920)
    device.release.assert_called()


@pytest.mark.parametrize(
    "location",
    ["me:p@XY@cam/live", "cam/live?password=XY", "cam/user=me&password=XY", "cam/?p=a@XY", "me:XY/a@cam"],
)
def test_credentials_are_stripped_from_url(location):
    assert strip_credentials(f"rtsp://{location}") in ("rtsp://cam", "rtsp://")
