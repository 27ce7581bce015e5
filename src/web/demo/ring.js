// The ring and its buttons.

import { byId, colourOf, every, html, notify, svg } from "../common/page.js";
import { demo } from "./common.js";

/** Keeps the ring up to date, and returns a function that pulses a publisher's dot. @param {string[]} publishers */
export function showRing(publishers) {
  const dots = publishers.map((_, index) => {
    const angle = (2 * Math.PI * index) / publishers.length;
    return svg("circle", { cx: 90 * Math.sin(angle), cy: -90 * Math.cos(angle), r: 4 });
  });
  byId("dots").append(...dots);

  const buttons = ["add", "remove", "kill"].map(byId);
  for (const button of buttons) {
    button.onclick = () => {
      notify("");
      demo(button.id).catch((error) => notify(error.message));
    };
  }

  /** @type {string[]} */
  let owners = [];
  let version = 0;
  every(300, async () => {
    /** @type {{ version: number, phase: string, shards: { name: string, up: boolean }[], actions: string[] }} */
    const ring = await demo("ring");
    if (ring.version !== version) {
      owners = await demo("locate", publishers);
      version = ring.version;
      dots.forEach((dot, index) => (dot.style.fill = colourOf(owners[index])));
    }
    const rows = ring.shards.map(({ name, up }) => {
      const count = owners.filter((owner) => owner === name).length;
      const row = html("li", up ? "" : "down", name, html("small", "", up ? `${count} publishers` : "killed"));
      row.style.setProperty("--colour", colourOf(name));
      return row;
    });
    byId("shards").replaceChildren(...rows);
    byId("phase").textContent = `${rows.length} ${rows.length === 1 ? "shard" : "shards"}, ${ring.phase}`;
    for (const button of buttons) button.toggleAttribute("disabled", !ring.actions.includes(button.id));
  });

  const still = matchMedia("(prefers-reduced-motion)");
  return (/** @type {number} */ index) => {
    if (!still.matches) dots[index].animate({ r: ["6px", "4px"] }, 350);
  };
}
