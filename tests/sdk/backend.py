"""The app's backend, as the tests see it: it signs tokens and calls the HTTP API."""

import json
import os

import cent
import jwt

CLUSTER = json.loads(os.environ["CLUSTER"])
PATIENCE = 30

api = cent.Client(CLUSTER["api_url"], CLUSTER["api_key"], timeout=PATIENCE)


def sign(**claims):
    return jwt.encode(claims, CLUSTER["token_secret"])
