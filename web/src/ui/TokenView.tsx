import { useState } from "preact/hooks";
import type { ScoredToken } from "../chat/format.ts";

const percent = (logprob: number) => `${(Math.exp(logprob) * 100).toFixed(1)}%`;
const spelled = (token: string) => (token ? JSON.stringify(token) : "end of reply");
const STEPS: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1 };

/** A character that is split over tokens shows in the one that completes it. */
function texts(tokens: ScoredToken[]): string[] {
  const decoder = new TextDecoder();
  return tokens.map(({ token, bytes }) =>
    bytes ? decoder.decode(new Uint8Array(bytes), { stream: true }) || "·" : decoder.decode() + (token || "∎"),
  );
}

export function TokenView({ tokens }: { tokens: ScoredToken[] }) {
  const [index, setIndex] = useState(0);
  const chosen = tokens[index] as ScoredToken;
  const shown = texts(tokens);
  const candidates = chosen.top.some(({ token }) => token === chosen.token) ? chosen.top : [...chosen.top, chosen];
  const onKeyDown = (event: KeyboardEvent) => {
    const step = STEPS[event.key];
    if (step) setIndex(Math.min(tokens.length - 1, Math.max(0, index + step)));
  };
  return (
    <div class="token-view">
      <div
        class="tokens"
        role="slider"
        tabIndex={0}
        aria-label="Token"
        aria-valuenow={index}
        aria-valuemax={tokens.length - 1}
        aria-valuetext={`${spelled(chosen.token)}, ${percent(chosen.logprob)}`}
        onKeyDown={onKeyDown}
      >
        {tokens.map(({ logprob }, at) => (
          <span
            key={at}
            class={at === index ? "chosen" : ""}
            style={{ "--doubt": 1 - Math.exp(logprob) }}
            onPointerDown={() => setIndex(at)}
          >
            {shown[at]}
          </span>
        ))}
      </div>
      <table class="card">
        <caption>
          Candidates for token {index + 1}. More colour means less likely. Click a token, or use the arrow keys.
        </caption>
        <tbody>
          {candidates.map((candidate) => (
            <tr key={candidate} class={candidate.token === chosen.token ? "chosen" : ""}>
              <th scope="row">{spelled(candidate.token)}</th>
              <td>
                <progress aria-hidden="true" value={Math.exp(candidate.logprob)} />
              </td>
              <td>{percent(candidate.logprob)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
