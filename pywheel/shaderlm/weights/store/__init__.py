"""Models kept on this machine: downloads and imports. Native only; the page has its own storage."""

from shaderlm.weights.store.imports import convert, import_folder, import_name
from shaderlm.weights.store.records import StoredModel, list_models, remove
from shaderlm.weights.store.remote import export, pull

__all__ = ["StoredModel", "convert", "export", "import_folder", "import_name", "list_models", "pull", "remove"]
