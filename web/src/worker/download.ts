import { createSHA1, createSHA256 } from "hash-wasm";
import { Failure } from "../common/http.ts";
import type { Writer } from "../page/model-store.ts";
import { cutOff, type RemoteFile, retrying, shown, versionOf, withResponse } from "./remote.ts";

const READ_BYTES = 8 << 20;

/** The stored bytes are of no use, so they must not be resumed. */
export const damaged = (message: string) => new Failure({ message, code: "damaged" });

/** Carries on from what `writer` already holds. */
export async function download(file: RemoteFile, writer: Writer, signal: AbortSignal, onBytes: (held: number) => void) {
  const attempt = async () => {
    if (writer.size === file.size) return;
    await withResponse(file.url, `${writer.size}-`, signal, async (response, chunks) => {
      if (file.version && versionOf(response) !== file.version) {
        throw damaged(`${shown(file.url)} changed during the download. Try again.`);
      }
      if (response.status !== 206) writer.clear();
      for await (const chunk of chunks) {
        writer.write(chunk);
        if (writer.size > (file.size ?? Infinity))
          throw damaged(`${shown(file.url)} is longer than announced. Try again.`);
        onBytes(writer.size);
      }
      if (writer.size < (file.size ?? 0)) throw cutOff(file.url);
    });
  };
  await retrying(attempt, signal, () => writer.size);
}

export async function* chunksOf(blob: Blob, signal: AbortSignal): AsyncGenerator<Uint8Array<ArrayBuffer>> {
  for (let at = 0; at < blob.size; at += READ_BYTES) {
    signal.throwIfAborted();
    yield new Uint8Array(await blob.slice(at, at + READ_BYTES).arrayBuffer());
  }
}

/** Checks what was stored against the Hub's checksum: SHA-256 for large files, Git's own for small ones. */
export async function verify(file: RemoteFile, stored: Blob, signal: AbortSignal, onBytes: (done: number) => void) {
  const expected = file.sha256 ?? file.git_id;
  if (!expected) return;
  const hash = file.sha256 ? await createSHA256() : (await createSHA1()).update(`blob ${stored.size}\0`);
  let done = 0;
  for await (const chunk of chunksOf(stored, signal)) {
    hash.update(chunk);
    done += chunk.length;
    onBytes(done);
  }
  if (hash.digest() !== expected)
    throw damaged(`${shown(file.url)} arrived damaged: its checksum is wrong. Try again.`);
}
