import type { DeviceReport } from "../common/app-routes.ts";

const SOFTWARE = /swiftshader|llvmpipe|lavapipe|basic render/i;
/** Apple's GPUs share a fast, large memory, which serves as well. AMD's name does not tell. */
const DISCRETE = /nvidia|apple/i;

function whyNoAdapter(): string {
  if (!isSecureContext) return "WebGPU needs HTTPS or localhost, and this page has neither.";
  if (!navigator.gpu) return "This browser does not have WebGPU; a current Chrome, Edge, Firefox or Safari does.";
  return "WebGPU found no graphics adapter: hardware acceleration may be off, or the browser does not trust the driver.";
}

/** Only Chromium tells, and roughly. */
export function systemMemory(): number | null {
  const { deviceMemory } = navigator as { deviceMemory?: number };
  return deviceMemory ? deviceMemory * 2 ** 30 : null;
}

export async function describeDevice(): Promise<DeviceReport> {
  const memory = systemMemory();
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }).catch(() => null);
  if (!adapter) return { adapter: null, reason: whyNoAdapter(), label: "CPU", memory };
  const { vendor, architecture, description, isFallbackAdapter } = adapter.info;
  const name = description || `${vendor} ${architecture}`.trim() || "unnamed adapter";
  const software = isFallbackAdapter || SOFTWARE.test(name);
  return { adapter: { name, software, discrete: DISCRETE.test(name) }, reason: null, label: `WebGPU: ${name}`, memory };
}
