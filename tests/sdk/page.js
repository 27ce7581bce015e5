// What holds for each of our pages: no script error, nothing loaded from elsewhere, and it fits a phone.
import assert from "node:assert/strict";

import { chromium } from "playwright-core";

/** Opens `url` and calls `use(page)`. With SCREENSHOTS set to a directory, saves pictures there. */
export async function withPage(url, use) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
  const page = await browser.newPage({ viewport: { width: 1280, height: 760 } });
  page.setDefaultTimeout(60_000);
  const faults = [];
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
  page.on("pageerror", (error) => faults.push(error.message));
  try {
    await page.goto(url);
    await use(page);
    await page.setViewportSize({ width: 360, height: 740 });
    await screenshot(page, "phone");
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, await page.innerText("body"));
    throw error;
  } finally {
    await browser.close();
  }
}

export async function screenshot(page, name) {
  const directory = process.env.SCREENSHOTS;
  if (directory) await page.screenshot({ path: `${directory}/${name}.png`, fullPage: true });
}
