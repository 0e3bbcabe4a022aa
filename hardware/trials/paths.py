"""Names the files of a trial's directory, so that commands can recognise one without importing OpenCV."""

from pathlib import Path

DATABASE_NAME = "trial.sqlite"
VIDEO_NAME = "video.mkv"
CONTROLLER_NAME = "controller.json"
PLAYER_NAME = "trial.html"
FILE_NAMES = (DATABASE_NAME, VIDEO_NAME, CONTROLLER_NAME, PLAYER_NAME)


def is_trial(path: str | Path) -> bool:
    """Return whether `path` is a directory with a trial's database."""
    return Path(path, DATABASE_NAME).is_file()
