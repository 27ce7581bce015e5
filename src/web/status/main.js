// Draws the cluster as one node sees it. It only reads.

import { byId, colourOf, every, html, notify, svg } from "../common/page.js";

/** @typedef {{ id: string, at: number, series: Record<string, number> }} Reading */
/** @typedef {{ name: string, weight: number, address: string, dead: boolean, cut_off: string[] }} Shard */
/** @typedef {{ version: number, phase: string, by: string, started_at: number, from: Shard[], to: Shard[] }} Routing */
/** @typedef {{ id: string, name: string, release: string, acknowledged: number, coordinator: boolean, reading: Reading | null }} Member */
/** @typedef {{ routing: Routing | null, nodes: Member[], standbys: number, refusal: string | null, waiting_for: string | null, own: Reading }} View */

const PAUSE_MS = 500;
/** Rates are taken over this many views. */
const WINDOW = 6;
/** Smaller arcs have no room for a name. */
const LABELLED_SHARE = 0.05;

/** @type {View[]} */
const views = [];

/** @param {number | undefined} value */
const figure = (value) => (value === undefined ? "–" : Math.round(value).toLocaleString("en"));
/** @param {number} count @param {string} thing */
const plural = (count, thing) => `${count} ${thing}${count === 1 ? "" : "s"}`;
/** @param {(string | Node)[]} children */
const cell = (...children) => html("td", "", ...children);

/** @param {Shard[]} ring @param {string} name */
function share(ring, name) {
  const total = ring.reduce((sum, shard) => sum + shard.weight, 0);
  return (ring.find((shard) => shard.name === name)?.weight ?? 0) / total;
}

/** @param {Member} node @param {string} series */
function rate({ id, reading }, series) {
  const first = views.flatMap((view) => view.nodes).find((node) => node.reading?.id === id)?.reading;
  if (!reading || !first || reading.at <= first.at) return undefined;
  return (((reading.series[series] ?? 0) - (first.series[series] ?? 0)) * 1000) / (reading.at - first.at);
}

/** @param {Shard[]} ring @param {number} r @param {boolean} labelled */
function arcs(ring, r, labelled) {
  let start = 0;
  return ring.flatMap(({ name, dead }) => {
    const size = share(ring, name);
    const arc = svg("circle", { r, pathLength: 1, "stroke-width": 20, "stroke-dashoffset": -start });
    Object.assign(arc.style, { stroke: colourOf(name), strokeDasharray: `${size * 0.98} 1`, opacity: dead ? 0.2 : 1 });
    const angle = 2 * Math.PI * (start + size / 2);
    const label = svg("text", { x: (r + 26) * Math.sin(angle), y: -(r + 22) * Math.cos(angle) });
    label.textContent = name;
    start += size;
    return labelled && size >= LABELLED_SHARE ? [arc, label] : [arc];
  });
}

/** @param {Routing} routing */
function drawRing({ version, phase, by, started_at, from, to }) {
  const moving = phase !== "stable";
  const centre = svg("text");
  centre.textContent = moving ? `${from.length} → ${plural(to.length, "shard")}` : plural(to.length, "shard");
  byId("ring").replaceChildren(...arcs(to, 88, true), ...(moving ? arcs(from, 63, false) : []), centre);
  byId("version").textContent = `version ${version}`;
  for (const step of byId("phases").children) step.classList.toggle("current", step.id === phase);
  const when = `${new Date(started_at).toLocaleString()}, by ${by}`;
  byId("change").textContent = moving ? `Moving from the inner ring to the outer. Started ${when}.` : `Last change: ${when}.`;
}

/** @param {Routing} routing @param {Member[]} nodes */
function shardRows({ from, to }, nodes) {
  const has = (/** @type {Shard[]} */ ring, /** @type {Shard} */ { name, address }) =>
    ring.some((other) => other.name === name && other.address === address);
  return [...to, ...from.filter((shard) => !has(to, shard))].map((shard) => {
    const { name, address, dead, cut_off } = shard;
    const swatch = html("span", "swatch");
    swatch.style.background = colourOf(name);
    const movement = has(from, shard) ? (has(to, shard) ? "" : "leaving") : "joining";
    const health = dead ? "dead" : cut_off.length ? `cut off from ${cut_off.join(", ")}` : "up";
    const [before, after] = [from, to].map((ring) => `${(100 * share(ring, name)).toFixed(1)}%`);
    const rates = nodes.flatMap((node) => rate(node, `ringway_shard_published_total{shard="${name}"}`) ?? []);
    return html(
      "tr",
      "",
      cell(swatch, name, html("small", "", movement)),
      html("td", health === "up" ? "good" : "bad", health),
      cell(before === after ? after : `${before} → ${after}`),
      cell(figure(rates.length ? rates.reduce((sum, next) => sum + next) : undefined)),
      cell(address),
    );
  });
}

/** @param {Member} node @param {View} view */
function nodeRow(node, { routing, own }) {
  const series = node.reading?.series ?? {};
  const notes = [
    node.id === own.id && "this node",
    node.coordinator && "coordinator",
    series.ringway_draining && "draining",
    !node.reading && "no metrics, so its load is left out",
  ];
  const progress = html("progress", "");
  if (node.reading) progress.setAttribute("value", String(series.ringway_handover_progress_ratio));
  const behind = node.acknowledged < (routing?.version ?? 0);
  return html(
    "tr",
    "",
    cell(node.name, html("small", "", notes.filter(Boolean).join(", "))),
    behind ? cell("working", progress) : html("td", "good", "up to date"),
    cell(figure(series.ringway_connections)),
    cell(figure(rate(node, "ringway_deliveries_total"))),
    cell(figure(series.ringway_gaps_total)),
    cell(node.release),
  );
}

/** @param {View} view */
function draw(view) {
  const { routing, nodes, standbys, refusal, waiting_for, own } = view;
  const problems = [
    waiting_for && `This node is waiting for ${waiting_for}.`,
    own.series.ringway_etcd_up === 0 && "This node cannot reach etcd. What follows is the last that it heard.",
    refusal && `The wanted ring is refused, and the last good one stays: ${refusal}.`,
  ];
  notify(problems.filter(Boolean).join("\n"));
  byId("summary").textContent = `${plural(nodes.length, "node")}, ${plural(routing?.to.length ?? 0, "shard")}`;
  byId("standbys").textContent = `${plural(standbys, "standby")} free`;
  byId("nodes").replaceChildren(...nodes.map((node) => nodeRow(node, view)));
  if (routing) {
    drawRing(routing);
    byId("shards").replaceChildren(...shardRows(routing, nodes));
  }
}

every(PAUSE_MS, async () => {
  const response = await fetch("status/cluster", { signal: AbortSignal.timeout(5000) }).catch(() => undefined);
  if (!response?.ok) return notify("This node does not answer. What follows is out of date.");
  const view = await response.json();
  if (views.push(view) > WINDOW) views.shift();
  draw(view);
});
