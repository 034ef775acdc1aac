"""What a graph costs: in Cosmos calls, counted at the wire, and in requests."""

import pytest

from taskstate.integrations.langgraph import TaskStateSaver
from tests.integrations.langgraph.graphs import DeltaState, ask, chain, say, thread


@pytest.mark.parametrize("options", [{}, {"expire_after": 999}, {"expire_paused_after": 999}], ids=str)
@pytest.mark.parametrize(("word", "each"), [("small", 2), ("large" * 4000, 3)], ids=["small", "20 KB"])
def test_the_cosmos_calls_of_a_step(on_cosmos, request, options, word, each):
    def run(steps):
        graph = chain(say(word), *[say("a")] * steps).compile(TaskStateSaver(client, **options))
        return calls(lambda: graph.invoke({"log": []}, thread(f"{request.node.name} {steps}"), durability="sync"))

    client, calls = on_cosmos
    run(0)
    assert run(11) - run(1) == each * 10


@pytest.mark.parametrize("last", [say("b"), ask], ids=["finished", "paused"])
def test_get_state_is_one_request_and_one_cosmos_call(on_cosmos, taskstate_client, requests_made, request, last):
    (client, calls), config = on_cosmos, thread(request.node.name)
    on_azure, local = (chain(say("a"), last).compile(TaskStateSaver(each)) for each in (client, taskstate_client))
    for graph in (on_azure, local):
        graph.invoke({"log": []}, config)
    for named in (config, on_azure.get_state(config).config):
        assert calls(lambda named=named: on_azure.get_state(named)) == 1
    before = requests_made()
    assert local.get_state(config).values["log"][0] == "a"
    assert requests_made() - before == 1


def test_a_history_is_read_by_the_page(taskstate_client, requests_made):
    graph = chain(say("a" * 20_000), *[lambda state: {}] * 20).compile(TaskStateSaver(taskstate_client))
    graph.invoke({"log": []}, thread())
    before = requests_made()
    assert len(list(graph.get_state_history(thread()))) == 23
    assert requests_made() - before == 2  # the checkpoints, and their large values


def test_a_delta_channel_is_rebuilt_from_one_listing(taskstate_client, requests_made):
    graph = chain(say("a"), say("b"), *[lambda state: {}] * 20, state=DeltaState).compile(
        TaskStateSaver(taskstate_client)
    )
    graph.invoke({"log": []}, thread())
    before = requests_made()
    assert graph.get_state(thread()).values == {"log": ["a", "b"]}
    assert requests_made() - before == 3  # after two reads of the checkpoint itself
