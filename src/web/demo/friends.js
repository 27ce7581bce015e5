// The simulated friends. Each is a client with its own WebSocket, who walks, chats and drops offline.

import { Client } from "./client.js";
import { every, sleep } from "../common/page.js";
import { toPlace } from "./common.js";

const LINES = [
  "Anyone up for lunch?",
  "Yes! The place by the river?",
  "On my way, ten minutes",
  "Save me a seat",
  "Cutting through the park",
  "Did someone just resize the ring?",
  "Didn't notice a thing",
  "Coffee after?",
];
const SECONDS_BETWEEN_LINES = 4;
/** Each friend is away for the last part of every cycle, out of step with the others. */
const CYCLE_SECONDS = 72;
const AWAY_SECONDS = 20;

/** @param {import("./common.js").Session} session */
export function simulateFriends({ id: room, friends, nodes }) {
  let spoken = 0;
  friends.forEach(({ token }, index) => {
    /** @type {Client | undefined} */
    let client;
    let lastRead = 0;

    const step = async (/** @type {number} */ second) => {
      const inCycle = (second + (index * (CYCLE_SECONDS - AWAY_SECONDS - 4)) / (friends.length - 1)) % CYCLE_SECONDS;
      if (inCycle >= CYCLE_SECONDS - AWAY_SECONDS) {
        client?.close();
        client = undefined;
        return;
      }
      if (!client) {
        client = await Client.connect(nodes[index % nodes.length], token);
        await client.rpc("nearby.share", { with: "friends" });
      }
      await client.rpc("nearby.update", walk(index, second));

      if (second % (SECONDS_BETWEEN_LINES * friends.length) === index * SECONDS_BETWEEN_LINES) {
        const text = LINES[spoken++ % LINES.length];
        await client.rpc("room.send", { room, data: { text }, key: crypto.randomUUID() });
      } else if (Math.random() < 0.25) {
        const newest = (await client.rpc("room.messages", { room, limit: 1 })).messages[0]?.id ?? 0;
        if (newest > lastRead) await client.rpc("room.read", { room, id: newest });
        lastRead = newest;
      }
    };
    sleep(index * 150).then(() => every(1000, step));
  });
}

/** A wavy lap around the centre. The outermost ones leave the 2 km range now and then.
 * @param {number} index @param {number} second */
function walk(index, second) {
  const radius = 700 + 240 * index + 260 * Math.sin(second / 7 - index);
  const angle = 2.4 * index + second / 40 + 0.2 * Math.sin(second / 9 + 2 * index);
  return toPlace(radius * Math.cos(angle), radius * Math.sin(angle));
}
