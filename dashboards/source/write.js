// Saves each board as JSON or, with --check, compares it with what is saved.
import { readFileSync, writeFileSync } from "node:fs";

import { boards } from "./boards.js";

for (const [name, board] of Object.entries(boards)) {
  const file = new URL(`../grafana/${name}.json`, import.meta.url);
  const json = `${JSON.stringify(board, null, 2)}\n`;
  if (!process.argv.includes("--check")) {
    writeFileSync(file, json);
  } else if (readFileSync(file, "utf8") !== json) {
    console.error(`${name}.json is out of date: run dashboards/source/build`);
    process.exitCode = 1;
  }
}
