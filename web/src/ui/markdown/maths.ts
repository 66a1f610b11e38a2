import katex from "katex";
import "katex/dist/katex.css";

export function decorate(element: HTMLElement): void {
  const tex = element.textContent;
  try {
    katex.render(tex, element, { displayMode: element.dataset.maths === "display", strict: false, maxSize: 20 });
  } catch {
    element.textContent = tex;
  }
}
