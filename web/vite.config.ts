import { defineConfig } from "vite";
import { site } from "./tooling/site-plugin.ts";

export default defineConfig({
  base: "./",
  plugins: [site()],
  build: {
    target: "es2023",
    emptyOutDir: false, // dist/runtime belongs to build.py
    modulePreload: false, // its helper needs a document, and the worker shares chunks with the page
    assetsInlineLimit: 0,
    reportCompressedSize: false,
    rolldownOptions: {
      input: { python: "src/worker/python.ts" },
      preserveEntrySignatures: "allow-extension",
      output: { entryFileNames: ({ name }) => (name === "index" ? "assets/index-[hash].js" : "[name].js") },
    },
  },
});
