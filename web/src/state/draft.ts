// The message being typed. Its text outlives a reload.
import { signal } from "@preact/signals";
import type { Attachment } from "../chat/format.ts";
import { modalityOf, readMediaFile } from "../chat/media-file.ts";
import { readTextFile } from "../chat/text-file.ts";
import { Failure } from "../common/http.ts";
import { MAX_ATTACHMENT_BYTES } from "../common/limits.ts";
import { loading, model } from "./model.ts";
import { report } from "./notices.ts";

const KEY = "shaderlm-draft";

export const draft = signal("");
export const attachments = signal<Attachment[]>([]);
/** How many files are still being read. The message waits for them, or they would go with the next one. */
export const unread = signal(0);

// Reading storage throws where the user has switched it off, and the app must still start.
Promise.resolve()
  .then(() => {
    draft.value = sessionStorage.getItem(KEY) ?? "";
    addEventListener("pagehide", () => sessionStorage.setItem(KEY, draft.value));
  })
  .catch(() => {});

async function read(file: File): Promise<Attachment> {
  const [{ name }, modality] = [file, modalityOf(file)];
  if (!modality) return { name, text: await readTextFile(file, MAX_ATTACHMENT_BYTES) };
  if (model.value && !loading.value && !model.value.takes[modality]) {
    const kind = modality === "image" ? "pictures" : "sound";
    throw new Failure({ message: `${name} was not attached: ${model.value.name} does not take ${kind}.` });
  }
  return { name, modality, url: await readMediaFile(file, modality) };
}

export async function attach(files: File[]): Promise<void> {
  unread.value += files.length;
  for (const file of files) {
    try {
      const attachment = await read(file);
      attachments.value = [...attachments.value, attachment];
    } catch (error) {
      report(error);
    }
    unread.value--;
  }
}
