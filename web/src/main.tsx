import { render } from "preact";
import { installOffline } from "./page/offline.ts";
import { onDesktop } from "./state/api.ts";
import { startChats } from "./state/chats.ts";
import { startModels } from "./state/model.ts";
import { notify, report } from "./state/notices.ts";
import { loadPreferences } from "./state/preferences.ts";
import { App } from "./ui/App.tsx";
import "./styles/index.css";

async function start(): Promise<void> {
  await loadPreferences().catch(report);
  await startChats().catch(report);
  const models = startModels();
  render(<App />, document.body);
  await models;
  if (!onDesktop) {
    await installOffline((run) => notify({ text: "A new version is ready.", action: { label: "Reload", run } }));
  }
}

addEventListener("unhandledrejection", ({ reason }) => report(reason));
void start();
