"""A `tensorboard` folder, read back as TensorBoard reads it."""

import sys
import types

import numpy as np

# TensorBoard's own switch for going without TensorFlow, which takes seconds to import.
sys.modules.setdefault("tensorboard.compat.notf", types.ModuleType("notf"))


def read(folder):
    from tensorboard.backend.event_processing import event_accumulator as reader

    return reader.EventAccumulator(str(folder), reader.STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def scalars(folder):
    """By tag, each step's value."""
    found = read(folder)
    return {
        tag: [(point.step, point.value) for point in found.Scalars(tag)]
        for tag in found.Tags()["scalars"]
    }


def embeddings(folder):
    """By name, the matrix and the labels that the projector serves to its page."""
    from tensorboard.plugins.base_plugin import TBContext
    from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
    from werkzeug.test import Client

    routes = ProjectorPlugin(TBContext(logdir=str(folder))).get_plugin_apps()

    def get(route, **query):
        answer = Client(routes[route]).get(query_string={"run": ".", **query})
        assert answer.status_code == 200, answer.text
        return answer

    found = {}
    for entry in get("/info").json["embeddings"]:
        name = entry["tensorName"]
        matrix = np.frombuffer(get("/tensor", name=name).data, np.float32)
        lines = get("/metadata", name=name).text.split("\n")
        found[name] = matrix.reshape(entry["tensorShape"]), [x for x in lines if x.strip()]
    return found
