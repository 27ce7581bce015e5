"""Holds docs/openapi.yaml against a running node, by posting each method's example in the file's order."""

import unittest
from pathlib import Path

import requests
import yaml
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from backend import CLUSTER, PATIENCE

SPEC = yaml.safe_load((Path(__file__).parents[2] / "docs/openapi.yaml").read_text())
METHODS = {path.removeprefix("/api/"): item["post"] for path, item in SPEC["paths"].items() if path != "/api"}
HEADERS = {"X-API-Key": CLUSTER["api_key"]}


def expand(node):
    """Inlines references and closes every object, so that a field the file lacks is a failure."""
    if isinstance(node, list):
        return [expand(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, section, name = node["$ref"].split("/")
        return expand(SPEC["components"][section][name])
    closed = {"additionalProperties": False} if node.get("type") == "object" else {}
    return closed | {key: expand(value) for key, value in node.items()}


def content(part):
    return expand(part)["content"]["application/json"]


def post(method, body):
    return requests.post(
        f"{CLUSTER['api_url']}/{method}", json=body, headers=HEADERS, timeout=PATIENCE
    ).json()


class OpenApi(unittest.TestCase):
    def test_the_file_is_valid_and_lists_exactly_the_servers_methods(self):
        validate(SPEC)
        served = requests.get(CLUSTER["api_url"], headers=HEADERS, timeout=PATIENCE).json()["methods"]
        self.assertEqual(sorted(METHODS), sorted(served))

    def test_examples_succeed_and_required_fields_are_required(self):
        for method, operation in METHODS.items():
            with self.subTest(method):
                request = content(operation["requestBody"])
                replies = Draft202012Validator(content(operation["responses"]["200"])["schema"])
                Draft202012Validator(request["schema"]).validate(request["example"])
                for field in request["schema"].get("required", []):
                    reply = post(method, {k: v for k, v in request["example"].items() if k != field})
                    self.assertEqual(reply.get("error", {}).get("code"), 107, f"without {field}")
                    replies.validate(reply)
                reply = post(method, request["example"])
                self.assertNotIn("error", reply)
                replies.validate(reply)
