// Nearby friends and their online dots, drawn only from what the server sends.

import { byId, every, html, svg } from "../common/page.js";
import { toMetres, toPlace } from "./common.js";

const RADIUS_M = 2000;
const METRES_PER_PIXEL = 10;

/** @typedef {{ type?: string, user: string, lat: number, lon: number, distance_m: number }} Location */

/** @param {import("./client.js").Client} client @param {import("./common.js").Person[]} friends */
export async function showFriends(client, friends) {
  const views = new Map(friends.map((friend) => [friend.id, friendView(friend.name)]));
  /** @param {Location} location */
  const move = (location) => views.get(location.user)?.move(location);
  /** @param {{ users: Record<string, { online: boolean }> }} statuses */
  const light = ({ users }) => {
    for (const [user, { online }] of Object.entries(users)) views.get(user)?.light(online);
  };

  await client.rpc("nearby.share", { with: "friends" });
  const stay = () => client.rpc("nearby.update", toPlace(0, 0));
  await stay();
  (await client.subscribe("nearby", move, { radius_m: RADIUS_M })).friends.forEach(move);
  light(await client.subscribe("presence", light, { users: [...views.keys()] }));
  every(30_000, (count) => count && stay());
}

/** @param {string} name */
function friendView(name) {
  const [marker, label] = [svg("g"), svg("text", { y: -15 })];
  marker.append(svg("circle", { r: 9 }), label);
  const distance = html("small", "", "not nearby");
  const row = html("li", "", name, distance);
  byId("friends").append(row);
  return {
    /** @param {Location} location */
    move(location) {
      if (location.type === "gone") {
        distance.textContent = "not nearby";
        marker.remove();
        return;
      }
      const { east, north } = toMetres(location);
      marker.style.transform = `translate(${east / METRES_PER_PIXEL}px, ${-north / METRES_PER_PIXEL}px)`;
      distance.textContent = `${Math.round(location.distance_m).toLocaleString("en")} m`;
      label.textContent = `${name} ${(location.distance_m / 1000).toFixed(1)} km`;
      if (!marker.isConnected) byId("map").append(marker);
    },
    /** @param {boolean} online */
    light(online) {
      for (const element of [marker, row]) element.classList.toggle("online", online);
      row.title = online ? "online" : "offline";
    },
  };
}
