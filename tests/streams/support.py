import http.client
import json
import uuid
from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Event:
    id: str
    name: str
    data: dict


class Follower:
    """A client of `runs/{id}/events/`."""

    def __init__(self, stack, run_id, after=None, key=None):
        headers = {"Authorization": f"Bearer {key or stack.api_key}"} | ({"Last-Event-ID": after} if after else {})
        self.connection = http.client.HTTPConnection("127.0.0.1", stack.port, timeout=60)
        self.connection.request("GET", f"/api/v1/runs/{run_id}/events/", headers=headers)
        self.response = self.connection.getresponse()

    def __iter__(self):
        return self

    def __next__(self):
        fields = {}
        while line := self.response.readline().decode():
            name, _, value = line.rstrip("\n").partition(": ")
            if name:
                fields[name] = value
            elif fields:
                return Event(fields["id"], fields["event"], json.loads(fields["data"]))
        self.close()
        raise StopIteration

    def close(self):
        self.response.close()
        self.connection.close()


def answers(events):
    """What a client that obeys the events holds for each step when that step ends."""
    texts, ended = defaultdict(str), []
    for event in events:
        step = event.data.get("path"), event.data.get("visit")
        if event.name == "token":
            texts[step] += event.data["text"]
        elif event.name == "void":
            texts = defaultdict(str, {key: text for key, text in texts.items() if step[0] and key != step})
        elif event.name == "step":
            ended.append((step[0], texts.pop(step, "")))
    return ended


def names(events):
    return [event.name for event in events]


def store(stack, *steps, **fields):
    """Gives the new pipeline's name. A step calls the model `openai` unless it names another."""
    name = uuid.uuid4().hex
    steps = [{"name": f"s{number}", "model": "openai", **step} for number, step in enumerate(steps or [{}], 1)]
    steps = [{field: value for field, value in step.items() if value is not None} for step in steps]
    stored = stack.api("POST", "pipelines/", {"name": name, "steps": steps, **fields})
    assert stored.status == 201, stored.body
    return name


def start(stack, *steps, **fields):
    return stack.api("POST", f"pipelines/{store(stack, *steps, **fields)}/runs/", {"input": "Hello"}).json["id"]
