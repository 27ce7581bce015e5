// Just enough of the JSON client protocol for the demo. Apps should use an SDK, which also reconnects.

/** The server sends this or a higher unsubscribe code when it wants the client to subscribe again. */
const RESUBSCRIBE = 2500;

/** @typedef {{ request: Record<string, unknown>, receive: (data: any) => void }} Subscription */

export class Client {
  /** Called if the connection ends other than by `close`. */
  onlost = () => {};
  #socket;
  #lastId = 0;
  /** @type {Map<number, (reply: any) => void>} */
  #waiting = new Map();
  /** @type {Map<string, Subscription>} */
  #subscriptions = new Map();

  /** @param {string} url @param {string} token */
  static async connect(url, token) {
    const socket = new WebSocket(url);
    await new Promise((resolve, reject) => {
      socket.onopen = resolve;
      socket.onerror = () => reject(new Error(`Cannot connect to ${url}.`));
    });
    const client = new Client(socket);
    await client.call("connect", { token });
    return client;
  }

  /** @param {WebSocket} socket */
  constructor(socket) {
    this.#socket = socket;
    socket.onclose = () => this.onlost();
    socket.onmessage = ({ data }) => {
      for (const line of data.split("\n")) this.#handle(JSON.parse(line));
    };
  }

  close() {
    this.#socket.onclose = null;
    this.#socket.close();
  }

  /** @param {string} method @param {object} request @returns {Promise<any>} */
  call(method, request) {
    const id = ++this.#lastId;
    this.#socket.send(JSON.stringify({ id, [method]: request }));
    return new Promise((resolve, reject) => {
      this.#waiting.set(id, (reply) =>
        reply.error ? reject(new Error(`${method}: ${reply.error.message}`)) : resolve(reply[method]),
      );
    });
  }

  /** @param {string} method @param {object} data */
  async rpc(method, data) {
    return (await this.call("rpc", { method, data })).data;
  }

  /**
   * Passes each publication's data to `receive`, and resolves to the data of the reply.
   * @param {string} channel @param {Subscription["receive"]} receive @param {object} [data]
   */
  subscribe(channel, receive, data) {
    const subscription = { request: { channel, data }, receive };
    this.#subscriptions.set(channel, subscription);
    return this.#join(subscription);
  }

  /** @param {Subscription} subscription */
  async #join(subscription) {
    const { recoverable, epoch, offset, publications = [], data } = await this.call("subscribe", subscription.request);
    if (recoverable) {
      subscription.request = { offset, ...subscription.request, recover: true, epoch };
    }
    for (const publication of publications) this.#deliver(subscription, publication);
    return data;
  }

  /** @param {Subscription} subscription @param {{ offset?: number, data: unknown }} publication */
  #deliver(subscription, { offset, data }) {
    if (offset) subscription.request.offset = offset;
    subscription.receive(data);
  }

  /** @param {any} reply */
  #handle(reply) {
    if (reply.id) {
      this.#waiting.get(reply.id)?.(reply);
      this.#waiting.delete(reply.id);
    } else if (reply.push) {
      const subscription = this.#subscriptions.get(reply.push.channel);
      if (!subscription) return;
      if (reply.push.pub) this.#deliver(subscription, reply.push.pub);
      if (reply.push.unsubscribe?.code >= RESUBSCRIBE) this.#join(subscription);
    } else {
      this.#socket.send("{}");
    }
  }
}
