// What to say, and to offer, under a reply that did not end by itself.
import type { Message } from "../chat/format.ts";
import { chat, openChat, writingTo } from "../state/chats.ts";
import { canContinue, leaveOutOlder, retry, shorterStart } from "../state/reply.ts";
import { opens } from "./controls.tsx";

const NOTES = {
  unfinished: "This reply is unfinished.",
  stopped: "Stopped.",
  length: "The reply reached its length limit.",
  context_full: "The context was full.",
  error: "The reply failed.",
};

function ContextFull({ message }: { message: Message }) {
  const canShorten = chat.value && shorterStart(chat.value, message);
  return (
    <div class="banner" role="alert">
      <p>
        <strong>The context is full.</strong> {message.error ?? "The reply used the last of it."}{" "}
        {canShorten ? "Older messages that you leave out stay in the chat." : "Edit the message to shorten it."}
      </p>
      <div class="row">
        {canShorten && (
          <button
            type="button"
            class="primary"
            disabled={writingTo.value !== null}
            onClick={() => leaveOutOlder(message)}
          >
            Leave out older messages
          </button>
        )}
        <button type="button" onClick={() => openChat(null)}>
          Start a new chat
        </button>
        <button type="button" onClick={opens("settings")}>
          Change the context size
        </button>
      </div>
    </div>
  );
}

export function Ending({ message, last }: { message: Message; last: boolean }) {
  const { end = "complete", error } = message;
  if (end === "complete") return null;
  if (end === "context_full" && last) return <ContextFull message={message} />;
  return (
    <p class={end === "error" ? "ending failed" : "ending"} role={end === "error" && last ? "alert" : undefined}>
      {error ?? NOTES[end]}
      {last && !writingTo.value && (
        <button type="button" class="link" onClick={() => retry(message)}>
          {canContinue(message) ? "Continue" : "Try again"}
        </button>
      )}
    </p>
  );
}
