// What an app does with the JavaScript SDK. The same code runs in Node and in a browser.

const PATIENCE = 30_000;

function same(found, wanted) {
  const [a, b] = [found, wanted].map((value) => JSON.stringify(value));
  if (a !== b) throw new Error(`wanted ${b}, found ${a}`);
}

const refusal = (call) => call.then(() => "no error", (error) => error.code);
const inSeconds = (seconds) => Math.floor(Date.now() / 1000) + seconds;

// Records an emitter's events, so that a scenario can wait for one that has already happened.
function record(emitter, names) {
  const seen = Object.fromEntries(names.map((name) => [name, []]));
  for (const name of names) emitter.on(name, (event) => seen[name].push(event));
  emitter.unread = (name) => seen[name].length;
  emitter.next = async (name) => {
    await until(name, () => seen[name].length);
    return seen[name].shift();
  };
  return emitter;
}

async function until(what, holds) {
  const deadline = Date.now() + PATIENCE;
  while (!(await holds())) {
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
}

// One scenario's users and channels, named apart from those of every other.
class App {
  constructor(host) {
    Object.assign(this, host);
    this.id = Math.random().toString(36).slice(2);
    this.clients = [];
  }

  name = (name) => `${name}-${this.id}`;
  encode = (value) => (this.protobuf ? new TextEncoder().encode(JSON.stringify(value)) : value);
  decode = (data) => (this.protobuf ? JSON.parse(new TextDecoder().decode(data)) : data);

  client(node, user, claims = () => ({})) {
    const getToken = async () => this.sign({ sub: this.name(user), ...claims() });
    const options = { ...this.options, getToken, timeout: PATIENCE, minReconnectDelay: 50 };
    const client = new this.Centrifuge(this.urls[node], options);
    this.clients.push(client);
    return record(client, ["connected", "disconnected", "subscribed", "unsubscribed", "publication"]);
  }

  subscribe(client, channel, options) {
    const subscription = client.newSubscription(channel, options);
    record(subscription, ["subscribed", "unsubscribed", "publication", "join", "leave"]);
    subscription.subscribe();
    client.connect();
    return subscription;
  }

  async subscribed(client, channel, options) {
    const subscription = this.subscribe(client, channel, options);
    await subscription.next("subscribed");
    return subscription;
  }

  async data(source) {
    return this.decode((await source.next("publication")).data);
  }
}

const scenarios = {
  async "publications cross nodes in order"(app) {
    const channel = app.name("chat:room");
    const alice = await app.subscribed(app.client(0, "alice", () => ({ info: { name: "A" } })), channel);
    const bob = await app.subscribed(app.client(1, "bob"), channel);
    const sent = Array.from({ length: 50 }, (_, n) => ({ n, text: 'é "😀"\n' }));
    await Promise.all(sent.map((data) => alice.publish(app.encode(data))));
    for (const data of sent) {
      const { data: received, info } = await bob.next("publication");
      same([app.decode(received), info.user, app.decode(info.connInfo)], [data, app.name("alice"), { name: "A" }]);
      same(await app.data(alice), data);
    }
    await app.api("publish", { channel, data: { nested: [1, 2] }, tags: { kind: "api" } });
    const { data, tags } = await bob.next("publication");
    same([app.decode(data), tags], [{ nested: [1, 2] }, { kind: "api" }]);
  },

  async "subscriptions sent along with connect all start"(app) {
    const alice = app.client(0, "alice");
    const channels = Array.from({ length: 200 }, (_, n) => app.name(`chat:${n}`));
    const subscriptions = channels.map((channel) => app.subscribe(alice, channel));
    for (const subscription of subscriptions) await subscription.next("subscribed");
    await app.api("broadcast", { channels, data: 7 });
    for (const subscription of subscriptions) same(await app.data(subscription), 7);
  },

  async "refusals are final and leave the connection up"(app) {
    const alice = app.client(0, "alice");
    same((await app.subscribe(alice, "private:x").next("unsubscribed")).code, 103);
    same((await app.subscribe(alice, "missing:x").next("unsubscribed")).code, 102);
    same(await refusal(alice.publish("private:x", app.encode(1))), 103);
    same(await refusal(alice.history("chat:x")), 108);
    same(alice.unread("connected"), 1);
    const forger = app.client(1, "eve");
    forger.setToken("not.a.token");
    forger.connect();
    same((await forger.next("disconnected")).code, 3500);
  },

  async "missed publications are recovered, or the app is told"(app) {
    const channel = app.name("log:events");
    const bob = app.client(1, "bob");
    const log = await app.subscribed(bob, channel);
    const away = async (numbers) => {
      bob.disconnect();
      for (const data of numbers) await app.api("publish", { channel, data });
      bob.connect();
      const { wasRecovering, recovered } = await log.next("subscribed");
      return [wasRecovering, recovered];
    };
    await log.publish(app.encode(1));
    same(await app.data(log), 1);
    same(await away([2, 3, 4]), [true, true]);
    await log.publish(app.encode(5));
    for (const n of [2, 3, 4, 5]) same(await app.data(log), n);
    const { publications, offset } = await log.history({ limit: 2, reverse: true });
    same([publications.map(({ data }) => app.decode(data)), Number(offset)], [[5, 4], 5]);

    same(await away(Array.from({ length: 11 }, (_, n) => 6 + n)), [true, false]);
    await log.publish(app.encode("live"));
    same(await app.data(log), "live");
  },

  async "presence, join and leave cross nodes"(app) {
    const channel = app.name("hall:main");
    const alice = await app.subscribed(app.client(0, "alice"), channel);
    same((await alice.next("join")).info.user, app.name("alice"));
    const bob = app.client(1, "bob");
    await app.subscribed(bob, channel);
    same((await alice.next("join")).info.user, app.name("bob"));
    const users = Object.values((await alice.presence()).clients).map(({ user }) => user);
    same(users.sort(), ["alice", "bob"].map(app.name));
    bob.disconnect();
    same((await alice.next("leave")).info.user, app.name("bob"));
    await until("one member", async () => (await alice.presenceStats()).numUsers === 1);
  },

  async "tokens are refreshed on the live socket"(app) {
    const channel = app.name("private:news");
    const issued = { connection: 0, subscription: 0 };
    const alice = app.client(0, "alice", () => ({ exp: inSeconds(issued.connection++ ? 4 : -60) }));
    const getToken = async () => {
      issued.subscription++;
      return app.sign({ sub: app.name("alice"), channel, exp: inSeconds(4) });
    };
    const news = await app.subscribed(alice, channel, { getToken });
    const before = { ...issued };
    await until("two refreshes", () => Object.keys(issued).every((kind) => issued[kind] >= before[kind] + 2));
    await app.api("publish", { channel, data: "still here" });
    same(await app.data(news), "still here");
    // Pings come every second, so an unanswered one would have shown by now too.
    same([alice.unread("connected"), news.unread("subscribed")], [1, 0]);
  },

  async "a server-side subscription with an empty result starts"(app) {
    const channel = app.name("private:plain");
    const alice = app.client(1, "alice", () => ({ channels: [channel] }));
    alice.connect();
    same((await alice.next("subscribed")).channel, channel);
    await app.api("publish", { channel, data: 1 });
    same(await app.data(alice), 1);
  },

  async "the server subscribes, unsubscribes and disconnects"(app) {
    const [log, extra, user] = ["log:personal", "private:extra", "alice"].map(app.name);
    const alice = app.client(1, "alice", () => ({ channels: [log] }));
    alice.connect();
    same((await alice.next("subscribed")).channel, log);
    alice.disconnect();
    await app.api("publish", { channel: log, data: "missed" });
    alice.connect();
    same((await alice.next("subscribed")).recovered, true);
    same(await app.data(alice), "missed");

    await app.api("subscribe", { user, channel: extra, data: { hello: 1 } });
    const { channel, data } = await alice.next("subscribed");
    same([channel, app.decode(data)], [extra, { hello: 1 }]);
    await app.api("publish", { channel: extra, data: "pushed" });
    same(await app.data(alice), "pushed");
    await app.api("unsubscribe", { user, channel: extra });
    same((await alice.next("unsubscribed")).channel, extra);

    await alice.next("disconnected");
    await app.api("disconnect", { user, disconnect: { code: 4501, reason: "banned" } });
    same(await alice.next("disconnected"), { code: 4501, reason: "banned" });
  },

  async "a binary namespace serves Protobuf clients alone"(app) {
    const [alice, channel] = [app.client(0, "alice"), app.name("blob:x")];
    if (app.protobuf) {
      const bytes = [0, 255, 10, 1];
      const blob = await app.subscribed(alice, channel);
      await blob.publish(new Uint8Array(bytes));
      same([...(await blob.next("publication")).data], bytes);
      same(await refusal(alice.publish(app.name("chat:x"), new Uint8Array(bytes))), 107);
    } else {
      await app.subscribe(alice, channel).next("unsubscribed");
      same(alice.state, "connected");
    }
  },
};

// Runs every scenario, and gives one line for each that failed.
export async function run(host) {
  const failures = await Promise.all(
    Object.entries(scenarios).map(async ([name, scenario]) => {
      const app = new App(host);
      try {
        await scenario(app);
        return [];
      } catch (error) {
        return [`${host.protobuf ? "Protobuf" : "JSON"}: ${name}: ${error.stack ?? JSON.stringify(error)}`];
      } finally {
        app.clients.forEach((client) => client.disconnect());
      }
    }),
  );
  return failures.flat();
}
