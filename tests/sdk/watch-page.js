// Opens a page in Chromium. Usage: node watch-page.js URL
// For each line [selector, pattern] on stdin, waits for a visible match and prints "seen".
import { createInterface } from "node:readline";

import { screenshot, withPage } from "./page.js";

await withPage(process.argv[2], async (page) => {
  for await (const line of createInterface({ input: process.stdin })) {
    const [selector, pattern] = JSON.parse(line);
    await page.locator(selector, { hasText: new RegExp(pattern) }).first().waitFor();
    await screenshot(page, Date.now());
    console.log("seen");
  }
});
