import { FileText, Pencil } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import type { Attachment, Message } from "../chat/format.ts";
import { writingTo } from "../state/chats.ts";
import { ask } from "../state/reply.ts";
import { Branches } from "./Branches.tsx";
import { CopyButton, IconButton, isSendKey, useFittedTextarea } from "./controls.tsx";

function Editor({ message, onClose }: { message: Message; onClose(): void }) {
  const [text, setText] = useState(message.content);
  const area = useFittedTextarea(text);
  const blocked = writingTo.value !== null || !(text.trim() || message.attachments?.length);
  useEffect(() => area.current?.focus(), []);
  const submit = (event: Event) => {
    event.preventDefault();
    if (blocked) return;
    ask(text, message.attachments ?? [], message.parent);
    onClose();
  };
  return (
    <form class="composer" onSubmit={submit}>
      <textarea
        ref={area}
        aria-label="Edited text"
        dir="auto"
        value={text}
        onInput={({ currentTarget }) => setText(currentTarget.value)}
        onKeyDown={(event) =>
          isSendKey(event) ? submit(event) : event.key === "Escape" && !event.isComposing && onClose()
        }
      />
      <div class="row">
        <small class="spacer">The original is kept as a version.</small>
        <button type="button" onClick={onClose}>
          Cancel
        </button>
        <button type="submit" class="primary" disabled={blocked}>
          Save
        </button>
      </div>
    </form>
  );
}

function AttachedFile({ file }: { file: Attachment }) {
  const [open, setOpen] = useState(false);
  if ("url" in file) {
    if (file.modality === "image") return <img src={file.url} alt={file.name} />;
    // biome-ignore lint/a11y/useMediaCaption: the user's own sound has no transcript
    return <audio controls src={file.url} aria-label={file.name} />;
  }
  return (
    <details class="card" onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <FileText size={15} /> {file.name}
      </summary>
      {open && <pre>{file.text}</pre>}
    </details>
  );
}

export function Question({ message, siblings }: { message: Message; siblings: Message[] }) {
  const [editing, setEditing] = useState<string | null>(null);
  return (
    <article class="question" aria-label="You">
      {message.attachments?.map((file) => (
        <AttachedFile key={file} file={file} />
      ))}
      {editing === message.id ? (
        <Editor message={message} onClose={() => setEditing(null)} />
      ) : (
        <>
          {message.content && <p dir="auto">{message.content}</p>}
          <div class="actions">
            <CopyButton text={message.content} />
            <IconButton icon={Pencil} label="Edit" onClick={() => setEditing(message.id)} />
            <Branches message={message} siblings={siblings} />
          </div>
        </>
      )}
    </article>
  );
}
