// The group chat. Beside each message is the number of members who have not read it.

import { byId, every, html } from "../common/page.js";

const MESSAGES_SHOWN = 10;

/** @param {import("./client.js").Client} client @param {import("./common.js").Session} session */
export async function showChat(client, { id: room, you, friends }) {
  const names = new Map(friends.map(({ id, name }) => [id, name]));
  let stale = true;
  let lastRead = 0;
  await client.subscribe(`room:${room}`, () => (stale = true));

  every(150, async () => {
    if (!stale) return;
    stale = false;
    /** @type {{ messages: { id: number, user: string, data: { text: string }, unread: number }[] }} */
    const { messages } = await client.rpc("room.messages", { room, limit: MESSAGES_SHOWN });
    const rows = messages.map(({ user, data, unread }) => {
      const parts = [html("p", "", data.text), html("b", "", unread ? String(unread) : "")];
      return user === you.id ? html("li", "own", ...parts) : html("li", "", html("small", "", names.get(user) ?? user), ...parts);
    });
    byId("messages").replaceChildren(...rows);
    const newest = messages.at(-1)?.id ?? 0;
    if (newest > lastRead) {
      lastRead = newest;
      await client.rpc("room.read", { room, id: newest });
    }
  });

  const input = /** @type {HTMLInputElement} */ (byId("text"));
  byId("compose").onsubmit = async (event) => {
    event.preventDefault();
    const text = input.value.trim();
    if (!text) return;
    await client.rpc("room.send", { room, data: { text }, key: crypto.randomUUID() });
    input.value = "";
  };
}
