import hljs from "highlight.js/lib/common";
import { MAX_HIGHLIGHTED_LENGTH } from "../../common/limits.ts";

export function decorate(element: HTMLElement): void {
  const { language = "" } = element.dataset;
  if (!hljs.getLanguage(language) || element.textContent.length > MAX_HIGHLIGHTED_LENGTH) return;
  element.innerHTML = hljs.highlight(element.textContent, { language }).value;
}
