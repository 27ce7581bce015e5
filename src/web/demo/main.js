// Starts a visit: new people, their connections and the page's parts.

import { showChat } from "./chat.js";
import { Client } from "./client.js";
import { notify } from "../common/page.js";
import { demo } from "./common.js";
import { simulateFriends } from "./friends.js";
import { showFriends } from "./map.js";
import { showRing } from "./ring.js";
import { runTraffic } from "./traffic.js";

const PUBLISHERS = 48;

addEventListener("unhandledrejection", ({ reason }) => notify(String(reason)));

async function start() {
  /** @type {import("./common.js").Session} */
  const session = await demo("session");
  const [you, sender] = await Promise.all(session.nodes.map((url) => Client.connect(url, session.you.token)));
  you.onlost = sender.onlost = () => notify("The connection to a node was lost. Reload this page.");

  const publishers = Array.from({ length: PUBLISHERS }, (_, index) => `${session.id}-${index}`);
  await Promise.all([
    runTraffic(sender, you, publishers, showRing(publishers)),
    showFriends(you, session.friends),
    showChat(you, session),
  ]);
  simulateFriends(session);
}

start();
