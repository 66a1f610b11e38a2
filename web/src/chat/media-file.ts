// Pictures and sound as data URLs that any engine reads, and that are small enough to keep and to send with every turn.
import { Failure } from "../common/http.ts";
import { MAX_MEDIA_BYTES, MAX_SOUND_SECONDS } from "../common/limits.ts";
import { formatBytes } from "../common/units.ts";
import { decodeSound } from "../worker/sound.ts";
import type { Modality } from "./format.ts";

const KEPT_AS_IS = /^image\/(png|jpeg|webp|gif)$/;
const KEPT_BYTES = 1_000_000;
const LONGEST_SIDE = 2048;
const SOUND_RATE = 16_000;

/** SVG is text, and so are playlists, whose type begins with audio/. */
export function modalityOf({ type }: File): Modality | null {
  if (type.startsWith("image/")) return type.includes("svg") ? null : "image";
  return type.startsWith("audio/") && !/mpegurl|scpls/.test(type) ? "audio" : null;
}

async function picture(file: File): Promise<Blob> {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap)
    throw new Failure({ message: `${file.name} is damaged, or a kind of picture that cannot be read here.` });
  try {
    const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
    if (scale === 1 && file.size <= KEPT_BYTES && KEPT_AS_IS.test(file.type)) return file;
    const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
    const context = canvas.getContext("2d") as OffscreenCanvasRenderingContext2D;
    Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
    return await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
  } finally {
    bitmap.close();
  }
}

/** Mono, 16 bits. */
function wav(samples: Float32Array): Blob {
  const data = Int16Array.from(samples, (sample) => Math.round(Math.max(-1, Math.min(1, sample)) * 32767));
  const [u32, u16] = [Uint32Array.of.bind(Uint32Array), Uint16Array.of.bind(Uint16Array)];
  const format = ["fmt ", u32(16), u16(1, 1), u32(SOUND_RATE, 2 * SOUND_RATE), u16(2, 16)];
  const chunks = ["RIFF", u32(36 + data.byteLength), "WAVE", ...format, "data", u32(data.byteLength), data];
  return new Blob(chunks, { type: "audio/wav" });
}

async function sound(file: File): Promise<Blob> {
  const decoded = await decodeSound(new Uint8Array(await file.arrayBuffer()), SOUND_RATE, MAX_SOUND_SECONDS);
  if (typeof decoded !== "string") return wav(decoded);
  const causes = {
    "too long": `is longer than the limit of ${MAX_SOUND_SECONDS / 60} minutes`,
    unreadable: "is damaged, or a kind of sound that cannot be read here",
  };
  throw new Failure({ message: `${file.name} ${causes[decoded]}.` });
}

export async function readMediaFile(file: File, modality: Modality): Promise<string> {
  if (file.size > MAX_MEDIA_BYTES) {
    const sizes = `${formatBytes(file.size)}; the limit is ${formatBytes(MAX_MEDIA_BYTES)}`;
    throw new Failure({ message: `${file.name} has ${sizes}.` });
  }
  const blob = await (modality === "image" ? picture(file) : sound(file));
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
