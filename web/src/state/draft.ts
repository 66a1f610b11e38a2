// The message being typed. Its text outlives a reload.
import { signal } from "@preact/signals";
import type { Attachment } from "../chat/format.ts";
import { readTextFile } from "../chat/text-file.ts";
import { MAX_ATTACHMENT_BYTES } from "../common/limits.ts";
import { report } from "./notices.ts";

const KEY = "shaderlm-draft";

export const draft = signal("");
export const attachments = signal<Attachment[]>([]);

// Reading storage throws where the user has switched it off, and the app must still start.
Promise.resolve()
  .then(() => {
    draft.value = sessionStorage.getItem(KEY) ?? "";
    addEventListener("pagehide", () => sessionStorage.setItem(KEY, draft.value));
  })
  .catch(() => {});

export async function attach(files: File[]): Promise<void> {
  for (const file of files) {
    try {
      const text = await readTextFile(file, MAX_ATTACHMENT_BYTES);
      attachments.value = [...attachments.value, { name: file.name, text }];
    } catch (error) {
      report(error);
    }
  }
}
