// Runs the scenarios in Node, in both encodings.
import assert from "node:assert/strict";

import { Centrifuge } from "centrifuge";
import { Centrifuge as ProtobufCentrifuge } from "centrifuge/build/protobuf";
import WebSocket from "ws";

import { api, cluster, sign } from "./backend.js";
import { run } from "./scenarios.js";

const host = { api, sign, urls: cluster.urls, options: { websocket: WebSocket } };
const failures = await Promise.all([
  run({ ...host, Centrifuge, protobuf: false }),
  run({ ...host, Centrifuge: ProtobufCentrifuge, protobuf: true }),
]);
assert.deepEqual(failures.flat(), []);
