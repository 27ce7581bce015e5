// Uses the demo page of `ringway dev` in Chromium. Usage: node demo.js URL
import assert from "node:assert/strict";

import { Tally } from "../../src/web/demo/tally.js";
import { screenshot, withPage } from "./page.js";

// Zeroes on the page mean something only if its counters can tell each fault.
const tally = new Tally();
for (let n = 0; n < 3; n++) tally.confirmed(tally.next(), 0);
tally.next();
for (const number of [2, 1, 2]) tally.arrived("channel", number);
assert.deepEqual(tally.counts(60_000), { delivered: 2, lost: 1, doubled: 1, reordered: 1 });

let page;
const see = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const faults = async (row) => (await page.locator(`#${row} td`).allTextContents()).slice(1).map(Number);

/** Waits for 150 more deliveries, which takes longer than a message needs to count as lost. */
async function flow() {
  const delivered = async () => Number((await page.locator("#history td").first().textContent()).replaceAll(",", ""));
  const [goal, deadline] = [(await delivered()) + 150, Date.now() + 60_000];
  while ((await delivered()) < goal) {
    assert.ok(Date.now() < deadline, "messages have stopped");
    await page.waitForTimeout(250);
  }
}

async function useTheRing() {
  for (const [button, shards] of [["add", 5], ["remove", 4], ["add", 5]]) {
    await page.click(`#${button}`);
    await see("#phase", `${shards} shards, stable`);
  }
  await flow();
  await see("#plain", /\d000$/);
  assert.deepEqual([await faults("plain"), await faults("history")], [[0, 0, 0], [0, 0, 0]]);
}

async function killAShard() {
  // The page locates its publishers again once the failover has changed the ring.
  await Promise.all([page.waitForResponse("**/demo/locate"), page.click("#kill")]);
  await see("#kill:enabled");
  await flow();
  await see("#history", /\d000$/);
  assert.deepEqual([(await faults("plain")).slice(1), await faults("history")], [[0, 0], [0, 0, 0]]);
}

async function watchFriends() {
  const distance = page.locator("#friends li", { hasText: "Ada" }).locator("small");
  await distance.filter({ hasText: /^[\d,]+ m$/ }).waitFor();
  await distance.filter({ hasNotText: await distance.textContent() }).waitFor();
  await see("#map g text", /Ada \d\.\d km/);
  await see("#friends li.online", "Finn");
  await see("#friends li:not(.online)", "Finn");
}

async function chat() {
  await see("#messages li", "Anyone up for lunch?");
  await page.fill("#text", "<i>still text</i>");
  await page.press("#text", "Enter");
  await see("#messages .own p", "<i>still text</i>");
  const unread = page.locator("#messages .own b");
  const first = await unread.textContent();
  assert.match(first, /^[1-6]$/);
  await unread.filter({ hasNotText: first }).waitFor({ state: "attached" });
  assert.ok(Number(await unread.textContent()) < Number(first));
}

await withPage(process.argv[2], async (opened) => {
  page = opened;
  await Promise.all([useTheRing(), watchFriends(), chat()]);
  await killAShard();
  await screenshot(page, "desktop");
  assert.equal(await page.textContent("#notice"), "");
});
