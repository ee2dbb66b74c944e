"""Reading and writing a model's state in the checksummed container."""

from collections.abc import Iterable

from nearkin.container import FileFormat, Tensors, compute_sha256
from nearkin.model.persistence.codec import decode_value, encode_value
from nearkin.model.persistence.consistency import is_consistent
from nearkin.model.persistence.schema import FORMAT_VERSION
from nearkin.model.persistence.upgrade import upgrade_description
from nearkin.model.state import ModelState
from nearkin.storage import AnyPath, expand_path

MAGIC = b"\x89nearkin"
_FORMAT = FileFormat(
    "model", MAGIC, FORMAT_VERSION, "nearkin train", "train it again", compute_sha256
)


def is_model_file(path: AnyPath) -> bool:
    """Return whether `path` has the extension or the magic bytes of a model file."""
    path = expand_path(path)
    if path.suffix.casefold() == ".nearkin":
        return True
    try:
        if not path.is_file():  # Reading a pipe would consume its first bytes.
            return False
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def save_state(state: ModelState, path: AnyPath, inputs: Iterable[AnyPath | None]) -> None:
    """Write `state` atomically in the current format. `path` must not be one of `inputs`."""
    tensors: Tensors = {}
    _FORMAT.write(path, encode_value(state, tensors), tensors, inputs)


def load_state(path: AnyPath) -> ModelState:
    """Read a model file of any released format, or raise InputError."""
    version, description, tensors, _ = _FORMAT.read(path)
    with _FORMAT.report_decoding_errors(path):
        upgrade_description(description, tensors, version)
        state: ModelState = decode_value(ModelState, description, tensors)
    if not is_consistent(state):
        raise _FORMAT.create_corruption_error(path, "its fields are inconsistent")
    return state
