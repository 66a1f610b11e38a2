// `shaderlm bench`, run by the app's own engine.
import { signal } from "@preact/signals";
import type { BenchReport, Workload } from "../common/app-routes.ts";
import { describe, followJob } from "../common/http.ts";
import { currentChoice, loadModel, requestLoad, takeTurn } from "./model.ts";

export const outcome = signal<BenchReport | { error: string } | null>(null);

/** Measures random weights of that name, or else the current model, which makes room meanwhile and then comes back. */
export function runBenchmark(random: string | null, bench: Workload): void {
  const current = currentChoice();
  const choice = random ?? current;
  if (!choice) return;
  outcome.value = null;
  takeTurn(choice, async (signal, onProgress) => {
    try {
      outcome.value = await followJob<BenchReport>(
        await requestLoad(choice, { bench, force: !random }, signal, onProgress),
        onProgress,
      );
    } catch (error) {
      if (signal.aborted) throw error;
      outcome.value = { error: describe(error).message };
    }
  });
  if (current) loadModel(current, { force: true, queued: true });
}
