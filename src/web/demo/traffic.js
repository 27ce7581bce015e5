// Numbered messages from one node to the other, and the counters.

import { byId, every, html } from "../common/page.js";
import { Tally } from "./tally.js";

const PAUSE_MS = 40;

/**
 * @param {import("./client.js").Client} sender
 * @param {import("./client.js").Client} receiver
 * @param {string[]} publishers
 * @param {(publisher: number) => void} onArrival
 */
export async function runTraffic(sender, receiver, publishers, onArrival) {
  let refused = 0;
  for (const namespace of ["plain", "history"]) {
    const tally = new Tally();
    const channels = publishers.map((publisher) => `demo_${namespace}:${publisher}`);
    const subscribed = channels.map((channel, index) =>
      receiver.subscribe(channel, (number) => {
        tally.arrived(channel, number);
        onArrival(index);
      }),
    );
    await Promise.all(subscribed);

    every(PAUSE_MS, () => {
      const number = tally.next();
      const channel = channels[Math.floor(Math.random() * channels.length)];
      sender.call("publish", { channel, data: number }).then(
        () => tally.confirmed(number, performance.now()),
        () => (byId("refused").textContent = String(++refused)),
      );
    });

    const row = byId(namespace);
    const label = row.children[0];
    every(200, () => {
      const { delivered, ...faults } = tally.counts(performance.now());
      const cells = Object.values(faults).map((count) => html("td", count ? "bad" : "good", String(count)));
      row.replaceChildren(label, html("td", "", delivered.toLocaleString("en")), ...cells);
    });
  }
}
