const REPOSITORY = /^(?:(?:hf|huggingface)\.co\/|\w[\w.-]*\/[\w.-]+(?::[\w.-]+)?$(?<!\.gguf))/i;

/** A Hub repository stays as it is; anything else is a URL, which may be relative to the page. */
export function absoluteModelName(text: string): string {
  return REPOSITORY.test(text) ? text : (URL.parse(text, location.href)?.href ?? text);
}
