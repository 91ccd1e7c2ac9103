// Serves this directory and LiteRT.js on loopback. The PORT variable selects the port; 0 is any.

import { globSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join, sep } from "node:path";

const CONTENT_TYPES = {
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript",
  ".json": "application/json",
  ".wasm": "application/wasm",
};

function listFiles(directory, pattern) {
  return globSync(pattern, { cwd: directory }).map((name) => [
    `/${name.replaceAll(sep, "/")}`,
    join(directory, name),
  ]);
}

// A request is looked up in this table, and never joined to a path.
const pathByUrl = new Map([
  ["/", join(import.meta.dirname, "index.html")],
  ...listFiles(import.meta.dirname, "*.*"),
  ...listFiles(join(import.meta.dirname, "../.."), "node_modules/@litertjs/**/*.{js,wasm}"),
]);

const server = createServer(async (request, response) => {
  const path = pathByUrl.get(request.url.split("?")[0]);
  const content = path && (await readFile(path).catch(() => null));
  if (!content) return response.writeHead(404).end("Not found");
  const type = CONTENT_TYPES[extname(path)] ?? "application/octet-stream";
  response.writeHead(200, { "Content-Type": type }).end(content);
});
server.on("error", (error) => {
  console.error(`${error.message}. Set PORT to a free port.`);
  process.exitCode = 1;
});
server.listen(Number(process.env.PORT ?? 8000), "127.0.0.1", () => {
  console.log(`Serving http://127.0.0.1:${server.address().port}/`);
});
