"""Models kept on this machine: downloads and imports. Native only; the page has its own storage."""

from shaderlm.weights.store.imports import convert, import_folder
from shaderlm.weights.store.records import StoredModel, list_models, remove
from shaderlm.weights.store.remote import pull

__all__ = ["StoredModel", "convert", "import_folder", "list_models", "pull", "remove"]
