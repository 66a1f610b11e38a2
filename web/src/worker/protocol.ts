// Between a page and its worker. Each request has a message port of its own; any message sent back on it aborts.

export interface WorkerRequest {
  method: string;
  path: string;
  headers: Record<string, string>;
  body: Uint8Array;
  port: MessagePort;
  /** Local files to load. They travel by reference, whatever their size. */
  files?: { list: File[]; keep: boolean };
}

export type Answer =
  { status: number; headers: Record<string, string> } | { chunk: Uint8Array } | { end: true } | { failure: string };

/** Models by id: the one that is loaded, and the one that the engine is working with right now. */
export interface WorkerState {
  loaded: string | null;
  busy: string | null;
}

/** `fatal` says why Python can no longer run. `lock` names one that the worker holds for as long as it lives. */
export type WorkerNews = WorkerState | { fatal: string } | { lock: string };
