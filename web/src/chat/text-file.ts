// Reads text files as people save them: with a byte order mark or without, in UTF-8, UTF-16 or a legacy encoding.
import { Failure } from "../common/http.ts";
import { formatBytes } from "../common/units.ts";

const SAMPLE_BYTES = 16_384;
/** Below this confidence the detector is guessing, and Windows' Western encoding is the better bet. */
const CONFIDENT = 30;

function decode(bytes: Uint8Array, encoding: string): string | null {
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    return null;
  }
}

/** Without a mark, UTF-16 shows as zeros on one side of its byte pairs. */
function utf16Order(bytes: Uint8Array): string | null {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "utf-16le";
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return "utf-16be";
  const sample = bytes.subarray(0, SAMPLE_BYTES);
  const zeros = (side: number) => sample.filter((byte, index) => byte === 0 && index % 2 === side).length;
  const [even, odd] = [zeros(0), zeros(1)];
  if (Math.abs(odd - even) * 20 <= sample.length) return null;
  return odd > even ? "utf-16le" : "utf-16be";
}

async function decodeLegacy(bytes: Uint8Array): Promise<string | null> {
  const { analyse } = await import("chardet");
  const start = Math.max(
    0,
    bytes.lastIndexOf(
      10,
      bytes.findIndex((byte) => byte > 127),
    ),
  );
  const guesses = analyse(bytes.subarray(start, start + SAMPLE_BYTES)).filter((guess) => guess.confidence >= CONFIDENT);
  for (const { name } of guesses) {
    const text = name.startsWith("UTF") ? null : decode(bytes, name);
    if (text !== null) return text;
  }
  return decode(bytes, "windows-1252");
}

export async function readTextFile(file: File, limit: number): Promise<string> {
  if (file.size > limit) {
    throw new Failure({ message: `${file.name} has ${formatBytes(file.size)}; the limit is ${formatBytes(limit)}.` });
  }
  const bytes = new Uint8Array(await file.arrayBuffer());
  const wide = utf16Order(bytes);
  const text = wide ? decode(bytes, wide) : (decode(bytes, "utf-8") ?? (await decodeLegacy(bytes)));
  if (text === null || text.includes("\0") || text.startsWith("%PDF-")) {
    throw new Failure({ message: `${file.name} is not a text file.` });
  }
  return text.replace(/\r\n?/g, "\n");
}
