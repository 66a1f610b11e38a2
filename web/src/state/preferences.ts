// What the app remembers besides chats. It is kept by the host, so on the desktop it survives a change of port.
import { effect, signal } from "@preact/signals";
import * as v from "valibot";
import { defaultSettings, settingsSchema } from "../chat/format.ts";
import { describe } from "../common/http.ts";
import { waitingLine } from "../common/line.ts";
import { get, send } from "./api.ts";
import { report } from "./notices.ts";

const schema = v.object({
  theme: v.fallback(v.picklist(["system", "light", "dark"]), "system"),
  device: v.fallback(v.picklist(["auto", "gpu", "cpu"]), "auto"),
  ctx_size: v.fallback(v.nullable(v.number()), null),
  hub: v.fallback(v.string(), ""),
  chat: v.fallback(v.nullable(v.string()), null),
  /** What a new chat starts with. */
  settings: v.fallback(settingsSchema, defaultSettings),
});

export type Preferences = v.InferOutput<typeof schema>;

export const preferences = signal(v.parse(schema, {}));

const inOrder = waitingLine();

export async function loadPreferences(): Promise<void> {
  preferences.value = v.parse(schema, await get("/app/preferences"));
}

const reportUnsaved = (error: unknown) => report(`The settings could not be saved. ${describe(error).message}`);

export function setPreferences(change: Partial<Preferences>, onFailure = reportUnsaved): void {
  preferences.value = { ...preferences.value, ...change };
  inOrder(() => send("PATCH", "/app/preferences", change)).catch(onFailure);
}

effect(() => {
  document.documentElement.dataset.theme = preferences.value.theme;
});
