"""Chats and preferences in SQLite. Each message is a row, so saving a streamed reply writes only that reply."""

import contextlib
import json
import sqlite3
import threading
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shaderlm.errors import ShaderLMError

Json = dict[str, Any]

_VERSION = 1
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS chats (id TEXT PRIMARY KEY, updated REAL NOT NULL, words TEXT NOT NULL, json TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS messages (
    chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
    id TEXT NOT NULL,
    created REAL NOT NULL,
    words TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (chat, id)
);
CREATE TABLE IF NOT EXISTS preferences (name TEXT PRIMARY KEY, json TEXT NOT NULL);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_SEARCH = """
SELECT json FROM chats
WHERE instr(words, :query) OR EXISTS (SELECT 1 FROM messages WHERE chat = chats.id AND instr(messages.words, :query))
ORDER BY updated DESC
"""
_SAVE_CHAT = "INSERT INTO chats VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in ("updated", "words", "json")
)


class StoreError(ShaderLMError):
    """The database cannot be read or written."""


def _words(text: str) -> str:
    """Text as it is searched. SQLite folds only ASCII, and refuses half of a surrogate pair."""
    return unicodedata.normalize("NFKC", text).lower().encode(errors="replace").decode()


class ChatStore:
    """Safe to use from several threads, and beside another process on the same file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        with self._explaining_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self._database.close()
                raise

    def _prepare(self) -> None:
        if self._database.execute("PRAGMA user_version").fetchone()[0] > _VERSION:
            raise StoreError(f"{self._path} was written by a newer version of shaderlm. Upgrade to read it.")
        for setting in ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
            self._database.execute(f"PRAGMA {setting}")
        self._database.executescript(_TABLES)

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot use the chats in {self._path}: {error}.") from error

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explaining_errors(), self._database as database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    def summaries(self, query: str = "") -> list[Json]:
        """Newest first. With a query, those that hold it in their title or in a message."""
        with self._transaction() as database:
            chats = [json.loads(text) for (text,) in database.execute(_SEARCH, {"query": _words(query)})]
        return [{name: chat[name] for name in ("id", "title", "updated")} for chat in chats]

    def read(self, chat_id: str) -> Json | None:
        with self._transaction() as database:
            head = _head(database, chat_id)
            rows = database.execute("SELECT json FROM messages WHERE chat = ? ORDER BY created", [chat_id])
            return head and {**head, "messages": [json.loads(text) for (text,) in rows]}

    def write(self, chat_id: str, change: Mapping[str, Any], *, create: bool) -> bool:
        """Replace the fields in `change`, and add or replace its messages. False if there is no chat to change."""
        with self._transaction() as database:
            head = _head(database, chat_id)
            if head is None and not create:
                return False
            head = {**(head or {}), **change, "id": chat_id}
            rows = [
                (chat_id, message["id"], float(message["created"]), _words(message["content"]), json.dumps(message))
                for message in head.pop("messages", ())
            ]
            database.execute(_SAVE_CHAT, (chat_id, float(head["updated"]), _words(head["title"]), json.dumps(head)))
            database.executemany("INSERT OR REPLACE INTO messages VALUES (?, ?, ?, ?, ?)", rows)
        return True

    def remove(self, chat_id: str) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM chats WHERE id = ?", [chat_id])

    def preferences(self) -> Json:
        with self._transaction() as database:
            return {name: json.loads(text) for name, text in database.execute("SELECT name, json FROM preferences")}

    def set_preferences(self, change: Mapping[str, object]) -> None:
        rows = [(name, json.dumps(value)) for name, value in change.items()]
        with self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO preferences VALUES (?, ?)", rows)

    def close(self) -> None:
        with self._lock:
            self._database.close()


def _head(database: sqlite3.Connection, chat_id: str) -> Json | None:
    row = database.execute("SELECT json FROM chats WHERE id = ?", [chat_id]).fetchone()
    return json.loads(row[0]) if row else None
