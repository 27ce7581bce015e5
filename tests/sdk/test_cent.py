"""The `cent` client drives the HTTP API."""

import unittest

import cent

from backend import CLUSTER, api


class Cent(unittest.TestCase):
    def test_history_follows_publishes_and_idempotency_keys(self):
        channel = "log:cent"
        once = cent.PublishRequest(channel=channel, data={"n": 1}, tags={"a": "b"}, idempotency_key="k")
        first = api.publish(once)
        self.assertEqual((first.offset, api.publish(once)), (1, first))
        api.publish(cent.PublishRequest(channel=channel, data="unkept", skip_history=True))
        api.publish(cent.PublishRequest(channel=channel, data=None, b64data="WzJd"))

        history = api.history(cent.HistoryRequest(channel=channel, limit=-1))
        kept = [(pub.data, pub.tags) for pub in history.publications]
        self.assertEqual((kept, history.epoch), ([({"n": 1}, {"a": "b"}), ([2], None)], first.epoch))
        since = cent.StreamPosition(offset=1, epoch=first.epoch)
        later = api.history(cent.HistoryRequest(channel=channel, limit=10, since=since))
        self.assertEqual([pub.offset for pub in later.publications], [2])

        api.history_remove(cent.HistoryRemoveRequest(channel=channel))
        history = api.history(cent.HistoryRequest(channel=channel, limit=-1))
        self.assertEqual((history.publications, history.offset), ([], 2))

    def test_broadcast_and_batch_answer_in_order(self):
        channels = ["log:broadcast", "missing:x", "chat:x"]
        kept, unknown, plain = api.broadcast(cent.BroadcastRequest(channels=channels, data=1)).responses
        self.assertEqual((kept.result.offset, unknown.error.code, plain.result.offset), (1, 102, 0))
        requests = [
            cent.PublishRequest(channel="log:batch", data=1),
            cent.HistoryRequest(channel="log:batch"),
            cent.PresenceStatsRequest(channel="hall:empty"),
            cent.SubscribeRequest(user="absent", channel="chat:x"),
        ]
        published, history, stats, _ = api.batch(cent.BatchRequest(requests=requests)).replies
        self.assertEqual((published.offset, history.offset, stats.num_clients), (1, 1, 0))

    def test_info_lists_every_node(self):
        self.assertEqual(len({node.uid for node in api.info(cent.InfoRequest()).nodes}), 2)

    def test_errors_become_exceptions(self):
        with self.assertRaises(cent.CentApiResponseError) as refusal:
            api.history(cent.HistoryRequest(channel="chat:x"))
        self.assertEqual(refusal.exception.code, 108)
        with self.assertRaises(cent.CentUnauthorizedError):
            cent.Client(CLUSTER["api_url"], "wrong").info(cent.InfoRequest())
