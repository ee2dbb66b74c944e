"""Model files: data only, versioned and checksummed. See docs/model-files.md."""

from nearkin.model.persistence.container import is_model_file, load_state, save_state

__all__ = ["is_model_file", "load_state", "save_state"]
