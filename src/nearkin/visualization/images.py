"""Rendering of plots to image files in memory, without pyplot."""

import threading
import warnings
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DPI = 160
MISSING_GLYPH_PATTERN = "Glyph .* missing from font"  # The start of Matplotlib's warning.

# Matplotlib reads "svg.fonttype" only from the global rcParams. Two overlapping contexts would
# each restore the other's value, and leave the setting changed.
_svg_lock = threading.Lock()


def render_image(
    draw: Callable[[Axes], object], image_format: str, size: tuple[float, float] = (6.4, 4.8)
) -> bytes:
    """Call `draw` on a new figure of `size` inches, and return the contents of its image file.

    An SVG keeps text as text, so the viewer's fonts supply the glyphs that Matplotlib's lack.
    """
    figure, file = Figure(size, layout="constrained"), BytesIO()
    draw(figure.add_subplot())
    if image_format == "svg":
        with _svg_lock, rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", MISSING_GLYPH_PATTERN)
            figure.savefig(file, format=image_format, dpi=DPI)
    else:
        figure.savefig(file, format=image_format, dpi=DPI)
    return file.getvalue()


def encode_data_url(content: bytes, subtype: str) -> str:
    """Return a data URL for an image of the MIME type image/`subtype`."""
    return f"data:image/{subtype};base64,{b64encode(content).decode()}"
