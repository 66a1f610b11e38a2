// Keeps one whole version of the site for use offline. The build puts BUILD, its version and files, above this line.
const PREFIX = `shaderlm ${registration.scope} `;
const CACHE = PREFIX + BUILD.version;
const FILES = new Set(BUILD.files.map((name) => new URL(name, registration.scope).href));
const PAGE = new URL("index.html", registration.scope).href;

async function store() {
  const cache = await caches.open(CACHE);
  const add = async (url) => {
    const response = await fetch(url, { cache: "no-cache" });
    if (!response.ok) throw new Error(`${url} answered ${response.status}`);
    // Some hosts redirect index.html to its folder, and a redirected response may not answer a navigation.
    await cache.put(url, response.redirected ? new Response(response.body, response) : response);
  };
  await Promise.all([...FILES].map(add));
}

async function dropOlderVersions() {
  for (const name of await caches.keys()) if (name.startsWith(PREFIX) && name !== CACHE) await caches.delete(name);
  await clients.claim();
}

addEventListener("install", (event) => event.waitUntil(store()));
addEventListener("activate", (event) => event.waitUntil(dropOlderVersions()));
addEventListener("message", () => skipWaiting());

addEventListener("fetch", (event) => {
  const address = event.request.url.replace(/[?#].*/, "");
  const url = address === registration.scope ? PAGE : address;
  if (event.request.method !== "GET" || !FILES.has(url)) return;
  event.respondWith(
    caches.match(url, { cacheName: CACHE, ignoreVary: true }).then((stored) => stored ?? fetch(event.request)),
  );
});
