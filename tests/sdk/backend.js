// The app's backend, as the scenarios see it: it signs tokens and calls the HTTP API.
import { createHmac } from "node:crypto";

export const cluster = JSON.parse(process.env.CLUSTER);

export function sign(claims) {
  const part = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const signed = `${part({ alg: "HS256", typ: "JWT" })}.${part(claims)}`;
  return `${signed}.${createHmac("sha256", cluster.token_secret).update(signed).digest("base64url")}`;
}

// The body is pretty-printed on purpose: the SDKs split messages on newlines.
export async function api(method, params) {
  const response = await fetch(`${cluster.api_url}/${method}`, {
    method: "POST",
    headers: { "X-API-Key": cluster.api_key },
    body: JSON.stringify(params, null, 2),
  });
  const reply = await response.json();
  if (reply.error) throw new Error(`${method}: ${reply.error.message}`);
  return reply.result;
}
