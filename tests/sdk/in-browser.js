// Runs the scenarios in Chromium, with the SDK's browser bundles, in both encodings.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";

import { chromium } from "playwright-core";

import { api, cluster, sign } from "./backend.js";

const site = createServer((request, response) => {
  const script = request.url === "/scenarios.js";
  response.setHeader("Content-Type", script ? "text/javascript" : "text/html");
  response.end(script ? readFileSync("scenarios.js") : "<!doctype html><title>SDK test</title>");
});
await once(site.listen(0, "127.0.0.1"), "listening");
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });

async function runInPage(protobuf) {
  const page = await browser.newPage();
  await page.exposeFunction("api", api);
  await page.exposeFunction("sign", sign);
  await page.goto(`http://127.0.0.1:${site.address().port}/`);
  await page.addScriptTag({ path: `node_modules/centrifuge/dist/centrifuge${protobuf ? ".protobuf" : ""}.js` });
  const inPage = async (host) => {
    const { Centrifuge, api, sign } = window;
    return (await import("/scenarios.js")).run({ ...host, Centrifuge, api, sign });
  };
  return page.evaluate(inPage, { urls: cluster.urls, protobuf });
}

try {
  assert.deepEqual((await Promise.all([false, true].map(runInPage))).flat(), []);
} finally {
  await browser.close();
  site.close();
}
