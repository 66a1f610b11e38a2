import { exportUnsaved, held, openId, saveAgain, unsaved } from "../state/chats.ts";

export function Unsaved() {
  const [first, ...others] = unsaved.value;
  if (!first) return null;
  const [id, cause] = first;
  const one = id === openId.value ? "This chat" : `“${held.value[id]?.title}”`;
  return (
    <div class="banner failed" role="alert">
      <p>
        <strong>{others.length ? `${others.length + 1} chats are` : `${one} is`} not saved.</strong> {cause} What you
        see is kept for as long as this window is open.
      </p>
      <div class="row">
        <button type="button" class="primary" onClick={saveAgain}>
          Save again
        </button>
        <button type="button" onClick={exportUnsaved}>
          Export as JSON
        </button>
      </div>
    </div>
  );
}
