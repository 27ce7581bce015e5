"""What an app does with the Python SDK, in both encodings."""

import asyncio
import json
import time
import unittest
import uuid
from collections import Counter, defaultdict

import cent
import centrifuge

from backend import CLUSTER, PATIENCE, api, sign


class Events:
    """An event handler that queues each `on_<name>` call."""

    def __init__(self):
        self.queues = defaultdict(asyncio.Queue)

    def __getattr__(self, method):
        if not method.startswith("on_"):
            raise AttributeError(method)
        return self.queues[method.removeprefix("on_")].put

    async def next(self, name):
        return await asyncio.wait_for(self.queues[name].get(), PATIENCE)


class Json(unittest.IsolatedAsyncioTestCase):
    protobuf = False

    def setUp(self):
        self.suffix = uuid.uuid4().hex

    def name(self, name):
        return f"{name}-{self.suffix}"

    def encode(self, value):
        return json.dumps(value).encode() if self.protobuf else value

    def decode(self, data):
        return json.loads(data) if self.protobuf else data

    async def data(self, events):
        return self.decode((await events.next("publication")).pub.data)

    async def connect(self, node, user, claims=dict):
        async def get_token():
            return sign(sub=self.name(user), **claims())

        events = Events()
        client = centrifuge.Client(
            CLUSTER["urls"][node],
            events=events,
            get_token=get_token,
            use_protobuf=self.protobuf,
            timeout=PATIENCE,
            proxy=None,
        )
        self.addAsyncCleanup(client.disconnect)
        await client.connect()
        await events.next("connected")
        return client, events

    async def subscribe(self, client, channel, **options):
        events = Events()
        subscription = client.new_subscription(channel, events=events, **options)
        await subscription.subscribe()
        await events.next("subscribed")
        return subscription, events

    async def test_publications_cross_nodes_in_order(self):
        channel = self.name("chat:room")
        alice, _ = await self.connect(0, "alice")
        bob, _ = await self.connect(1, "bob")
        _, received = await self.subscribe(bob, channel)
        sent = [{"n": n, "text": 'é "😀"\n\u2028'} for n in range(20)]
        for data in sent:
            await alice.publish(channel, self.encode(data))
        for data in sent:
            pub = (await received.next("publication")).pub
            self.assertEqual((self.decode(pub.data), pub.info.user), (data, self.name("alice")))
        with self.assertRaises(centrifuge.ReplyError) as refusal:
            await alice.publish("private:x", self.encode(1))
        self.assertEqual(refusal.exception.code, 103)

    async def test_missed_publications_are_recovered(self):
        channel = self.name("log:events")
        bob, _ = await self.connect(1, "bob")
        log, events = await self.subscribe(bob, channel)
        await bob.disconnect()
        for n in range(3):
            api.publish(cent.PublishRequest(channel=channel, data={"n": n}))
        await bob.connect()
        self.assertTrue((await events.next("subscribed")).recovered)
        self.assertEqual([await self.data(events) for _ in range(3)], [{"n": n} for n in range(3)])
        history = await log.history(limit=-1)
        self.assertEqual(([pub.offset for pub in history.publications], history.offset), ([1, 2, 3], 3))

    async def test_no_message_exceeds_the_websocket_librarys_limit(self):
        channel, data = self.name("long:events"), "x" * 60_000
        publish = cent.PublishRequest(channel=channel, data=data)
        bob, connection = await self.connect(1, "bob")
        _, events = await self.subscribe(bob, channel)
        # The call blocks this client, so its output piles up.
        api.batch(cent.BatchRequest(requests=[publish] * 30, parallel=True))
        for _ in range(30):
            self.assertEqual(await self.data(events), data)
        self.assertTrue(connection.queues["connected"].empty())

        await bob.disconnect()
        api.batch(cent.BatchRequest(requests=[publish] * 30, parallel=True))
        await bob.connect()
        recovered = (await events.next("subscribed")).recovered
        api.publish(cent.PublishRequest(channel=channel, data="live"))
        wanted = [data] * 30 * recovered + ["live"]
        self.assertEqual([await self.data(events) for _ in wanted], wanted)

    async def test_presence_join_and_leave_cross_nodes(self):
        channel = self.name("hall:main")
        alice, _ = await self.connect(0, "alice")
        hall, events = await self.subscribe(alice, channel)
        self.assertEqual((await events.next("join")).info.user, self.name("alice"))
        bob, _ = await self.connect(1, "bob")
        await self.subscribe(bob, channel)
        self.assertEqual((await events.next("join")).info.user, self.name("bob"))
        users = {info.user for info in (await hall.presence()).clients.values()}
        self.assertEqual(users, {self.name("alice"), self.name("bob")})
        self.assertEqual((await hall.presence_stats()).num_users, 2)
        self.assertEqual(len(api.presence(cent.PresenceRequest(channel=channel)).presence), 2)
        await bob.disconnect()
        self.assertEqual((await events.next("leave")).info.user, self.name("bob"))

    async def test_tokens_are_refreshed_on_the_live_socket(self):
        channel, issued = self.name("private:news"), Counter()

        def expiry(kind):
            issued[kind] += 1
            return {"exp": int(time.time()) + (4 if issued[kind] == 1 else 600)}

        async def get_token(channel):
            return sign(sub=self.name("alice"), channel=channel, **expiry("subscription"))

        async def refreshed():
            while min(issued.values()) < 2:
                await asyncio.sleep(0.05)

        alice, connection = await self.connect(0, "alice", lambda: expiry("connection"))
        news, events = await self.subscribe(alice, channel, get_token=get_token)
        await asyncio.wait_for(refreshed(), PATIENCE)
        await alice.publish(self.name("chat:x"), self.encode("after the refreshes"))
        api.publish(cent.PublishRequest(channel=channel, data="still here"))
        self.assertEqual(await self.data(events), "still here")
        for queue in connection.queues["connected"], connection.queues["error"], events.queues["subscribed"]:
            self.assertTrue(queue.empty())

    async def test_the_server_subscribes_unsubscribes_and_disconnects(self):
        channel, user = self.name("private:inbox"), self.name("alice")
        _, events = await self.connect(1, "alice", lambda: {"channels": [channel]})
        self.assertEqual((await events.next("subscribed")).channel, channel)
        api.publish(cent.PublishRequest(channel=channel, data="pushed"))
        self.assertEqual(await self.data(events), "pushed")
        api.unsubscribe(cent.UnsubscribeRequest(user=user, channel=channel))
        self.assertEqual((await events.next("unsubscribed")).channel, channel)
        api.disconnect(cent.DisconnectRequest(user=user))
        self.assertEqual((await events.next("disconnected")).code, 3503)


class Protobuf(Json):
    protobuf = True
