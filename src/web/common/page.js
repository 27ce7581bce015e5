// What the status page and the demo share.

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

/** A shard's colour. Names that differ in a trailing number get hues far apart. @param {string} shard */
export function colourOf(shard) {
  const number = [...shard].reduce((sum, letter) => (sum * 10 + letter.charCodeAt(0)) % 1_000_003, 0);
  return `oklch(0.68 0.16 ${(number * 137.5) % 360})`;
}
