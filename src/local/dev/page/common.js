// What the page's parts share.

/** @typedef {{ id: string, name: string, token: string }} Person */
/** @typedef {{ id: string, you: Person, friends: Person[], nodes: string[] }} Session */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Strings among `children` stay text. @param {string} tag @param {string} className @param {(Node | string)[]} children */
export function html(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/** @param {string} tag @param {Record<string, number>} attributes */
export function svg(tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {string} text */
export function notify(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
}

/** Runs `step` for ever, pausing after each. A failure is shown and the next step goes ahead.
 * @param {number} ms @param {(count: number) => unknown} step */
export async function every(ms, step) {
  for (let count = 0; ; count++) {
    try {
      await step(count);
    } catch (error) {
      notify(String(error));
    }
    await sleep(ms);
  }
}

/** Calls `ringway dev` itself, for tokens and the ring. @param {string} path @param {object} body */
export async function demo(path, body = {}) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`demo/${path}`, request).catch(() => {
    throw new Error("ringway dev has stopped. Start it, then reload this page.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const CENTRE = { lat: 52.37, lon: 4.89 };
const METRES_PER_LAT = 111_195;
const METRES_PER_LON = METRES_PER_LAT * Math.cos((CENTRE.lat * Math.PI) / 180);

/** The place so many metres from the map's centre. @param {number} east @param {number} north */
export const toPlace = (east, north) => ({
  lat: CENTRE.lat + north / METRES_PER_LAT,
  lon: CENTRE.lon + east / METRES_PER_LON,
});

/** @param {{ lat: number, lon: number }} place */
export const toMetres = ({ lat, lon }) => ({
  east: (lon - CENTRE.lon) * METRES_PER_LON,
  north: (lat - CENTRE.lat) * METRES_PER_LAT,
});
