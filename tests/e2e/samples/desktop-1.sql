PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE chats (id TEXT PRIMARY KEY, updated REAL NOT NULL, words TEXT NOT NULL, json TEXT NOT NULL);
INSERT INTO "chats" VALUES('64314cc9b5eede704e45',1798208991510.0,'a sample','{"version": 1, "id": "64314cc9b5eede704e45", "title": "A sample", "created": 1798208989191, "updated": 1798208991510, "current": "5e96a99d064c705fe4a3", "context_start": null, "settings": {"system": "Be brief.", "temperature": 0.7, "top_p": null, "top_k": null, "min_p": null, "repetition_penalty": null, "presence_penalty": null, "max_tokens": null, "seed": null, "thinking": true, "probabilities": false, "calculator": true, "clock": true, "json": false, "schema": ""}}');
CREATE TABLE messages (
    chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
    id TEXT NOT NULL,
    created REAL NOT NULL,
    words TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (chat, id)
);
INSERT INTO "messages" VALUES('64314cc9b5eede704e45','f581591f6a7e2923c349',1798208989199.0,'tell me <cue4>','{"id": "f581591f6a7e2923c349", "parent": null, "role": "user", "created": 1798208989199, "content": "Tell me <cue4>", "attachments": [{"name": "notes.txt", "text": "Caf\u00e9\n"}]}');
INSERT INTO "messages" VALUES('64314cc9b5eede704e45','508c36c10225b85a408e',1798208989200.0,'<think','{"id": "508c36c10225b85a408e", "parent": "f581591f6a7e2923c349", "role": "assistant", "created": 1798208989200, "content": "<think", "tokens": [{"token": "<think", "logprob": -2.8012526565198326e-06, "top": [{"token": "<think", "logprob": -2.8012526565198326e-06}, {"token": "\u0000", "logprob": -18.856182992292695}, {"token": "\u0001", "logprob": -18.856182992292695}, {"token": "\u0002", "logprob": -18.856182992292695}, {"token": "\u0003", "logprob": -18.856182992292695}]}], "model": "parrot", "end": "length", "usage": {"prompt_tokens": 79, "completion_tokens": 1, "prompt_per_second": 562.278, "tokens_per_second": 0, "drafted": 0, "accepted": 0}}');
INSERT INTO "messages" VALUES('64314cc9b5eede704e45','e32a2586c4af15fd32b1',1798208990089.0,'forty-two.','{"id": "e32a2586c4af15fd32b1", "parent": "f581591f6a7e2923c349", "role": "assistant", "created": 1798208990089, "content": "Forty-two.", "reasoning": "Let me ponder.", "model": "parrot", "end": "complete", "usage": {"prompt_tokens": 79, "completion_tokens": 9, "prompt_per_second": 35.971, "tokens_per_second": 32.09, "drafted": 0, "accepted": 0}}');
INSERT INTO "messages" VALUES('64314cc9b5eede704e45','cf5e4024eb6a24a04f59',1798208990778.0,'work it out <cue5>','{"id": "cf5e4024eb6a24a04f59", "parent": "e32a2586c4af15fd32b1", "role": "user", "created": 1798208990778, "content": "Work it out <cue5>"}');
INSERT INTO "messages" VALUES('64314cc9b5eede704e45','e5b995e6ae626a05ae9d',1798208990779.0,'','{"id": "e5b995e6ae626a05ae9d", "parent": "cf5e4024eb6a24a04f59", "role": "assistant", "created": 1798208990779, "content": "", "calls": [{"id": "call_daf01be751862330d73f15a4", "name": "calculator", "arguments": "{\"expression\": \"-2^2 + sqrt(16) * (0.1 + 0.2)\"}", "result": "-2.8"}, {"id": "call_9b734c98808d7c671288bc4d", "name": "clock", "arguments": "{}", "result": "Friday, 25 December 2026 at 14:29:51 UTC (UTC)"}], "model": "parrot", "end": "complete", "usage": {"prompt_tokens": 595, "completion_tokens": 46, "prompt_per_second": 3065.015, "tokens_per_second": 93.789, "drafted": 0, "accepted": 0}}');
INSERT INTO "messages" VALUES('64314cc9b5eede704e45','5e96a99d064c705fe4a3',1798208991510.0,'the tools have spoken.','{"id": "5e96a99d064c705fe4a3", "parent": "e5b995e6ae626a05ae9d", "role": "assistant", "created": 1798208991510, "content": "The tools have spoken.", "model": "parrot", "end": "complete", "usage": {"prompt_tokens": 844, "completion_tokens": 8, "prompt_per_second": 2614.314, "tokens_per_second": 111.111, "drafted": 0, "accepted": 0}}');
CREATE TABLE preferences (name TEXT PRIMARY KEY, json TEXT NOT NULL);
INSERT INTO "preferences" VALUES('theme','"dark"');
INSERT INTO "preferences" VALUES('device','"cpu"');
INSERT INTO "preferences" VALUES('ctx_size','2048');
INSERT INTO "preferences" VALUES('settings','{"system": "Be brief.", "temperature": 0.7, "top_p": null, "top_k": null, "min_p": null, "repetition_penalty": null, "presence_penalty": null, "max_tokens": null, "seed": null, "thinking": true, "probabilities": false, "calculator": false, "clock": false, "json": false, "schema": ""}');
INSERT INTO "preferences" VALUES('chat','"64314cc9b5eede704e45"');
COMMIT;
