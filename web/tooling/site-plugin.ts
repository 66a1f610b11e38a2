import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, resolve, sep } from "node:path";
import type { Plugin } from "vite";

const SERVICE_WORKER = "service-worker.js";

/** Clears the last build but for its runtime, and tells the service worker what the new one holds. */
export function site(): Plugin {
  let folder = "";
  return {
    name: "shaderlm-site",
    apply: "build",
    configResolved(config) {
      folder = resolve(config.root, config.build.outDir);
    },
    renderStart: {
      order: "pre",
      handler() {
        const stale = existsSync(folder) ? readdirSync(folder).filter((name) => name !== "runtime") : [];
        for (const name of stale) rmSync(join(folder, name), { recursive: true });
      },
    },
    closeBundle() {
      if (existsSync(join(folder, SERVICE_WORKER))) stampServiceWorker(folder);
    },
  };
}

function stampServiceWorker(folder: string): void {
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((name) => !name.endsWith("python_stdlib.zip")) // the page loads a compiled one
    .filter((name) => name !== SERVICE_WORKER && statSync(join(folder, name)).isFile())
    .sort();
  const hash = createHash("sha256");
  for (const name of files) hash.update(name).update(readFileSync(join(folder, name)));
  const build = { version: hash.digest("hex").slice(0, 16), files: files.map((name) => name.replaceAll(sep, "/")) };
  const path = join(folder, SERVICE_WORKER);
  writeFileSync(path, `const BUILD = ${JSON.stringify(build)};\n${readFileSync(path, "utf8")}`);
}

/** KaTeX ships each font three times; every browser that runs the app reads WOFF2. */
export function woff2Only(): Plugin {
  return {
    name: "shaderlm-woff2-only",
    enforce: "pre",
    transform: (css, id) =>
      id.endsWith("katex.css") ? css.replace(/,\s*url\([^)]+\.(woff|ttf)\) format\([^)]+\)/g, "") : null,
  };
}
