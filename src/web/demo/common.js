// The demo's people, its backend and its patch of the world.

/** @typedef {{ id: string, name: string, token: string }} Person */
/** @typedef {{ id: string, you: Person, friends: Person[], nodes: string[] }} Session */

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
