import { signal } from "@preact/signals";
import { describe } from "../common/http.ts";

export interface Notice {
  text: string;
  failed?: boolean;
  action?: { label: string; run(): unknown };
}

const SHOWN_MS = 12_000;

export const notices = signal<Notice[]>([]);

export function dismiss(notice: Notice): void {
  notices.value = notices.value.filter((other) => other !== notice);
}

export function notify(notice: Notice): void {
  notices.value = [...notices.value.filter((other) => other.action || other.text !== notice.text), notice];
  if (!notice.failed) setTimeout(() => dismiss(notice), SHOWN_MS);
}

export function report(error: unknown): void {
  notify({ text: describe(error).message, failed: true });
}
