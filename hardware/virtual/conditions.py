"""The settings that make the virtual camera's frames as difficult as those of a real laboratory."""

from pydantic import Field

from messor.core.config import Settings


class ImageConditions(Settings):
    """The disturbances to add to the virtual camera's frames. All are off by default."""

    clutter: bool = False
    """Paper, tape and stains lie on the floor, and objects around it. Most have a token's colour."""
    shadows: bool = False
    """Bodies and a window frame cast shadows, and a person's shadow moves over the arena."""
    glare: bool = False
    """Reflections of three lamps wash out parts of the frame, one of them on the home line."""
    exposure_ms: float = Field(0.0, ge=0, le=200)
    """The exposure time, over which moving bodies are blurred."""
