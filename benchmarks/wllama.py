"""The figures of wllama, which is llama.cpp compiled for the browser, with its WebGPU back end or without."""

import re
from dataclasses import asdict

import build
from benchmarks.ours import BROWSERS
from tests.support.browser import HARNESS
from tests.support.static_host import StaticHost

PACKAGE = "@wllama/wllama@3.8.1"
FOLDER = build.BUILD / "wllama"
RUN = """async ({ url, layers, workload }) => {
  const { Wllama } = await import("/wllama/index.js");
  const log = [];
  const keep = (...parts) => log.push(parts.join(" "));
  const logger = { debug: keep, log: keep, warn: keep, error: keep };
  const wllama = new Wllama({ default: "/wllama/wasm/wllama.wasm" }, { logger });
  wllama.setCompat(null); // its slower build, which it would fetch from a CDN
  const options = { n_ctx: 512, n_parallel: 1, n_gpu_layers: layers, warmup: false, log_level: 1 };
  await wllama.loadModel([await (await fetch(url)).blob()], options);

  async function rate(promptTokens, newTokens) {
    const prompt = " the".repeat(promptTokens); // it takes no token ids
    const request = { prompt, max_tokens: newTokens, temperature: 0, ignore_eos: true, cache_prompt: false };
    const started = performance.now();
    const { timings } = await wllama.createCompletion(request);
    const seconds = (performance.now() - started) / 1000;
    if (timings.prompt_n < promptTokens || timings.predicted_n !== newTokens) throw Error(JSON.stringify(timings));
    return (timings.prompt_n + newTokens - 1) / seconds;
  }

  const figures = { prefill: [], decode: [] };
  await rate(workload.prompt_tokens, 2); // compiles the kernels of both kinds
  for (let run = 0; run < workload.runs; run++) {
    figures.prefill.push(await rate(workload.prompt_tokens, 1));
    figures.decode.push(await rate(1, workload.decode_tokens));
  }
  return { figures, log: log.join("\\n") };
}"""


def _installed():
    FOLDER.mkdir(parents=True, exist_ok=True)
    install = ("install", "--prefix", str(FOLDER), "--no-save", "--ignore-scripts", "--loglevel=error", PACKAGE)
    build.refresh(FOLDER / ".stamp", [PACKAGE], f"installing {PACKAGE}", lambda: build.npm(*install))
    return FOLDER / "node_modules" / "@wllama" / "wllama" / "esm"


def in_page(model, browser, workload, webgpu):
    with (
        model.on_disk() as path,
        StaticHost({"/wllama": _installed(), "/blank": HARNESS / "worker.js"}) as host,
        BROWSERS[browser]() as tab,
    ):
        tab.goto(f"{host.origin}/blank")  # any page of that origin
        result = tab.evaluate(RUN, {"url": host.serve(path), "layers": 99 * webgpu, "workload": asdict(workload)})
    # Without a word, it uses the CPU where it does not like the adapter.
    used = bool(re.search(r"WebGPU model buffer size", result["log"]))
    assert used == webgpu and (not used or re.search(r"offloaded (\d+)/\1 layers", result["log"])), result["log"][:6000]
    return result["figures"]
