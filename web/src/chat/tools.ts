import { describe } from "../common/http.ts";
import { calculate } from "./calculator.ts";
import type { Call, Settings } from "./format.ts";

interface Tool {
  name: "calculator" | "clock";
  description: string;
  parameters: object;
  run(input: Record<string, unknown>): string;
}

const TOOLS: Tool[] = [
  {
    name: "calculator",
    description: "Evaluate an arithmetic expression with + - * / % ^, brackets, pi, e, sqrt, ln, log10, sin, cos, tan.",
    parameters: {
      type: "object",
      properties: { expression: { type: "string", description: "For example: sqrt(2) * (3 + 4)" } },
      required: ["expression"],
    },
    run: ({ expression }) => String(calculate(String(expression ?? ""))),
  },
  {
    name: "clock",
    description: "Get the user's current date, time and time zone.",
    parameters: { type: "object", properties: {} },
    run() {
      const format = new Intl.DateTimeFormat("en-GB", { dateStyle: "full", timeStyle: "long" });
      return `${format.format(new Date())} (${format.resolvedOptions().timeZone})`;
    },
  },
];

const enabled = (settings: Settings) => TOOLS.filter(({ name }) => settings[name]);

export function toolDefinitions(settings: Settings): object[] {
  return enabled(settings).map(({ run: _, ...definition }) => ({ type: "function", function: definition }));
}

/** A failure is a result too: the model reads it and can try again. */
export function runTool(call: Call, settings: Settings): string {
  const tool = enabled(settings).find(({ name }) => name === call.name);
  try {
    return tool ? tool.run(JSON.parse(call.arguments || "{}") ?? {}) : `Error: there is no tool named ${call.name}`;
  } catch (error) {
    return `Error: ${describe(error).message}`;
  }
}
