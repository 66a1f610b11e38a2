import { useEffect, useState } from "preact/hooks";
import { attach } from "../state/draft.ts";
import { chooseModel } from "../state/model.ts";
import { panel } from "./controls.tsx";

const MODEL_FILE = /\.(gguf|safetensors|json|jinja|model)$|^merges\.txt$/i;
const WEIGHTS = /\.(gguf|safetensors)$/i;

/** A model's folder also holds notes, pictures and subfolders with other exports of it. */
export function chooseModelFiles(files: File[]): void {
  const wanted = files.filter((file) => MODEL_FILE.test(file.name) && file.webkitRelativePath.split("/").length <= 2);
  panel.value = null;
  chooseModel(wanted.length ? wanted : files.slice(0, 1));
}

/** Weights are loaded, wherever they are handed in. Anything else is attached to the message. */
export async function acceptFiles(files: File[]): Promise<void> {
  if (panel.value === "models" || files.some(({ name }) => WEIGHTS.test(name))) chooseModelFiles(files);
  else await attach(files);
}

async function filesIn(folder: FileSystemDirectoryEntry): Promise<File[]> {
  const reader = folder.createReader();
  const next = () => new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject));
  const entries: FileSystemEntry[] = [];
  for (let batch = await next(); batch.length; batch = await next()) entries.push(...batch);
  const files = entries.filter((entry): entry is FileSystemFileEntry => entry.isFile);
  return Promise.all(files.map((entry) => new Promise<File>((resolve, reject) => entry.file(resolve, reject))));
}

async function acceptDrop({ items, files }: DataTransfer): Promise<void> {
  const folder = [...items].map((item) => item.webkitGetAsEntry()).find((entry) => entry?.isDirectory);
  const dropped = folder ? await filesIn(folder as FileSystemDirectoryEntry) : [...files];
  await acceptFiles(dropped);
}

/** Takes files dropped anywhere on the window, and tells whether some are being dragged over it. */
export function useFileDrop(): boolean {
  const [over, setOver] = useState(false);
  useEffect(() => {
    const handle = (event: DragEvent) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      setOver(event.type === "dragover" || (event.type === "dragleave" && event.relatedTarget !== null));
      if (event.type === "drop") void acceptDrop(event.dataTransfer);
    };
    for (const type of ["dragover", "dragleave", "drop"] as const) addEventListener(type, handle);
  }, []);
  return over;
}
